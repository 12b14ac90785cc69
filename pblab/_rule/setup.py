"""A rule, its learning rate, its source and its start: what both the engines and the theory are given."""

import dataclasses
from typing import Any, Self

import torch

from pblab._compiler.calling import RuleError
from pblab._core.data import Data
from pblab._core.problem import Problem, Start
from pblab._core.record import ONLINE
from pblab._core.spec import Identity, RunSpec
from pblab._core.support import Needs
from pblab._core.validation import Floats, not_negative
from pblab._rule.loading import RuleLike, as_rule
from pblab._rule.rule import TEACHERS_INPUTS
from pblab._rule.schedule import EtaLike, Schedule
from pblab._rule.validated import ValidatedRule
from pblab._sources import Source, source_of
from pblab._sources.weights import digest_of, given_vectors


@dataclasses.dataclass(frozen=True, eq=False)
class LearningSetup:
    """A given `student` has one row for all runs, or a row for each."""

    rule: ValidatedRule
    eta: Schedule
    source: Source
    start: Start
    weight_decay: float = 0.0
    student: Floats | None = None

    @classmethod
    def of(
        cls,
        rule: RuleLike | ValidatedRule,
        problem: Problem | Data | Source,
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
        source = problem if isinstance(problem, Source) else source_of(problem, teacher)
        if student is None:
            source.require_start(start)
        checked = rule if isinstance(rule, ValidatedRule) else ValidatedRule(as_rule(rule), dtype)
        read = sorted(set(TEACHERS_INPUTS) & set(checked.inputs))
        if read and not source.has_teacher:
            raise RuleError(f"{checked.title} reads {' and '.join(read)}, but data have no teacher. Use a Problem.")
        return cls(
            rule=checked,
            eta=eta if isinstance(eta, Schedule) else Schedule(eta),
            source=source,
            start=start,
            weight_decay=not_negative("weight_decay", weight_decay),
            student=None if student is None else given_vectors("student", student, source.N),
        )

    def __post_init__(self) -> None:
        for kind in ("parameters", "memory"):
            if taken := [name for name in ONLINE if name in self.rule.description[kind]]:
                raise RuleError(f"{self.rule.name} has {taken[0]} in its {kind}, but results use that name. Rename it.")

    @property
    def N(self) -> int:
        return self.source.N

    @property
    def may_count(self) -> bool:
        """Whether an engine with weights may have to count E_g, because the fields may not be normal."""
        return self.source.may_count(any_student=self.rule.handles_weights or self.student is not None)

    def part(self, rows: slice) -> Self:
        """For some of the runs."""
        shared = self.student is None or len(self.student) == 1
        student = self.student if self.student is None or shared else self.student[rows]
        return dataclasses.replace(self, source=self.source.part(rows), student=student)

    def require_unchanged(self) -> None:
        self.rule.require_unchanged()
        if self.eta.function:
            self.eta.function.require_unchanged()

    def spec(self) -> RunSpec:
        return RunSpec(
            **self.rule.description,
            **self.source.settings(),
            eta=self.eta.label,
            Q0=self.start.Q,
            R0=self.start.R,
            S0=self.start.S,
            weight_decay=self.weight_decay,
            student=digest_of(self.student),
            uses=self._uses(),
        )

    def identity(self) -> Identity:
        """It takes a while, so only a folder asks for it."""
        rule = self.rule.fingerprint | {"random_weights": self.rule.random_weights._asdict()}
        return Identity(rule=rule, eta=self.eta.function.fingerprint if self.eta.function else None)

    def _uses(self) -> Needs:
        uses = self.rule.needs()
        if self.eta.function:
            uses["schedule"] = "a schedule for eta"
        if self.student is not None and len(self.student) > 1:
            uses["several students"] = "a given student for each run"
        return uses

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "problem" in state:  # as in `Curves` that version 0.2 pickled
            state["source"] = source_of(state.pop("problem"), state.pop("teacher"))
        vars(self).update(state)
