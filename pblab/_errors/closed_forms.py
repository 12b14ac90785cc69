"""The error in closed form, where the output is an affine function of the fields."""

from collections.abc import Callable

import numpy as np
from scipy import special

from pblab._compiler.form import Form
from pblab._core.generalization import error_at_angle
from pblab._core.validation import Floats
from pblab._errors.fields import Fields, roots_between

# Standard fields between which a target's sign changes are sought. Two within one cell would hold under 3e-4 together.
GRID = np.concatenate([[-8.0, -6.0, -5.0, -4.0], special.ndtri(np.arange(1, 4096) / 4096), [4.0, 5.0, 6.0, 8.0]])


def squared_error(fields: Fields) -> Floats:
    """Of an affine output against an affine target."""
    (label, along_y), (output, along_u) = _affine_target(fields), _affine_output(fields)
    difference = along_u - along_y
    return np.asarray(((output - label) ** 2 + np.maximum(_product(fields, difference, difference), 0)) / 2)


def share_of_mistakes(fields: Fields) -> Floats:
    """Of an affine output, against a target that is affine or has one field."""
    output, along_u = _affine_output(fields)
    if fields.judge.target_form <= Form.AFFINE:
        label, along_y = _affine_target(fields)
        beta = _in_deviations(fields, label, along_y)
        return error_at_angle(0.0, _in_deviations(fields, output, along_u), beta, _angle(fields, along_u, along_y))

    def targets_at(own: Fields, x: Floats) -> Floats:
        return own.targets((own.mean[:, :1] + own.deviations[:, :1] * x)[..., None])

    # The label is a constant plus a step at each root, and each step is a perceptron's.
    values = targets_at(fields, GRID)
    signs = np.where(values >= 0, 1, -1)
    cases, cells = np.nonzero(np.diff(signs))
    alpha = _in_deviations(fields, output, along_u)
    agreement = (signs[:, 0] + signs[:, -1]) / 2 * special.erf(alpha / 2**0.5)
    if cases.size:
        own = fields.at(cases)
        ends = (GRID[cells], GRID[cells + 1], values[cases, cells], values[cases, cells + 1])
        roots = roots_between(lambda x: targets_at(own, x[:, None])[:, 0], *ends)
        theta = _angle(fields, along_u, np.eye(1, along_u.shape[1]) + 0 * along_u)
        np.add.at(
            agreement,
            cases,
            signs[cases, cells + 1] * (1 - 2 * error_at_angle(0.0, alpha[cases], -roots, theta[cases])),
        )
    return np.asarray(np.clip((1 - agreement) / 2, 0, 1))


def _affine_target(fields: Fields) -> tuple[Floats, Floats]:
    return _affine(fields, fields.targets, slice(fields.M))


def _affine_output(fields: Fields) -> tuple[Floats, Floats]:
    return _affine(fields, fields.outputs, slice(fields.M, None))


def _affine(fields: Fields, function: Callable[[Floats], Floats], own: slice) -> tuple[Floats, Floats]:
    """Its mean, and its slope in each of the M + K fields."""
    cases, count = fields.mean[:, own].shape
    values = function(np.tile(np.eye(count + 1, count), (cases, 1, 1)))
    slopes = np.zeros_like(fields.mean)
    slopes[:, own] = values[:, :-1] - values[:, -1:]
    return values[:, -1] + (slopes * fields.mean).sum(1), slopes


def _product(fields: Fields, first: Floats, second: Floats) -> Floats:
    """The covariance of two sums of the fields."""
    return np.asarray(((fields.covariance * second[:, None]).sum(2) * first).sum(1))


def _deviation(fields: Fields, slopes: Floats) -> Floats:
    return np.sqrt(np.maximum(_product(fields, slopes, slopes), 0))


def _in_deviations(fields: Fields, mean: Floats, slopes: Floats) -> Floats:
    """A constant lies infinitely far on its side, and 0 on the positive one."""
    deviation = _deviation(fields, slopes)
    return np.where(deviation > 0, mean / deviation, np.where(mean >= 0, np.inf, -np.inf))


def _angle(fields: Fields, first: Floats, second: Floats) -> Floats:
    sizes = _deviation(fields, first) * _deviation(fields, second)
    return np.arccos(np.where(sizes > 0, np.clip(_product(fields, first, second) / sizes, -1, 1), 0))
