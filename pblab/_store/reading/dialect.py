"""How a text file writes its cells: the separator, the decimal mark, and which lines are blank or comments."""

import csv
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pblab._core.labels import class_of

# In the order in which they are tried. A comma comes late, since it may be a decimal one.
SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?|true|false", re.IGNORECASE)
_GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")  # a thousand times more with one meaning than with the other
_COMMENT = re.compile(r"\s*#+(\s|$)")
_LONGEST_TRIED = 100_000  # characters of a line, for the separator


class Line(NamedTuple):
    number: int
    text: str


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def number_in(cell: str) -> float | None:
    """With either decimal mark. None unless it is a finite number."""
    value = class_of(cell.replace(",", ".")) if is_number(cell) else None
    return value if isinstance(value, float) else None


def is_comment(text: str) -> bool:
    """Without a space after it, # may begin a cell, as in #N/A."""
    return bool(_COMMENT.match(text))


def blank_characters(separator: str) -> str:
    """A line of these alone is blank."""
    return f' \t\r\f\xa0"{separator}'


def cells_of(text: str, separator: str) -> list[str]:
    """Of one line, stripped, and without the empty ones at its end."""
    if separator == " ":
        text = text.replace("\t", " ").strip()
    cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True)) if '"' in text else None
    if cells is None:
        cells = text.split() if separator == " " else text.split(separator)
    stripped = [cell.strip() for cell in cells]
    while stripped and not stripped[-1]:
        stripped.pop()
    return stripped


def leaves_quote_open(text: str, separator: str) -> bool:
    """Whether a cell goes on past the end of this line."""
    if '"' not in text:
        return False
    rows = csv.reader(
        [text.replace("\t", " ") if separator == " " else text, "next"], delimiter=separator, skipinitialspace=True
    )
    return len(list(rows)) == 1


def separator_of(sample: Sequence[Line], name: str) -> str:
    """The first that splits most of these lines, and gives a cell that is a number."""
    texts = [line.text[:_LONGEST_TRIED] for line in sample if not is_comment(line.text)]
    splitting = []
    for separator in SEPARATORS:
        rows = [cells for cells in (cells_of(text, separator) for text in texts) if cells]
        split = [cells for cells in rows if len(cells) > 1]
        if rows and 2 * sum(any(map(is_number, cells)) for cells in split) >= len(rows):
            return separator
        if rows and 2 * len(split) > len(rows):
            splitting.append(split[-1])
    if len(texts) > 1 and splitting:
        raise ValueError(f"{name}: all its columns hold text, such as {splitting[0][0]!r:.40}. Encode them as numbers.")
    raise ValueError(f"{name} has no rows of numbers and a label, separated by commas, semicolons, tabs or spaces.")


class DecimalMarks:
    """The first cell that has each mark, and the marks that some cell has shown to be decimal."""

    def __init__(self) -> None:
        self._first: dict[str, str] = {}
        self.certain: set[str] = set()

    def look_for(self, mark: str, rows: Iterable[tuple[int, list[str]]]) -> None:
        """In the inputs' cells by line, as far as it takes to be certain."""
        for line, cells in rows:
            for cell in cells:
                if mark in cell:
                    self._first.setdefault(mark, f"line {line} ({cell})")
                    if not _GROUPED.fullmatch(cell):
                        self.certain.add(mark)
                        return

    def require_clear(self, name: str, separator: str) -> None:
        comma = self._first.get(",")
        point = self._first.get(".")
        if comma and "," not in self.certain:
            raise ValueError(f"{name}, {comma}: a comma may mark decimals or thousands. Write 1234 or 1.234.")
        if comma and point:
            raise ValueError(f"{name} has a decimal comma in {comma}, and a point in {point}. Use one.")
        if point and "." not in self.certain and separator == ";":  # as where commas mark decimals
            raise ValueError(f"{name}, {point}: a point may mark decimals or thousands. Write 1234 or 1.2340.")
