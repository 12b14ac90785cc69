"""Drawn inputs that a teacher labels: the source of a `Problem`."""

import functools
import math
from collections.abc import Mapping
from typing import Any, Self, final

import numpy as np
import torch
from numpy.typing import NDArray

from pblab._core.normality import Cause, causes_in, critical_angle, has_few_inputs
from pblab._core.problem import Problem, Start, bias_direction, sigma, start_in_frame
from pblab._core.record import quantities
from pblab._core.spec import RunSpec, settings_of
from pblab._core.support import Support, Unsupported
from pblab._core.validation import Floats, Integers
from pblab._sources.draws import TeacherDraws
from pblab._sources.drift import Drift
from pblab._sources.source import Entries, Source
from pblab._sources.stream import Stream
from pblab._sources.weights import digest_of, teacher_overlaps, teachers_and_students

_ALONG_BIAS = 1e-6  # a teacher with less than this beside A has equal weights, but for rounding
_DRAWN = Support.of(
    *("bias", "noise", "inputs=gaussian", "training_set", "drift", "teacher"),
    limit="the teacher model has only the settings of a Problem",
)


@final
class TeacherModel(Source):
    name = "the teacher model"
    has_teacher = True
    entries: Entries

    def __init__(self, problem: Problem, teachers: Floats | None = None) -> None:
        self._problem = problem
        self._beside_bias = bias_direction(problem, problem.lambda2 or 0.0)[1]
        self.N = problem.N
        self.size = problem.training_set or 0
        self.error_names = ("E_t",) if self.size else ()
        self.key = (problem, digest_of(teachers))
        self.entries = Entries(problem.bias, sigma(problem), problem.inputs == "gaussian")
        self.given_teachers = teachers
        if problem.drift and self._beside_bias > _ALONG_BIAS:
            self.drift = Drift.of(problem)

    def settings(self) -> dict[str, Any]:
        return settings_of(self._problem) | {"teacher": digest_of(self.given_teachers)}

    def mean_input(self) -> Floats:
        return np.full(self.N, self._problem.bias)

    def stream(self, seed: int) -> Stream:
        return Stream.of(seed, bias=self._problem.bias, noise=self._problem.noise, size=self.size)

    def lambda2(self, seed: int, runs: Integers) -> Floats:
        if self.given_teachers is None:
            return teacher_overlaps(self._problem, seed, runs)
        return np.full(runs.size, self._problem.bias * self.given_teachers.sum(1))

    def require_start(self, start: Start, lambda2: Floats | None = None) -> None:
        problem = self._problem
        if lambda2 is not None:
            for value in (lambda2.min(), lambda2.max()):  # the possible ones form an interval
                start_in_frame(problem, start, float(value))
        elif problem.lambda2 is not None or not problem.bias:
            start_in_frame(problem, start, problem.lambda2 or 0.0)

    def first_weights(self, start: Start, seed: int, runs: Integers) -> tuple[Floats, Floats]:
        return teachers_and_students(self._problem, start, seed, runs, self.given_teachers)

    def draws(self, seed: int, runs: Integers, student: torch.Tensor, teacher: torch.Tensor | None) -> TeacherDraws:
        assert teacher is not None
        tie = self.tie(teacher.dtype)
        return TeacherDraws(self._problem, self.stream(seed), runs, teacher, self.lambda2(seed, runs), self.drift, tie)

    def examples(self, seed: int, run: int, first: int, count: int) -> tuple[Floats, Floats]:
        try:
            _DRAWN.require(RunSpec(**self.settings()).needs())
        except Unsupported as reason:
            raise ValueError(f"There are no examples: {reason}.") from None
        runs = np.array([run])
        given = self.given_teachers
        teacher = torch.from_numpy(self.first_weights(Start(Q=0), seed, runs)[0] if given is None else given.copy())
        draws = self.draws(seed, runs, teacher, teacher)
        labeller_moves = self.drift is not None and not self.size
        if labeller_moves:
            for step in range(first):
                draws.after(step)
        inputs = np.empty((count, self.N))
        labels = np.empty(count)
        for row, (entries, T) in enumerate(draws.steps(first, first + count)):
            inputs[row] = entries[0].numpy()
            labels[row] = T.item()
            if labeller_moves:
                draws.after(first + row)
        return inputs, labels

    def quantities(self, records: Mapping[str, Floats], lambda2: Floats) -> dict[str, Floats]:
        order_parameters = (records[name] for name in ("Q", "R", "S", "across"))
        return quantities(self._problem.bias, lambda2[:, None], *order_parameters)

    def part(self, rows: slice) -> Self:
        teachers = self.given_teachers
        return self if teachers is None or len(teachers) == 1 else type(self)(self._problem, teachers[rows])

    def tie(self, dtype: torch.dtype) -> float:
        """As for ξ = (1, …, 1) at λ₂ = 0."""
        if self.entries.gaussian:
            return 0.0
        if self._beside_bias < _ALONG_BIAS:
            return 0.5 / math.sqrt(self.N)  # equal weights round badly, but their fields are multiples of N^−½
        roundings = 16 if self.given_teachers is None else max(16, 4 * math.sqrt(self.N))
        return roundings * torch.finfo(dtype).eps

    def may_count(self, any_student: bool) -> bool:
        if self.entries.gaussian:
            return False
        if any_student or self.given_teachers is not None:
            return True
        return has_few_inputs(self.N, self.entries.bias) or bool(self._critical_angles.any())

    def non_normal(self, rows: slice, vectors: NDArray[Any], teachers: NDArray[Any], t: Floats) -> Floats:
        if has_few_inputs(self.N, self.entries.bias):
            return np.full(vectors.shape[:2], float(Cause.INPUTS))
        angles = self._critical_angles
        return causes_in(vectors, teachers, angles if angles.size == 1 else angles[rows], self._problem.drift * t)

    @functools.cached_property
    def _critical_angles(self) -> Floats:
        """For all runs or for each, the θ below which the formula of E_g fails because of the teacher."""
        if self.given_teachers is not None:
            return np.array([critical_angle(teacher, self.entries.sigma) for teacher in self.given_teachers])
        # Along A it has equal weights. Its part beside A smooths their ripple, as the student's across it does.
        if self._beside_bias * math.sqrt(self.N) * self.entries.sigma < 1:
            return np.array([critical_angle(np.full(self.N, self.N**-0.5), self.entries.sigma)])
        return np.zeros(1)


def problem_of(source: Source) -> Problem:
    """For an engine or a solver that supports the teacher model alone."""
    if not isinstance(source, TeacherModel):
        raise ValueError(f"This needs a Problem, and does not take {source.name}.")
    return source._problem
