"""Calling the user's own rule and schedule under autograd, as they are or with their parameters nudged."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pblab._compiler.calling import describe_exception
from pblab._compiler.program import VECTOR_METHODS
from pblab._rule.contract import outputs, probes_for
from pblab._rule.rule import FunctionRule, Rule
from pblab._rule.schedule import EtaLike
from pblab._rule.stepping import CallableRule
from pblab._rule.validated import ValidatedRule
from pblab.theory._common.examples import Inputs, memory_changes
from pblab.theory._common.no_theory import NoTheory

UNSEEN = "Remove detach, no_grad, item and NumPy from it."
_MOST_RELATIVE = 1e3  # a nudge is absolute, but for a small parameter at most this many times its size


class _Replacing(TorchFunctionMode):
    """Hands every torch function `replace(tensor)` in place of each tensor, and so also `detach` and `item`."""

    def __init__(self, replace: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self._replace = replace

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        keywords = {key: self._converted(value) for key, value in (kwargs or {}).items()}
        return func(*self._converted(args), **keywords)

    def _converted(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(self._converted, value))
        return self._replace(value) if isinstance(value, Tensor) else value


class LiveRule:
    """`given` is a frozen copy of `rule`, and `settled` is what is left of that once its remedies have settled.

    Attributes:
        called: The rule itself, likewise settled.
        parameters: The tensors with a gradient that the rule or η reads, whether a module or a closure holds them.
    """

    def __init__(self, given: ValidatedRule, settled: ValidatedRule, rule: Rule, eta: EtaLike) -> None:
        if elsewhere := [tensor for tensor in (*rule.parameters(), *rule.buffers()) if not tensor.is_cpu]:
            raise ValueError(
                f"{given.name} has weights on {elsewhere[0].device}, but the gradient is taken on the CPU. "
                "Move it there with rule.cpu()."
            )
        whole = given.on_original(rule)
        self.called = whole.holding({memory.symbol: value for memory, value in settled.held})
        self._eta: Any = eta
        if callable(eta):
            self._eta = CallableRule(eta if isinstance(eta, Rule) else FunctionRule(eta), torch.float64, ("t",), ())
        _require_fixed_maps(whole)
        self.parameters = _tensors_read(self._call_each)

    def eta(self, t: Any) -> Tensor:
        times = torch.as_tensor(t, dtype=torch.float64)
        if isinstance(self._eta, CallableRule):
            with self.explaining():
                return self._eta({"t": times.reshape(-1)}).reshape(times.shape)
        return torch.as_tensor(self._eta, dtype=torch.float64).reshape(()).expand_as(times)

    def forward(self, inputs: Inputs) -> Tensor:
        with self.explaining():
            return self.called(inputs)

    def memory_changes(self, inputs: Inputs, F: Tensor, eta: Tensor, N: int) -> list[Tensor]:
        with self.explaining():
            return memory_changes(self.called, self.called.apply, inputs, F, eta, N)

    def nudged(self, by: float | Tensor, most_relative: float = _MOST_RELATIVE) -> TorchFunctionMode:
        """While it is entered, all parameters have moved by about this much, in a fixed and irregular direction."""
        moved = {}
        for parameter, direction in zip(self.parameters, irregular_direction(self.parameters), strict=True):
            value = parameter.detach().double()
            scale = torch.where(value == 0, 1, value.abs().clamp(min=1).minimum(most_relative * value.abs()))
            moved[id(parameter)] = value + by * scale * direction
        return _Replacing(lambda tensor: moved.get(id(tensor), tensor))

    @staticmethod
    @contextlib.contextmanager
    def explaining() -> Iterator[None]:
        """The frozen copy has run, so what fails here is its gradient."""
        try:
            yield
        except RuntimeError as error:
            raise NoTheory(f"autograd cannot follow the rule: {describe_exception(error)} {UNSEEN}") from error

    def _call_each(self) -> None:
        for method in ("forward", *self.called.methods):
            with self.explaining():
                outputs(self.called, method, probes_for(self.called, method))
        self.eta(0.0)


def _require_fixed_maps(rule: CallableRule) -> None:
    for method in filter(VECTOR_METHODS.__contains__, rule.methods):
        if _tensors_read(functools.partial(outputs, rule, method, probes_for(rule, method))):
            raise NoTheory(
                f"The rule's {method} reads a tensor that asks for a gradient, but the theory has none for a remedy's "
                "maps. Turn it off with requires_grad_(False), and use tune for it."
            )


def _tensors_read(call: Callable[[], object]) -> list[Tensor]:
    """Those with a gradient. What a call makes for itself is new each time, and so is left out."""

    def read() -> dict[int, Tensor]:
        found = {}

        def note(tensor: Tensor) -> Tensor:
            if tensor.requires_grad:
                found[id(tensor)] = tensor
            return tensor

        with _Replacing(note):
            call()
        return found

    once, again = read(), read()
    return [tensor for key, tensor in once.items() if key in again]


def irregular_direction(like: list[Any]) -> list[Tensor]:
    """Entries from ½ to 1 in size, of either sign, so that no symmetry of a rule hides a change along it."""
    counts = [tensor.numel() for tensor in like]
    places = torch.arange(1, sum(counts) + 1, dtype=torch.float64)
    entries = (1 + places * math.sqrt(2) % 1) / 2 * torch.where(places * math.sqrt(3) % 1 < 0.5, -1, 1)
    return [part.view(tensor.shape) for part, tensor in zip(entries.split(counts), like, strict=True)]
