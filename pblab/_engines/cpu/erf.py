"""erf from a table of Taylor series. The C library's branches on its argument, and took half of a committee's time."""

import math

import numpy as np
from scipy import special

from pblab._engines.cpu.loops import inlined

_PER_UNIT = 64  # nodes, between which the series is as exact as float64
_LAST = 6.0  # from where erf rounds to 1


def _series() -> np.ndarray:
    """The n-th derivative is (−1)ⁿ⁻¹Hₙ₋₁(x) times the first."""
    x = np.arange(_LAST * _PER_UNIT + 1)[:, None] / _PER_UNIT
    n = np.arange(1, 8)
    slopes = 2 / math.sqrt(math.pi) * np.exp(-x * x) * special.eval_hermite(n - 1, -x) / special.factorial(n)
    return np.hstack([special.erf(x), slopes])


_SERIES = _series()


@inlined
def erf(x: float) -> float:
    size = _LAST if abs(x) > _LAST else np.float64(abs(x))
    node = np.uint32((size if size > 0 else 0) * _PER_UNIT + 0.5)  # NaN too needs one
    c = _SERIES[node]
    h = size - node / _PER_UNIT
    square = h * h
    later = c[2] + h * c[3] + square * (c[4] + h * c[5] + square * (c[6] + h * c[7]))
    return math.copysign(c[0] + (h * c[1] + square * later), x)
