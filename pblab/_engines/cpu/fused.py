"""The `fused` engine on the CPU: inputs stay packed as bits, and a field is a masked sum.

Q and the sum of the weights are measured by each update, not carried along. So the weights are the whole state,
and no rounding builds up or depends on where a run was stopped.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pblab._core.validation import Floats, Integers
from pblab._engines.base import ALIVE
from pblab._engines.batch import Batch, Weights
from pblab._engines.cpu.loops import Settings, inlined, is_sound, modulation, offer_geometry
from pblab._engines.cpu.native import Native
from pblab._engines.cpu.packed import Bits, draw, input_on, masked_lanes, masked_sum, page_for
from pblab._engines.cpu.sketch import label, sketch_of
from pblab._engines.cpu.vectors import MAX_LANES, add_square, add_where, filled, lanes, load, store, total, widened
from pblab._sources.stream import Stream


@inlined
def _update(weights: Weights, bits: Bits, step: float, N: int, tail: Weights) -> tuple[float, float]:
    """Adds step·ξ, and returns the sums of the squares and of the weights. `tail` is 1 up to N and 0 past it."""
    squares = plain = filled(weights, 0)
    down, across = filled(weights, -step), filled(weights, 2 * step)
    full = N // lanes(weights) * lanes(weights)
    for k in range(N // lanes(weights)):
        i = k * lanes(weights)
        new = load(weights, i) + add_where(bits, k, down, across)
        store(weights, i, new)
        squares, plain = add_square(squares, new), plain + new
    if full < N:
        new = load(weights, full) + add_where(bits, N // lanes(weights), down, across) * load(tail, 0)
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
    N, page, vectors = settings.N, page_for(settings.N), students.shape[1] // lanes(students)
    labels, tail = np.empty(page.examples + 1), np.zeros(MAX_LANES, students.dtype)
    for lane in range(N % lanes(tail)):
        tail[lane] = 1
    for row in range(runs.size):
        teacher, student, values, run = teachers[row], students[row], all_values[row].copy(), runs[row]
        sketch = sketch_of(teacher, _update(teacher, input_on(page, 0), 0.0, N, tail)[1], settings.tie)
        Q, student_sum = _update(student, input_on(page, 0), 0.0, N, tail)
        example, J, moved = first, math.sqrt(Q), True
        index = count = 0  # the example's place on the page, and how many it holds
        next_part, ahead = student_sum, False
        for stop in range(stops.size):
            while example < stops[stop] and failed_at[row] == ALIVE:
                if index == count:
                    index, count, ahead = 0, min(page.examples, stops[-1] - example), False
                    draw(stream, run, example, count, page)
                    label(stream, run, example, count, page, sketch, labels)
                bits, T = input_on(page, index), labels[index]
                # A student that has just stood still is likely to again, so the next field is taken along.
                if moved:
                    part, ahead = masked_sum(student, bits), False
                    if settings.reads_geometry:
                        offer_geometry(settings, values, *_measure(student, teacher, settings.bias))
                elif ahead:
                    part, ahead = next_part, False
                else:
                    sums, next_sums = masked_lanes(student, page, index, 0, vectors)
                    part, next_part, ahead = total(sums), total(next_sums), True
                F = modulation(settings, values, J, 2 * part - student_sum, T, example)
                moved = F != 0
                if moved:
                    Q, student_sum = _update(student, bits, etas[example - first] / N * T * F, N, tail)
                    J = math.sqrt(Q)
                    if not is_sound(settings, Q):
                        failed_at[row] = example + 1
                example, index = example + 1, index + 1
            record = records[row, stop]
            record[0], record[1], record[2], record[3] = _measure(student, teacher, settings.bias)


class Fused(Native):
    name = "fused"

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        teachers, students = batch.weights(MAX_LANES)
        self.use(_loop, teachers, students)
        N = batch.setup.problem.N
        self._state = {"student": students[:, :N], "teacher": teachers[:, :N], "failed_at": self.failed_at}

    def state(self) -> dict[str, NDArray[Any]]:
        return self._state
