"""Choosing the solver for a setup."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pblab._compiler.calling import default_modes
from pblab._core.data import Data
from pblab._core.problem import Problem, Start
from pblab._core.record import validity_of
from pblab._core.support import Support, nearest_to
from pblab._core.times import example_counts
from pblab._core.validation import Floats, one_of, warn
from pblab._results.curves import Curves
from pblab._rule.loading import RuleLike
from pblab._rule.schedule import EtaLike
from pblab._rule.setup import LearningSetup
from pblab.theory._common.request import Request, Starmap, Teachers
from pblab.theory._common.scope import FLOW, ON_DATA, ON_FINITE_SET, ON_MODEL, WIDER
from pblab.theory._data.on_data import theory_on_data
from pblab.theory._finite_set.on_finite_set import theory_on_finite_set
from pblab.theory._flow.on_flow import theory_of_flow
from pblab.theory._perceptron.on_model import theory_on_model

METHODS = ("exact", "mean-field", "flow")


class Solver(NamedTuple):
    """`solve` gives curves of NaN, with the reason, for what `support` does not list."""

    support: Support
    methods: tuple[str, ...]
    solve: Callable[[Request], Curves]


SOLVERS = (
    Solver(ON_DATA, ("exact",), theory_on_data),  # rows × N² once, then rows × N for each of 50 steps a decade
    Solver(ON_FINITE_SET, ("exact",), theory_on_finite_set),  # seconds to t = 20, and linear in t
    Solver(ON_MODEL, ("exact", "mean-field"), theory_on_model),  # about a second for each teacher, at any N
)
_FLOW = Solver(FLOW, ("exact", "flow"), theory_of_flow)  # a second or a few, at any N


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
    student: ArrayLike | None = None,
    teacher: ArrayLike | None = None,
    batch: int = 1,
) -> Curves:
    """The learning curve that the theory predicts, as one row of means. `std(name)` is the spread between runs.

    With `lambda2=None` the curve is the average over random teachers. On `Data` it is an approximation, which takes
    the student as normal over runs, and ends where that is known to be over 20% off. On a finite training set it is
    sampled, and `meta["errors"]` has its standard errors.

    Args:
        rule, problem, times, eta, start, weight_decay, student, teacher, batch: As in `simulate`.
        method: "exact" averages over the stationary law of S. "mean-field" is the paper's closure, which puts S
            where ⟨TF⟩ = 0: it has E_g to about 3%, but not ω. "flow" takes S as normal over runs. It serves for
            "exact" wherever the problem is wider than the paper's model.

    Where no theory applies the curves are NaN, `meta["no_theory"]` says why, and so does a warning.
    `meta["rough"]` has, for each row, the span of t in which S is relaxing (phase II) or a remedy is settling, and
    the curve is approximate.
    """
    given: dict[str, Any] = {"weight_decay": weight_decay, "student": student, "teacher": teacher, "batch": batch}
    setup = LearningSetup.of(rule, problem, eta, start, **given)
    t = example_counts(times, setup.N, setup.batch_size) / setup.N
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
    needs = setup.spec().needs()
    teachers = teachers or _given_teachers(setup)
    solver = nearest_to(SOLVERS, needs)
    is_wider = not WIDER.isdisjoint(needs)
    has_unknown_start = setup.student is not None and not teachers  # its overlap with a drawn teacher
    if solver.support is ON_MODEL and (method == "flow" or is_wider or has_unknown_start):
        solver = _FLOW
    if method not in solver.methods:
        raise ValueError(f"method is {method!r}, but this problem has one theory only. Leave method out.")
    request = Request(setup, t, method, teachers, starmap, progress, as_guide)
    if "other_source" in needs:
        return request.declined(method, f"it knows the teacher model and data, and not the source {setup.source.name}")
    if setup.carried:
        return request.declined(method, "it begins at t = 0, and these runs carry on from others")
    if is_wider and solver is not _FLOW:
        return request.declined(method, solver.support.objection(needs))
    return solver.solve(request)


def _given_teachers(setup: LearningSetup) -> Teachers | None:
    vectors = setup.source.given_teachers
    if vectors is None or setup.has_axes:
        return None
    lambda2 = setup.source.lambda2(0, np.arange(len(vectors)))
    if setup.student is None:
        return Teachers(lambda2)
    return Teachers.with_students(vectors, setup.student, setup.source.mean_input(), lambda2)
