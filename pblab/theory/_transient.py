"""Phases I and II, and a runaway S: the flow at the problem's N, with a normal law for S.

The student is RB + dD + pC (see `bias_direction`) plus a normal part of variance v along A. This is exact where the
force on S is constant or linear across the law, as in phase I, for Hebb's rule and for small jumps. Elsewhere it
bridges the few examples until S has relaxed, and those times are marked as rough.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from pblab._core.curves import QUANTITIES, quantities, root_mean_square
from pblab._core.problem import start_in_frame
from pblab._core.validation import Floats
from pblab.theory._fields import Averages, FieldQuadrature, density, memory_slopes, panel_rule
from pblab.theory._model import Model
from pblab.theory._numerics import joined, steps
from pblab.theory._scope import NoTheory
from pblab.theory._stragglers import Stragglers

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(10)
_WEIGHTS = _WEIGHTS / _WEIGHTS.sum()
LOG_J_LIMIT = 336.0  # where the engines report that Q has left float64
_FAST = 0.02  # a relaxation by more than this in one example is followed example by example
_BEYOND_DECAY = 30  # S must relax this many times faster than decay alone makes it, as under Hebb's rule it does not
_ROUGH, _BENT = 0.05, 0.15


class Flow(NamedTuple):
    """The slope of (R, d, p², v, the memory), and how the law of S stands."""

    slope: Floats
    rate: float  # at which S relaxes
    lag: float  # the distance from the relaxed law, in widths
    non_normality: float  # how far, in widths, what a normal law leaves out can have moved it
    change_rate: float  # at which the student changes
    updates: float  # the share of examples that move it
    law: tuple[Floats, Floats, Averages]  # values of S, their weights, and the averages at each


def flow(model: Model, t: float, state: Floats) -> Flow:
    n, sigma, eta, width = model.bias_length, model.sigma, model.eta(t), math.sqrt(max(state[3], 0))
    model.memory = state[4:]
    nodes, weights = (_NODES, _WEIGHTS) if width else (np.zeros(1), np.ones(1))
    R, d, p = state[0] + model.b * width * nodes, state[1] + model.c * width * nodes, math.sqrt(max(state[2], 0))
    across = np.hypot(d, p)
    J = np.hypot(R, across)
    theta = np.where(J == 0, np.pi / 2, np.arctan2(across, R))
    alpha = n * (model.b * R + model.c * d) / (sigma * np.where(J == 0, 1, J))
    mean = FieldQuadrature(model, t, J, theta, alpha).averages()
    towards_teacher = eta * sigma * (np.cos(theta) * mean.gTF + np.sin(theta) * mean.eTF)
    outwards = eta * sigma * (np.sin(theta) * mean.gTF - np.cos(theta) * mean.eTF) / np.where(across == 0, 1, across)
    dR, dd = towards_teacher + eta * n * model.b * mean.TF, outwards * d + eta * n * model.c * mean.TF
    shrinking, beside_A = eta * model.decay, model.c * state[0] - model.b * state[1]  # a drift turns that part into p
    dR, dd = (
        dR - shrinking * R - model.drift * model.c * beside_A,
        dd - shrinking * d + model.drift * model.b * beside_A,
    )
    force = model.b * dR + model.c * dd
    drift, tilt, diffusion = (float(weights @ values) for values in (force, nodes * force, eta**2 * mean.FF))
    share = (n**2 + sigma**2) / model.N if n else 0.0  # of an update's squared length that lies along A
    dv = 2 * width * tilt + share * diffusion - drift**2 / model.N if n else 0.0
    dpp = 2 * p * p * (weights @ outwards - shrinking) + (1 - share) * diffusion + 2 * model.drift * beside_A**2
    slope = np.array([weights @ dR, weights @ dd, dpp, dv, *memory_slopes(model, t, J, theta, alpha, weights)])
    updates, law = mean.share_moving(weights), (n * (model.b * R + model.c * d), weights, mean)
    if not width:
        return Flow(slope, 0.0, math.inf, 0.0, 0.0, updates, law)
    rate = -tilt / width
    memory = min(t, 1 / rate) if rate > 0 else t
    curved = math.sqrt(weights @ ((force - drift - tilt * nodes) * memory / width) ** 2)
    uneven = math.sqrt(weights @ (eta**2 * mean.FF / diffusion - 1) ** 2) if diffusion else 0.0
    non_normality = curved + uneven * min(1, share * diffusion * memory / width**2) / 4
    lag = max(abs(drift) / width, abs(dv) / (2 * width**2)) / rate if rate > 0 else math.inf
    return Flow(slope, rate, lag, non_normality, math.sqrt(diffusion) / (weights @ J), updates, law)


class Transient:
    """Follows the start until S has settled, the last time is reached, or the theory ends.

    Attributes:
        end: The last time that it covers.
        settled: Whether phase III takes over there. `state` is then the state at that time.
        rough: The span of times at which it is an approximation, if any.
        reason: Why there is no theory after `end`, if so.
    """

    def __init__(self, model: Model, closure: bool) -> None:
        self._model, self._closure, self.stragglers = model, closure, Stragglers(model)
        R, d, p = start_in_frame(model.setup.synthetic, model.setup.start, model.lambda2)
        self.state = np.array([R, d, p * p, 0.0, *model.memory])
        self._by_example, self._pieces = [self.state], list[Any]()
        self.end, self.settled = 0.0, False
        self.rough: list[float] | None = None
        self.reason: str | None = None
        try:
            self._follow(model.last)
        except NoTheory as error:
            self.reason = str(error)
            if self.rough and self.rough[1] == self.end:
                self.end, self.rough = self.rough[0], None

    def _follow(self, last: float) -> None:
        bent_since, change = math.inf, 0.0
        for t, state, now in self._path():
            if now.non_normality > _ROUGH or abs(now.rate) > _FAST * self._model.N:
                self.rough = [self.rough[0] if self.rough else self.end, t]
            bent = now.non_normality > _BENT
            bent_since, change = (
                (min(bent_since, t), change + now.change_rate * (t - self.end)) if bent else (math.inf, 0.0)
            )
            self.end, self.state = t, state
            self.stragglers.watch(t, *now.law)
            if self._has_settled(now):
                self.settled = True
                return
            if change > 3 or t > 30 * bent_since + 1e5 / self._model.N:
                raise NoTheory("S neither settles nor keeps a normal law: it diverges, or the runs part ways")
            if t >= last and not (self.rough and self.rough[1] == t and (bent or t < 2 * last + 1e3 / self._model.N)):
                return

    def _has_settled(self, now: Flow) -> bool:
        model, (R, d, pp, v) = self._model, self.state[:4]
        if d * d + pp <= 0:
            return False
        if not model.bias:
            return True
        # Phase III is the limit N → ∞. Where |A| is not large a normal law at finite N is nearer, if it holds.
        along_A = max(model.b**2, ((model.b * R + model.c * d) ** 2 + v) / (R * R + d * d + pp + v))
        large = model.bias_length**2 >= 20 and along_A <= max(1e-3, model.bias**4 / 4)
        if now.rate < _BEYOND_DECAY * model.eta(self.end) * model.decay:
            return False
        return now.lag < 0.01 + 1 / model.bias_length**2 and (large or self._closure or now.non_normality > _ROUGH)

    def _path(self) -> Iterator[tuple[float, Floats, Flow]]:
        model, state = self._model, self.state
        now = flow(model, 0.0, state)
        rare = not model.drift and now.updates < min(10 / model.N, 0.05)
        if rare and now.slope[2] > now.updates * model.N * (state[1] ** 2 + state[2]):
            raise NoTheory("the start is so near the teacher that single mistakes decide the curve")
        for count in range(1, 400):  # Euler's step is exact for one example
            state = state + now.slope / model.N
            self._require_finite(state)
            now = flow(model, count / model.N, state)
            self._by_example.append(state)
            yield count / model.N, state, now
            if count >= 4 and abs(now.rate) < _FAST * model.N:
                break
        length = math.sqrt(_squared_length(state)) or 1e-3
        scaled = np.array([math.log(length), *(state / length ** _powers(state))])
        fine = 1e-6 / max(model.bias_length, 1)
        tolerances = with_memory(model, 1e-6, [1e-6, fine, fine / 100, 1e-16, fine**2])
        for piece in steps(
            self._scaled_slope, math.log(count / model.N), scaled, 250.0, model.longest_step, **tolerances
        ):
            self._pieces.append(piece)
            state = _unscaled(piece(piece.t))
            yield math.exp(piece.t), state, flow(model, math.exp(piece.t), state)

    def _scaled_slope(self, log_t: float, scaled: Floats) -> Floats:
        """In units of the student's length, whose logarithm comes first, since Q may cross hundreds of decades."""
        t, state, powers = math.exp(log_t), _unscaled(scaled), _powers(scaled[1:])
        self._require_finite(state)
        slope = flow(self._model, t, state).slope / np.exp(scaled[0] * powers)
        growth = (scaled[1:3] @ slope[:2] + slope[2:4].sum() / 2) / (_squared_length(scaled[1:]) + 1e-6)
        return np.asarray(t * np.array([growth, *(slope - growth * powers * scaled[1:])]))

    def _require_finite(self, state: Floats) -> None:
        Q = _squared_length(state)
        if not math.exp(2 * LOG_J_LIMIT) > Q:
            raise NoTheory("S diverges" if not state[3] < 0.01 * Q else "Q overflows")
        if 0 < Q < math.exp(-2 * LOG_J_LIMIT):
            raise NoTheory("Q underflows")

    def moments(self, t: Floats) -> Floats:
        """Means and standard deviations, as [2, quantities, times]."""
        counts = np.rint(t * self._model.N)
        early = counts < len(self._by_example)
        states = np.empty((self.state.size, t.size))
        states[:, early] = np.array(self._by_example)[counts[early].astype(int)].T
        if not early.all():
            states[:, ~early] = _unscaled(joined(self._pieces)(np.log(t[~early])))
        blocks = np.array_split(states[:4], t.size // 1000 + 1, axis=1)
        moments = np.concatenate([normal_moments(self._model, block) for block in blocks], axis=2)
        return np.concatenate([moments, [states[4:], 0 * states[4:]]], axis=1)


def normal_moments(model: Model, states: Floats) -> Floats:
    R, d, pp, v = states[:, :, None]
    pp, width = np.maximum(pp, 0), np.sqrt(np.maximum(v, 0))
    # E_g turns where α is of order 1, which may be a sliver of the law.
    s, theta = model.b * R + model.c * d, np.arctan2(np.sqrt(d * d + pp), R)
    turns = model.beta + np.concatenate([theta * [-3, -1, 0, 1, 3], 0 * s + [-8, -4, -2, 2, 4, 8]], axis=1)
    unit = model.sigma * np.sqrt((model.c * R - model.b * d) ** 2 + pp) / (model.bias_length or 1)
    sliver = np.clip((turns * unit - s) / np.where(width > 0, width, 1), -7, 7)
    x, weights = panel_rule(np.sort(np.concatenate([0 * s + np.linspace(-7, 7, 11), sliver], axis=1)))
    weights = weights * density(x)
    weights /= weights.sum(1, keepdims=True)
    R, d = R + model.b * width * x, d + model.c * width * x
    S = model.bias_length * (model.b * R + model.c * d)
    values = quantities(model.bias, model.lambda2, R * R + d * d + pp, R, S, np.sqrt(d * d + pp))
    stacked = np.array([values[name] for name in QUANTITIES])
    mean = np.where(width[:, 0] > 0, (stacked * weights).sum(2), stacked[..., 0])
    deviations = (stacked - mean[..., None]) * np.sqrt(weights * x.shape[1])
    return np.array([mean, root_mean_square(np.moveaxis(deviations, 2, 0))])


def _squared_length(state: Floats) -> float:
    return float(state[0] ** 2 + state[1] ** 2 + state[2] + state[3])


def _powers(state: Floats) -> Floats:
    """Of the student's length in each variable."""
    return np.append([1, 1, 2, 2], np.zeros(len(state) - 4))


def _unscaled(scaled: Floats) -> Floats:
    return np.asarray(scaled[1:] * np.exp(np.multiply.outer(_powers(scaled[1:]), scaled[0])))


def with_memory(model: Model, rtol: float, atol: list[float]) -> dict[str, Any]:
    """A solver's tolerances. A memory may fall through many decades, as a variance does, so its own is relative."""
    floors = [1e-18 * abs(memory.initial) or 1e-9 for memory in model.setup.rule.numbers]
    return {"rtol": np.array([rtol] * len(atol) + [1e-5] * len(floors)), "atol": atol + floors}
