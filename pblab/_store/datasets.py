"""Users' data files, as inputs and labels. `Data` checks what they hold."""

import bz2
import gzip
import io
import lzma
import os
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from pblab._core.host import free_memory
from pblab._core.validation import require_memory, suggestion
from pblab._store.delimited import read_delimited
from pblab._store.tables import optional

BUNDLED = ("breast_cancer", "digits", "iris", "wine")
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_LIBSVM_LINE = re.compile(r"^[^\S\n]*[-+]?[\d.]+([^\S\n]+(qid|\d+):[-+\d.eE]+)+[^\S\n]*(#.*)?$", re.MULTILINE)
_BYTES_PER_CHARACTER = 12  # at the peak, for cells of one digit and a separator


def read_dataset(path: str | os.PathLike[str], label: str | int | None, drop: Any) -> tuple[Any, Any]:
    file = Path(path).expanduser()
    columns = [drop] if isinstance(drop, str | int) else list(drop)
    if not file.is_file() and (name := os.fspath(path).lower()) in BUNDLED:
        _refuse_columns(name, label, columns)
        bundled = getattr(optional("sklearn.datasets", f"The data set {name}"), f"load_{name}")()
        return bundled.data, bundled.target
    if not file.is_file():
        near = suggestion(str(path), [*BUNDLED, *map(str, file.parent.glob("*"))])
        raise ValueError(f"There is no file {file}.{near} The bundled sets are {', '.join(BUNDLED)}.")
    try:
        if file.suffix.lower() == ".npz":
            _refuse_columns(file, None, columns)
            return _read_arrays(file, label)
        text = _text(file)
    except (OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise ValueError(f"{file} cannot be read: {error}") from None
    if not _LIBSVM_LINE.search(text, 0, 2**20):
        return read_delimited(text, str(file), label, columns)
    _refuse_columns(file, label, columns)
    try:
        reader = optional("sklearn.datasets", "A LIBSVM file").load_svmlight_file
        inputs, labels = reader(io.BytesIO(text.encode()))
    except ValueError as error:
        raise ValueError(f"{file} is not in LIBSVM's format throughout: {error}") from None
    return inputs, labels


def _refuse_columns(name: object, label: Any, drop: list[Any]) -> None:
    if label is not None or drop:
        raise ValueError(f"{name} has its labels apart from its inputs. Leave label and drop out.")


def _opened(file: Path) -> BinaryIO:
    if file.suffix.lower() != ".zip":
        stream: BinaryIO = _OPENERS.get(file.suffix.lower(), open)(file, "rb")
        return stream
    archive = zipfile.ZipFile(file)
    if len(names := [name for name in archive.namelist() if not name.startswith("__MACOSX") and name[-1] != "/"]) != 1:
        raise ValueError(f"{file} holds {len(names)} files. Unpack it, and give the one with the data.")
    return archive.open(names[0])  # type: ignore[return-value]


def _text(file: Path) -> str:
    with io.TextIOWrapper(_opened(file), encoding="utf-8-sig") as stream:
        pieces = list[str]()
        most = free_memory()
        try:
            while piece := stream.read(2**24):
                pieces.append(piece)
                size = max(sum(map(len, pieces)), file.stat().st_size)
                require_memory(_BYTES_PER_CHARACTER * size, f"Reading {file}", "Use fewer rows, or a .npz file.", most)
        except UnicodeError:
            pieces = ["\0"]
    if any("\0" in piece for piece in pieces):
        raise ValueError(f"{file} is not UTF-8 text. Save it as CSV with the encoding UTF-8.")
    return "".join(pieces)


def _read_arrays(file: Path, label: str | int | None) -> tuple[Any, Any]:
    """One matrix, and one vector or the array that `label` names."""
    with zipfile.ZipFile(file) as packed:
        require_memory(sum(member.file_size for member in packed.infolist()), f"Reading {file}", "Use fewer rows.")
    try:
        with np.load(file, allow_pickle=False) as archive:
            arrays = dict(archive)
    except ValueError:
        raise ValueError(f"{file} holds Python objects, which are not safe to load. Save plain arrays.") from None
    vectors = [name for name, array in arrays.items() if array.ndim == 1 or array.shape[1:] == (1,)]
    chosen = vectors if label is None else [name for name in arrays if name == label]
    matrices = [name for name, array in arrays.items() if array.ndim == 2 and name not in chosen]
    if len(chosen) != 1 or len(matrices) != 1:
        found = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise ValueError(f"{file} has {found}, but needs one matrix and one vector of labels, which label may name.")
    return arrays[matrices[0]], arrays[chosen[0]]
