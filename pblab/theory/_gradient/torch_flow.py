"""Phase III's flow in torch, on grids that are held fixed while it is differentiated."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pblab._core.host import raise_if_stopped
from pblab._core.validation import Floats
from pblab.theory._common.no_theory import NoTheory
from pblab.theory._common.panels import panel_rule
from pblab.theory._common.slow_memory import require_slow_at
from pblab.theory._gradient.live_on_model import LiveOnModel
from pblab.theory._gradient.resolution import Point, first_edges, resolved_edges
from pblab.theory._perceptron.alpha_grid import COARSE, FIRST_REACH, AlphaGrid, mean_and_width
from pblab.theory._perceptron.equations import JITTER, averages_of, flow_slopes, jump_per_F, rate_matrix

_LOG_LIMIT = 300  # of J and tan(θ/2), whose squares must stay within float64
_LARGEST_WEIGHT = 1e90  # larger ones come from a singular system, and their variance would overflow


class Slope(NamedTuple):
    """The flow at one point. Its clock is x = ln(1 + t)."""

    dy: Tensor
    E_g: Tensor
    point: Point
    edges: Floats  # of the panels in z

    @property
    def is_steep_in_u(self) -> bool:
        return self.edges.size > first_edges(self.point).size


class TorchFlow:
    """The last law of α that it found is the next one's first guess."""

    def __init__(self, rule: LiveOnModel) -> None:
        self._rule = rule
        self._model = model = rule.model
        self._mean = model.beta
        self._width_per_angle = model.width_per_angle
        self._reach = FIRST_REACH

    def __call__(self, x: float, y: Tensor, resolve: bool) -> Slope:
        """On a grid that is first moved to where the law of α is. `resolve` also fits the panels to the rule."""
        raise_if_stopped()
        if not y[:2].abs().max() < _LOG_LIMIT:
            raise NoTheory("Q or θ leaves the range of float64.")
        model = self._model
        t = min(math.expm1(x), model.last)
        angle = math.sin(min(2 * math.atan(y[1].exp().item()), 1))
        grid = AlphaGrid(self._mean, self._width_per_angle * angle, self._reach, COARSE)
        for _ in range(COARSE.attempts):
            point = Point(t, y.detach(), grid, grid.nodes() if model.bias else np.zeros(1))
            edges = resolved_edges(self._rule, point) if resolve else first_edges(point)
            dy, E_g, weights = self._on_grid(point, y, edges)
            is_singular = not np.abs(weights).max() < _LARGEST_WEIGHT
            if is_singular or not dy.isfinite().all() or (model.bias and grid.is_hopeless):
                break
            better = grid.improved(weights) if model.bias else None
            if better is None:
                self._mean, width = mean_and_width(point.alpha, weights)
                self._width_per_angle = width / angle
                self._reach = grid.reach
                return Slope(math.exp(x) * dy, E_g, point, edges)
            grid = better
        raise NoTheory(f"At t = {t:.3g} S has no stationary law, or F is not finite. S may run away.")

    def _on_grid(self, point: Point, y: Tensor, edges: Floats) -> tuple[Tensor, Tensor, Floats]:
        """dy/dt, E_g, and the stationary weights of α."""
        model = self._model
        J = y[0].exp()
        sine = 1 / y[1].cosh()
        omega = -y[1].tanh()
        alpha = torch.from_numpy(point.alpha)
        z, widths = map(torch.from_numpy, panel_rule(edges))
        F, inputs = self._rule.F(point.t, y, z, alpha[:, None])
        eta = self._rule.eta(point.t)

        g = z - alpha[:, None]
        of_field = widths * _density(g)
        v = (model.beta + omega * g) / sine
        clean = torch.special.erfc(torch.stack([-v, v]) / math.sqrt(2)) / 2
        probability = of_field * (model.noise + (1 - 2 * model.noise) * clean)
        TF = inputs["T"] * F
        mean = averages_of(model, TF, probability, g, of_field * _density(v))
        if model.bias:
            weights = _stationary_weights(probability, TF * jump_per_F(model, eta, J) / (alpha[1] - alpha[0]))
        else:
            weights = torch.ones_like(alpha)

        slopes = list(flow_slopes(model, eta, J, sine, omega, alpha, weights, mean))
        for k, each in enumerate(self._rule.memory_slopes(inputs, F, eta)):
            slopes.append(weights @ (probability * each).sum((0, 2)))
            mean_square = weights @ (probability * each**2).sum((0, 2))
            require_slow_at(model.setup, point.t, k, y[2 + k].item(), slopes[-1].item(), mean_square.item())
        E_g = weights @ (of_field * torch.where(z < 0, clean[0], clean[1])).sum(1)
        return torch.stack(slopes), E_g, weights.numpy(force=True)


def _density(x: Tensor) -> Tensor:
    return torch.exp(x * x / -2) / math.sqrt(2 * math.pi)


def _totals(cells: Tensor, values: Tensor, count: int) -> Tensor:
    return values.new_zeros(count).index_add(0, cells, values)


def _stationary_weights(probability: Tensor, jumps: Tensor) -> Tensor:
    """On an even grid, for jumps in units of its spacing."""
    size = probability.shape[1]
    jumps = jumps.nan_to_num().clamp(-2 * size, 2 * size)
    nodes = torch.arange(size)[:, None]
    identity = torch.eye(size, dtype=torch.float64)
    moves = rate_matrix(probability, jumps, jumps.detach().floor().long(), nodes, _totals, JITTER) * (1 - identity)
    # One equation is redundant; the weights' sum takes its place.
    balance = torch.where(nodes == size // 2, 1, (moves - torch.diag(moves.sum(0))) / moves.sum().detach())
    weights: Tensor = torch.linalg.solve_ex(balance, identity[size // 2])[0]
    return weights
