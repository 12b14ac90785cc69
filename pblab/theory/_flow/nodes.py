"""Weighted points that stand for standard normal numbers: the teachers', the units', and that of a real label's noise.

All have exact second moments, and each of those three parts can be reflected by itself. So a small rest of the units is
not drowned by the errors of the other two. The two variants err in different ways.
"""

import functools
import math

import numpy as np
from scipy import special
from scipy.stats import qmc

from pblab._compiler.form import Form
from pblab._core.validation import Floats
from pblab._rule.setup import LearningSetup
from pblab._rule.validated import ValidatedRule

_POINTS = 2**12  # and four times as many with each refinement
_SPACINGS = 0.95 * 0.95 ** np.arange(18)  # of a grid. A wider one is no better than Sobol points
_RADIUS = 4.4  # over the root of the spacing, so that cutting a grid off costs as much as its coarseness
_FARTHEST = 7.0
# For a δ that is linear in the label, two values with the mean 0 and the variance 1 are exact.
_TWO_NOISES = (np.array([[-1.0, 1.0], [0.5, 0.5]]), np.array([[-0.5, 2.0], [0.8, 0.2]]))
_ROUGH = {"lt", "le", "eq", "ne", "abs", "floor", "round", "fmod"}


def is_smooth(code: ValidatedRule) -> bool:
    steps = [step for program in code.programs.values() for step in program.steps]
    return bool(code.programs) and not any(step.operator in _ROUGH for step in steps)


def nodes_for(setup: LearningSetup, is_noisy: bool, variant: int, refinement: int) -> tuple[Floats, Floats]:
    """The points, with the noise's number last if it `is_noisy`, and their weights.

    An even grid is far better for smooth functions of a few numbers.
    """
    has_two_noises = is_noisy and setup.rule.form_in("forward", "T") <= Form.AFFINE
    size = setup.M + setup.K + (is_noisy and not has_two_noises)
    volume = math.pi ** (size / 2) / math.gamma(size / 2 + 1)
    counts = volume * (_RADIUS / _SPACINGS**1.5) ** size * 2 ** (1 - size / 2)
    is_plain = setup.source.regression and all(is_smooth(code) for code in (setup.rule, setup.target) if code)
    if not is_plain or counts[0] > _POINTS * 4**refinement:
        return _sobol((setup.M, setup.K, 1)[: 2 + is_noisy], _POINTS * 4**refinement, variant)
    # The first refinement is for the steps, since a grid is seldom at fault.
    later = max(refinement - 1, 0)
    spacing = _SPACINGS[counts <= max(_POINTS * 4**later, counts[0])][-1] / (2**later if size <= 3 else 1)
    z, weights = _grid(size, float(spacing), variant)
    if has_two_noises:
        noises, chances = _TWO_NOISES[variant]
        return np.column_stack([np.tile(z, (2, 1)), noises.repeat(len(z))]), np.outer(chances, weights).ravel()
    return z, weights


@functools.lru_cache(8)
def _grid(size: int, spacing: float, variant: int) -> tuple[Floats, Floats]:
    """A cubic one with its cubes' centres, which is as exact as a plain one of this spacing."""
    radius = min(_RADIUS / spacing**0.5, _FARTHEST) + variant * spacing / 4
    edge = spacing * 2**0.5
    steps = np.arange(-math.ceil(radius / edge) - 1, radius / edge + 1)
    halves = []
    for centre in (0, 1):
        z = np.zeros((1, 0))
        for axis in range(size):
            line = edge * (steps + (centre + variant * (axis + 1)) % 2 / 2)
            z = np.column_stack([z.repeat(line.size, 0), np.tile(line, len(z))])
            z = z[(z * z).sum(1) < radius**2]
        halves.append(z)
    z = np.vstack(halves)
    return _whitened(z, np.exp(-(z * z).sum(1) / 2))


@functools.lru_cache(8)
def _sobol(parts: tuple[int, ...], count: int, variant: int) -> tuple[Floats, Floats]:
    z = special.ndtri(qmc.Sobol(sum(parts), seed=variant).random(count >> len(parts)) + 2.0**-31)
    for part in range(len(parts)):
        z = np.vstack([z, z * np.repeat(np.where(np.arange(len(parts)) == part, -1, 1), parts)])
    return _whitened(z, np.ones(count))


def _whitened(z: Floats, weights: Floats) -> tuple[Floats, Floats]:
    weights = weights / weights.sum()
    return z @ np.linalg.inv(np.linalg.cholesky(z.T * weights @ z)).T, weights
