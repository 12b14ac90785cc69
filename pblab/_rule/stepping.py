"""Calling a rule's methods on tensors, with the memory of the runs in place."""

import copy
import traceback
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Self, cast

import numpy as np
import torch
from torch import Tensor

from pblab._compiler.calling import OneDtype, RuleError, users_line
from pblab._compiler.program import VECTOR_METHODS
from pblab._core.problem import MAX_UNITS
from pblab._core.validation import Floats, real, whole
from pblab._rule.rule import (
    TARGET_INPUTS,
    DeltaRule,
    Example,
    Remedy,
    Rule,
    definers,
    layers,
    qualified,
    running_memory,
)

Values = Mapping[str, Tensor]
EXAMPLE_INPUTS = tuple(name for name in Example._fields if name not in ("xi", "output"))
_OF_EACH_UNIT = ("J", "u", "F", "step")
_TRANSFORMS_INPUTS = ("xi", "seen", "N")
_VECTOR_RETURNED = {"transform_input": "xi", "update_weights": "student", "measured_weights": "student"}


class _Unlabelled(Example):
    """The example as `transform_input` has it."""

    def __getattribute__(self, name: str) -> Any:
        if name in Example._fields and name not in _TRANSFORMS_INPUTS:
            raise RuleError(
                f"transform_input reads example.{name} ({users_line(traceback.extract_stack())}), but it comes before "
                "the field and the label, and has only xi, seen and N. Use that in update_weights."
            )
        return super().__getattribute__(name)


class Memory(NamedTuple):
    key: str  # its name in a result
    symbol: str  # its name among the inputs, and in a program
    path: str  # of its module in the rule
    name: str
    per_weight: bool
    initial: float
    per_unit: bool = False
    matrix: bool = False  # such a one is per weight too

    @property
    def shape(self) -> str:
        """For what it holds one number."""
        if self.per_weight:
            return "matrix" if self.matrix else "weight"
        return "unit" if self.per_unit else "run"

    def first_value(self, N: int) -> Floats:
        return np.asarray(self.initial * np.eye(N) if self.matrix else self.initial)

    @property
    def record(self) -> str:
        """Its name among an engine's records and arrays."""
        return f"memory/{self.key}"


def memory_of(rule: Rule) -> tuple[Memory, ...]:
    paths = {id(module): path for path, module in rule.named_modules()}
    found = []
    for layer in layers(rule):
        wrapped = set(layer.rule.modules()) if isinstance(layer, Remedy) else set()
        owners = [
            (path, part) for path, part in layer.named_modules() if isinstance(part, Rule) and part not in wrapped
        ]
        found.append({f"{path}.{name}".lstrip("."): (part, name) for path, part in owners for name in part._memory})
    entries = {key: found[place][own] for key, (place, own) in qualified(rule, found).items()}
    has_units = bool(units_of(rule))
    return tuple(
        Memory(
            *(key, f"m{k}", paths[id(part)], name),
            per_weight=name in part._per_weight,
            initial=real(key, part._memory[name]),
            per_unit=has_units and name in part._per_unit,
            matrix=name in part._matrices,
        )
        for k, (key, (part, name)) in enumerate(entries.items())
    )


def units_of(rule: Rule) -> int | None:
    innermost = layers(rule)[0]
    units = innermost.units if isinstance(innermost, DeltaRule) else None
    return None if units is None else whole("units", units, 1, MAX_UNITS)


class CallableRule:
    """Every method takes its inputs and the memory by name, and changes neither them nor the rule.

    Attributes:
        inputs: The names of the inputs that `forward` takes.
        numbers, vectors: The memory that is one number for each run, and for each weight.
        methods: Which it defines besides `forward`.
        transforms_memory: What `transform_input` assigns. It comes first among the numbers and among the vectors.
        held: The memory of one number that is constant, with its values.
        is_delta: Whether `forward` returns δ.
        units: Its number of hidden units, if it has that axis.
        width: The length of the last axis that some of its inputs have: its units, or a target's teachers.
    """

    is_delta = False
    units: int | None = None
    width: int | None = None
    transforms_memory: tuple[Memory, ...] = ()
    held: tuple[tuple[Memory, float], ...] = ()

    def __init__(self, rule: Rule, dtype: torch.dtype, positional: tuple[str, ...], keywords: tuple[str, ...]) -> None:
        self.rule = rule
        self.dtype = dtype
        self._positional = positional
        self._keywords = keywords
        self.inputs = positional + keywords
        self.memory = memory_of(rule)
        self.numbers = tuple(memory for memory in self.memory if not memory.per_weight)
        self.vectors = tuple(memory for memory in self.memory if memory.per_weight)
        optional = ("update_weights", "update_memory", "measured_weights")
        self.methods = tuple(method for method in optional if definers(rule, method))
        innermost = layers(rule)[0]
        self.is_delta = isinstance(innermost, DeltaRule)
        self.units = units_of(rule)
        self.width = cast(int | None, rule.teachers) if positional == TARGET_INPUTS else self.units
        if self.units or (isinstance(innermost, DeltaRule) and type(innermost).output is not DeltaRule.output):
            self.methods = ("output", *self.methods)
        self._keeps_dtype: dict[str, torch.dtype] = {}  # the methods that need no mode, each under this default dtype

    @property
    def handles_weights(self) -> bool:
        return any(method in VECTOR_METHODS for method in self.methods)

    @property
    def transforms(self) -> bool:
        return "transform_input" in self.methods

    @property
    def shared_vectors(self) -> tuple[Memory, ...]:
        """Those of the transform."""
        return tuple(memory for memory in self.vectors if memory in self.transforms_memory)

    @property
    def own_vectors(self) -> tuple[Memory, ...]:
        return tuple(memory for memory in self.vectors if memory not in self.transforms_memory and not memory.matrix)

    @property
    def matrices(self) -> tuple[Memory, ...]:
        return tuple(memory for memory in self.vectors if memory.matrix)

    @property
    def shared_numbers(self) -> tuple[Memory, ...]:
        return tuple(memory for memory in self.numbers if memory in self.transforms_memory)

    def wide_names(self, method: str) -> set[str]:
        """Those of a method's inputs and results that have a last axis of `width`. "result" is what it returns."""
        if not self.width or method in VECTOR_METHODS:
            return set()
        if not self.units:
            return {*TARGET_INPUTS}
        returned = ["result"] if method == "forward" else []
        return {*_OF_EACH_UNIT, *returned, *(memory.symbol for memory in self.numbers if memory.per_unit)}

    def keep_for_each_unit(self, symbols: Collection[str]) -> None:
        """From now on the numbers among these are per unit."""
        changed = {each: each._replace(per_unit=True) for each in self.numbers if each.symbol in symbols}
        self.memory = tuple(changed.get(memory, memory) for memory in self.memory)
        self.numbers = tuple(changed.get(memory, memory) for memory in self.numbers)

    def add_transform(self, symbols: Collection[str]) -> None:
        """From now on `transform_input` is among its methods, and has this memory alone."""
        self.methods = ("transform_input", *(method for method in self.methods if method != "transform_input"))
        ordered = sorted(self.memory, key=lambda memory: memory.symbol not in symbols)
        self.transforms_memory = tuple(ordered[: len(symbols)])
        self.numbers = tuple(memory for memory in ordered if not memory.per_weight)
        self.vectors = tuple(memory for memory in ordered if memory.per_weight)

    def of_layer(self, layer: Rule) -> "CallableRule":
        """For calling the methods over the weights of one layer, with what it wraps."""
        inner = CallableRule(layer, self.dtype, self._positional, ())
        inner.add_transform([memory.symbol for memory in inner.memory])
        return inner

    def holding(self, values: Mapping[str, float]) -> Self:
        """Its `forward` and `update_memory` alone, with these values for the symbols of some of its numbers."""
        rest = copy.copy(self)
        rest.held = tuple((memory, values[memory.symbol]) for memory in self.numbers if memory.symbol in values)
        rest.numbers = tuple(memory for memory in self.numbers if memory.symbol not in values)
        rest.vectors = ()
        rest.methods = tuple(method for method in self.methods if method not in VECTOR_METHODS)
        return rest

    def __call__(self, values: Values) -> Tensor:
        """F, with the inputs' dtype and device."""
        like = self.like_result("forward", values)
        return _shaped(self.invoke("forward", values, self._mode("forward", like))[0], like)

    def output(self, values: Values) -> Tensor:
        """From u and the memory."""
        if "output" not in self.methods:
            return values["u"]
        like = self.like_result("output", values)
        return _shaped(self.invoke("output", values, self._mode("output", like))[0], like)

    def like_result(self, method: str, values: Values) -> Tensor:
        """A tensor of the shape that the method must return."""
        first = values[self.inputs[0] if method == "forward" else self.takes(method)[0]]
        wide = self.wide_names(method)
        return first[..., 0] if wide and "result" not in wide else first

    def apply(self, method: str, values: Values) -> dict[str, Tensor]:
        """What one of the other methods gives: the memory that it assigns, and any "student", "xi" or "output"."""
        if method == "output":
            return {"output": self.output(values)}
        result, assigned = self.invoke(method, values, self._mode(method, next(iter(values.values()))))
        found = assigned if method == "update_memory" else {_VECTOR_RETURNED[method]: result, **assigned}
        return {name: _shaped(value, values[name]) for name, value in found.items()}

    def on_arrays(self, values: Mapping[str, Floats]) -> Floats:
        return self(self.tensors(values, "forward")).double().numpy(force=True)

    def apply_to_arrays(self, method: str, values: Mapping[str, Floats]) -> dict[str, Floats]:
        found = self.apply(method, self.tensors(values, method))
        return {name: value.detach().double().numpy() for name, value in found.items()}

    def tensors(self, values: Mapping[str, Floats], method: str) -> dict[str, Tensor]:
        real = np.float32 if self.dtype == torch.float32 else np.float64
        dtypes = {name: np.int64 if name == "cluster" else real for name in self.takes(method)}
        return {name: torch.from_numpy(np.array(values[name], dtype)) for name, dtype in dtypes.items()}

    def takes(self, method: str) -> tuple[str, ...]:
        example = (*EXAMPLE_INPUTS, "output") if self.is_delta else EXAMPLE_INPUTS
        own = {
            "forward": self.inputs,
            "output": ("u",),
            "transform_input": _TRANSFORMS_INPUTS,
            "update_memory": example,
            "update_weights": ("student", *example, "xi"),
            "measured_weights": ("student",),
        }
        return (*own[method], *(memory.symbol for memory in self._offered(method)))

    def invoke(self, method: str, values: Values, mode: AbstractContextManager[Any]) -> tuple[Any, dict[str, Any]]:
        """The method's own result, and the memory that it assigned."""
        if not self.memory:
            with np.errstate(all="ignore"), mode:
                return self._call(method, values), {}
        offered = (*self._offered(method), *(memory for memory, _ in self.held))
        symbols = {(id(self.rule.get_submodule(m.path)), m.name): m.symbol for m in offered}
        if self.held:
            values = {**values, **{memory.symbol: torch.full_like(values["u"], value) for memory, value in self.held}}
        with np.errstate(all="ignore"), mode:
            given = {place: values[symbol].clone() for place, symbol in symbols.items()}  # it may write `+=`
            running = dict(given)
            token = running_memory.set(running)
            try:
                result = self._call(method, values)
            finally:
                running_memory.reset(token)
        return result, {symbols[at]: new for at, new in running.items() if new is not given[at] or new._version}

    def _offered(self, method: str) -> tuple[Memory, ...]:
        if method == "transform_input":
            return self.transforms_memory
        return self.memory if method in VECTOR_METHODS else self.numbers

    def _call(self, method: str, values: Values) -> Any:
        if method == "forward":
            return self.rule(*(values[name] for name in self._positional), **{k: values[k] for k in self._keywords})
        if method == "output":
            return cast(DeltaRule, layers(self.rule)[0]).output(values["u"])
        if method == "measured_weights":
            return self.rule.measured_weights(values["student"])
        if method == "transform_input":
            given = (values[name] if name in _TRANSFORMS_INPUTS else None for name in Example._fields)
            return self.rule.transform_input(_Unlabelled._make(given))
        example: Any = Example._make(values.get(name) for name in Example._fields)
        if not self.is_delta:
            example = example._replace(output=example.u)
        if method == "update_weights":
            return self.rule.update_weights(values["student"], example)
        return self.rule.update_memory(example)

    def _mode(self, method: str, like: Tensor) -> AbstractContextManager[Any]:
        if like.is_cpu and self._keeps_dtype.get(method) == torch.get_default_dtype():
            return nullcontext()  # a mode doubles the time of a small call
        return OneDtype(self.dtype, None if like.is_cpu else like.device)


def _shaped(result: Any, like: Tensor) -> Tensor:
    if isinstance(result, int | float):
        return torch.full_like(like, result)
    tensor = (result if isinstance(result, Tensor) else torch.as_tensor(result)).to(like)
    return tensor if tensor.shape == like.shape else tensor.expand_as(like)
