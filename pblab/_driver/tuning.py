"""The two searches of `tune`: a local one on the theory, and a global one on simulations."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize
from scipy.stats import qmc
from tqdm import tqdm

from pblab._compiler.calling import RuleError
from pblab._core.bars import progress_bar
from pblab._core.problem import Start
from pblab._core.record import error_name, validity_of
from pblab._core.span import Span, counts_with
from pblab._core.validation import Floats, warn
from pblab._driver.search_space import SearchSpace, Settings
from pblab._driver.together import Estimate
from pblab._results.curves import Curves
from pblab._rule.parameters import with_parameters
from pblab._rule.rule import Rule, name_of
from pblab._rule.setup import LearningSetup
from pblab._rule.validated import ValidatedRule
from pblab._sources.source import Source
from pblab.theory._common.no_theory import NoTheory
from pblab.theory._solve import solve_setup

_LARGEST_SQUARED = 1e30  # a squared error beyond this is on its way to diverging
_CANDIDATES_AN_AXIS = 8
_SCANNED_AN_AXIS = 16  # points over the whole bounds, a factor of 2 apart in the default η
_MOST_GENERATIONS = 40
_SAME_ERROR = 0.005  # the relative spread of a generation's errors at which the search ends,
_SAME_IN_SEMS = 0.5  # or that spread in standard errors, below which it would only fit the noise of its runs
_NEAR_BOUND = 0.02  # of an axis's range. Random candidates never land on the bound itself

Simulate = Callable[[Sequence[LearningSetup]], list[Curves]]


class Trial(NamedTuple):
    point: Floats
    settings: Settings
    value: float
    sem: float


@dataclasses.dataclass
class Search:
    """For the least `objective` at time t, or over the span."""

    rule: Rule
    space: SearchSpace
    source: Source
    start: Start
    t: float
    objective: str
    progress: bool | None
    batch: int
    span: Span | None
    trials: list[Trial] = dataclasses.field(default_factory=list)

    @property
    def best(self) -> Trial:
        return min(self.trials, key=lambda trial: trial.value)

    @property
    def worst(self) -> float:
        """The error of settings that diverge, are refused, or have no theory."""
        return _LARGEST_SQUARED if self.source.regression else 1.0

    def setup(self, settings: Settings, source: Source) -> LearningSetup:
        rule = (
            ValidatedRule(with_parameters(self.rule, settings.parameters)) if settings.parameters else self._unchanged
        )
        return LearningSetup.of(
            rule, source, settings.eta, self.start, weight_decay=settings.weight_decay, batch=self.batch
        )

    def estimate(self, curves: Curves) -> Estimate:
        return Estimate.at_end(curves, error_name(curves) if self.objective == "E_g" else self.objective, self.span)

    def theory(self, setup: LearningSetup, method: str = "exact") -> Curves:
        t = counts_with([self.t], self.span, setup.N, self.batch) / setup.N if self.span else np.array([self.t])
        return solve_setup(setup, t, method, as_guide=True)

    def on_theory(self) -> None:
        """A remedy slows S. With a memory too, the exact solver can take eight times as long as the flow."""
        rule = self._unchanged
        prefers_flow = bool(rule.numbers and rule.vectors) and self.source.has_teacher and not self.source.size
        result = (self._confirmed_on_flow() if prefers_flow else None) or self._locally("exact")
        pairs = zip(result.x, self.space.bounds, strict=True)
        self._warn_of_end([bool(np.isclose(x, bounds).any()) for x, bounds in pairs], result.success)

    def _confirmed_on_flow(self) -> optimize.OptimizeResult | None:
        """The flow's choice stands if it had a curve for all that it tried, and the exact solver agrees there."""
        with contextlib.suppress(NoTheory):
            result = self._locally("flow")
            chosen = self.best
            if all(trial.value < self.worst for trial in self.trials):
                self.trials[:] = [trial._replace(value=self.worst) for trial in self.trials]
                self._log_errors(self.space, chosen.point[None], lambda setups: [*map(self.theory, setups)])
                if math.isclose(self.best.value, chosen.value, rel_tol=_SAME_ERROR):
                    return result
        self.trials.clear()
        return None

    def _locally(self, method: str) -> optimize.OptimizeResult:
        """A local search. If its origin has no theory, it begins at the best point of a scan over all the bounds."""
        space = self.space
        reasons = list[str]()
        options = {"initial_tr_radius": 0.5, "final_tr_radius": 0.02, "maxfev": 40 * len(space.axes)}

        def solve(setups: Sequence[LearningSetup]) -> list[Curves]:
            theories = [self.theory(setup, method) for setup in setups]
            reasons.extend(validity_of(theory).no_theory or "" for theory in theories)
            bar.update()
            return theories

        def log_error(point: Floats) -> float:
            try:
                return float(self._log_errors(space, point[None], solve)[0])
            except RuleError:  # with these values it fails at states that its checks do not try
                if not self.trials:
                    raise
                return math.log(self.worst)

        with self._bar() as bar:
            log_error(space.origin)
            if self.best.value == self.worst:
                for point in _scan(space):
                    log_error(point)
            if self.best.value == self.worst:
                tried = f"None of the {len(self.trials)} settings tried, from all over the bounds,"
                raise NoTheory(f"{tried} has a theory at t = {self.t}. {reasons[0]}")
            first = self.best.point
            return optimize.minimize(log_error, first, method="COBYQA", bounds=space.bounds, options=options)

    def on_simulations(self, simulate: Simulate, seed: int) -> None:
        """Differential evolution needs no smoothness, and its generations can share their examples."""
        space = self.space.finite()
        self.trials.clear()

        def log_errors(points: Floats) -> Floats:
            errors = self._log_errors(space, points.T, simulate)
            bar.update(errors.size)
            return errors

        def has_converged(intermediate_result: optimize.OptimizeResult) -> bool:
            best = self.best
            noise = np.nan_to_num(best.sem / best.value) if best.value else 0.0
            return bool(np.std(intermediate_result.population_energies) <= max(_SAME_ERROR, _SAME_IN_SEMS * noise))

        with self._bar() as bar, _with_own_errors():
            result = optimize.differential_evolution(
                log_errors,
                space.bounds,
                x0=space.origin,
                popsize=_CANDIDATES_AN_AXIS,
                maxiter=_MOST_GENERATIONS,
                tol=0,
                callback=has_converged,
                polish=False,
                vectorized=True,
                updating="deferred",
                seed=np.random.default_rng(seed),
            )
        if self.best.value == self.worst:
            raise ValueError(f"All {len(self.trials)} settings tried diverge by t = {self.t}. Lower the bounds of eta.")
        low, high = np.array(space.bounds).T
        gaps = np.minimum(self.best.point - low, high - self.best.point)
        self._warn_of_end(list(gaps < _NEAR_BOUND * (high - low)), has_converged(result))

    @functools.cached_property
    def _unchanged(self) -> ValidatedRule:
        return ValidatedRule(self.rule)

    def _bar(self) -> "tqdm[Any]":
        return progress_bar(self.progress, desc="tuning", unit=" settings", unit_scale=False, leave=False)

    def _log_errors(self, space: SearchSpace, points: Floats, evaluate: Simulate) -> Floats:
        candidates = [space.settings(point) for point in points]
        setups = {}
        for k, settings in enumerate(candidates):
            try:
                setups[k] = self.setup(settings, self.source)
            except ValueError:  # the rule refuses these values
                if not (self.trials or k):
                    raise
        curves = dict(zip(setups, evaluate(list(setups.values())), strict=True))
        for k, (point, settings) in enumerate(zip(points, candidates, strict=True)):
            value, sem = self.estimate(curves[k]) if k in curves else (math.nan, math.nan)
            self.trials.append(
                Trial(point.copy(), settings, self.worst if math.isnan(value) else min(value, self.worst), sem)
            )
        return np.log([max(trial.value, 1e-300) for trial in self.trials[-len(points) :]])

    def _warn_of_end(self, at_bounds: list[bool], converged: bool) -> None:
        edges = [axis.name for axis, is_at in zip(self.space.axes, at_bounds, strict=True) if is_at]
        if edges or not converged:
            fault = f"ended on a bound of {', '.join(edges)}" if edges else "did not converge"
            warn(f"The search for {name_of(self.rule)} {fault}.")


def _scan(space: SearchSpace) -> Floats:
    """Points that fill the bounds evenly, with their two corners."""
    ends = [axis.finite_bounds() for axis in space.axes]
    low, high = np.transpose(ends)
    shares = qmc.Halton(len(ends), scramble=False).random(_SCANNED_AN_AXIS * len(ends))
    return np.vstack([low + shares * (high - low), high])


@contextlib.contextmanager
def _with_own_errors() -> Iterator[None]:
    """scipy hides a ValueError of the function that it minimises behind advice about its own arguments."""
    try:
        yield
    except RuntimeError as error:
        if isinstance(error.__cause__, ValueError | TypeError):
            raise error.__cause__ from None
        raise
