"""A rule, its learning rate, its source and its start: what both the engines and the theory are given."""

import dataclasses
from typing import Any, Self, cast

import torch

from pblab._compiler.calling import RuleError
from pblab._core.data import Data
from pblab._core.problem import Problem, Start
from pblab._core.record import ONLINE
from pblab._core.spec import Identity, RunSpec
from pblab._core.support import Needs
from pblab._core.validation import Floats, not_negative, whole
from pblab._rule.loading import RuleLike, as_rule
from pblab._rule.rule import GEOMETRY_INPUTS, TEACHERS_INPUTS
from pblab._rule.schedule import EtaLike, Schedule
from pblab._rule.sourcing import source_of
from pblab._rule.target import Target
from pblab._rule.validated import ValidatedRule
from pblab._sources.source import Source
from pblab._sources.weights import digest_of, given_vectors

MAX_BATCH = 2**20


@dataclasses.dataclass(frozen=True, eq=False)
class LearningSetup:
    """A given `student` has one row for all runs, or a row for each. A row is [N], or [K, N] for hidden units."""

    rule: ValidatedRule
    eta: Schedule
    source: Source
    start: Start
    weight_decay: float = 0.0
    student: Floats | None = None
    batch_size: int = 1
    carried: str | None = None  # a few words for the runs that these carry on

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
        batch: int = 1,
    ) -> Self:
        if not isinstance(start, Start):
            raise ValueError(f"start is {start!r}, but must be a Start, such as Start(Q=1.0).")
        if student is not None and start != Start():
            raise ValueError("Both student and start are given, but a student has its own Q, R and S. Leave one out.")
        source = source_of(problem, teacher)
        checked = rule if isinstance(rule, ValidatedRule) else ValidatedRule(as_rule(rule), dtype)
        _require_fit(checked, source)
        if student is None:
            source.require_start(start, checked.units)
        return cls(
            rule=checked,
            eta=eta if isinstance(eta, Schedule) else Schedule(eta),
            source=source,
            start=start,
            weight_decay=not_negative("weight_decay", weight_decay),
            student=None if student is None else given_vectors("student", student, source.N, checked.units),
            batch_size=whole("batch", batch, 1, MAX_BATCH),
        )

    def __post_init__(self) -> None:
        for kind in ("parameters", "memory"):
            if taken := [name for name in ONLINE if name in self.rule.description[kind]]:
                raise RuleError(f"{self.rule.name} has {taken[0]} in its {kind}, but results use that name. Rename it.")

    @property
    def N(self) -> int:
        return self.source.N

    @property
    def K(self) -> int:
        return self.rule.units or 1

    @property
    def M(self) -> int:
        return self.source.teachers or 1

    @property
    def target(self) -> Target | None:
        return cast(Target | None, self.source.target)

    @property
    def has_axes(self) -> bool:
        """Of units or of teachers."""
        return bool(self.rule.units or self.source.teachers)

    @property
    def is_plain(self) -> bool:
        """Whether its errors are those of one perceptron, which the source itself knows."""
        return self.source.is_plain and "output" not in self.rule.methods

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
        for function in self._other_code().values():
            function.require_unchanged()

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
            batch=self.batch_size,
            carried=self.carried,
            uses=self._uses(),
        )

    def identity(self) -> Identity:
        """It takes a while, so only a folder asks for it."""
        rule = self.rule.fingerprint | {"random_weights": self.rule.random_weights._asdict()}
        others = {name: function.fingerprint for name, function in self._other_code().items()}
        return cast(Identity, {"rule": rule, "eta": None} | others)

    def _other_code(self) -> dict[str, Any]:
        functions = {"eta": self.eta.function, "target": self.target, "input_function": self.source.input_function}
        return {name: function for name, function in functions.items() if function}

    def _uses(self) -> Needs:
        uses = self.rule.needs()
        if self.eta.function:
            uses["schedule"] = "a schedule for eta"
        if self.target and self.target.obstacle:
            uses["uncompiled"] = f"this target: {self.target.obstacle}, which cannot be compiled"
        if self.source.drift and self.M > 1:
            uses["several drifting teachers"] = "a drift of several teachers"
        if self.student is not None and len(self.student) > 1:
            uses["several students"] = "a given student for each run"
        return uses

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "problem" in state:  # as in `Curves` that version 0.2 pickled
            state["source"] = source_of(state.pop("problem"), state.pop("teacher"))
        vars(self).update(state)


def _require_fit(rule: ValidatedRule, source: Source) -> None:
    if source.regression and not rule.is_delta:
        raise RuleError(
            f"{rule.name} is a Rule, which needs labels ±1, but these are real. Use a DeltaRule, such as lms."
        )
    if "output" in rule.methods and not (source.entries or source.matrix):
        raise RuleError(f"{source.name} gives the errors of one perceptron, and {rule.name} has an output of its own.")
    read = sorted(set(TEACHERS_INPUTS) & set(rule.inputs))
    if read and not source.has_teacher:
        raise RuleError(f"{rule.title} reads {' and '.join(read)}, but data have no teacher. Use a Problem.")
    read = sorted({*GEOMETRY_INPUTS, *TEACHERS_INPUTS} & set(rule.inputs))
    if read and (rule.units or source.teachers):
        raise RuleError(f"{rule.title} reads {' and '.join(read)}, which is for one student and one teacher.")
