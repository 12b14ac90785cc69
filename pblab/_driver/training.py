"""Gradient descent on the theory's error."""

import contextlib
import math
from concurrent.futures import CancelledError

import numpy as np
import torch

from pblab._core.bars import progress_bar
from pblab._core.host import Stop, stop_request
from pblab._driver.signals import signals_held
from pblab._driver.training_folder import TrainingFolder, TrainingState
from pblab._rule.rule import Rule, name_of
from pblab.theory._common.no_theory import NoTheory
from pblab.theory._gradient.differentiable import DifferentiableTheory


def descend(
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
            bar.set_postfix_str(f"error = {state.history[-1]:.5g}", refresh=False)
            bar.update()
            if folder:
                folder.update(last=len(state.history) > steps)


def loss_with_gradient(rule: Rule, theories: list[DifferentiableTheory]) -> torch.Tensor:
    """The mean logarithm of the errors. Its gradient is left on the rule's weights."""
    rule.zero_grad()
    loss = torch.stack([theory.error().log() for theory in theories]).mean()
    if not loss.requires_grad:
        raise ValueError(f"No parameter of {name_of(rule)} has a gradient. Use tune, which needs none.")
    loss.backward()
    return loss


def _step(state: TrainingState, theories: list[DifferentiableTheory]) -> None:
    try:
        error = loss_with_gradient(state.rule, theories).exp().item()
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
    if not state.history or error < np.nanmin(state.history):
        state.best = {name: value.detach().clone() for name, value in state.rule.state_dict().items()}
    state.history.append(error)
    state.optimiser.step()
