"""The contract of each method of a rule, tested on probes. A method that keeps it is captured on the way."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pblab._compiler.calling import OneDtype, RuleError, describe_exception
from pblab._compiler.capture import Capture, Opaque
from pblab._compiler.program import VECTOR_METHODS, Program
from pblab._core.validation import Floats
from pblab._rule import probes
from pblab._rule.rule import (
    KEYWORDS_WITH,
    POSITIONAL_INPUTS,
    FunctionRule,
    Remedy,
    Rule,
    definers,
    forward_of,
    layers,
    signature_of,
    title_of,
)
from pblab._rule.stepping import CallableRule

Arrays = dict[str, Floats]


def breach(layer: Rule, method: str, fault: str, remedy: str, line: str | None = None) -> RuleError:
    return RuleError(f"{title_of(layer, method)} {fault} ({line or _line_of(layer, method)}). {remedy}")


def _line_of(layer: Rule, method: str) -> str:
    code = getattr(forward_of(layer) if method == "forward" else getattr(layer, method), "__code__", None)
    return f"{Path(code.co_filename).name}:{code.co_firstlineno}" if code else "built in"


def keyword_inputs(rule: Rule, positional: tuple[str, ...]) -> tuple[str, ...]:
    """Those that `forward` declares. A remedy with `**inputs` also takes the wrapped rule's."""
    wanted = ", ".join(positional)
    if type(rule).forward is Rule.forward:
        raise RuleError(f"{type(rule).__name__} has no forward. Define forward(self, {wanted}).")
    signature = signature_of(forward_of(rule))
    if signature is None:
        return ()
    names = list(signature.parameters)
    kinds = {name: given.kind for name, given in signature.parameters.items()}
    leading = names[: len(positional)]
    rest = names[len(positional) :]
    keywords = [name for name in KEYWORDS_WITH[positional] if name in rest]
    remedy = f"It must take ({wanted}), in this order, and any parameter needs a default."
    if KEYWORDS_WITH[positional]:
        remedy += f" It may add the keyword-only inputs {', '.join(KEYWORDS_WITH[positional])}."
    if misplaced := [name for name in keywords if kinds[name] != inspect.Parameter.KEYWORD_ONLY]:
        name = misplaced[0]
        advice = f"For the input {name}, put * before it. A parameter needs another name."
        raise breach(rule, "forward", f"takes {name}", advice)
    if isinstance(rule, Remedy) and inspect.Parameter.VAR_KEYWORD in kinds.values():
        keywords += [name for name in keyword_inputs(rule.rule, positional) if name not in keywords]
    given = rule.values if isinstance(rule, FunctionRule) else {}
    try:
        signature.bind(*positional, **dict.fromkeys(keywords), **given)
        pairs = zip(leading, positional, strict=False)
        if any(name != proper and name in POSITIONAL_INPUTS for name, proper in pairs if len(positional) > 1):
            raise TypeError
    except TypeError:
        raise breach(rule, "forward", f"takes ({', '.join(names)})", remedy) from None
    return tuple(keywords)


def probes_for(rule: CallableRule, method: str, N: int = 7, vary: bool = True) -> Arrays:
    if method in VECTOR_METHODS:
        return probes.adapted(probes.with_weights(rule.memory, N, vary), rule, method)
    return probes.adapted(probes.with_memory(probes.usual_inputs(), rule.numbers, N, vary), rule, method)


def all_probes(rule: CallableRule) -> Arrays:
    """For `forward`, also far from the usual values."""
    return probes.adapted(probes.with_memory(probes.all_inputs(), rule.numbers), rule, "forward")


def outputs(rule: CallableRule, method: str, inputs: Mapping[str, Floats]) -> Arrays:
    return {"F": rule.on_arrays(inputs)} if method == "forward" else rule.apply_to_arrays(method, inputs)


class CheckedMethod:
    """Building one refuses a method that is not pure, deterministic, elementwise and finite.

    Attributes:
        program: The method as a scalar program, or None with the `obstacle` in the way.
        assigns: The symbols of the memory that it assigns.
        keeps_dtype: Whether it needs no `OneDtype`, on the CPU and under the present default dtype.
    """

    def __init__(self, rule: CallableRule, method: str) -> None:
        self._rule = rule
        self._method = method
        self._layer = (definers(rule.rule, method) or layers(rule.rule))[-1]
        self.title = title_of(self._layer, method)
        self.obstacle: str | None = None
        self._suspect: str | None = None
        self.keeps_dtype = False
        try:
            self._check()
        except RuleError:
            raise
        except Exception as error:
            raise RuleError(
                f"{self.title} fails on tensors of many elements: {describe_exception(error)} "
                + (self._shapes() or "Write it with torch's elementwise functions.")
            ) from error

    def _shapes(self) -> str:
        """In words, for a method whose inputs differ in shape."""
        wide = self._rule.wide_names(self._method)
        if not wide:
            return "A target's y has a last axis only where the problem has teachers." * ("y" in self._rule.inputs)
        takes = self._rule.takes(self._method)
        keys = {memory.symbol: memory.key for memory in self._rule.memory}
        shape = f"[examples, {self._rule.width}]"
        words = f"{', '.join(keys.get(name, name) for name in takes if name in wide)} come as {shape}"
        if narrow := [keys.get(name, name) for name in takes if name not in wide]:
            words += f", and {', '.join(narrow)} as [examples]: x[..., None] gives one the last axis"
        if self._method == "update_memory":
            return f"Here {words}."
        return f"Here {words}. It must return {shape if 'result' in wide else '[examples]'}."

    def _check(self) -> None:
        rule = self._rule
        method = self._method
        usual = probes_for(rule, method)
        state = _state(rule.rule)
        self.program = self._capture(usual)
        values = outputs(rule, method, usual)
        if changed := [name for name, value in _state(rule.rule).items() if state.get(name) != value]:
            raise self._error(f"changes its attribute {changed[0]}", "Declare it with register_memory.")
        for _ in range(2):
            again = outputs(rule, method, usual)
            if not all(np.array_equal(values[name], again[name], equal_nan=True) for name in values):
                raise self._error(
                    "gives two results for the same inputs", "Remove random numbers and counters from it."
                )
        self._check_elementwise(usual, values)
        self._check_finite()
        if self.program and method != "update_weights" and self.program.reads(*(each.symbol for each in rule.matrices)):
            self.program = None
            self.obstacle = "a matrix memory outside update_weights"
        if method in VECTOR_METHODS and self.program and self.program != self._capture(probes_for(rule, method, 11)):
            self.program = None
            self.obstacle = "a tensor's shape, where example.N would do"

    def _capture(self, usual: Arrays) -> Program | None:
        rule = self._rule
        method = self._method
        inputs = rule.tensors(usual, method)
        wide = dict.fromkeys(rule.wide_names(method), rule.width or 0)
        capture: Capture | None = Capture(self.title, inputs, method in VECTOR_METHODS, wide)
        try:
            assert capture
            result, assigned = rule.invoke(method, inputs, capture)
            self._suspect = capture.suspect
        except Opaque as obstacle:
            capture = None
            self.obstacle = str(obstacle)
            inputs = rule.tensors(usual, method)
            result, assigned = rule.invoke(method, inputs, OneDtype(rule.dtype))
        self.assigns = set(assigned)
        self._check_results(result, assigned, inputs)
        for name, original in rule.tensors(usual, method).items():
            if not torch.equal(inputs[name], original):
                raise self._error(f"changes its input {name}", f"Write {name} = {name} * x, not {name} *= x.")
        if not capture:
            return None
        program = capture.program(inputs["T" if wide else "F"] if method == "update_memory" else result, assigned)
        self.obstacle = capture.obstacle
        self.keeps_dtype = not (capture.obstacle or capture.intervened)
        return program

    def _check_results(self, result: Any, assigned: dict[str, Any], inputs: dict[str, torch.Tensor]) -> None:
        keys = {memory.symbol: memory.key for memory in self._rule.memory}
        for symbol, value in assigned.items():
            if self._method in ("forward", "output", "measured_weights"):
                raise self._error(f"assigns the memory {keys[symbol]}", "Do that in update_memory or update_weights.")
            self._check_shape(f"assigns to {keys[symbol]}", value, inputs[symbol].shape)
        if self._method != "update_memory":
            self._check_shape("returns", result, self._rule.like_result(self._method, inputs).shape)
        elif result is not None:
            raise self._error("returns a value", "Assign the memory instead, as in self.NAME = ....")

    def _check_shape(self, verb: str, result: Any, shape: torch.Size) -> None:
        if not isinstance(result, torch.Tensor | np.ndarray | np.number | int | float):
            raise self._error(f"{verb} {result!r:.40}", "That must be a tensor or a number.")
        tensor = torch.as_tensor(result)
        if tensor.is_complex():
            raise self._error(f"{verb} complex numbers", "They must be real.")
        if tensor.shape not in (shape, (), (1,), (shape[0], 1)[: len(shape)]):
            fault = f"{verb} the shape {tuple(tensor.shape)} in place of {tuple(shape)}"
            raise self._error(fault, self._shapes() or "There must be one value for each element.", self._suspect)

    def _check_elementwise(self, usual: Arrays, values: Arrays) -> None:
        order = np.arange(len(usual["J"]))
        parts: list[Any] = [order[::-1], order[5:40:3], *order[:12, None]]
        over_weights = self._method in VECTOR_METHODS
        if over_weights:
            parts.append(np.s_[:, [3, 0, 6, 1, 5, 4, 2]])
        elif not (self._rule.is_delta or "y" in self._rule.inputs):  # those get the examples on one axis
            parts.append(order.reshape(8, -1).T)
        tolerance = torch.finfo(self._rule.dtype).eps ** 0.6
        suspect = self._suspect or self.obstacle

        def select(array: Floats, part: Any) -> Floats:
            if isinstance(part, tuple) and array.ndim == 3:
                return array[part][..., part[1]]
            return array if isinstance(part, tuple) and array.shape[1] == 1 else array[part]

        def is_same(found: Floats, expected: Floats, whole: Floats) -> bool:
            if np.array_equal(found, expected):  # as nearly always, and much quicker
                return True
            floor = tolerance * np.abs(whole[np.isfinite(whole)]).max(initial=0)
            return np.allclose(found, expected, rtol=tolerance, atol=floor, equal_nan=True)

        for part in parts:
            alone = outputs(self._rule, self._method, {name: select(column, part) for name, column in usual.items()})
            for name, whole in values.items():
                if not is_same(alone[name], select(whole, part), whole):
                    advice = "Each element is another run, so its result may depend on its own inputs alone."
                    if over_weights:
                        advice = "Each row is another run. It may take sum, mean or norm with dim=-1, keepdim=True."
                    fault = "is not elementwise" + (f": it calls {suspect}" if suspect else "")
                    raise self._error(fault, advice, f"defined at {_line_of(self._layer, self._method)}")

    def _check_finite(self) -> None:
        first = probes_for(self._rule, self._method, vary=False)
        telling = {"forward": self._rule.inputs, "output": ("u",), "transform_input": ("seen",)}
        shown = telling.get(self._method, ("J", "u", "T", "F", "seen"))
        wide = self._rule.wide_names(self._method)
        for values in outputs(self._rule, self._method, first).values():
            if not np.isfinite(values).all():
                at = tuple(np.argwhere(~np.isfinite(values))[0])
                place = ", ".join(
                    f"{name} = {first[name][at[: first[name].ndim] if name in wide else at[0]].item(0):.4g}"
                    for name in shown
                )
                raise self._error(f"gives {values[at]} at {place}", "It must be finite: guard it with clamp or where.")

    def _error(self, fault: str, remedy: str, line: str | None = None) -> RuleError:
        return breach(self._layer, self._method, fault, remedy, line)


def _state(rule: Rule) -> dict[str, Any]:
    """Whatever the rule could remember between calls."""
    state: dict[str, Any] = {}
    for prefix, module in rule.named_modules():
        members = {**vars(module), **module._parameters, **module._buffers}
        for name, value in members.items():
            if isinstance(value, torch.Tensor | np.ndarray):
                state[f"{prefix}.{name}".lstrip(".")] = repr(value.tolist())
            elif name not in ("_parameters", "_buffers", "_modules", "_provenance") and not inspect.isroutine(value):
                state[f"{prefix}.{name}".lstrip(".")] = repr(value)
    return state
