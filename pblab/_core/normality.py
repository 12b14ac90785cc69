"""Whether the fields of inputs ±1 are near enough to normal for the formula of E_g. Where they are not, it is counted.

A field is a sum over the weights. It is far from normal if few inputs differ from the majority, or if a few weights
outweigh the rest. It is also far from normal on a fine scale if all weights are multiples of one number, and that scale
decides E_g once the student is near the teacher.
"""

import enum
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pblab._core.validation import Floats

COUNTED_INPUTS = 2**14  # for each run. An error of 0.01 is then good to 8% in one run, less than runs differ
_ALLOWED_ERROR = 0.05  # relative, in E_g. For a teacher's ripple N^−½ takes its place where that is larger
_FEWEST_INPUTS = 30  # with fewer there are so few patterns that a student learns them all
_SKEW_ERROR = 10  # times a²/(σ²N) is the formula's relative error for a student that has learned well
_MOST_CONCENTRATION = 0.1  # as of ten equal weights, which change the mean size of a field by 2.5%
_BEYOND_RANDOM = 12  # over N. A random vector has 3/N, and this less than once in 10⁵
_ROUNDED_ACROSS = 1e-5  # of the student's length, below which its part across the teacher may be rounding alone

_MULTIPLES = np.arange(1, 513) * math.pi / 8  # of 1/weight, so integers up to 64 are found
_LARGEST_FEW = 64  # weights, which rule out most frequencies cheaply
_SIGNIFICANT = 4.5  # standard deviations of a random teacher
_KERNEL = 3.3  # a ripple of frequency k in the teacher's field enters E_g with the weight 1/(1 + (kσθ)²/this)


class Cause(enum.IntEnum):
    """Of fields that are not normal. 0 is none."""

    INPUTS = 1
    TEACHER = 2
    STUDENT = 3


def has_few_inputs(N: int, bias: float) -> bool:
    """Too few of them, or too few that differ from the majority."""
    return N < _FEWEST_INPUTS or _SKEW_ERROR * bias**2 / ((1 - bias**2) * N) > _ALLOWED_ERROR


def causes_in(vectors: NDArray[Any], teachers: NDArray[Any], critical_angles: Floats, drifted: Floats) -> Floats:
    """The `Cause` for measured vectors [runs, times, N], whose teachers [runs, N] have `drifted` by δt."""
    with np.errstate(all="ignore"):  # a run that has failed, or Q = 0
        unit = vectors.astype(np.float64)
        unit /= np.sqrt(np.vecdot(unit, unit))[..., None]
        omega = np.vecdot(unit, teachers[:, None])
        across = unit - omega[..., None] * teachers[:, None]
        sine_square = np.vecdot(across, across)
        of_across = _fourth_powers(across) / (sine_square + _ROUNDED_ACROSS**2) ** 2
        concentration = np.maximum(_fourth_powers(unit), of_across)
    is_concentrated = concentration > max(_MOST_CONCENTRATION, _BEYOND_RANDOM / unit.shape[-1])
    is_coarse = is_too_near(np.arctan2(np.sqrt(sine_square), omega), critical_angles, drifted)
    return np.select([is_coarse, is_concentrated], [Cause.TEACHER, Cause.STUDENT]).astype(np.float64)


def is_too_near(theta: Floats, critical_angles: Floats, drifted: Floats) -> NDArray[np.bool_]:
    """For θ as [runs, times]. A drift adds a normal part to the teacher, which smooths its field as θ does."""
    return np.asarray(np.minimum(theta, np.pi - theta) ** 2 + 2 * drifted < critical_angles[:, None] ** 2)


def _fourth_powers(vectors: Floats) -> Floats:
    squares = vectors * vectors
    return np.asarray(np.vecdot(squares, squares))


def critical_angle(teacher: Floats, sigma: float) -> float:
    """The angle θ below which E_g is off for this teacher of length 1, or 0 if there is none.

    The characteristic function of its field is at most exp(−σ² Σ sin²(kBᵢ)/2) in size. That is tried wherever it
    could rise above the normal law's: round the multiples of π over the largest weight, and over the median one.
    """
    N = teacher.size
    weights = np.sort(np.abs(teacher[teacher != 0]))[::-1]
    allowed = max(_ALLOWED_ERROR, N**-0.5)
    k = np.concatenate([_MULTIPLES / weights[0], _MULTIPLES / weights[weights.size // 2]])
    k = k[np.exp(-(sigma**2) * _sine_squares(k, weights[:_LARGEST_FEW]) / 2) > allowed]
    found = _sine_squares(k, weights)
    if_random = -N / 2 * np.expm1(-2 * k**2 / N)
    scatter = -math.sqrt(N / 8) * np.expm1(-4 * k**2 / N)
    excess = np.exp(-(sigma**2) * found / 2) - np.exp(-(sigma**2) * k**2 / 2)
    counts = (excess > allowed) & (found < if_random - _SIGNIFICANT * scatter)
    squares = _KERNEL * (excess[counts] / allowed - 1) / (k[counts] * sigma) ** 2
    return math.sqrt(squares.max(initial=0))


def _sine_squares(k: Floats, weights: Floats) -> Floats:
    blocks = np.array_split(k, 1 + k.size * weights.size // 2**20)
    return np.concatenate([(np.sin(np.outer(block, weights)) ** 2).sum(1) for block in blocks])
