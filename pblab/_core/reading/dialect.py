"""How a text file writes its cells: the separator, the decimal mark, and which lines are blank or comments."""

import csv
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pblab._core.labels import class_of

# In the order in which they are tried. A comma comes late, since it may be a decimal one.
SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_GROUPING = " '’\xa0\u2009\u202f"  # these group digits, as does the mark that is not the decimal one
_SIGNS = str.maketrans("−－＋．，", "--+.,")
_COMMENT = re.compile(r"\s*#+(\s|$)|```\w*\s*$")
_LONGEST_TRIED = 100_000  # characters of a line, for the separator


class Line(NamedTuple):
    number: int
    text: str


def _number_pattern(decimal: str, other: str) -> re.Pattern[str]:
    group = f"[{other}{_GROUPING}]"
    whole = rf"\d+|[1-9]\d{{0,2}}({group}\d{{3}})+"
    if other == ",":
        whole += r"|[1-9]\d?(,\d\d)+,\d{3}"  # as in India
    return re.compile(rf"[-+]?(({whole})([{decimal}]\d*)?|[{decimal}]\d+)(e[-+]?\d+)?|true|false", re.IGNORECASE)


_NUMBERS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}  # by the decimal mark


def _plain(cell: str) -> str:
    """With the signs of ASCII, and a minus in front."""
    text = cell.strip().translate(_SIGNS)
    return f"-{text[:-1]}" if text.endswith("-") else text


def decimal_marks_of(cell: str) -> list[str]:
    """Those with which it is a number."""
    return [mark for mark, pattern in _NUMBERS.items() if pattern.fullmatch(_plain(cell))]


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(_plain(cell)) for pattern in _NUMBERS.values())


def _has_mark(cell: str) -> bool:
    return not {".", ","}.isdisjoint(cell.translate(_SIGNS))


def has_two_meanings(cell: str) -> bool:
    """As 1,234 has."""
    return _has_mark(cell) and len(decimal_marks_of(cell)) == 2


def number_in(cell: str, decimal: str = ".") -> float | None:
    """None unless it is a finite number with this decimal mark."""
    if not _NUMBERS[decimal].fullmatch(_plain(cell)):
        return None
    ungrouped = re.sub(f"[{_GROUPING}{',' if decimal == '.' else '.'}]", "", _plain(cell))
    value = class_of(ungrouped.replace(",", "."))
    return value if isinstance(value, float) else None


def any_number_in(cell: str, likely_decimal: str = ".") -> float | None:
    marks = decimal_marks_of(cell)
    return number_in(cell, likely_decimal if likely_decimal in marks or not marks else marks[0])


def is_comment(text: str) -> bool:
    """Or Markdown's fence. Without a space after it, # may begin a cell, as in #N/A."""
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


class DecimalMark:
    """A file has one. Unless the user gives it, the first cell with one meaning decides, and the other groups digits.

    Attributes:
        origin: What has decided, in words.
        doubt: Until then, the first line and cell with two meanings.
    """

    def __init__(self, given: str | None, separator: str) -> None:
        self.mark = given or "."
        self.origin = given and "the option decimal"
        self.doubt: str | None = None
        self._separator = separator

    def look_in(self, rows: Iterable[tuple[Line, list[str]]]) -> None:
        """Each line comes with its inputs' cells."""
        for line, cells in rows:
            for cell in filter(_has_mark, cells):
                marks = decimal_marks_of(cell)
                if self._separator == "," and "," not in cell and "." in marks:
                    marks = ["."]  # where commas part the cells, points do not group digits
                if len(marks) == 1:
                    self.mark = marks[0]
                    self.origin = f"line {line.number} ({cell})"
                    self.doubt = None
                    return
                if marks:
                    self.doubt = self.doubt or f"line {line.number} ({cell})"

    def require_clear(self, name: str) -> None:
        if self.doubt:
            raise ValueError(
                f"{name}, {self.doubt}: the mark may be for decimals or thousands, and no cell shows which. "
                "Say which mark is the decimal one with decimal or --decimal."
            )
