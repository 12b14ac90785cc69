"""Telling the kind of a data file, and reading the kinds that are no tables of text."""

import contextlib
import csv
import dataclasses
import io
import itertools
import os
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pblab._core.extras import optional
from pblab._core.host import free_memory
from pblab._core.reading.arff import read_arff
from pblab._core.reading.delimited import read_delimited
from pblab._core.reading.layout import Choices, Layout
from pblab._core.reading.lines import COMPRESSED, Block, blocks_of, explained
from pblab._core.table import Table
from pblab._core.validation import require_memory, suggestion

BUNDLED = ("breast_cancer", "digits", "iris", "wine")
_LIBSVM_LINE = re.compile(r"\s*[-+]?[\d.]+(\s+(qid|\d+):[-+\d.eE]+)*\s*(#.*)?")
_ARFF_LINE = re.compile(r"^\s*@(relation|attribute)\s", re.MULTILINE | re.IGNORECASE)
_SAMPLE = 200  # lines that show the format
_BYTES_A_CHARACTER = 6  # of a file that is read whole: the text twice, and its numbers
_AS_CSV = "Save its table as CSV."
_OTHER_KINDS = {
    ".npy": "one NumPy array. Give Data(inputs, labels) its columns, or save both with numpy.savez.",
    **dict.fromkeys((".xls", ".xlsx", ".ods"), f"a spreadsheet. {_AS_CSV}"),
    **dict.fromkeys((".tar", ".tgz"), "a tar archive. Unpack it, and give the file with the data."),
    **dict.fromkeys((".rds", ".rda", ".rdata"), f"in R's own format. {_AS_CSV}"),
    **dict.fromkeys((".pkl", ".pickle"), f"a pickle, which is not safe to load. {_AS_CSV}"),
    **dict.fromkeys((".7z", ".rar", ".zst"), "an archive. Unpack it, and give the file with the data."),
    **dict.fromkeys((".h5", ".hdf5"), f"in the HDF5 format. {_AS_CSV}"),
    **dict.fromkeys((".feather", ".arrow"), f"in the Arrow format. {_AS_CSV}"),
    **dict.fromkeys((".sqlite", ".db"), f"a database. {_AS_CSV}"),
    **dict.fromkeys((".pt", ".pth"), "in torch's format. Load it yourself, and give Data(inputs, labels) its tensors."),
    ".mat": f"in MATLAB's format. {_AS_CSV}",
    ".parquet": f"in the Parquet format. {_AS_CSV}",
    ".sav": f"in SPSS's format. {_AS_CSV}",
    ".dta": f"in Stata's format. {_AS_CSV}",
    ".sas7bdat": f"in SAS's format. {_AS_CSV}",
}
_OTHER_TEXTS = {  # by their beginning
    "Vowpal Wabbit's format": re.compile(r"\s*[-+\d.][^|,;\t\n]*\|[^|\n]*[^\s\d|][^\s|]*:[-+\d.]|\s*[-+\d.]+ \| \d+:"),
    "JSON": re.compile(r'\s*(\[\s*)?[{\[]\s*["\d{\[-]'),
    "XML or HTML": re.compile(r"\s*<(\?xml|!doctype|html|table)", re.IGNORECASE),
    "the Matrix Market format": re.compile("%%MatrixMarket"),
}

PathLike = str | os.PathLike[str]


def read_tables(path: PathLike, test: PathLike | None, **options: Any) -> list[Table]:
    """That of the training file, and that of any test file. The options are the `Choices`."""
    choices = Choices(**options)
    if choices.header not in (None, True, False) or type(choices.header) is int:
        raise ValueError(f"header is {choices.header!r}, but must be True, False or None.")
    if choices.decimal not in (None, ".", ","):
        raise ValueError(f"decimal is {choices.decimal!r}, but must be '.', ',' or None.")
    reader = _Reader(choices)
    found = [reader.read(each) for each in (path, test) if each is not None]
    # Only together do two such files show how many columns there are, and whether they count from 0.
    sparse = iter(_read_libsvm([each for each in found if isinstance(each, _LibsvmText)]))
    return [next(sparse) if isinstance(each, _LibsvmText) else each for each in found]


@dataclasses.dataclass
class _LibsvmText:
    file: Path
    text: bytes


class _Reader:
    """A second table of text is read as the first was."""

    def __init__(self, choices: Choices) -> None:
        self._choices = choices
        self._layout: Layout | None = None

    def read(self, path: PathLike) -> Table | _LibsvmText:
        if not isinstance(path, str | os.PathLike):
            raise ValueError(f"path is {path!r:.60}, but must be that of a file. For arrays, use Data(inputs, labels).")
        file = Path(path).expanduser()
        if not os.path.exists(file) or file.is_dir():  # noqa: PTH110 (Path raises on a long name)
            return self._bundled(path, file)
        if file.suffix.lower() == ".npz":
            self._refuse_columns(file, label_is_a_name=True)
            return _read_arrays(file, self._choices.label)
        _refuse_other_kind(file)
        with contextlib.closing(blocks_of(file)) as rest:
            first = next(rest, Block.of({}))
            blocks = itertools.chain([first], rest)
            if _ARFF_LINE.search(first.text):
                return read_arff(_whole_text(file, blocks).decode(), str(file), self._choices)
            for kind, beginning in _OTHER_TEXTS.items():
                if beginning.match(first.text):
                    raise ValueError(f"{file} is in {kind}. {_AS_CSV}")
            if _is_libsvm(first):
                self._refuse_columns(file)
                return _LibsvmText(file, _whole_text(file, blocks))
            try:
                table, layout = read_delimited(blocks, str(file), file.stat().st_size, self._choices, self._layout)
            except csv.Error as error:
                raise ValueError(f"{file} has a quoted cell that cannot be read: {error}.") from None
        self._layout = self._layout or layout
        return table

    def _bundled(self, path: PathLike, file: Path) -> Table:
        name = os.fspath(path).lower()
        if name in BUNDLED:
            self._refuse_columns(name)
            bundled = getattr(optional("sklearn.datasets", f"The data set {name}"), f"load_{name}")()
            return _noted(Table.of(f"The inputs of {name}", bundled.data, bundled.target), "scikit-learn's copy")
        if os.path.isdir(file):  # noqa: PTH112
            raise ValueError(f"{file} is a folder. Give the file in it that has the data.")
        near = suggestion(str(path), [*BUNDLED, *map(str, file.parent.glob("*"))])
        raise ValueError(f"There is no file {file}.{near} The bundled sets are {', '.join(BUNDLED)}.")

    def _refuse_columns(self, name: object, label_is_a_name: bool = False) -> None:
        label, drop, header, *_ = self._choices
        if self._layout:  # they were for the training file
            return
        label_is_a_column = label is not None and not label_is_a_name
        if label_is_a_column or drop or header is not None:
            raise ValueError(f"{name} has its labels apart from its inputs. Leave label, drop and header out.")


def _refuse_other_kind(file: Path) -> None:
    inner = file.with_suffix("") if file.suffix.lower() in COMPRESSED else file
    if kind := _OTHER_KINDS.get(inner.suffix.lower()):
        raise ValueError(f"{file} is a {inner.suffix} file: {kind}")


def _is_libsvm(first: Block) -> bool:
    """By most lines, since a title such as 2021 09:30 may look like one."""
    texts = [line.text for line in itertools.islice(first, _SAMPLE) if line.text.partition("#")[0].strip()]
    fitting = [text for text in texts if _LIBSVM_LINE.fullmatch(text)]
    return 2 * len(fitting) > len(texts) and any(":" in text for text in fitting)


def _noted(table: Table, what: str) -> Table:
    return dataclasses.replace(table, notes=(f"read: {len(table.inputs):,} rows, from {what}", *table.notes))


def _whole_text(file: Path, blocks: Iterator[Block]) -> bytes:
    text = io.BytesIO()
    free = free_memory()
    for block in blocks:
        text.writelines(block.pieces)
        size = max(text.tell(), file.stat().st_size)
        require_memory(_BYTES_A_CHARACTER * size, f"Reading {file}", "Use fewer rows.", free)
    return text.getvalue()


def _read_libsvm(texts: list[_LibsvmText]) -> list[Table]:
    if not texts:
        return []
    read = optional("sklearn.datasets", "A LIBSVM file").load_svmlight_files
    names = " or ".join(str(each.file) for each in texts)
    try:
        arrays = read([io.BytesIO(each.text) for each in texts])
    except OverflowError:
        raise ValueError(f"{names} has an index above 2**31, and data are held dense. Use fewer columns.") from None
    except ValueError as error:
        raise ValueError(f"{names} is not in LIBSVM's format throughout: {error}") from None
    pairs = zip(texts, arrays[::2], arrays[1::2], strict=True)
    return [_noted(Table.of(f"The inputs of {each.file}", X, y), "LIBSVM's format") for each, X, y in pairs]


def _read_arrays(file: Path, label: str | int | None) -> Table:
    """One matrix, and one vector or the array that `label` names."""
    with explained(file), zipfile.ZipFile(file) as packed:
        size = sum(member.file_size for member in packed.infolist())
    require_memory(size, f"Reading {file}", "Use fewer rows.")
    with explained(file), np.load(file, allow_pickle=False) as archive:
        arrays = {name: _plain_array(archive, name) for name in archive}
    if unsafe := [name for name, array in arrays.items() if array is None]:
        raise ValueError(f"{file}: {unsafe[0]} holds Python objects, which are not safe to load. Save plain arrays.")
    vectors = [name for name, array in arrays.items() if array.ndim == 1 or array.shape[1:] == (1,)]
    chosen = vectors if label is None else [name for name in arrays if name == label]
    matrices = [name for name, array in arrays.items() if array.ndim == 2 and name not in chosen]
    if len(chosen) != 1 or len(matrices) != 1:
        found = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise ValueError(f"{file} has {found}, but needs one matrix and one vector of labels, which label may name.")
    table = Table.of(f"The inputs of {file}", arrays[matrices[0]], arrays[chosen[0]])
    return _noted(table, f"the arrays {matrices[0]} and, as labels, {chosen[0]}")


def _plain_array(archive: Any, name: str) -> Any:
    """None for one that only a pickle could give."""
    try:
        return np.asarray(archive[name])
    except ValueError as error:
        if "pickle" in str(error):
            return None
        raise
