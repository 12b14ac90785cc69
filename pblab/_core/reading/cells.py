"""From the rows of a table to its cells, by pandas."""

import collections
import contextlib
import io
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pblab._core.reading.dialect import Line, cells_of, has_two_meanings, leaves_quote_open, number_in
from pblab._core.reading.layout import SPLIT_NUMBERS, Layout
from pblab._core.reading.lines import Block
from pblab._core.validation import Floats

_NUMERIC_KINDS = "biuf"
# Before 3.1 pandas' usual parser may miss the last bit, and a run folder knows its data by their bits.
_EXACT = {"float_precision": "round_trip"} if tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1) else {}


class Cells(NamedTuple):
    """What some rows hold.

    Attributes:
        inputs: NaN stands for a cell that is no number.
        kinds: For each input's column, that of the dtype in which pandas read it.
        labels: As they are written.
        decimal: The mark with which they were read.
    """

    inputs: Floats
    kinds: NDArray[np.str_]
    labels: NDArray[Any]
    decimal: str


def cells_in(rows: Block, layout: Layout, decimal: str, name: str) -> Cells:
    frame = _frame_of(rows, layout, decimal, name)
    _require_nothing_outside(frame, rows, layout, name)
    columns = [column.to_numpy() for _, column in frame.items()]
    inputs = np.array([_numbers_in(columns[place], decimal) for place in layout.inputs], np.float64).T
    kinds = np.array([columns[place].dtype.kind for place in layout.inputs])
    return Cells(inputs, kinds, columns[layout.label], decimal)


def _numbers_in(column: NDArray[Any], decimal: str) -> NDArray[Any]:
    if column.dtype.kind in _NUMERIC_KINDS:
        return column
    places, written = pd.factorize(column, use_na_sentinel=False)
    cells = list(map(str, written))
    numbers = np.array([number_in(cell, decimal) for cell in cells], np.float64)
    doubtful = [k for k, cell in enumerate(cells) if has_two_meanings(cell)]
    if any(decimal in cells[k] for k in doubtful):  # among cells like 1.234, one like 1,234 may be a slip
        numbers[[k for k in doubtful if decimal not in cells[k]]] = np.nan
    return np.take(numbers, np.asarray(places, np.int64))


def _require_nothing_outside(frame: Any, rows: Block, layout: Layout, name: str) -> None:
    for place in (*range(layout.margin), *range(layout.width, frame.shape[1])):
        filled = np.flatnonzero(frame[place].fillna("").astype(str).str.strip() != "")
        if filled.size:
            row = rows[filled[0]]
            count = len(cells_of(row.text, layout.separator))
            fault = f"has {count} cells, but the table has {layout.width}" if count > layout.width else "is shifted"
            advice = f" {SPLIT_NUMBERS}" if count > layout.width and layout.separator in ", " else ""
            raise ValueError(f"{name}, line {row.number}, {fault}.{advice}")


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
    separator = layout.separator
    # With a decimal comma pandas would take a point as one too.
    as_text = decimal == "," and (separator == "," or rows.has("."))

    def read_csv(block: Block, width: int) -> Any:
        return pd.read_csv(
            _PieceFile(block.pieces),
            sep=r"\s+" if separator == " " else separator,
            decimal="." if as_text else decimal,
            header=None,
            names=range(width),
            dtype=object if as_text else {layout.label: object},
            na_filter=False,
            skipinitialspace=rows.has(" "),  # it slows the parser
            low_memory=False,
            **_EXACT,
        )

    with contextlib.suppress(pd.errors.ParserError):
        return read_csv(rows, max(layout.width, _most_cells(rows[0].text, separator)))
    # The lines are uneven, which is rare. pandas refuses a longer one, and before 3.1 also many shorter ones.
    trimmed = {number: text.rstrip(f" {separator}") for number, text in rows.numbered_texts()}
    width = max(layout.width, *(_most_cells(text, separator) for text in trimmed.values()))
    even = {number: text + separator * (width - _most_cells(text, separator)) for number, text in trimmed.items()}
    return read_csv(Block.of(even), width)


def _most_cells(line: str, separator: str) -> int:
    return len(line.split()) if separator == " " else 1 + line.count(separator)
