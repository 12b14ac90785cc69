"""The `fused` engine on the CPU: inputs stay packed as bits, and a field is a masked sum.

Q and the sum of the weights are measured by each update, not carried along. So the weights are the whole state,
and no rounding builds up or depends on where a run was stopped. Under weight decay the student is a common scale
times these weights, so an example with F = 0 still costs no pass over them. A student that mostly rests is not
even read: its sketch shows that F = 0.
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
    is_sound,
    modulation,
    offer_geometry,
    record,
    update_memory,
)
from pblab._engines.cpu.native import Native
from pblab._engines.cpu.native_rule import interval_address
from pblab._engines.cpu.overlaps import order_parameters
from pblab._engines.cpu.packed import Page, add_input, input_on, masked_sums, offset_padding, page_for
from pblab._engines.cpu.rows import training_errors
from pblab._engines.cpu.sketch import (
    Labeller,
    Sketch,
    add_and_sketch,
    fill_page,
    first_sketch,
    renewed,
    room_for,
    skip_rests,
)
from pblab._engines.cpu.vectors import MAX_LANES
from pblab._sources.stream import Stream

_SMALLEST_SCALE = 2.0**-8  # below this it goes into the weights, whose Q must stay far from overflow
_SMALLEST_SKETCHED = 200  # N below which a true field is as quick as a rough one
_LARGEST_SKETCHED = 200_000  # N above which the bound of a rough field's error is too wide to be of use
_MOST_MOVING = 0.25  # share of the examples that move a student, above which its sketch costs more than it saves
_RECENT = 128  # examples over which that share is averaged


@apart
def _learn(
    settings: Settings,
    learner: Learner,
    teacher: Weights,
    page: Page,
    padding: Weights,
    first: int,
    begin: int,
    start: int,
    end: int,
) -> None:
    """From the page's examples between `start` and `end`. The page's first is example `begin`."""
    N, student, values = settings.N, array_at(learner.student, teacher, teacher.size), doubles_at(learner.values)
    Q, student_sum, scale, decay = learner.Q, learner.sum, values[SCALE], learner.decay
    length, moved, moves, ahead, next_part = math.sqrt(Q), True, 0, False, padding[0]
    sketch = Sketch(learner.sketch, learner.unit, learner.finest, learner.sketch_sum)
    sketched, index = learner.on_interval != 0 and learner.moving < _MOST_MOVING, start
    while index < end:
        F = math.nan
        if moved and learner.reads_geometry:
            offer_geometry(learner, *order_parameters(student, teacher, settings.bias))
        if sketched and not ahead:
            if sketch.unit < sketch.finest:
                sketch = renewed(sketch, student)
            index, F = skip_rests(learner, student, sketch, page, length, begin, index, end)
            if index == end:
                break
        T, example = page.labels[index], begin + index
        if math.isnan(F):
            if ahead:
                part, ahead = next_part, False
            else:  # a student that has just stood still is likely to again, so the next field is taken along
                (part, next_part), ahead = masked_sums(student, page, index), True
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
            step = eta / (N * scale) * T * F
            offset_padding(student, input_on(page, index), step, padding)
            if sketched:
                Q, student_sum, sketch = add_and_sketch(student, input_on(page, index), step, sketch)
            else:
                Q, student_sum, next_part = add_input(student, page, index, step)
            length, moves, ahead = math.sqrt(Q), moves + 1, not sketched
        if (moved or decay) and not is_sound(settings, Q * scale * scale):
            learner.failed_at = example + 1
            break
        index += 1
    learner.Q, learner.sum, values[SCALE] = Q, student_sum, scale
    learner.unit, learner.finest, learner.sketch_sum = sketch.unit * sketched, sketch.finest, sketch.sum
    learner.moving += (moves - (end - start) * learner.moving) / (end - start + _RECENT)


def _loop(
    settings: Settings, stream: Stream, first: int, stops: Integers, runs: Integers, table: Any, teachers: Weights
) -> None:
    N, page, width = settings.N, page_for(settings.N), teachers.shape[1]
    padding = np.zeros(MAX_LANES, teachers.dtype)
    room = room_for(1 + table.shape[1] * (N <= _LARGEST_SKETCHED), width)
    for i in range(N, width):
        padding[i - width] = 1
    for row in range(runs.size):
        teacher, run, example, learners = teachers[row], runs[row], first, table[row]
        labeller = Labeller(teacher, add_input(teacher, page, 0, 0.0)[1], first_sketch(room[-1], teacher), settings.tie)
        for k, learner in enumerate(learners):
            student = array_at(learner.student, teacher, width)
            learner.Q, learner.sum, _ = add_input(student, page, 0, 0.0)
            if learner.on_interval:
                learner.sketch, learner.unit, learner.finest, learner.sketch_sum = first_sketch(room[k], student)
        page_begin = page_end = first
        for stop in range(stops.size):
            while example < stops[stop]:
                if example == page_end:  # a page may span many stops
                    page_begin, page_end = example, fill_page(stream, run, example, stops[-1], page, labeller)
                start, end = example - page_begin, min(page_end, stops[stop]) - page_begin
                for learner in learners:
                    if learner.failed_at == ALIVE:
                        _learn(settings, learner, teacher, page, padding, first, page_begin, start, end)
                example = page_begin + end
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
        on_interval = interval_address(batch.setup.rule)  # whatever the settings, so that new ones compile nothing
        if _SMALLEST_SKETCHED <= self.settings.N <= _LARGEST_SKETCHED and not batch.setup.weight_decay:
            self.learners["on_interval"] = on_interval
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
