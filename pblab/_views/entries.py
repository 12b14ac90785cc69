"""Quantities with an axis of units or of teachers, entry by entry.

Which unit learns which teacher differs from run to run, and a mean over runs would hide that they have specialised.
So the entries of units are shown for the first run.
"""

import numpy as np

from pblab._core.record import Record, spec_of
from pblab._core.validation import Floats

MOST_SHOWN = 8  # places along an axis

Index = tuple[int, ...]


def has_axes(curves: Record, name: str) -> bool:
    return name in curves.arrays and curves.arrays[name].ndim > 2


def is_of_one_run(curves: Record) -> bool:
    return bool(spec_of(curves).units)


def shown_values(curves: Record, name: str) -> Floats:
    """As [times, …]."""
    rows = curves.arrays[name]
    return np.asarray(rows[0] if is_of_one_run(curves) else rows.mean(0))


def shown_entries(curves: Record, name: str) -> dict[Index, Floats]:
    """Over time. Q is symmetric, so it gives one triangle."""
    values = shown_values(curves, name)
    indices = np.ndindex(*(min(size, MOST_SHOWN) for size in values.shape[1:]))
    return {index: values[(slice(None), *index)] for index in indices if name != "Q" or index[0] <= index[1]}
