"""A problem's target. It is found, frozen, checked and captured as a rule is."""

import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from pblab._compiler.form import Form
from pblab._core.gaussian import short_digest
from pblab._rule.loading import find_target
from pblab._rule.parameters import choices, declared_by, require_like
from pblab._rule.rule import TARGET_INPUTS, FunctionRule, RuleError, forward_of, name_of
from pblab._rule.validated import ValidatedRule
from pblab._sources.devices import widest_dtype

TargetLike = Callable[..., Any] | str | os.PathLike[str]


class TargetRule(FunctionRule):
    """A function of the teachers' fields, with the problem's counts for its probes."""

    positional = TARGET_INPUTS
    teachers: int | None = None
    clusters = 1


class Target(ValidatedRule):
    @classmethod
    def of(cls, given: TargetLike, parameters: Mapping[str, Any], teachers: int | None, clusters: int) -> "Target":
        rule = target_rule(given)
        declared = parameters_of_target(rule)
        if unknown := [name for name in parameters if name not in declared]:
            raise RuleError(
                f"The target {name_of(rule)} has no parameter {unknown[0]!r}. {choices(unknown[0], declared)}"
            )
        require_like(declared, parameters, name_of(rule))
        rule.values |= parameters
        rule.teachers = teachers
        rule.clusters = clusters
        return cls(rule, positional=TARGET_INPUTS)

    @property
    def label(self) -> str:
        """For tables. Functions without a name are told apart by their values."""
        return f"anonymous #{short_digest(self._values)}" if self.name == "anonymous" else self.name

    @property
    def form(self) -> Form:
        return self.form_in("forward", "y")

    def labeller_on(self, device: torch.device) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
        """Its values in the device's widest dtype, from y [examples, M], t and the cluster."""
        dtype = widest_dtype(device)
        moved = (self if dtype == self.dtype else ValidatedRule(self.rule, dtype, TARGET_INPUTS)).on_device(device)
        return lambda y, t, cluster: moved({"y": (y if self.width else y[:, 0]).to(dtype), "t": t, "cluster": cluster})


def target_rule(given: TargetLike) -> TargetRule:
    plugin = find_target(os.fspath(given)) if isinstance(given, str | os.PathLike) else None
    function: Any = plugin.definition if plugin else given
    if inspect.isclass(function):
        raise RuleError(f"The target {function.__name__} is a class. Give a function of y, or a module that is built.")
    rule = TargetRule(function)
    if plugin:
        rule._provenance.name = plugin.name
        rule._provenance.text = plugin.text
    return rule


def parameters_of_target(rule: TargetRule) -> dict[str, Any]:
    return declared_by(forward_of(rule), TARGET_INPUTS) | rule.values
