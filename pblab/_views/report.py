"""Results as tables for a terminal."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pblab._core.record import SAMPLING, Record, error_name, has_curve, mean_of, sampling_error, sem_of, series, spec_of
from pblab._core.times import last_and_earlier
from pblab._views.entries import MOST_SHOWN, shown_values
from pblab._views.summary import error_column
from pblab._views.text import NO_VALUE, table

_MOST_TEACHERS = 3  # that get a column
_SAMPLING_TITLE = "sampling error"
_SAMPLING_NOTE = "The sampling error is that of the {:,} test rows: other rows would move E_g by about so much."


def heading(curves: Record) -> str:
    spec = spec_of(curves)
    return spec.rule + "".join(f" {name}={value}" for name, value in spec.all_parameters.items())


def summary(curves: Record, theory: Record | None) -> str:
    """The last time, and up to three decades before it. Hidden units get their last overlaps too."""
    if not spec_of(curves).units:
        return _over_time(curves, theory)
    names = ("Q", "S") if spec_of(curves).on_data else ("Q", "R", "S")
    return f"{_over_time(curves, theory)}\n\n{_last_overlaps(curves, names)}"


def _last_overlaps(curves: Record, names: Sequence[str]) -> str:
    """Side by side, with a row for each unit."""
    units = range(min(spec_of(curves).units or 1, MOST_SHOWN))
    columns = [["unit", *map(str, units)]]
    for name in names:
        last = shown_values(curves, name)[-1]
        rows = last.reshape(len(last), -1)[:MOST_SHOWN, :MOST_SHOWN]
        columns.append(
            [f" {name}", *(" ".join(f"{x: #6.3f}" if abs(x) < 10 else f"{x: .3g}" for x in row) for row in rows)]
        )
    whose = "" if curves.is_theory else " in the first run"
    shortened = f", for the first {MOST_SHOWN} units and teachers" * (
        max(curves.R.shape[2:] + curves.Q.shape[2:]) > MOST_SHOWN
    )
    return f"At t = {curves.t[-1]:.4g}{whose}{shortened}:\n{table(list(zip(*columns, strict=True)))}"


def _over_time(curves: Record, theory: Record | None) -> str:
    on_data = spec_of(curves).on_data
    recorded = series(curves)
    of_teachers = (f"omega[{m}]" for m in range(_MOST_TEACHERS) if not spec_of(curves).units)
    names = [name for name in ("E_g", "E_t", "E_online", "J", "omega", *of_teachers) if name in recorded]
    if on_data:
        names.remove("omega")
    if error_name(curves) != "E_g":
        names.remove("E_g")
    places = last_and_earlier(curves.t, per_decade=1, count=3)
    columns = [["t", *(f"{t:.4g}" for t in curves.t[places])]]
    for name in names:
        columns.append([name, *_cells(curves, name, places)])
        if theory and has_curve(theory):
            columns.append(["approx. theory" if on_data else "theory", *_cells(theory, name, places)])
    sampling = sampling_error(curves)
    if sampling is None:
        return table(list(zip(*columns, strict=True)))
    columns.insert(2, [_SAMPLING_TITLE, *map(_sampling_text, sampling[places])])
    return f"{table(list(zip(*columns, strict=True)))}\n{_SAMPLING_NOTE.format(spec_of(curves).test_set)}"


def _sampling_text(error: float) -> str:
    return f"± {error:#.2g}" if math.isfinite(error) else NO_VALUE


def _cells(curves: Record, name: str, places: list[int]) -> list[str]:
    means = mean_of(curves, name)[places]
    if curves.is_theory:
        return [NO_VALUE if math.isnan(mean) else f"{mean:.5g}" for mean in means]
    return list(map(with_error, means, sem_of(curves, name)[places]))


def head_to_head(rows: Sequence[dict[str, Any]], paired: Sequence[dict[str, Any]]) -> str:
    """A sweep's rows, best first, with their differences from the best."""
    error = error_column(rows)
    ranked = sorted(zip(rows, paired, strict=True), key=lambda pair: np.nan_to_num(pair[0][error], nan=math.inf))
    columns = [
        ["rule", *(row["rule"] for row, _ in ranked)],
        [error, *(with_error(row[error], row[f"{error}_sem"]) for row, _ in ranked)],
        [
            "above the first, run by run",
            "",
            *(with_error(gap["difference"], gap["difference_sem"]) for _, gap in ranked[1:]),
        ],
    ]
    if "E_online_sem" in rows[0]:
        columns.insert(2, ["E_online", *(with_error(row["E_online"], row["E_online_sem"]) for row, _ in ranked)])
    note = ""
    if SAMPLING in rows[0]:
        columns.insert(2, [_SAMPLING_TITLE, *(_sampling_text(row[SAMPLING]) for row, _ in ranked)])
        note = "\nThe differences are for these test rows. To see if they hold for others, sweep over --split."
    when = f"Over t = {rows[0]['average']}" if "average" in rows[0] else f"At t = {rows[0]['t']:.4g}"
    return f"{when}, with standard errors over runs:\n{table(list(zip(*columns, strict=True)))}{note}"


def with_error(value: float, error: float) -> str:
    """The error to two digits, and the value to the same place, or to ten digits."""
    if not (math.isfinite(value) and 0 < error < math.inf):
        return f"{value:.5g}"
    digits = math.floor(math.log10(abs(value) or error)) - math.floor(math.log10(error)) + 2
    return f"{value:#.{min(max(digits, 2), 10)}g} ± {error:#.2g}".replace(". ", " ").removesuffix(".")
