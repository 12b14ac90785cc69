"""Room for some inputs as rows of reals, and filling it from a matrix."""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from pblab._core.validation import Floats, Integers
from pblab._engines.batch import Weights
from pblab._engines.cpu.loops import array_at, inlined
from pblab._engines.cpu.vectors import lanes, prefetch

AHEAD = 4  # rows beyond the last whose addresses are known, for prefetching
IN_TURN = 4  # rows that each learner takes in turn, so that its weights come from the nearest cache three times in four
_ROOM = 2**15  # numbers, beyond which one row at a time is enough
_LINE = 8  # numbers of a matrix in a cache line

DRAWN, COPIED, IN_PLACE = range(3)


class Rows(NamedTuple):
    """One after another, each filled up with zeros to the width."""

    entries: Weights
    width: int
    starts: Integers  # each input's address: in `entries`, or in a matrix
    labels: Floats
    origin: int  # one of the three above. Several learners gain from an aligned copy, and one reads a matrix in place


@register_jitable
def rows_for(like: Weights, most: int, origin: int) -> Rows:
    """`like` is a vector of their width and dtype."""
    width = like.size
    count = min(most, max(_ROOM // width, 1))
    memory = np.zeros(count * width + 16, like.dtype)
    skip = (64 - np.int64(memory.ctypes.data) % 64) % 64 // memory.itemsize
    entries = memory[skip : skip + count * width]
    starts = np.int64(entries.ctypes.data) + np.arange(count + AHEAD) * width * entries.itemsize
    return Rows(entries, width, starts, np.zeros(count), origin)


@inlined
def address_of(rows: Rows, k: int) -> int:
    return int(np.int64(rows.entries.ctypes.data) + k * rows.width * rows.entries.itemsize)


@inlined
def fetch_rows(matrix: Floats, order: Integers, first: int, count: int, rows: Rows) -> None:
    """The matrix's rows from this place in the order on. What lies beyond their end in the room stays.

    Even in place the end of a row is copied: the matrix goes on with its next row, where an update needs zeros.
    """
    N = matrix.shape[1]
    begin = np.int64(matrix.ctypes.data)
    for k in range(count + AHEAD):
        rows.starts[k] = begin + 8 * N * order[min(first + k, order.size - 1)]
    for k in range(count):
        source = array_at(rows.starts[k], matrix, N)
        row = array_at(address_of(rows, k), rows.entries, rows.width)
        if rows.origin == IN_PLACE and rows.starts[k] + 8 * rows.width <= begin + 8 * matrix.size:
            for i in range(N - N % lanes(row), N):
                row[np.uint64(i)] = source[np.uint64(i)]
        else:
            for i in range(N):
                row[i] = source[i]
            rows.starts[k] = address_of(rows, k)


@inlined
def ask_for_part(rows: Rows, k: int, part: int, parts: int, N: int) -> None:
    """Of a row that is to be copied. The processor would wait for all of it, so each stage asks for some."""
    if rows.origin == COPIED:
        lines = (N + 2 * _LINE - 1) // _LINE
        each = lines if parts == 1 else int(lines / parts) + 1
        for line in range(each * part, min(each * (part + 1), lines)):
            prefetch(array_at(rows.starts[k], rows.labels, 0), _LINE * line)
