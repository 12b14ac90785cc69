"""Learning a rule's own weights, by gradient descent on the theory's E_g."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Sequence
from concurrent.futures import CancelledError
from typing import Any

import numpy as np
import torch

from pblab._api.progress import progress_bar, signals_held
from pblab._api.training_folder import Progress, TrainingFolder
from pblab._compiler.calling import default_modes
from pblab._core.host import Stop, stop_request
from pblab._core.problem import Problem, Start
from pblab._core.validation import positive, warn, whole
from pblab._rule.frozen import copied
from pblab._rule.loading import RuleLike, as_rule
from pblab._rule.rule import FunctionRule, name_of
from pblab._rule.schedule import EtaLike, Schedule
from pblab._rule.setup import LearningSetup
from pblab.theory._gradient import DifferentiableTheory
from pblab.theory._scope import NoTheory
from pblab.theory._solve import averaged

_AGREEMENT = 0.02  # between the two solvers. On the shipped rules they are within 0.5%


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

    A warning says if `theory.solve` does not confirm the result, since an optimiser can exploit a coarse grid.
    """
    problems = list(problem) if isinstance(problem, Sequence) else [problem]
    t, steps, lr = positive("t", t), whole("steps", steps, 0, 10**9), positive("lr", lr)
    learner, schedule = copied(as_rule(rule)), Schedule(eta)
    if not problems:
        raise ValueError("problem is empty. Give a Problem, or several.")
    if not (weights := [weight for weight in learner.parameters() if weight.requires_grad]):
        raise ValueError(f"{name_of(learner)} has no nn.Parameter to train. For plain parameters, use tune.")
    rate: Any = schedule.function.rule if schedule.function else schedule.label
    theories = [DifferentiableTheory(learner, each, t, rate, start, weight_decay) for each in problems]
    state, stop = Progress(learner, torch.optim.Adam(weights, lr)), Stop()
    with contextlib.ExitStack() as stack:
        folder = None if out is None else TrainingFolder(out, theories, lr, state, overwrite, stack)
        bar = stack.enter_context(
            progress_bar(progress, total=steps + 1, initial=len(state.history), unit=" steps", unit_scale=False)
        )
        stack.enter_context(signals_held(stop))
        stack.callback(stop_request.reset, stop_request.set(stop))
        stack.callback(folder.save if folder else bool)
        while len(state.history) <= steps:
            if stop.requested:
                raise CancelledError
            _step(state, theories, weights)
            bar.set_postfix_str(f"E_g = {state.history[-1]:.5g}", refresh=False)
            bar.update()
            if folder:
                folder.update(last=len(state.history) > steps)
    learner.load_state_dict(state.best)
    learner.zero_grad()
    setups = (LearningSetup.of(learner, each, schedule, start, weight_decay=weight_decay) for each in problems)
    solved = [averaged(setup, np.array([t]), "exact") for setup in setups]
    errors, expected = np.array([curves.E_g[0, 0] for curves in solved]), np.nanmin(state.history)
    if not abs(math.log((found := math.exp(np.log(errors).mean())) / expected)) <= _AGREEMENT:
        reason = next(filter(None, (curves.meta["no_theory"] for curves in solved)), "Trust the second, or simulate.")
        warn(f"Training reached E_g = {expected:.4g} on its grids, but theory.solve gives {found:.4g}. {reason}")
    is_plain_module = (
        isinstance(learner, FunctionRule) and isinstance(rule, torch.nn.Module) and as_rule(rule) is not rule
    )
    trained = learner.function if is_plain_module else learner
    return Trained(trained, errors if isinstance(problem, Sequence) else float(errors[0]), state.history)


def _step(state: Progress, theories: list[DifferentiableTheory], weights: list[torch.nn.Parameter]) -> None:
    state.optimiser.zero_grad()
    try:
        loss = torch.stack([theory.error().log() for theory in theories]).mean()
        if not loss.requires_grad:
            raise ValueError(f"No parameter of {name_of(state.rule)} has a gradient. Use tune, which needs none.")
        loss.backward()
        if not torch.nn.utils.clip_grad_norm_(weights, 1.0).isfinite():
            raise NoTheory("The gradient is not finite. Guard the rule's roots, logarithms and divisions with clamp.")
    except NoTheory:
        if not state.history:
            raise
        state.rule.load_state_dict(state.best)
        state.optimiser.param_groups[0]["lr"] /= 2
        state.optimiser.state.clear()
        state.history.append(math.nan)
        return
    if not (E_g := loss.exp().item()) >= np.nanmin([math.inf, *state.history]):
        state.best = {name: value.detach().clone() for name, value in state.rule.state_dict().items()}
    state.history.append(E_g)
    state.optimiser.step()
