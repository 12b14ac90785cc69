"""The `reduced` engine for one perceptron: the student in three coordinates, at a cost that does not depend on N.

In the frame of `bias_direction`, J = RB + dD + pC. An input enters only through its components there, which for
large N are normal with means (λ₂, c|A|, 0) and variance σ², and through its squared length N. For entries ±1 this
is right up to O(N^−½). The coordinates are float64 whatever the rule's dtype, since a step is of order 1/N.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from pblab._core.problem import bias_direction, bias_length, start_in_frame
from pblab._core.step import step_of
from pblab._core.support import Support
from pblab._core.validation import Floats, Integers
from pblab._engines.base import ALIVE
from pblab._engines.batch import Batch
from pblab._engines.cpu.loops import (
    Learner,
    Settings,
    apart,
    count_loss,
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
from pblab._engines.cpu.normal import normals, quantile_table
from pblab._engines.cpu.vectors import filled, lane_numbers, lanes, load, pointer_to, store
from pblab._sources.stream import Stream, words
from pblab._sources.teacher_model import problem_of

_GROUP = 16  # runs that take each example together, so that none waits for its own rule and square roots
_PAGE = 64  # examples that are drawn at once for each: a power of two, and a whole number of vectors
_Y, _ALONG_D, _ALONG_C, _TURN, _LABEL, _PAGE_SIZE = range(0, 6 * _PAGE, _PAGE)  # where a page has each


class _Group(NamedTuple):
    """The first four have a row for each run."""

    runs: Integers
    table: Any
    means: Floats
    pages: Floats
    quantiles: Floats
    bits: Integers  # room for those of one page
    moving: Any  # room for a list of rows


@inlined
def _draw(settings: Settings, stream: Stream, group: _Group, row: int, first: int) -> None:
    run = group.runs[row]
    page = group.pages[row]
    bits = group.bits
    sigma = settings.sigma
    for k in range(0, _PAGE, lanes(bits)):
        zero = filled(bits, 0)
        examples = lane_numbers(bits) + (first + k)
        w0, w1, w2, w3 = words(stream.fields_key, zero + run, examples, zero, 0)
        store(bits, _Y + k, w0 << 10 | w3 & 1023)
        store(bits, _ALONG_D + k, w1 << 10 | w3 >> 10 & 1023)
        store(bits, _ALONG_C + k, w2 << 10 | w3 >> 20 & 1023)
        if stream.flip_below:
            store(bits, _LABEL + k, words(stream.noise_key, zero + run, examples, zero, 0)[0])
        if settings.drift.sine:
            w0, w1, w2, w3 = words(stream.drift_key, zero + run, examples, zero, 0)
            store(bits, _TURN + k, w0 << 10 | w3 & 1023)
    for k in range(0, _LABEL if settings.drift.sine else _TURN, lanes(bits)):
        store(page, k, normals(group.quantiles, load(bits, k)))
    lambda2 = group.means[row, 0]
    along_D = group.means[row, 1]
    for k in range(_PAGE):
        y = lambda2 + sigma * page[_Y + k]
        page[_Y + k] = y
        page[_LABEL + k] = math.copysign(1.0, -y if bits[_LABEL + k] < stream.flip_below else y)
        page[_ALONG_D + k] = along_D + sigma * page[_ALONG_D + k]
        page[_ALONG_C + k] = sigma * page[_ALONG_C + k]
    if settings.drift.sine:
        for k in range(_PAGE):
            page[_TURN + k] = min(max(page[_TURN + k] / math.sqrt(settings.N - 2), -1.0), 1.0)


@inlined
def _drifted(settings: Settings, lambda2: float, R: float, d: float, p: float, x: float) -> tuple[float, float, float]:
    """The same student in the frame of the next teacher. x is the cosine between C and where the teacher turns."""
    drift = settings.drift
    b = lambda2 * settings.drift.per_lambda2
    c = math.sqrt(max(1 - b * b, 0.0))
    along_A = b * R + c * d
    beside_A = c * R - b * d
    turned = drift.cosine * beside_A + drift.sine * p * x
    p = math.sqrt((drift.cosine * p * x - drift.sine * beside_A) ** 2 + p * p * (1 - x * x))
    return b * along_A + c * turned, c * along_A - b * turned, p


@inlined
def _overlaps(learner: Learner, mean: Floats) -> tuple[float, float, float, float]:
    """Q, R, S and the length across the teacher."""
    R = learner.R
    d = learner.d
    p = learner.p
    return R * R + d * d + p * p, R, mean[0] * R + mean[1] * d, math.sqrt(d * d + p * p)


@inlined
def _update(settings: Settings, group: _Group, row: int, column: int, k: int, eta: float, example: int) -> None:
    learner = group.table[row, column]
    drawn = pointer_to(group.pages, row * _PAGE_SIZE + k)
    y = drawn[_Y]
    along_D = drawn[_ALONG_D]
    along_C = drawn[_ALONG_C]
    step = step_of(eta / settings.N, drawn[_LABEL], learner.F, False)
    shrink = 1 - eta * learner.decay
    elsewhere = max(settings.N - y * y - along_D * along_D - along_C * along_C, 0.0)
    R = shrink * learner.R + step * y
    d = shrink * learner.d + step * along_D
    p = math.sqrt((shrink * learner.p + step * along_C) ** 2 + step * step * elsewhere)
    if settings.drift.sine:
        R, d, p = _drifted(settings, group.means[row, 0], R, d, p, drawn[_TURN])
    Q = R * R + d * d + p * p
    learner.R = R
    learner.d = d
    learner.p = p
    learner.J = math.sqrt(Q)
    if not is_sound(settings, Q):
        learner.failed_at = example + 1


@inlined
def _list_moving(group: _Group, column: int, always: bool) -> int:
    """Lists the rows that need an update, and counts them. It has no branch, since F = 0 cannot be predicted."""
    count = 0
    for row in range(group.runs.size):
        learner = group.table[row, column]
        group.moving[np.uint64(count)] = row
        count += ((learner.F != 0) | always) & (learner.failed_at == ALIVE)
    return count


@inlined
def _learn(settings: Settings, group: _Group, column: int, first: int, begin: int, end: int) -> None:
    """One column of learners, from these examples of the present pages."""
    table = group.table
    lead = group.table[0, column]
    rows = group.runs.size
    always = lead.decay != 0 or settings.drift.sine != 0
    for example in range(begin, end):
        eta = eta_of(lead, example - first)
        k = (example - first) & (_PAGE - 1)
        if lead.reads_geometry:
            for row in range(rows):
                offer_geometry(table[row, column], *_overlaps(table[row, column], group.means[row]))
        for row in range(rows):
            learner = table[row, column]
            drawn = pointer_to(group.pages, row * _PAGE_SIZE + k)
            if learner.failed_at == ALIVE:
                u = learner.R * drawn[_Y] + learner.d * drawn[_ALONG_D] + learner.p * drawn[_ALONG_C]
                count_loss(settings, learner, u, drawn[_LABEL])
                learner.F = modulation(settings, learner, learner.J, u, drawn[_LABEL], example)
        if lead.update_memory:
            for row in range(rows):
                learner = table[row, column]
                if learner.failed_at == ALIVE:
                    update_memory(settings, learner, group.pages[row, _LABEL + k], learner.F, eta, example)
        for place in range(_list_moving(group, column, always)):
            _update(settings, group, group.moving[place], column, k, eta, example)


@apart
def _advance(settings: Settings, stream: Stream, first: int, stops: Integers, group: _Group) -> None:
    example = drawn_until = first
    for row in range(group.runs.size):
        for learner in group.table[row]:
            coordinates = doubles_at(learner.student)
            learner.R = coordinates[0]
            learner.d = coordinates[1]
            learner.p = coordinates[2]
            learner.J = math.sqrt(_overlaps(learner, group.means[row])[0])
    for stop in range(stops.size):
        while example < stops[stop]:
            if example == drawn_until:
                for row in range(group.runs.size):
                    _draw(settings, stream, group, row, example)
                drawn_until += _PAGE
            end = min(drawn_until, stops[stop])
            for column in range(group.table.shape[1]):
                _learn(settings, group, column, first, example, end)
            example = end
        for row in range(group.runs.size):
            for learner in group.table[row]:
                record(learner, stop, *_overlaps(learner, group.means[row]))


def _loop(
    settings: Settings,
    stream: Stream,
    first: int,
    stops: Integers,
    runs: Integers,
    table: Any,
    means: Floats,
    quantiles: Floats,
) -> None:
    pages = np.zeros((_GROUP, _PAGE_SIZE))
    bits = np.zeros(_PAGE_SIZE, np.int64)
    moving = np.zeros(_GROUP, np.uint32)
    own = table.copy()  # or two threads would write to one cache line on every example
    for row in range(0, runs.size, _GROUP):
        rows = slice(row, row + _GROUP)
        group = _Group(runs[rows], own[rows], means[rows], pages, quantiles, bits, moving)
        _advance(settings, stream, first, stops, group)
    for row in range(runs.size):
        for column, learner in enumerate(own[row]):
            coordinates = doubles_at(learner.student)
            table[row, column].failed_at = learner.failed_at
            coordinates[0] = learner.R
            coordinates[1] = learner.d
            coordinates[2] = learner.p


class Reduced(Native):
    name = "reduced"
    support = Support.of(
        *("bias", "noise", "inputs=gaussian", "drift", "schedule", "weight_decay", "dtype=float64", "dtype=float32"),
        *("t", "omega", "theta", "lambda1", "lambda2", "memory", "update_memory"),
        limit="it runs compiled code on the CPU, has no weights, and draws a fresh input for each step",
    )
    has_weights = False
    runs_together = _GROUP

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        problem = problem_of(batch.setup.source)
        start = batch.setup.start
        overlaps = batch.lambda2().tolist()
        means = np.array([(value, bias_direction(problem, value)[1] * bias_length(problem)) for value in overlaps])
        self.arrays["coordinates"] = np.array([start_in_frame(problem, start, value) for value in overlaps])
        self.place_students(self.arrays["coordinates"][:, None])
        self.use(_loop, means, shared=(quantile_table(),))
