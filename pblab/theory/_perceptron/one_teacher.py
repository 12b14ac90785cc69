"""One teacher's curve, through the transient and then phase III."""

import contextlib
import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from pblab._core.host import exclusive
from pblab._core.record import QUANTITIES
from pblab._core.validation import Floats
from pblab._rule.setup import LearningSetup
from pblab._rule.sourcing import source_of
from pblab._sources.teacher_model import problem_of
from pblab.theory._common.mistakes import mean_mistakes
from pblab.theory._common.no_theory import NoTheory
from pblab.theory._common.slow_memory import first_missed_change
from pblab.theory._perceptron.model import Model
from pblab.theory._perceptron.stationary import Stationary
from pblab.theory._perceptron.transient import Transient

_LARGER_N = (4, 100)  # factors that are tried, to tell a small N from a divergence
_LARGEST_N = 10**12


class Solution(NamedTuple):
    moments: Floats  # [mean and spread, quantities and memory and E_online, times]
    rough: list[float] | None
    end: float
    reason: str | None  # why it ends before the last time


@functools.cache
def _blas() -> ThreadpoolController:
    """Finding the libraries takes some milliseconds."""
    return ThreadpoolController()


def solve_teacher(setup: LearningSetup, times: Floats, lambda2: float, closure: bool) -> Solution:
    t, columns = np.unique(times, return_inverse=True)
    # The arrays are small: more threads gain nothing, and stall when the cores are busy.
    with exclusive(), _blas().limit(limits=1), np.errstate(all="ignore"):
        model = Model(setup, lambda2, t[-1])
        transient = Transient(model, closure)
        if transient.stays_distorted and transient.end < t[-1]:
            transient.reason = _why_distorted(setup, model, closure)
        moments, rough, end, reason = _solve(model, transient, t, closure)
    return Solution(moments[..., columns], rough, end, reason if end < t[-1] else None)


def _why_distorted(setup: LearningSetup, model: Model, closure: bool) -> str:
    """S is the faster the larger N is, so trying that tells whether it would help."""
    for factor in _LARGER_N:
        N = min(factor * model.N, _LARGEST_N)
        source = source_of(dataclasses.replace(problem_of(setup.source), N=N))
        with contextlib.suppress(NoTheory):  # a remedy that cannot be read at that N
            larger = Model(dataclasses.replace(setup, source=source), model.lambda2, model.last)
            if not Transient(larger, closure).reason:
                return f"at N = {model.N:,} S is too slow to settle before the student changes. Try N = {N:,}"
    return "S neither settles nor keeps a normal law, nor does it at a larger N: it diverges, or the runs part ways"


def _solve(model: Model, transient: Transient, t: Floats, closure: bool) -> Solution:
    moments = np.full((2, len(QUANTITIES) + model.first_memory.size, t.size), np.nan)
    early = t <= transient.end
    if early.any():
        moments[..., early] = transient.moments(t[early])
    rough = transient.rough
    stage: Transient | Stationary = transient
    if transient.settled:
        stage = Stationary(model, transient, closure)
        if model.bias:
            rough = [rough[0] if rough else transient.end, stage.relaxed]
        late = ~early & (t <= stage.end)
        try:
            if late.any():
                moments[..., late] = stage.moments(t[late])
        except NoTheory as error:
            stage.end = transient.end
            stage.reason = str(error)
    if model.gains.settling:
        rough = [0.0, max(model.gains.settling / model.N, rough[1] if rough else 0.0)]
    moments = np.concatenate([moments, _online_error(model, transient, stage, t)], axis=1)
    missed = first_missed_change(model.setup, stage.path, model.last, model.lambda2)
    if missed and missed.t < stage.end:
        moments[..., t > missed.t] = np.nan
        return Solution(moments, rough, missed.t, missed.reason)
    return Solution(moments, rough, stage.end, stage.reason)


def _online_error(model: Model, transient: Transient, last_stage: Transient | Stationary, t: Floats) -> Floats:
    """As a row of the moments. At t = 0 it is the chance of the first mistake, and its spread is left at 0."""
    noise = problem_of(model.setup.source).noise

    def chance(seen: Floats) -> Floats:
        times = seen / model.N
        E_g = np.full(times.size, np.nan)
        early = times <= transient.end
        E_g[early] = transient.moments(times[early])[0, QUANTITIES.index("E_g")]
        late = ~early & (times <= last_stage.end)
        if isinstance(last_stage, Stationary) and late.any():
            E_g[late] = last_stage.errors_between_steps(times[late])
        return np.asarray(noise + (1 - 2 * noise) * E_g)

    counts = np.maximum(np.rint(t * model.N), 1)
    mean = mean_mistakes(chance, counts) / counts
    return np.array([[mean], [0 * mean]])
