"""From the labels that people write to ±1."""

import math
import unicodedata
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pblab._core.validation import Floats, Integers, shortened

Class = float | str

# As R, pandas, databases, the UCI repository and spreadsheets write it, in lower case.
_MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "-nan", "<na>", "nat", "null", "\\n", "?", "#n/a", "#na", "#n/a n/a"}
    | {"#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
)
_MISSING_AMONG_NUMBERS = frozenset({"none", "missing", "-", "--", "–", "—", "."})  # among words these may be classes
_MOST_LISTED = 12
FOR_REAL_LABELS = "For real labels, give regression=True or --regression."
_COLUMN = "In a table, the labels are the last column unless label names another."


def class_of(label: Any) -> Class | None:
    """So that 1, 1.0 and " 1" are one class, as are "Yes" and "yes ". None for a label that is missing."""
    if hasattr(label, "item") and np.ndim(label) == 0:
        label = label.item()
    written = label.decode(errors="replace") if isinstance(label, bytes) else str(label)
    text = " ".join(unicodedata.normalize("NFC", written).split()).casefold()
    if label is None or text in _MISSING:
        return None
    try:
        number = float({"true": 1, "false": 0}.get(text, text.replace("−", "-")))
    except ValueError:
        return text
    return number if math.isfinite(number) else text


def is_missing_number(cell: str) -> bool:
    name = class_of(cell)
    return name is None or name in _MISSING_AMONG_NUMBERS


def listing(classes: Iterable[Class]) -> str:
    ordered = sorted(classes, key=_place)
    return shortened([f"{name:.12g}" if isinstance(name, float) else repr(name) for name in ordered], _MOST_LISTED)


class Labels(NamedTuple):
    """Each row's place among the distinct labels as they are written, and the class of each of those."""

    places: Integers
    classes: list[Class | None]

    @classmethod
    def of(cls, labels: NDArray[Any]) -> Self:
        written = labels.tolist()
        places = {label: place for place, label in enumerate(dict.fromkeys(written))}
        classes = [class_of(label) for label in places]
        others = set(classes) - _MISSING_AMONG_NUMBERS - {None}
        if len(others) > 1 and all(isinstance(name, float) for name in others):
            classes = [None if name in _MISSING_AMONG_NUMBERS else name for name in classes]
        return cls(np.fromiter(map(places.__getitem__, written), np.int64, len(written)), classes)

    def first_row_of(self, wanted: set[Class | None]) -> int | None:
        rows = np.flatnonzero(np.array([name in wanted for name in self.classes])[self.places])
        return int(rows[0]) if rows.size else None

    def found(self, rows: Integers | slice = slice(None)) -> set[Class]:
        used = np.flatnonzero(np.bincount(self.places[rows]))
        return {name for place in used if (name := self.classes[place]) is not None}

    def signs(self, positive: set[Class]) -> Floats:
        return np.array([1.0 if name in positive else -1.0 for name in self.classes])[self.places]


def positive_classes(found: set[Class], positive: Any) -> set[Class]:
    """From the argument `positive`."""
    if len(found) == 1:
        raise ValueError(f"There is one class only: every label is {listing(found)}. {_COLUMN}")
    if positive is None:
        if len(found) > 2:
            raise ValueError(
                f"There are {len(found):,} labels: {listing(found)}. Say with positive which of them are +1. "
                f"{FOR_REAL_LABELS} {_COLUMN}"
            )
        return {max(found, key=_place)}
    is_single = isinstance(positive, str | bytes) or getattr(positive, "ndim", None) == 0
    chosen = set()
    for label in positive if isinstance(positive, Iterable) and not is_single else [positive]:
        name = class_of(label)
        if name is None or name not in found:
            raise ValueError(
                f"positive has {label if name is None else listing([name])}, but the labels are {listing(found)}."
            )
        chosen.add(name)
    if not 0 < len(chosen) < len(found):
        raise ValueError(f"positive leaves one class only. Choose some of the labels {listing(found)}.")
    return chosen


def _place(name: Class) -> tuple[bool, Any]:
    """Numbers come before words."""
    return isinstance(name, str), name
