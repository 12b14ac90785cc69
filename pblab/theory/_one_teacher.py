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
from pblab.theory._scope import NoTheory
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
    # The arrays are small: more threads gain nothing, and stall when the cores are busy.
    with exclusive(), _blas().limit(limits=1), np.errstate(all="ignore"):
        model, (t, columns) = Model(setup, lambda2, times[-1]), np.unique(times, return_inverse=True)
        result = np.full((2, len(QUANTITIES) + model.memory.size, t.size), np.nan)
        stage: Transient | Stationary = (transient := Transient(model, closure))
        if (early := t <= transient.end).any():
            result[..., early] = transient.moments(t[early])
        rough = transient.rough
        if transient.settled:
            stage = Stationary(model, transient, closure)
            if model.bias:
                rough = [rough[0] if rough else transient.end, stage.relaxed]
            try:
                if (late := ~early & (t <= stage.end)).any():
                    result[..., late] = stage.moments(t[late])
            except NoTheory as error:
                stage.end, stage.reason = transient.end, str(error)
        return Solution(result[..., columns], rough, stage.end, stage.reason if stage.end < t[-1] else None)
