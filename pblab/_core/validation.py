"""Checks of single arguments, with messages that name the value and what is allowed."""

import difflib
import math
import sys
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pblab._core.host import free_memory

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Arrays = dict[str, NDArray[Any]]


def real(name: str, value: Any) -> float:
    try:
        if isinstance(value, str | bytes | bool):
            raise TypeError
        number = float(value.detach() if hasattr(value, "detach") else value)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        raise ValueError(f"{name} is {value!r}, but must be a number, such as 0.5.") from None
    if not math.isfinite(number):
        raise ValueError(f"{name} is {number}, but must be a finite number.")
    return number


def positive(name: str, value: Any) -> float:
    number = real(name, value)
    if number <= 0:
        raise ValueError(f"{name} is {number}, but must be positive.")
    return number


def not_negative(name: str, value: Any) -> float:
    number = real(name, value)
    if number < 0:
        raise ValueError(f"{name} is {number}, but must be 0 or more.")
    return number + 0.0


def as_array(value: Any) -> NDArray[Any]:
    """Also of a tensor that is on a device or has a gradient, and of a sparse matrix."""
    if hasattr(value, "detach"):
        tensor = value.detach().cpu().to_dense()
        value = (tensor.float() if tensor.is_floating_point() and tensor.itemsize < 4 else tensor).numpy()
    return np.asarray(value.toarray() if hasattr(value, "toarray") else value)


def real_array(name: str, value: Any) -> Floats:
    """A copy that cannot be changed."""
    try:
        array = as_array(value).astype(np.float64, casting="same_kind", order="C")
    except (TypeError, ValueError):
        raise ValueError(f"{name} is {value!r:.60}, but must be an array of real numbers.") from None
    if not array.size:
        raise ValueError(f"{name} has the shape {array.shape}, but must hold some numbers.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} has the entry {array[~np.isfinite(array)][0]}, but must be finite.")
    array.flags.writeable = False
    return array


def as_tuples(value: Any) -> Any:
    """Nested lists, so that they can be hashed."""
    return tuple(map(as_tuples, value)) if isinstance(value, list) else value


def real_or_tuples(name: str, value: Any) -> Any:
    is_one = isinstance(value, str | bytes) or not np.iterable(value)
    return real(name, value) if is_one else as_tuples(real_array(name, value).tolist())


def as_list(given: Any) -> list[Any]:
    """Of none, one or several."""
    if given is None:
        return []
    return list(given) if np.iterable(given) and not isinstance(given, str) else [given]


def whole(name: str, value: Any, lowest: int, highest: int) -> int:
    number = real(name, value)
    if not number.is_integer() or not lowest <= int(value) <= highest:
        raise ValueError(f"{name} is {value}, but must be a whole number from {lowest:,} to {highest:,}.")
    return int(value)


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or nothing."""
    by_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_case, n=1)
    return f" Did you mean {by_case[nearest[0]]!r}?" if nearest else ""


def shortened(words: Sequence[str], most: int) -> str:
    """A list for a message."""
    return ", ".join([*words[:most], "…"] if len(words) > most else words)


def one_of(name: str, value: Any, allowed: Iterable[str]) -> str:
    words = list(allowed)
    if not isinstance(value, str) or value not in words:
        raise ValueError(f"{name} is {value!r}, but must be one of {', '.join(words)}.{suggestion(str(value), words)}")
    return value


def require_memory(needed: float, purpose: str, remedy: str, available: float | None = None) -> None:
    free = free_memory() if available is None else available
    if needed > free:
        raise ValueError(
            f"{purpose} would need about {needed / 2**30:,.1f} GiB of memory, and {free / 2**30:,.1f} GiB is free. "
            + remedy
        )


def warn(message: str) -> None:
    """A RuntimeWarning that points at the caller's own line."""
    frame = sys._getframe()
    level = 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("pblab._", "pblab.theory", "contextlib")):
        frame = frame.f_back
        level = level + 1
    warnings.warn(message, RuntimeWarning, stacklevel=level)
