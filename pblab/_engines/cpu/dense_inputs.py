"""Inputs as rows of reals, for the dense loop and for counting errors."""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from pblab._core.validation import Floats, Integers
from pblab._engines.batch import Weights
from pblab._engines.cpu.loops import Settings, apart, array_at, inlined
from pblab._engines.cpu.overlaps import dot
from pblab._engines.cpu.packed import Bits, Page, draw, input_on, page_for
from pblab._engines.cpu.vectors import MAX_LANES, add_where, filled, lane_numbers, lanes, prefer_wide_vectors, store
from pblab._sources.normals import normal_pair
from pblab._sources.stream import Stream, flipped, words

AHEAD = 4  # rows beyond the last whose addresses are known, for prefetching
_ROOM = 2**15  # numbers, beyond which one row at a time is enough


class Rows(NamedTuple):
    """Room for some inputs, one after another, each filled up with zeros to the width."""

    entries: Weights
    width: int
    starts: Integers  # each input's address: in `entries`, or in a data matrix
    labels: Floats
    page: Page
    radial: Integers  # the words for normal numbers, two to an integer
    angular: Integers
    halves: NDArray[np.uint32]  # stands for the dtype of one word
    normals: NDArray[np.float32]


@register_jitable
def rows_for(N: int, like: Weights, most: int) -> Rows:
    """`like` is a vector of their width and dtype."""
    page = page_for(N)
    width = like.size
    count = min(most, page.examples, max(_ROOM // N, 1))
    memory = np.zeros(count * width + 16, like.dtype)
    skip = (64 - np.int64(memory.ctypes.data) % 64) % 64 // memory.itemsize
    radial = np.zeros(width // 4 + MAX_LANES, np.int64)
    angular = np.zeros(width // 4 + MAX_LANES, np.int64)
    halves = np.zeros(0, np.uint32)
    normals = np.zeros(width + 4 * MAX_LANES, np.float32)
    entries = memory[skip : skip + count * width]
    starts = np.int64(entries.ctypes.data) + np.arange(count + AHEAD) * width * entries.itemsize
    return Rows(entries, width, starts, np.zeros(count), page, radial, angular, halves, normals)


@inlined
def address_of(rows: Rows, k: int) -> int:
    return int(np.int64(rows.entries.ctypes.data) + k * rows.width * rows.entries.itemsize)


@apart
def draw_normals(key: tuple[int, int], run: int, example: int, N: int, rows: Rows) -> None:
    """`normals.normals`, into `rows.normals`."""
    prefer_wide_vectors()
    pairs = (N + 1) // 2
    width = lanes(rows.radial)
    zero = filled(rows.radial, 0)
    counting = lane_numbers(rows.radial)
    for block in range(0, (pairs + 1) // 2, width):
        w0, w1, w2, w3 = words(key, zero + run, zero + example, counting + block, 0)
        store(rows.radial, block, w0 | w2 << 32)
        store(rows.angular, block, w1 | w3 << 32)
    radial = array_at(rows.radial.ctypes.data, rows.halves, pairs)
    angular = array_at(rows.angular.ctypes.data, rows.halves, pairs)
    firsts = rows.normals
    seconds = array_at(np.int64(firsts.ctypes.data) + 4 * pairs, firsts, pairs)
    for j in range(pairs):
        firsts[j], seconds[j] = normal_pair(radial[j], angular[j])


@inlined
def unpack(bits: Bits, N: int, row: Weights) -> None:
    down = filled(row, -1)
    across = filled(row, 2)
    for vector in range(row.size // lanes(row)):
        store(row, vector * lanes(row), add_where(bits, vector, down, across))
    for i in range(N, row.size):
        row[np.uint64(i)] = 0


@apart
def draw_rows(settings: Settings, stream: Stream, run: int, count: int, teacher: Weights, rows: Rows) -> None:
    """The page's chosen examples, with their labels."""
    prefer_wide_vectors()
    if not settings.gaussian:
        draw(stream, run, count, rows.page)
    for k in range(count):
        row = array_at(address_of(rows, k), teacher, rows.width)
        example = rows.page.chosen[k]
        if settings.gaussian:
            draw_normals(stream.normal_key, run, example, settings.N, rows)
            for i in range(settings.N):
                row[i] = settings.bias + settings.sigma * rows.normals[i]
        else:
            unpack(input_on(rows.page, k), settings.N, row)
        positive = dot(teacher, row) >= -settings.tie
        if stream.flip_below:
            positive ^= flipped(stream, run, example)
        rows.labels[k] = 1.0 if positive else -1.0
