"""The labels of packed inputs.

A label needs only the sign of the teacher's field. A sketch of the teacher in 16-bit integers gives that sign at a
fraction of the cost, except within its worst-case rounding error of 0, where the teacher itself is asked.
"""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from pblab._core.validation import Floats
from pblab._engines.batch import Weights
from pblab._engines.cpu.loops import inlined
from pblab._engines.cpu.packed import Page, input_on, masked_lanes, masked_sum
from pblab._engines.cpu.vectors import lanes, total, widened
from pblab._sources.stream import Stream, flipped

_TERMS = 32  # that a lane adds up before it is widened


class Sketch(NamedTuple):
    weights: NDArray[np.int16]
    sum: int
    doubt: float  # beyond this the sketch's field has the teacher's sign
    teacher: Weights
    teacher_sum: float
    tie: float


@register_jitable
def sketch_of(teacher: Weights, teacher_sum: float, tie: float) -> Sketch:
    """On the finest scale at which no lane can overflow."""
    weights = np.empty(teacher.size, np.int16)
    width, heaviest = lanes(weights), 0.0
    for first in range(0, teacher.size, _TERMS * width):
        for lane in range(first, first + width):
            mass = 0.0
            for i in range(lane, min(first + _TERMS * width, teacher.size), width):
                mass += abs(teacher[i])
            heaviest = max(heaviest, mass)
    scale, rounded_sum, error = (2**15 - _TERMS) / heaviest, 0, 1.0
    for i in range(teacher.size):
        weights[i] = np.rint(teacher[i] * scale)
        rounded_sum, error = rounded_sum + weights[i], error + abs(teacher[i] * scale - weights[i])
    return Sketch(weights, rounded_sum, error + tie * scale, teacher, teacher_sum, tie)


@inlined
def label(stream: Stream, run: int, count: int, page: Page, sketch: Sketch, labels: Floats) -> None:
    """Fills `labels`, which has a spare place like the page, with ±1."""
    vectors = sketch.weights.size // lanes(sketch.weights)
    for k in range(0, count, 2):
        part = next_part = 0
        for begin in range(0, vectors, _TERMS):
            sums, next_sums = masked_lanes(sketch.weights, page, k, begin, min(begin + _TERMS, vectors))
            part, next_part = part + total(widened(sums)), next_part + total(widened(next_sums))
        labels[k], labels[k + 1] = 2 * part - sketch.sum, 2 * next_part - sketch.sum
    for k in range(count):
        positive = labels[k] > 0
        if abs(labels[k]) <= sketch.doubt:
            positive = 2 * masked_sum(sketch.teacher, input_on(page, k)) - sketch.teacher_sum >= -sketch.tie
        if stream.flip_below:
            positive ^= flipped(stream, run, page.chosen[k])
        labels[k] = 2 * positive - 1
