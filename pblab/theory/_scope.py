"""Which rules and problems have a theory at all."""

from typing import Any

import numpy as np

from pblab._core.problem import Problem
from pblab._rule import probes
from pblab._rule.setup import LearningSetup

_LARGE_N = 10**6  # for a memory's change, which at a larger N would be lost in its rounding
_SLOW = 0.01  # a fixed rate counts as slow below this, and below 10/N


class NoTheory(ValueError):
    """No theory applies here. The message says why."""


def example_of(inputs: dict[str, Any], F: Any, eta: Any, N: int) -> dict[str, Any]:
    """What `update_memory` takes, as arrays or tensors."""
    zero = 0 * inputs["T"]
    return inputs | {
        "F": F,
        "eta": eta + zero,
        "step": eta / N * inputs["T"] * F,
        "seen": inputs["t"] * N,
        "N": N + zero,
    }


def _changes(setup: LearningSetup, N: int) -> dict[str, float]:
    """The most that one example does to each memory, relative to its size."""
    rule = setup.rule
    inputs = probes.with_memory(probes.usual_inputs(), rule.numbers)
    new = rule.apply_to_arrays("update_memory", example_of(inputs, rule.on_arrays(inputs), 1.0, N))
    pairs = {memory.key: (inputs[memory.symbol], new[memory.symbol]) for memory in rule.numbers}
    return {key: float(np.nanmax(np.abs(after - old)) / np.abs(old).max()) for key, (old, after) in pairs.items()}


def _at_fixed_rates(setup: LearningSetup) -> list[str]:
    """The memory whose change does not fall as 1/N."""
    if "update_memory" not in setup.rule.methods or "update_weights" in setup.rule.methods:
        return []
    near, far = _changes(setup, 10**4), _changes(setup, 10**8)
    return [key for key in near if far[key] > 1e-3 * near[key]]


def memory_N(setup: LearningSetup) -> int:
    """The N at which to take N times a memory's change."""
    return setup.problem.N if _at_fixed_rates(setup) else min(setup.problem.N, _LARGE_N)


def require_theory(setup: LearningSetup) -> None:
    problem, N = setup.problem, setup.problem.N
    if isinstance(problem, Problem) and problem.training_set:
        raise NoTheory("on a finite training set examples come again, and the theory is for fresh ones")
    if "measured_weights" in setup.rule.methods:
        raise NoTheory("it defines measured_weights, and the theory follows the student alone")
    if "update_weights" in setup.rule.methods:
        raise NoTheory("it defines update_weights, and the theory is for a step along the input")
    for key in (key for key in _at_fixed_rates(setup) if _changes(setup, N)[key] > min(_SLOW, 10 / N)):
        raise NoTheory(
            f"its memory {key} is fast. The theory needs one that changes by O(1/N) an example: divide by example.N"
        )
