"""The door: a rule or a schedule is frozen, checked once and captured here, and trusted afterwards."""

import copy
import functools
import hashlib
import inspect
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch

from pblab._compiler.calling import RuleError, describe_exception
from pblab._compiler.form import Form, form_of
from pblab._compiler.program import Program, entries_of
from pblab._core.support import Needs
from pblab._core.validation import Arrays, Floats, as_array
from pblab._rule import transforms
from pblab._rule.contract import CheckedMethod, all_probes, keyword_inputs, outputs, probes_for
from pblab._rule.digest import digest
from pblab._rule.frozen import Uncopyable, copied, frozen
from pblab._rule.parameters import given_parameters, parameters_of
from pblab._rule.random_weights import RandomWeights, random_weights
from pblab._rule.rule import (
    POSITIONAL_INPUTS,
    MemoryNotOffered,
    Rule,
    definers,
    formula_of,
    is_shipped,
    layers,
    name_of,
    source_of,
)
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
        self.description: dict[str, Any] = {
            "rule": name_of(rule),
            "parameters": {name: _plain(value) for name, value in parameters_of(rule).items()},
            "formula": formula_of(rule),
            "source": source_of(rule),
            "units": self.units,
        }
        self._given = {name: _plain(value) for name, value in given_parameters(rule).items()}
        private = _private(rule)
        self.rule = private.to("cpu", self.dtype).requires_grad_(False)
        checked = self._checked_methods()
        assigned = set[str]().union(*(method.assigns for method in checked.values()))
        if idle := [memory for memory in self.memory if memory.symbol not in assigned]:
            raise RuleError(
                f"{name_of(private)} never assigns its memory {idle[0].key}. Do that in update_memory or "
                "update_weights; a rule that defines one of these must call that of any rule inside it."
            )
        self.description["memory"] = {memory.key: memory.shape for memory in self.memory}
        self.title = checked["forward"].title
        stuck = next((method for method in checked.values() if not method.program), None)
        self.obstacle = stuck and f"{stuck.title} uses {stuck.obstacle}"
        self.programs = {name: method.program for name, method in checked.items() if method.program and not stuck}
        self._keeps_dtype = {name: torch.get_default_dtype() for name, method in checked.items() if method.keeps_dtype}
        self._values = self._on_probes()

    def _checked_methods(self) -> dict[str, CheckedMethod]:
        if self.units and "update_weights" in self.methods:
            self.keep_for_each_unit(CheckedMethod(self, "update_weights").assigns)
        # `forward` may call `output`, whose faults are then its own.
        in_turn = sorted(("forward", *self.methods), key=lambda method: method != "output")
        checked = {method: CheckedMethod(self, method) for method in in_turn}
        transforms.require_nested(self, transforms.MEASURED)
        transformers = definers(self.rule, transforms.TRANSFORM)
        if not transformers:
            return checked
        transforms.require_no_geometry(self, transformers[0])
        self.add_transform([memory.symbol for memory in self.memory])
        self.add_transform(transforms.memory_of_transform(self))
        transforms.require_nested(self, transforms.TRANSFORM)
        try:
            transform = CheckedMethod(self, transforms.TRANSFORM)
        except MemoryNotOffered as refusal:
            raise transforms.foreign_memory(transformers[-1], refusal) from None
        transforms.require_own_memory(self, {name: method.assigns for name, method in checked.items()})
        for layer in transformers:
            transforms.require_one_field(self, layer)
        return checked | {transforms.TRANSFORM: transform}

    @property
    def name(self) -> str:
        return str(self.description["rule"])

    @property
    def program(self) -> Program | None:
        return self.programs.get("forward")

    @functools.cached_property
    def compiled_transform(self) -> Program | None:
        """Equal for rules whose transforms do the same, whatever they wrap or are wrapped in."""
        program = self.programs.get(transforms.TRANSFORM)
        names = {memory.symbol: f"vector{k}" for k, memory in enumerate(self.shared_vectors)}
        names |= {memory.symbol: f"number{k}" for k, memory in enumerate(self.shared_numbers)}
        return program and program.renamed(names)

    def holding(self, values: Mapping[str, float]) -> Self:
        rest = super().holding(values)
        rest.programs = {name: program for name, program in self.programs.items() if name in ("forward", *rest.methods)}
        return rest

    def needs(self) -> Needs:
        """What it asks of an engine or a solver."""
        needs = {name: f"a rule that reads {name}" for name in self._keywords}
        needs |= {method: f"a rule that defines {method}" for method in self.methods}
        if self.is_delta:
            needs["delta"] = "a DeltaRule"
        if self.numbers:
            needs["memory"] = "a rule with a memory"
        if self.vectors:
            needs["memory per weight"] = "a memory for each weight"
        if self.obstacle:
            needs["uncompiled"] = f"this rule: {self.obstacle}, which cannot be compiled"
        return needs

    def form_in(self, method: str, name: str) -> Form:
        """How the method's result depends on this input, or on its entries along the last axis."""
        if method not in self.programs:
            return Form.GENERAL if (self.width or 1) > 1 else Form.ADDITIVE
        return form_of(self.programs[method], entries_of(name, self.width))

    def _on_probes(self) -> Floats:
        others = (values for name in self.methods for values in outputs(self, name, probes_for(self, name)).values())
        F = self.on_arrays(all_probes(self))
        return np.concatenate([values.ravel() for values in (F, *others)])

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

    @functools.cached_property
    def random_weights(self) -> RandomWeights:
        return random_weights(self.rule)

    def with_random_weights(self, stored: Arrays) -> "ValidatedRule":
        """With other values for its `random_weights`, from some `state_arrays`, if those have the same shapes."""
        own = self.rule.state_dict()
        names = {name: name.removeprefix("function.") for name in self.random_weights.names}
        if not all(key in stored and stored[key].shape == own[name].shape for name, key in names.items()):
            return self
        rule = copied(self.rule)
        rule.load_state_dict({name: torch.from_numpy(stored[key]) for name, key in names.items()}, strict=False)
        other = ValidatedRule(rule, self.dtype)
        other.description = self.description
        other.random_weights = self.random_weights
        return other

    def on_original(self, rule: Rule) -> CallableRule:
        """Calls the rule of which this is a copy, in float64 and as it is at each call."""
        live = CallableRule(rule, torch.float64, self._positional, self._keywords)
        if all(tensor.dtype == self.dtype == live.dtype for tensor in (*rule.parameters(), *rule.buffers())):
            live._keeps_dtype = self._keeps_dtype
        live.keep_for_each_unit([memory.symbol for memory in self.numbers if memory.per_unit])
        if self.transforms:
            live.add_transform([memory.symbol for memory in self.transforms_memory])
        return live

    def state_arrays(self) -> Arrays:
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
            "shipped": [type(layer).__name__ for layer in layers(self.rule) if is_shipped(layer)],
        }


def _private(rule: Rule) -> Rule:
    try:
        private = frozen(rule)
    except Uncopyable:
        raise
    except Exception as error:
        raise RuleError(f"{name_of(rule)} cannot be copied: {describe_exception(error)}") from error
    if shared := set(private.modules()) & set(rule.modules()):
        raise Uncopyable(f"{name_of(rule)} cannot be copied: a copy of its {type(shared.pop()).__name__} is the same.")
    return private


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
