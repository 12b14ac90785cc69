"""Averages over one example, by quadrature over the student's field z = x/σ. The teacher's is integrated exactly."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from pblab._core.validation import Floats
from pblab.theory._model import Model
from pblab.theory._scope import NoTheory

_ORDER = 5
_NODES, _WEIGHTS = (np.array(np.polynomial.legendre.leggauss(_ORDER)) + np.array([[1], [0]])) / 2
# F is also sampled at these points of each panel, and compared with the polynomial through the nodes.
_CHECKS = np.array([1e-5, 0.015, 0.1, 0.16, 0.3, 0.37, 0.44, 0.56, 0.63, 0.7, 0.84, 0.9, 0.985, 1 - 1e-5])
_PREDICT = np.linalg.solve(np.vander(_NODES).T, np.vander(_CHECKS, _ORDER).T)
_SAMPLES = np.concatenate([_NODES, _CHECKS])
_ROUGH = 3e-4  # of ⟨|F|⟩. On a smooth F the quadrature's error is about the square of the polynomial's
_REACH = 9.0
_ZOOM = np.linspace(0, 1, 129)


def density(x: Floats) -> Floats:
    return np.exp(x * x * -0.5) / math.sqrt(2 * math.pi)


def panel_rule(edges: Floats) -> tuple[Floats, Floats]:
    """Gauss–Legendre nodes and weights for the panels between these edges, along the last axis."""
    width, shape = np.diff(edges)[..., None], (*edges.shape[:-1], -1)
    return (edges[..., :-1, None] + width * _NODES).reshape(shape), (width * _WEIGHTS).reshape(shape)


def mean_and_width(values: Floats, weights: Floats) -> tuple[float, float]:
    mean = float(weights @ values)
    return mean, math.sqrt(max(float(weights @ (values - mean) ** 2), 0))


class Averages(NamedTuple):
    """One value for each α. g is the student's field in standard units, and e the teacher's part that it lacks."""

    TF: Floats
    gTF: Floats
    eTF: Floats
    FF: Floats
    size: Floats  # ⟨|F|⟩

    def share_moving(self, weights: Floats) -> float:
        """⟨|F|⟩²/⟨F²⟩ over a law of α: for updates of one size, the share of examples that cause one."""
        FF = float(weights @ self.FF)
        return float(weights @ self.size) ** 2 / FF if FF > 0 else 0.0


class FieldQuadrature:
    """The joint law of the field and the label for each α, and F on it.

    J and θ hold one value for each α, or one for all. Then F is evaluated once, on a grid that serves every α.

    Attributes:
        TF: Of shape [2 labels, 1 or alphas, nodes].
        probability: Of shape [2 labels, alphas, nodes].
    """

    def __init__(
        self,
        model: Model,
        t: float,
        J: Floats,
        theta: Floats,
        alpha: Floats,
        function: Callable[..., Floats] | None = None,
    ) -> None:
        """A `function` with the arguments of `model.F` takes F's place."""
        if model.reads_lambda1:
            J, theta = np.broadcast_to(J, alpha.shape), np.broadcast_to(theta, alpha.shape)
        self._model, self._omega = model, np.cos(theta)[:, None]
        self._sine = np.maximum(np.sin(theta), 1e-100)[:, None]
        low, high = (alpha, alpha) if J.size == alpha.size else (alpha[:1], alpha[-1:])
        low, high = low[:, None], high[:, None]
        z, weights, F = self._resolve(lambda z: (function or model.F)(t, J, theta, (low + high) / 2, z), low, high)
        self._g = z - alpha[:, None]
        self._weights = weights * density(self._g)
        self._v = self._teachers_side(self._g)
        self.TF, self.probability = F * np.array([1, -1])[:, None, None], self._weights * self._labels(self._v)

    def averages(self) -> Averages:
        weighted = self.probability * self.TF
        TF = weighted[0] + weighted[1]
        eTF = (1 - 2 * self._model.noise) * (self._weights * density(self._v) * (self.TF[0] - self.TF[1])).sum(-1)
        FF, size = (weighted * self.TF).sum((0, 2)), np.abs(weighted).sum((0, 2))
        return Averages(TF.sum(-1), (self._g * TF).sum(-1), eTF, FF, size)

    def _teachers_side(self, g: Floats) -> Floats:
        """v such that the clean label is +1 with probability Φ(v)."""
        return np.clip((self._model.beta + self._omega * g) / self._sine, -30, 30)

    def _labels(self, v: Floats) -> Floats:
        rare = self._model.noise + (1 - 2 * self._model.noise) * special.ndtr(-np.abs(v))
        return np.asarray(np.where([v < 0, v >= 0], rare, 1 - rare))

    def _first_edges(self, low: Floats, high: Floats) -> Floats:
        """Panels that follow the normal density, finer ones where the label turns, and an edge at u = 0."""
        omega = np.copysign(np.maximum(np.abs(self._omega), 0.5), self._omega)
        turn, scale = -self._model.beta / omega, self._sine / np.abs(omega)
        coarse = _spaced(low - _REACH, high + _REACH, np.array(2.0))
        fine = _spaced(low + turn - 6 * scale, high + turn + 6 * scale, 2 * scale)
        edges = np.concatenate([coarse, fine, np.zeros_like(low)], axis=1)
        return np.sort(np.minimum(np.maximum(edges, low - _REACH), high + _REACH))

    def _resolve(self, F_at: Callable[[Floats], Floats], low: Floats, high: Floats) -> tuple[Floats, Floats, Floats]:
        """Splits panels at F's jumps, kinks and steep parts, until it is a polynomial on each that matters."""
        edges = self._first_edges(low, high)
        for _ in range(16):
            left, width = edges[:, :-1], np.diff(edges)
            samples = F_at(left[..., None] + width[..., None] * _SAMPLES)
            if not np.isfinite(samples).all():
                raise NoTheory("F is not finite for some fields")
            z, weights = panel_rule(edges)
            F = samples[..., :_ORDER].reshape(2, *z.shape)
            misfit = np.abs(samples[..., :_ORDER] @ _PREDICT - samples[..., _ORDER:]).max(3)
            misfit[misfit < 1e-9 * np.abs(samples).max(3)] = 0
            if not misfit.any():
                return z, weights, F
            g = z - (low + high) / 2
            typical = (np.abs(F) * self._labels(self._teachers_side(g)) * density(g) * weights).sum((0, 2))
            distance = np.maximum(np.maximum(left - high, low - left - width), 0)
            likeliest = np.maximum(
                *(self._labels(self._teachers_side(end)) for end in (left - high, left + width - low))
            )
            excess = (misfit * likeliest).sum(0) * width * density(distance) - _ROUGH * typical[:, None]
            count = int((excess > 0).sum(1).max())
            if not count:
                return z, weights, F
            if edges.shape[1] > 600:
                break
            worst = np.argsort(-excess)[:, :count]
            left, width = np.take_along_axis(left, worst, 1), np.take_along_axis(width, worst, 1)
            point = _roughest_point(F_at, left, width)
            edges = np.sort(np.concatenate([edges, point, (left + point) / 2, (left + width + point) / 2], axis=1))
        raise NoTheory("F has more jumps or finer detail in u than the quadrature resolves")


def memory_slopes(model: Model, t: float, J: Floats, theta: Floats, alpha: Floats, weights: Floats) -> Floats:
    """dx/dt = N⟨Δx⟩ over a law of α. Each memory has a quadrature of its own, since it may jump elsewhere than F."""
    each = (functools.partial(model.memory_slope, k) for k in range(model.memory.size))
    examples = (FieldQuadrature(model, t, J, theta, alpha, slope) for slope in each)
    return np.array([weights @ np.subtract(*(example.probability * example.TF).sum(2)) for example in examples])


def _spaced(first: Floats, last: Floats, step: Floats) -> Floats:
    panels = max(math.ceil(min(((last - first) / step).max() - 1e-6, 64)), 1)
    return first + (last - first) * np.arange(panels + 1) / panels


def _roughest_point(F_at: Callable[[Floats], Floats], left: Floats, width: Floats) -> Floats:
    """Zooms in on the largest second difference of each panel."""
    left, width = left + 1e-5 * width, width * (1 - 2e-5)  # a jump on an edge is resolved already
    for _ in range(4):
        bend = np.abs(np.diff(F_at(left[..., None] + width[..., None] * _ZOOM), 2)).sum(0)
        left, width = left + width * _ZOOM[bend.argmax(-1)], width * _ZOOM[2]
    return left + width / 2
