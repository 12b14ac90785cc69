"""Products of vectors that have the same bits wherever they stand. Those of BLAS depend on the shapes round them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pblab._core.validation import Floats
from pblab._engines.batch import Weights, aligned, padded_width
from pblab._engines.cpu.cache import compiled
from pblab._engines.cpu.loops import array_at
from pblab._engines.cpu.overlaps import dot
from pblab._engines.cpu.vectors import lanes, prefer_wide_vectors


def padded(vectors: NDArray[Any], N: int, real: type[np.floating[Any]] = np.float64) -> Weights:
    """Their first N entries, filled up with zeros."""
    copy = aligned((*vectors.shape[:-1], padded_width(N)), real)
    copy[..., :N] = vectors[..., :N]
    return copy


def products(vectors: Weights, rows: Weights) -> Floats:
    """Of `padded` vectors [groups, A, width] and any rows [groups, B, n], as [groups, B, A]."""
    found = np.empty((len(rows), rows.shape[1], vectors.shape[1]))
    contiguous = np.ascontiguousarray(rows, np.float64).view()
    contiguous.flags.writeable = False  # so that one compiled loop serves data too
    arguments = (vectors, contiguous, aligned((vectors.shape[2],), np.float64), found)
    compiled(fill_products, arguments)(*arguments)
    return found


def fill_products(vectors: Floats, rows: Floats, room: Floats, found: Floats) -> None:
    """Each row is copied to the room, where the entry after its end counts too."""
    prefer_wide_vectors()
    width = min((rows.shape[2] // lanes(room) + 1) * lanes(room), room.size)
    for group in range(len(rows)):
        for b in range(rows.shape[1]):
            row = rows[group, b]
            for i in range(row.size):
                room[i] = row[i]
            for a in range(vectors.shape[1]):
                found[group, b, a] = dot(array_at(np.int64(vectors[group, a].ctypes.data), room, width), room)
