"""A sweep's rows: the settings of each cell, and what came of it."""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np

from pblab._core.record import (
    ONLINE,
    SAMPLING,
    error_name,
    has_curve,
    outcome_of,
    sampling_error,
    spec_of,
    validity_of,
)
from pblab._core.span import Span, run_values, standard_error
from pblab._core.spec import COLUMNS, OPTIONAL_COLUMNS, RunSpec
from pblab._core.validation import Floats
from pblab._results.concerns import concerns
from pblab._results.curves import Curves
from pblab._results.verdict import agreement_of
from pblab._views.summary import (
    RESULTS,
    TRAINING_RESULTS,
    Row,
    settings_in,
)


def planned_rows(cells: Mapping[str, tuple[RunSpec, float]], span: Span | None = None) -> dict[str, Row]:
    """From each folder's settings and last time. Settings that no cell uses have no column."""
    specs = [spec for spec, _ in cells.values()]
    parameters = dict.fromkeys(key for spec in specs for key in spec.all_parameters)
    used = {key for spec in specs for key in spec.unusual()}
    taken = {"rule", *COLUMNS, *RESULTS, *used}
    absent = set() if "training_set" in used else set(TRAINING_RESULTS)
    if not any(spec.test_set for spec in specs):
        absent.add(SAMPLING)
    if not span:
        absent.add("average")
    results = [key for key in RESULTS if key not in absent]
    rows = {}
    for name, (spec, t) in cells.items():
        row: Row = {"rule": spec.rule}
        row |= {f"rule_{key}" if key in taken else key: spec.all_parameters.get(key) for key in parameters}
        row |= spec.columns()
        row |= {key: getattr(spec, key) for key in OPTIONAL_COLUMNS if key in used}
        row |= dict.fromkeys(results)
        row |= {"t": t, "status": "planned", "note": "", "folder": name}
        if span:
            row["average"] = str(span)
        rows[name] = row
    return rows


def add_results(row: Row, curves: Curves, span: Span | None = None) -> None:
    """Of a simulation with any theory, or of a theory alone."""
    error = error_name(curves)
    theory = curves if curves.is_theory else curves.theory
    row["status"] = _status(curves)
    row["exponent"] = _exponent(curves.t, curves.mean(error))
    if not curves.is_theory:
        _add_runs(row, curves, span)
    if span and (trend := span.trend(curves, error)):
        add_notes(row, f"The span is still a transient: {error} {'rises' if trend > 0 else 'falls'} within it.")
    if theory:
        for name in _errors_in(theory):
            row[f"{name}_theory"] = float(run_values(theory, name, span).mean())
        add_notes(row, *validity_of(theory).messages)
        if spec_of(curves).on_data and has_curve(theory):
            add_notes(row, "On data the theory is an approximation, and gives no verdict.")


def _add_runs(row: Row, curves: Curves, span: Span | None) -> None:
    row["engine"] = spec_of(curves).engine
    for name in _errors_in(curves):
        values = run_values(curves, name, span)
        row[name] = float(values.mean())
        row[f"{name}_sem"] = standard_error(values)
    sampling = sampling_error(curves)
    if sampling is not None:
        row[SAMPLING] = float(sampling[-1])
    add_notes(row, *concerns(curves))
    if curves.theory:
        row["agrees"] = agreement_of(curves, curves.theory).agrees


def _errors_in(curves: Curves) -> list[str]:
    return [name for name in ("E_g", "E_t", *ONLINE) if getattr(curves, name) is not None]


def add_notes(row: Row, *notes: str) -> None:
    row["note"] = " ".join(filter(None, (row["note"], *notes)))


def digest_of(curves: Curves) -> bytes | None:
    """Of all that a cell has recorded. None for one that has learned from nothing, or has failed."""
    if not curves.t[-1] or outcome_of(curves).failures:
        return None
    digest = hashlib.sha256()
    for rows in curves.arrays.values():
        digest.update(rows.tobytes())
    return digest.digest()


def note_idle_settings(rows: Sequence[Row], digests: Mapping[str, bytes | None]) -> None:
    """Says where all values of a setting have given a rule the same results. `digests` are by folder."""
    by_rule: dict[str, list[Row]] = {}
    for row in rows:
        if digests.get(row["folder"]):
            by_rule.setdefault(row["rule"], []).append(row)
    for rule, own in by_rule.items():
        settings = [{key: repr(value) for key, value in settings_in(row).items()} for row in own]
        results = [digests[row["folder"]] for row in own]
        for key in settings[0]:
            others = [tuple(value for name, value in each.items() if name != key) for each in settings]
            varies_alone = len(set(others)) < len(own)
            if varies_alone and len(set(zip(others, results, strict=True))) == len(set(others)):
                for row in own:
                    add_notes(row, f"{key} has no effect on {rule} here: all its values give identical results.")


def _status(curves: Curves) -> str:
    reasons = {failure["reason"] for failure in outcome_of(curves).failures}
    if not reasons:
        return "ok"
    return "underflowed" if reasons == {"Q underflowed"} else "diverged"


def _exponent(t: Floats, error: Floats) -> float | None:
    """Over the last decade."""
    decade = (t >= t[-1] / 10) & (t > 0)
    if np.unique(t[decade]).size < 2 or not (error[decade] > 0).all():
        return None
    return float(np.polyfit(np.log(t[decade]), np.log(error[decade]), 1)[0])
