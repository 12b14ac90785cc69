"""Drawn inputs that teachers label: the source of a `Problem`."""

import functools
import math
from collections.abc import Mapping
from typing import Any, Self, final

import numpy as np
import torch
from numpy.typing import NDArray

from pblab._core.frame import start_coordinates, start_matrices
from pblab._core.gaussian import Gaussian, variances_of
from pblab._core.normality import Cause, causes_in, critical_angle, has_few_inputs
from pblab._core.problem import Problem, Start, bias_direction, bias_length, sigma, start_in_frame
from pblab._core.record import quantities, quantities_with
from pblab._core.spec import RunSpec, settings_of
from pblab._core.support import MODEL, Support, Unsupported
from pblab._core.validation import Floats, Integers
from pblab._sources import several
from pblab._sources.drift import Drift
from pblab._sources.law import Law
from pblab._sources.source import Entries, Source
from pblab._sources.stream import Stream
from pblab._sources.teacher_draws import TeacherDraws
from pblab._sources.weights import digest_of, teachers_and_students

_ALONG_BIAS = 1e-6  # a teacher with less than this beside A has equal weights, but for rounding
_DRAWN = Support.of(*MODEL, limit="the teacher model has only the settings of a Problem")


@final
class TeacherModel(Source):
    """Its problem's target and function of z are frozen ones, and its spectrum is an array."""

    name = "the teacher model"
    has_teacher = True
    entries: Entries
    _structure = Gaussian()

    def __init__(self, problem: Problem, teachers: Floats | None = None) -> None:
        self._problem = problem
        self._beside_bias = bias_direction(problem, problem.lambda2 or 0.0)[1] if (problem.teachers or 1) == 1 else 1.0
        self.N = problem.N
        self.size = problem.training_set or 0
        self.error_names = ("E_t",) if self.size else ()
        self.key = (problem, digest_of(teachers))
        self.entries = Entries(problem.bias, sigma(problem), problem.inputs != "binary")
        self.given_teachers = teachers
        self.teachers = problem.teachers
        self.regression = problem.regression
        self.target = problem.target
        self.input_function = problem.inputs if callable(problem.inputs) else None
        if isinstance(problem.inputs, Gaussian):
            self._structure = problem.inputs
            self.clusters = 1 if problem.inputs.centres is None else len(problem.inputs.centres)
        self.is_plain = isinstance(problem.inputs, str) and not (self.target or self.teachers or self.regression)
        if problem.drift and self._beside_bias > _ALONG_BIAS:
            self.drift = Drift.of(problem)

    def settings(self) -> dict[str, Any]:
        settings = settings_of(self._problem) | {"teacher": digest_of(self.given_teachers)}
        if self.input_function:
            settings |= {"inputs": "function", "input_function": self.input_function.label}
        if self.target:
            described = self.target.description
            settings["target"] = self.target.label
            settings |= {"target_parameters": described["parameters"] or None, "target_source": described["source"]}
        return settings

    def mean_input(self) -> Floats:
        return np.full(self.N, self._problem.bias)

    def stream(self, seed: int) -> Stream:
        problem = self._problem
        return Stream.of(seed, bias=problem.bias, noise=problem.noise, size=self.size, regression=problem.regression)

    def law(self, seed: int, runs: Integers) -> Law:
        structure = self._structure
        centres = np.zeros((1, self.N)) if structure.centres is None else structure.centres
        if centres.shape[1] != self.N:
            centres = several.placed_centres(self._problem, centres, self.first_teachers(seed, runs), seed, runs)
        variances = np.ones(self.N) if structure.spectrum is None else variances_of(structure)
        shares = np.ones(1) if structure.shares is None else structure.shares / structure.shares.sum()
        return Law(
            centres=np.broadcast_to(centres + self._problem.bias, (runs.size, self.clusters, self.N)),
            scales=self.entries.sigma * np.sqrt(variances),
            shares=shares,
            limits=np.rint(shares.cumsum()[:-1] * 2**32).astype(np.int64),
        )

    def lambda2(self, seed: int, runs: Integers) -> Floats:
        if self.given_teachers is None:
            overlaps = several.overlaps_with_bias(self._problem, seed, runs)
            return overlaps if self.teachers else overlaps[:, 0]
        overlaps = self._problem.bias * self.given_teachers.sum(-1)
        return np.full((runs.size, *overlaps.shape[1:]), overlaps)

    def require_start(self, start: Start, units: int | None, lambda2: Floats | None = None) -> None:
        problem = self._problem
        matrices = start_matrices(start, units, self.teachers)
        M = self.teachers or 1
        if lambda2 is None and (problem.lambda2 is not None or not problem.bias):
            lambda2 = np.full((len(self._overlaps), M), problem.lambda2 or 0.0)
        if (units or 1) + M + bool(problem.bias) > self.N:
            raise ValueError(f"N is {self.N}, too few for a drawn start of {units or 1} units beside {M} teachers.")
        if lambda2 is not None and self._is_single(units):
            for value in (lambda2.min(), lambda2.max()):  # the possible ones form an interval
                start_in_frame(problem, _single(start, units, self.teachers), float(value))
        elif lambda2 is not None:
            start_coordinates(matrices, self._overlaps, lambda2.reshape(-1, M), bias_length(problem))

    def first_weights(self, start: Start, seed: int, runs: Integers, units: int | None = None) -> tuple[Floats, Floats]:
        problem = self._problem
        if not self._is_single(units):
            teachers = self.first_teachers(seed, runs)
            return teachers, several.first_units(problem, start, units, teachers, seed, runs)
        given = None if self.given_teachers is None else self.given_teachers.reshape(-1, self.N)
        if given is not None:
            given = np.broadcast_to(given, (runs.size, self.N))
        return teachers_and_students(problem, _single(start, units, self.teachers), seed, runs, given)

    def draws(self, seed: int, runs: Integers, inputs: torch.Tensor, teachers: torch.Tensor | None) -> TeacherDraws:
        assert teachers is not None
        return TeacherDraws(self, seed, runs, inputs, teachers)

    def examples(self, seed: int, run: int, first: int, count: int) -> tuple[Floats, Floats]:
        try:
            _DRAWN.require(RunSpec(**self.settings()).needs())
        except Unsupported as reason:
            raise ValueError(f"There are no examples: {reason}.") from None
        runs = np.array([run])
        room = torch.empty(1, 1, self.N, dtype=torch.float64)
        draws = self.draws(seed, runs, room, torch.tensor(self.first_teachers(seed, runs)))
        labeller_moves = self.drift is not None and not self.size
        if labeller_moves:
            for step in range(first):
                draws.after(step)
        inputs = np.empty((count, self.N))
        labels = np.empty(count)
        for row, T in enumerate(draws.batches(first, first + count)):
            inputs[row] = room[0, 0].numpy()
            labels[row] = T.item()
            if labeller_moves:
                draws.after(first + row)
        return inputs, labels

    def quantities(self, records: Mapping[str, Floats], lambda2: Floats) -> dict[str, Floats]:
        if "E_g" in records:
            return quantities_with(*(records[name] for name in ("E_g", "Q", "S", "R")))
        return quantities(self._problem.bias, lambda2[:, None], *(records[name] for name in ("Q", "R", "S", "across")))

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
            return self.input_function is not None
        if any_student or self.given_teachers is not None:
            return True
        return has_few_inputs(self.N, self.entries.bias) or bool(self._critical_angles.any())

    def non_normal(
        self, rows: slice, vectors: NDArray[Any], teachers: NDArray[Any], t: Floats, is_plain: bool
    ) -> Floats:
        if self.input_function or has_few_inputs(self.N, self.entries.bias):
            return np.full(vectors.shape[:2], float(Cause.INPUTS))
        angles = self._critical_angles if self._critical_angles.size == 1 else self._critical_angles[rows]
        if not is_plain:  # then no angle is known to be safe from a coarse teacher
            angles = np.where(angles > 0, np.inf, 0)
        drifted = self._problem.drift * t
        units = vectors.transpose(2, 0, 1, 3)
        return np.asarray(np.max([causes_in(unit, teachers[:, 0], angles, drifted) for unit in units], axis=0))

    def _is_single(self, units: int | None) -> bool:
        return (units or 1) == (self.teachers or 1) == 1

    def first_teachers(self, seed: int, runs: Integers) -> Floats:
        """Always as [runs, M, N]."""
        if self.given_teachers is None:
            return several.drawn_teachers(self._problem, seed, runs)
        return np.broadcast_to(self._given, (runs.size, *self._given.shape[1:]))

    @property
    def _given(self) -> Floats:
        assert self.given_teachers is not None
        return self.given_teachers.reshape(len(self.given_teachers), -1, self.N)

    @property
    def _overlaps(self) -> Floats:
        """Among the teachers, for all runs or for each."""
        return np.eye(self.teachers or 1)[None] if self.given_teachers is None else self._given @ self._given.mT

    @functools.cached_property
    def _critical_angles(self) -> Floats:
        """For all runs or for each, the θ below which the formula of E_g fails because of a teacher."""
        if self.given_teachers is not None:
            return np.array([max(critical_angle(each, self.entries.sigma) for each in own) for own in self._given])
        # Along A it has equal weights. Its part beside A smooths their ripple, as the student's across it does.
        beside_bias = bias_direction(self._problem, np.abs(self._problem.lambda2 or 0.0).max())[1]
        if beside_bias * math.sqrt(self.N) * self.entries.sigma < 1:
            return np.array([critical_angle(np.full(self.N, self.N**-0.5), self.entries.sigma)])
        return np.zeros(1)


def _single(start: Start, units: int | None, teachers: int | None) -> Start:
    """As three numbers, for one unit and one teacher that may have their axes."""
    Q, R, S = (matrix.item() for matrix in start_matrices(start, units, teachers))
    return Start(Q=Q, R=R, S=S)


def problem_of(source: Source) -> Problem:
    """For an engine or a solver that supports the teacher model alone."""
    if not isinstance(source, TeacherModel):
        raise ValueError(f"This needs a Problem, and does not take {source.name}.")
    return source._problem
