"""Phases I and II, and a runaway S: following `normal_flow` from the start, and judging how far it holds.

Where it is not exact it bridges the few examples until S has relaxed, and those times are marked as rough.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from pblab._core.problem import start_in_frame
from pblab._core.validation import Floats
from pblab._sources.teacher_model import problem_of
from pblab.theory._common.examples import State
from pblab.theory._common.fast_S import FAST_S
from pblab.theory._common.no_theory import NoTheory
from pblab.theory._common.numerics import LOG_J_LIMIT, joined, steps, tolerances
from pblab.theory._perceptron.model import Model
from pblab.theory._perceptron.normal_flow import (
    LENGTH_POWERS,
    MEMORY,
    STUDENT,
    Flow,
    flow,
    mean_state,
    normal_moments,
    squared_length,
)
from pblab.theory._perceptron.stragglers import Stragglers

# The first examples are taken one by one, and then those in each of which S relaxes by more than a share.
_FEWEST_SINGLE = 4
_MOST_SINGLE = 399
_ABRUPT_RELAXATION = 0.02

# The non-normality, in widths of the law, above which a time counts as rough, and above which the law is distorted.
_ROUGH = 0.05
_DISTORTED = 0.15
# A distorted law must settle before the student has changed by so many lengths, and before so many times its first
# time plus so many examples. Phase II takes far less.
_MOST_CHANGE_DISTORTED = 3
_MOST_TIME_DISTORTED = 30
_MOST_EXAMPLES_DISTORTED = 1e5
# A rough span is followed past the last time, to learn whether it ends: up to twice that time, plus these examples.
_EXAMPLES_AHEAD = 1e3

# S has settled within this many widths of its relaxed law, plus 1/|A|² for the finite N.
_SETTLED_LAG = 0.01
_BEYOND_DECAY = 30  # S must relax this many times faster than decay alone makes it, as under Hebb's rule it does not
_NEGLIGIBLE_ALONG_A = 1e-3  # a share of the student's or the teacher's squared length

# A settled remedy knows the mean input's direction. A real one does only after many times σ²/a² examples, and until
# then learns along it at the full rate. The curve ends where that could move θ² by this share, and E_g by about 3%.
_UNKNOWN_MEAN = 0.012

# Updates are too rare for a mean flow below both so many in N examples, and this share of the examples.
_RARE_PER_UNIT_TIME = 10
_RARE_SHARE = 0.05
_RUNAWAY_VARIANCE = 0.01  # a share of Q. With more along A, it is S that has diverged
_LAST_LOG_T = 250.0  # beyond the largest time that may be asked for
_TIMES_AT_ONCE = 1000


class Transient:
    """Follows the start until S has settled, the last time is reached, or the theory ends.

    Attributes:
        end: The last time that it covers.
        settled: Whether phase III takes over there. `variables` are then those of that time.
        rough: The span of times at which it is an approximation, if any.
        reason: Why there is no theory after `end`, if so.
        stays_distorted: Whether that is because S neither settles nor keeps a normal law.
        path: The states that it has passed.
    """

    def __init__(self, model: Model, closure: bool) -> None:
        R, d, p = start_in_frame(problem_of(model.setup.source), model.start, model.lambda2)
        self.variables = np.array([R, d, p * p, 0.0, *model.first_memory])
        self.end = 0.0
        self.settled = False
        self.rough: list[float] | None = None
        self.reason: str | None = None
        self.stays_distorted = False
        self.path: list[State] = [mean_state(0.0, self.variables)]
        self.stragglers = Stragglers(model)
        self._model = model
        self._closure = closure
        self._by_example = [self.variables]
        self._pieces: list[Any] = []
        self._distorted_since = math.inf
        self._change_while_distorted = 0.0
        try:
            self._follow()
        except NoTheory as error:
            self.reason = str(error)
            if self.rough and self._is_rough_now():  # S never relaxed, so the bridge led nowhere
                self.end = self.rough[0]
                self.rough = None

    def moments(self, t: Floats) -> Floats:
        """Means and standard deviations, as [2, quantities and memory, times]."""
        counts = np.rint(t * self._model.N)
        early = counts < len(self._by_example)
        variables = np.empty((self.variables.size, t.size))
        variables[:, early] = np.array(self._by_example)[counts[early].astype(int)].T
        if not early.all():
            variables[:, ~early] = _unscaled(joined(self._pieces)(np.log(t[~early])))
        blocks = np.array_split(variables, t.size // _TIMES_AT_ONCE + 1, axis=1)
        moments = np.concatenate([normal_moments(self._model, block) for block in blocks], axis=2)
        memory = variables[MEMORY]
        return np.concatenate([moments, [memory, np.zeros_like(memory)]], axis=1)

    def _follow(self) -> None:
        for t, variables, now in self._solution():
            self._require_known_mean(t, variables)
            self._note_approximation(t, now)
            self.end = t
            self.variables = variables
            self.path.append(mean_state(t, variables))
            self.stragglers.watch(t, *now.law)
            if self._has_settled(now):
                self.settled = True
                return
            if self._has_long_been_distorted():
                self.stays_distorted = True
                raise NoTheory("S neither settles nor keeps a normal law")
            if t >= self._model.last and not self._must_look_ahead(now):
                return

    def _require_known_mean(self, t: float, variables: Floats) -> None:
        model = self._model
        state = mean_state(t, variables)
        if not (model.bias and state.J and state.theta and t <= model.last):
            return
        R, d, _, _ = variables[STUDENT]
        left_along_A = (model.b - (model.b * R + model.c * d) / state.J) / state.theta
        time_to_know = (model.sigma / model.bias_length) ** 2
        time_unknown = time_to_know * math.log1p(t / time_to_know)
        if abs(1 - min(model.gains.share_along, 2)) * left_along_A**2 * min(2 * time_unknown, 1) > _UNKNOWN_MEAN:
            raise NoTheory(
                f"its remedy needs many times 1/a² = {model.bias**-2:,.0f} examples to find the mean input's "
                "direction, and the student has much to learn along it. A larger N or a stronger bias helps"
            )

    def _note_approximation(self, t: float, now: Flow) -> None:
        """For the step from `end` to t."""
        if now.non_normality > _ROUGH or abs(now.rate) > _ABRUPT_RELAXATION * self._model.N:
            self.rough = [self.rough[0] if self.rough else self.end, t]
        if now.non_normality > _DISTORTED:
            self._distorted_since = min(self._distorted_since, t)
            self._change_while_distorted += now.change_rate * (t - self.end)
        else:
            self._distorted_since = math.inf
            self._change_while_distorted = 0.0

    def _is_rough_now(self) -> bool:
        return self.rough is not None and self.rough[1] == self.end

    def _has_long_been_distorted(self) -> bool:
        latest = _MOST_TIME_DISTORTED * self._distorted_since + _MOST_EXAMPLES_DISTORTED / self._model.N
        return self._change_while_distorted > _MOST_CHANGE_DISTORTED or self.end > latest

    def _must_look_ahead(self, now: Flow) -> bool:
        near_last = self.end < 2 * self._model.last + _EXAMPLES_AHEAD / self._model.N
        return self._is_rough_now() and (now.non_normality > _DISTORTED or near_last)

    def _has_settled(self, now: Flow) -> bool:
        model = self._model
        _, d, pp, _ = self.variables[STUDENT]
        if d * d + pp <= 0:
            return False
        if not model.bias:
            return True
        if now.rate < _BEYOND_DECAY * model.eta(self.end) * model.decay:
            return False
        relaxed = now.lag < _SETTLED_LAG + 1 / model.bias_length**2
        # Phase III is the limit N → ∞. Where N is not large a normal law at finite N is nearer, if it holds.
        return relaxed and (self._is_N_large() or self._closure or now.non_normality > _ROUGH)

    def _is_N_large(self) -> bool:
        model = self._model
        R, d, pp, v = self.variables[STUDENT]
        students_share = ((model.b * R + model.c * d) ** 2 + v) / (R * R + d * d + pp + v)
        along_A = max(model.b**2, students_share)
        return bool(model.speed_of_S >= FAST_S and along_A <= max(_NEGLIGIBLE_ALONG_A, model.bias**4 / 4))

    def _solution(self) -> Iterator[tuple[float, Floats, Flow]]:
        """Times, with the variables and the flow at each."""
        yield from self._single_examples()
        yield from self._in_continuous_time()

    def _single_examples(self) -> Iterator[tuple[float, Floats, Flow]]:
        """Euler's step is exact for one example."""
        model = self._model
        variables = self.variables
        now = flow(model, 0.0, variables)
        if self._single_mistakes_decide(now):
            raise NoTheory("the start is so near the teacher that single mistakes decide the curve. A larger N helps")
        for count in range(1, _MOST_SINGLE + 1):
            variables = variables + now.slope / model.N
            _require_finite(variables)
            now = flow(model, count / model.N, variables)
            self._by_example.append(variables)
            yield count / model.N, variables, now
            if count >= _FEWEST_SINGLE and abs(now.rate) < _ABRUPT_RELAXATION * model.N:
                return

    def _single_mistakes_decide(self, first: Flow) -> bool:
        """Whether updates are rare, and one of them is longer than the student's part across the teacher."""
        model = self._model
        _, d, pp, _ = self.variables[STUDENT]
        _, _, dpp, _ = first.slope[STUDENT]
        rare = not model.drift and first.updates < min(_RARE_PER_UNIT_TIME / model.N, _RARE_SHARE)
        return bool(rare and dpp > first.updates * model.N * (d**2 + pp))

    def _in_continuous_time(self) -> Iterator[tuple[float, Floats, Flow]]:
        model = self._model
        variables = self._by_example[-1]
        begin = math.log((len(self._by_example) - 1) / model.N)
        length = math.sqrt(squared_length(variables)) or 1e-3
        scaled = np.array([math.log(length), *(variables / length ** _powers(variables))])
        fine = 1e-6 / max(model.bias_length, 1)  # S is |A| times these
        options = tolerances(model.first_memory, 1e-6, [1e-6, fine, fine / 100, 1e-16, fine**2])
        for piece in steps(self._scaled_slope, begin, scaled, _LAST_LOG_T, model.longest_step, **options):
            self._pieces.append(piece)
            t = math.exp(piece.t)
            variables = _unscaled(piece(piece.t))
            yield t, variables, flow(model, t, variables)

    def _scaled_slope(self, log_t: float, scaled: Floats) -> Floats:
        """In units of the student's length, whose logarithm comes first, since Q may cross hundreds of decades."""
        t = math.exp(log_t)
        log_length = scaled[0]
        relative = scaled[1:]
        variables = _unscaled(scaled)
        _require_finite(variables)
        powers = _powers(relative)
        slope = flow(self._model, t, variables).slope / np.exp(log_length * powers)
        growth = (relative[:2] @ slope[:2] + slope[2:4].sum() / 2) / (squared_length(relative) + 1e-6)
        return np.asarray(t * np.array([growth, *(slope - growth * powers * relative)]))


def _require_finite(variables: Floats) -> None:
    Q = squared_length(variables)
    *_, v = variables[STUDENT]
    if not math.exp(2 * LOG_J_LIMIT) > Q:
        raise NoTheory("Q overflows" if v < _RUNAWAY_VARIANCE * Q else "S diverges")
    if 0 < Q < math.exp(-2 * LOG_J_LIMIT):
        raise NoTheory("Q underflows")


def _powers(variables: Floats) -> Floats:
    """Of the student's length in each variable."""
    return np.append(LENGTH_POWERS, np.zeros(len(variables[MEMORY])))


def _unscaled(scaled: Floats) -> Floats:
    return np.asarray(scaled[1:] * np.exp(np.multiply.outer(_powers(scaled[1:]), scaled[0])))
