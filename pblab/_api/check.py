"""Checking a rule without running it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pblab._compiler.calling import default_modes
from pblab._core.problem import MAX_UNITS
from pblab._core.support import Unsupported
from pblab._core.validation import whole
from pblab._engines.cpu.fused import Fused
from pblab._engines.cpu.native_rule import native_rule, rule_sources
from pblab._engines.torch_engine import TorchEngine
from pblab._rule.loading import RuleLike, as_rule
from pblab._rule.rule import name_of
from pblab._rule.target import Target, TargetLike
from pblab._rule.validated import ValidatedRule


@dataclass(frozen=True)
class RuleReport:
    """A rule that keeps the contract.

    Attributes:
        engine: The engine that `auto` gives it on the CPU, and `reason` why.
        source: The code generated for it, if it compiles.
    """

    name: str
    inputs: tuple[str, ...]
    engine: str
    reason: str
    source: str | None

    def __str__(self) -> str:
        return (
            f"{self.name}({', '.join(self.inputs)}) keeps the contract: right shape, finite, elementwise, "
            f"deterministic, inputs and state unchanged.\nEngine: {self.engine}, because {self.reason}."
        )


@default_modes()
def check_rule(rule: RuleLike) -> RuleReport:
    """Test a rule's contract, and say which engine it gets. A breach raises a ValueError with its line and a remedy.

    Args:
        rule: As in `simulate`.
    """
    return _report(ValidatedRule(as_rule(rule)))


@default_modes()
def check_target(target: TargetLike, parameters: Mapping[str, Any], teachers: int | None) -> RuleReport:
    counted = None if teachers is None else whole("teachers", teachers, 1, MAX_UNITS)
    return _report(Target.of(target, parameters, counted, clusters=2))


def _report(checked: ValidatedRule) -> RuleReport:
    name = name_of(checked.rule)
    try:
        native_rule(checked)
    except Unsupported as reason:
        return RuleReport(name, checked.inputs, TorchEngine.name, str(reason), None)
    source = "\n\n".join(rule_sources(checked).values())
    return RuleReport(name, checked.inputs, Fused.name, "it compiles, and the code gives the module's values", source)
