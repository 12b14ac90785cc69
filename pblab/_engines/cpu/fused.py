"""The `fused` engine on the CPU: inputs stay packed as bits, and a field is a masked sum.

Q and the sum of the weights are measured by each update, not carried along. So the weights are the whole state,
and no rounding builds up or depends on where a run was stopped. Under weight decay the student is a common scale
times these weights, so an example with F = 0 still costs no pass over them.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pblab._core.validation import Arrays, Floats, Integers
from pblab._engines.base import ALIVE
from pblab._engines.batch import Batch, Weights
from pblab._engines.cpu.loops import (
    SCALE,
    Learner,
    Settings,
    apart,
    array_at,
    doubles_at,
    eta_of,
    inlined,
    is_sound,
    modulation,
    offer_geometry,
    record,
    update_memory,
)
from pblab._engines.cpu.native import Native
from pblab._engines.cpu.overlaps import order_parameters
from pblab._engines.cpu.packed import Page, choose, draw, input_on, masked_lanes, masked_sum, page_for
from pblab._engines.cpu.rows import training_errors
from pblab._engines.cpu.sketch import label, sketch_of
from pblab._engines.cpu.vectors import MAX_LANES, add_product, add_where, filled, lanes, load, store, total
from pblab._sources.stream import Stream

_SMALLEST_SCALE = 2.0**-8  # below this it goes into the weights, whose Q must stay far from overflow


@inlined
def _update(weights: Weights, page: Page, index: int, step: float, N: int, tail: Weights) -> tuple[float, float, float]:
    """Adds step·ξ. Returns the sums of the squares and of the weights, and the next input's `masked_sum`.

    `tail` is 1 up to N and 0 past it.
    """
    bits, next_bits = input_on(page, index), input_on(page, index + 1)
    squares = plain = masked = filled(weights, 0)
    down, across, full = filled(weights, -step), filled(weights, 2 * step), N // lanes(weights)
    for k in range(full):
        new = load(weights, k * lanes(weights)) + add_where(bits, k, down, across)
        store(weights, k * lanes(weights), new)
        squares, plain, masked = add_product(squares, new, new), plain + new, add_where(next_bits, k, masked, new)
    if N % lanes(weights):
        new = load(weights, full * lanes(weights)) + add_where(bits, full, down, across) * load(tail, 0)
        store(weights, full * lanes(weights), new)
        squares, plain, masked = add_product(squares, new, new), plain + new, add_where(next_bits, full, masked, new)
    return total(squares), total(plain), total(masked)


@apart
def _learn(
    settings: Settings,
    learner: Learner,
    teacher: Weights,
    page: Page,
    labels: Floats,
    tail: Weights,
    first: int,
    begin: int,
    count: int,
) -> None:
    """From the examples on the page, of which the first is example `begin`."""
    N, student, values = settings.N, array_at(learner.student, teacher, teacher.size), doubles_at(learner.values)
    Q, student_sum, scale, decay = learner.Q, learner.sum, values[SCALE], learner.decay
    length, moved, ahead, next_part = math.sqrt(Q), True, True, masked_sum(student, input_on(page, 0))
    for index in range(count):
        T, example = labels[index], begin + index
        if moved and learner.reads_geometry:
            offer_geometry(learner, *order_parameters(student, teacher, settings.bias))
        if ahead:
            part, ahead = next_part, False
        else:  # a student that has just stood still is likely to again, so the next field is taken along
            sums, next_sums = masked_lanes(student, page, index, 0, student.size // lanes(student))
            part, next_part, ahead = total(sums), total(next_sums), True
        F = modulation(settings, learner, scale * length, scale * (2 * part - student_sum), T, example)
        eta, moved = eta_of(learner, example - first), F != 0
        update_memory(settings, learner, T, F, eta, example)
        if decay:
            scale *= 1 - eta * decay
            if scale < _SMALLEST_SCALE:
                for i in range(N):
                    student[i] *= scale
                scale, moved = 1.0, True
        if moved:
            Q, student_sum, next_part = _update(student, page, index, eta / (N * scale) * T * F, N, tail)
            length, ahead = math.sqrt(Q), True
        if (moved or decay) and not is_sound(settings, Q * scale * scale):
            learner.failed_at = example + 1
            break
    learner.Q, learner.sum, values[SCALE] = Q, student_sum, scale


def _loop(
    settings: Settings, stream: Stream, first: int, stops: Integers, runs: Integers, table: Any, teachers: Weights
) -> None:
    N, page, width = settings.N, page_for(settings.N), teachers.shape[1]
    labels, tail = np.empty(page.examples + 1), np.zeros(MAX_LANES, teachers.dtype)
    for lane in range(N % lanes(tail)):
        tail[lane] = 1
    for row in range(runs.size):
        teacher, run, example, learners = teachers[row], runs[row], first, table[row]
        sketch = sketch_of(teacher, _update(teacher, page, 0, 0.0, N, tail)[1], settings.tie)
        for learner in learners:
            learner.Q, learner.sum, _ = _update(array_at(learner.student, teacher, width), page, 0, 0.0, N, tail)
        for stop in range(stops.size):
            while example < stops[stop]:
                count = min(page.examples, stops[stop] - example)
                choose(stream, run, example, count, page)
                draw(stream, run, count, page)
                label(stream, run, count, page, sketch, labels)
                for learner in learners:
                    if learner.failed_at == ALIVE:
                        _learn(settings, learner, teacher, page, labels, tail, first, example, count)
                example += count
            for learner in learners:
                student, scale = array_at(learner.student, teacher, width), doubles_at(learner.values)[SCALE]
                Q, R, S, across = order_parameters(student, teacher, settings.bias)
                record(learner, stop, Q * scale * scale, R * scale, S * scale, across * scale)
                if learner.snapshots:
                    snapshot = array_at(learner.snapshots, teacher, stops.size * width)
                    for i in range(N):
                        snapshot[stop * width + i] = student[i]


class Fused(Native):
    name = "fused"

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        self._teachers, students = batch.weights(MAX_LANES)
        self.use(_loop, students, self._teachers)
        self.arrays |= {"student": students[:, : self.settings.N], "teacher": self._teachers[:, : self.settings.N]}

    def state(self) -> Arrays:
        if not self.batch.setup.weight_decay:
            return self.arrays
        unscaled, scale = self.arrays["student"], self.values[:, SCALE, None]
        return self.arrays | {
            "student": (scale * unscaled).astype(unscaled.dtype),
            "unscaled": unscaled,
            "scale": scale,
        }

    def errors(self, vectors: NDArray[Any]) -> Floats:
        return training_errors(self, self._teachers, vectors)
