"""E_g from the exact law of normal fields, by the quickest way that the forms of output and target allow."""

import numpy as np

from pblab._compiler.form import Form
from pblab._core.validation import Floats, Integers
from pblab._errors import closed_forms, series
from pblab._errors.fields import Fields, parts_of
from pblab._errors.judge import Judge

_GRID_PARTS = 4  # so many parts' worth of a grid go together, since each round of bisections has a fixed cost


def generalization_errors(judge: Judge, means: Floats, covariance: Floats, shares: Floats, runs: Integers) -> Floats:
    """For each case, from the fields' means [cases, C, M + K] in each cluster, and their covariance in each or all."""
    count, clusters, size = means.shape
    covariance = np.broadcast_to(covariance.reshape(count, -1, size, size), (count, clusters, size, size))
    errors = np.empty(count * clusters)
    for part in parts_of(errors.size, size**2 // 4):
        cases, cluster = np.divmod(np.arange(*part.indices(errors.size)), clusters)
        with np.errstate(all="ignore"):
            errors[part] = _errors(
                Fields(judge.at(cases), means[cases, cluster], covariance[cases, cluster], cluster, runs[cases])
            )
    return np.asarray((errors.reshape(count, clusters) * shares).sum(1))


def _errors(fields: Fields) -> Floats:
    output, target = fields.judge.output_form, fields.judge.target_form
    count = fields.mean.shape[1]
    errors = np.full(len(fields.mean), np.nan)
    if not fields.judge.setup.source.regression:
        if output <= Form.AFFINE and (target <= Form.AFFINE or fields.M == 1):
            numbers = count**2 if target <= Form.AFFINE else closed_forms.GRID.size // _GRID_PARTS
            return fields.in_parts(closed_forms.share_of_mistakes, numbers)
    elif max(output, target) <= Form.AFFINE:
        return fields.in_parts(closed_forms.squared_error, count**2)
    elif max(output, target) == Form.ADDITIVE:
        errors = series.squared_error(fields)
    if (left := np.flatnonzero(np.isnan(errors))).size:
        from pblab._errors.sampling import sampled_error  # scipy.stats takes a while to import

        errors[left] = sampled_error(fields.at(left))
    # The later digits mean nothing, and would depend on which other cases share the products of matrices.
    fractions, exponents = np.frexp(errors)
    return np.asarray(np.ldexp(fractions.astype(np.float32).astype(np.float64), exponents))
