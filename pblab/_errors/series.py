"""The squared error where output and target are sums of functions of one field each, as in a soft committee.

Each function is expanded in Hermite's polynomials, with the coefficients cₙ. By Mehler's formula two of them have the
mean product Σ cₙc′ₙρⁿ, where ρ is the correlation of their fields. So the cost grows only as the square of M + K.
"""

import functools
import math

import numpy as np

from pblab._core.validation import Floats
from pblab._errors.fields import Fields, allowed_for

_LEVELS = 5  # each has twice the nodes and four times the order of the last. The table of the fifth takes 25 MB
_FIRST_NODES = 48
_FIRST_ORDER = 16
_REACH = 8.0  # standard deviations
_SMOOTH = 1e-3  # the share of a function's variance in the upper half of its orders. One with a jump has more
_SLOWEST = 0.5**0.5  # the ratio of one octave's part to the last one's, which two kinks near each other give
_ROUNDING = 1e-14  # of the variances


def squared_error(fields: Fields) -> Floats:
    """NaN where two levels in a row do not agree, as for a function with a jump."""
    count = fields.mean.shape[1]
    errors = np.full(len(fields.mean), np.nan)
    waiting = np.arange(errors.size)
    before = errors.copy()
    for level in range(_LEVELS):
        nodes, table = _expansion(level)
        numbers = count * max(nodes.size * count // 2, table.shape[1])
        found, roughness, scale = fields.at(waiting).in_parts(functools.partial(_summed, level=level), numbers).T
        is_done = (np.abs(found - before) <= allowed_for(found) / 2 + _ROUNDING * scale) & (roughness <= _SMOOTH)
        errors[waiting[is_done]] = found[is_done]
        waiting, before = waiting[~is_done], found[~is_done]
        if not waiting.size:
            break
    return errors


@functools.cache
def _expansion(level: int) -> tuple[Floats, Floats]:
    """The nodes, and the matrix from a function's values there to its coefficients. No two levels share a node."""
    count = _FIRST_NODES * 2**level
    step = 2 * _REACH / count
    nodes = step * (np.arange(count) + (0.5 + level * math.sqrt(2)) % 1) - _REACH
    table = np.zeros((_FIRST_ORDER * 4**level + 1, count))
    table[0] = step * np.exp(-(nodes**2) / 2) / math.sqrt(2 * math.pi)
    for n in range(len(table) - 1):
        table[n + 1] = (nodes * table[n] - math.sqrt(n) * table[n - 1]) / math.sqrt(n + 1)
    return nodes, table.T


def _summed(fields: Fields, level: int) -> Floats:
    """For each case the error, the roughness of its functions, and their variance."""
    nodes, table = _expansion(level)
    at_mean, terms = _terms(fields, nodes)
    coefficients = (terms.reshape(-1, nodes.size) @ table).reshape(*terms.shape[:2], -1)
    mean = at_mean + coefficients[..., 0].sum(1)
    deviations = np.where(fields.deviations > 0, fields.deviations, np.inf)
    correlation = np.clip(fields.covariance / deviations[:, :, None] / deviations[:, None], -1, 1)

    order = table.shape[1] - 1
    octaves = (slice(1, order // 4 + 1), slice(order // 4 + 1, order // 2 + 1), slice(order // 2 + 1, order + 1))
    low, middle, high = (_part(coefficients, correlation, orders) for orders in octaves)
    ratio = np.clip(np.where(middle > 0, high / middle, 0), 0, _SLOWEST)
    error = (mean**2 + low + middle + high / (1 - ratio)) / 2  # the further octaves fall as these do

    variances = (coefficients[..., 1:] ** 2).sum(2)
    roughness = (coefficients[..., octaves[2]] ** 2).sum(2) / (variances + _ROUNDING * variances.sum(1, keepdims=True))
    return np.stack([np.maximum(error, 0), np.nan_to_num(roughness).max(1), variances.sum(1)], 1)


def _terms(fields: Fields, nodes: Floats) -> tuple[Floats, Floats]:
    """output − target at the mean fields, and how it changes as each field alone goes through the nodes."""
    cases = len(fields.mean)
    at_mean = np.zeros(cases)
    terms = []
    for sign, function, own in ((-1, fields.targets, slice(fields.M)), (1, fields.outputs, slice(fields.M, None))):
        mean = fields.mean[:, own]
        count = mean.shape[1]
        points = np.tile(mean[:, None, None], (1, count, nodes.size, 1))
        points[:, range(count), :, range(count)] += fields.deviations[:, own].T[..., None] * nodes
        centre = sign * function(mean[:, None])
        terms.append(sign * function(points.reshape(cases, -1, count)).reshape(cases, count, -1) - centre[..., None])
        at_mean += centre[:, 0]
    return at_mean, np.concatenate(terms, 1)


def _part(coefficients: Floats, correlation: Floats, orders: slice) -> Floats:
    """Of the mean square. Only pairs of fields whose correlation to the lowest of these orders counts are summed."""
    lowest = correlation**orders.start
    cases, first, second = np.nonzero(np.triu(np.abs(lowest) > _ROUNDING))
    powers = np.repeat(correlation[cases, first, second, None], orders.stop - orders.start, 1)
    powers[:, 0] = lowest[cases, first, second] * np.where(first == second, 1, 2)
    products = coefficients[cases, first, orders] * coefficients[cases, second, orders] * powers.cumprod(1)
    return np.bincount(cases, products.sum(1), len(correlation)).astype(np.float64)
