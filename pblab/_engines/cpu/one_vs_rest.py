"""One class against the rest on the dense loop's step. Its loops only fetch the rows, and pick the answer."""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from pblab._compiler.for_numba import SLOTS
from pblab._core.validation import Floats, Integers
from pblab._engines import calibration
from pblab._engines.base import ALIVE
from pblab._engines.batch import aligned
from pblab._engines.cpu.cache import compiled
from pblab._engines.cpu.dense_step import (
    call_on_vectors,
    field_and_Q,
    learn_row,
    measured_field,
    transform,
    two_fields_and_Q,
    used_width,
)
from pblab._engines.cpu.loops import Learner, Settings, array_at, inlined, settings_for_rows
from pblab._engines.cpu.native import addresses, first_learners
from pblab._engines.cpu.native_rule import first_values
from pblab._engines.cpu.overlaps import dot
from pblab._engines.cpu.vectors import MAX_LANES, accumulate, prefer_wide_vectors, prefetch
from pblab._engines.one_vs_rest import FAILED, MISTAKES, SEEN, OneVsRest
from pblab._rule.validated import ValidatedRule

_NUMBERS = len(SLOTS)  # where a learner's values have its memory
_LINE = 8  # numbers in a cache line

for _function in (calibration.beta_of, calibration.doubt_of, calibration.calibrate):
    inlined(_function)


@inlined
def _copy_if_finite(source: Floats, row: Floats) -> bool:
    zero = 0.0
    for i in range(source.size):
        row[i] = source[i]
        zero = accumulate(zero, 0.0 * source[i])
    return zero == 0


@inlined
def _prefetch_part(row: Floats, part: int, parts: int) -> None:
    """The processor would wait for a whole row at once, so each stage of a step asks for a part of the next."""
    lines = (row.size + _LINE - 1) // _LINE
    for line in range(lines * part // parts, lines * (part + 1) // parts):
        prefetch(row, line * _LINE)


@inlined
def _learn_row(
    settings: Settings,
    learners: Learner,
    row: Floats,
    measured_input: int,
    ahead: Floats,
    label: int,
    eta: float,
    example: int,
    fields: Floats,
) -> int:
    """Returns the class that `one_vs_rest.answers` would have given before, and leaves each class's field then."""
    raw = np.int64(row.ctypes.data)
    first = learners[0]
    parts = 2 + 2 * len(learners)
    is_shared = first.measured_input != 0 and len(learners) > 1
    _prefetch_part(ahead, 0, parts)
    if is_shared:
        call_on_vectors(first.measured_input, settings, first, measured_input, raw, row.size)
    elif first.measured_field:
        for learner in learners:
            learner.u = measured_field(settings, learner, raw, row.size)
    _prefetch_part(ahead, 1, parts)
    transform(settings, learners, raw, example, row.size)

    given = first.transformed if first.transformed else raw
    answer = 0
    largest = -math.inf
    for k, learner in enumerate(learners):
        student = array_at(learner.student, row, used_width(settings, row))
        _prefetch_part(ahead, 2 + 2 * k, parts)
        if is_shared:
            u, field, Q = two_fields_and_Q(student, given, measured_input)
        else:
            u, Q = field_and_Q(student, given)
            field = learner.u if learner.measured_field else u
        own = k if len(learners) > 1 else 1
        fields[own] = field
        if field > largest:
            answer = k
            largest = field
        _prefetch_part(ahead, 3 + 2 * k, parts)
        T = 1.0 if label == own else -1.0
        learn_row(settings, learner, row, given, given, u, Q, T, eta, example)
    return answer if len(learners) > 1 else int(largest >= 0)


def _learn(
    settings: Settings,
    learners: Learner,
    values: Floats,
    numbers: Floats,
    counts: Floats,
    calibrated: Floats,
    fields: Floats,
    row: Floats,
    measured_input: int,
    matrix: Floats,
    rows: Integers,
    classes: Integers,
    etas: Floats,
    news: Floats,
    weight_decay: float,
) -> bool:
    prefer_wide_vectors()
    for k, learner in enumerate(learners):
        learner.failed_at = ALIVE
        learner.decay = weight_decay / settings.N
        for place in range(numbers.shape[1]):
            values[k, _NUMBERS + place] = numbers[k, place]

    for step in range(rows.size):
        if not _copy_if_finite(matrix[rows[step]], row):
            return False
        ahead = matrix[rows[min(step + 1, rows.size - 1)]]
        eta = etas[min(step, etas.size - 1)]
        answer = _learn_row(
            settings, learners, row, measured_input, ahead, classes[step], eta, int(counts[SEEN]), fields
        )
        calibration.calibrate(calibrated, fields, classes[step], news[min(step, news.size - 1)])
        counts[MISTAKES] += answer != classes[step]
        counts[SEEN] += 1
        for learner in learners:
            if learner.failed_at != ALIVE:
                counts[FAILED] = 1
                return True

    for k in range(len(learners)):
        for place in range(numbers.shape[1]):
            numbers[k, place] = values[k, _NUMBERS + place]
    return True


def _measure(settings: Settings, learners: Learner, values: Floats, numbers: Floats, measured: Floats) -> bool:
    """Into copies of the students."""
    prefer_wide_vectors()
    for k, learner in enumerate(learners):
        if learner.measured_weights:
            for place in range(numbers.shape[1]):
                values[k, _NUMBERS + place] = numbers[k, place]
            target = np.int64(measured.ctypes.data) + k * measured.strides[0]
            call_on_vectors(learner.measured_weights, settings, learner, learner.student, target, measured.shape[1])
    return True


def _fields(settings: Settings, measured: Floats, row: Floats, matrix: Floats, fields: Floats) -> bool:
    prefer_wide_vectors()
    for index in range(len(matrix)):
        if not _copy_if_finite(matrix[index], row):
            return False
        for k in range(len(measured)):
            vector = array_at(np.int64(measured.ctypes.data) + k * measured.strides[0], row, used_width(settings, row))
            fields[index, k] = dot(vector, row)
            if not math.isfinite(fields[index, k]):
                return False
    return True


def _without_dispatch(loop: Callable[..., Any], arguments: tuple[Any, ...]) -> Callable[..., bool]:
    """Finding the types of the arguments would take longer than learning a row. So they must be as these are."""
    function: Callable[..., bool] = compiled(loop, arguments).get_overload(tuple(map(numba.typeof, arguments)))
    return function


class CompiledOneVsRest(OneVsRest):
    """It raises `Unsupported` for a rule that does not compile."""

    def __init__(self, rule: ValidatedRule, students: int, N: int, intercept: bool) -> None:
        width = math.ceil(N / MAX_LANES) * MAX_LANES
        super().__init__(rule, students, N, intercept, width)
        self._values = np.tile(first_values(rule), (students, 1))
        self._values[:, SLOTS.index("N")] = N
        self._transformed = aligned((width,), np.float64)
        self._learners = self._table()
        self._settings = settings_for_rows(N, rule.dtype)
        self._common = (self._settings, self._learners, self._values, self.numbers)
        self._measured_input = aligned((width,), np.float64)
        room = (np.zeros(max(students, 2)), self._empty_row(), self._measured_input.ctypes.data)
        self._to_learn = (*self._common, self.counts, self.calibration, *room)

        matrix = np.zeros((0, 0))
        indices = np.zeros(0, np.int64)
        given = (matrix, indices, indices, np.zeros(1), np.zeros(1), 0.0)
        self._learn = _without_dispatch(_learn, (*self._to_learn, *given))
        self._measure = _without_dispatch(_measure, (*self._common, matrix))
        self._fields = _without_dispatch(_fields, (self._settings, matrix, self._empty_row(), matrix, matrix))

    def learn(
        self, matrix: Floats, rows: Integers, classes: Integers, etas: Floats, news: Floats, weight_decay: float
    ) -> bool:
        return self._learn(*self._to_learn, matrix, rows, classes, etas, news, weight_decay)

    def measured(self) -> Floats:
        measured: Floats = aligned(self.student.shape, np.float64)
        measured[...] = self.student
        self._measure(*self._common, measured)
        return measured

    def fields(self, measured: Floats, matrix: Floats) -> Floats | None:
        fields = np.empty((len(matrix), len(measured)))
        return fields if self._fields(self._settings, measured, self._empty_row(), matrix, fields) else None

    def _empty_row(self) -> Floats:
        row: Floats = aligned(self._transformed.shape, np.float64)
        row[self.N - 1] = self.intercept
        return row

    def _table(self) -> Learner:
        learners = first_learners(self.rule, self._values)
        learners["student"] = addresses(self.student)
        learners["vectors"] = addresses(self.vectors)
        learners["shared"] = self.shared.ctypes.data
        if self.rule.transforms:
            learners["transformed"] = self._transformed.ctypes.data
            learners["transform_input"][1:] = 0
            learners["leaders_values"][1:] = learners["values"][0]
        return learners
