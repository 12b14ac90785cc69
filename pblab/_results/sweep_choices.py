"""Reducing a sweep's rows along some of its axes."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from pblab._core.span import standard_error
from pblab._core.spec import ROLES
from pblab._core.validation import one_of
from pblab._views.summary import Row, error_column, settings_in
from pblab._views.text import setting_text


def best_rows(rows: Sequence[Row], axes: Sequence[str], chosen: Sequence[str]) -> list[Row]:
    """Along the axes. The settings that were `chosen` before do not part the rows either."""
    settings = settings_in(rows[0])
    for axis in axes:
        one_of("An axis", axis, settings)
    error = error_column(rows)
    column = error if any(row[error] is not None for row in rows) else f"{error}_theory"
    if all(row.get(column) is None for row in rows):
        raise ValueError("There is no best cell: none has run.")
    free = {*axes, *chosen}
    if "rule" in free:
        free |= {key for key in settings if key not in ROLES or has_own_values(rows, key)}  # its parameters too
    if "bias" in free:
        free.add("lambda2")
    found = []
    for group in _groups(rows, [key for key in settings if key not in free]):
        errors = np.array([row[column] for row in group], float)
        row = group[int(np.nan_to_num(errors, nan=np.inf).argmin())]
        notes = [
            row["note"],
            *(note for axis in axes for note in _at_edge(row, group, axis) if np.isfinite(errors).any()),
        ]
        if error == "E_g" and row.get("inputs") == "data" and len(group) > 1:
            notes.append("It was chosen by its test error, which flatters it. tune leaves the test part alone.")
        found.append(row | {"note": " ".join(filter(None, notes))})
    return found


def has_own_values(rows: Sequence[Row], key: str) -> bool:
    """Whether the rule decides this setting."""
    return all(len({str(row[key]) for row in group}) == 1 for group in _groups(rows, ["rule"]))


def over_splits(differences: Sequence[Row], test_over_training: float, chosen: Sequence[str]) -> list[Row]:
    """Splits share rows, so their mean is less certain than its scatter says (Nadeau and Bengio, 2003)."""
    keys = [key for key in differences[0] if key not in ("split", "difference", "difference_sem", *chosen)]
    found = []
    for group in _groups(differences, keys):
        gaps = np.array([row["difference"] for row in group])
        scatter = standard_error(gaps) * math.sqrt(gaps.size)
        error = scatter * math.sqrt(1 / gaps.size + test_over_training)
        results = {
            "splits": gaps.size,
            "difference": float(gaps.mean()),
            "difference_std": scatter,
            "difference_sem": error,
        }
        found.append({key: group[0][key] for key in keys} | results)
    return found


def _groups(rows: Sequence[Row], keys: Sequence[str]) -> Iterable[list[Row]]:
    groups: dict[tuple[str, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(str(row[key]) for key in keys), []).append(row)
    return groups.values()


def _at_edge(best: Row, group: Sequence[Row], axis: str) -> Iterable[str]:
    """A value of 0 is taken as the end of what there is."""
    values = {row[axis] for row in group if row["rule"] == best["rule"] and type(row[axis]) in (int, float)}
    if len(values) > 1 and best[axis] and best[axis] in (min(values), max(values)):
        yield f"{axis} = {setting_text(axis, best[axis])} is at the edge of its grid, and a better one may lie beyond."
