"""Learning a rule's own weights, by gradient descent on the theory's E_g."""

import contextlib
import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from pblab._compiler.calling import default_modes
from pblab._core.curves import Curves
from pblab._core.problem import Problem, Start
from pblab._core.validation import positive, whole
from pblab._driver.training import confirm_gradient, descend, value_is_confirmed
from pblab._driver.training_folder import TrainingFolder, TrainingState
from pblab._rule.frozen import copied
from pblab._rule.loading import RuleLike, as_rule
from pblab._rule.rule import FunctionRule, Rule, name_of
from pblab._rule.schedule import EtaLike, Schedule
from pblab._rule.setup import LearningSetup
from pblab.theory._gradient import DifferentiableTheory
from pblab.theory._solve import solve_setup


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
        descend(state, theories, steps, folder, progress)
    learner.load_state_dict(state.best)

    def solve(candidate: Rule) -> list[Curves]:
        setups = (LearningSetup.of(candidate, each, schedule, start, weight_decay=weight_decay) for each in problems)
        return [solve_setup(setup, np.array([t])) for setup in setups]

    solved = solve(learner)
    if value_is_confirmed(np.nanmin(state.history), solved):
        confirm_gradient(learner, theories, solve)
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
