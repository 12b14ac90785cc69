"""From a table's first lines: which is the header, which are titles, and which columns hold what.

A line with as many filled cells as the table is never a title, and a line is the header only if it cannot be a row.
"""

import collections
import enum
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pblab._core.labels import class_of, is_missing_number
from pblab._core.reading.dialect import Line, any_number_in, cells_of, is_comment, is_number
from pblab._core.table import are_row_numbers, names_an_index, places_of
from pblab._core.validation import shortened, suggestion, warn

_MOST_LISTED = 12
_FEWEST_COUNTED = 3  # names 0, 1, 2 that an ordinary row would hardly have
SAY_WHICH = "Say which with header=True or header=False (--header or --no-header)."
SPLIT_NUMBERS = "Thousands separators or decimal commas split a number, unless it is in quotes. Save it without them."


class Choices(NamedTuple):
    """The user's arguments."""

    label: str | int | None
    drop: list[str | int]
    header: bool | None
    keep: list[str | int]
    decimal: str | None
    regression: bool = False  # the labels are then numbers like the inputs


class _Row(NamedTuple):
    line: int
    cells: list[str]
    text: str

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    def cell(self, place: int) -> str:
        return self.cells[place] if place < len(self.cells) else ""


class _Kind(enum.Enum):
    HEADER = enum.auto()
    ROW = enum.auto()
    EITHER = enum.auto()


@dataclass(frozen=True)
class Layout:
    """Columns go by their places in a line. The user's indices begin after the `margin` of empty ones.

    Attributes:
        first: The number of the first row's line.
        header: That of the header's, if there is one.
        names: Of all columns from the margin on. One without a name has its index.
        texts: The inputs that hold no number in the first rows.
        unnamed: The first input has no name, so nothing says that it is no index.
    """

    separator: str
    first: int
    header: int | None
    margin: int
    names: list[str]
    label: int
    inputs: list[int]
    dropped: list[int]
    row_names: list[int]
    texts: list[int]
    unnamed: bool

    @property
    def width(self) -> int:
        return self.margin + len(self.names)

    def name_of(self, place: int) -> str:
        return self.names[place - self.margin]


class _Body:
    """What the later half of the first lines shows of the table. Titles and the header lie before it."""

    def __init__(self, rows: Sequence[_Row]) -> None:
        later = rows[len(rows) // 2 :]
        self.width = _commonest([len(row.cells) for row in later])
        self.rows = [row for row in later if len(row.cells) >= self.width]
        self.filled = _commonest([row.filled for row in self.rows])
        self.margin = next(k for k in range(self.width) if any(row.cell(k) for row in self.rows))
        self.numeric = [k for k in range(self.width) if self._is_numeric(k)]

    def _is_numeric(self, place: int) -> bool:
        cells = [row.cell(place) for row in self.rows]
        others = [cell for cell in cells if not is_number(cell)]
        return len(cells) - len(others) > sum(map(_is_text, others))

    def is_full(self, row: _Row) -> bool:
        return len(row.cells) <= self.width and row.filled >= self.filled

    def has_text(self, row: _Row) -> bool:
        """Where a number belongs."""
        return any(_is_text(row.cell(place)) for place in self.numeric)


def layout_of(sample: Sequence[Line], separator: str, name: str, choices: Choices, like: Layout | None) -> Layout:
    """A test part takes its columns from the training part's layout, which it is `like`."""
    lines = [_Row(line.number, cells_of(line.text, separator), line.text) for line in sample]
    rows = [row for row in lines if row.cells and not is_comment(row.text)]
    body = _Body(rows)
    header, first = _header_and_first(rows, body, separator, name, choices, like)
    if first == len(rows):
        raise ValueError(f"{name} has a header, but no rows.")
    _warn_of_numbers(rows[: first if header is None else first - 1], name)
    if header is None and choices.header is not False:
        header = _commented_header(lines, rows[first], body, separator)

    if header is None:
        _require_unsplit(rows[first:], body, separator, name)
    given = _given_names(header, rows[first:], body, separator, name)
    names = [text or str(k) for k, text in enumerate(given)]
    label, dropped = chosen_columns(names, header is not None, name, choices, like)
    leading = next((k for k, text in enumerate(given) if not names_an_index(text)), 0)
    row_names = [k for k in range(leading) if k != label and k not in dropped]
    inputs = sorted(set(range(len(names))) - {label, *dropped, *row_names})
    if not inputs:
        raise ValueError(f"{name} has no column left for the inputs.")

    def places(columns: Sequence[int]) -> list[int]:
        return [body.margin + k for k in columns]

    for place in places(row_names):
        _require_index(rows[first:], place, place - body.margin, name)
    return Layout(
        separator=separator,
        first=rows[first].line,
        header=header.line if header else None,
        margin=body.margin,
        names=names,
        label=body.margin + label,
        inputs=places(inputs),
        dropped=places(dropped),
        row_names=places(row_names),
        texts=[place for place in sorted(set(places(inputs)) - set(body.numeric)) if _holds_text(rows[first:], place)],
        unnamed=inputs[0] == 0 and (header is None or len(header.cells) < body.width),
    )


def _header_and_first(
    rows: Sequence[_Row], body: _Body, separator: str, name: str, choices: Choices, like: Layout | None
) -> tuple[_Row | None, int]:
    """The header, and the place of the first row."""
    first = next(k for k, row in enumerate(rows) if body.is_full(row))

    def kind_of(place: int) -> _Kind:
        return _kind(rows[place], rows[place + 1 :], body, choices, like)

    if kind_of(first) is not _Kind.HEADER or choices.header is False:
        # A row with missing cells is still a row, and must be refused rather than skipped.
        while first > 0 and _may_be_row(rows[first - 1], body):
            first -= 1
        if first > 0 and choices.header is not False and _may_be_header(rows[first - 1], body, separator):
            return rows[first - 1], first
    kind = kind_of(first)
    if kind is _Kind.EITHER and choices.header is None:
        row = rows[first]
        raise ValueError(f"{name}, line {row.line}, may be the header or a row: {row.text.strip()!r:.80}. {SAY_WHICH}")
    is_header = kind is _Kind.HEADER if choices.header is None else choices.header
    return (rows[first], first + 1) if is_header else (None, first)


def _kind(row: _Row, below: Sequence[_Row], body: _Body, choices: Choices, like: Layout | None) -> _Kind:
    named = [text for text in (choices.label, *choices.drop) if isinstance(text, str) and not _is_index(text)]
    if any(_folded(text) in map(_folded, row.cells) for text in named):
        return _Kind.HEADER
    label = _label_place(body, choices, like)
    inputs = [place for place in body.numeric if place != label]
    cells = [row.cell(place) for place in inputs]
    own_label = class_of(row.cell(label).replace(",", "."))
    is_new_label = own_label not in {class_of(other.cell(label).replace(",", ".")) for other in below}
    is_new_word = is_new_label and isinstance(own_label, str)

    texts = sum(map(_is_text, cells))
    if texts:
        only_text = len(cells) > 1 and not any(map(is_number, cells))
        return _Kind.HEADER if is_new_word or only_text or not below else _Kind.EITHER
    # pandas names the columns of a plain matrix 0, 1, 2, …, and leaves its index without a name.
    has_index = not row.cell(body.margin) and any(map(is_number, cells))
    if has_index and (is_new_word or _counts(row.cells[body.margin + 1 :])):
        return _Kind.HEADER
    if _counts(cells) and len(cells) >= _FEWEST_COUNTED:
        return _Kind.HEADER if is_new_word else _Kind.EITHER
    whole_line = row.cells[body.margin :]
    if _counts(whole_line):
        has_fractions = any(not other.cell(place).lstrip("-").isdigit() for other in below for place in inputs)
        if len(whole_line) >= _FEWEST_COUNTED or is_new_label or has_fractions:
            return _Kind.EITHER
    return _Kind.EITHER if is_new_word and label in body.numeric else _Kind.ROW


def _label_place(body: _Body, choices: Choices, like: Layout | None) -> int:
    """As far as it can be known without names."""
    index = like.label - like.margin if like else choices.label
    columns = body.width - body.margin
    return body.margin + (int(index) % columns if index is not None and _is_index(index) else columns - 1)


def _may_be_row(row: _Row, body: _Body) -> bool:
    return not body.has_text(row) and (any(map(is_number, row.cells)) or len(row.cells) == body.width)


def _may_be_header(row: _Row, body: _Body, separator: str) -> bool:
    """Of a line that is not full: it may lack the name of an index or of the labels, or name empty columns."""
    is_prose = separator == " " and len(row.cells) > body.width
    return len(row.cells) - body.margin > max(1, (body.width - body.margin) // 2) and not is_prose


def _commented_header(lines: Sequence[_Row], first: _Row, body: _Body, separator: str) -> _Row | None:
    """numpy.savetxt writes the header as a comment."""
    above = [row for row in lines if row.line < first.line and row.cells]
    if not above or not is_comment(above[-1].text):
        return None
    header = above[-1]._replace(cells=cells_of(above[-1].text.lstrip().lstrip("#"), separator))
    return header if len(header.cells) == body.width and body.has_text(header) else None


def _warn_of_numbers(titles: Sequence[_Row], name: str) -> None:
    if numeric := [row for row in titles if sum(map(is_number, row.cells)) > 1]:
        warn(f"{name}: line {numeric[0].line} is taken as a title, though it has numbers.")


def _given_names(header: _Row | None, rows: Sequence[_Row], body: _Body, separator: str, name: str) -> list[str]:
    """From the margin on. Without a header, they are the indices."""
    count = body.width - body.margin
    if header is None:
        return [str(k) for k in range(count)]
    names = header.cells[body.margin :]
    if len(names) >= count:
        return names
    may_be_split = separator in ", " and _split_place(rows, body, r"\d+(\.\d+)?") is not None
    if len(names) == count - 1 and _has_row_names(rows, body.margin):  # R gives them no cell
        return ["", *names]
    has_empty_cell = separator != " " and header.text.rstrip(' "').endswith(separator)
    if len(names) == count - 1 and (has_empty_cell or not may_be_split):
        return [*names, str(count - 1)]
    advice = SPLIT_NUMBERS if may_be_split else "Name each column, or for a title give header=False (--no-header)."
    raise ValueError(
        f"{name}, line {header.line}: the header has {len(names)} names, but the rows have {count} cells. {advice}"
    )


def _split_place(rows: Sequence[_Row], body: _Body, pattern: str) -> int | None:
    """The first column whose cells all fit this pattern, and could continue a whole number on their left."""
    for place in range(body.margin + 1, body.width):
        if all(re.fullmatch(rf"[-+−]?\d+ {pattern}", f"{row.cell(place - 1)} {row.cell(place)}") for row in rows):
            return place
    return None


def _require_unsplit(rows: Sequence[_Row], body: _Body, separator: str, name: str) -> None:
    """Without a header, only a cell like 045 shows that 12,045 has become two."""
    place = _split_place(rows, body, r"\d{3}(\.\d+)?") if separator in ", " else None
    if place is None or any(row.cell(place - 1).startswith("0") for row in rows):
        return
    if found := [row for row in rows if row.cell(place).startswith("0")]:
        number = found[0].cell(place - 1) + separator + found[0].cell(place)
        raise ValueError(f"{name}, line {found[0].line}: {number} may be one number or two. {SPLIT_NUMBERS}")


def _has_row_names(rows: Sequence[_Row], place: int) -> bool:
    cells = [row.cell(place) for row in rows]
    if len(set(cells)) < len(cells):
        return False
    only_first_is_quoted = all(re.match(r'\s*"[^"]*"\s*[^"\s]?\s*[^"\s]', row.text) for row in rows)
    if only_first_is_quoted or all(map(_is_text, cells)):
        return True
    if all(re.fullmatch(r"\d{3}", row.cell(place + 1)) for row in rows):  # they may be thousands
        return False
    return all(map(_is_whole, cells)) and are_row_numbers(np.array([any_number_in(cell) for cell in cells]))


def chosen_columns(
    names: list[str], has_header: bool, name: str, choices: Choices, like: Layout | None
) -> tuple[int, list[int]]:
    """The indices of the labels' column and of those that are left out."""
    if like is None:
        label = len(names) - 1 if choices.label is None else _column(choices.label, names, name)
        return label, sorted({_column(column, names, name) for column in choices.drop} - {label})
    used = [like.label, *like.inputs]
    if has_header and like.header and names != like.names:
        label, *inputs = places_of([like.name_of(place) for place in used], names, name)
        return label, sorted(set(range(len(names))) - {label, *inputs})
    if len(names) != len(like.names):
        raise ValueError(
            f"{name} has {len(names)} columns, and the training file {len(like.names)}. "
            "Give both the same columns, or both a header."
        )
    return like.label - like.margin, [place - like.margin for place in (*like.row_names, *like.dropped)]


def _column(given: str | int, names: list[str], name: str) -> int:
    matches = [k for k, text in enumerate(names) if text == given]
    matches = matches or [k for k, text in enumerate(names) if _folded(text) == _folded(str(given))]
    if isinstance(given, str) and len(matches) == 1:
        return matches[0]
    if _is_index(given) and -len(names) <= int(given) < len(names):
        return int(given) % len(names)
    nearest = "" if matches else suggestion(str(given), names)
    raise ValueError(
        f"{name} has {len(matches) or 'no'} columns {given!r}.{nearest} "
        f"Give an index from 0 to {len(names) - 1}, or one of {shortened(names, _MOST_LISTED)}."
    )


def _require_index(rows: Sequence[_Row], place: int, index: int, name: str) -> None:
    """A column without a name is left out, unless it looks like measurements."""
    cells = [row.cell(place) for row in rows]
    if any(is_number(cell) and not _is_whole(cell) for cell in cells):
        raise ValueError(
            f"{name}: column {index} has no name, so it may be an index or an input. "
            f"Leave it out with drop={index} or --drop {index}, or name it."
        )


def _holds_text(rows: Sequence[_Row], place: int) -> bool:
    cells = [row.cell(place) for row in rows]
    return sum(map(_is_text, cells)) > max(sum(map(is_number, cells)), 1) or all(map(_is_text, cells))


def _is_text(cell: str) -> bool:
    return (
        not is_number(cell) and not is_missing_number(cell) and cell.casefold().lstrip("+-") not in ("inf", "infinity")
    )


def _is_whole(cell: str) -> bool:
    return (any_number_in(cell) or 0.0).is_integer() and is_number(cell)


def _is_index(given: str | int) -> bool:
    return bool(re.fullmatch(r"-?\d+", str(given)))


def _counts(cells: Sequence[str]) -> bool:
    return bool(cells) and list(cells) == [str(k) for k in range(len(cells))]


def _folded(name: str) -> str:
    return name.lstrip("# ").strip().casefold() or name


def _commonest(counts: list[int]) -> int:
    """The largest, of those that are equally common."""
    tally = collections.Counter(counts)
    return max(tally, key=lambda count: (tally[count], count))
