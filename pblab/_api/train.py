"""Learning a rule's own weights, by gradient descent on the theory's error."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from pblab._compiler.calling import default_modes
from pblab._core.data import Data
from pblab._core.problem import Problem, Start
from pblab._core.validation import positive, whole
from pblab._driver.confirming import Simulated, confirm_on_data, confirm_on_model, theory_for, value_of
from pblab._driver.training import descend
from pblab._driver.training_folder import TrainingFolder, TrainingState, take_stored_form
from pblab._rule.frozen import copied
from pblab._rule.loading import RuleLike, as_rule
from pblab._rule.rule import FunctionRule, Rule, name_of
from pblab._rule.schedule import EtaLike, Schedule
from pblab._rule.trained import note_training
from pblab._sources.stream import MAX_RUNS, MAX_SEED
from pblab.theory._gradient.differentiable import DifferentiableTheory
from pblab.theory._gradient.error_at import differentiable


@dataclasses.dataclass(frozen=True)
class Trained:
    """What `train` found.

    Attributes:
        rule: A copy of the given rule on the CPU, with the best weights.
        E_g: What `theory.solve` gives for it. On data it is the test error of runs, or NaN without a test part.
        history: The objective on the gradient's grids before each step, and after the last. For several problems it
            is their geometric mean, and it is NaN where a step left the theory and was taken back. On data it is only
            the guide that was followed, and no error to report.
        value: The objective by `theory.solve`, or on data by runs. There E_g stands for the error on the training rows.
        simulated: None on the model. On data it has `value` and `E_g` by simulation, and `value_before` and
            `E_g_before` for the given rule. Each of these has a `mean` and a `sem`.

    For several problems `E_g` and `value` are arrays, and `simulated` is a list.
    """

    rule: Any
    E_g: Any
    history: list[float]
    value: Any = math.nan
    simulated: Any = None


@default_modes()
def train(
    rule: RuleLike,
    problem: Problem | Data | Sequence[Problem | Data],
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
    objective: str = "E_g",
    runs: int = 64,
    seed: int = 0,
    batch: int = 1,
) -> Trained:
    """Lower the logarithm of `theory.error_at` with Adam, over the rule's nn.Parameters. The given rule is left alone.

    Args:
        rule, eta, start, weight_decay, batch: As in `simulate`. η is not trained.
        problem: One, or several for which one rule is to be good. Under bias each `Problem` needs a `lambda2`. The
            weights never depend on the test part of data.
        t: The time at which the error counts.
        steps, lr: Adam's.
        out: A folder for the weights and TensorBoard. `load_rule(out)` opens it, and the same call carries on.
        overwrite: Replace what `out` holds.
        progress: Whether to show a bar.
        objective: "E_g", which on data is the error on the training rows, or "E_online" for the share of mistakes.
        runs, seed: Of the simulation that checks the result on data.

    A warning says if `theory.solve` does not confirm the result or its gradient, or a simulation its gain on data.
    """
    problems = list(problem) if isinstance(problem, Sequence) else [problem]
    t = positive("t", t)
    steps = whole("steps", steps, 0, 10**9)
    lr = positive("lr", lr)
    runs = whole("runs", runs, 2, MAX_RUNS)
    seed = whole("seed", seed, 0, MAX_SEED)
    given = as_rule(rule)
    learner = copied(given).cpu()
    if out is not None and not overwrite:
        take_stored_form(learner, out)
    schedule = Schedule(eta)
    if not problems:
        raise ValueError("problem is empty. Give a Problem, or several.")
    weights = [weight for weight in learner.parameters() if weight.requires_grad]
    if not weights:
        raise ValueError(f"{name_of(learner)} has no nn.Parameter to train. For plain parameters, use tune.")
    rate: Any = schedule.function.rule if schedule.function else schedule.label
    theories = [
        differentiable(learner, each, t, rate, start, weight_decay, objective, batch, coarse=True) for each in problems
    ]
    _require_own_weights(given, theories[0])
    for theory in theories:
        theory.require_right_gradient()
    note_training(learner, [each for each in problems if isinstance(each, Data)], start)

    state = TrainingState(learner, torch.optim.Adam(weights, lr))
    with contextlib.ExitStack() as stack:
        folder = None if out is None else TrainingFolder(out, theories, state, overwrite, stack)
        descend(state, theories, steps, folder, progress)
    learner.load_state_dict(state.best)

    E_g, value, simulated = zip(*(_confirmed(learner, theory, runs, seed) for theory in theories), strict=True)
    learner.zero_grad()
    trained: Any = learner
    if isinstance(learner, FunctionRule) and isinstance(rule, torch.nn.Module) and given is not rule:
        trained = learner.function  # a plain module comes back as one
    if isinstance(problem, Sequence):
        return Trained(trained, np.array(E_g), state.history, np.array(value), list(simulated))
    return Trained(trained, E_g[0], state.history, value[0], simulated[0])


def _confirmed(rule: Rule, theory: DifferentiableTheory, runs: int, seed: int) -> tuple[float, float, Simulated | None]:
    """E_g and the objective, by the ordinary solver or on data by runs, and those runs' figures."""
    solved = theory_for(theory.goal, rule)
    if theory.goal.setup.source.has_teacher:
        confirm_on_model(rule, theory, solved)
        return float(solved.E_g[0, 0]), value_of(theory.goal, solved), None
    simulated = confirm_on_data(rule, theory, solved, runs, seed)
    return simulated.E_g.mean, simulated.value.mean, simulated


def _require_own_weights(given: Rule, theory: DifferentiableTheory) -> None:
    read = set(map(id, theory.rule.parameters))
    shared = [name for name, weight in given.named_parameters() if id(weight) in read]
    if shared:
        raise ValueError(
            f"{name_of(given)} cannot be copied for training: it reaches its weight {shared[0]} through a global or "
            "a closure, which a copy would share. Reach it through self."
        )
