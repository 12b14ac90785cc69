"""From the labels that people write to ±1."""

import math
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pblab._core.validation import Floats

_MISSING = ("", "nan", "<na>", "nat", "n/a", "#n/a", "?")
_COLUMN = "In a table, the labels are the last column unless label names another."


def class_of(label: Any) -> float | str | None:
    """So that 1, 1.0 and " 1" are one class, as are "Yes" and "yes ". None for a label that is missing."""
    written = unicodedata.normalize("NFC", label.decode() if isinstance(label, bytes) else str(label))
    text = " ".join(written.split()).casefold()
    if label is None or text in _MISSING:
        return None
    try:
        number = float({"true": 1, "false": 0}.get(text, text.replace("−", "-")))
    except ValueError:
        return text
    return number if math.isfinite(number) else text


def signs_of(parts: Sequence[NDArray[Any]], positive: Any) -> Floats:
    classes = [class_of(label) for part in parts for label in part.tolist()]
    if None in classes:
        raise ValueError(f"The label of row {classes.index(None)} is missing. Give it, or remove the row.")
    found = sorted(set(classes), key=lambda name: (isinstance(name, str), name))
    listing = ", ".join(map(_shown, found[:12])) + (", …" if len(found) > 12 else "")
    if len(found) == 1:
        raise ValueError(f"There is one class only: every label is {listing}. {_COLUMN}")
    if positive is None and len(found) > 2:
        raise ValueError(
            f"There are {len(found):,} labels: {listing}. Say with positive which of them are +1. {_COLUMN}"
        )
    several = positive if hasattr(positive, "__iter__") and not isinstance(positive, str | bytes) else [positive]
    chosen = {found[1]} if positive is None else {class_of(getattr(x, "item", lambda x=x: x)()) for x in several}
    for name in chosen - set(found):
        raise ValueError(f"positive has {_shown(name)}, but the labels are {listing}.")
    if not 0 < len(chosen) < len(found):
        raise ValueError(f"positive leaves one class only. Choose some of the labels {listing}.")
    return np.array([1.0 if name in chosen else -1.0 for name in classes])


def _shown(name: float | str | None) -> str:
    return f"{name:.12g}" if isinstance(name, float) else repr(name)
