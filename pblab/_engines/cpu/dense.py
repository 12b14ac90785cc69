"""The `fused` engine on the CPU for inputs as rows of reals: data, Gaussian inputs, a drift, or a rule's own update."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pblab._core.support import Support
from pblab._core.validation import Arrays, Floats, Integers
from pblab._engines.base import ALIVE
from pblab._engines.batch import Batch, Weights, aligned
from pblab._engines.cpu.dense_inputs import (
    AHEAD,
    Rows,
    address_of,
    draw_normals,
    draw_rows,
    rows_for,
    training_errors,
    unpack,
)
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
    keep_snapshot,
    modulation,
    offer_example,
    offer_geometry,
    record,
    record_concentration,
    update_memory,
)
from pblab._engines.cpu.native import Native, addresses
from pblab._engines.cpu.native_rule import pointer_of
from pblab._engines.cpu.overlaps import concentration, order_parameters
from pblab._engines.cpu.packed import choose, input_on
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
from pblab._sources.drift import drift_step
from pblab._sources.stream import Stream, example_at

_ROWS = 4  # that each learner takes in turn, so that its weights come from the nearest cache three times in four
_ROWS_IN_PLACE = 64  # these need no room in the cache, and looking ahead is then a small part of the work


@inlined
def _field_and_Q(student: Weights, rows: Rows, k: int, in_place: bool) -> tuple[float, float]:
    """For row k. In a matrix, a quarter of each of the next four is fetched too: four streams come faster than one."""
    row = array_at(rows.starts[k], student, student.size)
    quarter = student.size // AHEAD
    fields = squares = filled(student, 0)
    for vector in range(student.size // lanes(row)):
        i = vector * lanes(row)
        for n in range(AHEAD if in_place else 0):
            prefetch(array_at(rows.starts[k + AHEAD - n], student, 0), n * quarter + i // AHEAD)
        weights = load(student, i)
        fields = add_product(fields, weights, load(row, i))
        squares = add_product(squares, weights, weights)
    return total(fields), total(squares)


@inlined
def _parameters(
    settings: Settings, vector: Weights, teacher: Weights, mean_input: Weights
) -> tuple[float, float, float, float]:
    """Q, R, S and the length across the teacher. Without a teacher there are only Q and S."""
    if settings.has_teacher:
        found: tuple[float, float, float, float] = order_parameters(vector, teacher, settings.bias)
        return found
    Q, S, _, _ = order_parameters(vector, mean_input, 0.0)
    return Q, math.nan, S, math.nan


@inlined
def _fetch_share(rows: Rows, count: int, share: int, shares: int, N: int) -> None:
    """Asks for one learner's share of the matrix's rows that follow these."""
    lines = (N + 15) // 8
    for k in range(count, count + AHEAD):
        for line in range(lines * share // shares, lines * (share + 1) // shares):
            prefetch(array_at(rows.starts[k], rows.labels, 0), 8 * line)


@inlined
def _add_input(N: int, student: Weights, row: Weights, row_end: Weights, step: float, shrink: float) -> float:
    """Returns the new Q. The last vector of the input comes from `row_end`, which is filled up with zeros."""
    steps = filled(row, step)
    shrinks = filled(row, shrink)
    squares = filled(row, 0)
    for vector in range(student.size // lanes(row)):
        i = vector * lanes(row)
        xi = load(row if i + lanes(row) <= N else row_end, i)
        new = add_product(shrinks * load(student, i), steps, xi)
        store(student, i, new)
        squares = add_product(squares, new, new)
    Q: float = total(squares)
    return Q


@inlined
def _learn(
    settings: Settings,
    learner: Learner,
    teacher: Weights,
    mean_input: Weights,
    rows: Rows,
    in_place: bool,
    first: int,
    begin: int,
    count: int,
) -> None:
    """From `count` rows, of which the first is example `begin`. The slice began at `first`."""
    like = mean_input
    used = (settings.N + lanes(like) - 1) // lanes(like) * lanes(like)
    student = array_at(learner.student, like, used)
    values = doubles_at(learner.values)
    for k in range(count):
        T = rows.labels[k]
        example = begin + k
        u, Q = _field_and_Q(student, rows, k, in_place)
        if learner.reads_geometry:
            offer_geometry(learner, *_parameters(settings, student, teacher, mean_input))
        F = modulation(settings, learner, math.sqrt(Q), u, T, example)
        eta = eta_of(learner, example - first)
        if learner.update_weights:
            offer_example(settings, learner, T, F, eta, example)
            values[SHRINK] = 1 - eta * learner.decay
            vectors = (doubles_at(learner.student), doubles_at(rows.starts[k]), doubles_at(learner.vectors))
            Q = call(learner.update_weights, (values, *vectors, settings.N, rows.width))
        elif F != 0 or learner.decay:
            row = array_at(rows.starts[k], like, rows.width)
            row_end = array_at(address_of(rows, k), like, used)
            Q = _add_input(settings.N, student, row, row_end, eta / settings.N * T * F, 1 - eta * learner.decay)
        update_memory(settings, learner, T, F, eta, example)
        if not is_sound(settings, Q):
            learner.failed_at = example + 1
            break


@inlined
def _record(settings: Settings, learner: Learner, teacher: Weights, mean_input: Weights, rows: Rows, stop: int) -> None:
    """A measured vector is made in the room of the first row."""
    address = learner.student
    if learner.measured_weights:
        address = address_of(rows, 0)
        vectors = (doubles_at(learner.student), doubles_at(address), doubles_at(learner.vectors))
        call(learner.measured_weights, (doubles_at(learner.values), *vectors, settings.N, rows.width))
    measured = array_at(address, mean_input, rows.width)
    Q, R, S, across = _parameters(settings, measured, teacher, mean_input)
    record(learner, stop, Q, R, S, across)
    if learner.may_concentrate:
        record_concentration(learner, stop, concentration(measured, teacher, Q, R))
    keep_snapshot(settings, learner, stop, measured)


@inlined
def _unpack_rows(N: int, rows: Rows, start: int, count: int) -> None:
    """The page's examples from this place on."""
    for k in range(count):
        unpack(input_on(rows.page, start + k), N, array_at(address_of(rows, k), rows.entries, rows.width))
        rows.labels[k] = rows.page.labels[start + k]


@apart
def _drift(
    settings: Settings, stream: Stream, run: int, step: int, lambda2: float, teacher: Weights, rows: Rows
) -> None:
    prefer_wide_vectors()
    draw_normals(stream.drift_key, run, step, settings.N, rows)
    B = BB = g = gg = gB = 0.0
    for i in range(settings.N):
        weight = np.float64(teacher[i])
        random = np.float64(rows.normals[i])
        B = accumulate(B, weight)
        BB = accumulate(BB, weight * weight)
        g = accumulate(g, random)
        gg = accumulate(gg, random * random)
        gB = accumulate(gB, random * weight)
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
    N = matrix.shape[1]
    begin = np.int64(matrix.ctypes.data)
    for k in range(count + AHEAD):
        index = example_at(stream, run, first + k)
        rows.starts[k] = begin + 8 * N * index
        if k < count:
            rows.labels[k] = signs[index]
    for k in range(count):
        source = array_at(rows.starts[k], matrix, N)
        row = array_at(address_of(rows, k), rows.entries, N)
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
    mean_input: Weights,
    matrix: Floats,
    signs: Floats,
) -> None:
    alone = table.shape[1] == 1
    from_matrix = signs.size > 0
    drifts = settings.drift.sine != 0
    in_place = from_matrix and alone and mean_input.itemsize == matrix.itemsize
    # Inputs ±1 that a fixed teacher labels are drawn and labelled a page at a time, as in the packed loop.
    paged = not (from_matrix or settings.gaussian or drifts)
    if drifts or (alone and not from_matrix):
        most = 1
    elif in_place:
        most = _ROWS_IN_PLACE
    else:
        most = _ROWS
    rows = rows_for(settings.N, mean_input, most)
    room = room_for(1, rows.width)

    for place in range(runs.size):
        teacher = teachers[place]
        run = runs[place]
        learners = table[place]
        sketch = first_sketch(room[0], teacher if paged else teacher[:0])
        labeller = Labeller(teacher, teacher.astype(np.float64).sum(), sketch, settings.tie)
        example = page_first = page_end = first
        for stop in range(stops.size):
            while example < stops[stop]:
                count = min(rows.labels.size, stops[stop] - example)
                if from_matrix:
                    _fetch_rows(stream, run, example, count, matrix, signs, rows, in_place)
                elif paged:
                    if example == page_end:
                        page_first = example
                        page_end = fill_page(stream, run, example, stops[-1], rows.page, labeller)
                    count = min(count, page_end - example)
                    _unpack_rows(settings.N, rows, example - page_first, count)
                else:
                    choose(stream, run, example, count, rows.page)
                    draw_rows(settings, stream, run, count, labellers[place], rows)
                for k, learner in enumerate(learners):
                    if from_matrix and not in_place:
                        _fetch_share(rows, count, k, len(learners), settings.N)
                    if learner.failed_at == ALIVE:
                        _learn(settings, learner, teacher, mean_input, rows, in_place, first, example, count)
                if drifts:
                    _drift(settings, stream, run, example, doubles_at(learners[0].values)[LAMBDA2], teacher, rows)
                example += count
            for learner in learners:
                _record(settings, learner, teacher, mean_input, rows, stop)


def _no_matrix() -> tuple[Floats, Floats]:
    """Read-only as that of data is, so that one compiled loop serves both."""
    inputs = np.zeros((0, 0))
    labels = np.zeros(0)
    inputs.flags.writeable = labels.flags.writeable = False
    return inputs, labels


class Dense(Native):
    name = "fused"
    support = Support.of(
        *("bias", "noise", "inputs=gaussian", "training_set", "drift", "teacher"),
        *("data", "order=random", "order=shuffled", "order=given"),
        *("schedule", "weight_decay", "student", "several students", "dtype=float64", "dtype=float32"),
        *("t", "omega", "theta", "lambda1", "lambda2", "memory", "memory per weight"),
        *("update_memory", "update_weights", "measured_weights"),
        limit="it runs compiled code on the CPU",
    )
    work_per_weight = 8

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        source = batch.setup.source
        vectors = batch.setup.rule.vectors
        N = source.N
        teachers, students = batch.weights(MAX_LANES)
        runs, width = students.shape
        self.arrays["student"] = students[:, :N]

        self._vectors = aligned((runs, len(vectors), width), batch.real)
        self.learners["vectors"] = addresses(self._vectors)
        for k, memory in enumerate(vectors):
            self._vectors[:, k] = memory.initial
            self.arrays[memory.record] = self._vectors[:, k, :N]

        self._teachers = np.zeros((runs, 0), batch.real) if teachers is None else teachers
        self._labellers = self._teachers
        if source.has_teacher:
            self.arrays["teacher"] = self._teachers[:, :N]
        if source.drift and source.size:
            self._labellers = self._teachers.copy()
            self.arrays["first_teacher"] = self._labellers[:, :N]

        mean_input = aligned((width,), batch.real)
        mean_input[:N] = source.mean_input()
        shared = (mean_input, *(source.matrix or _no_matrix()))
        self.use(_loop, students, self._teachers, self._labellers, shared=shared)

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

    def errors(self, vectors: NDArray[Any]) -> dict[str, Floats]:
        source = self.batch.setup.source
        if source.matrix:
            return source.errors(vectors[..., : source.N])
        return training_errors(self, self._labellers, vectors)
