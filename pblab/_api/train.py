"""Learning a rule's own weights, by gradient descent on the theory's E_g."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from typing import Any

import numpy as np
import torch

from pblab._api.progress import progress_bar, signals_held
from pblab._api.training_folder import TrainingFolder, TrainingState
from pblab._compiler.calling import RuleError, default_modes
from pblab._core.curves import Curves
from pblab._core.host import Stop, stop_request
from pblab._core.problem import Problem, Start
from pblab._core.validation import positive, warn, whole
from pblab._rule.frozen import copied
from pblab._rule.loading import RuleLike, as_rule
from pblab._rule.rule import FunctionRule, Rule, name_of
from pblab._rule.schedule import EtaLike, Schedule
from pblab._rule.setup import LearningSetup
from pblab.theory._gradient import DifferentiableTheory
from pblab.theory._live_rule import irregular_direction
from pblab.theory._no_theory import NoTheory
from pblab.theory._solve import averaged

_VALUE_AGREEMENT = 0.02  # between the two solvers. On the shipped rules they are within 0.5%
_GRADIENT_AGREEMENT, _GRADIENT_FLOOR = 0.1, 0.005  # relative and absolute. They are within 2% or 0.001
_DISTANCES = (1e-2, 2e-3)  # by which the weights move for a finite difference


@dataclasses.dataclass(frozen=True)
class Trained:
    """What `train` found.

    Attributes:
        rule: A copy of the given rule, with the best weights.
        E_g: What `theory.solve` gives for it. For several problems, an array with a value for each.
        history: E_g on the gradient's grids before each step, and after the last. For several problems it is their
            geometric mean, and it is NaN where a step left the theory and was taken back.
    """

    rule: Any
    E_g: Any
    history: list[float]


@default_modes()
def train(
    rule: RuleLike,
    problem: Problem | Sequence[Problem],
    t: float,
    *,
    steps: int = 100,
    lr: float = 0.02,
    eta: EtaLike = 1.0,
    start: Start = Start(),
    weight_decay: float = 0.0,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
) -> Trained:
    """Lower ln E_g at time t with Adam, over the rule's nn.Parameters. The given rule is left alone.

    Args:
        rule, eta, start, weight_decay: As in `simulate`. η is not trained.
        problem: One, or several for which one rule is to be good. Under bias each needs a `lambda2`.
        t: The time at which E_g counts.
        steps, lr: Adam's.
        out: A folder for the weights and TensorBoard. `load_rule(out)` opens it, and the same call carries on.
        overwrite: Replace what `out` holds.
        progress: Whether to show a bar.

    A warning says if `theory.solve` does not confirm the result or its gradient.
    """
    problems = list(problem) if isinstance(problem, Sequence) else [problem]
    t = positive("t", t)
    steps = whole("steps", steps, 0, 10**9)
    lr = positive("lr", lr)
    given = as_rule(rule)
    learner = copied(given)
    schedule = Schedule(eta)
    if not problems:
        raise ValueError("problem is empty. Give a Problem, or several.")
    weights = [weight for weight in learner.parameters() if weight.requires_grad]
    if not weights:
        raise ValueError(f"{name_of(learner)} has no nn.Parameter to train. For plain parameters, use tune.")
    rate: Any = schedule.function.rule if schedule.function else schedule.label
    theories = [DifferentiableTheory(learner, each, t, rate, start, weight_decay) for each in problems]
    _require_own_weights(given, theories[0])

    state = TrainingState(learner, torch.optim.Adam(weights, lr))
    with contextlib.ExitStack() as stack:
        folder = None if out is None else TrainingFolder(out, theories, state, overwrite, stack)
        _descend(state, theories, steps, folder, progress)
    learner.load_state_dict(state.best)

    def solve(candidate: Rule) -> list[Curves]:
        setups = (LearningSetup.of(candidate, each, schedule, start, weight_decay=weight_decay) for each in problems)
        return [averaged(setup, np.array([t]), "exact") for setup in setups]

    solved = solve(learner)
    if _value_is_confirmed(np.nanmin(state.history), solved):
        _confirm_gradient(learner, theories, solve)
    learner.zero_grad()
    errors = np.array([curves.E_g[0, 0] for curves in solved])
    trained: Any = learner
    if isinstance(learner, FunctionRule) and isinstance(rule, torch.nn.Module) and given is not rule:
        trained = learner.function  # a plain module comes back as one
    return Trained(trained, errors if isinstance(problem, Sequence) else float(errors[0]), state.history)


def _require_own_weights(given: Rule, theory: DifferentiableTheory) -> None:
    read = set(map(id, theory.rule.parameters))
    shared = [name for name, weight in given.named_parameters() if id(weight) in read]
    if shared:
        raise ValueError(
            f"{name_of(given)} cannot be copied for training: it reaches its weight {shared[0]} through a global or "
            "a closure, which a copy would share. Reach it through self."
        )


def _descend(
    state: TrainingState,
    theories: list[DifferentiableTheory],
    steps: int,
    folder: TrainingFolder | None,
    progress: bool | None,
) -> None:
    stop = Stop()
    with contextlib.ExitStack() as stack:
        bar = progress_bar(progress, total=steps + 1, initial=len(state.history), unit=" steps", unit_scale=False)
        stack.enter_context(bar)
        stack.enter_context(signals_held(stop))
        stack.callback(stop_request.reset, stop_request.set(stop))
        if folder:
            stack.callback(folder.save)
        while len(state.history) <= steps:
            if stop.requested:
                raise CancelledError
            _step(state, theories)
            bar.set_postfix_str(f"E_g = {state.history[-1]:.5g}", refresh=False)
            bar.update()
            if folder:
                folder.update(last=len(state.history) > steps)


def _loss(rule: Rule, theories: list[DifferentiableTheory]) -> torch.Tensor:
    """The mean of ln E_g. Its gradient is left on the rule's weights."""
    rule.zero_grad()
    loss = torch.stack([theory.error().log() for theory in theories]).mean()
    if not loss.requires_grad:
        raise ValueError(f"No parameter of {name_of(rule)} has a gradient. Use tune, which needs none.")
    loss.backward()
    return loss


def _step(state: TrainingState, theories: list[DifferentiableTheory]) -> None:
    try:
        E_g = _loss(state.rule, theories).exp().item()
        if not torch.nn.utils.clip_grad_norm_(state.group["params"], 1.0).isfinite():
            raise NoTheory("The gradient is not finite. Guard the rule's roots, logarithms and divisions with clamp.")
    except NoTheory:
        if not state.history:
            raise
        state.rule.load_state_dict(state.best)
        state.group["lr"] /= 2
        state.optimiser.state.clear()
        state.history.append(math.nan)
        return
    if not state.history or E_g < np.nanmin(state.history):
        state.best = {name: value.detach().clone() for name, value in state.rule.state_dict().items()}
    state.history.append(E_g)
    state.optimiser.step()


def _log_error(solved: list[Curves]) -> float:
    return float(np.mean([np.log(curves.E_g[0, 0]) for curves in solved]))


def _value_is_confirmed(reached: float, solved: list[Curves]) -> bool:
    """Warns if it is not."""
    if abs(_log_error(solved) - math.log(reached)) <= _VALUE_AGREEMENT:
        return True
    reasons = [curves.meta["no_theory"] for curves in solved if curves.meta["no_theory"]]
    warn(
        f"Training reached E_g = {reached:.4g} on its grids, but theory.solve gives "
        f"{math.exp(_log_error(solved)):.4g}. {reasons[0] if reasons else 'Trust the second, or simulate.'}"
    )
    return False


def _confirm_gradient(rule: Rule, theories: list[DifferentiableTheory], solve: Callable[[Rule], list[Curves]]) -> None:
    """Warns unless a finite difference of the ordinary solver gives the same slope."""
    _loss(rule, theories)
    weights = {name: weight for name, weight in rule.named_parameters() if weight.requires_grad}
    gradient = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in weights.values()]
    # Along the gradient alone, a part that it lacks would not show.
    pairs = zip(_unit(gradient), _unit(irregular_direction(gradient)), strict=True)
    direction = _unit([along + other / 2 for along, other in pairs])
    found = sum((part * toward).sum().item() for part, toward in zip(gradient, direction, strict=True))

    def log_error_at(distance: float) -> float:
        moved = copied(rule).double()
        for name, toward in zip(weights, direction, strict=True):
            moved.get_parameter(name).data += distance * toward
        return _log_error(solve(moved))

    # A wide difference is misled by curvature, and a narrow one by the solver's noise.
    for distance in _DISTANCES:
        try:
            expected = (log_error_at(distance) - log_error_at(-distance)) / (2 * distance)
        except RuleError:  # the rule is not valid there
            expected = math.nan
        if abs(found - expected) <= _GRADIENT_AGREEMENT * abs(expected) + _GRADIENT_FLOOR:
            return
    warn(
        f"At the trained weights the gradient gives ln E_g a slope of {found:.3g}, but theory.solve gives "
        f"{expected:.3g}. E_g is right, but better weights may have been missed."
    )


def _unit(parts: list[torch.Tensor]) -> list[torch.Tensor]:
    length = math.sqrt(sum(part.double().square().sum().item() for part in parts))
    return [part.double() / (length or 1) for part in parts]
