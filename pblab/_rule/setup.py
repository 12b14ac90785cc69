"""A rule, its learning rate, its problem and its start: what both the engines and the theory are given."""

import inspect
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from pblab._core.problem import Problem, Start, require_types, start_in_frame
from pblab._rule.contract import ValidatedRule
from pblab._rule.loading import RuleLike, as_rule
from pblab._rule.rule import formula_of, name_of, parameters_of, source_of
from pblab._rule.schedule import EtaLike, Schedule


@dataclass(frozen=True)
class LearningSetup:
    rule: ValidatedRule
    eta: Schedule
    problem: Problem
    start: Start

    @classmethod
    def of(
        cls,
        rule: RuleLike | ValidatedRule,
        problem: Problem,
        eta: EtaLike,
        start: Start,
        dtype: torch.dtype = torch.float64,
    ) -> Self:
        require_types(problem, start)
        if problem.lambda2 is not None or not problem.bias:
            start_in_frame(problem, start, problem.lambda2 or 0.0)
        return cls(
            rule if isinstance(rule, ValidatedRule) else ValidatedRule(as_rule(rule), dtype),
            Schedule(eta),
            problem,
            start,
        )

    def settings(self) -> dict[str, Any]:
        """Plain values, under the names of the command line's options."""
        rule = self.rule.rule
        return {
            "rule": name_of(rule),
            "parameters": {name: _plain(value) for name, value in parameters_of(rule).items()},
            **vars(self.problem),
            "eta": self.eta.label,
            **{f"{name}0": value for name, value in vars(self.start).items()},
            "formula": formula_of(rule),
            "source": source_of(rule),
        }


def problem_and_start(meta: dict[str, Any]) -> tuple[Problem, Start]:
    """The reverse of `LearningSetup.settings`."""
    problem = Problem(N=meta["N"], bias=meta["bias"], lambda2=meta["lambda2"], noise=meta["noise"])
    return problem, Start(Q=meta["Q0"], R=meta["R0"], S=meta["S0"])


def _plain(value: Any) -> Any:
    """A value that JSON holds, and that is the same in every process."""
    if isinstance(value, torch.Tensor | np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not np.isfinite(value):
        return repr(value)
    if value is None or isinstance(value, int | float | str):
        return value
    return (value if inspect.isroutine(value) else type(value)).__name__
