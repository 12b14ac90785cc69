"""What is learned, and from where."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pblab._core.gaussian import Gaussian, require_fit
from pblab._core.validation import not_negative, one_of, real, real_or_tuples, whole

_ROUNDING = 1e-12
MAX_TRAINING_SET = 2**31 - 1
MAX_UNITS = 64  # of a student, and of teachers


@dataclass(frozen=True, kw_only=True)
class Problem:
    """Inputs of N entries, and a teacher B of length 1 whose field y = B·ξ decides the label.

    Attributes:
        N: The number of inputs, from 3 to 10¹².
        bias: The mean a of each entry, with |a| < 1. The bias vector is A = a(1, …, 1).
        lambda2: The teacher's overlap B·A, or one for each teacher. None draws random teachers for each run.
        noise: The probability that a label is flipped, from 0 to ½. On real labels, their noise's standard deviation.
        inputs: "binary" for entries ±1, "gaussian" for normal entries of the same mean and variance σ² = 1 − a², or a
            `Gaussian`. A function f of N standard normal numbers, on the last axis, gives the inputs A + σf(z).
        training_set: A number p of examples, from which every step draws. None gives a fresh example for each step.
        drift: The rate δ at which each teacher turns at random. It keeps its length and λ₂.
        target: A torch function of y, its name or the path of its file. It may declare the keyword-only inputs t and
            cluster. By default it is y, or the sum over the teachers.
        target_parameters: Values for that function's arguments with defaults.
        teachers: A number M of orthonormal teachers. y then has a last axis of M.
        regression: The label is the target itself, and an error is half the mean square. Otherwise it is the sign.
    """

    N: int = 1000
    bias: float = 0.0
    lambda2: Any = None
    noise: float = 0.0
    inputs: Any = "binary"
    training_set: int | None = None
    drift: float = 0.0
    target: Any = None
    target_parameters: Mapping[str, Any] | None = field(default=None, hash=False)
    teachers: int | None = None
    regression: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "N", whole("N", self.N, 3, 10**12))
        object.__setattr__(self, "bias", real("bias", self.bias))
        object.__setattr__(self, "drift", not_negative("drift", self.drift))
        if self.training_set is not None:
            object.__setattr__(self, "training_set", whole("training_set", self.training_set, 1, MAX_TRAINING_SET))
        if self.teachers is not None:
            object.__setattr__(self, "teachers", whole("teachers", self.teachers, 1, min(MAX_UNITS, self.N - 1)))
        if abs(self.bias) >= 1:
            raise ValueError(f"bias is {self.bias}, but it is the mean of entries ±1: choose -1 < bias < 1.")
        self._check_inputs()
        self._check_labels()
        if self.lambda2 is not None:
            self._check_lambda2()

    def _check_inputs(self) -> None:
        if isinstance(self.inputs, Gaussian):
            require_fit(self.inputs, self.N, self.teachers or 1)
            if self.inputs == Gaussian():
                object.__setattr__(self, "inputs", "gaussian")
        elif isinstance(self.inputs, str):
            one_of("inputs", self.inputs, ("binary", "gaussian"))
        elif not callable(self.inputs) or isinstance(self.inputs, type):
            allowed = "binary, gaussian, a pblab.Gaussian(...) or a function of z"
            raise ValueError(f"inputs is {self.inputs!r:.60}, but must be {allowed}.")

    def _check_labels(self) -> None:
        if not isinstance(self.regression, bool | np.bool_):
            raise ValueError(f"regression is {self.regression!r:.60}, but must be True or False.")
        object.__setattr__(self, "regression", bool(self.regression))
        object.__setattr__(self, "noise", (not_negative if self.regression else real)("noise", self.noise))
        if not (self.regression or 0 <= self.noise <= 0.5):
            raise ValueError(f"noise is {self.noise}, but must be a probability from 0 to 0.5. For 10%, give 0.1.")
        if not (self.target is None or callable(self.target) or isinstance(self.target, str | os.PathLike)):
            raise ValueError(f"target is {self.target!r:.60}, but must be a function of y, a name or a .py file.")
        if not isinstance(self.target_parameters, Mapping | None):
            raise ValueError(f"target_parameters is {self.target_parameters!r:.60}, but must map names to values.")
        if self.target_parameters and self.target is None:
            raise ValueError("target_parameters is given, but there is no target.")
        object.__setattr__(self, "target_parameters", dict(self.target_parameters or {}) or None)

    def _check_lambda2(self) -> None:
        object.__setattr__(self, "lambda2", real_or_tuples("lambda2", self.lambda2))
        M = self.teachers or 1
        if np.shape(self.lambda2) not in ((), (self.teachers,)):
            raise ValueError(
                f"lambda2 is {self.lambda2}, but teachers is {self.teachers}. Give one number, or one for each teacher."
            )
        if M == 1:
            object.__setattr__(self, "lambda2", float(np.ravel(self.lambda2)[0]))
        if math.hypot(*np.broadcast_to(self.lambda2, M)) > bias_length(self) * (1 + _ROUNDING):
            size = "|B·A|" if M == 1 else f"over {M} orthonormal teachers the root of the sum of (B·A)²"
            raise ValueError(
                f"lambda2 is {self.lambda2}, but {size} is at most |bias|·√N = {bias_length(self):.6g}. "
                "Lower |lambda2|, raise |bias|, or leave lambda2 out for a random teacher."
            )


@dataclass(frozen=True, kw_only=True)
class Start:
    """The student J before its first example. Every run meets Q = J·J, R = J·B and S = J·A exactly.

    With K units and M teachers they may be arrays [K, K], [K, M] and [K]. A number then stands for the diagonal.
    """

    Q: Any = 1.0
    R: Any = 0.0
    S: Any = 0.0

    def __post_init__(self) -> None:
        for name in "QRS":
            object.__setattr__(self, name, real_or_tuples(f"The start's {name}", getattr(self, name)))
        Q = np.array(self.Q)
        if Q.ndim and not (Q.ndim == 2 and Q.shape == Q.T.shape and np.allclose(Q, Q.T, rtol=_ROUNDING, atol=0)):
            raise ValueError(f"The start's Q is {self.Q}, but must be a number or a symmetric matrix.")
        if (Q.diagonal() if Q.ndim else Q).min() < 0:
            raise ValueError(f"The start's Q is {self.Q}, but it is a squared length: choose Q ≥ 0.")
        if np.abs(self.R).max() > math.sqrt(Q.max()) * (1 + _ROUNDING):
            raise ValueError(
                f"The start's R is {self.R}, but |R| is at most √Q = {math.sqrt(Q.max()):.6g}. Lower |R| or raise Q."
            )


def start_angle(start: Start) -> float:
    """θ, to the teacher. A student of length 0 counts as at right angles."""
    if start.Q == 0:
        return math.pi / 2
    return math.atan2(math.sqrt(max(start.Q - start.R**2, 0.0)), start.R)


def bias_length(problem: Problem) -> float:
    """|A|."""
    return abs(problem.bias) * math.sqrt(problem.N)


def sigma(problem: Problem) -> float:
    """The standard deviation of an input's entry."""
    return math.sqrt((1 - problem.bias) * (1 + problem.bias))


def bias_direction(problem: Problem, lambda2: float) -> tuple[float, float]:
    """(b, c) such that A/|A| = bB + cD.

    B, D and C are the orthonormal frame of the teacher, what is left of A, and what is left of the student.
    """
    b = max(-1.0, min(1.0, lambda2 / bias_length(problem))) if problem.bias else 0.0
    return b, math.sqrt((1 - b) * (1 + b))


def start_in_frame(problem: Problem, start: Start, lambda2: float) -> tuple[float, float, float]:
    """(R, d, p) such that the student starts at RB + dD + pC. Refuses a start that no vector has."""
    b, c = bias_direction(problem, lambda2)
    rest = math.sqrt(max(start.Q - start.R**2, 0.0))
    centre = lambda2 * start.R
    reach = bias_length(problem) * c * rest
    if abs(start.S - centre) > reach + _ROUNDING * bias_length(problem) * math.sqrt(start.Q):
        teacher = f"lambda2 = {lambda2:.6g}" + (" (a random teacher's)" if problem.lambda2 is None else "")
        raise ValueError(
            f"No student starts at Q = {start.Q}, R = {start.R}, S = {start.S}: with N = {problem.N}, "
            f"bias = {problem.bias} and {teacher}, S must lie from {centre - reach + 0:.6g} to {centre + reach:.6g}. "
            "Change S, or raise Q."
        )
    d = max(-rest, min(rest, (start.S / bias_length(problem) - b * start.R) / c)) if reach else 0.0
    return start.R, d, math.sqrt((rest - d) * (rest + d))


def require_problem(problem: object) -> Problem:
    if not isinstance(problem, Problem):
        raise ValueError(f"problem is {problem!r:.200}, but must be a Problem, such as Problem(N=1000, bias=0.5).")
    return problem
