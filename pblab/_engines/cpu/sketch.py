"""Rough fields of packed inputs, from a sketch of some weights in 16-bit integers.

They cost a quarter of the true ones, and their error has a strict bound. That is mostly enough for a label, and for a
rule that is flat there. Otherwise the weights themselves are asked, so a sketch never changes a result.
"""

import math
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from pblab._engines.batch import Weights
from pblab._engines.cpu.loops import Learner, apart, array_at, count_rests, inlined
from pblab._engines.cpu.packed import AT_ONCE, Bits, Page, choose, draw, input_on, masked_sum
from pblab._engines.cpu.vectors import (
    add_product,
    add_where,
    filled,
    lanes,
    largest,
    load,
    pointer_to,
    rounded,
    signed,
    store,
    total,
    totals,
    widened,
)
from pblab._sources.stream import Stream, flipped

_SPAN = 1024  # weights that are summed in 16-bit lanes before those are widened
_HEADROOM = 1.05  # so that the weights seldom outgrow, in one step, a unit that was chosen before it
_ROUNDING = 0.51  # of one weight, in units. Beyond a half it is that of the product in float32


class Sketch(NamedTuple):
    address: int
    unit: float  # 0 if the weights have changed since
    finest: float  # the least unit in which no lane overflows. With a smaller one the sketch is void
    sum: float


@register_jitable
def room_for(count: int, width: int) -> NDArray[np.int16]:
    """For some sketches, each on a cache line."""
    memory = np.zeros(count * width + 32, np.int16)
    skip = -np.int64(memory.ctypes.data) % 64 // 2
    return memory[skip : skip + count * width].reshape(count, width)


@inlined
def add_and_sketch(weights: Weights, bits: Bits, step: float, old: Sketch) -> tuple[float, float, Sketch]:
    """Adds step·ξ, and sketches the result in the same pass. Returns also the sums of its squares and of itself."""
    integers = array_at(old.address, np.int16, weights.size)
    width = lanes(weights)
    info = np.finfo(weights.dtype)
    size = filled(weights, step)
    unit = _HEADROOM * old.finest
    heaviest = 0.0
    whole = 0
    squares = plain = filled(weights, 0)
    for first in range(0, weights.size, _SPAN):
        before = squares
        sums = rounded(filled(weights, 0), 0.0)
        for k in range(first // width, min(first + _SPAN, weights.size) // width):
            new = load(weights, k * width) + signed(bits, k, size)
            some = rounded(new, 1 / unit)
            store(weights, k * width, new)
            store(integers, k * width, some)
            squares = add_product(squares, new, new)
            plain = plain + new
            sums = sums + some
        heaviest = max(heaviest, largest(squares - before))
        whole = whole + total(widened(sums))
    # Cauchy and Schwarz bound a lane's sum. A lane of the integers has 32 terms, which may come from two of these.
    Q = np.float64(total(squares))
    terms = max(_SPAN // width, width * _SPAN // lanes(integers) ** 2)
    finest = math.sqrt(terms * (heaviest + terms * (info.eps * Q + info.tiny))) / (2**15 - terms)
    return Q, np.float64(total(plain)), Sketch(old.address, unit, finest, float(whole))


@apart
def renewed(sketch: Sketch, weights: Weights) -> Sketch:
    """One that is not void. That takes a second pass if the weights have grown."""
    while sketch.unit < sketch.finest:
        sketch = add_and_sketch(weights, pointer_to(weights, 0), 0.0, sketch)[2]
    return sketch


@inlined
def first_sketch(room: NDArray[np.int16], weights: Weights) -> Sketch:
    tiny = math.sqrt(np.float64(np.finfo(weights.dtype).tiny))  # too fine, so that the first pass only measures
    sketch: Sketch = renewed(Sketch(int(np.int64(room.ctypes.data)), 0.0, tiny, 0.0), weights)
    return sketch


@inlined
def estimate(sketch: Sketch, size: int, page: Page, index: int) -> tuple[float, ...]:
    """In the sketch's unit, for AT_ONCE inputs from this one on."""
    integers = array_at(sketch.address, np.int16, size)
    a = 0
    b = 0
    c = 0
    d = 0
    for first in range(0, size, _SPAN):
        A = B = C = D = filled(integers, 0)
        for k in range(first // lanes(integers), min(first + _SPAN, size) // lanes(integers)):
            some = load(integers, k * lanes(integers))
            A, B = add_where(input_on(page, index), k, A, some), add_where(input_on(page, index + 1), k, B, some)
            C, D = add_where(input_on(page, index + 2), k, C, some), add_where(input_on(page, index + 3), k, D, some)
        parts = totals((widened(A), widened(B), widened(C), widened(D)))
        a, b, c, d = a + parts[0], b + parts[1], c + parts[2], d + parts[3]
    return 2 * a - sketch.sum, 2 * b - sketch.sum, 2 * c - sketch.sum, 2 * d - sketch.sum


@inlined
def skip_rests(
    learner: Learner, student: Weights, sketch: Sketch, page: Page, J: float, begin: int, index: int, count: int
) -> tuple[int, float]:
    """From `index` to the first example whose F is not certain to be 0, or to `count`. Returns that, and F or NaN."""
    # The field that the rule would get has its own rounding, in proportion to the sum of the weights' sizes.
    additions = student.size / lanes(student) + 8
    mass = 2**10 * (student.size + _SPAN)
    doubt = sketch.unit * (_ROUNDING * student.size + 2 * additions * np.finfo(student.dtype).eps * mass)
    while index < count:
        for k, rough in enumerate(estimate(sketch, student.size, page, index)):
            page.fields[k] = sketch.unit * rough
        some = min(AT_ONCE, count - index)
        fields = pointer_to(page.fields, 0)
        labels = pointer_to(page.labels, index)
        rests, F = count_rests(learner, J, fields, labels, doubt, begin + index, some)
        if rests < some:
            return index + rests, F
        index += some
    return count, 0.0


class Labeller(NamedTuple):
    teacher: Weights
    sum: float
    sketch: Sketch
    tie: float


@inlined
def fill_page(stream: Stream, run: int, first: int, last: int, page: Page, labeller: Labeller) -> int:
    """Draws and labels as many examples from `first` up to `last` as the page holds. Returns where they end."""
    teacher, teacher_sum, sketch, tie = labeller
    labels = page.labels
    count = min(page.examples, last - first)
    choose(stream, run, first, count, page)
    draw(stream, run, count, page)
    for k in range(0, count, AT_ONCE):
        labels[k], labels[k + 1], labels[k + 2], labels[k + 3] = estimate(sketch, teacher.size, page, k)
    doubt = _ROUNDING * teacher.size + tie / sketch.unit
    for k in range(count):
        positive = labels[k] > 0
        if abs(labels[k]) <= doubt:
            positive = 2 * masked_sum(teacher, input_on(page, k)) - teacher_sum >= -tie
        if stream.flip_below:
            positive ^= flipped(stream, run, page.chosen[k])
        labels[k] = 1.0 if positive else -1.0
    return first + count
