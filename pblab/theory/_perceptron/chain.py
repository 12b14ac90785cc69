"""The Markov chain of α = S/(σJ) at fixed J and θ, and where it settles."""

import math
from typing import NamedTuple

import numpy as np
from scipy import optimize

from pblab._core.validation import Floats
from pblab.theory._common.examples import State
from pblab.theory._common.no_theory import NoTheory
from pblab.theory._perceptron.alpha_grid import FINE, FIRST_REACH, AlphaGrid, mean_and_width
from pblab.theory._perceptron.equations import JITTER, Averages, jump_per_F, rate_matrix
from pblab.theory._perceptron.fields import FieldQuadrature
from pblab.theory._perceptron.model import Model

_NEVER = 1e-14  # a share of all visits
_SLOW = 1e-3  # a node's rate, over that of the busiest


class Mixture(NamedTuple):
    """Weights on values of α, and the averages over an example at each."""

    alpha: Floats
    weights: Floats
    averages: Averages

    def mean_and_width(self) -> tuple[float, float]:
        return mean_and_width(self.alpha, self.weights)


def on_grid(model: Model, state: State, eta: float, alpha: Floats, jitter: float = JITTER) -> Mixture:
    """The stationary weights on an even grid."""
    example = FieldQuadrature(model, state, alpha)
    rates = jump_rates(model, state, eta, alpha, example, jitter)
    return Mixture(alpha, _stationary_weights(rates), example.averages())


def jump_rates(
    model: Model, state: State, eta: float, alpha: Floats, example: FieldQuadrature, jitter: float
) -> Floats:
    """The chances [to, from] of an update in one example."""
    size = alpha.size
    label, node = np.nonzero(example.TF.any(axis=1))
    jumps = example.TF[label, :, node] * jump_per_F(model, eta, state.J) / (alpha[1] - alpha[0])
    jumps = np.clip(jumps, -2 * size, 2 * size)
    whole = np.floor(jumps).astype(np.int64)
    rates = rate_matrix(example.probability[label, :, node], jumps, whole, np.arange(size), np.bincount, jitter)
    return np.asarray(rates, np.float64)


def _stationary_weights(rates: Floats) -> Floats:
    """From the rates [to, from], by way of how often each node is visited."""
    nodes = np.arange(len(rates))
    middle = nodes.size // 2
    rates[nodes, nodes] = 0
    leaving = rates.sum(0)
    identity = np.eye(nodes.size)
    balance = rates / np.where(leaving == 0, np.nan, leaving) - identity
    balance[middle] = 1  # one equation is redundant; the visits' sum takes its place
    try:
        visits = np.linalg.solve(balance, identity[middle])
    except np.linalg.LinAlgError:
        visits = np.full(nodes.size, np.nan)
    if not np.isfinite(visits).all():
        raise NoTheory("S has no stationary law: at some values it never moves")
    # Where F dies away, a stay is so long that it would magnify the ripples beyond the last real visit.
    busiest = visits.argmax()
    unvisited = visits < _NEVER
    beyond = np.append(np.cumsum(unvisited[busiest::-1])[:0:-1], np.cumsum(unvisited[busiest:])) > 0
    weights = np.where(beyond & (np.abs(leaving) < _SLOW * abs(leaving[busiest])), 0, visits / leaving)
    return np.asarray(weights / weights.sum())


def at_point(model: Model, state: State, alpha: float) -> Mixture:
    point = np.array([alpha])
    return Mixture(point, np.ones(1), FieldQuadrature(model, state, point).averages())


class StationaryLawSolver:
    """The stationary law, on a grid that follows it. The last law found is the next one's first guess."""

    def __init__(self, model: Model, theta: float, mean: float, width: float) -> None:
        self._model = model
        self._reach = FIRST_REACH
        self._stiffness = 0.0
        self.remember(theta, mean, width)

    def remember(self, theta: float, mean: float, width: float) -> None:
        self._theta = theta
        self._mean = mean
        self._width = width

    def __call__(self, state: State) -> Mixture:
        model = self._model
        grid = AlphaGrid(self._mean, self._width * state.theta / self._theta, self._reach, FINE)
        eta = model.remembered_eta(state.t, self._stiffness)
        for _ in range(FINE.attempts):
            law = on_grid(model, state, eta, grid.nodes())
            if better := grid.improved(law.weights):
                grid = better
            else:
                self._accept(state, grid, law)
                assumed = eta
                eta = model.remembered_eta(state.t, self._stiffness)
                if math.isclose(eta, assumed, rel_tol=1e-3):
                    return law
            if grid.is_hopeless:
                break
        raise NoTheory("S has no stationary law that the solver can find: it diverges, or its tails are too heavy")

    def _accept(self, state: State, grid: AlphaGrid, law: Mixture) -> None:
        mean, width = law.mean_and_width()
        force = law.weights @ ((mean - law.alpha) * law.averages.TF) / width**2
        self._reach = grid.reach
        self._stiffness = self._model.N * jump_per_F(self._model, 1, state.J) * float(force)
        self.remember(state.theta, mean, width)


class MeanFieldSolver(StationaryLawSolver):
    """The paper's closure: α sits where ⟨TF⟩ = 0."""

    def __call__(self, state: State) -> Mixture:
        def force(alpha: float) -> float:
            return float(at_point(self._model, state, alpha).averages.TF[0])

        for step in state.theta * 0.01 * 4.0 ** np.arange(14):
            low, high = self._mean - step, self._mean + step
            if force(low) > 0 > force(high):
                self._mean = optimize.brentq(force, low, high, xtol=1e-8 * state.theta)
                return at_point(self._model, state, self._mean)
        raise NoTheory("no S balances the updates: ⟨TF⟩ has no stable zero")
