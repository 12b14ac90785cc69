"""The `fused` engine on the CPU for inputs as rows of reals: data, Gaussian inputs, a drift, or a rule's own update."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pblab._core.data import Data
from pblab._core.validation import Arrays, Floats, Integers
from pblab._engines.base import ALIVE, errors_on
from pblab._engines.batch import Batch, Weights, aligned
from pblab._engines.cpu.loops import (
    LAMBDA2,
    SHRINK,
    Learner,
    Settings,
    apart,
    array_at,
    call,
    doubles_at,
    eta_of,
    inlined,
    is_sound,
    modulation,
    offer_example,
    offer_geometry,
    record,
    update_memory,
)
from pblab._engines.cpu.native import Native, addresses
from pblab._engines.cpu.native_rule import pointer_of
from pblab._engines.cpu.overlaps import order_parameters
from pblab._engines.cpu.packed import choose, input_on
from pblab._engines.cpu.rows import AHEAD, Rows, address_of, draw_normals, draw_rows, rows_for, training_errors, unpack
from pblab._engines.cpu.sketch import Labeller, fill_page, first_sketch, room_for
from pblab._engines.cpu.vectors import (
    MAX_LANES,
    accumulate,
    add_product,
    filled,
    lanes,
    load,
    prefer_wide_vectors,
    prefetch,
    store,
    total,
)
from pblab._sources.draws import drifts
from pblab._sources.drift import drift_step
from pblab._sources.stream import Stream, example_at

_ROWS = 4  # that each learner takes in turn, so that its weights come from the nearest cache three times in four
_ROWS_IN_PLACE = 64  # these need no room in the cache, and looking ahead is then a small part of the work


@inlined
def _field_and_Q(student: Weights, rows: Rows, k: int, in_place: bool) -> tuple[float, float]:
    """For row k. In a matrix, a quarter of each of the next four is fetched too: four streams come faster than one."""
    row, quarter = array_at(rows.starts[k], student, student.size), student.size // AHEAD
    fields = squares = filled(student, 0)
    for vector in range(student.size // lanes(row)):
        i = vector * lanes(row)
        for n in range(AHEAD if in_place else 0):
            prefetch(array_at(rows.starts[k + AHEAD - n], student, 0), n * quarter + i // AHEAD)
        weights = load(student, i)
        fields, squares = add_product(fields, weights, load(row, i)), add_product(squares, weights, weights)
    return total(fields), total(squares)


@inlined
def _parameters(settings: Settings, vector: Weights, teacher: Weights) -> tuple[float, float, float, float]:
    """Data have no σ. Their mean input stands in the teacher's place, so their S is what would be R."""
    Q, R, S, across = order_parameters(vector, teacher, settings.bias)
    return Q, R, R if math.isnan(settings.sigma) else S, across


@inlined
def _fetch_share(rows: Rows, count: int, share: int, shares: int, N: int) -> None:
    """Asks for one learner's share of the matrix's rows that follow these."""
    lines = (N + 15) // 8
    for k in range(count, count + AHEAD):
        for line in range(lines * share // shares, lines * (share + 1) // shares):
            prefetch(array_at(rows.starts[k], rows.labels, 0), 8 * line)


@inlined
def _learn(
    settings: Settings,
    learner: Learner,
    teacher: Weights,
    rows: Rows,
    in_place: bool,
    first: int,
    begin: int,
    count: int,
) -> None:
    used = (settings.N + lanes(teacher) - 1) // lanes(teacher) * lanes(teacher)
    student, values = array_at(learner.student, teacher, used), doubles_at(learner.values)
    for k in range(count):
        row, T, example = array_at(rows.starts[k], teacher, rows.width), rows.labels[k], begin + k
        own, (u, Q) = array_at(address_of(rows, k), teacher, used), _field_and_Q(student, rows, k, in_place)
        if learner.reads_geometry:
            offer_geometry(learner, *_parameters(settings, student, teacher))
        F, eta = modulation(settings, learner, math.sqrt(Q), u, T, example), eta_of(learner, example - first)
        if learner.update_weights:
            offer_example(settings, learner, T, F, eta, example)
            values[SHRINK] = 1 - eta * learner.decay
            vectors = (doubles_at(learner.student), doubles_at(rows.starts[k]), doubles_at(learner.vectors))
            Q = call(learner.update_weights, (values, *vectors, settings.N, rows.width))
        elif F != 0 or learner.decay:
            step, shrink = filled(row, eta / settings.N * T * F), filled(row, 1 - eta * learner.decay)
            squares = filled(row, 0)
            for vector in range(used // lanes(row)):
                i = vector * lanes(row)
                xi = load(row if i + lanes(row) <= settings.N else own, i)
                new = add_product(shrink * load(student, i), step, xi)
                store(student, i, new)
                squares = add_product(squares, new, new)
            Q = total(squares)
        update_memory(settings, learner, T, F, eta, example)
        if not is_sound(settings, Q):
            learner.failed_at = example + 1
            break


@apart
def _drift(
    settings: Settings, stream: Stream, run: int, step: int, lambda2: float, teacher: Weights, rows: Rows
) -> None:
    prefer_wide_vectors()
    draw_normals(stream.drift_key, run, step, settings.N, rows)
    B = BB = g = gg = gB = 0.0
    for i in range(settings.N):
        weight, random = np.float64(teacher[i]), np.float64(rows.normals[i])
        B, BB, g = accumulate(B, weight), accumulate(BB, weight * weight), accumulate(g, random)
        gg, gB = accumulate(gg, random * random), accumulate(gB, random * weight)
    x, y, z = drift_step(settings.drift, lambda2, B, BB, g, gg, gB)
    for i in range(settings.N):
        teacher[i] = x * teacher[i] + y * rows.normals[i] + z


@apart
def _fetch_rows(
    stream: Stream, run: int, first: int, count: int, matrix: Floats, signs: Floats, rows: Rows, in_place: bool
) -> None:
    """Several learners gain from an aligned copy, and a single one reads the matrix `in_place`.

    Even then the end of a row is copied: the matrix goes on with its next row, where an update needs zeros.
    """
    prefer_wide_vectors()
    N, begin = matrix.shape[1], np.int64(matrix.ctypes.data)
    for k in range(count + AHEAD):
        index = example_at(stream, run, first + k)
        rows.starts[k] = begin + 8 * N * index
        if k < count:
            rows.labels[k] = signs[index]
    for k in range(count):
        source, row = array_at(rows.starts[k], matrix, N), array_at(address_of(rows, k), rows.entries, N)
        if in_place and rows.starts[k] + 8 * rows.width <= begin + 8 * matrix.size:
            for i in range(N - N % lanes(row), N):
                row[np.uint64(i)] = source[np.uint64(i)]
        else:
            for i in range(N):
                row[i] = source[i]
            rows.starts[k] = address_of(rows, k)


def _loop(
    settings: Settings,
    stream: Stream,
    first: int,
    stops: Integers,
    runs: Integers,
    table: Any,
    teachers: Weights,
    labellers: Weights,
    matrix: Floats,
    signs: Floats,
) -> None:
    alone, on_data = table.shape[1] == 1, signs.size > 0
    in_place = on_data and alone and teachers.itemsize == matrix.itemsize
    # Inputs ±1 that a fixed teacher labels are drawn and labelled a page at a time, as in the packed loop.
    paged = not (on_data or settings.gaussian or settings.drift.sine)
    singly = settings.drift.sine or (alone and not on_data)
    rows = rows_for(settings.N, teachers, 1 if singly else _ROWS_IN_PLACE if in_place else _ROWS)
    page, room = rows.page, room_for(1, rows.width)
    for place in range(runs.size):
        teacher, run, example, learners = teachers[place], runs[place], first, table[place]
        sketch = first_sketch(room[0], teacher if paged else teacher[:0])
        labeller = Labeller(teacher, teacher.astype(np.float64).sum(), sketch, settings.tie)
        page_begin = page_end = first
        for stop in range(stops.size):
            while example < stops[stop]:
                count = min(rows.labels.size, stops[stop] - example)
                if on_data:
                    _fetch_rows(stream, run, example, count, matrix, signs, rows, in_place)
                elif paged:
                    if example == page_end:
                        page_begin, page_end = example, fill_page(stream, run, example, stops[-1], page, labeller)
                    count = min(count, page_end - example)
                    for k in range(count):
                        row, index = array_at(address_of(rows, k), teacher, rows.width), example - page_begin + k
                        unpack(input_on(page, index), settings.N, row)
                        rows.labels[k] = page.labels[index]
                else:
                    choose(stream, run, example, count, page)
                    draw_rows(settings, stream, run, count, labellers[place], rows)
                for k, learner in enumerate(learners):
                    if on_data and not in_place:
                        _fetch_share(rows, count, k, len(learners), settings.N)
                    if learner.failed_at == ALIVE:
                        _learn(settings, learner, teacher, rows, in_place, first, example, count)
                if settings.drift.sine:
                    _drift(settings, stream, run, example, doubles_at(learners[0].values)[LAMBDA2], teacher, rows)
                example += count
            for learner in learners:
                address = learner.student
                if learner.measured_weights:
                    address = address_of(rows, 0)
                    vectors = (doubles_at(learner.student), doubles_at(address), doubles_at(learner.vectors))
                    call(learner.measured_weights, (doubles_at(learner.values), *vectors, settings.N, rows.width))
                measured = array_at(address, teacher, rows.width)
                record(learner, stop, *_parameters(settings, measured, teacher))
                if learner.snapshots:
                    snapshot = array_at(learner.snapshots, teacher, stops.size * rows.width)
                    for i in range(settings.N):
                        snapshot[stop * rows.width + i] = measured[i]


class Dense(Native):
    name = "fused"

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        problem, rule, N = batch.setup.problem, batch.setup.rule, self.settings.N
        self._teachers, students = batch.weights(MAX_LANES)
        self._labellers = self._teachers
        self._vectors = aligned((len(students), len(rule.vectors), students.shape[1]), batch.real)
        self.learners["vectors"] = addresses(self._vectors)
        self.arrays |= {"student": students[:, :N]}
        for k, memory in enumerate(rule.vectors):
            self._vectors[:, k] = memory.initial
            self.arrays[f"memory/{memory.key}"] = self._vectors[:, k, :N]
        if isinstance(problem, Data):
            data = (problem.inputs, problem.labels)
        else:
            data = (np.zeros((0, 0)), np.zeros(0))
            data[0].flags.writeable = data[1].flags.writeable = False  # so that one compiled loop serves both
            self.arrays["teacher"] = self._teachers[:, :N]
        if drifts(problem) and batch.setup.is_finite:
            self._labellers = self._teachers.copy()
            self.arrays["first_teacher"] = self._labellers[:, :N]
        self.use(_loop, students, self._teachers, self._labellers, shared=data)

    def state(self) -> Arrays:
        if "measured_weights" not in self.methods:
            return self.arrays
        measured = np.zeros_like(self.students)
        for arrays in zip(self.values, self.students, measured, self._vectors, strict=True):
            self.methods["measured_weights"].ctypes(*map(pointer_of, arrays), self.settings.N, measured.shape[1])
        return self.arrays | {"measured": measured[:, : self.settings.N]}

    def follow(self, lead: Self) -> None:
        if self.settings.drift.sine and lead is not self:
            self._teachers[...] = lead._teachers

    def errors(self, vectors: NDArray[Any]) -> Floats:
        if isinstance(data := self.batch.setup.problem, Data):
            return errors_on(data, vectors[..., : data.N])
        return training_errors(self, self._labellers, vectors)
