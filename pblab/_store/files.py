"""Curves in files. docs/reference.md gives the format."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from pblab._core.curves import QUANTITIES, Curves, at_columns

FORMAT = 1
CURVES, THEORY = "curves.npz", "theory.npz"
PARTIAL = ".pblab-partial"

Arrays = dict[str, NDArray[Any]]


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns the system's complaint into one that names the file and the remedy."""
    try:
        yield
    except OSError as error:
        advice = "What was saved before is intact. Free some space or mend the folder, then repeat the call."
        raise OSError(error.errno, f"Cannot write {path}: {error.strerror or error}. {advice}") from error


@contextlib.contextmanager
def atomically(path: Path) -> Iterator[BinaryIO]:
    """The path keeps its old contents until the new ones are whole and on the disk."""
    partial = path.with_name(path.name + PARTIAL)
    with writing(path):
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def save(curves: Curves, path: str | os.PathLike[str]) -> None:
    file = Path(path).expanduser()
    if file.suffix.lower() not in (".npz", ".csv"):
        raise ValueError(f"Cannot tell a format from {str(file)!r}. End the name in .npz or .csv.")
    with writing(file):
        file.parent.mkdir(parents=True, exist_ok=True)
    if file.suffix.lower() == ".csv":
        _write_csv(curves, file)
    else:
        theory = _as_arrays(curves.theory) if curves.theory else {}
        write_npz(curves, file, {f"theory_{name}": array for name, array in theory.items()})


def write_npz(curves: Curves, path: Path, extra: Mapping[str, NDArray[Any]] | None = None) -> None:
    arrays: dict[str, Any] = {**(extra or {}), **_as_arrays(curves)}
    with atomically(path) as file:
        np.savez(file, **arrays)


def _write_csv(curves: Curves, path: Path) -> None:
    runs = range(*curves.meta["run_range"]) if "run_range" in curves.meta else range(len(curves.Q))
    columns = {"run": np.array(runs)[:, None], "t": curves.t, "lambda2": curves.lambda2[:, None]}
    columns |= {name: getattr(curves, name) for name in QUANTITIES}
    columns |= {f"{name}_std": spread for name, spread in (curves._spread or {}).items()}
    rows = np.stack(np.broadcast_arrays(*columns.values()), axis=-1).reshape(-1, len(columns))
    with atomically(path) as file:
        np.savetxt(file, rows, ["%d"] + ["%s"] * (len(columns) - 1), ",", header=",".join(columns), comments="")


def _as_arrays(curves: Curves) -> Arrays:
    arrays = {name: getattr(curves, name) for name in ("t", "lambda2", *QUANTITIES, "student", "teacher")}
    arrays |= {f"{name}_std": spread for name, spread in (curves._spread or {}).items()}
    arrays |= {"format": np.array(FORMAT), "meta": np.array(json.dumps(curves.meta))}
    return {name: array for name, array in arrays.items() if array is not None}


def _from_arrays(arrays: Arrays) -> Curves:
    theory = {name.removeprefix("theory_"): array for name, array in arrays.items() if name.startswith("theory_")}
    rows: dict[str, Any] = {name: arrays[name] for name in ("t", "lambda2", *QUANTITIES)}
    return Curves(
        meta=json.loads(arrays["meta"].item()),
        student=arrays.get("student"),
        teacher=arrays.get("teacher"),
        theory=_from_arrays(theory) if theory else None,
        _spread={name: arrays[f"{name}_std"] for name in QUANTITIES} if "Q_std" in arrays else None,
        **rows,
    )


def require_format(found: int, path: Path) -> None:
    if found > FORMAT:
        raise ValueError(f"{path} has format {found}, and this pblab reads up to {FORMAT}. Upgrade pblab.")


def read_npz(path: Path) -> tuple[Curves, Arrays]:
    """The curves, and every array in the file. The archive's checksums are verified as it is read."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            arrays = dict(archive)
        version = int(arrays["format"])
        if version <= FORMAT:
            curves = _from_arrays(arrays)
    except (PermissionError, FileNotFoundError) as error:
        raise ValueError(f"Cannot read {path}: {error.strerror}.") from None
    except MemoryError:
        raise
    except Exception as error:
        raise ValueError(
            f"{path} is damaged, or was not written by pblab. It was left as it is. "
            "Restore it from a copy, or run again with overwrite: the same seed gives the same numbers."
        ) from error
    require_format(version, path)
    return curves, arrays


def stored_theory(folder: Path, t: NDArray[np.float64]) -> Curves | None:
    """The folder's theory at these times, if it has them all."""
    if not (folder / THEORY).exists():
        return None
    theory = read_npz(folder / THEORY)[0]
    return at_columns(theory, np.searchsorted(theory.t, t)) if np.isin(t, theory.t).all() else None


def load(path: str | os.PathLike[str]) -> Curves:
    """The curves in a run folder or a `.npz` file. It runs no code, and needs no plugin.

    A run that is still going, or was broken off, gives the times up to its last checkpoint.
    """
    place = Path(path).expanduser()
    if place.suffix.lower() == ".csv" and place.is_file():
        raise ValueError(f"{place} is an export without the settings. load reads .npz files and run folders.")
    if not place.is_dir():
        return read_npz(place)[0]
    if (place / CURVES).exists():
        curves = read_npz(place / CURVES)[0]
        curves.theory = stored_theory(place, curves.t)
        return curves
    if (place / THEORY).exists():
        return read_npz(place / THEORY)[0]
    inside = sorted({str(file.parent) for name in (CURVES, THEORY) for file in place.glob(f"*/{name}")})
    raise ValueError(f"{place} holds no curves." + (f" Load one of {', '.join(inside[:8])}." if inside else ""))
