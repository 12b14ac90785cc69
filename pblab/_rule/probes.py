"""Fixed inputs on which rules are checked, and by which a stored run knows its rule. They never change."""

import math

import numpy as np

from pblab._core.validation import Floats


def _evenly(count: int) -> list[Floats]:
    """Weyl sequences in (0, 1), which no library's generator can alter."""
    return [np.arange(1, count + 1, dtype=np.float64) * math.sqrt(prime) % 1 for prime in (2, 3, 5, 7, 11, 13, 17)]


def usual_inputs(count: int = 96) -> dict[str, Floats]:
    """Values that any run meets, so that every rule must be finite on them."""
    length, field, label, time, angle, first, second = _evenly(count)
    J, theta = 0.3 + 2.7 * length, 0.4 + angle
    values = {"J": J, "u": J * (5 * field - 2.5), "T": np.where(label < 0.5, -1.0, 1.0), "t": 0.01 + 30 * time**2}
    return {**values, "omega": np.cos(theta), "theta": theta, "lambda1": 2 * first - 1, "lambda2": 2 * second - 1}


def wide_inputs(count: int = 192) -> dict[str, Floats]:
    """Values over many decades, with the ties u = 0 and J = 0."""
    length, field, label, time, angle, first, second = _evenly(count)
    J, theta = 10 ** (4 * length - 2), np.pi * angle**3
    J[::48] = 0
    u = J * (6 * field - 3) ** 3
    u[::7] = 0
    values = {"J": J, "u": u, "T": np.where(label < 0.5, -1.0, 1.0), "t": 10 ** (9 * time - 3)}
    return {**values, "omega": np.cos(theta), "theta": theta, "lambda1": 8 * first - 4, "lambda2": 4 * second - 2}


def all_inputs() -> dict[str, Floats]:
    usual, wide = usual_inputs(), wide_inputs()
    return {name: np.concatenate([usual[name], wide[name]]) for name in usual}
