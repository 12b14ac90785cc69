"""The generalization error at large N, relatively accurate up to ω = ±1 and far into the tails.

With α = λ₁/σ, β = λ₂/σ, D = |α − β|/2 and M = |α + β|/2, the two error rates are C and C + gap, where

    C   = (1/π) ∫₀^tan(θ/2) exp(−[D²(1 + 1/s²) + M²(1 + s²)]/2) ds/(1 + s²)
    gap = Φ(M + D) − Φ(M − D)

Owen's T gives the same quickly, but only to an absolute accuracy, so small values are integrated.
"""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from pblab._core.validation import Floats

_OWEN_ABOVE = 1e-5
_DEPTH = 36.0  # the integrand is followed down to exp(−36) of its peak
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(12)
_BLOCK = 8192


def error_rates(bias: ArrayLike, lambda1: ArrayLike, lambda2: ArrayLike, omega: ArrayLike) -> tuple[Floats, Floats]:
    """(p_up, p_down): how often the clean teacher says +1 and the student −1, and the reverse.

    bias, lambda1, lambda2 and omega are as in `generalization_error`.
    """
    return _rates(*_checked(bias, lambda1, lambda2, omega), each=True)


def generalization_error(bias: ArrayLike, lambda1: ArrayLike, lambda2: ArrayLike, omega: ArrayLike) -> Floats:
    """E_g = p_up + p_down, for large N and against the clean teacher. Without bias it is θ/π.

    Args:
        bias: The mean a of an input's entries. All four broadcast.
        lambda1, lambda2: The overlaps of the student's and the teacher's directions with the bias vector.
        omega: The cosine of the angle θ between student and teacher.
    """
    up, down = _rates(*_checked(bias, lambda1, lambda2, omega), each=False)
    return up + down


def error_at_angle(bias: ArrayLike, lambda1: ArrayLike, lambda2: ArrayLike, theta: ArrayLike) -> Floats:
    """E_g from θ, which keeps the digits that ω = cos θ loses near 1."""
    up, down = _rates(bias, lambda1, lambda2, np.tan(np.asarray(theta) / 2), each=False)
    return up + down


def _checked(bias: ArrayLike, lambda1: ArrayLike, lambda2: ArrayLike, omega: ArrayLike) -> tuple[Floats, ...]:
    a, first, second, cosine = (np.asarray(value, dtype=np.float64) for value in (bias, lambda1, lambda2, omega))
    if (bad := a[~(np.abs(a) < 1)]).size:
        raise ValueError(f"bias is {bad[0]}, but must satisfy -1 < bias < 1.")
    if (bad := cosine[np.abs(cosine) > 1 + 1e-12]).size:
        raise ValueError(f"omega is {bad[0]}, but it is the cosine R/√Q and must lie from -1 to 1.")
    cosine = np.clip(cosine, -1, 1)
    with np.errstate(divide="ignore"):
        return a, first, second, np.sqrt((1 - cosine) / (1 + cosine))


def _rates(*arguments: ArrayLike, each: bool) -> tuple[Floats, Floats]:
    """`each` asks for relative accuracy in both rates, not only in their sum."""
    arrays = np.broadcast_arrays(*(np.asarray(value, dtype=np.float64) for value in arguments))
    rates = np.empty((2, arrays[0].size))
    with np.errstate(all="ignore"):
        for first in range(0, arrays[0].size, _BLOCK):
            block = slice(first, first + _BLOCK)
            bias, lambda1, lambda2, tangent = (array.flat[block] for array in arrays)
            rates[:, block] = _block_rates(bias, lambda1, lambda2, tangent, each)
    up, down = rates.reshape(2, *arrays[0].shape)
    return up, down


def _block_rates(bias: Floats, lambda1: Floats, lambda2: Floats, tangent: Floats, each: bool) -> tuple[Floats, Floats]:
    sigma = np.sqrt((1 - bias) * (1 + bias))
    lambda1, lambda2 = np.clip(lambda1, -1e50, 1e50), np.clip(lambda2, -1e50, 1e50)
    tangent = np.minimum(tangent, 1e50)
    alpha = lambda1 / sigma
    beta = lambda2 / sigma
    lead = (lambda2 - lambda1) / sigma
    D, M = np.abs(lead) / 2, np.abs(lambda1 + lambda2) / (2 * sigma)
    gap = _gap(alpha, beta, D, M)
    shared = np.maximum(_by_owen(alpha, beta, lead, tangent) - gap, 0) / 2
    shared[tangent == 0] = 0
    small = ((shared if each else gap + 2 * shared) < _OWEN_ABOVE) & (tangent > 0)
    if small.any():
        shared[small] = _by_quadrature(D[small], M[small], tangent[small])
    return shared + np.where(lead > 0, gap, 0), shared + np.where(lead < 0, gap, 0)


def _gap(alpha: Floats, beta: Floats, D: Floats, M: Floats) -> Floats:
    side = np.where(alpha + beta < 0, 1.0, -1.0)
    difference = np.abs(special.ndtr(side * alpha) - special.ndtr(side * beta))
    series = 1 + D**2 * (M**2 - 1) / 6 + D**4 * (M**2 * (M**2 - 6) + 3) / 120
    return np.where(D * (1 + M) < 0.01, D * np.exp(-(M**2) / 2) * math.sqrt(2 / math.pi) * series, difference)


def _by_owen(alpha: Floats, beta: Floats, lead: Floats, tangent: Floats) -> Floats:
    alpha, beta = (np.where(value == 0, 1e-300, value) for value in (alpha, beta))
    slope = lead * (tangent + 1 / tangent) / 2
    both = special.owens_t(alpha, tangent + slope / alpha) + special.owens_t(beta, tangent - slope / beta)
    return np.asarray(2 * both + np.where((alpha < 0) != (beta < 0), 1, 0))


def _by_quadrature(D: Floats, M: Floats, tangent: Floats) -> Floats:
    """C, integrated over w = ln s, where the integrand is log-concave."""
    D, M = np.maximum(D, 1e-100), np.maximum(M, 1e-100)

    def exponent(square: Floats) -> Floats:
        return (D**2 / square + M**2 * square) / 2

    root = 1 + np.sqrt(1 + (2 * D * M) ** 2)
    peak = np.minimum(np.clip(1.0, 2 * D**2 / root, root / (2 * M**2)), tangent**2)
    level = exponent(peak) + np.abs(np.log(peak)) / 2 + _DEPTH
    reach = level - exponent(np.minimum(D / M, tangent**2))
    far = level + np.sqrt(level**2 - (D * M) ** 2)
    low = np.maximum(np.log(D**2 / far) / 2, -reach)
    high = np.minimum(np.minimum(np.log(far / M**2) / 2, reach), np.log(tangent))
    representable = (D**2 + M**2) / 2 + level - _DEPTH < 760
    panels = np.where(representable, 5 * 2 ** np.ceil(np.log2(np.maximum((high - low) / 3.75, 1))), 0)
    result = np.zeros_like(D)
    for count in np.unique(panels[panels > 0]).astype(int):
        rows = panels == count
        d, m, left, width = (column[rows, None] for column in (D, M, low, (high - low) / count))
        s = np.exp(left + width * (np.arange(count)[:, None] + (_NODES + 1) / 2).ravel())
        values = np.exp(-(d**2 * (1 + 1 / s**2) + m**2 * (1 + s**2)) / 2) / (s + 1 / s)
        result[rows] = (values * width * np.tile(_WEIGHTS, count)).sum(axis=1) / (2 * math.pi)
    return result
