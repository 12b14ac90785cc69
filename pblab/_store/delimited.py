"""A table of text as people save it. Cells are read as text, and every row is accounted for."""

import collections
import csv
import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from pblab._core.labels import class_of
from pblab._core.validation import Floats, suggestion, warn

_SEPARATORS = "\t;|, "  # a comma comes late, since it may be a decimal one
_SAMPLE = 200  # lines that decide the separator and the width
_NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?|true|false", re.IGNORECASE)
_GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")  # a thousand times more with one meaning than with the other
_INDICES = (["0", "1", "2"], ["1", "2", "3"])
_ROW_NUMBERS = "(row numbers)"

Row = tuple[int, list[str]]  # its line's number, and its cells


def _rows(lines: list[str], separator: str, name: str) -> Iterator[Row]:
    """Those that are not blank."""
    given = (line.strip() for line in lines) if separator == " " else lines
    reader = csv.reader(given, delimiter=separator, skipinitialspace=True)
    try:
        yield from ((reader.line_num, cells) for cells in reader if "".join(cells).strip())
    except csv.Error as error:
        raise ValueError(f"{name}, line {reader.line_num}: {error}. Is a quotation mark left open?") from None


def _filled(cells: list[str]) -> int:
    """The number of cells, less any empty ones at the end."""
    return next(k for k in range(len(cells), -1, -1) if not k or cells[k - 1].strip())


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def _separator(lines: list[str], name: str) -> str:
    """The first that splits most of the leading lines, and gives a cell that is a number."""
    sample = [line[:100_000] for line in itertools.islice(filter(str.strip, lines), _SAMPLE)]
    for separator in _SEPARATORS:
        rows = [cells for _, cells in _rows(sample, separator, name)]
        if 2 * sum(_filled(cells) > 1 and any(map(_is_number, cells)) for cells in rows) >= max(len(rows), 1):
            return separator
    raise ValueError(f"{name} has no rows of numbers and a label, separated by commas, semicolons, tabs or spaces.")


def _column(given: str | int, names: list[str], name: str) -> int:
    folded = [text.casefold() for text in names]
    matches = [k for k, text in enumerate(names) if text == given]
    matches = matches or [k for k, text in enumerate(folded) if text == str(given).strip().casefold()]
    if isinstance(given, str) and len(matches) == 1:
        return matches[0]
    if re.fullmatch(r"-?\d+", str(given)) and -len(names) <= int(given) < len(names):
        return int(given) % len(names)
    listed = ", ".join(names[:12]) + ", …" * (len(names) > 12)
    raise ValueError(
        f"{name} has {len(matches) or 'no'} columns {given!r}.{suggestion(str(given), names) * (not matches)} "
        f"Give an index from 0 to {len(names) - 1}, or one of {listed}."
    )


def _layout(sample: list[Row], name: str) -> tuple[int, list[str], range]:
    """The first line of data, the columns' names, and their places. Above the header may be a title."""
    width = collections.Counter(_filled(cells) for _, cells in sample[len(sample) // 2 :]).most_common(1)[0][0]
    body = [cells[:width] for _, cells in sample[len(sample) // 2 :] if _filled(cells) >= width]
    margin = next(k for k in range(width) if any(cells[k].strip() for cells in body))  # empty columns on the left
    numeric = [k for k in range(width) if 2 * sum(_is_number(cells[k]) for cells in body) > len(body)]

    def is_data(cells: list[str]) -> bool:
        """A row with a faulty or missing cell is still data, and must be refused rather than skipped."""
        found = [_is_number(cells[k]) for k in numeric if k < len(cells) and cells[k].strip()]
        return 2 * sum(found) >= max(len(found), 1) and (2 * len(found) >= len(numeric) or all(found))

    place = next((k for k, (_, cells) in enumerate(sample) if is_data(cells)), 0)
    first = [cell.strip() for cell in sample[place][1]]
    # pandas names the columns of a plain matrix 0, 1, 2, …
    counted = [first[k] for k in numeric[:-1] if k < len(first)] == [str(k) for k in range(len(numeric) - 1)]
    if counted and len(numeric) > 3 and not _is_number(first[numeric[-1]] if numeric[-1] < len(first) else ""):
        place += 1
    elif counted and len(numeric) > 3:
        raise ValueError(f"{name}, line {sample[place][0]}, counts 0, 1, 2, … and may be a header. Name the columns.")
    has_header = place > 0 and _filled(sample[place - 1][1]) > max(margin + 1, (margin + width) // 2)
    if any(sum(map(_is_number, cells)) > 1 for _, cells in sample[: place - has_header]):
        warn(f"{name}: what is above line {sample[place - has_header][0]} is taken as a title, though it has numbers.")
    header = [cell.strip() for cell in sample[place - 1][1]] if has_header else []
    width = max(width, _filled(header))
    names = [header[k] if k < len(header) and header[k] else str(k - margin) for k in range(margin, width)]
    if header and not header[margin] and [cells[margin].strip() for _, cells in sample[place : place + 3]] in _INDICES:
        names[0] = _ROW_NUMBERS
    return sample[min(place, len(sample) - 1)][0], names, range(margin, width)


def read_delimited(text: str, name: str, label: str | int | None, drop: list[Any]) -> tuple[Floats, list[str]]:
    lines = text.splitlines(keepends=True)
    separator = _separator(lines, name)
    first, names, places = _layout(list(itertools.islice(_rows(lines, separator, name), _SAMPLE)), name)
    target = len(names) - 1 if label is None else _column(label, names, name)
    left_out = {target, *(_column(column, names, name) for column in drop)}
    if not (kept := [k for k in range(len(names)) if k not in left_out]):
        raise ValueError(f"{name} has no column left for the inputs.")
    if names[kept[0]] == _ROW_NUMBERS:
        raise ValueError(f"{name}: column 0 has no name and numbers the rows. Leave it out with drop=0 or --drop 0.")
    inputs = np.empty((len(lines), len(kept)))
    labels = list[str]()
    marks = dict[str, str]()
    for line, cells in (row for row in _rows(lines, separator, name) if row[0] >= first):
        if _filled(cells) > places.stop or "".join(cells[: places.start]).strip():
            raise ValueError(f"{name}, line {line}, has {_filled(cells)} cells, but the table has {places.stop}.")
        cells = cells[places.start :] + [""] * (places.stop - len(cells))
        own = [cells[k] for k in kept]
        if (faulty := _store(own, inputs[len(labels)], marks, f"line {line}")) is not None:
            rest = [
                row[places.start :]
                for number, row in itertools.islice(_rows(lines, separator, name), _SAMPLE)
                if number >= first
            ]
            raise _bad_cell(f"{name}, line {line}", own[faulty], kept[faulty], names, kept, rest)
        if class_of(cells[target]) is None:
            raise ValueError(
                f"{name}, line {line}, has no label in the column {names[target]}. Give it, or remove the row."
            )
        labels.append(cells[target].replace(",", ".") if _is_number(cells[target]) else cells[target])
    if "comma" in marks and "point" in marks:
        raise ValueError(f"{name} has a decimal comma in {marks['comma']}, and a point in {marks['point']}. Use one.")
    if "grouped" in marks and "comma" not in marks:
        raise ValueError(f"{name}, {marks['grouped']}: a comma may mark decimals or thousands. Write 1234 or 1.234.")
    if "point" in marks and "decimal point" not in marks and separator == ";":  # as where commas mark decimals
        raise ValueError(f"{name}, {marks['point']}: a point may mark decimals or thousands. Write 1234 or 1.2340.")
    return inputs[: len(labels)], labels


def _store(cells: list[str], row: Floats, marks: dict[str, str], where: str) -> int | None:
    """Notes the decimal marks that it meets. Returns the place of a cell that is no number."""
    joined = "".join(cells)
    if "." in joined and "decimal point" not in marks:
        marks.setdefault("point", where)
        if not all(_GROUPED.fullmatch(cell.strip()) for cell in cells if "." in cell):
            marks["decimal point"] = where
    try:
        row[:] = cells
        if np.isfinite(row).all() and "_" not in joined:
            return None
    except ValueError:
        pass
    for k, cell in enumerate(map(str.strip, cells)):
        if not _is_number(cell) or not isinstance(number := class_of(cell.replace(",", ".")), float):
            return k
        if "," in cell:
            marks.setdefault("grouped" if _GROUPED.fullmatch(cell) else "comma", f"{where} ({cell})")
        row[k] = number
    return None


def _bad_cell(
    where: str, cell: str, column: int, names: list[str], kept: list[int], rows: list[list[str]]
) -> ValueError:
    texts = [k for k in kept if not any(k < len(cells) and _is_number(cells[k]) for cells in rows)]
    if column in texts and cell.strip():
        return ValueError(
            f"{where}: the columns {', '.join(names[k] for k in texts[:12])} hold text, such as {cell.strip()!r:.40}. "
            "Leave them out with drop or --drop, name one as the label, or encode them as numbers."
        )
    fault = f"has {cell.strip()!r:.40}, which is no finite number" if cell.strip() else "is empty"
    return ValueError(f"{where}, column {names[column]}, {fault}. Mend the cell, or remove its row.")
