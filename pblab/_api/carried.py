"""The problem into which `start=curves` takes its runs."""

import dataclasses
from typing import Any

import numpy as np

from pblab._core.data import Data
from pblab._core.problem import Problem, require_problem
from pblab._core.record import Record, spec_of


def problem_and_teacher(curves: Record, problem: Problem | Data, teacher: Any) -> tuple[Problem | Data, Any]:
    """The runs keep their teachers, unless they are given others. Where they can, they keep them as drawn."""
    spec = spec_of(curves)
    N = problem.N if isinstance(problem, Data) else require_problem(problem).N
    if N != spec.N:
        raise ValueError(f"start has N = {spec.N:,}, but the problem has {N:,}.")
    if isinstance(problem, Data) or spec.on_data or teacher is not None:
        return problem, teacher
    if problem.teachers != spec.teachers:
        raise ValueError(f"start has teachers={spec.teachers}, and the problem {problem.teachers}. Give teacher.")
    if problem.lambda2 not in (None, spec.lambda2):
        raise ValueError("The teachers of start go on, and have their own B·A. Leave lambda2 out, or give teacher.")
    is_same_law = problem.bias == spec.bias and bool(problem.drift or not spec.drift or curves.teacher is None)
    if is_same_law and spec.teacher is None:
        return dataclasses.replace(problem, lambda2=spec.lambda2), None
    if curves.teacher is None:
        raise ValueError("start ran on the engine reduced, which has no vectors to take to another bias.")
    given = curves._setup.source.given_teachers if is_same_law and curves._setup else curves.teacher
    # A failed run's teacher may be NaN, and does not count.
    return dataclasses.replace(problem, lambda2=None), np.nan_to_num(given, nan=1)
