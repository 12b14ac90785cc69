"""Averages over one example, by quadrature over the student's field z = x/σ. The teacher's is integrated exactly."""

import functools
import math
from collections.abc import Callable

import numpy as np
from scipy import special

from pblab._core.validation import Floats
from pblab.theory._common.examples import State
from pblab.theory._common.no_theory import NoTheory
from pblab.theory._common.panels import ORDER, SAMPLES, density, misfit_of, panel_rule
from pblab.theory._common.slow_memory import require_slow_at
from pblab.theory._perceptron.equations import Averages, averages_of
from pblab.theory._perceptron.model import Model

_ALLOWED_MISFIT = 3e-4  # of ⟨|F|⟩. On a smooth F the quadrature's error is about the square of the polynomial's
_ROUNDING = 1e-9  # of F, below which a misfit is none
_REACH = 9.0  # standard deviations of the field
_MOST_ROUNDS = 16
_MOST_EDGES = 600
_ZOOM = np.linspace(0, 1, 129)


class FieldQuadrature:
    """The joint law of the field and the label for each α, and F on it.

    J and θ hold one value for each α, or one for all. Then F is evaluated once, on a grid that serves every α.

    Attributes:
        TF: Of shape [2 labels, 1 or alphas, nodes].
        probability: Of shape [2 labels, alphas, nodes].
    """

    def __init__(
        self, model: Model, state: State, alpha: Floats, function: Callable[..., Floats] | None = None, parts: int = 1
    ) -> None:
        """A `function` with the arguments of `model.F` takes F's place. Each panel is split into `parts`."""
        J = np.atleast_1d(state.J)
        theta = np.atleast_1d(state.theta)
        if model.reads_lambda1:
            J = np.broadcast_to(J, alpha.shape)
            theta = np.broadcast_to(theta, alpha.shape)
        self._model = model
        self._omega = np.cos(theta)[:, None]
        self._sine = np.maximum(np.sin(theta), 1e-100)[:, None]
        column = alpha[:, None]
        low, high = (column, column) if J.size == alpha.size else (column[:1], column[-1:])
        F_at = functools.partial(function or model.F, State(state.t, J, theta, state.memory), (low + high) / 2)
        edges, z, weights, F = self._resolve(F_at, low, high)
        if parts > 1:
            inner = edges[:, :-1, None] + np.diff(edges)[..., None] * np.arange(parts) / parts
            z, weights = panel_rule(np.concatenate([inner.reshape(len(edges), -1), edges[:, -1:]], axis=1))
            F = F_at(z)
        self._g = z - column
        self._weights = weights * density(self._g)
        self._v = self._teachers_side(self._g)
        self.TF = F * np.array([1, -1])[:, None, None]
        self.probability = self._weights * self._labels(self._v)

    def averages(self) -> Averages:
        return averages_of(self._model, self.TF, self.probability, self._g, self._weights * density(self._v))

    def _teachers_side(self, g: Floats) -> Floats:
        """v such that the clean label is +1 with probability Φ(v)."""
        return np.asarray(np.clip((self._model.beta + self._omega * g) / self._sine, -30, 30))

    def _labels(self, v: Floats) -> Floats:
        rare = self._model.noise + (1 - 2 * self._model.noise) * special.ndtr(-np.abs(v))
        return np.asarray(np.where([v < 0, v >= 0], rare, 1 - rare))

    def _first_edges(self, low: Floats, high: Floats) -> Floats:
        """Panels that follow the normal density, finer ones where the label turns, and an edge at u = 0."""
        omega = np.copysign(np.maximum(np.abs(self._omega), 0.5), self._omega)
        turn = -self._model.beta / omega
        scale = self._sine / np.abs(omega)
        coarse = _spaced(low - _REACH, high + _REACH, np.array(2.0))
        fine = _spaced(low + turn - 6 * scale, high + turn + 6 * scale, 2 * scale)
        edges = np.concatenate([coarse, fine, np.zeros_like(low)], axis=1)
        return np.sort(np.minimum(np.maximum(edges, low - _REACH), high + _REACH))

    def _resolve(self, F_at: Callable[[Floats], Floats], low: Floats, high: Floats) -> tuple[Floats, ...]:
        """Splits panels at F's jumps, kinks and steep parts, until it is a polynomial on each that matters."""
        edges = self._first_edges(low, high)
        for _ in range(_MOST_ROUNDS):
            left = edges[:, :-1]
            width = np.diff(edges)
            samples = F_at(left[..., None] + width[..., None] * SAMPLES)
            if not np.isfinite(samples).all():
                raise NoTheory("F is not finite for some fields")
            z, weights = panel_rule(edges)
            F = samples[..., :ORDER].reshape(2, *z.shape)
            misfit = misfit_of(samples)
            misfit[misfit < _ROUNDING * np.abs(samples).max(3)] = 0
            if not misfit.any():
                return edges, z, weights, F
            g = z - (low + high) / 2
            typical = (np.abs(F) * self._labels(self._teachers_side(g)) * density(g) * weights).sum((0, 2))
            excess = self._cost(misfit, left, width, low, high) - _ALLOWED_MISFIT * typical[:, None]
            count = int((excess > 0).sum(1).max())
            if not count:
                return edges, z, weights, F
            if edges.shape[1] > _MOST_EDGES:
                break
            worst = np.argsort(-excess)[:, :count]
            edges = _split(F_at, edges, np.take_along_axis(left, worst, 1), np.take_along_axis(width, worst, 1))
        raise NoTheory("F has more jumps or finer detail in u than the quadrature resolves")

    def _cost(self, misfit: Floats, left: Floats, width: Floats, low: Floats, high: Floats) -> Floats:
        """The most that each panel's misfit can add to an average, at any α from `low` to `high`."""
        distance = np.maximum(np.maximum(left - high, low - left - width), 0)
        at_left = self._labels(self._teachers_side(left - high))
        at_right = self._labels(self._teachers_side(left + width - low))
        return np.asarray((misfit * np.maximum(at_left, at_right)).sum(0) * width * density(distance))


def memory_slopes(model: Model, state: State, alpha: Floats, weights: Floats) -> Floats:
    """dx/dt = N⟨Δx⟩ over a law of α. Each memory has a quadrature of its own, since it may jump elsewhere than F."""
    slopes = []
    for k, value in enumerate(state.memory):
        example = FieldQuadrature(model, state, alpha, functools.partial(model.memory_slope, k))
        weighted = example.probability * example.TF
        positive, negative = weighted.sum(2)
        slope = weights @ (positive - negative)
        require_slow_at(model.setup, state.t, k, value, slope, weights @ (weighted * example.TF).sum((0, 2)))
        slopes.append(slope)
    return np.array(slopes)


def _spaced(first: Floats, last: Floats, step: Floats) -> Floats:
    panels = max(math.ceil(min(((last - first) / step).max() - 1e-6, 64)), 1)
    return first + (last - first) * np.arange(panels + 1) / panels


def _split(F_at: Callable[[Floats], Floats], edges: Floats, left: Floats, width: Floats) -> Floats:
    """Adds an edge at the roughest point of each of these panels, and one on either side of it."""
    point = _roughest_point(F_at, left, width)
    return np.sort(np.concatenate([edges, point, (left + point) / 2, (left + width + point) / 2], axis=1))


def _roughest_point(F_at: Callable[[Floats], Floats], left: Floats, width: Floats) -> Floats:
    """Zooms in on the largest second difference of each panel."""
    left = left + 1e-5 * width  # a jump on an edge is resolved already
    width = width * (1 - 2e-5)
    for _ in range(4):
        curvature = np.abs(np.diff(F_at(left[..., None] + width[..., None] * _ZOOM), 2)).sum(0)
        left = left + width * _ZOOM[curvature.argmax(-1)]
        width = width * _ZOOM[2]
    return left + width / 2
