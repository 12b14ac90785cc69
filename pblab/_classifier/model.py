"""What a fitted classifier holds, and how it takes a batch: in blocks, and whole or not at all."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pblab._classifier.batches import BLOCK_NUMBERS, Matrix, bad_cell, blocks, dense_rows, is_read_in_place
from pblab._classifier.calibration import probabilities
from pblab._classifier.compiled_units import CompiledUnits
from pblab._classifier.units import SUPPORT, TorchUnits, Units, answers, for_each_class
from pblab._classifier.visits import Visits
from pblab._compiler.calling import RuleError, default_modes
from pblab._core.support import Unsupported
from pblab._core.validation import Floats, Integers, require_memory, warn
from pblab._engines.choice import announce_fallback
from pblab._engines.cpu.matrices import memory_rows
from pblab._rule.rule import Rule
from pblab._rule.schedule import Schedule
from pblab._rule.trained import trained_on
from pblab._rule.validated import ValidatedRule
from pblab._sources.stream import Purpose
from pblab._sources.weights import directions

MAX_WEIGHTS = 2**25  # inputs × students. Every row passes over all of them, which then takes a tenth of a second
_BLOCK_WORK = 2**25  # weights × rows between two looks for Ctrl-C
_MOST_ROWS = 4096  # in a block, however few its inputs
_MOST_FIELDS = 2**18  # rows × classes in a block of answers
_MOST_UNCOMPILED_ROWS = 256
_TRIAL_ROWS = 200
_TRIAL_N = 8


class Model:
    """Students at 0, and the rule's memory at its start.

    Attributes:
        rule: As it was given, for storing.
        unit: The number by which the rows are divided. It is 1, unless the rule was trained on scaled data.
        names: Those of the inputs, if they have any.
    """

    def __init__(
        self, rule: Rule, checked: ValidatedRule, classes: int, inputs: int, intercept: bool, names: Any
    ) -> None:
        try:
            SUPPORT.require(checked.needs())
        except Unsupported as reason:
            raise RuleError(f"{checked.name} cannot be a classifier: {reason}.") from None
        students = classes if classes > 2 else 1
        N = inputs + intercept
        _require_room(checked, students, N)
        self.rule = rule
        self.names = names
        self._training = trained_on(rule) or {"units": [1.0], "Q": None}
        self.unit: float = self._training["units"][0] if len(self._training["units"]) == 1 else 1.0
        self.students: Units
        try:
            self.students = CompiledUnits(checked, students, N, intercept)
            most_rows = _MOST_ROWS
        except Unsupported as reason:
            announce_fallback(reason)
            self.students = TorchUnits(checked, students, N, intercept)
            most_rows = _MOST_UNCOMPILED_ROWS
        self._rows_in_place = max(
            min(_BLOCK_WORK // (students * N * (1 + N * len(checked.matrices) // 8)), most_rows), 1
        )
        self._rows_converted = max(min(BLOCK_NUMBERS // N, self._rows_in_place), 1)
        self._before = np.empty_like(self.students.state)

    def start(self, seed: int) -> None:
        """Students that do not stay at 0 start as the runs of `simulate` do."""
        students = self.students
        if len(self._training["units"]) > 1:
            warn(
                f"{students.rule.name} was trained on several data sets, each scaled to a mean square of 1. "
                "The classifier takes X as it is, so scale that likewise."
            )
        if Q := self._first_Q():
            runs = np.arange(len(students.student))
            students.student[:, : students.N] = math.sqrt(Q) * directions(Purpose.START, seed, runs, students.N)

    def _first_Q(self) -> float:
        """That of the rule's training on data. Otherwise 0, or 1 if the rule cannot leave 0."""
        rule = self.students.rule
        kind = type(self.students)
        if self._training["Q"] is not None:
            return float(self._training["Q"])
        if _moves(kind, rule, 0.0):
            return 0.0
        if not _moves(kind, rule, 1.0):
            warn(f"{rule.name} took no finite step on {_TRIAL_ROWS} random rows, and may learn nothing.")
        return 1.0

    def learn(self, matrix: Matrix, classes: Integers, visits: Visits, eta: Schedule, weight_decay: float) -> None:
        """An error undoes all the visits, and Ctrl-C keeps their whole blocks."""
        students = self.students
        self._before[...] = students.state
        is_whole = True
        in_place = self.unit == 1 and is_read_in_place(matrix)
        try:
            for block in blocks(visits.steps, self.block_size(in_place)):
                rows, shares, news = visits.at(block)
                etas = self._etas(eta, rows.size) * shares
                if in_place:
                    is_whole = students.learn(matrix, rows, classes[rows], etas, news, weight_decay)
                else:
                    converted = self.scaled_rows(matrix, rows)
                    is_whole = students.learn(converted, np.arange(rows.size), classes[rows], etas, news, weight_decay)
                if not (is_whole and students.is_sound):
                    raise bad_cell(matrix, rows, self.names) or self._diverged()
        except BaseException as error:
            if isinstance(error, Exception) or not (is_whole and students.is_sound):
                students.state[...] = self._before
            raise

    def snapshot(self) -> "Snapshot":
        students = self.students
        error = (students.mistakes + 1) / (students.seen + 2)
        return Snapshot(self, students.measured(), students.calibration.copy(), error)

    def block_size(self, in_place: bool) -> int:
        return self._rows_in_place if in_place else self._rows_converted

    def scaled_rows(self, matrix: Matrix, rows: Integers | slice) -> Floats:
        block = dense_rows(matrix, rows)
        return block if self.unit == 1 else block / self.unit

    def _etas(self, eta: Schedule, count: int) -> Floats:
        seen = self.students.seen
        if not eta.function:
            return np.array([eta.label])
        with default_modes():
            return eta.for_examples(seen, seen + count, self.students.N)

    def _diverged(self) -> ValueError:
        rule = self.students.rule
        scaling = "" if rule.transforms else " If the inputs are large, scale them, or add +robust."
        return ValueError(
            f"{rule.name} diverges on this batch: its weights or its memory leave the range of float64. "
            f"Nothing of the batch was learned. Lower eta or weight_decay.{scaling}"
        )


class Snapshot(NamedTuple):
    """A model's answers as they were at one moment, however it goes on learning."""

    model: Model
    measured: Floats
    calibration: Floats
    error: float

    def fields(self, matrix: Matrix) -> Floats:
        """As [rows, students]."""
        return _joined(self._blocks_of_fields(matrix), matrix.shape[0])

    def answers(self, matrix: Matrix) -> Integers:
        return _joined(map(answers, self._blocks_of_fields(matrix)), matrix.shape[0])

    def probabilities(self, matrix: Matrix) -> Floats:
        parts = (
            probabilities(self.calibration, for_each_class(fields), answers(fields), self.error)
            for fields in self._blocks_of_fields(matrix)
        )
        return _joined(parts, matrix.shape[0])

    def _blocks_of_fields(self, matrix: Matrix) -> Iterator[Floats]:
        model = self.model
        size = min(model.block_size(is_read_in_place(matrix)), max(_MOST_FIELDS // len(self.measured), 1))
        for block in blocks(matrix.shape[0], size):
            fields = model.students.fields(self.measured, model.scaled_rows(matrix, block))
            if fields is None:
                cause = bad_cell(matrix, np.arange(block.start, block.stop), model.names)
                raise cause or ValueError("The fields leave the range of float64. Scale the inputs, and fit again.")
            yield fields


def _joined(parts: Iterator[NDArray[Any]], rows: int) -> NDArray[Any]:
    """Without holding them twice."""
    first = next(parts)
    if len(first) == rows:
        return first
    whole = np.empty((rows, *first.shape[1:]), first.dtype)
    for place, part in zip(blocks(rows, len(first)), itertools.chain([first], parts), strict=True):
        whole[place] = part
    return whole


def _require_room(rule: ValidatedRule, students: int, N: int) -> None:
    size = f"{N:,} inputs" + (f" × {students:,} classes" if students > 1 else "")
    if students * N > MAX_WEIGHTS:
        raise ValueError(f"A classifier of {size} has more than {MAX_WEIGHTS:,} weights. Use fewer inputs or classes.")
    state = students * (1 + memory_rows(rule, N)) + len(rule.shared_vectors)
    require_memory(8.0 * N * (2 * state + 2 * students), f"A classifier of {size}", "Use fewer inputs or classes.")


@functools.lru_cache(32)
def _moves(kind: Callable[..., Units], rule: ValidatedRule, length: float) -> bool:
    """Whether the rule takes a student of this length anywhere, on random rows with random labels."""
    generator = np.random.default_rng(0)
    trial = kind(rule, 1, _TRIAL_N, False)
    trial.student[0, :_TRIAL_N] = length / _TRIAL_N**0.5
    before = trial.student.copy()
    inputs = generator.normal(size=(_TRIAL_ROWS, _TRIAL_N))
    trial.learn(inputs, np.arange(_TRIAL_ROWS), generator.integers(2, size=_TRIAL_ROWS), np.ones(1), np.ones(1), 0.0)
    # From 0 a rule may divide by J. From elsewhere, diverging is reported when it happens.
    return not np.array_equal(trial.student, before) and (trial.is_sound or length > 0)
