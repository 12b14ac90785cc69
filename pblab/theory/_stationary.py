"""Phase III: J and θ follow their flow, averaged over the stationary law of S. Equations (15) to (17)."""

import functools
import math
from typing import Any

import numpy as np

from pblab._core.curves import QUANTITIES
from pblab._core.generalization import error_at_angle
from pblab._core.validation import Floats
from pblab.theory._chain import MeanFieldSolver, Mixture, StationaryLawSolver, at_point
from pblab.theory._equations import flow_slopes
from pblab.theory._fields import memory_slopes
from pblab.theory._model import Model
from pblab.theory._numerics import interpolate_adaptively, joined, steps
from pblab.theory._scope import NoTheory
from pblab.theory._transient import LOG_J_LIMIT, Transient, normal_moments, with_memory


class Stationary:
    """Takes over from the transient's last state.

    Its variables are ln J, ln tan(θ/2) and the memory. Its clock is ln(t + t₀), so that no steps are spent before
    t₀, when nothing has changed yet.

    Attributes:
        end: The last time that it covers.
        reason: Why there is no theory after that, if so.
        relaxed: The time by which a lattice's offset has spread out, as the law assumes.
    """

    def __init__(self, model: Model, transient: Transient, closure: bool) -> None:
        first, state = transient.end, transient.state
        self._model, self.end, self.relaxed = model, first, first
        self.reason: str | None = None
        self._pieces: list[Any] = []
        self._guesses: list[tuple[float, ...]] = []
        mean, spread = (dict(zip(QUANTITIES, row[:, 0], strict=True)) for row in normal_moments(model, state[:4, None]))
        guess = (mean["theta"], mean["lambda1"] / model.sigma, spread["lambda1"] / model.sigma)
        self._chain = (MeanFieldSolver if closure else StationaryLawSolver)(model, *guess)
        y, self._t0 = np.append(np.log([mean["J"], math.tan(mean["theta"] / 2)]), state[4:]), 0.0
        try:
            if not model.depends_on_t and not model.memory.size:
                self._t0 = 0.1 / max(np.abs(self._slope(math.log(first), y)).max() / first, 0.1)
            law = self._law(first, y)
            # The offset's slowest mode decays at the rate 2π²(σ/a)² × the share of examples that move S.
            moving = law.averages.share_moving(law.weights)
            self.relaxed += 3 * (model.bias / model.sigma) ** 2 / (2 * math.pi**2 * max(moving, 1e-9))
            options = {**with_memory(model, 1e-7, [3e-6, 3e-6]), "jac": self._jacobian}
            begin, end = math.log(first + self._t0), math.log(model.last + self._t0)
            for piece in steps(self._slope, begin, y, end, model.longest_step, **options):
                self._pieces.append(piece)
                (J, theta, law), self.end = self._latest, math.exp(piece.t) - self._t0
                self._guesses.append((theta, *law.mean_and_width()))
                transient.stragglers.watch(self.end, model.sigma * J * law.alpha, law.weights, law.averages, J)
            self.end = max(model.last, first)
        except NoTheory as error:
            self.reason = str(error)

    def _law(self, t: float, y: Floats) -> Mixture:
        if abs(y[0]) > LOG_J_LIMIT:
            raise NoTheory("Q overflows" if y[0] > 0 else "Q underflows")
        if abs(y[1]) > 27:
            raise NoTheory("θ is too near 0 or π for float64")
        J, theta, self._model.memory = math.exp(y[0]), 2 * math.atan(math.exp(y[1])), y[2:].copy()
        law = self._chain(t, J, theta) if self._model.bias else at_point(self._model, t, J, theta, 0.0)
        self._latest = (J, theta, law)
        return law

    def _slope(self, clock: float, y: Floats) -> Floats:
        model, t = self._model, math.exp(clock) - self._t0
        alpha, weights, mean = self._law(t, y)
        J, theta, _ = self._latest
        slopes = flow_slopes(model, model.eta(t), J, 1 / math.cosh(y[1]), -math.tanh(y[1]), alpha, weights, mean)
        memory = memory_slopes(model, t, np.array([J]), np.array([theta]), alpha, weights)
        return np.asarray(math.exp(clock) * np.append(slopes, memory))

    def _jacobian(self, clock: float, y: Floats) -> Floats:
        """By steps far longer than LSODA's own, which would see only the moving of the grid."""
        here = self._slope(clock, y)
        sizes = 1e-3 * np.append([1, 1], np.where(y[2:], y[2:], 1e-3))
        return np.array([(self._slope(clock, y + step) - here) / step.sum() for step in np.diag(sizes)]).T

    def moments(self, t: Floats) -> Floats:
        """Means and standard deviations, as [2, quantities, times]."""
        model, clock, ends = self._model, np.log(t + self._t0), [piece.t for piece in self._pieces]
        y = joined(self._pieces)(clock)
        J, theta = np.exp(y[0]), 2 * np.arctan(np.exp(y[1]))

        def summary(index: int) -> Floats:
            self._chain.remember(*self._guesses[min(int(np.searchsorted(ends, clock[index])), len(ends) - 1)])
            law = self._law(t[index], y[:, index])
            errors = error_at_angle(model.bias, model.sigma * law.alpha, model.lambda2, theta[index])
            (mean, width), E_g = law.mean_and_width(), law.weights @ errors
            spread = math.sqrt(max(float(law.weights @ (errors / E_g - 1) ** 2), 0))
            return np.array([mean, width / theta[index], np.log(E_g / theta[index]), spread])

        parts, summaries = math.ceil((clock[-1] - clock[0]) / 1.5) + 2, functools.partial(map, summary)
        alpha, width, log_ratio, spread = interpolate_adaptively(clock, summaries, lambda _: 5e-4, parts).T
        lambda1, E_g, omega = model.sigma * alpha, theta * np.exp(log_ratio), np.cos(theta)
        means = {"Q": J * J, "R": J * omega, "S": J * lambda1, "E_g": E_g, "J": J, "omega": omega}
        means |= {"theta": theta, "lambda1": lambda1}
        widths = {"lambda1": model.sigma * np.abs(width) * theta, "E_g": np.abs(spread) * E_g}
        widths["S"] = J * widths["lambda1"]
        spreads = [widths.get(name, 0 * t) for name in QUANTITIES]
        return np.array([[*(means[name] for name in QUANTITIES), *y[2:]], [*spreads, *0 * y[2:]]])
