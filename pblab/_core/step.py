"""A label, the sign of a step, and what a mistake is. Arrays, tensors and the compiled loops all take this code."""

from typing import Any


def label_of(target: Any, noise: Any, regression: bool) -> Any:
    """The noise is added to a real label. For a label ±1 it is a factor ±1, and a target of 0 gives +1."""
    return target + noise if regression else (2 * (target >= 0) - 1) * noise


def step_of(rate: Any, T: Any, F: Any, is_delta: bool) -> Any:
    """The multiple of the input that is added to a unit: (η/N)δ. A `Rule` has δ = TF, and a `DeltaRule` δ = F."""
    return rate * F if is_delta else rate * T * F


def is_mistake(output: Any, T: Any) -> Any:
    """An output of 0 answers +1."""
    return (output >= 0) != (T > 0)


def loss_of(output: Any, T: Any, regression: bool) -> Any:
    """What one example adds to an error."""
    return 0.5 * (output - T) ** 2 if regression else is_mistake(output, T)
