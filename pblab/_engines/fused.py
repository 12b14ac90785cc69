"""The `fused` engine on the CPU: inputs stay packed as bits, and a field is a masked sum.

Q and the sum of the weights are measured by each update, not carried along. So the weights are the whole state,
and no rounding builds up or depends on where a run was stopped.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pblab._core.values import Floats, Integers
from pblab._engines.base import ALIVE, Batch, Weights
from pblab._engines.native import Native, Settings, inlined, is_sound, modulation, offer_shape
from pblab._engines.stream import BLOCK_BITS, Stream, flipped, words
from pblab._engines.vectors import (
    COUNTERS,
    MAX_LANES,
    add_square,
    add_where,
    any_set,
    counters,
    filled,
    lanes,
    load,
    store,
    store_pairs,
    total,
    widened,
)

Bytes = NDArray[np.uint8]
_GROUP_BITS = COUNTERS * BLOCK_BITS


@inlined
def _draw(stream: Stream, run: int, example: int, bits: Bytes) -> None:
    """Compares uniform numbers with the threshold from the leading digit down, until every entry is decided."""
    for group in range(bits.size * 8 // _GROUP_BITS):
        low = high = zero = counters() & 0
        open_low = open_high = zero | -1
        blocks = counters() + group * COUNTERS
        for digit in range(stream.digits):
            w0, w1, w2, w3 = words(stream.inputs_key, zero + run, zero + example, blocks, digit)
            wanted = -(stream.threshold >> (stream.digits - 1 - digit) & 1)
            differs_low, differs_high = (w0 | w1 * 2**32) ^ wanted, (w2 | w3 * 2**32) ^ wanted
            low, high = low | (open_low & differs_low & wanted), high | (open_high & differs_high & wanted)
            open_low, open_high = open_low & (differs_low ^ -1), open_high & (differs_high ^ -1)
            if not any_set(open_low | open_high):
                break
        store_pairs(bits, group * _GROUP_BITS // 8, low, high)


@inlined
def _masked_sums(student: Weights, teacher: Weights, bits: Bytes) -> tuple[float, float]:
    first = second = filled(student, 0)
    for k in range(student.size // lanes(student)):
        i = k * lanes(student)
        first, second = add_where(bits, i, first, load(student, i)), add_where(bits, i, second, load(teacher, i))
    return total(first), total(second)


@inlined
def _update(weights: Weights, bits: Bytes, step: float, N: int, tail: Weights) -> tuple[float, float]:
    """Adds step·ξ, and returns the sums of the squares and of the weights. `tail` is 1 up to N and 0 past it."""
    squares = plain = filled(weights, 0)
    down, across = filled(weights, -step), filled(weights, 2 * step)
    full = N // lanes(weights) * lanes(weights)
    for k in range(N // lanes(weights)):
        i = k * lanes(weights)
        new = load(weights, i) + add_where(bits, i, down, across)
        store(weights, i, new)
        squares, plain = add_square(squares, new), plain + new
    if full < N:
        new = load(weights, full) + add_where(bits, full, down, across) * load(tail, 0)
        store(weights, full, new)
        squares, plain = add_square(squares, new), plain + new
    return total(squares), total(plain)


@inlined
def _measure(student: Weights, teacher: Weights, bias: float) -> tuple[float, float, float, float]:
    squares = overlaps = plain = rest = widened(filled(student, 0))
    for i in range(0, student.size, lanes(student)):
        weights = widened(load(student, i))
        squares, plain = squares + weights * weights, plain + weights
        overlaps = overlaps + weights * widened(load(teacher, i))
    R = total(overlaps)
    for i in range(0, student.size, lanes(student)):
        across = widened(load(student, i)) - R * widened(load(teacher, i))
        rest = rest + across * across
    return total(squares), R, bias * total(plain), math.sqrt(total(rest))


def _loop(
    settings: Settings,
    stream: Stream,
    first: int,
    stops: Integers,
    etas: Floats,
    runs: Integers,
    all_values: Floats,
    failed_at: Integers,
    records: Floats,
    teachers: Weights,
    students: Weights,
) -> None:
    N = settings.N
    bits = np.zeros((N + _GROUP_BITS - 1) // _GROUP_BITS * _GROUP_BITS // 8, np.uint8)
    tail = np.zeros(MAX_LANES, students.dtype)
    tail[: N % lanes(tail)] = 1
    for row in range(runs.size):
        teacher, student, values, run = teachers[row], students[row], all_values[row].copy(), runs[row]
        teacher_sum = _update(teacher, bits, 0.0, N, tail)[1]
        Q, student_sum = _update(student, bits, 0.0, N, tail)
        example, moved = first, True
        for stop in range(stops.size):
            while example < stops[stop] and failed_at[row] == ALIVE:
                if settings.reads_shape and moved:
                    measured_Q, R, S, across = _measure(student, teacher, settings.bias)
                    offer_shape(settings, values, measured_Q, R, S, across)
                _draw(stream, run, example, bits)
                student_part, teacher_part = _masked_sums(student, teacher, bits)
                T = 1.0 if 2 * teacher_part - teacher_sum >= -settings.tie else -1.0
                if stream.flip_below and flipped(stream, run, example):
                    T = -T
                F = modulation(settings, values, math.sqrt(Q), 2 * student_part - student_sum, T, example)
                moved = F != 0
                if moved:
                    Q, student_sum = _update(student, bits, etas[example - first] / N * T * F, N, tail)
                    if not is_sound(settings, Q):
                        failed_at[row] = example + 1
                example += 1
            record = records[row, stop]
            record[0], record[1], record[2], record[3] = _measure(student, teacher, settings.bias)


class Fused(Native):
    name = "fused"

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        teachers, students = batch.weights(MAX_LANES)
        self.use(_loop, teachers, students)
        N = batch.learner.problem.N
        self._state = {"student": students[:, :N], "teacher": teachers[:, :N], "failed_at": self.failed_at}

    def state(self) -> dict[str, NDArray[Any]]:
        return self._state
