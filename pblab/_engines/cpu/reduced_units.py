"""The `reduced` engine for any labels, hidden units and mini-batches. An example's cost does not depend on N.

The frame is that of the M teachers, of D, which is what is left of A, and of as many further directions as the students
need. In those the students form a lower triangle. An input has normal components there, and the rest of it opens one
more direction, which Givens's rotations fold back. They divide by nothing, so the overlaps may be singular.

In a mini-batch the students have K further rows below, which keep them as the batch's examples see them.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from pblab._core.frame import start_coordinates, start_matrices
from pblab._core.problem import bias_length
from pblab._core.step import label_of, step_of
from pblab._core.support import LABELS, SCALAR_RULES, STEPS, Support
from pblab._core.validation import Floats, Integers
from pblab._engines.base import ALIVE
from pblab._engines.batch import Batch
from pblab._engines.cpu.drawing import target_of
from pblab._engines.cpu.loops import (
    Learner,
    Settings,
    Y,
    apart,
    begins_batch,
    call,
    copy_numbers,
    count_loss,
    doubles_at,
    eta_of,
    inlined,
    is_sound,
    modulate_units,
    offer_example,
    offer_geometry,
    record,
    shrink_of,
)
from pblab._engines.cpu.measuring import Space
from pblab._engines.cpu.native import Native
from pblab._engines.cpu.native_rule import native_target
from pblab._engines.cpu.normal import normals, quantile_table
from pblab._engines.cpu.reduced import Reduced
from pblab._engines.cpu.vectors import filled, lane_numbers, lanes, store
from pblab._sources.law import Law
from pblab._sources.stream import Purpose, Stream, key_for, words
from pblab._sources.teacher_model import problem_of

_PAGE = 64  # examples that are drawn at once: a power of two, and a whole number of vectors
_NOISE = 0  # the row of a page. The input's components follow


class _Constants(NamedTuple):
    key: tuple[int, int]
    flip_below: float  # a normal number
    target: int
    quantiles: Floats


class _Room(NamedTuple):
    fields: Floats  # pages of normal numbers, as [numbers, _PAGE]
    turns: Floats
    bits: Integers  # stands for the dtype of the generator's words
    xi: Floats  # the input in the frame, and then the length of its rest
    steps: Floats  # for each row of the students
    values: Floats  # the target's


@apart
def _draw(key: tuple[int, int], run: int, first: int, quantiles: Floats, bits: Integers, page: Floats) -> None:
    """Three rows come from each block of the generator."""
    zero = filled(bits, 0)
    for block in range(len(page) // 3):
        for k in range(0, _PAGE, lanes(bits)):
            w0, w1, w2, w3 = words(key, zero + run, lane_numbers(bits) + (first + k), zero + block, 0)
            at = 3 * block * _PAGE + k
            store(page, at, normals(quantiles, w0 << 10 | w3 & 1023))
            store(page, at + _PAGE, normals(quantiles, w1 << 10 | w3 >> 10 & 1023))
            store(page, at + 2 * _PAGE, normals(quantiles, w2 << 10 | w3 >> 20 & 1023))


@inlined
def _rotate(students: Floats, first_row: int, column: int, x: float, y: float) -> float:
    """Turns this column and the next so that (x, y) would become (its length, 0), and returns that length."""
    length = math.sqrt(x * x + y * y)
    if length > 0:
        inverse = 1 / length
        cosine, sine = x * inverse, y * inverse
        for row in range(first_row, len(students)):
            at = (np.uint64(row), np.uint64(column))
            beside = (np.uint64(row), np.uint64(column + 1))
            left, right = students[at], students[beside]
            students[at] = cosine * left + sine * right
            students[beside] = cosine * right - sine * left
    return length


@inlined
def _add_to_triangle(students: Floats, fixed: int, steps: Floats, xi: Floats) -> None:
    """Adds steps ⊗ ξ beyond the first `fixed` columns. The last column is 0 before and after."""
    rows = len(students)
    length = xi[fixed + rows]
    for k in range(rows - 1, -1, -1):
        length = _rotate(students, k, fixed + k, xi[fixed + k], length)
    for k in range(rows):
        students[k, fixed] += steps[k] * length
    for k in range(rows):
        students[k, fixed + k] = _rotate(students, k + 1, fixed + k, students[k, fixed + k], students[k, fixed + k + 1])
        students[k, fixed + k + 1] = 0


@inlined
def _product(first: Floats, second: Floats, begin: int, end: int) -> float:
    total = 0.0
    for i in range(begin, end):
        total += first[np.uint64(i)] * second[np.uint64(i)]
    return total


@inlined
def _overlaps(student: Floats, mean: Floats) -> tuple[float, float, float, float]:
    """Q, R, S and the length across the teacher, which is the first."""
    across = _product(student, student, 1, student.size)
    return student[0] ** 2 + across, student[0], _product(student, mean, 0, mean.size), math.sqrt(across)


@inlined
def _drift(settings: Settings, students: Floats, mean: Floats, room: _Room, k: int) -> None:
    """The same students in the frame of the next teacher, whose part beside A has turned towards a random vector."""
    drift = settings.drift
    rows = len(students)
    towards = room.xi
    for i in range(rows):
        towards[2 + i] = room.turns[i, k] / math.sqrt(settings.N - 2)
    towards[2 + rows] = math.sqrt(max(1 - _product(towards, towards, 2, 2 + rows), 0.0))
    b = mean[0] * drift.per_lambda2
    c = math.sqrt(max(1 - b * b, 0.0))
    for row in range(rows):
        student = students[row]
        along_A = b * student[0] + c * student[1]
        beside_A = c * student[0] - b * student[1]
        along_turn = _product(student, towards, 2, 2 + rows)
        turned = drift.cosine * beside_A + drift.sine * along_turn
        student[0] = b * along_A + c * turned
        student[1] = c * along_A - b * turned
        room.steps[row] = (drift.cosine - 1) * along_turn - drift.sine * beside_A
    _add_to_triangle(students, 2, room.steps, towards)


@inlined
def _label(settings: Settings, stream: Stream, constants: _Constants, room: _Room, k: int, example: int) -> float:
    for m in range(len(room.values)):
        room.values[m, Y] = room.xi[m]
    z = room.fields[_NOISE, k]
    noise = stream.deviation * z if settings.regression else 1.0 - 2.0 * (z < constants.flip_below)
    label: float = label_of(
        target_of(constants.target, room.values, example / settings.N, 0), noise, settings.regression
    )
    return label


@inlined
def _learn(
    settings: Settings, units: Learner, students: Floats, mean: Floats, room: _Room, T: float, place: int, example: int
) -> None:
    lead = units[0]
    K = len(units)
    seen = len(students) - K  # the first of the rows that give the fields
    fixed = mean.size
    width = students.shape[1]
    for k, unit in enumerate(units):
        if seen and begins_batch(settings, example):
            for i in range(width):
                students[seen + k, i] = students[k, i]
            copy_numbers(unit.values, unit.seen_values, unit.numbers)
        student = students[seen + k]
        if unit.reads_geometry and begins_batch(settings, example):
            offer_geometry(unit, *_overlaps(student, mean))
        unit.u = _product(student, room.xi, 0, fixed + seen + k + 1)
        unit.J = math.sqrt(_product(student, student, 0, fixed + seen + k + 1))
    output = modulate_units(settings, units, 0, T, example)
    count_loss(settings, lead, output, T)

    eta = eta_of(lead, place)
    shrink = shrink_of(settings, lead, place, example)
    moves = False
    for k, unit in enumerate(units):
        step = step_of(eta / settings.N, T, unit.F, unit.is_delta != 0)
        moves |= step != 0
        for i in range(width if shrink != 1 else 0):
            students[k, i] *= shrink
        for i in range(fixed):
            students[k, i] += step * room.xi[i]
        room.steps[seen + k] = 0
        room.steps[k] = step
        if lead.update_memory:
            offer_example(settings, unit, unit.J, unit.u, T, unit.F, output, eta, example)
    if moves:
        _add_to_triangle(students, fixed, room.steps, room.xi)
    if lead.update_memory:
        call(lead.update_memory, (doubles_at(lead.values),))
    for k in range(K):
        if not is_sound(settings, _product(students[k], students[k], 0, fixed + k + 1)):
            lead.failed_at = (example // settings.batch + 1) * settings.batch


@apart
def _advance(
    settings: Settings,
    stream: Stream,
    constants: _Constants,
    run: int,
    units: Learner,
    students: Floats,
    mean: Floats,
    room: _Room,
    first: int,
    begin: int,
    end: int,
) -> None:
    components = students.shape[1] - 1
    rest = settings.sigma * math.sqrt(max(settings.N - components, 0))
    for example in range(begin, end):
        if units[0].failed_at != ALIVE:
            return
        k = (example - first) & (_PAGE - 1)
        if k == 0:
            _draw(constants.key, run, example, constants.quantiles, room.bits, room.fields)
            _draw(stream.drift_key, run, example, constants.quantiles, room.bits, room.turns)
        for i in range(components):
            room.xi[i] = settings.sigma * room.fields[1 + i, k]
        for i in range(mean.size):
            room.xi[i] += mean[i]
        room.xi[components] = rest
        T = _label(settings, stream, constants, room, k, example)
        _learn(settings, units, students, mean, room, T, example - first, example)
        if settings.drift.sine:
            _drift(settings, students, mean, room, k)


def _loop(
    settings: Settings,
    stream: Stream,
    first: int,
    stops: Integers,
    runs: Integers,
    table: Any,
    coordinates: Floats,
    means: Floats,
    first_values: Floats,
    constants: _Constants,
) -> None:
    _, rows, width = coordinates.shape
    fields = np.zeros(((width + 2) // 3 * 3, _PAGE))
    turns = np.zeros(((rows + 2) // 3 * 3 if settings.drift.sine else 0, _PAGE))
    room = _Room(fields, turns, np.zeros(0, np.int64), np.zeros(width), np.zeros(rows), first_values.copy())
    for place in range(runs.size):
        students = coordinates[place].copy()  # or two threads would write to one cache line on every example
        units = table[place].copy()
        example = first
        for stop in range(stops.size):
            _advance(
                settings,
                stream,
                constants,
                runs[place],
                units,
                students,
                means[place],
                room,
                first,
                example,
                stops[stop],
            )
            example = stops[stop]
            for k, unit in enumerate(units):
                record(unit, stop, *_overlaps(students[k], means[place]))
                for i in range(width if unit.snapshots else 0):
                    doubles_at(unit.snapshots)[stop * width + i] = students[k, i]
        for row in range(rows):
            for i in range(width):
                coordinates[place, row, i] = students[row, i]
        table[place, 0].failed_at = units[0].failed_at


class ReducedUnits(Native):
    name = Reduced.name
    support = Support.of(
        *LABELS, *STEPS, *SCALAR_RULES, "bias", "inputs=gaussian", "drift", limit=Reduced.support.limit
    )
    has_weights = False

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        setup = batch.setup
        problem = problem_of(setup.source)
        runs, K, M = len(batch.runs), setup.K, setup.M
        self.sharing_key = None
        lambda2 = batch.lambda2().reshape(runs, M)
        length = bias_length(problem)
        along_D = np.sqrt(np.maximum(length**2 - (lambda2**2).sum(1, keepdims=True), 0))
        self._means = np.concatenate([lambda2, along_D], 1)

        rows = K if setup.batch_size == 1 else 2 * K
        coordinates = self.arrays["coordinates"] = np.zeros((runs, rows, M + rows + 2))
        matrices = start_matrices(setup.start, setup.rule.units, problem.teachers)
        multiples, coordinates[:, :K, M + 1 : M + 1 + K] = start_coordinates(matrices, np.eye(M), lambda2, length)
        coordinates[:, :K, :M] = multiples[..., :M]
        coordinates[:, :K, : M + 1] += multiples[..., M:] * self._means[:, None] / (length or 1)
        self.place_students(coordinates[:, :K])

        target, values = native_target(setup)
        flip_below = -math.inf if problem.regression else float(special.ndtri(problem.noise))
        constants = _Constants(key_for(batch.seed, Purpose.UNITS_FIELDS), flip_below, target, quantile_table())
        self.use(_loop, coordinates, self._means, shared=(values, constants))

    def space(self) -> Space:
        runs, _, size = self.students.shape
        teachers = np.tile(np.eye(self.batch.setup.M, size), (runs, 1, 1))
        centres = np.zeros((runs, 1, size))
        centres[:, 0, : self._means.shape[1]] = self._means
        law = Law(centres, np.full(size, self.settings.sigma), np.ones(1), np.zeros(0, np.int64))
        return Space(size, teachers, None, law)
