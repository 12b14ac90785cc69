"""The theory for the runs of a simulation."""

import dataclasses
from collections.abc import Callable

import numpy as np

from pblab._compiler.calling import default_modes
from pblab._core.curves import Curves
from pblab._core.data import Data
from pblab._core.problem import Start
from pblab._core.validation import Floats
from pblab._engines.batch import Batch


@default_modes()
def theory_of(batch: Batch, t: Floats, lambda2: Floats, solved: Callable[[], object] = bool) -> Curves:
    """`solved` is called after each teacher."""
    from pblab.theory._solve import averaged, for_teachers  # scipy's solvers take a while to import

    setup = dataclasses.replace(batch.setup, rule=batch.setup.rule.in_float64())
    setup.require_unchanged()
    if isinstance(setup.problem, Data):
        return averaged(setup, t, "exact")
    starts = None
    if setup.student is not None:
        teachers, students = dataclasses.replace(batch, setup=setup, threads=0).weights()
        overlaps = np.transpose([(students * other).sum(1) for other in (students, teachers, setup.problem.bias)])
        starts = [Start(Q=Q, R=R, S=S) for Q, R, S in overlaps]
    return for_teachers(setup, t, lambda2, starts=starts, solved=solved)
