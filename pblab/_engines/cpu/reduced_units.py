"""The `reduced` engine for any labels, hidden units and mini-batches. An example's cost does not depend on N.

The frame is that of the M teachers, of D, which is what is left of A, and of as many further directions as the students
need. In those the students form a lower triangle. An input has normal components there, and the rest of it opens one
more direction, which Givens's rotations fold back. They divide by nothing, so the overlaps may be singular.

In a mini-batch the students have K further rows below, which keep them as the batch's examples see them.

A group of runs takes each example together. The last axis of its arrays is a short vector, with a lane for each run.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable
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
from pblab._engines.cpu.vectors import (
    ROW_LENGTH,
    filled,
    lane_numbers,
    lanes,
    load_row,
    prefer_wide_vectors,
    root,
    store,
    where_positive,
)
from pblab._sources.law import Law
from pblab._sources.stream import Purpose, Stream, key_for, words
from pblab._sources.teacher_model import problem_of

_PAGE = 64  # examples that are drawn at once: a power of two, and a whole number of vectors
_NOISE = 0  # the row of a page. The input's components follow


Lanes = Any


class _Constants(NamedTuple):
    key: tuple[int, int]
    flip_below: float  # a normal number
    target: int
    quantiles: Floats


class _Group(NamedTuple):
    runs: Integers
    table: Any  # [runs, K]
    students: Floats  # [rows, width, lanes]
    means: Floats  # [width, lanes]
    fixed: int  # the columns of the teachers and of D
    fields: Floats  # pages of normal numbers, as [runs, numbers, _PAGE]
    turns: Floats
    bits: Integers  # stands for the dtype of the generator's words
    xi: Floats  # the input in the frame, and then the length of its rest
    steps: Floats  # for each row of the students
    u: Floats  # for each unit
    Q: Floats
    J: Floats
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
def _set(array: Floats, row: int, vector: Lanes) -> None:
    store(array, row * ROW_LENGTH, vector)


@inlined
def _rotate(students: Floats, first_row: int, column: int, x: Lanes, y: Lanes) -> Lanes:
    """Turns this column and the next so that (x, y) would become (its length, 0), and returns that length."""
    length = root(x * x + y * y)
    inverse = 1 / length
    cosine = where_positive(length, x * inverse, 1)
    sine = where_positive(length, y * inverse, 0)
    for row in range(first_row, len(students)):
        at = row * students.shape[1] + column
        left, right = load_row(students, at), load_row(students, at + 1)
        _set(students, at, cosine * left + sine * right)
        _set(students, at + 1, cosine * right - sine * left)
    return length


@inlined
def _add_to_triangle(group: _Group, fixed: int) -> None:
    """Adds steps ⊗ ξ beyond the first `fixed` columns. The last column is 0 before and after."""
    students = group.students
    rows = len(students)
    length = load_row(group.xi, fixed + rows)
    for k in range(rows - 1, -1, -1):
        length = _rotate(students, k, fixed + k, load_row(group.xi, fixed + k), length)
    for k in range(rows):
        _set(students[k], fixed, load_row(students[k], fixed) + load_row(group.steps, k) * length)
    for k in range(rows):
        diagonal, beside = load_row(students[k], fixed + k), load_row(students[k], fixed + k + 1)
        _set(students[k], fixed + k, _rotate(students, k + 1, fixed + k, diagonal, beside))
        _set(students[k], fixed + k + 1, 0 * beside)


@inlined
def _product(first: Floats, second: Floats, begin: int, end: int) -> Lanes:
    total = load_row(first, begin) * load_row(second, begin)
    for i in range(begin + 1, end):
        total = total + load_row(first, i) * load_row(second, i)
    return total


@inlined
def _overlaps(group: _Group, row: int, run: int) -> tuple[float, float, float, float]:
    """Q, R, S and the length across the teacher, which is the first."""
    student = group.students[row]
    across = S = 0.0
    for i in range(1, len(student)):
        across += student[i, run] ** 2
    for i in range(group.fixed):
        S += student[i, run] * group.means[i, run]
    return student[0, run] ** 2 + across, student[0, run], S, math.sqrt(across)


@inlined
def _root_or_0(square: Lanes) -> Lanes:
    return where_positive(square, root(square), 0)


@inlined
def _drift(settings: Settings, group: _Group, k: int) -> None:
    """The same students in the frame of the next teacher, whose part beside A has turned towards a random vector."""
    drift = settings.drift
    rows = len(group.students)
    towards = group.xi
    for run in range(group.runs.size):
        for i in range(rows):
            towards[2 + i, run] = group.turns[run, i, k] / math.sqrt(settings.N - 2)
    _set(towards, 2 + rows, _root_or_0(1 - _product(towards, towards, 2, 2 + rows)))
    b = load_row(group.means, 0) * drift.per_lambda2
    c = _root_or_0(1 - b * b)
    for row in range(rows):
        student = group.students[row]
        along_A = b * load_row(student, 0) + c * load_row(student, 1)
        beside_A = c * load_row(student, 0) - b * load_row(student, 1)
        along_turn = _product(student, towards, 2, 2 + rows)
        turned = drift.cosine * beside_A + drift.sine * along_turn
        _set(student, 0, b * along_A + c * turned)
        _set(student, 1, c * along_A - b * turned)
        _set(group.steps, row, (drift.cosine - 1) * along_turn - drift.sine * beside_A)
    _add_to_triangle(group, 2)


@inlined
def _place_input(settings: Settings, group: _Group, k: int) -> None:
    components = len(group.xi) - 1
    rest = settings.sigma * math.sqrt(max(settings.N - components, 0))
    for run in range(group.runs.size):
        for i in range(components):
            group.xi[i, run] = group.means[i, run] + settings.sigma * group.fields[run, 1 + i, k]
        group.xi[components, run] = rest


@inlined
def _label(
    settings: Settings, stream: Stream, constants: _Constants, group: _Group, run: int, k: int, example: int
) -> float:
    for m in range(len(group.values)):
        group.values[m, Y] = group.xi[m, run]
    z = group.fields[run, _NOISE, k]
    noise = stream.deviation * z if settings.regression else 1.0 - 2.0 * (z < constants.flip_below)
    clean = target_of(constants.target, group.values, example / settings.N, 0)
    label: float = label_of(clean, noise, settings.regression)
    return label


@inlined
def _begin_batch(group: _Group, seen: int) -> None:
    for k in range(group.table.shape[1]):
        student = group.students[k]
        for i in range(len(student) if seen else 0):
            _set(group.students[seen + k], i, load_row(student, i))
        _set(group.J, k, root(load_row(group.Q, k)))
        for run in range(group.runs.size if seen or group.table[0, 0].reads_geometry else 0):
            unit = group.table[run, k]
            copy_numbers(unit.values, unit.seen_values, unit.numbers)
            if unit.reads_geometry:
                offer_geometry(unit, *_overlaps(group, k, run))


@inlined
def _find_steps(settings: Settings, group: _Group, run: int, T: float, place: int, example: int) -> None:
    units = group.table[run]
    lead = units[0]
    for k, unit in enumerate(units):
        unit.u = group.u[k, run]
        unit.J = group.J[k, run]
    output = modulate_units(settings, units, 0, T, example)
    count_loss(settings, lead, output, T)
    eta = eta_of(lead, place)
    for k, unit in enumerate(units):
        group.steps[k, run] = step_of(eta / settings.N, T, unit.F, unit.is_delta != 0)
        if lead.update_memory:
            offer_example(settings, unit, unit.J, unit.u, T, unit.F, output, eta, example)
    if lead.update_memory:
        call(lead.update_memory, (doubles_at(lead.values),))


@inlined
def _take_steps(settings: Settings, group: _Group, place: int, example: int) -> None:
    K = group.table.shape[1]
    shrink = shrink_of(settings, group.table[0, 0], place, example)
    for k in range(K):
        student = group.students[k]
        for i in range(len(student) if shrink != 1 else 0):
            for run in range(group.runs.size):
                student[i, run] *= shrink if group.table[run, 0].failed_at == ALIVE else 1
        for i in range(group.fixed):
            _set(student, i, load_row(student, i) + load_row(group.steps, k) * load_row(group.xi, i))
    _add_to_triangle(group, group.fixed)


@inlined
def _measure_Q(group: _Group) -> None:
    for k in range(group.table.shape[1]):
        _set(group.Q, k, _product(group.students[k], group.students[k], 0, group.fixed + k + 1))


@inlined
def _note_failures(settings: Settings, group: _Group, example: int) -> None:
    """A run that has failed keeps its Q, which tells why."""
    for run in range(group.runs.size):
        for k in range(group.table.shape[1]):
            if not is_sound(settings, group.Q[k, run]) and group.table[run, 0].failed_at == ALIVE:
                group.table[run, 0].failed_at = (example // settings.batch + 1) * settings.batch


@apart
def _advance(
    settings: Settings, stream: Stream, constants: _Constants, group: _Group, first: int, begin: int, end: int
) -> None:
    prefer_wide_vectors()
    K = group.table.shape[1]
    seen = len(group.students) - K  # the first of the rows that give the fields
    _measure_Q(group)
    for example in range(begin, end):
        if begins_batch(settings, example):
            _begin_batch(group, seen)
        k = (example - first) & (_PAGE - 1)
        for run in range(group.runs.size if k == 0 else 0):
            _draw(constants.key, group.runs[run], example, constants.quantiles, group.bits, group.fields[run])
            _draw(stream.drift_key, group.runs[run], example, constants.quantiles, group.bits, group.turns[run])
        _place_input(settings, group, k)
        for row in range(len(group.students)):
            _set(group.steps, row, 0 * load_row(group.means, 0))
        for row in range(seen, seen + K):
            _set(group.u, row - seen, _product(group.students[row], group.xi, 0, group.fixed + row + 1))
        for run in range(group.runs.size):
            if group.table[run, 0].failed_at == ALIVE:
                T = _label(settings, stream, constants, group, run, k, example)
                _find_steps(settings, group, run, T, example - first, example)
        _take_steps(settings, group, example - first, example)
        if settings.drift.sine:
            _drift(settings, group, k)
        _measure_Q(group)
        _note_failures(settings, group, example)


@register_jitable
def _group_of(
    settings: Settings, runs: Integers, table: Any, coordinates: Floats, means: Floats, values: Floats
) -> _Group:
    """On copies, or two threads would write to one cache line on every example."""
    count, rows, width = coordinates.shape
    students = np.zeros((rows, width, ROW_LENGTH))
    own_means = np.zeros((width, ROW_LENGTH))
    for run, row, i in np.ndindex(count, rows, width):
        students[row, i, run] = coordinates[run, row, i]
        own_means[i, run] = means[run, i] if i < means.shape[1] else 0
    fields = np.zeros((count, (width + 2) // 3 * 3, _PAGE))
    turns = np.zeros((count, (rows + 2) // 3 * 3 if settings.drift.sine else 0, _PAGE))
    xi, steps, u, Q, J = np.zeros((5, width, ROW_LENGTH))
    bits = np.zeros(0, np.int64)
    return _Group(
        runs, table.copy(), students, own_means, means.shape[1], fields, turns, bits, xi, steps, u, Q, J, values.copy()
    )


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
    for place in range(0, runs.size, ROW_LENGTH):
        own = slice(place, place + ROW_LENGTH)
        group = _group_of(settings, runs[own], table[own], coordinates[own], means[own], first_values)
        for stop in range(stops.size):
            _advance(settings, stream, constants, group, first, stops[stop - 1] if stop else first, stops[stop])
            for run, k in np.ndindex(group.table.shape):
                unit = group.table[run, k]
                record(unit, stop, *_overlaps(group, k, run))
                for i in range(width if unit.snapshots else 0):
                    doubles_at(unit.snapshots)[stop * width + i] = group.students[k, i, run]
        for run, row, i in np.ndindex(group.runs.size, rows, width):
            coordinates[place + run, row, i] = group.students[row, i, run]
            table[place + run, 0].failed_at = group.table[run, 0].failed_at


class ReducedUnits(Native):
    name = Reduced.name
    support = Support.of(
        *LABELS, *STEPS, *SCALAR_RULES, "bias", "inputs=gaussian", "drift", limit=Reduced.support.limit
    )
    has_weights = False
    runs_together = ROW_LENGTH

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
