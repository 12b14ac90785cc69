"""What the solvers hand to a rule in place of a real example. Arrays and tensors take the same code."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch

from pblab._core.step import step_of
from pblab._rule.stepping import CallableRule

Inputs = dict[str, Any]


class State(NamedTuple):
    """The slow variables at one time. J and θ may hold a value for each α, and `memory` one for each of the rule's."""

    t: Any
    J: Any
    theta: Any
    memory: Any


def rule_inputs(rule: CallableRule, state: State, u: Any, T: Any, **geometry: Any) -> Inputs:
    """Values that broadcast to what `forward` takes. `geometry` has whichever of ω, λ₁ and λ₂ there are."""
    memory = {entry.symbol: value for entry, value in zip(rule.numbers, state.memory, strict=True)}
    return {"J": state.J, "u": u, "T": T, "t": state.t, "theta": state.theta, **geometry, **memory}


def broadcast_inputs(rule: CallableRule, state: State, u: Any, T: Any, **geometry: Any) -> Inputs:
    """t and what `forward` takes, as tensors of one shape."""
    given = rule_inputs(rule, state, u, T, **geometry)
    names = dict.fromkeys(("t", *rule.takes("forward")))
    tensors = torch.broadcast_tensors(*(torch.as_tensor(given[name], dtype=torch.float64) for name in names))
    return dict(zip(names, tensors, strict=True))


def memory_changes(
    rule: CallableRule, apply: Callable[[str, Inputs], Mapping[str, Any]], inputs: Inputs, F: Any, eta: Any, N: int
) -> list[Any]:
    """What one example adds to each memory. `apply` is the rule's, for arrays or for tensors.

    The inputs have one shape, but for an axis of units. Unless they have `seen`, it is tN.
    """
    if not rule.numbers:
        return []
    zero = 0 * inputs["T"]
    rate, T = (values[..., None] if rule.units else values for values in (eta / N + zero, inputs["T"]))
    example = {
        "F": F,
        "eta": eta + zero,
        "step": step_of(rate, T, F, rule.is_delta),
        "seen": inputs["t"] * N,
        "N": N + zero,
    }
    new = apply("update_memory", example | inputs)
    return [new.get(entry.symbol, inputs[entry.symbol]) - inputs[entry.symbol] for entry in rule.numbers]
