"""A rule, its learning rate, its problem and its start: what both the engines and the theory are given."""

import dataclasses
import hashlib
from typing import Any, Self

import numpy as np
import torch

from pblab._compiler.calling import RuleError
from pblab._core.data import Data
from pblab._core.problem import Problem, Start, require_problem, start_in_frame
from pblab._core.settings import OPTIONAL
from pblab._core.validation import Floats, as_array, not_negative
from pblab._rule.loading import RuleLike, as_rule
from pblab._rule.schedule import EtaLike, Schedule
from pblab._rule.validated import ValidatedRule


@dataclasses.dataclass(frozen=True, eq=False)
class LearningSetup:
    """A given `student` or `teacher` has one row for all runs, or a row for each."""

    rule: ValidatedRule
    eta: Schedule
    problem: Problem | Data
    start: Start
    weight_decay: float = 0.0
    student: Floats | None = None
    teacher: Floats | None = None

    @classmethod
    def of(
        cls,
        rule: RuleLike | ValidatedRule,
        problem: Problem | Data,
        eta: EtaLike | Schedule,
        start: Start,
        dtype: torch.dtype = torch.float64,
        *,
        weight_decay: float = 0.0,
        student: Any = None,
        teacher: Any = None,
    ) -> Self:
        if not isinstance(start, Start):
            raise ValueError(f"start is {start!r}, but must be a Start, such as Start(Q=1.0).")
        if student is not None and start != Start():
            raise ValueError("Both student and start are given, but a student has its own Q, R and S. Leave one out.")
        if isinstance(problem, Data):
            if start.R or start.S or teacher is not None:
                raise ValueError(
                    "Data have no teacher, and their start has a random direction: give no teacher, R or S."
                )
        elif (require_problem(problem).lambda2 is not None or not problem.bias) and student is None:
            start_in_frame(problem, start, problem.lambda2 or 0.0)
        checked = rule if isinstance(rule, ValidatedRule) else ValidatedRule(as_rule(rule), dtype)
        if isinstance(problem, Data) and (read := sorted({"theta", "omega", "lambda2"} & set(checked.inputs))):
            raise RuleError(f"{checked.title} reads {' and '.join(read)}, but data have no teacher. Use a Problem.")
        schedule, decay = (
            eta if isinstance(eta, Schedule) else Schedule(eta),
            not_negative("weight_decay", weight_decay),
        )
        given = None if teacher is None else unit_teachers(teacher, require_problem(problem))
        return cls(checked, schedule, problem, start, decay, vectors("student", student, problem.N), given)

    @property
    def synthetic(self) -> Problem:
        """The problem, where it is known not to be data."""
        return require_problem(self.problem)

    @property
    def is_finite(self) -> bool:
        """Whether examples come again, so that there is a training error."""
        return isinstance(self.problem, Data) or self.problem.training_set is not None

    def require_unchanged(self) -> None:
        for checked in filter(None, (self.rule, self.eta.function)):
            checked.require_unchanged()

    def settings(self) -> dict[str, Any]:
        """Plain values, under the names of the command line's options."""
        if isinstance(data := self.problem, Data):
            problem = {"N": data.N, "bias": data.bias, "lambda2": None, "noise": 0.0, "inputs": "data"}
            problem |= {
                "training_set": data.labels.size,
                "data": data.digest,
                "data_name": data.name,
                "order": data.order,
            }
        else:
            problem = vars(self.problem)
        given = {name: _digest(getattr(self, name)) for name in ("student", "teacher")}
        return {
            **self.rule.description,
            **OPTIONAL,
            **problem,
            "eta": self.eta.label,
            **{f"{name}0": value for name, value in vars(self.start).items()},
            "weight_decay": self.weight_decay,
            **given,
        }


def _digest(rows: Floats | None) -> str | None:
    return None if rows is None else hashlib.sha256(rows.tobytes()).hexdigest()[:16]


def vectors(name: str, given: Any, N: int) -> Floats | None:
    if given is None:
        return None
    try:
        rows = as_array(given).astype(np.float64, casting="same_kind", order="C")
    except (TypeError, ValueError):
        raise ValueError(f"{name} is {given!r:.60}, but must be a vector of real numbers.") from None
    if rows.ndim not in (1, 2) or rows.shape[-1] != N or not rows.size:
        raise ValueError(f"{name} has the shape {rows.shape}, but must be ({N},) or (runs, {N}).")
    if not np.isfinite(rows).all():
        raise ValueError(f"{name} has the entry {rows[~np.isfinite(rows)][0]}, but must be finite.")
    return rows.reshape(-1, N)


def unit_teachers(given: Any, problem: Problem) -> Floats:
    rows = vectors("teacher", given, problem.N)
    assert rows is not None
    if problem.lambda2 is not None:
        raise ValueError("Both teacher and lambda2 are given, but a teacher has its own B·A. Leave lambda2 out.")
    if not (largest := np.abs(rows).max(1, keepdims=True)).all():
        raise ValueError("teacher has length 0, and so no direction. Give a vector with some entry that is not 0.")
    return np.asarray(rows / largest / np.sqrt(((rows / largest) ** 2).sum(1, keepdims=True)))
