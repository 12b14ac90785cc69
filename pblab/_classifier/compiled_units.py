"""The classifier's units on the dense loop's table. After each row it reads their answers, and calibrates."""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from pblab._classifier import calibration
from pblab._classifier.units import FAILED, MISTAKES, SEEN, Units
from pblab._compiler.for_numba import SLOTS
from pblab._core.validation import Floats, Integers
from pblab._engines.base import ALIVE
from pblab._engines.batch import addresses, aligned, padded_width
from pblab._engines.cpu.cache import compiled
from pblab._engines.cpu.dense import measured_vectors, share_first_transform
from pblab._engines.cpu.dense_rows import learn_rows
from pblab._engines.cpu.loops import Learner, Settings, inlined, settings_for_rows
from pblab._engines.cpu.matrices import catch_up_all
from pblab._engines.cpu.native import first_learners
from pblab._engines.cpu.native_rule import first_values
from pblab._engines.cpu.products import fill_products
from pblab._engines.cpu.rows import COPIED, Rows, fetch_rows, rows_for
from pblab._engines.cpu.vectors import prefer_wide_vectors
from pblab._rule.validated import ValidatedRule

for _function in (calibration.beta_of, calibration.doubt_of, calibration.calibrate):
    inlined(_function)


def _learn(
    settings: Settings,
    units: Learner,
    counts: Floats,
    calibrated: Floats,
    fields: Floats,
    room: Rows,
    matrix: Floats,
    rows: Integers,
    classes: Integers,
    etas: Floats,
    news: Floats,
    weight_decay: float,
) -> bool:
    prefer_wide_vectors()
    first = int(counts[SEEN])
    for unit in units:
        unit.failed_at = ALIVE
        unit.decay = weight_decay / settings.N
        unit.etas = etas.ctypes.data
        unit.eta_stride = etas.size > 1
    for step in range(rows.size):
        fetch_rows(matrix, rows, step, 1, room)
        room.labels[0] = classes[step]
        learn_rows(settings, units, room.entries, room.entries, room, first, first + step, 1)
        for unit in units:
            fields[unit.own_class] = unit.answer
            counts[FAILED] += unit.failed_at != ALIVE
        if not math.isfinite(fields[-1]) and not np.isfinite(room.entries).all():
            return False
        if counts[FAILED]:
            break
        calibration.calibrate(calibrated, fields, classes[step], news[min(step, news.size - 1)])
        answer = fields.argmax() if len(units) > 1 else int(fields[1] >= 0)
        counts[MISTAKES] += answer != classes[step]
        counts[SEEN] += 1
    for unit in units:
        catch_up_all(unit, room.entries, settings.N)
    return True


def _are_finite(numbers: Floats) -> bool:
    prefer_wide_vectors()
    found = 0
    for number in numbers:
        found += number - number != 0
    return found == 0


def _without_dispatch(loop: Callable[..., Any], arguments: tuple[Any, ...]) -> Callable[..., Any]:
    """Finding the types of the arguments would take longer than learning a row. So they must be as these are."""
    function: Callable[..., Any] = compiled(loop, arguments).get_overload(tuple(map(numba.typeof, arguments)))
    return function


class CompiledUnits(Units):
    """It raises `Unsupported` for a rule that does not compile."""

    def __init__(self, rule: ValidatedRule, students: int, N: int, intercept: bool) -> None:
        row = first_values(rule)
        row[SLOTS.index("N")] = N
        super().__init__(rule, students, N, intercept, padded_width(N), row, len(SLOTS))
        self._rooms = aligned((2, 1, padded_width(N)), np.float64)
        self._settings = settings_for_rows(N, rule.dtype)
        self._table = self._first_table()
        room = rows_for(self._empty_row(), 1, COPIED)
        room.entries[...] = self._empty_row()
        self._to_learn = (self._settings, self._table, self.counts, self.calibration, np.zeros(max(students, 2)), room)

        indices = np.zeros(0, np.int64)
        given = (np.zeros((0, 0)), indices, indices, np.zeros(1), np.zeros(1), 0.0)
        self._learn = _without_dispatch(_learn, (*self._to_learn, *given))
        cube = np.zeros((0, 0, 0))
        self.are_finite = _without_dispatch(_are_finite, (self.state,))
        self._measure = _without_dispatch(measured_vectors, (self._settings, self._table, self.student))
        self._fields = _without_dispatch(fill_products, (cube, cube, self._empty_row(), cube))

    def learn(
        self, matrix: Floats, rows: Integers, classes: Integers, etas: Floats, news: Floats, weight_decay: float
    ) -> bool:
        return bool(self._learn(*self._to_learn, matrix, rows, classes, etas, news, weight_decay))

    def measured(self) -> Floats:
        measured = np.empty_like(self.student)
        self._measure(self._settings, self._table, measured)
        return measured

    def fields(self, measured: Floats, matrix: Floats) -> Floats | None:
        fields = np.empty((len(matrix), len(measured)))
        self._fields(measured[None], matrix[None], self._empty_row(), fields[None])  # each thread needs its own room
        return fields if self.are_finite(fields.ravel()) else None

    def _empty_row(self) -> Floats:
        row = np.zeros(self.student.shape[1])
        row[self.N - 1] = self.intercept
        return row

    def _first_table(self) -> Learner:
        units = first_learners(self.rule, self.values[None])
        units["student"] = units["seen_student"] = addresses(self.student)
        units["vectors"] = addresses(self.vectors)
        units["shared"] = self.shared.ctypes.data
        units["against_the_rest"] = True
        units["own_class"] = self.classes
        share_first_transform(units, *self._rooms)
        return units[0]
