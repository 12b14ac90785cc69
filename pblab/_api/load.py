"""Opening what pblab has stored."""

import json
import os
from pathlib import Path
from typing import Any

from pblab._api.study import Sweep
from pblab._store.files import CURVES, THEORY, load_curves, require_format
from pblab._store.folder import SWEEP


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
        return curves
    if (place / SWEEP).exists():
        return _stored_sweep(place)
    if (place / "summary.csv").exists() and any(place.glob(f"*/{CURVES}")):
        return _sweep_of_cells(place, sorted(file.parent.name for file in place.glob(f"*/{CURVES}")))
    inside = sorted({str(file.parent) for name in (CURVES, THEORY) for file in place.glob(f"*/{name}")})
    raise ValueError(f"{place} holds no curves." + (f" Load one of {', '.join(inside[:8])}." if inside else ""))


def _stored_sweep(place: Path) -> Sweep:
    try:
        stored = json.loads((place / SWEEP).read_bytes())
        version, study = int(stored["format"]), Sweep(place, stored["rows"], stored["examples"])
    except (ValueError, LookupError, TypeError):
        raise ValueError(f"{place / SWEEP} is damaged. Repeat the sweep, which keeps its cells.") from None
    require_format(version, place)
    for row in (row for row in study.rows if row["status"] == "planned" and (place / row["folder"] / CURVES).exists()):
        if (cell := load(place / row["folder"])).t.size and cell.t[-1] == row["t"]:  # the sweep is going, or was killed
            from pblab._api.rows import results_of

            row |= results_of(cell, row["note"])
    return study


def _sweep_of_cells(place: Path, names: list[str]) -> Sweep:
    """Format 1 kept no list of the cells."""
    from pblab._api.rows import planned_rows, results_of

    cells = {name: cell for name in names if (cell := load(place / name)).t.size}
    rows = planned_rows({name: cell.meta | {"t": float(cell.t[-1])} for name, cell in cells.items()})
    examples = sum(cell.meta["examples"] * cell.meta["runs"] for cell in cells.values())
    return Sweep(place, [rows[name] | results_of(cell, "") for name, cell in cells.items()], examples)
