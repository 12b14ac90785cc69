"""Opening what pblab has stored."""

import os
from pathlib import Path
from typing import Any

from pblab._core.record import outcome_of, spec_of
from pblab._core.span import Span
from pblab._results.curves import as_curves
from pblab._results.sweep import Asked, Sweep
from pblab._store.files import CURVES, THEORY, load_curves
from pblab._store.sweep_file import SWEEP, SweepFile
from pblab._views.summary import SUMMARY

_MOST_SUGGESTED = 8


def load(path: str | os.PathLike[str]) -> Any:
    """The `Curves` in a run folder or a `.npz` file, or the `Sweep` in a sweep's folder. It runs no code.

    Args:
        path: The folder or file. A run that is still going, or was broken off, gives the times up to its last
            checkpoint.
    """
    place = Path(path).expanduser()
    if place.suffix.lower() == ".csv" and place.is_file():
        raise ValueError(f"{place} is an export without the settings. load reads .npz files and run folders.")
    if curves := load_curves(place):
        return as_curves(curves)
    if (place / SWEEP).exists():
        return _stored_sweep(place)
    cells = sorted(file.parent.name for file in place.glob(f"*/{CURVES}"))
    if cells and (place / SUMMARY).exists():
        return _sweep_of_cells(place, cells)
    inside = sorted({str(file.parent) for name in (CURVES, THEORY) for file in place.glob(f"*/{name}")})
    advice = f" Load one of {', '.join(inside[:_MOST_SUGGESTED])}." if inside else ""
    raise ValueError(f"{place} holds no curves.{advice}")


def _stored_sweep(place: Path) -> Sweep:
    stored = SweepFile.read(place)
    sweep = Sweep(place, stored.rows, stored.examples, _asked=Asked(stored.times, Span.of(stored.average)))
    for index, row in enumerate(sweep.rows):
        # The sweep is going, or was killed, and this cell may have ended since the list was written.
        if row["status"] == "planned" and (place / row["folder"] / CURVES).exists():
            from pblab._results.sweep_rows import add_results  # scipy takes a while to import

            curves = sweep.curves(index)
            if curves.t.size and curves.t[-1] == row["t"]:
                add_results(row, curves, sweep._asked.span)
    return sweep


def _sweep_of_cells(place: Path, names: list[str]) -> Sweep:
    """Format 1 kept no list of the cells."""
    from pblab._results.sweep_rows import add_results, planned_rows

    loaded = {name: load(place / name) for name in names}
    cells = {name: curves for name, curves in loaded.items() if curves.t.size}
    rows = planned_rows({name: (spec_of(curves), float(curves.t[-1])) for name, curves in cells.items()})
    for name, curves in cells.items():
        add_results(rows[name], curves)
    examples = sum(outcome_of(curves).examples * len(curves.Q) for curves in cells.values())
    return Sweep(place, list(rows.values()), examples)
