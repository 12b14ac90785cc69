"""One teacher's curve, through the transient and then phase III."""

import functools
from typing import NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from pblab._core.curves import QUANTITIES
from pblab._core.host import exclusive
from pblab._core.validation import Floats
from pblab._rule.setup import LearningSetup
from pblab.theory._model import Model
from pblab.theory._no_theory import NoTheory
from pblab.theory._slow_memory import first_missed_change
from pblab.theory._stationary import Stationary
from pblab.theory._transient import Transient


class Solution(NamedTuple):
    moments: Floats  # [mean and spread, quantities and memory, times]
    rough: list[float] | None
    end: float
    reason: str | None  # why it ends before the last time


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController()


def solve_teacher(setup: LearningSetup, times: Floats, lambda2: float, closure: bool) -> Solution:
    t, columns = np.unique(times, return_inverse=True)
    # The arrays are small: more threads gain nothing, and stall when the cores are busy.
    with exclusive(), _blas().limit(limits=1), np.errstate(all="ignore"):
        moments, rough, end, reason = _solve(Model(setup, lambda2, t[-1]), t, closure)
    return Solution(moments[..., columns], rough, end, reason if end < t[-1] else None)


def _solve(model: Model, t: Floats, closure: bool) -> Solution:
    moments = np.full((2, len(QUANTITIES) + model.first_memory.size, t.size), np.nan)
    transient = Transient(model, closure)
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
    missed = first_missed_change(model.setup, stage.path, model.last, model.lambda2)
    if missed and missed.t < stage.end:
        moments[..., t > missed.t] = np.nan
        return Solution(moments, rough, missed.t, missed.reason)
    return Solution(moments, rough, stage.end, stage.reason)
