"""Calling the user's own rule and schedule under autograd, as they are or with their parameters nudged."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pblab._compiler.calling import describe_exception
from pblab._rule.rule import FunctionRule, Rule
from pblab._rule.schedule import EtaLike
from pblab._rule.stepping import CallableRule
from pblab.theory._examples import Inputs, State, memory_changes, rule_inputs
from pblab.theory._model import Model
from pblab.theory._no_theory import NoTheory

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
    """A state y of the flow has the rows ln J, ln tan(θ/2) and the memory. They broadcast with t and the fields z.

    Attributes:
        parameters: The tensors with a gradient that the rule or η reads, whether a module or a closure holds them.
    """

    def __init__(self, model: Model, rule: Rule, eta: EtaLike, first: Tensor) -> None:
        self.model = model
        self._rule = model.setup.rule.on_original(rule)
        self._eta: Any = eta
        if callable(eta):
            self._eta = CallableRule(eta if isinstance(eta, Rule) else FunctionRule(eta), torch.float64, ("t",), ())
        self._memory_sizes = [abs(value) or 1.0 for value in model.first_memory]
        # What a call makes for itself is new each time.
        once, again = self._tensors_read(first), self._tensors_read(first)
        self.parameters = [tensor for key, tensor in once.items() if key in again]

    def eta(self, t: Any) -> Tensor:
        times = torch.as_tensor(t, dtype=torch.float64)
        if isinstance(self._eta, CallableRule):
            eta: Tensor = _explained(lambda: self._eta({"t": times.reshape(-1)}))
            return eta.reshape(times.shape)
        return torch.as_tensor(self._eta, dtype=torch.float64).reshape(()).expand_as(times)

    def F(self, t: Any, y: Tensor, z: Tensor, alpha: Any = None) -> tuple[Tensor, Inputs]:
        """F at u = σJz for T = ±1 along the first of three axes, and the inputs."""
        model = self.model
        J = y[0].exp()
        theta = 2 * torch.atan(y[1].exp())
        given = rule_inputs(
            self._rule,
            State(t, J, theta, y[2:]),
            u=model.sigma * J * z,
            T=z.new_tensor([1, -1]).view(2, 1, 1),
            omega=theta.cos(),
            lambda1=model.sigma * alpha if alpha is not None and model.reads_lambda1 else model.lambda2,
            lambda2=model.lambda2,
        )
        names = dict.fromkeys(("t", *self._rule.takes("forward")))
        tensors = torch.broadcast_tensors(*(torch.as_tensor(given[name], dtype=torch.float64) for name in names))
        inputs = dict(zip(names, tensors, strict=True))
        return _explained(lambda: self._rule(inputs)), inputs

    def memory_slopes(self, inputs: Inputs, F: Tensor, eta: Tensor) -> list[Tensor]:
        """N times each memory's change in one example."""
        N = self.model.memory_N
        changes = _explained(lambda: memory_changes(self._rule, self._rule.apply, inputs, F, eta, N))
        return [N * change for change in changes]

    def responses(self, t: Any, y: Tensor, z: Tensor, alpha: Any = None) -> Tensor:
        """All that the user's code adds to the flow, without units, along a new first axis. `name_of` says which."""
        F, inputs = self.F(t, y, z, alpha)
        eta = self.eta(t)
        slopes = zip(self.memory_slopes(inputs, F, eta), y[2:], self._memory_sizes, strict=True)
        relative = [slope / (value**2 + size**2).sqrt() for slope, value, size in slopes]
        return torch.stack([eta.expand_as(F), eta * F / inputs["J"], *relative])

    def name_of(self, response: int) -> str:
        memories = (f"The update of the memory {memory.key}" for memory in self._rule.numbers)
        return ("The schedule", "F", *memories)[response]

    def nudged(self, by: float | Tensor) -> TorchFunctionMode:
        """While it is entered, all parameters have moved by about this much, in a fixed and irregular direction."""
        moved = {}
        for parameter, direction in zip(self.parameters, irregular_direction(self.parameters), strict=True):
            value = parameter.detach().double()
            scale = torch.where(value == 0, 1, value.abs().clamp(min=1).minimum(_MOST_RELATIVE * value.abs()))
            moved[id(parameter)] = value + by * scale * direction
        return _Replacing(lambda tensor: moved.get(id(tensor), tensor))

    def _tensors_read(self, y: Tensor) -> dict[int, Tensor]:
        found = {}

        def note(tensor: Tensor) -> Tensor:
            if tensor.requires_grad:
                found[id(tensor)] = tensor
            return tensor

        with _Replacing(note):
            self.responses(0.0, y, y.new_ones(1))
        return found


def irregular_direction(like: list[Any]) -> list[Tensor]:
    """Entries from ½ to 1 in size, of either sign, so that no symmetry of a rule hides a change along it."""
    counts = [tensor.numel() for tensor in like]
    places = torch.arange(1, sum(counts) + 1, dtype=torch.float64)
    entries = (1 + places * math.sqrt(2) % 1) / 2 * torch.where(places * math.sqrt(3) % 1 < 0.5, -1, 1)
    return [part.view(tensor.shape) for part, tensor in zip(entries.split(counts), like, strict=True)]


def _explained(call: Callable[[], Any]) -> Any:
    """The frozen copy has run, so what fails here is its gradient."""
    try:
        return call()
    except RuntimeError as error:
        raise NoTheory(f"autograd cannot follow the rule: {describe_exception(error)} {UNSEEN}") from error
