"""The sign of a step, and what a mistake is. Arrays, tensors and the compiled loops all take this code."""

from typing import Any


def step_of(rate: Any, T: Any, F: Any) -> Any:
    """The multiple of the input that is added to the student. The rate is η/N."""
    return rate * T * F


def is_mistake(field: Any, T: Any) -> Any:
    """A field of 0 answers +1."""
    return (field >= 0) != (T > 0)
