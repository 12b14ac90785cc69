"""Phase III's E_g as a tensor with a gradient."""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy import interpolate
from torch import Tensor

from pblab._core.problem import start_angle
from pblab._core.record import validity_of
from pblab._core.validation import Floats
from pblab._rule.rule import Rule
from pblab._rule.schedule import EtaLike
from pblab._sources.teacher_model import problem_of
from pblab.theory._common.examples import State
from pblab.theory._common.fast_S import FAST_S, PHASE_ONE
from pblab.theory._common.no_theory import NoTheory
from pblab.theory._common.scope import GRADIENT, require_theory
from pblab.theory._common.slow_memory import first_missed_change
from pblab.theory._gradient.differentiable import PICTURED_FIELDS, DifferentiableTheory, Goal, Modulations
from pblab.theory._gradient.live_on_model import LiveOnModel
from pblab.theory._gradient.resolution import (
    COMFORTABLE,
    Path,
    Point,
    require_fixed_jump,
    require_smooth_in_lambda1,
    require_visible,
    step_misfit,
)
from pblab.theory._gradient.torch_flow import Slope, TorchFlow
from pblab.theory._perceptron.law import fixed_teacher
from pblab.theory._perceptron.model import Model
from pblab.theory._settling.gains import settled_on_model
from pblab.theory._solve import solve_setup

_FINITE_N = 0.02  # by which the value may differ from that at the problem's own N, as `train` allows
# Steps are in x = ln(1 + t).
_TOLERANCE = 3e-4  # of a step's error in ln J and ln tan(θ/2), and in a memory's relative change
_SLOPE_TOLERANCE = 0.01  # of the slope's relative change by that error
_FIRST_STEP = 0.25
_LONGEST_STEP = 0.7
_LONGEST_TIMED_STEP = 0.6
_SHORTEST_RETRY = 1e-4  # of a step that has met a state without a theory
_JUMP_STEP = 1e-9  # what a step of this length does not resolve is a jump
_MOST_STEPS = 1000
_LEAST_FACTOR = 0.1  # by which the error asks a step to change
_ACCEPTED_FACTOR = 0.75
_MOST_FACTOR = 2.5
_STABLE = 0.6  # of the longest stable step. Near that the value would still be right, but not the gradient


class _Step(NamedTuple):
    """From x, by the classical Runge–Kutta method."""

    x: float
    length: float
    y: Tensor  # at its end
    slopes: tuple[Slope, ...]  # of the four stages, and at its end

    @property
    def first(self) -> Slope:
        return self.slopes[0]

    @property
    def last(self) -> Slope:
        return self.slopes[-1]

    def factor(self) -> float:
        """By which its length should change."""
        k1, k2, k3, k4, k5 = self._relative_slopes()
        error = self.length / 6 * np.linalg.norm(k5 - k4)
        for_accuracy = 0.9 * (_TOLERANCE / (error + 1e-300)) ** 0.25
        for_stability = _STABLE * (np.linalg.norm(k2 - k1) + 1e-9) / (np.linalg.norm(k3 - k2) + 1e-300)
        # Where the flow is steep in the state, a small error of the state is a large one of the gradient.
        allowed = _SLOPE_TOLERANCE * np.linalg.norm(k5) + _TOLERANCE
        for_steepness = 0.9 * (allowed / (np.linalg.norm(k5 - k4) + 1e-300)) ** (1 / 3)
        return float(min(for_accuracy, for_stability, for_steepness, _MOST_FACTOR))

    def integral_of_E_g(self) -> Tensor:
        """Over t, as one more variable of the same method."""
        stages = zip((1, 2, 2, 1), (0, 0.5, 0.5, 1), self.slopes[:4], strict=True)
        parts = [weight * math.exp(self.x + share * self.length) * slope.E_g for weight, share, slope in stages]
        return self.length / 6 * torch.stack(parts).sum()

    def path(self, length: float) -> Path:
        """Over its first part of this length."""
        states, slopes = zip(*((end.point.y, end.dy.detach()) for end in (self.first, self.last)), strict=True)
        spline = interpolate.CubicHermiteSpline([0, self.length], torch.stack(states), torch.stack(slopes))

        def along(shares: Floats) -> tuple[Floats, Floats]:
            return np.minimum(np.expm1(self.x + length * shares), self.last.point.t), spline(length * shares).T

        return along

    def _relative_slopes(self) -> Floats:
        memory = self.first.point.y[2:].abs() + self.last.point.y[2:].abs() + 1e-300
        slopes = np.array([slope.dy.numpy(force=True) for slope in self.slopes])
        return np.asarray(slopes / np.append([1, 1], memory.numpy()))


class DifferentiableOnModel(DifferentiableTheory):
    rule: LiveOnModel

    def __init__(self, goal: Goal, rule: Rule, eta: EtaLike) -> None:
        self.goal = goal
        require_theory(GRADIENT, settled_on_model(goal.setup)[0], goal.t)
        self.model = model = Model(goal.setup, fixed_teacher(problem_of(goal.setup.source)), goal.t)
        start = model.start
        if not start.Q > start.R**2:
            raise NoTheory("The gradient needs a start with Q > R², so that the student has an angle to the teacher.")
        if model.bias and (start.S / model.bias_length) ** 2 > PHASE_ONE * start.Q:
            raise NoTheory(f"The start's S is {start.S:g}, which is in phase I, and the gradient is for phase III.")
        theta = start_angle(start)
        first = [math.log(start.Q) / 2, math.log(math.tan(theta / 2)), *model.first_memory]
        self._first = torch.tensor(first, dtype=torch.float64)
        self.rule = LiveOnModel(model, goal.setup.rule, rule, eta)
        self._visited: list[Point] = []

    def error(self) -> Tensor:
        flow = TorchFlow(self.rule)
        first = flow(0.0, self._first, resolve=True)
        steps = self._steps(flow, first)
        slopes = [first, *(step.last for step in steps)]
        points = [slope.point for slope in slopes]
        for point in points:
            require_smooth_in_lambda1(self.rule, point)
        require_visible(self.rule, [(slope.point, slope.edges) for slope in slopes])
        path = [State(t, y[0].exp().item(), 2 * y[1].exp().atan().item(), y[2:].numpy()) for t, y, *_ in points]
        if missed := first_missed_change(self.model.setup, path, self.model.last, self.model.lambda2):
            raise NoTheory(missed.reason)
        self._visited = points
        if self.goal.objective == "E_online" and steps:
            return torch.stack([step.integral_of_E_g() for step in steps]).sum() / self.goal.t
        return slopes[-1].E_g

    def require_right_gradient(self) -> None:
        """`error` has checked its grids. It is for infinite N, which may be far from this one if S is not fast."""
        model = self.model
        if not model.bias or (model.speed_of_S >= FAST_S and model.b**2 <= PHASE_ONE):
            return
        at_own_N = solve_setup(self.goal.setup, np.array([self.goal.t]))
        expected = at_own_N.mean(self.goal.objective if self.goal.t else "E_g")[0]
        found = self.error().item()
        if not abs(found / expected - 1) <= _FINITE_N:
            reason = validity_of(at_own_N).no_theory or f"It gives {found:.4g}, and theory.solve {expected:.4g}."
            raise NoTheory(
                f"The gradient is for infinite N, but at a²N = {model.bias_length**2:.3g} S is not fast enough. "
                f"{reason} Raise N, or use tune."
            )

    def modulations(self) -> Modulations:
        curves = {}
        for point in self._visited[len(self._visited) // 3 :][:1] + self._visited[-1:]:
            F, inputs = self.rule.F(point.t, point.y, PICTURED_FIELDS * point.sine)
            stability = inputs["u"] * inputs["T"] / inputs["J"]
            curves[point.t] = (stability[:, 0].numpy(force=True), (F / inputs["J"])[:, 0].numpy(force=True))
        return curves

    def _steps(self, flow: TorchFlow, first: Slope) -> list[_Step]:
        """They adapt, but their lengths have no gradient."""
        end = math.log1p(self.model.last)
        longest = _LONGEST_TIMED_STEP if self.model.depends_on_t else _LONGEST_STEP
        x = 0.0
        y = self._first
        steps: list[_Step] = []
        size = _FIRST_STEP
        resolved = math.inf  # how far a step from x is known to resolve the rule
        for _ in range(_MOST_STEPS):
            if x >= end:
                return steps
            length = min(size, resolved, end - x)
            try:
                step = _step(flow, x, length, y, steps[-1].last if steps else first)
            except NoTheory:  # perhaps only at a trial point
                if length < _SHORTEST_RETRY:
                    raise
                size = length / 4
                continue
            factor = step.factor()
            if length > _JUMP_STEP and factor <= _ACCEPTED_FACTOR:
                size = length * max(factor, _LEAST_FACTOR)
                continue
            if (shorter := self._resolved_length(step)) < length:
                resolved = shorter
                continue
            if length < resolved:  # or it was short for the rule's sake alone, and the next may be long again
                size = min(length * factor, longest)
            x = end if length == end - x else x + length
            y = step.y
            steps.append(step)
            resolved = math.inf
        raise NoTheory("The flow is too stiff, or has too much detail, for the gradient's solver. Choose an earlier t.")

    def _resolved_length(self, step: _Step) -> float:
        """The step's own length if it resolves the rule, or else a shorter one to try."""
        steep_in_u = any(slope.is_steep_in_u for slope in (step.first, step.last))

        def misfit(length: float) -> float:
            return step_misfit(self.rule, step.first.point, step.path(length), length, steep_in_u)

        if step.length <= _JUMP_STEP:
            require_fixed_jump(self.rule, step.first.point, step.path(step.length))
            return step.length
        if misfit(step.length) <= 1:
            return step.length
        short, long = 0.0, step.length
        while long - short > _JUMP_STEP / 4:
            middle = (short + long) / 2
            found = misfit(middle)
            if COMFORTABLE / 4 < found <= COMFORTABLE:
                return middle
            if found <= COMFORTABLE:
                short = middle
            else:
                long = middle
        return short if short > _JUMP_STEP / 2 else _JUMP_STEP


def _step(flow: TorchFlow, x: float, h: float, y: Tensor, first: Slope) -> _Step:
    """Its inner stages fit their panels to the rule only if an end has had to."""

    def attempt(resolve: bool) -> _Step:
        k2 = flow(x + h / 2, y + h / 2 * first.dy, resolve)
        k3 = flow(x + h / 2, y + h / 2 * k2.dy, resolve)
        k4 = flow(x + h, y + h * k3.dy, resolve)
        new = y + h / 6 * (first.dy + 2 * k2.dy + 2 * k3.dy + k4.dy)
        return _Step(x, h, new, (first, k2, k3, k4, flow(x + h, new, resolve=True)))

    step = attempt(first.is_steep_in_u)
    return attempt(True) if step.last.is_steep_in_u and not first.is_steep_in_u else step
