"""The Markov chain of α = S/(σJ) at fixed J and θ, and where it settles."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from pblab._core.validation import Floats
from pblab.theory._equations import jump_shares
from pblab.theory._fields import Averages, FieldQuadrature, mean_and_width
from pblab.theory._model import Model
from pblab.theory._scope import NoTheory

_NODES_PER_WIDTH = 6
_LEAK = 1e-6
_NEVER, _SLOW = 1e-14, 1e-3  # a share of all visits, and a rate over that of the busiest node
# At finite N a jump varies by σ/|A| of its size. That lets a lattice's offset diffuse, and any small value gives
# the same law; without it a grid in step with the lattice would have many.
JITTER = 1e-4


class Mixture(NamedTuple):
    """Weights on values of α, and the averages over an example at each."""

    alpha: Floats
    weights: Floats
    averages: Averages

    def mean_and_width(self) -> tuple[float, float]:
        return mean_and_width(self.alpha, self.weights)


def jump_per_F(model: Model, eta: Any, J: Any) -> Any:
    return eta * model.bias**2 / (model.sigma * J)


def on_grid(
    model: Model, t: float, eta: float, J: float, theta: float, alpha: Floats, jitter: float = JITTER
) -> Mixture:
    """The stationary weights on an even grid. A jump is shared among four nodes so as to keep three moments."""
    example = FieldQuadrature(model, t, np.array([J]), np.array([theta]), alpha)
    size, spacing = alpha.size, alpha[1] - alpha[0]
    label, node = np.nonzero(example.TF.any(axis=1))
    jumps = np.clip(example.TF[label, :, node] * jump_per_F(model, eta, J) / spacing, -2 * size, 2 * size)
    probability, whole = example.probability[label, :, node], np.floor(jumps)
    shares = jump_shares(jumps - whole, jitter * jumps**2 / 2)
    rows = np.arange(size)
    landing, rates = rows + whole.astype(np.int64) - 1, np.zeros(size * size)
    for offset, share in enumerate(shares):
        cells = np.minimum(np.maximum(landing + offset, 0), size - 1) * size + rows
        rates += np.bincount(cells.ravel(), (probability * share).ravel(), size * size)
    return Mixture(alpha, _stationary_weights(rates.reshape(size, size)), example.averages())


def _stationary_weights(rates: Floats) -> Floats:
    """From the rates [to, from], by way of how often each node is visited."""
    nodes = np.arange(len(rates))
    rates[nodes, nodes] = 0
    leaving = rates.sum(0)
    balance = rates / np.where(leaving == 0, np.nan, leaving) - np.eye(nodes.size)
    balance[nodes.size // 2] = 1  # one equation is redundant; the visits' sum takes its place
    try:
        visits = np.linalg.solve(balance, 1.0 * (nodes == nodes.size // 2))
    except np.linalg.LinAlgError:
        visits = np.full(nodes.size, np.nan)
    if not np.isfinite(visits).all():
        raise NoTheory("S has no stationary law: at some values it never moves")
    # Where F dies away, a stay is so long that it would magnify the ripples beyond the last real visit.
    busiest, unvisited = visits.argmax(), visits < _NEVER
    beyond = np.append(np.cumsum(unvisited[busiest::-1])[:0:-1], np.cumsum(unvisited[busiest:])) > 0
    weights = np.where(beyond & (np.abs(leaving) < _SLOW * abs(leaving[busiest])), 0, visits / leaving)
    return np.asarray(weights / weights.sum())


def at_point(model: Model, t: float, J: float, theta: float, alpha: float) -> Mixture:
    point = np.array([alpha])
    return Mixture(point, np.ones(1), FieldQuadrature(model, t, np.array([J]), np.array([theta]), point).averages())


class StationaryLawSolver:
    """The stationary law, on a grid that follows it. The last law found is the next one's first guess."""

    def __init__(self, model: Model, theta: float, mean: float, width: float) -> None:
        self._model, self._reach, self._stiffness = model, 7.0, 0.0
        self.remember(theta, mean, width)

    def remember(self, theta: float, mean: float, width: float) -> None:
        self._theta, self._mean, self._width = theta, mean, width

    def __call__(self, t: float, J: float, theta: float) -> Mixture:
        mean, width, reach = self._mean, self._width * theta / self._theta, self._reach
        eta = self._model.remembered_eta(t, self._stiffness)
        for _ in range(40):
            half = round(reach * _NODES_PER_WIDTH)
            law = on_grid(self._model, t, eta, J, theta, mean + np.arange(-half, half + 1) * width / _NODES_PER_WIDTH)
            found_mean, found_width = law.mean_and_width()
            leak = np.abs(law.weights[[0, 1, -2, -1]]).sum()
            if abs(found_mean - mean) > 0.6 * width or not 0.85 * width < found_width < 1.2 * width:
                shift = np.clip(found_mean - mean, -reach * width, reach * width)
                mean, width = mean + shift, min(max(found_width, width / 4, abs(shift) / 4), 4 * width)
            elif leak > _LEAK:
                reach *= 1.4
            else:
                force = law.weights @ ((found_mean - law.alpha) * law.averages.TF) / found_width**2
                self._reach, self._stiffness = reach, self._model.N * jump_per_F(self._model, 1, J) * float(force)
                self.remember(theta, found_mean, found_width)
                assumed, eta = eta, self._model.remembered_eta(t, self._stiffness)
                if math.isclose(eta, assumed, rel_tol=1e-3):
                    return law
            if reach > 40 or not 1e-14 < width < 1e4:
                break
        raise NoTheory("S has no stationary law that the solver can find: it diverges, or its tails are too heavy")


class MeanFieldSolver(StationaryLawSolver):
    """The paper's closure: α sits where ⟨TF⟩ = 0."""

    def __call__(self, t: float, J: float, theta: float) -> Mixture:
        def force(alpha: float) -> float:
            return float(at_point(self._model, t, J, theta, alpha).averages.TF[0])

        for step in theta * 0.01 * 4.0 ** np.arange(14):
            if force(self._mean - step) > 0 > force(self._mean + step):
                self._mean = optimize.brentq(force, self._mean - step, self._mean + step, xtol=1e-8 * theta)
                return at_point(self._model, t, J, theta, self._mean)
        raise NoTheory("no S balances the updates: ⟨TF⟩ has no stable zero")
