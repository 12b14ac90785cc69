"""The plugin type, and what can be read off one."""

import collections
import contextlib
import contextvars
import dataclasses
import functools
import inspect
import re
import traceback
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from pblab._compiler.calling import RuleError as RuleError
from pblab._compiler.calling import users_line
from pblab._compiler.program import VECTOR_METHODS
from pblab._core.problem import MAX_UNITS
from pblab._core.validation import real, whole
from pblab._rule.frozen import written_class

POSITIONAL_INPUTS = ("J", "u", "T")
GEOMETRY_INPUTS = ("omega", "theta", "lambda1")  # these cost a pass over the weights
TEACHERS_INPUTS = ("omega", "theta", "lambda2")
KEYWORD_INPUTS = ("t", *GEOMETRY_INPUTS, "lambda2")
INPUTS = POSITIONAL_INPUTS + KEYWORD_INPUTS
TARGET_INPUTS = ("y",)
# The keyword inputs that go with the positional ones of a rule, a target and a schedule.
KEYWORDS_WITH: dict[tuple[str, ...], tuple[str, ...]] = {
    POSITIONAL_INPUTS: KEYWORD_INPUTS,
    TARGET_INPUTS: ("t", "cluster"),
    ("t",): (),
}
_METHODS = (*VECTOR_METHODS, "update_memory", "settle")


# The memory of the runs that this thread is stepping, by the id of its rule and its name. So a rule is never changed,
# and several threads can use one.
running_memory: contextvars.ContextVar[dict[tuple[int, str], Any] | None] = contextvars.ContextVar(
    "memory", default=None
)


class Example(NamedTuple):
    """What a rule with a memory is told about one step. Each is a tensor with an element or a row for each run.

    Attributes:
        J, u, T: As in `forward`, from before the step.
        F: What `forward` returned.
        eta: The learning rate.
        step: ηTF/N, or ηδ/N for a `DeltaRule`.
        seen: The number of earlier examples.
        N: The number of inputs.
        xi: The input, for `update_weights` and `transform_input`. The latter has only this, `seen` and `N`.
        output: The student's from before the step. It is u, unless a `DeltaRule` defines another.

    With hidden units, `update_memory` has J, u, F and step with a last axis of K.
    """

    J: Tensor
    u: Tensor
    T: Tensor
    F: Tensor
    eta: Tensor
    step: Tensor
    seen: Tensor
    N: Tensor
    xi: Tensor
    output: Tensor = None  # type: ignore[assignment]


class MemoryNotOffered(RuleError):
    """A method has read or assigned a memory that is not for it."""

    name: str
    line: str | None


@dataclasses.dataclass
class Provenance:
    """How a rule was made, so that it can be made again with another parameter."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    random_state: Tensor | None = None  # torch's, before `__init__`
    module_kwargs: dict[str, Any] | None = None  # of a plain module inside a FunctionRule, if pblab built it
    exposed: tuple[str, ...] = ()  # scalar nn.Parameters that were set by name
    name: str | None = None  # these three are set by `load_rule`
    text: str | None = None
    place: str | None = None
    trained_on: dict[str, Any] | None = None  # by `train` on data: each set's "units", and the start's "Q"


class Rule(torch.nn.Module):
    """A learning rule F[J, u, T]. Each example ξ moves the student by (η/N) ξ T F.

    Define `forward(self, J, u, T)`, where J is the student's length, u its field J·ξ (not normalised) and T the
    label ±1. They are floating tensors of one shape. `forward` must be elementwise and pure, and may return
    bools or a plain number. It may also declare the keyword-only inputs t, omega, theta, lambda1 and lambda2.

    The arguments of `__init__` are the rule's parameters, and the docstring's first line is its formula.

    For each example pblab calls `transform_input`, `forward`, `update_weights` and then `update_memory`.
    """

    _provenance: Provenance
    _memory: dict[str, Any]  # the values outside a run
    _per_weight: set[str]
    _per_unit: frozenset[str] = frozenset()
    _matrices: frozenset[str] = frozenset()

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        if cls.__hash__ is None:  # a dataclass, whose instances torch could not put in a set
            cls.__hash__ = object.__hash__
        rule = super().__new__(cls)
        torch.nn.Module.__init__(rule)  # so that a plugin may forget super().__init__()
        vars(rule).update(_provenance=Provenance(args, kwargs, torch.get_rng_state()), _memory={}, _per_weight=set())
        return rule

    def register_memory(
        self, name: str, value: float, *, per_weight: bool = False, per_unit: bool = False, matrix: bool = False
    ) -> None:
        """Declare a tensor `self.NAME` that each run keeps from one example to the next.

        Args:
            name: The attribute's name.
            value: The number that it holds at the start.
            per_weight: One number for each weight, in place of one for each run. `forward` and `update_memory`
                cannot use it.
            per_unit: One number for each hidden unit, on a last axis of K.
            matrix: An N × N matrix, at first `value` times the identity, for `update_weights`. It compiles if that
                only multiplies vectors by it, scales it, and adds outer products to it.
        """
        is_identifier = isinstance(name, str) and name.isidentifier()
        if not is_identifier or hasattr(self, name):
            raise RuleError(f"The memory {name!r} needs a name that is an identifier, and that no attribute has yet.")
        self._memory[name] = torch.tensor(real(f"The first value of {name}", value), dtype=torch.float64, device="cpu")
        if matrix:
            self._matrices |= {name}
        if per_weight or matrix:
            self._per_weight.add(name)
        elif per_unit:
            self._per_unit |= {name}

    def transform_input(self, example: Example) -> Tensor:
        """The input as the student is to see it. J, u, the step, the start and weight decay all belong to that.

        It has the operations of `update_weights`, and reads only memory that it alone assigns. With the memory as it
        leaves it, `measured_weights` must give the raw input the field that the student gives the transformed one.
        """
        return example.xi

    def update_weights(self, student: Tensor, example: Example) -> Tensor:
        """The student after this example. It may assign any memory but a transform's.

        Vectors have the shape [runs, N] and numbers [runs, 1]. It is elementwise, but may take `sum`, `mean` or `norm`
        over the weights with `dim=-1, keepdim=True`.
        """
        return student + example.step * example.xi

    def update_memory(self, example: Example) -> None:
        """Assign the new values of the memory that holds one number for each run."""

    def measured_weights(self, student: Tensor) -> Tensor:
        """The vector whose Q, R, S, E_g and mistakes are recorded. It assigns nothing."""
        return student

    def settle(self, mean: Tensor, variance: Tensor) -> None:
        """Assign the memory as very many inputs with these moments would leave it. Each has the shape [1, N].

        That gives a theory to a rule whose `transform_input` and `update_weights` are then fixed linear maps. pblab
        calls each layer's with the moments of the inputs that reach it, so a remedy need not pass the call on.
        """

    def suited_to(self, inputs: int) -> dict[str, Any]:
        """Parameters that `Classifier` is to set for rows of so many inputs."""
        return {}

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_memory", ()):
            return super().__getattr__(name)
        if (running := running_memory.get()) is None:
            return self._memory[name]
        self._require_running(name, running)
        return running[id(self), name]

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _METHODS:
            raise RuleError(
                f"{type(self).__name__} assigns self.{name}, but pblab calls a method of that name. Rename it."
            )
        if name not in vars(self).get("_memory", ()):
            super().__setattr__(name, value)
        elif (running := running_memory.get()) is None:
            self._memory[name] = value
        else:
            self._require_running(name, running)
            running[id(self), name] = value

    def _require_running(self, name: str, running: dict[tuple[int, str], Any]) -> None:
        if (id(self), name) in running:
            return
        line = users_line(traceback.extract_stack())
        if name in self._per_weight:
            reason = "it is per weight: only update_weights and measured_weights have it."
        else:
            reason = "its rule is no part of the one that runs. Keep that rule in an attribute."
        refusal = MemoryNotOffered(f"The memory {name} is used ({line}), but {reason}")
        refusal.name = name
        refusal.line = line
        raise refusal


class DeltaRule(Rule):
    """A rule for real labels or hidden units. Its `forward(self, J, u, T)` returns δ, and a step is (η/N) δ ξ.

    It also takes labels ±1, where its answer is the sign of its `output`. It has a `Rule`'s memory and methods. Those
    over the weights are called for each unit by itself, and a number that they assign is kept for each unit.

    Args:
        units: The number K of hidden units, up to 64. J, u and δ then have a last axis of K, which T lacks.
    """

    units: int | None = None

    def __init__(self, units: int | None = None) -> None:
        super().__init__()
        self.units = None if units is None else whole("units", units, 1, MAX_UNITS)

    def output(self, u: Tensor) -> Tensor:
        """The student's answer to these fields. It may read the memory. By default it is u, or its sum over units."""
        return u.sum(-1) if self.units else u


class Remedy(Rule):
    """The base of `pblab.Remedy`, which alone can find the wrapped rule by its name."""

    def __init__(self, rule: Rule) -> None:
        super().__init__()
        self.rule = rule

    def forward(self, J: Tensor, u: Tensor, T: Tensor, **inputs: Tensor) -> Any:
        return self.rule(J, u, T, **inputs)

    def transform_input(self, example: Example) -> Tensor:
        transformed: Tensor = self.rule.transform_input(example)
        return transformed

    def update_weights(self, student: Tensor, example: Example) -> Tensor:
        return self.rule.update_weights(student, example)

    def update_memory(self, example: Example) -> None:
        self.rule.update_memory(example)

    def measured_weights(self, student: Tensor) -> Tensor:
        return self.rule.measured_weights(student)


class FunctionRule(Rule):
    """A plain function or module as a rule. Its arguments with defaults are its parameters."""

    positional: tuple[str, ...] = POSITIONAL_INPUTS

    def __init__(self, function: Callable[..., Any], /, **values: Any) -> None:
        super().__init__()
        if isinstance(function, functools.partial) and not function.args:
            values = {**function.keywords, **values}
            function = function.func
        self.function = function
        self.values = values

    def forward(self, *inputs: torch.Tensor, **keywords: torch.Tensor) -> Any:
        return self.function(*inputs, **keywords, **self.values)


def definition(rule: Rule) -> Any:
    """The class or function that the user wrote."""
    written = rule.function if isinstance(rule, FunctionRule) else rule
    if inspect.isroutine(written) or isinstance(written, torch.jit.ScriptFunction):
        return written
    return written_class(written) if isinstance(written, torch.nn.Module) else type(written)


def forward_of(rule: Rule) -> Callable[..., Any]:
    written = rule.function if isinstance(rule, FunctionRule) else rule
    return written.forward if isinstance(written, torch.nn.Module) else written


def signature_of(function: Callable[..., Any]) -> inspect.Signature | None:
    try:
        return inspect.signature(function)
    except ValueError:  # a built-in, such as torch.exp
        return None


def layers(rule: Rule) -> list[Rule]:
    """The innermost rule, then the remedies round it."""
    if isinstance(rule, Remedy) and "rule" not in rule._modules:
        raise RuleError(f"{type(rule).__name__} wraps no rule. Begin its __init__ with super().__init__(rule).")
    return [*layers(rule.rule), rule] if isinstance(rule, Remedy) else [rule]


def definers(rule: Rule, method: str) -> list[Rule]:
    """The layers that have a method of their own by this name."""
    if method == "output":
        return [layer for layer in layers(rule) if isinstance(layer, DeltaRule)]
    inherited = (getattr(Rule, method), getattr(Remedy, method))
    return [layer for layer in layers(rule) if getattr(type(layer), method) not in inherited]


def is_shipped(layer: Rule) -> bool:
    return type(layer).__module__.startswith(("pblab.rules.", "pblab.remedies.", "pblab._rule.earlier"))


def title_of(layer: Rule, method: str = "forward") -> str:
    """For messages: "Margin.forward", or a function's name."""
    written = definition(layer)
    name = str(written.name if isinstance(written, torch.jit.ScriptFunction) else written.__name__)
    return f"{name}.{method}" if hasattr(written, method) else name


def layer_name(layer: Rule) -> str:
    """`SoftMargin` is `soft_margin`. A rule that is alone in its file has the file's name."""
    own = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", title_of(layer).removesuffix(".forward")).lower()
    return layer._provenance.name or ("anonymous" if own == "<lambda>" else own)


def qualified(rule: Rule, names: Sequence[Iterable[str]]) -> dict[str, tuple[int, str]]:
    """Keys for the names of each layer, with the layer's place. A name that two have becomes `momentum.beta`."""
    pairs = [(place, name) for place, own in enumerate(names) for name in own]
    owners = [layer_name(layer) for layer in layers(rule)]
    owners = [
        f"{name}{owners[: k + 1].count(name)}" if owners.count(name) > 1 else name for k, name in enumerate(owners)
    ]
    uses = collections.Counter(name for _, name in pairs)
    return {name if uses[name] == 1 else f"{owners[place]}.{name}": (place, name) for place, name in pairs}


def name_of(rule: Rule) -> str:
    return "+".join(map(layer_name, layers(rule)))


def formula_of(rule: Rule) -> str:
    lines = ((getattr(definition(layer), "__doc__", "") or "").strip().split("\n")[0] for layer in layers(rule))
    return "; ".join(filter(None, lines))


def source_of(rule: Rule) -> str:
    return "\n\n".join(filter(None, map(_own_source, layers(rule))))


def _own_source(layer: Rule) -> str:
    for written in (definition(layer), forward_of(layer)):  # a notebook keeps the text of functions alone
        with contextlib.suppress(OSError, TypeError):
            return layer._provenance.text or _source_text(written)
    return ""


@functools.lru_cache(64)
def _source_text(written: Any) -> str:
    """For a class, Python parses its whole file at each call."""
    return inspect.getsource(written)
