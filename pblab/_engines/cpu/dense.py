"""The `fused` engine on the CPU for inputs as rows of reals: data, Gaussian inputs, a drift, or a rule's own update."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pblab._compiler.for_numba import SLOTS
from pblab._core.support import Support
from pblab._core.validation import Arrays, Floats, Integers
from pblab._engines.base import ALIVE
from pblab._engines.batch import Batch, Weights, aligned
from pblab._engines.cpu.counting import training_errors
from pblab._engines.cpu.dense_inputs import (
    AHEAD,
    Rows,
    address_of,
    draw_normals,
    draw_rows,
    rows_for,
    unpack,
)
from pblab._engines.cpu.dense_step import call_on_vectors, field_and_Q, learn_row, measured_field, transform, used_width
from pblab._engines.cpu.loops import (
    LAMBDA2,
    Learner,
    Settings,
    apart,
    array_at,
    count_mistake,
    doubles_at,
    eta_of,
    inlined,
    keep_snapshot,
    offer_geometry,
    record,
)
from pblab._engines.cpu.native import Native, addresses
from pblab._engines.cpu.native_rule import pointer_of
from pblab._engines.cpu.overlaps import order_parameters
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
    total,
)
from pblab._rule.stepping import Memory
from pblab._sources.drift import drift_step
from pblab._sources.stream import Stream, example_at

_ROWS = 4  # that each learner takes in turn, so that its weights come from the nearest cache three times in four
_ROWS_IN_PLACE = 64  # these need no room in the cache, and looking ahead is then a small part of the work


@inlined
def _field_and_Q_in_place(student: Weights, rows: Rows, k: int) -> tuple[float, float]:
    """For row k of a matrix. A quarter of each of the next four is fetched too: four streams come faster than one."""
    row = array_at(rows.starts[k], student, student.size)
    quarter = student.size // AHEAD
    fields = squares = filled(student, 0)
    for vector in range(student.size // lanes(row)):
        i = vector * lanes(row)
        for n in range(AHEAD):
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
    if settings.is_drawn:
        found: tuple[float, float, float, float] = order_parameters(vector, teacher, settings.bias)
        return found
    Q, S, _, _ = order_parameters(vector, mean_input, 0.0)
    if settings.has_teacher:
        _, R, _, across = order_parameters(vector, teacher, 0.0)
        return Q, R, S, across
    return Q, math.nan, S, math.nan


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
    mean_input: Weights,
    rows: Rows,
    in_place: bool,
    first: int,
    begin: int,
    count: int,
) -> None:
    """From `count` rows, of which the first is example `begin`. The slice began at `first`."""
    student = array_at(learner.student, mean_input, used_width(settings, mean_input))
    for k in range(count):
        row = rows.starts[k]
        T = rows.labels[k]
        u, Q = _field_and_Q_in_place(student, rows, k) if in_place else field_and_Q(student, row)
        count_mistake(learner, measured_field(settings, learner, row, rows.width) if learner.measured_field else u, T)
        if learner.reads_geometry:
            offer_geometry(learner, *_parameters(settings, student, teacher, mean_input))
        eta = eta_of(learner, begin + k - first)
        learn_row(settings, learner, mean_input, row, address_of(rows, k), u, Q, T, eta, begin + k)
        if learner.failed_at != ALIVE:
            break


@apart
def _learn_transformed(
    settings: Settings, learners: Learner, like: Weights, rows: Rows, first: int, begin: int, count: int
) -> None:
    """`_learn` for all that have a transform. They keep in step, since they may share its memory."""
    for k in range(count):
        T = rows.labels[k]
        for learner in learners:
            if learner.transformed and learner.failed_at == ALIVE:
                count_mistake(learner, measured_field(settings, learner, rows.starts[k], rows.width), T)
        transform(settings, learners, rows.starts[k], begin + k, rows.width)
        for learner in learners:
            if learner.transformed and learner.failed_at == ALIVE:
                row = learner.transformed
                u, Q = field_and_Q(array_at(learner.student, like, used_width(settings, like)), row)
                learn_row(settings, learner, like, row, row, u, Q, T, eta_of(learner, begin + k - first), begin + k)


@inlined
def _record(settings: Settings, learner: Learner, teacher: Weights, mean_input: Weights, rows: Rows, stop: int) -> None:
    """A measured vector is made in the room of the first row."""
    address = learner.student
    if learner.measured_weights:
        address = address_of(rows, 0)
        call_on_vectors(learner.measured_weights, settings, learner, learner.student, address, rows.width)
    measured = array_at(address, mean_input, rows.width)
    Q, R, S, across = _parameters(settings, measured, teacher, mean_input)
    record(learner, stop, Q, R, S, across)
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
    transforms = (table[0].transformed != 0).any()
    in_place = from_matrix and alone and not transforms and mean_input.itemsize == matrix.itemsize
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
                    if learner.failed_at == ALIVE and not learner.transformed:
                        _learn(settings, learner, teacher, mean_input, rows, in_place, first, example, count)
                if transforms:
                    _learn_transformed(settings, learners, mean_input, rows, first, example, count)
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
        *("transform_input", "update_memory", "update_weights", "measured_weights"),
        limit="it runs compiled code on the CPU",
    )
    work_per_weight = 8

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        source = batch.setup.source
        rule = batch.setup.rule
        N = source.N
        teachers, students = batch.weights(MAX_LANES)
        runs, width = students.shape
        self.arrays["student"] = students[:, :N]

        self._vectors = self._memory_per_weight(rule.own_vectors, width)
        self._transforms_vectors = self._memory_per_weight(rule.shared_vectors, width)
        self.learners["vectors"] = addresses(self._vectors)
        self.learners["shared"] = addresses(self._transforms_vectors)
        if rule.transforms:
            self._transformed = aligned((runs, width), batch.real)
            self.learners["transformed"] = addresses(self._transformed)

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
        for arrays in zip(self.values, self.students, measured, self._vectors, self._transforms_vectors, strict=True):
            self.methods["measured_weights"].ctypes(*map(pointer_of, arrays), self.settings.N, measured.shape[1])
        return self.arrays | {"measured": measured[:, : self.settings.N]}

    @classmethod
    def table_of(cls, engines: Sequence[Self]) -> NDArray[Any]:
        table = super().table_of(engines)
        for k, engine in enumerate(engines):
            leader = next((other for other in engines[:k] if engine._has_the_transform_of(other)), None)
            if leader:
                table["transform_input"][:, k] = 0
                table["leaders_values"][:, k] = leader.learners["values"]
                for name in ("shared", "transformed"):
                    table[name][:, k] = leader.learners[name]
        return table

    @classmethod
    def follow_leaders(cls, engines: Sequence[Self], table: NDArray[Any]) -> None:
        by_values = {engine.learners["values"][0]: engine for engine in engines}
        for engine, learner in zip(engines[1:], table[0, 1:], strict=True):
            if engine.settings.drift.sine:
                engine._teachers[...] = engines[0]._teachers
            if leader := by_values.get(learner["leaders_values"]):
                engine._transforms_vectors[...] = leader._transforms_vectors

    def errors(self, vectors: NDArray[Any]) -> dict[str, Floats]:
        source = self.batch.setup.source
        if source.entries:
            return {"E_t": training_errors(self.batch, self._labellers, vectors)}
        return source.errors(vectors[..., : source.N])

    def _memory_per_weight(self, vectors: Sequence[Memory], width: int) -> Weights:
        rows = aligned((len(self.learners), len(vectors), width), self.batch.real)
        for k, memory in enumerate(vectors):
            rows[:, k] = memory.initial
            self.arrays[memory.record] = rows[:, k, : self.settings.N]
        return rows

    def _has_the_transform_of(self, other: Self) -> bool:
        """With the same memory, to the bit: one of the two may have begun on another engine."""
        rule = self.batch.setup.rule
        if not rule.transforms or rule.compiled_transform != other.batch.setup.rule.compiled_transform:
            return False
        numbers = np.s_[:, len(SLOTS) : len(SLOTS) + len(rule.shared_numbers)]
        same_numbers = np.array_equal(self.values[numbers], other.values[numbers])
        return same_numbers and np.array_equal(self._transforms_vectors, other._transforms_vectors)
