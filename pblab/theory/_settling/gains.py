"""A settled remedy on the teacher model. By symmetry each of its maps is one factor along A, and one across it."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import numpy as np
import torch

from pblab._core.problem import Problem, Start, bias_length
from pblab._rule.setup import LearningSetup
from pblab._rule.validated import ValidatedRule
from pblab._sources.teacher_model import problem_of
from pblab.theory._common.no_theory import NoTheory
from pblab.theory._settling.linearity import require_linear
from pblab.theory._settling.settled_remedy import SettledRemedy, can_settle

_LARGEST_N = 100_000  # at which the maps are read. Beyond it they must no longer depend on N
_SAME_FACTOR = 1e-3
_LEAST_SHARE_ALONG = 1e-6
# A running variance is good to 1/(σ√m) after m examples, and a running mean leaks about 1/m of a step into S.
_EXAMPLES_FOR_VARIANCE = 100
_EXAMPLES_FOR_MEAN = 10


class Gains(NamedTuple):
    """The factors of the input, and those by which the measured vector's step grows. Without a remedy all are 1."""

    input_across: float = 1.0
    input_along: float = 1.0
    across: float = 1.0
    along: float = 1.0
    settling: float = 0.0  # the examples for which the theory is rough

    @property
    def share_along(self) -> float:
        """How fast S relaxes, beside the student's other changes."""
        return self.along / self.across

    def students_length(self, measured: Any, cosine: Any) -> Any:
        """From the measured vector's length, and the cosine of its angle to A."""
        return measured * (self.input_across**-2 + cosine**2 * (self.input_along**-2 - self.input_across**-2)) ** 0.5

    def measured_start(self, start: Start, problem: Problem, lambda2: float) -> Start:
        if self.input_across == self.input_along == 1:
            return start
        length = bias_length(problem) or math.inf
        along = start.S / length
        return Start(
            Q=self.input_across**2 * (start.Q - along**2) + (self.input_along * along) ** 2,
            R=self.input_across * start.R + (self.input_along - self.input_across) * along * lambda2 / length,
            S=self.input_along * start.S,
        )


def settled_on_model(setup: LearningSetup) -> tuple[LearningSetup, Gains]:
    """The setup with a rule that steps along its inputs, and what its remedies did besides."""
    if not can_settle(setup.rule):
        return setup, Gains()
    rule, gains = _settled(setup.rule, setup.N, problem_of(setup.source).bias)
    return dataclasses.replace(setup, rule=rule), gains


@functools.lru_cache(16)
def _settled(rule: ValidatedRule, N: int, bias: float) -> tuple[ValidatedRule, Gains]:
    require_linear(rule)
    remedy, gains = _read(rule, min(N, _LARGEST_N), bias)
    held = remedy.held_numbers()
    if N > _LARGEST_N:
        _, at_smaller_N = _read(rule, _LARGEST_N // 10, bias)
        if not np.allclose(at_smaller_N, gains, rtol=_SAME_FACTOR, atol=0) or _reads(rule, held):
            raise NoTheory(f"its remedy may depend on N, and the theory reads it only up to N = {_LARGEST_N:,}")
    if not gains.along > _LEAST_SHARE_ALONG * gains.across > 0:
        raise NoTheory("its remedy leaves no step along the mean input or across it, so S never settles")
    return rule.holding(held), gains._replace(settling=settling_examples(1 - bias**2, gains.share_along))


def settling_examples(variance: float, share_along: float) -> float:
    """For which the theory is rough."""
    return _EXAMPLES_FOR_VARIANCE / variance + _EXAMPLES_FOR_MEAN / share_along


def _read(rule: ValidatedRule, N: int, bias: float) -> tuple[SettledRemedy, Gains]:
    """From two rows with the mean and the variance of the inputs."""
    across = np.tile([1.0, -1.0], math.ceil(N / 2))
    spread = math.sqrt(1 - bias**2) * across
    remedy = SettledRemedy(rule, np.array([bias + spread, bias - spread]))
    directions = torch.from_numpy(np.array([across, np.ones_like(across) if bias else across]))
    of_input = (remedy.transformed(directions) * directions).mean(1)
    of_step = (remedy.directions(directions) * directions).mean(1)
    return remedy, Gains(*of_input.tolist(), *(of_input**2 * of_step).tolist())


def _reads(rule: ValidatedRule, held: dict[str, float]) -> bool:
    """Whether F or the slow memory may depend on a settled number."""
    programs = rule.holding(held).programs.values()
    return any(program.reads(symbol) for program in programs for symbol in held) if programs else bool(held)
