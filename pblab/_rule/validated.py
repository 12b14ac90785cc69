"""The door: a rule or a schedule is frozen, checked once and captured here, and trusted afterwards."""

import contextlib
import copy
import functools
import hashlib
import inspect
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pblab._compiler.calling import RuleError, describe_exception
from pblab._compiler.program import Program
from pblab._core.validation import Floats, as_array
from pblab._rule import probes
from pblab._rule.contract import CheckedMethod, breach, keyword_inputs, outputs, probes_for
from pblab._rule.digest import digest
from pblab._rule.frozen import copied, frozen
from pblab._rule.parameters import given_parameters, parameters_of
from pblab._rule.rule import POSITIONAL_INPUTS, Rule, definers, formula_of, name_of, source_of
from pblab._rule.stepping import CallableRule


class ValidatedRule(CallableRule):
    """A frozen copy of a rule that keeps the contract.

    Attributes:
        description: Its name, parameters, formula, source and memory, as plain values.
        programs: Each of its methods as a scalar program. It is empty if there is an `obstacle` in the way.
    """

    def __init__(
        self, rule: Rule, dtype: torch.dtype = torch.float64, positional: tuple[str, ...] = POSITIONAL_INPUTS
    ) -> None:
        super().__init__(rule, dtype, positional, keyword_inputs(rule, positional))
        for inner in (layer for layer in definers(rule, "measured_weights") if layer is not rule):
            raise breach(inner, "measured_weights", "is inside a remedy", "What defines it must be outermost.")
        self.description: dict[str, Any] = {
            "rule": name_of(rule),
            "parameters": {name: _plain(value) for name, value in parameters_of(rule).items()},
            "formula": formula_of(rule),
            "source": source_of(rule),
            "memory": {memory.key: "weight" if memory.per_weight else "run" for memory in self.memory},
        }
        self._given = {name: _plain(value) for name, value in given_parameters(rule).items()}
        # Code that finds its globals by computed names cannot be frozen. `require_unchanged` then stands guard alone.
        with contextlib.suppress(Exception):
            self._check(frozen(rule))
            return
        try:
            private = copied(rule)
        except Exception as error:
            raise RuleError(f"{name_of(rule)} cannot be copied: {describe_exception(error)}") from error
        self._check(private)

    def _check(self, private: Rule) -> None:
        self._keeps_dtype = {}
        self.rule = private.to("cpu", self.dtype).requires_grad_(False)
        checked = {method: CheckedMethod(self, method) for method in ("forward", *self.methods)}
        assigned = set[str]().union(*(method.assigns for method in checked.values()))
        for idle in (memory for memory in self.memory if memory.symbol not in assigned):
            raise RuleError(
                f"{name_of(private)} never assigns its memory {idle.key}. Do that in update_memory or update_weights; "
                "a rule that defines one of these must call that of any rule inside it."
            )
        self.title = checked["forward"].title
        stuck = next((method for method in checked.values() if not method.program), None)
        self.obstacle = stuck and f"{stuck.title} uses {stuck.obstacle}"
        self.programs = {name: method.program for name, method in checked.items() if method.program and not stuck}
        self._keeps_dtype = {name: torch.get_default_dtype() for name, method in checked.items() if method.keeps_dtype}
        self._values = self._on_probes()

    @property
    def program(self) -> Program | None:
        return self.programs.get("forward")

    def _on_probes(self) -> Floats:
        others = (values for name in self.methods for values in outputs(self, name, probes_for(self, name)).values())
        F = self.on_arrays(probes.with_memory(probes.all_inputs(), self.numbers))
        return np.concatenate([F, *(values.ravel() for values in others)])

    def require_unchanged(self) -> None:
        """A copy cannot hold the environment, files, or the attributes of an installed library."""
        rounding = torch.finfo(self.dtype).eps ** 0.6  # a worker may have another processor
        if not np.allclose(self._on_probes(), self._values, rtol=rounding, atol=rounding, equal_nan=True):
            raise RuleError(
                f"{self.title} has changed since it was given: it now has other values. It reads something that pblab "
                "cannot copy, such as a file, the environment or a library's attribute. Make that a parameter."
            )

    def in_float64(self) -> "ValidatedRule":
        self.require_unchanged()
        if self.dtype == torch.float64:
            return self
        wide = ValidatedRule(self.rule)
        wide.description = self.description
        return wide

    def on_device(self, device: torch.device) -> "ValidatedRule":
        if device.type == "cpu":
            return self
        moved = copy.copy(self)
        moved.rule = copied(self.rule).to(device)
        try:
            moved({name: x.to(device) for name, x in self.tensors(probes_for(self, "forward"), "forward").items()})
        except Exception as error:
            raise RuleError(f"{self.title} cannot run on {device}: {describe_exception(error)} Use the CPU.") from error
        return moved

    def state_arrays(self) -> dict[str, NDArray[Any]]:
        state = self.rule.state_dict().items()
        return {name.removeprefix("function."): as_array(x).copy() for name, x in state if isinstance(x, torch.Tensor)}

    @functools.cached_property
    def fingerprint(self) -> dict[str, Any]:
        """What a stored run remembers, to notice an edit. The text of a program never changes."""
        programs = self.programs.values()
        text = "".join(repr(([tuple(step) for step in p.steps], p.result, *p.assignments)) for p in programs)
        constants = [*(value for p in programs for value in p.constants), *(memory.initial for memory in self.memory)]
        return {
            "program": hashlib.sha256(text.encode()).hexdigest() if text else None,
            "constants": [repr(value) for value in constants],
            "probes": [repr(value) for value in self._values.tolist()],
            "code": None if text else digest(self.rule),
            "given": self._given,
        }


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
