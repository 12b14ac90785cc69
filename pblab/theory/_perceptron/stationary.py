"""Phase III: J and θ follow their flow, averaged over the stationary law of S. Equations (15) to (17)."""

import functools
import math
from typing import Any

import numpy as np

from pblab._core.generalization import error_at_angle
from pblab._core.record import QUANTITIES
from pblab._core.validation import Floats
from pblab.theory._common.examples import State
from pblab.theory._common.no_theory import NoTheory
from pblab.theory._common.numerics import LOG_J_LIMIT, interpolate_adaptively, joined, steps, tolerances
from pblab.theory._perceptron.chain import MeanFieldSolver, Mixture, StationaryLawSolver, at_point
from pblab.theory._perceptron.equations import flow_slopes
from pblab.theory._perceptron.fields import memory_slopes
from pblab.theory._perceptron.model import Model
from pblab.theory._perceptron.normal_flow import MEMORY, normal_moments
from pblab.theory._perceptron.transient import Transient

_LOG_TANGENT_LIMIT = 27  # beyond this θ is within 4e-12 of 0 or π
_DECAY_TIMES = 3  # of the offset's slowest mode, after which a lattice counts as spread out
_LAW_TOLERANCE = 5e-4  # of the law's moments, where they are interpolated in time


class Stationary:
    """Takes over from the transient's last state.

    Its variables are ln J, ln tan(θ/2) and the memory. Its clock is ln(t + t₀), so that no steps are spent before
    t₀, when nothing has changed yet.

    Attributes:
        end: The last time that it covers.
        reason: Why there is no theory after that, if so.
        relaxed: The time by which a lattice's offset has spread out, as the law assumes.
        path: The states that it has passed, from the start of the transient on.
    """

    def __init__(self, model: Model, transient: Transient, closure: bool) -> None:
        self.end = self.relaxed = transient.end
        self.reason: str | None = None
        self.path = list(transient.path)
        self._model = model
        self._stragglers = transient.stragglers
        self._t0 = 0.0
        self._pieces: list[Any] = []
        self._guesses: list[tuple[float, ...]] = []
        self._log_error_per_angle: dict[float, float] = {}  # by the clock
        moments = normal_moments(model, transient.variables[:, None])[..., 0]
        mean, spread = (dict(zip(QUANTITIES, row, strict=True)) for row in moments)
        solver = MeanFieldSolver if closure else StationaryLawSolver
        self._chain = solver(model, mean["theta"], mean["lambda1"] / model.sigma, spread["lambda1"] / model.sigma)
        try:
            self._follow(np.append(np.log([mean["J"], math.tan(mean["theta"] / 2)]), transient.variables[MEMORY]))
        except NoTheory as error:
            self.reason = str(error)

    def moments(self, t: Floats) -> Floats:
        """Means and standard deviations, as [2, quantities and memory, times]."""
        model = self._model
        clock = np.log(t + self._t0)
        ends = [piece.t for piece in self._pieces]
        y = joined(self._pieces)(clock)
        J = np.exp(y[0])
        theta = 2 * np.arctan(np.exp(y[1]))

        def summary(index: int) -> Floats:
            piece = min(int(np.searchsorted(ends, clock[index])), len(ends) - 1)
            self._chain.remember(*self._guesses[piece])
            _, law = self._law(t[index], y[:, index])
            errors = error_at_angle(model.bias, model.sigma * law.alpha, model.lambda2, theta[index])
            mean, width = law.mean_and_width()
            E_g = law.weights @ errors
            spread = math.sqrt(max(float(law.weights @ (errors / E_g - 1) ** 2), 0))
            return np.array([mean, width / theta[index], np.log(E_g / theta[index]), spread])

        parts = math.ceil((clock[-1] - clock[0]) / 1.5) + 2
        summaries = interpolate_adaptively(clock, functools.partial(map, summary), lambda _: _LAW_TOLERANCE, parts)
        alpha, width, log_ratio, spread = summaries.T
        lambda1 = model.sigma * alpha
        lambda1_spread = model.sigma * np.abs(width) * theta
        E_g = theta * np.exp(log_ratio)
        omega = np.cos(theta)
        means = {
            "Q": J * J,
            "R": J * omega,
            "S": J * lambda1,
            "E_g": E_g,
            "J": J,
            "omega": omega,
            "theta": theta,
            "lambda1": lambda1,
        }
        spreads = {"S": J * lambda1_spread, "E_g": np.abs(spread) * E_g, "lambda1": lambda1_spread}
        memory = y[2:]
        return np.array(
            [
                [*(means[name] for name in QUANTITIES), *memory],
                [*(spreads.get(name, np.zeros_like(t)) for name in QUANTITIES), *np.zeros_like(memory)],
            ]
        )

    def errors_between_steps(self, t: Floats) -> Floats:
        """E_g without another law: its ratio to θ changes slowly, and is interpolated between the solver's steps."""
        clock = np.log(t + self._t0)
        theta = 2 * np.arctan(np.exp(joined(self._pieces)(clock)[1]))
        clocks = sorted(self._log_error_per_angle)
        return np.asarray(theta * np.exp(np.interp(clock, clocks, [self._log_error_per_angle[key] for key in clocks])))

    def _note_error(self, state: State, law: Mixture) -> None:
        model = self._model
        E_g = law.weights @ error_at_angle(model.bias, model.sigma * law.alpha, model.lambda2, state.theta)
        self._log_error_per_angle[math.log(state.t + self._t0)] = np.log(E_g / state.theta)

    def _follow(self, y: Floats) -> None:
        model = self._model
        first = self.end
        if not model.depends_on_t and not model.first_memory.size:
            quickest = np.abs(self._slope(math.log(first), y)).max() / first
            self._t0 = 0.1 / max(quickest, 0.1)
        state, law = self._law(first, y)
        self._note_error(state, law)
        # The offset's slowest mode decays at the rate 2π²(σ/a)² × the share of examples that move S.
        moving = law.averages.share_moving(law.weights)
        self.relaxed += _DECAY_TIMES * (model.bias / model.sigma) ** 2 / (2 * math.pi**2 * max(moving, 1e-9))
        options = tolerances(model.first_memory, 1e-7, [3e-6, 3e-6])
        begin, end = math.log(first + self._t0), math.log(model.last + self._t0)
        for piece in steps(self._slope, begin, y, end, model.longest_step, jac=self._jacobian, **options):
            state, law = self._latest
            self.end = math.exp(piece.t) - self._t0
            self.path.append(state._replace(t=self.end, memory=piece(piece.t)[2:]))
            self._pieces.append(piece)
            self._note_error(state, law)
            self._guesses.append((state.theta, *law.mean_and_width()))
            self._stragglers.watch(self.end, model.sigma * state.J * law.alpha, law.weights, law.averages, state.J)
        self.end = max(model.last, first)

    def _law(self, t: float, y: Floats) -> tuple[State, Mixture]:
        log_J, log_tangent = y[:2]
        if abs(log_J) > LOG_J_LIMIT:
            raise NoTheory("Q overflows" if log_J > 0 else "Q underflows")
        if abs(log_tangent) > _LOG_TANGENT_LIMIT:
            raise NoTheory("θ is too near 0 or π for float64")
        state = State(t, math.exp(log_J), 2 * math.atan(math.exp(log_tangent)), y[2:].copy())
        law = self._chain(state) if self._model.bias else at_point(self._model, state, 0.0)
        self._latest = (state, law)
        return state, law

    def _slope(self, clock: float, y: Floats) -> Floats:
        model = self._model
        state, law = self._law(math.exp(clock) - self._t0, y)
        sine = 1 / math.cosh(y[1])
        omega = -math.tanh(y[1])
        slopes = flow_slopes(model, model.eta(state.t), state.J, sine, omega, *law)
        memory = memory_slopes(model, state, law.alpha, law.weights)
        return np.asarray(math.exp(clock) * np.append(slopes, memory))

    def _jacobian(self, clock: float, y: Floats) -> Floats:
        """By steps far longer than LSODA's own, which would see only the moving of the grid."""
        here = self._slope(clock, y)
        sizes = 1e-3 * np.append([1, 1], np.where(y[2:], y[2:], 1e-3))
        return np.array([(self._slope(clock, y + step) - here) / step.sum() for step in np.diag(sizes)]).T
