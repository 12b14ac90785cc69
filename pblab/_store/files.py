"""Curves in files. docs/reference.md gives the format."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from pblab._core.normality import critical_angle, has_few_inputs, is_too_near
from pblab._core.outcome import NonNormal
from pblab._core.problem import sigma
from pblab._core.record import HIDDEN_STATE, QUANTITIES, Record, at_columns
from pblab._core.spec import OVER_WEIGHTS, RunSpec
from pblab._core.validation import Arrays, warn
from pblab._store.tables import columns_of

FORMAT = 4
CURVES = "curves.npz"
THEORY = "theory.npz"
PARTIAL = ".pblab-partial"
_PLAINLY_NAMED = (*QUANTITIES, "E_t", "mistakes")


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


def save(curves: Record, path: str | os.PathLike[str]) -> None:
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


def write_npz(curves: Record, path: Path, extra: Mapping[str, NDArray[Any]] | None = None) -> None:
    arrays: dict[str, Any] = {**(extra or {}), **_as_arrays(curves)}
    with atomically(path) as file:
        np.savez(file, **arrays)


def _write_csv(curves: Record, path: Path) -> None:
    columns = columns_of(curves)
    rows = np.stack(list(columns.values()), axis=-1)
    header = ",".join(f'"{name}"' if "," in name else name for name in columns)
    formats = ["%d"] + ["%s"] * (len(columns) - 1)
    with atomically(path) as file:
        np.savetxt(file, rows, formats, ",", header=header, comments="", encoding="utf-8")


def _as_arrays(curves: Record) -> Arrays:
    arrays: dict[str, Any] = {
        name: getattr(curves, name) for name in ("t", "lambda2", "E_online", "student", "teacher")
    }
    arrays |= {_in_file(name): rows for name, rows in curves.arrays.items()}
    arrays |= curves._vectors | curves._state
    if curves.measured is not curves.student:
        arrays["measured"] = curves.measured
    arrays |= {f"rule/{name}": array for name, array in curves.state_dict.items()}
    arrays |= {f"{name}_std": spread for name, spread in curves._spread.items()}
    arrays |= {"format": np.array(FORMAT), "meta": np.array(json.dumps(curves.meta))}
    return {name: array for name, array in arrays.items() if array is not None}


def _from_arrays(arrays: Arrays) -> Record:
    def after(prefix: str) -> Arrays:
        return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}

    stored = json.loads(arrays["meta"].item())
    spec = RunSpec.from_meta(stored)
    meta = spec.to_meta() | stored
    if spec.method is None and "counted" not in stored:
        meta["counted"] = None
        meta["non_normal"] = _overlooked(spec, arrays, looked="non_normal" in stored) or stored.get("non_normal")
    if meta.get("non_normal") and arrays["format"] < 3:
        meta["non_normal"].setdefault("until", float(arrays["t"][-1]))
    vectors = [f"memory/{key}" for key, kind in spec.memory.items() if kind in OVER_WEIGHTS]
    numbers = [f"memory/{key}" for key, kind in spec.memory.items() if kind not in OVER_WEIGHTS]
    names = [name for name in (*_PLAINLY_NAMED, *numbers, *after("record/")) if _in_file(name) in arrays]
    spread = {name: arrays[f"{name}_std"] for name in names if f"{name}_std" in arrays}
    theory = after("theory_")
    weights: dict[str, Any] = {name: arrays.get(name) for name in ("student", "teacher", "measured")}
    return Record(
        t=arrays["t"],
        lambda2=arrays["lambda2"],
        meta=meta,
        state_dict=after("rule/"),
        theory=_from_arrays(theory) if theory else None,
        arrays={name: arrays[_in_file(name)] for name in names},
        is_theory=bool(spread),
        _vectors={name: arrays[name] for name in vectors if name in arrays},
        _spread=spread,
        _state={name: arrays[name] for name in HIDDEN_STATE if name in arrays},
        **weights,
    )


def _in_file(name: str) -> str:
    """A recorded quantity's name there, which no engine's state may have."""
    return name if name in _PLAINLY_NAMED or name.startswith("memory/") else f"record/{name}"


def _overlooked(spec: RunSpec, arrays: Arrays, looked: bool) -> NonNormal | None:
    """Fields that were not normal. Version 0.3 `looked` at the teacher and the student alone, and 0.2 at nothing."""
    if spec.inputs != "binary" or "teacher" not in arrays:
        return None
    vector = "inputs"
    times = arrays["t"]
    if not has_few_inputs(spec.N, spec.bias):
        if looked or spec.teacher is None:
            return None
        finite = np.nan_to_num(arrays["teacher"], nan=1).astype(np.float64)
        teachers, rows = np.unique(finite, axis=0, return_inverse=True)
        angles = np.array([critical_angle(teacher, sigma(spec.problem())) for teacher in teachers])
        vector = "teacher"
        times = times[is_too_near(arrays["theta"], angles[rows], spec.drift * times).any(0)]
    return NonNormal(vector=vector, t=float(times[0]), until=float(times[-1])) if times.size else None


def require_format(found: int, path: Path) -> None:
    if found > FORMAT:
        raise ValueError(f"{path} has format {found}, and this pblab reads up to {FORMAT}. Upgrade pblab.")


def read_npz(path: Path) -> tuple[Record, Arrays]:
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


def stored_theory(folder: Path, t: NDArray[np.float64]) -> Record | None:
    """The folder's theory at these times, if it has them all."""
    if not (folder / THEORY).exists():
        return None
    try:
        theory = read_npz(folder / THEORY)[0]
    except ValueError:
        warn(f"{folder / THEORY} cannot be read, so the run has no theory. Repeat its call to solve that again.")
        return None
    return at_columns(theory, np.searchsorted(theory.t, t)) if np.isin(t, theory.t).all() else None


def load_curves(place: Path) -> Record | None:
    """Those of a `.npz` file or a run folder. None for a folder that holds none itself."""
    if not place.is_dir():
        return read_npz(place)[0]
    if (place / CURVES).exists():
        curves = read_npz(place / CURVES)[0]
        curves.theory = stored_theory(place, curves.t)
        return curves
    return read_npz(place / THEORY)[0] if (place / THEORY).exists() else None
