"""The best learning rate and parameters, according to the theory or to simulations."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch

from pblab._compiler.calling import default_modes
from pblab._core.data import Data, without_test_part
from pblab._core.problem import Problem, Start, require_problem
from pblab._core.record import OBJECTIVES
from pblab._core.span import Span
from pblab._core.validation import one_of, positive, real, warn, whole
from pblab._driver.search_space import Bounds, SearchSpace
from pblab._driver.together import Estimate, simulate_together
from pblab._driver.tuning import Search
from pblab._results.concerns import concerns
from pblab._rule.loading import RuleLike, as_rule
from pblab._rule.parameters import with_parameters
from pblab._rule.rule import Rule
from pblab._rule.sourcing import source_of
from pblab._sources.stream import MAX_RUNS, MAX_SEED
from pblab.theory._common.no_theory import NoTheory

METHODS = ("auto", "theory", "simulation")


@dataclass(frozen=True)
class Tuned:
    """The best settings found, and the rule with those parameters.

    Attributes:
        value, sem: The objective for them, and its standard error. On data it is from the training part alone.
        E_g, E_g_sem: Their E_g on the problem as it was given. On data it is the test error, or NaN without any.
        method: What has chosen, "theory" or "simulation". The figures are from fresh runs, but for the theory on the
            model, which has no standard errors.
        evaluations: The number of settings tried.
    """

    eta: float
    parameters: dict[str, float]
    rule: Rule
    E_g: float
    evaluations: int
    weight_decay: float = 0.0
    value: float = math.nan
    sem: float = math.nan
    E_g_sem: float = math.nan
    objective: str = "E_g"
    method: str = "theory"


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
    method: str = "auto",
    objective: str = "E_g",
    validation: float = 0.25,
    runs: int = 32,
    seed: int = 0,
    engine: str = "auto",
    device: str | torch.device = "cpu",
    progress: bool | None = None,
    batch: int = 1,
    average: tuple[float, float] | None = None,
) -> Tuned:
    """Find the settings with the least error at time t. The choice never depends on the test part of data.

    Args:
        rule, problem, start, engine, device, progress, batch: As in `simulate`.
        t: The time at which the error counts.
        average: Two times up to t. The error is then its mean between them.
        eta: The bounds of the learning rate, or a number to hold it fixed.
        parameters: The names of the rule's parameters to tune, or a mapping from them to their bounds. An
            nn.Parameter of one number counts as one. Without bounds a simulation tries 1/30 to 30 times the value.
        weight_decay: A number, or positive bounds within which to tune it.
        method: "theory" is a local search from η = 1 and the rule's own values. "simulation" is a global one, for any
            rule. "auto" takes the theory if there is one, but not on data or on a finite training set.
        objective: "E_g", or "E_online" for the share of mistakes up to t.
        validation: For E_g on data, the share of the training rows that is held out to measure it. With 0 the
            objective is E_t, on the rows that were learned.
        runs: Of each simulation. As many fresh ones check the choice.
        seed: Decides those runs, the candidates and the rows that are held out.

    Settings that diverge or have no theory count as the worst. A warning says if the search ends on a bound or does
    not converge.
    """
    given = as_rule(rule)
    t = positive("t", t)
    method = one_of("method", method, METHODS)
    objective = one_of("objective", objective, OBJECTIVES)
    runs = whole("runs", runs, 2, MAX_RUNS // 2)
    seed = whole("seed", seed, 0, MAX_SEED)
    if not 0 <= real("validation", validation) < 1:
        raise ValueError(f"validation is {validation}, but must be a share of the training rows, from 0 and below 1.")
    space = SearchSpace.of(given, eta, weight_decay, parameters)
    known = problem
    if isinstance(problem, Data):
        known = without_test_part(problem, validation if objective == "E_g" else 0, seed)
    search = Search(given, space, source_of(known), start, t, objective, progress, batch, Span.of(average))

    # On data the theory is only a guide, and on a finite set it is no quicker than simulating.
    if method != "theory" and (isinstance(problem, Data) or require_problem(problem).training_set):
        method = "simulation"
    if method != "simulation":
        try:
            search.on_theory()
            method = "theory"
        except NoTheory:
            if method == "theory":
                raise
            method = "simulation"
    if method == "theory" and not isinstance(problem, Data):
        return _tuned(search, method, Estimate(search.best.value, math.nan), Estimate(_theorys_E_g(search), math.nan))

    simulate = functools.partial(simulate_together, t=t, seed=seed, engine=engine, device=device, span=search.span)
    if method == "simulation":
        search.on_simulations(functools.partial(simulate, runs=range(runs)), seed)
    problems = [search.source] if known is problem else [search.source, source_of(problem)]
    fresh = simulate([search.setup(search.best.settings, each) for each in problems], runs=range(runs, 2 * runs))
    for concern in dict.fromkeys(text for curves in fresh for text in concerns(curves)):
        warn(concern)
    return _tuned(search, method, search.estimate(fresh[0]), Estimate.at_end(fresh[-1], "E_g", search.span))


def _theorys_E_g(search: Search) -> float:
    if search.objective == "E_g":
        return search.best.value
    return Estimate.at_end(search.theory(search.setup(search.best.settings, search.source)), "E_g", search.span).mean


def _tuned(search: Search, method: str, value: Estimate, E_g: Estimate) -> Tuned:
    settings = search.best.settings
    return Tuned(
        **settings._asdict(),
        rule=with_parameters(search.rule, settings.parameters),
        E_g=E_g.mean,
        E_g_sem=E_g.sem,
        value=value.mean,
        sem=value.sem,
        evaluations=len(search.trials),
        objective=search.objective,
        method=method,
    )
