"""The error for any output and target, from scrambled Sobol points. They double until their replicates agree.

On labels ±1 a point is a whole line across the student's boundary, along which the mistakes are integrated exactly.
So a small error takes no more points than a large one.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special
from scipy.stats import qmc

from pblab._core.validation import Floats
from pblab._errors.fields import BISECTIONS, Fields, allowed_for, parts_of, roots_between

_REPLICATES = 8
_FIRST_POINTS = 128  # in each replicate
_CAUTION = 1.5  # on a standard error from so few replicates
# Doublings, for real labels and for ±1. Hidden units stop at about 1%, which differs from run to run.
_MOST_DOUBLINGS = {True: 11, False: 8}
_MOST_WITH_UNITS = {True: 4, False: 1}
_BISECTIONS_WITH_UNITS = 7  # after which a secant is good to 1e-5. The checks take out what is left
_CELLS = 8  # of equal chance along a line. Each may hold one change of sign; any further ones are found by chance
_EDGES = np.concatenate([[-7.0], special.ndtri(np.arange(1, _CELLS) / _CELLS), [7.0]])
_STEADYING = 0.05  # of a fixed direction in the line's, for an output that has no mean slope
_RIDGE = 16 * np.finfo(np.float64).eps  # for each field, so that a singular covariance has a root


def sampled_error(fields: Fields) -> Floats:
    setup = fields.judge.setup
    regression = setup.source.regression
    count = fields.mean.shape[1]
    roots = _roots(fields)
    sums = np.zeros((len(roots), _REPLICATES))
    errors = np.empty(len(roots))
    waiting = np.arange(len(roots))
    for doubling in range((_MOST_WITH_UNITS if setup.K > 1 else _MOST_DOUBLINGS)[regression] + 1):
        points = _further_points(count, doubling)
        numbers = count * (1 if regression else _CELLS)
        for some in parts_of(points.shape[1], _REPLICATES * numbers):
            z = points[:, some].reshape(-1, count)
            for cases in (waiting[part] for part in parts_of(waiting.size, len(z) * numbers)):
                losses = (_squares if regression else _along_lines)(fields.at(cases), roots[cases], z)
                sums[cases] += losses.reshape(cases.size, _REPLICATES, -1).sum(2)
        means = sums[waiting] / (_FIRST_POINTS << doubling)
        errors[waiting] = means.mean(1)
        waiting = waiting[_CAUTION * means.std(1, ddof=1) / _REPLICATES**0.5 > allowed_for(means.mean(1))]
        if not waiting.size:
            break
    return np.maximum(errors, 0)


@functools.lru_cache(16)
def _further_points(count: int, doubling: int) -> Floats:
    """Standard normal ones, as [replicates, points, count], that bring each replicate to its next size."""
    size = _FIRST_POINTS << doubling
    uniform = [qmc.Sobol(count, seed=seed).random(size)[size // 2 if doubling else 0 :] for seed in range(_REPLICATES)]
    return np.asarray(special.ndtri(np.stack(uniform) + 2.0**-31))


def _roots(fields: Fields) -> Floats:
    """From standard normal numbers to the fields. For labels ±1 the last number runs along the lines."""
    setup = fields.judge.setup
    cases, count = fields.mean.shape
    ridge = _RIDGE * count * fields.deviations**2 + np.finfo(np.float64).tiny
    roots = np.linalg.cholesky(fields.covariance + ridge[..., None] * np.eye(count))
    if setup.source.regression and setup.K == 1:
        return np.asarray(roots)
    # With few points each run has other axes, so that their errors do not all lean one way.
    seeds = fields.run.tolist() if setup.K > 1 else [0] * cases
    axes = np.stack([np.random.default_rng(seed).standard_normal((count, count)) for seed in seeds])
    if not setup.source.regression:
        axes[..., 0] = _across_boundary(fields, roots)
    turned, triangle = np.linalg.qr(axes)
    turned *= np.where(np.diagonal(triangle, 0, 1, 2) < 0, -1, 1)[:, None]
    return np.asarray(roots @ np.roll(turned, -1, 2))


def _across_boundary(fields: Fields, roots: Floats) -> Floats:
    """The direction in which the student's answer changes most, on average."""
    of_units = roots[:, fields.M :]
    steady = of_units.sum(1) / (np.abs(of_units).sum((1, 2))[:, None] + np.finfo(np.float64).tiny)
    if of_units.shape[1] == 1:
        return np.asarray(steady)
    z = _further_points(roots.shape[1], 0).reshape(-1, roots.shape[1])
    slopes = []
    for part in parts_of(len(roots), z.size):
        outputs = fields.at(part).outputs(fields.mean[part, None, fields.M :] + z @ of_units[part].mT)
        slopes.append(np.where(outputs >= 0, 1.0, -1.0) @ z / len(z))
    slope = np.concatenate(slopes)
    return np.asarray(slope + _STEADYING * np.linalg.norm(slope, axis=1, keepdims=True) * steady)


def _squares(fields: Fields, roots: Floats, z: Floats) -> Floats:
    y, u = (fields.mean[:, None, own] + z @ roots[:, own].mT for own in (slice(fields.M), slice(fields.M, None)))
    return (fields.outputs(u) - fields.targets(y)) ** 2 / 2


def _along_lines(fields: Fields, roots: Floats, z: Floats) -> Floats:
    """The chance of a mistake on each line. A point's last number only places the checks within the cells."""
    share = special.ndtr(z[:, -1:])
    checks = special.ndtri((np.arange(_CELLS) + share) / _CELLS)
    sides = ((Fields.targets, slice(fields.M)), (Fields.outputs, slice(fields.M, None)))
    (y_before, y_after, y_turn, y_checked), (u_before, u_after, u_turn, u_checked) = (
        _signs_along(fields, function, own, roots, z[:, :-1], checks) for function, own in sides
    )
    first, second = np.minimum(y_turn, u_turn), np.maximum(y_turn, u_turn)
    between = np.where(y_turn < u_turn, y_after != u_before, y_before != u_after)
    wrong = first * (y_before != u_before) + (second - first) * between + (1 - second) * (y_after != u_after)
    # What this model of the line misses shows at the checks, so the mean has no bias.
    wrong += y_checked != u_checked
    wrong -= np.where(share < y_turn, y_before, y_after) != np.where(share < u_turn, u_before, u_after)
    return np.asarray(wrong.mean(2))


def _signs_along(
    fields: Fields, function: Callable[[Fields, Floats], Floats], own: slice, roots: Floats, z: Floats, checks: Floats
) -> tuple[Any, ...]:
    """As [cases, lines, cells]: the sign before and after each cell, its share before the change, and at its check."""
    # The fields' axis is the slowest in memory, since torch sums a short fast one five times as slowly.
    base = np.ascontiguousarray((fields.mean[:, own, None] + roots[:, own, :-1] @ z.T).swapaxes(0, 1))
    direction = np.ascontiguousarray(roots[:, own, -1].T)
    places = np.concatenate([np.tile(_EDGES, (len(z), 1)), checks], 1)
    points = (base[..., None] + direction[..., None, None] * places).reshape(*direction.shape, -1)
    values = function(fields, np.moveaxis(points, 0, -1)).reshape(len(roots), *places.shape)
    before, after, checked = values[..., :_CELLS] >= 0, values[..., 1 : _CELLS + 1] >= 0, values[..., _CELLS + 1 :] >= 0
    turns = np.ones(before.shape)
    cases, lines, cells = np.nonzero(before != after)
    if cases.size:
        crossing, origin, along = (
            fields.at(cases),
            np.ascontiguousarray(base[:, cases, lines]),
            direction.take(cases, 1),
        )
        ends = (_EDGES[cells], _EDGES[cells + 1], values[cases, lines, cells], values[cases, lines, cells + 1])
        bisections = _BISECTIONS_WITH_UNITS if fields.judge.setup.K > 1 else BISECTIONS
        found = roots_between(lambda x: function(crossing, (origin + x * along).T[:, None])[:, 0], *ends, bisections)
        turns[cases, lines, cells] = special.ndtr(found) * _CELLS - cells
    return before, after, turns, checked
