"""A table of text. pandas reads the cells, once the layout is settled, and every line is accounted for."""

import collections
import itertools
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pblab._core.host import free_memory
from pblab._core.labels import Labels, is_missing_number
from pblab._core.reading.cells import Cells, cells_in, require_closed_quotes
from pblab._core.reading.dialect import (
    SEPARATORS,
    DecimalMark,
    Line,
    any_number_in,
    blank_characters,
    cells_of,
    has_two_meanings,
    is_comment,
    is_number,
    number_in,
    separator_of,
)
from pblab._core.reading.layout import SAY_WHICH, Choices, Layout, layout_of
from pblab._core.reading.lines import Block
from pblab._core.table import Table, are_row_numbers
from pblab._core.validation import Floats, Integers, require_memory, shortened

_SAMPLE = 200  # lines that decide the layout
_BYTES_A_CELL = 24  # the blocks, their concatenation, and the copy that `Data` makes
_MOST_LISTED = 12
_NAME_THE_LABELS = "to take them from another, name it with label or --label."
_THREADS = 3  # that parse blocks. More would wait for the one that reads them


def read_delimited(
    blocks: Iterator[Block], name: str, size: int, choices: Choices, like: Layout | None = None
) -> tuple[Table, Layout]:
    """`size` is the least number of bytes that the file may have."""
    head, sample = _head_and_sample(blocks)
    separator = separator_of(sample, name)
    require_closed_quotes([line for line in sample if not is_comment(line.text)], separator, name)
    layout = layout_of(sample, separator, name, choices, like)
    reader = _Reader(layout, name, size, DecimalMark(choices.decimal, separator), choices.regression)
    reader.read(head[:1])  # alone, so that the decimal mark is known for the rest
    reader.read(itertools.chain(head[1:], blocks))
    return reader.table(choices), layout


def _head_and_sample(blocks: Iterator[Block]) -> tuple[list[Block], list[Line]]:
    """The first lines that are not empty, and the blocks that were taken to get them."""
    head = []
    sample = []
    wanted = _SAMPLE
    for block in blocks:
        head.append(block)
        for line in block:
            if line.text.strip():
                sample.append(line)
                wanted -= 0 if is_comment(line.text) else 1
            if not wanted:
                return head, sample
    return head, sample


class _Reader:
    def __init__(self, layout: Layout, name: str, size: int, decimal: DecimalMark, regression: bool) -> None:
        self._regression = regression
        self._layout = layout
        self._name = name
        self._size = size
        self._free = free_memory()
        self._bytes = 0
        self._row_count = 0
        self._decimal = decimal
        self._is_told = bool(decimal.origin)  # by the option
        self._in_doubt: list[tuple[Block, Cells]] = []  # until the decimal mark is known
        self._negative_zero = re.compile(rf'-0+([\s"{layout.separator}]|$)')
        self._skipped = collections.Counter[str]()
        self._inputs: list[Floats] = []
        self._labels: list[NDArray[Any]] = []
        self._lines: list[Integers] = []

    def read(self, blocks: Iterable[Block]) -> None:
        waiting = collections.deque[tuple[Block, Future[Cells]]]()
        with ThreadPoolExecutor(_THREADS) as pool:
            for block in blocks:
                rows = self._rows_in(block)
                self._require_memory(block, rows)
                if rows:
                    waiting.append((rows, pool.submit(cells_in, rows, self._layout, self._decimal.mark, self._name)))
                if len(waiting) >= _THREADS:
                    self._add(*waiting.popleft())
            while waiting:
                self._add(*waiting.popleft())

    def table(self, choices: Choices) -> Table:
        layout = self._layout
        self._decimal.require_clear(self._name)
        inputs = np.concatenate(self._inputs)
        self._inputs.clear()
        places, written = pd.factorize(np.concatenate(self._labels), use_na_sentinel=False)
        lines = np.concatenate(self._lines)
        if self._regression:
            self._require_one_mark(list(written), lines[np.unique(places, return_index=True)[1]])
        distinct = Labels.of(np.array([self._label_in(cell) for cell in written], object))
        labels = Labels(distinct.places[places], distinct.classes)
        if not labels.found():
            raise ValueError(f"{self._name}: column {layout.name_of(layout.label)} has no labels: {_NAME_THE_LABELS}")
        if layout.header is None and choices.header is None:
            self._require_first_label_again(labels)
        is_kept = "0" in map(str, choices.keep)
        if layout.unnamed and not is_kept and inputs.shape[1] > 1 and are_row_numbers(inputs[:, 0]):
            raise ValueError(
                f"{self._name}: column 0 has no name, and may be an index: it numbers the rows. "
                "Leave it out with drop=0 or --drop 0, or keep it with keep=0 or --keep 0."
            )
        names = [layout.name_of(place) for place in layout.inputs] if layout.header else None
        indices = [place - layout.margin for place in layout.inputs]
        return Table(self._name, inputs, labels, names, indices, lines, tuple(self._notes())).checked()

    def _require_one_mark(self, labels: list[str], lines: Integers) -> None:
        """Real labels must fit the file's decimal mark. Among cells like 1.25, one like 1,250 may be a slip."""
        mark = self._decimal.mark
        other = "," if mark == "." else "."
        has_decimals = any(mark in cell and other not in cell for cell in labels)
        for cell, line in zip(labels, lines, strict=True):
            if other not in cell or any_number_in(cell) is None:
                continue
            if number_in(cell, mark) is None or (has_decimals and has_two_meanings(cell) and not self._is_told):
                raise ValueError(
                    f"{self._name}, line {line}: the label {cell!r:.40} does not plainly fit the decimal mark "
                    f"{mark!r} of {self._decimal.origin}. Write it as the others are written."
                )

    def _label_in(self, cell: Any) -> Any:
        number = any_number_in(cell, self._decimal.mark) if isinstance(cell, str) else None
        return cell if number is None else number

    def _rows_in(self, block: Block) -> Block:
        """It counts the other lines."""
        layout = self._layout
        blank = blank_characters(layout.separator)
        may_have_others = block.may_begin_a_line(blank + "\n`") or block.has("#")
        if block.numbers[0] >= layout.first and not may_have_others:
            return block
        rows = {}
        for number, text in block.numbered_texts():
            if number == layout.header:
                continue
            if not text.strip(blank):
                self._skipped["blank"] += 1
            elif ("#" in text or "`" in text) and self._is_comment(Line(number, text)):
                self._skipped["comment"] += 1
            elif number < layout.first:
                self._skipped["title"] += 1
            else:
                rows[number] = text
        return Block.of(rows)

    def _require_memory(self, block: Block, rows: Block) -> None:
        """For the whole file, if it goes on as it began."""
        self._bytes += block.size
        self._row_count += len(rows)
        expected_rows = self._row_count * max(self._size / self._bytes, 1)
        needed = _BYTES_A_CELL * expected_rows * (len(self._layout.inputs) + 2)
        require_memory(needed, f"Reading {self._name}", "Use fewer rows or columns.", self._free)

    def _add(self, rows: Block, parsed: Future[Cells]) -> None:
        decimal = self._decimal
        self._in_doubt.append((rows, parsed.result()))
        if not decimal.origin and (self._regression or not np.isin(parsed.result().kinds, list("biu")).all()):
            decimal.look_in((row, self._input_cells(row, self._regression)) for row in rows)
        while self._in_doubt and not decimal.doubt:
            rows, cells = self._in_doubt.pop(0)
            if cells.decimal != decimal.mark:
                cells = cells_in(rows, self._layout, decimal.mark, self._name)
            self._inputs.append(self._numbers(cells, rows))
            self._labels.append(cells.labels)
            self._lines.append(rows.numbers)

    def _is_comment(self, line: Line) -> bool:
        layout = self._layout
        if not line.text.lstrip().startswith("#"):
            return is_comment(line.text)
        cells = cells_of(line.text, layout.separator)
        is_full = len(cells) == layout.width
        if not is_comment(line.text):
            return not is_full and not any(map(is_number, cells))
        # Where the first column may hold any text, "# 5" is as good a cell as another.
        if is_full and 0 not in layout.inputs and all(is_number(cells[place]) for place in layout.inputs):
            raise ValueError(f"{self._name}, line {line.number}, may be a comment or a row. Remove it, or its #.")
        return True

    def _numbers(self, cells: Cells, rows: Block) -> Floats:
        numbers = cells.inputs
        if not np.isfinite(numbers).all():
            row, column = np.argwhere(~np.isfinite(numbers))[0]
            raise self._bad_cell(rows[row], self._layout.inputs[column])
        if (cells.kinds == "i").any() and self._negative_zero.search(rows.text):
            self._restore_negative_zeros(numbers, rows)
        return numbers

    def _restore_negative_zeros(self, numbers: Floats, rows: Block) -> None:
        """An integer has none, and the data's digest tells them from 0."""
        for values, row in zip(numbers, rows, strict=True):
            if self._negative_zero.search(row.text):
                values[(values == 0) & [cell.startswith("-") for cell in self._input_cells(row)]] = -0.0

    def _input_cells(self, row: Line, with_label: bool = False) -> list[str]:
        cells = cells_of(row.text, self._layout.separator)
        places = [*self._layout.inputs, self._layout.label] if with_label else self._layout.inputs
        return [cells[place] for place in places if place < len(cells)]

    def _bad_cell(self, row: Line, place: int) -> ValueError:
        layout = self._layout
        where = f"{self._name}, line {row.number}"
        cells = cells_of(row.text, layout.separator)
        cell = cells[place] if place < len(cells) else ""
        if place in layout.texts and cell:
            columns = shortened([layout.name_of(each) for each in layout.texts], _MOST_LISTED)
            return ValueError(
                f"{where}: the input columns {columns} hold text, such as {cell!r:.40}. "
                "Leave them out with drop or --drop, or encode them as numbers. "
                f"The labels are taken from column {layout.name_of(layout.label)}: {_NAME_THE_LABELS}"
            )
        if not cell:
            fault = "is empty"
        elif is_missing_number(cell):
            fault = f"has {cell!r}, which stands for a missing value"
        elif any_number_in(cell) is not None:
            mark = "comma" if self._decimal.mark == "," else "point"
            fault = f"has {cell!r:.40}, which does not fit the decimal {mark} of {self._decimal.origin}"
        else:
            fault = f"has {cell!r:.40}, which is no finite number"
        advice = "Mend the cell, or remove its row."
        if cell and not any(map(is_number, cells)):
            advice = "If the line is no row, remove it or begin it with '# '."
        return ValueError(f"{where}, column {layout.name_of(place)}, {fault}. {advice}")

    def _require_first_label_again(self, labels: Labels) -> None:
        """A header of numbers, as spectra have, shows only by the name of the labels' column."""
        first = labels.classes[labels.places[0]]
        others = labels.found(slice(1, None))
        if isinstance(first, str) and first not in others and len(others) > 1:
            where = f"{self._name}, line {self._layout.first}"
            raise ValueError(f"{where}, may be the header or a row: no other has the label {first!r}. {SAY_WHICH}")

    def _notes(self) -> Iterator[str]:
        layout = self._layout
        header = f"the header in line {layout.header}" if layout.header else "no header"
        decimal = " and decimal commas" if self._decimal.mark == "," else ""
        yield f"read: {self._row_count:,} rows, with {SEPARATORS[layout.separator]}{decimal} and {header}"
        if self._skipped:
            yield "skipped lines: " + ", ".join(f"{count:,} {kind}" for kind, count in self._skipped.items())
        yield f"labels: column {layout.name_of(layout.label)}"
        for places, reason in ((layout.row_names, "row names"), (layout.dropped, "not wanted")):
            if names := [layout.name_of(place) for place in places]:
                yield f"left out: column {shortened(names, _MOST_LISTED)} ({reason})"
