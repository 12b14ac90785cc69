"""The `fused` engine on the CPU: inputs stay packed as bits, and a field is a masked sum.

Q and the sum of the weights are measured by each update, not carried along. So the weights are the whole state,
and no rounding builds up or depends on where a run was stopped. Under weight decay the student is a common scale
times these weights, so an example with F = 0 still costs no pass over them. A student that mostly rests is not
even read: its sketch shows that F = 0.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pblab._core.step import step_of
from pblab._core.support import Support
from pblab._core.validation import Arrays, Integers
from pblab._engines.base import ALIVE
from pblab._engines.batch import Batch, Weights
from pblab._engines.cpu.loops import (
    SCALE,
    Learner,
    Settings,
    apart,
    array_at,
    count_loss,
    doubles_at,
    eta_of,
    inlined,
    is_sound,
    keep_snapshot,
    modulation,
    offer_geometry,
    record,
    update_memory,
)
from pblab._engines.cpu.measuring import Space
from pblab._engines.cpu.native import Native
from pblab._engines.cpu.native_rule import interval_address
from pblab._engines.cpu.overlaps import order_parameters
from pblab._engines.cpu.packed import Page, add_input, input_on, masked_sums, offset_padding, padding_of, page_for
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
from pblab._sources.stream import Stream

_SMALLEST_SCALE = 2.0**-8  # below this it goes into the weights, whose Q must stay far from overflow
_SMALLEST_SKETCHED = 200  # N below which a true field is as quick as a rough one
_LARGEST_SKETCHED = 200_000  # N above which the bound of a rough field's error is too wide to be of use
_MOST_MOVING = 0.25  # share of the examples that move a student, above which its sketch costs more than it saves
_RECENT = 128  # examples over which that share is averaged


class _Span(NamedTuple):
    """Some of a page's examples."""

    start: int  # their places on the page
    end: int
    page_first: int  # the number of the page's first example
    slice_first: int  # and that of the slice's


@inlined
def _fold_scale(student: Weights, N: int, scale: float) -> None:
    for i in range(N):
        student[i] *= scale


@apart
def _learn(settings: Settings, learner: Learner, teacher: Weights, page: Page, padding: Weights, span: _Span) -> None:
    student = array_at(learner.student, teacher, teacher.size)
    values = doubles_at(learner.values)
    decay = learner.decay
    scale = values[SCALE]
    Q = learner.Q  # these three are of the weights without their scale
    weight_sum = learner.sum
    length = math.sqrt(Q)
    sketch = Sketch(learner.sketch, learner.unit, learner.finest, learner.sketch_sum)
    uses_sketch = learner.on_interval != 0 and learner.moving < _MOST_MOVING
    # A pass over the weights may also give the next example's masked sum.
    knows_next_sum = False
    next_sum = padding[0]  # of the weights' dtype
    moved = True
    updates = 0

    index = span.start
    while index < span.end:
        if moved and learner.reads_geometry:
            offer_geometry(learner, *order_parameters(student, teacher, settings.bias))

        # F comes from the sketch if that leaves no doubt, and else from the true field.
        F = math.nan
        if uses_sketch and not knows_next_sum:
            if sketch.unit < sketch.finest:
                sketch = renewed(sketch, student)
            index, F = skip_rests(learner, student, sketch, page, length, span.page_first, index, span.end)
            if index == span.end:
                break
        T = page.labels[index]
        example = span.page_first + index
        if math.isnan(F):
            if knows_next_sum:
                own_sum = next_sum
                knows_next_sum = False
            else:  # a student that has just stood still is likely to again, so the next field is taken along
                own_sum, next_sum = masked_sums(student, page, index)
                knows_next_sum = True
            u = scale * (2 * own_sum - weight_sum)
            count_loss(settings, learner, u, T)
            F = modulation(settings, learner, scale * length, u, T, example)

        eta = eta_of(learner, example - span.slice_first)
        update_memory(settings, learner, T, F, eta, example)
        moved = F != 0
        if decay:
            scale *= 1 - eta * decay
            if scale < _SMALLEST_SCALE:
                _fold_scale(student, settings.N, scale)
                scale = 1.0
                moved = True  # so that Q and the sum are measured again
        if moved:
            step = step_of(eta / (settings.N * scale), T, F, False)
            offset_padding(student, input_on(page, index), step, padding)
            if uses_sketch:
                Q, weight_sum, sketch = add_and_sketch(student, input_on(page, index), step, sketch)
            else:
                Q, weight_sum, next_sum = add_input(student, page, index, step)
            knows_next_sum = not uses_sketch
            length = math.sqrt(Q)
            updates += 1
        if (moved or decay) and not is_sound(settings, Q * scale * scale):
            learner.failed_at = example + 1
            break
        index += 1

    values[SCALE] = scale
    learner.Q = Q
    learner.sum = weight_sum
    learner.unit = sketch.unit if uses_sketch else 0.0  # or it is out of date
    learner.finest = sketch.finest
    learner.sketch_sum = sketch.sum
    count = span.end - span.start
    learner.moving += (updates - count * learner.moving) / (count + _RECENT)


@inlined
def _begin(learner: Learner, like: Weights, page: Page, room: NDArray[np.int16]) -> None:
    """Measures what the loop keeps beside the weights."""
    student = array_at(learner.student, like, like.size)
    learner.Q, learner.sum, _ = add_input(student, page, 0, 0.0)
    if learner.on_interval:
        learner.sketch, learner.unit, learner.finest, learner.sketch_sum = first_sketch(room, student)


@inlined
def _record(settings: Settings, learner: Learner, teacher: Weights, stop: int) -> None:
    student = array_at(learner.student, teacher, teacher.size)
    scale = doubles_at(learner.values)[SCALE]
    Q, R, S, across = order_parameters(student, teacher, settings.bias)
    record(learner, stop, Q * scale * scale, R * scale, S * scale, across * scale)
    keep_snapshot(settings, learner, stop, student)


def _loop(
    settings: Settings, stream: Stream, first: int, stops: Integers, runs: Integers, table: Any, teachers: Weights
) -> None:
    width = teachers.shape[1]
    page = page_for(settings.N)
    padding = padding_of(settings.N, teachers[0])
    sketched_students = table.shape[1] if settings.N <= _LARGEST_SKETCHED else 0
    room = room_for(sketched_students + 1, width)  # the last is the teacher's

    for row in range(runs.size):
        teacher = teachers[row]
        learners = table[row]
        _, teacher_sum, _ = add_input(teacher, page, 0, 0.0)
        labeller = Labeller(teacher, teacher_sum, first_sketch(room[-1], teacher), settings.tie)
        for k, learner in enumerate(learners):
            _begin(learner, teacher, page, room[min(k, sketched_students)])
        example = page_first = page_end = first
        for stop in range(stops.size):
            while example < stops[stop]:
                if example == page_end:  # a page may span many stops
                    page_first = example
                    page_end = fill_page(stream, runs[row], example, stops[-1], page, labeller)
                end = min(page_end, stops[stop])
                span = _Span(example - page_first, end - page_first, page_first, first)
                for learner in learners:
                    if learner.failed_at == ALIVE:
                        _learn(settings, learner, teacher, page, padding, span)
                example = end
            for learner in learners:
                _record(settings, learner, teacher, stop)


class Fused(Native):
    name = "fused"
    support = Support.of(
        *("bias", "noise", "training_set", "teacher"),
        *("schedule", "weight_decay", "student", "several students", "dtype=float64", "dtype=float32"),
        *("t", "omega", "theta", "lambda1", "lambda2", "memory", "update_memory"),
        limit="it runs compiled code on the CPU",
    )

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        N = batch.setup.N
        teachers, students = batch.weights(padded=True)
        assert teachers is not None
        self._teachers = teachers
        on_interval = interval_address(batch.setup.rule)  # whatever the settings, so that new ones compile nothing
        if _SMALLEST_SKETCHED <= N <= _LARGEST_SKETCHED and not batch.setup.weight_decay:
            self.learners["on_interval"] = on_interval
        self.place_students(students[:, None])
        self.use(_loop, teachers)
        self.arrays |= {"student": students[:, :N], "teacher": teachers[:, :N]}

    def state(self) -> Arrays:
        if not self.batch.setup.weight_decay:
            return self.arrays
        unscaled = self.arrays["student"]
        scale = self.values[:, :, SCALE]
        return self.arrays | {
            "student": (scale * unscaled).astype(unscaled.dtype),
            "unscaled": unscaled,
            "scale": scale,
        }

    def space(self) -> Space:
        return Space.of(self.batch, self._teachers)
