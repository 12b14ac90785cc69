"""The classifier's state: a unit for each class, which learns it against the rest. They share each row and a transform.

Two classes have one unit, whose +1 is the second.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import torch

from pblab._classifier import calibration
from pblab._compiler.calling import default_modes
from pblab._core.support import Support
from pblab._core.validation import Arrays, Floats, Integers
from pblab._engines.batch import aligned
from pblab._engines.cpu.matrices import memory_rows, memory_views
from pblab._engines.torch_step import TorchLearner
from pblab._rule.validated import ValidatedRule

SUPPORT = Support.of(
    *("t", "memory", "memory per weight", "uncompiled", "delta"),
    *("transform_input", "update_memory", "update_weights", "measured_weights"),
    limit="it has one linear unit for each class, a stream has no teacher, and its mean input is not known in advance",
)
SEEN, MISTAKES, FAILED = range(3)  # the places in `counts`


class Units(ABC):
    """All that it has learned lies in the one array `state`, so that a single copy saves or restores it.

    Args:
        N: The number of weights of each student.
        intercept: The last input is 1, and the rows lack it.
        width: N, or more if the vectors are to be filled up with zeros.
        row, first_number: What an engine keeps for each student, and where in that the memory of one number begins.

    Attributes:
        student: Of shape [students, width].
        vectors, shared: The memory per weight as [students, memories, width], and a transform's as [memories, width].
        values, numbers: Those rows, and in them the other memory as [students, memories].
        classes: Each student's own.
        counts: The rows seen, the mistakes, and more than 0 once a student's Q has left its limits.
        calibration: What turns the fields into probabilities.
    """

    def __init__(
        self, rule: ValidatedRule, students: int, N: int, intercept: bool, width: int, row: Floats, first_number: int
    ) -> None:
        self.rule = rule
        self.are_finite: Callable[[Floats], bool] = lambda numbers: bool(np.isfinite(numbers).all())
        self.N = N
        self.intercept = intercept
        shapes = [
            (students, width),
            (students, memory_rows(rule, N), width),
            (len(rule.shared_vectors), width),
            (3,),
            (calibration.SIZE,),
            (students, row.size),
        ]
        ends = np.cumsum([np.prod(shape) for shape in shapes])
        self.state = aligned((int(ends[-1]),), np.float64)
        parts = (part.reshape(shape) for part, shape in zip(np.split(self.state, ends[:-1]), shapes, strict=True))
        self.student, self.vectors, self.shared, self.counts, self.calibration, self.values = parts
        self.values[...] = row
        self.numbers = self.values[:, first_number : first_number + len(rule.numbers)]
        self.classes = np.arange(students) if students > 1 else np.ones(1, np.int64)
        arrays = self.arrays()
        for memory in rule.memory:
            arrays[memory.record][...] = memory.first_value(N)

    @property
    def seen(self) -> int:
        return int(self.counts[SEEN])

    @property
    def mistakes(self) -> int:
        return int(self.counts[MISTAKES])

    @property
    def is_sound(self) -> bool:
        rest = self.state[: self.state.size - self.values.size]
        return not self.counts[FAILED] and self.are_finite(rest) and self.are_finite(self.numbers.ravel())

    def arrays(self) -> Arrays:
        """Views of the state, by name. Each has a row for each student, or one for all."""
        found: Arrays = {"student": self.student[:, : self.N]}
        views = {memory.symbol: self.shared[None, k, : self.N] for k, memory in enumerate(self.rule.shared_vectors)}
        views |= memory_views(self.rule, self.vectors, self.N)
        found |= {memory.record: views[memory.symbol] for memory in self.rule.vectors}
        found |= {memory.record: self.numbers[:, k] for k, memory in enumerate(self.rule.numbers)}
        found["calibration"] = self.calibration
        return found | {"seen": self.counts[SEEN, ...], "mistakes": self.counts[MISTAKES, ...]}

    @abstractmethod
    def learn(
        self, matrix: Floats, rows: Integers, classes: Integers, etas: Floats, news: Floats, weight_decay: float
    ) -> bool:
        """From these rows of a matrix in C order, with a class for each, and one η or one for each.

        `news` has their weights for the calibration, likewise. It stops where a student fails, and returns False if it
        has stopped at a row that is not finite. Ctrl-C finds the state as it was before or after.
        """

    @abstractmethod
    def measured(self) -> Floats:
        """A copy, of shape [students, width]."""

    @abstractmethod
    def fields(self, measured: Floats, matrix: Floats) -> Floats | None:
        """As [rows, students], or None if one is not finite. It reads no state, so another thread may be learning."""


class TorchUnits(Units):
    """For any valid rule. Each student is a run of the `torch` engine's step."""

    def __init__(self, rule: ValidatedRule, students: int, N: int, intercept: bool) -> None:
        super().__init__(rule, students, N, intercept, N, np.zeros(len(rule.numbers)), 0)

    @default_modes()
    def learn(
        self, matrix: Floats, rows: Integers, classes: Integers, etas: Floats, news: Floats, weight_decay: float
    ) -> bool:
        if not np.isfinite(matrix[rows]).all():
            return False
        self.rule.require_unchanged()
        learner = self._learner(weight_decay)
        students = len(self.student)
        clock = learner.clock(self.seen + np.arange(rows.size), np.broadcast_to(etas, rows.shape))
        after = TorchUnits(self.rule, students, self.N, self.intercept)
        after.calibration[...] = self.calibration
        mistakes = 0
        for row, label, now, weight in zip(
            rows, classes.tolist(), clock, np.broadcast_to(news, rows.shape), strict=True
        ):
            learner.inputs[..., : matrix.shape[1]] = torch.tensor(matrix[row])
            fields, _ = learner.learn(torch.tensor(np.where(self.classes == label, 1.0, -1.0)), now, {})
            mistakes += int(answers(fields.numpy()[None])[0] != label)
            with np.errstate(all="ignore"):
                calibration.calibrate(after.calibration, for_each_class(fields.numpy()[None])[0], label, weight)

        arrays = after.arrays()
        arrays["student"][...] = learner.student[:, 0].numpy()
        for memory in self.rule.memory:
            arrays[memory.record][...] = learner.memory[memory.symbol][:, 0].numpy()[: len(arrays[memory.record])]
        failed = not learner.is_sound(learner.student.norm(dim=2)).all()
        after.counts[...] = (self.seen + rows.size, self.mistakes + mistakes, failed)
        self.state[...] = after.state
        return True

    @default_modes()
    def measured(self) -> Floats:
        return self._learner(0.0).measured()[:, 0].numpy()

    def fields(self, measured: Floats, matrix: Floats) -> Floats | None:
        fields = np.einsum("ri,si->rs", matrix, measured[:, : matrix.shape[1]])  # BLAS could break a tie by its place
        if self.intercept:
            fields += measured[:, -1]
        return np.asarray(fields) if np.isfinite(fields).all() else None

    def _learner(self, weight_decay: float) -> TorchLearner:
        """On copies."""
        students = len(self.student)
        arrays = self.arrays()
        tensors = {name: torch.tensor(rows[:, None]) for name, rows in arrays.items() if rows.ndim}
        memory = {each.symbol: tensors[each.record] for each in self.rule.memory}
        memory |= {
            each.symbol: memory[each.symbol].repeat(students, 1, 1)
            for each in self.rule.shared_vectors
            if not each.matrix
        }
        student = tensors["student"]
        return TorchLearner(self.rule, student, torch.ones_like(student), memory, weight_decay)


def answers(fields: Floats) -> Integers:
    """The class for each row of fields. A field of 0 answers +1, and of equal fields the first wins."""
    return (fields[:, 0] >= 0).astype(np.int64) if fields.shape[1] == 1 else fields.argmax(1)


def for_each_class(fields: Floats) -> Floats:
    """The first of two classes has no student, and the field 0."""
    return np.concatenate([np.zeros_like(fields), fields], axis=1) if fields.shape[1] == 1 else fields
