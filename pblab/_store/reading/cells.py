"""From the rows of a table to its cells, by pandas."""

import collections
import io
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pblab._core.validation import Floats
from pblab._store.reading.dialect import Line, cells_of, leaves_quote_open, number_in
from pblab._store.reading.layout import Layout
from pblab._store.reading.lines import Block

NUMERIC_KINDS = "biuf"
# Before 3.1 pandas' usual parser may miss the last bit, and a run folder knows its data by their bits.
_EXACT = {"float_precision": "round_trip"} if tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1) else {}


class Cells(NamedTuple):
    """What some rows hold.

    Attributes:
        inputs: NaN stands for a cell that is no number.
        kinds: For each input's column, that of the dtype in which pandas read it.
        labels: As they are written.
    """

    inputs: Floats
    kinds: NDArray[np.str_]
    labels: NDArray[Any]


def cells_in(rows: Block, layout: Layout, decimal: str, name: str) -> Cells:
    frame = _frame_of(rows, layout, decimal, name)
    _require_nothing_outside(frame, rows, layout, name)
    columns = [column.to_numpy() for _, column in frame.items()]
    inputs = np.array([_numbers_in(columns[place]) for place in layout.inputs], np.float64).T
    kinds = np.array([columns[place].dtype.kind for place in layout.inputs])
    return Cells(inputs, kinds, columns[layout.label])


def _numbers_in(column: NDArray[Any]) -> NDArray[Any]:
    if column.dtype.kind in NUMERIC_KINDS:
        return column
    places, written = pd.factorize(column, use_na_sentinel=False)
    numbers = np.array([number_in(str(cell)) for cell in written], np.float64)
    return np.take(numbers, np.asarray(places, np.int64))


def _require_nothing_outside(frame: Any, rows: Block, layout: Layout, name: str) -> None:
    for place in (*range(layout.margin), *range(layout.width, frame.shape[1])):
        filled = np.flatnonzero(frame[place].fillna("").astype(str).str.strip() != "")
        if filled.size:
            row = rows[filled[0]]
            count = len(cells_of(row.text, layout.separator))
            fault = f"has {count} cells, but the table has {layout.width}" if count > layout.width else "is shifted"
            raise ValueError(f"{name}, line {row.number}, {fault}.")


def _frame_of(rows: Block, layout: Layout, decimal: str, name: str) -> Any:
    """A DataFrame with a row for each line, and a column for each cell of the longest."""
    try:
        frame = _parsed(rows, layout, decimal)
    except ValueError as error:
        require_closed_quotes(rows, layout.separator, name)
        raise ValueError(f"{name} cannot be read from line {rows[0].number} on: {error}") from None
    if len(frame) != len(rows):
        require_closed_quotes(rows, layout.separator, name)
        raise ValueError(f"{name}: the {len(rows)} lines from {rows[0].number} on hold {len(frame)} rows.")
    return frame


def require_closed_quotes(lines: Iterable[Line], separator: str, name: str) -> None:
    for line in lines:
        if leaves_quote_open(line.text, separator):
            raise ValueError(
                f"{name}, line {line.number}: a quotation mark is left open, so a cell would span lines. "
                "Close it, or take the line break out of the cell."
            )


class _PieceFile:
    """Gives pandas the pieces as they are. A file of a kind that it knows it would decode, and encode again."""

    def __init__(self, pieces: list[bytes]) -> None:
        self._pieces = collections.deque(map(io.BytesIO, pieces))

    def read(self, size: int) -> bytes:
        while self._pieces:
            if chunk := self._pieces[0].read(size):
                return chunk
            self._pieces.popleft()
        return b""

    def __iter__(self) -> Iterator[bytes]:  # pandas knows a file by this method too
        return itertools.chain(*self._pieces)


def _parsed(rows: Block, layout: Layout, decimal: str) -> Any:
    def read_csv(lines_for_width: Iterable[Line]) -> Any:
        return pd.read_csv(
            _PieceFile(rows.pieces),
            sep=r"\s+" if layout.separator == " " else layout.separator,
            decimal=decimal,
            header=None,
            names=range(max(layout.width, *(_most_cells(line.text, layout.separator) for line in lines_for_width))),
            dtype={layout.label: object},
            na_filter=False,
            skipinitialspace=rows.has(" "),  # it slows the parser
            low_memory=False,
            **_EXACT,
        )

    try:
        return read_csv([rows[0]])
    except pd.errors.ParserError:  # a later line is longer. It is rare, and measuring each line is slow
        return read_csv(rows)


def _most_cells(line: str, separator: str) -> int:
    return len(line.split()) if separator == " " else 1 + line.count(separator)
