"""Choosing the solver for a setup."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pblab._compiler.calling import default_modes
from pblab._core.data import Data
from pblab._core.outcome import REVISION, Validity
from pblab._core.problem import Problem, Start
from pblab._core.record import QUANTITIES, validity_of
from pblab._core.support import Support, nearest_to
from pblab._core.times import example_counts
from pblab._core.validation import Floats, one_of, warn
from pblab._results.curves import Curves
from pblab._rule.loading import RuleLike
from pblab._rule.schedule import EtaLike
from pblab._rule.setup import LearningSetup
from pblab.theory._common.request import Request, Starmap, Teachers
from pblab.theory._common.scope import ON_DATA, ON_FINITE_SET, ON_MODEL
from pblab.theory._data.on_data import theory_on_data
from pblab.theory._finite_set.on_finite_set import theory_on_finite_set
from pblab.theory._perceptron.on_model import theory_on_model

METHODS = ("exact", "mean-field")
_BEYOND = ("delta", "units", "target", "teachers", "regression", "batch", "spectrum", "clusters", "inputs=function")


class Solver(NamedTuple):
    """`solve` gives curves of NaN, with the reason, for what `support` does not list."""

    support: Support
    methods: tuple[str, ...]
    solve: Callable[[Request], Curves]


def _declined(request: Request, reason: str) -> Curves:
    unknown = {name: np.full((1, request.t.size), np.nan) for name in QUANTITIES}
    validity = Validity(rough=[[0.0, 0.0]], no_theory=reason, revision=REVISION)
    return request.answer(request.method, np.full(1, np.nan), unknown, unknown, validity)


SOLVERS = (
    Solver(ON_DATA, ("exact",), theory_on_data),  # rows × N² once, then rows × N for each of 50 steps a decade
    Solver(ON_FINITE_SET, ("exact",), theory_on_finite_set),  # seconds to t = 20, and linear in t
    Solver(ON_MODEL, METHODS, theory_on_model),  # about a second for each teacher, at any N
)


@default_modes()
def solve(
    rule: RuleLike,
    problem: Problem | Data,
    times: ArrayLike,
    *,
    eta: EtaLike = 1.0,
    start: Start = Start(),
    method: str = "exact",
    weight_decay: float = 0.0,
) -> Curves:
    """The learning curve that the theory predicts, as one row of means. `std(name)` is the spread between runs.

    With `lambda2=None` the curve is the average over random teachers. On `Data` it is an approximation, which takes
    the student as normal over runs, and ends where that is known to be over 20% off. On a finite training set it is
    sampled, and `meta["errors"]` has its standard errors.

    Args:
        rule, problem, times, eta, start, weight_decay: As in `simulate`.
        method: "exact" averages over the stationary law of S. "mean-field" is the paper's closure, which puts S
            where ⟨TF⟩ = 0: it has E_g to about 3%, but not ω.

    Where no theory applies the curves are NaN, `meta["no_theory"]` says why, and so does a warning.
    `meta["rough"]` has, for each row, the span of t in which S is relaxing (phase II) or a remedy is settling, and
    the curve is approximate.
    """
    setup = LearningSetup.of(rule, problem, eta, start, weight_decay=weight_decay)
    t = example_counts(times, setup.N) / setup.N
    curves = solve_setup(setup, t, one_of("method", method, METHODS), progress=None)
    for message in validity_of(curves).messages:
        warn(message)
    return curves


def solve_setup(
    setup: LearningSetup,
    t: Floats,
    method: str = "exact",
    teachers: Teachers | None = None,
    starmap: Starmap = itertools.starmap,
    progress: bool | None = False,
    as_guide: bool = False,
) -> Curves:
    solver = nearest_to(SOLVERS, setup.spec().needs())
    if method not in solver.methods:
        raise ValueError(f"method is {method!r}, but this problem has one theory only. Leave method out.")
    request = Request(setup, t, method, teachers, starmap, progress, as_guide)
    needs = setup.spec().needs()
    if "other_source" in needs:
        reason = f"There is no theory for the source {setup.source.name}: it knows the teacher model and data alone."
        return _declined(request, reason)
    if wide := [needs[name] for name in needs if name in _BEYOND]:
        return _declined(request, f"There is no theory: it does not take {'; nor '.join(wide)}.")
    return solver.solve(request)
