"""The door: a rule or a schedule is copied, checked once and captured here, and trusted afterwards."""

import copy
import functools
import hashlib
import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pblab._compiler.calling import OneDtype, describe_exception
from pblab._compiler.capture import Capture
from pblab._core.validation import Floats
from pblab._rule import probes
from pblab._rule.rule import (
    KEYWORD_INPUTS,
    POSITIONAL_INPUTS,
    FunctionRule,
    Rule,
    RuleError,
    definition,
    forward_of,
    signature_of,
)


class ValidatedRule:
    """A private copy of a rule that keeps the contract: elementwise, finite, deterministic and pure.

    Attributes:
        inputs: The names of the inputs that it takes.
        program: The same as a scalar program, or None with the `obstacle` in the way.
    """

    def __init__(
        self, rule: Rule, dtype: torch.dtype = torch.float64, positional: tuple[str, ...] = POSITIONAL_INPUTS
    ) -> None:
        written = definition(rule)
        self.title = written.__name__ + (".forward" if hasattr(written, "forward") else "")
        self.dtype, self._positional = dtype, positional
        code = getattr(forward_of(rule), "__code__", None)
        self._line = f"{Path(code.co_filename).name}:{code.co_firstlineno}" if code else "built in"
        self._keywords = self._read_signature(rule)
        self.inputs = positional + self._keywords
        try:
            self.rule = copy.deepcopy(rule).to("cpu", dtype).requires_grad_(False)
            self._check()
        except RuleError:
            raise
        except Exception as error:
            raise RuleError(
                f"{self.title} fails on tensors of many elements: {describe_exception(error)} "
                "Write it with torch's elementwise functions."
            ) from error

    def __call__(self, values: Mapping[str, torch.Tensor]) -> torch.Tensor:
        """The result, with the inputs' shape, dtype and device."""
        like = values[self.inputs[0]]
        result = self._call(values, OneDtype(self.dtype, None if like.is_cpu else like.device))
        if isinstance(result, int | float):
            return torch.full_like(like, result)
        tensor = (result if isinstance(result, torch.Tensor) else torch.as_tensor(result)).to(like)
        return tensor if tensor.shape == like.shape else tensor.expand_as(like)

    def on_arrays(self, values: Mapping[str, Floats]) -> Floats:
        return self(self._tensors(values)).detach().double().numpy()

    def on_device(self, device: torch.device) -> "ValidatedRule":
        if device.type == "cpu":
            return self
        moved = copy.copy(self)
        moved.rule = copy.deepcopy(self.rule).to(device)
        try:
            moved({name: tensor.to(device) for name, tensor in self._tensors(probes.usual_inputs()).items()})
        except Exception as error:
            raise RuleError(f"{self.title} cannot run on {device}: {describe_exception(error)} Use the CPU.") from error
        return moved

    @functools.cached_property
    def fingerprint(self) -> dict[str, Any]:
        """What a stored run remembers, to notice an edit."""
        text = self.program and repr(([tuple(step) for step in self.program.steps], self.program.result))
        return {
            "program": text and hashlib.sha256(text.encode()).hexdigest(),
            "constants": [repr(value) for value in self.program.constants] if self.program else [],
            "probes": [repr(value) for value in self.on_arrays(probes.all_inputs()).tolist()],
        }

    def _call(self, values: Mapping[str, torch.Tensor], mode: OneDtype) -> Any:
        with np.errstate(all="ignore"), mode:
            return self.rule(*(values[name] for name in self._positional), **{k: values[k] for k in self._keywords})

    def _tensors(self, values: Mapping[str, Floats]) -> dict[str, torch.Tensor]:
        return {name: torch.from_numpy(np.array(values[name])).to(self.dtype) for name in self.inputs}

    def _error(self, fault: str, remedy: str, line: str | None = None) -> RuleError:
        return RuleError(f"{self.title} {fault} ({line or self._line}). {remedy}")

    def _read_signature(self, rule: Rule) -> tuple[str, ...]:
        wanted = ", ".join(self._positional)
        if type(rule).forward is Rule.forward:
            raise RuleError(f"{type(rule).__name__} has no forward. Define forward(self, {wanted}).")
        signature = signature_of(forward_of(rule))
        if signature is None:
            return ()
        names = list(signature.parameters)
        leading, rest = names[: len(self._positional)], names[len(self._positional) :]
        keywords = tuple(name for name in KEYWORD_INPUTS if name in rest and self._positional == POSITIONAL_INPUTS)
        remedy = f"It must take ({wanted}), in this order, and any parameter needs a default."
        if self._positional == POSITIONAL_INPUTS:
            remedy += f" It may add the keyword-only inputs {', '.join(KEYWORD_INPUTS)}."
        for name in (name for name in keywords if signature.parameters[name].kind != inspect.Parameter.KEYWORD_ONLY):
            raise self._error(
                f"takes {name}", f"For the input {name}, put * before it. A parameter needs another name."
            )
        given = rule.values if isinstance(rule, FunctionRule) else {}
        try:
            signature.bind(*self._positional, **dict.fromkeys(keywords), **given)
            pairs = zip(leading, self._positional, strict=False)
            if any(name != proper and name in POSITIONAL_INPUTS for name, proper in pairs if proper != "t"):
                raise TypeError
        except TypeError:
            raise self._error(f"takes ({', '.join(names)})", remedy) from None
        return keywords

    def _check(self) -> None:
        usual = probes.usual_inputs()
        state, inputs = _state(self.rule), self._tensors(usual)
        capture = Capture(self.title, inputs)
        result = self._call(inputs, capture)
        self._check_shape(result, inputs[self.inputs[0]].shape, capture.suspect)
        for name, original in self._tensors(usual).items():
            if not torch.equal(inputs[name], original):
                raise self._error(f"changes its input {name}", f"Write {name} = {name} * x, not {name} *= x.")
        values = self.on_arrays(usual)
        if changed := [name for name, value in _state(self.rule).items() if state.get(name) != value]:
            raise self._error(f"changes its attribute {changed[0]}", "A rule has no memory: use the input t instead.")
        if not all(np.array_equal(values, self.on_arrays(usual), equal_nan=True) for _ in range(2)):
            raise self._error("gives two results for the same inputs", "Remove random numbers and counters from it.")
        self._check_elementwise(usual, values, capture.suspect or capture.obstacle)
        if (bad := np.flatnonzero(~np.isfinite(values))).size:
            place = ", ".join(f"{name} = {usual[name][bad[0]]:.4g}" for name in self.inputs)
            raise self._error(f"gives {values[bad[0]]} at {place}", "It must be finite: guard it with clamp or where.")
        self.program = capture.program(result)
        self.obstacle = capture.obstacle

    def _check_shape(self, result: Any, shape: torch.Size, suspect: str | None) -> None:
        if not isinstance(result, torch.Tensor | np.ndarray | np.number | int | float):
            raise self._error(f"returns {result!r:.40}", "It must return a tensor or a number.")
        tensor = torch.as_tensor(result)
        if tensor.is_complex():
            raise self._error("returns complex numbers", "It must return real ones.")
        if tensor.shape != shape and tensor.shape not in ((), (1,)):
            fault = f"returns the shape {tuple(tensor.shape)} for inputs of shape {tuple(shape)}"
            raise self._error(fault, "It must return one value for each element.", suspect)

    def _check_elementwise(self, usual: dict[str, Floats], values: Floats, suspect: str | None) -> None:
        order = np.arange(values.size)
        tolerance = torch.finfo(self.dtype).eps ** 0.6
        scale = np.abs(values[np.isfinite(values)]).max(initial=0)
        for part in (order[::-1], order[5:40:3], order.reshape(8, -1).T, *order[:12, None]):
            alone = self.on_arrays({name: column[part] for name, column in usual.items()})
            if not np.allclose(alone, values[part], rtol=tolerance, atol=tolerance * scale, equal_nan=True):
                raise self._error(
                    "is not elementwise" + (f": it calls {suspect}" if suspect else ""),
                    "Each element is another run, so its result may depend on its own inputs alone.",
                    f"defined at {self._line}",
                )


def _state(rule: Rule) -> dict[str, Any]:
    """Whatever the rule could remember between calls."""
    state: dict[str, Any] = {}
    for prefix, module in rule.named_modules():
        members = {**vars(module), **module._parameters, **module._buffers}
        for name, value in members.items():
            if isinstance(value, torch.Tensor | np.ndarray):
                state[f"{prefix}.{name}".lstrip(".")] = repr(value.tolist())
            elif name not in ("_parameters", "_buffers", "_modules", "_reassigned") and not inspect.isroutine(value):
                state[f"{prefix}.{name}".lstrip(".")] = repr(value)
    return state
