"""Checking the result of a training: on the model against the ordinary solver, and on data by simulation."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from pblab._compiler.calling import RuleError
from pblab._core.record import validity_of
from pblab._core.validation import warn
from pblab._driver.together import Estimate, simulate_together
from pblab._driver.training import loss_with_gradient
from pblab._results.curves import Curves
from pblab._rule.frozen import copied
from pblab._rule.rule import Rule
from pblab._rule.validated import ValidatedRule
from pblab._sources.data_matrix import data_of
from pblab.theory._common.no_theory import NoTheory
from pblab.theory._gradient.differentiable import DifferentiableTheory, Goal
from pblab.theory._gradient.live_rule import irregular_direction
from pblab.theory._solve import solve_setup

_VALUE_AGREEMENT = 0.02  # between the two solvers. On the shipped rules they are within 0.5%
_GRADIENT_AGREEMENT = 0.1  # on the shipped rules it is within 2%,
_GRADIENT_FLOOR = 0.005  # or 0.001 next to an optimum
_DISTANCES = (1e-2, 2e-3)  # by which the weights move for a finite difference
_LEAST_SHARE_OF_GAIN = 0.5  # of the predicted one, that a simulation must bear out
_DOUBT = 3  # standard errors


class Simulated(NamedTuple):
    """With the trained rule, and with the rule as it was given. E_g is the test error, if there is a test part."""

    value: Estimate
    E_g: Estimate
    value_before: Estimate
    E_g_before: Estimate


def theory_for(goal: Goal, rule: Rule) -> Curves:
    setup = dataclasses.replace(goal.setup, rule=ValidatedRule(rule))
    return solve_setup(setup, np.array([goal.t]), as_guide=True)


def value_of(goal: Goal, theory: Curves) -> float:
    return float(theory.mean(goal.quantity)[0])


def confirm_on_model(rule: Rule, theory: DifferentiableTheory, solved: Curves) -> None:
    """Warns unless the ordinary solver, which gave `solved`, has the same value and the same slope."""
    goal = theory.goal
    reached = loss_with_gradient(rule, [theory]).exp().item()
    if abs(math.log(value_of(goal, solved) / reached)) <= _VALUE_AGREEMENT:
        _confirm_gradient(rule, goal.objective, lambda moved: math.log(value_of(goal, theory_for(goal, moved))))
        return
    reasons = validity_of(solved).messages
    warn(
        f"Training reached {goal.objective} = {reached:.4g} on its grids, but theory.solve gives "
        f"{value_of(goal, solved):.4g}. {reasons[0] if reasons else 'Trust the second, or simulate.'}"
    )


def confirm_on_data(rule: Rule, theory: DifferentiableTheory, solved: Curves, runs: int, seed: int) -> Simulated:
    """Warns unless a simulation bears out the gain from the goal's own rule to this one, whose theory is `solved`."""
    goal = theory.goal
    try:
        theory.require_right_gradient()
    except NoTheory as reason:
        warn(f"Better weights may have been missed. {reason}")
    trained = dataclasses.replace(goal.setup, rule=ValidatedRule(rule))
    before, after = simulate_together([goal.setup, trained], goal.t, range(runs), seed)
    name = goal.quantity
    found = Simulated(*(Estimate.at_end(curves, each) for curves in (after, before) for each in (name, "E_g")))

    predicted = value_of(goal, solve_setup(goal.setup, np.array([goal.t]), as_guide=True))
    promised = (1 - value_of(goal, solved) / predicted) * found.value_before.mean if predicted else 0.0
    gains = getattr(before, name)[:, 0] - getattr(after, name)[:, 0]
    most = gains.mean() + _DOUBT * gains.std(ddof=1) / math.sqrt(runs)
    if math.isnan(found.value.mean) or most < _LEAST_SHARE_OF_GAIN * promised:
        warn(
            f"On {data_of(goal.setup.source).name} a simulation does not bear out the training's gain: in {runs} runs "
            f"{name} went from {found.value_before} to {found.value}. Take fewer steps, or use tune."
        )
    return found


def _confirm_gradient(rule: Rule, name: str, log_error: Callable[[Rule], float]) -> None:
    """The one that is on the rule's weights, against a finite difference."""
    weights = {key: weight for key, weight in rule.named_parameters() if weight.requires_grad}
    gradient = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in weights.values()]
    # Along the gradient alone, a part that it lacks would not show.
    pairs = zip(_unit(gradient), _unit(irregular_direction(gradient)), strict=True)
    direction = _unit([along + other / 2 for along, other in pairs])
    found = sum((part * toward).sum().item() for part, toward in zip(gradient, direction, strict=True))

    def log_error_at(distance: float) -> float:
        moved = copied(rule).double()
        for key, toward in zip(weights, direction, strict=True):
            moved.get_parameter(key).data += distance * toward
        return log_error(moved)

    # A wide difference is misled by curvature, and a narrow one by the solver's noise.
    for distance in _DISTANCES:
        try:
            expected = (log_error_at(distance) - log_error_at(-distance)) / (2 * distance)
        except RuleError:  # the rule is not valid there
            expected = math.nan
        if abs(found - expected) <= _GRADIENT_AGREEMENT * abs(expected) + _GRADIENT_FLOOR:
            return
    warn(
        f"At the trained weights the gradient gives ln {name} a slope of {found:.3g}, but theory.solve gives "
        f"{expected:.3g}. {name} is right, but better weights may have been missed."
    )


def _unit(parts: list[torch.Tensor]) -> list[torch.Tensor]:
    length = math.sqrt(sum(part.double().square().sum().item() for part in parts))
    return [part.double() / (length or 1) for part in parts]
