"""The best learning rate and parameters, according to the theory."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import optimize

from pblab._compiler.calling import default_modes
from pblab._core.curves import validity_of
from pblab._core.data import Data
from pblab._core.problem import Problem, Start
from pblab._core.validation import Floats, positive, real, warn
from pblab._rule.loading import RuleLike, as_rule
from pblab._rule.parameters import choices, settable, with_parameters
from pblab._rule.rule import Rule, name_of
from pblab._rule.setup import LearningSetup
from pblab.theory._solve import solve_setup

Bounds = tuple[float, float]


@dataclass(frozen=True)
class Tuned:
    """The best settings found, the rule with those parameters, and the theory's E_g for them."""

    eta: float
    parameters: dict[str, float]
    rule: Rule
    E_g: float
    evaluations: int
    weight_decay: float = 0.0


@default_modes()
def tune(
    rule: RuleLike,
    problem: Problem | Data,
    t: float,
    *,
    eta: float | Bounds = (1e-3, 1e2),
    parameters: Mapping[str, Bounds] | Sequence[str] = (),
    start: Start = Start(),
    weight_decay: float | Bounds = 0.0,
) -> Tuned:
    """Minimise the exact theory's E_g at time t, by a local search from η = 1 and the rule's own values.

    Args:
        rule, problem, start: As in `simulate`. On data the theory is an approximation, and so is the result.
        t: The time at which E_g counts.
        eta: The bounds of the learning rate, or a number to hold it fixed.
        parameters: The names of the rule's parameters to tune, or a mapping from them to their bounds. An
            nn.Parameter of one number counts as one.
        weight_decay: A number, or positive bounds within which to tune it.

    Each step solves the theory once. Settings that have no theory count as the worst. A warning says if the search
    ends on a bound or does not converge.
    """
    first = as_rule(rule)
    times = np.array([positive("t", t)])
    names = [parameters] if isinstance(parameters, str) else list(parameters)
    limits = parameters if isinstance(parameters, Mapping) else dict.fromkeys(names, (-math.inf, math.inf))
    axes = {name: _Axis.of(name, _present_value(first, name), limits[name]) for name in names}
    if tune_eta := isinstance(eta, tuple | list):
        positive("The lower bound of eta", eta[0] if eta else 0)
        axes[" eta"] = _Axis.of("eta", 1.0, eta)
    if isinstance(weight_decay, tuple | list):
        lowest = positive("The lower bound of weight_decay", weight_decay[0] if weight_decay else 0)
        axes[" weight_decay"] = _Axis.of("weight_decay", math.sqrt(lowest * abs(weight_decay[-1])), weight_decay)
    if not axes:
        raise ValueError("There is nothing to tune. Give bounds for eta, or the names of parameters.")
    tried = list[Tuned]()
    reasons = list[str]()

    def log_error(point: Floats) -> float:
        values = {name: axis.value(x) for (name, axis), x in zip(axes.items(), point, strict=True)}
        rate = values.pop(" eta") if tune_eta else positive("eta", eta)
        decay: Any = values.pop(" weight_decay", weight_decay)
        try:
            candidate = with_parameters(first, values)
            theory = solve_setup(LearningSetup.of(candidate, problem, rate, start, weight_decay=decay), times)
            E_g = float(theory.E_g[0, 0])
            reasons.append(validity_of(theory).no_theory or "")
        except ValueError:  # the rule refuses these values
            if not tried:
                raise
            candidate = first
            E_g = math.nan
        tried.append(Tuned(rate, values, candidate, 1.0 if math.isnan(E_g) else E_g, 0, decay))
        return math.log(max(tried[-1].E_g, 1e-300))

    options = {"initial_tr_radius": 0.5, "final_tr_radius": 0.02, "maxfev": 40 * len(axes)}
    origin, bounds = zip(*((axis.origin, axis.bounds) for axis in axes.values()), strict=True)
    result = optimize.minimize(log_error, origin, method="COBYQA", bounds=bounds, options=options)
    best = min(tried, key=lambda candidate: candidate.E_g)
    if best.E_g == 1:
        raise ValueError(f"None of the {len(tried)} settings tried has a theory at t = {t}. {reasons[0]}")
    edges = [name.strip() for name, x, ends in zip(axes, result.x, bounds, strict=True) if np.isclose(x, ends).any()]
    if edges or not result.success:
        fault = f"ended on a bound of {', '.join(edges)}" if edges else "did not converge"
        warn(f"The search for {name_of(first)} {fault}.")
    return replace(best, evaluations=len(tried))


def _present_value(rule: Rule, name: str) -> float:
    values = settable(rule)
    if name not in values:
        raise ValueError(f"{name_of(rule)} has no parameter {name!r}. {choices(name, values)}")
    return real(name, values[name])


@dataclass(frozen=True)
class _Axis:
    """A coordinate of the search: a logarithm if the bounds are positive, else in units of the first value."""

    unit: float | None
    origin: float
    bounds: Bounds

    @classmethod
    def of(cls, name: str, value: float, bounds: Sequence[float]) -> "_Axis":
        if np.shape(bounds) != (2,) or not bounds[0] < bounds[1]:
            raise ValueError(f"The bounds of {name} are {bounds!r}, but must be (low, high) with low < high.")
        low, high = bounds
        value = min(max(value, bounds[0]), bounds[1])
        if low > 0:
            return cls(None, math.log(value), (math.log(low), math.log(high)))
        unit = abs(value) or min(high - low, 1.0)
        return cls(unit, value / unit, (low / unit, high / unit))

    def value(self, x: float) -> float:
        return float(x * self.unit) if self.unit else math.exp(x)
