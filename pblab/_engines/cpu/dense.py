"""What the `fused` engines on rows of reals share: their units, the units' vectors, and the transforms."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pblab._compiler.for_numba import SLOTS
from pblab._core.support import GIVEN_STUDENTS, SCALAR_RULES, STEPS, VECTOR_RULES
from pblab._core.validation import Arrays
from pblab._engines.batch import Batch, Weights, addresses, aligned
from pblab._engines.cpu.cache import compiled
from pblab._engines.cpu.dense_step import call_on_vectors
from pblab._engines.cpu.loops import Learner, Settings, array_at
from pblab._engines.cpu.matrices import memory_rows, memory_views
from pblab._engines.cpu.measuring import Space
from pblab._engines.cpu.native import Native

LEARNING = (*STEPS, *SCALAR_RULES, *VECTOR_RULES, *GIVEN_STUDENTS)
LIMIT = "it runs compiled code on the CPU"


def share_first_transform(units: NDArray[Any], transformed: Weights, shared_input: Weights | None) -> None:
    """Of units [runs, K] that see each row alike, the first does what need be done once. Each room has a row a run."""
    if units["transform_input"].any():
        units["transformed"] = addresses(transformed)[:, None]
        units["transform_input"][:, 1:] = 0
        units["leaders_values"][:, 1:] = units["values"][:, :1]
    if shared_input is not None and units.shape[1] > 1 and units["measured_input"].any():
        units["shared_input"] = addresses(shared_input)[:, None]
        units["measured_input"][:, 1:] = 0
    else:
        units["measured_input"] = 0


def measured_vectors(settings: Settings, units: Learner, measured: Weights) -> None:
    """Into a row for each unit."""
    for unit, row in zip(units, measured):  # noqa: B905 (Numba has no strict)
        student = array_at(unit.student, row, row.size)
        for i in range(row.size):
            row[i] = student[i]
        if unit.measured_weights:
            call_on_vectors(unit.measured_weights, settings, unit, unit.student, np.int64(row.ctypes.data), row.size)


class Dense(Native):
    """Its `teachers` are [runs, M, width], with the width 0 where there are none."""

    name = "fused"
    work_per_weight = 8

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        setup = batch.setup
        rule = setup.rule
        teachers, students = batch.weights(padded=True)
        runs, width = len(students), students.shape[-1]
        self.arrays["student"] = students[..., : setup.N]
        self.place_students(students.reshape(runs, setup.K, width))
        self.teachers = np.zeros((runs, 1, 0), batch.real)
        if teachers is not None:
            self.teachers = teachers.reshape(runs, setup.M, width)
            self.arrays["teacher"] = teachers[..., : setup.N]
        self.labellers = self.teachers
        self.mean_input = aligned((width,), batch.real)
        self.mean_input[: setup.N] = setup.source.mean_input()

        own = aligned((*students.shape[:-1], memory_rows(rule, setup.N), width), batch.real)
        self._vectors = own.reshape(runs, setup.K, -1, width)
        self._transforms_vectors = aligned((runs, len(rule.shared_vectors), width), batch.real)
        views = memory_views(rule, own, setup.N)
        views |= {each.symbol: self._transforms_vectors[:, k, : setup.N] for k, each in enumerate(rule.shared_vectors)}
        for memory in rule.vectors:
            self.arrays[memory.record] = views[memory.symbol]
            self.arrays[memory.record][...] = memory.first_value(setup.N)
        self.learners["vectors"] = addresses(self._vectors, 2)
        self.learners["shared"] = addresses(self._transforms_vectors)[:, None]
        self._rooms = aligned((2, runs, width if "measured_field" in self.methods else 0), batch.real)
        share_first_transform(self.learners, self._rooms[0], self._rooms[1] if setup.batch_size == 1 else None)
        if setup.batch_size > 1:
            measures = "measured_weights" in self.methods
            self._seen = aligned((1 + measures, *self.students.shape), batch.real)
            for name, vectors in zip(("seen_student", "seen_measured"), self._seen, strict=False):
                self.learners[name] = addresses(vectors, 2)

    def state(self) -> Arrays:
        if "measured_weights" not in self.methods:
            return self.arrays
        measured = np.zeros_like(self.students)
        arguments = (self.settings, self.learners.ravel(), measured.reshape(self.learners.size, -1))
        compiled(measured_vectors, arguments)(*arguments)
        return self.arrays | {"measured": measured[..., : self.settings.N].reshape(self.arrays["student"].shape)}

    def space(self) -> Space:
        return Space.of(self.batch, self.teachers, self.labellers)

    @classmethod
    def table_of(cls, engines: Sequence[Self]) -> NDArray[Any]:
        parts = [engine.learners.copy() for engine in engines]
        for units, leader in zip(parts, _leaders_among(engines), strict=True):
            if leader:
                units["transform_input"] = 0
                units["leaders_values"] = leader.learners["values"][:, :1]
                for name in ("shared", "transformed"):
                    units[name] = leader.learners[name][:, :1]
        return np.concatenate(parts, 1)

    @classmethod
    def follow_leaders(cls, engines: Sequence[Self], table: NDArray[Any]) -> None:
        by_values = {engine.learners["values"][0, 0]: engine for engine in engines}
        for engine, lead in zip(engines[1:], table[0][table[0]["units"] > 0][1:], strict=True):
            if engine.settings.drift.sine:
                engine.teachers[...] = engines[0].teachers
            if leader := by_values.get(lead["leaders_values"]):
                engine._transforms_vectors[...] = leader._transforms_vectors

    def _has_the_transform_of(self, other: "Dense") -> bool:
        """With the same memory, to the bit: one of the two may have begun on another engine."""
        rule = self.batch.setup.rule
        if not rule.transforms or rule.compiled_transform != other.batch.setup.rule.compiled_transform:
            return False
        numbers = np.s_[:, 0, len(SLOTS) : len(SLOTS) + len(rule.shared_numbers)]
        same_numbers = np.array_equal(self.values[numbers], other.values[numbers])
        return same_numbers and np.array_equal(self._transforms_vectors, other._transforms_vectors)


def _leaders_among(engines: Sequence[Dense]) -> list[Dense | None]:
    """For each, the first earlier one whose transform it can use."""
    return [next(filter(engine._has_the_transform_of, engines[:k]), None) for k, engine in enumerate(engines)]
