"""Watching one call of a rule, to write it down as a scalar program or to say what stands in the way."""

import traceback
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from pblab._compiler.calling import OneDtype, RuleError, users_line
from pblab._compiler.lowering import ON_BOOLS, SPELLINGS, Term, term, trunc, truth
from pblab._compiler.program import Program, Step


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_UNKNOWN = "unknown"  # stands for a tensor that has no spelling, which matters only if the result depends on it
_COPIES = _words(
    "float double half bfloat16 bool int long to type type_as clone detach contiguous positive pos expand_as "
    "as_tensor cpu"
)
_SHAPE_ONLY = _words(
    "size dim ndimension numel len is_floating_point repr format zeros_like ones_like full_like empty_like "
    "new_zeros new_ones new_full new_tensor"
)
_RANDOM = _words(
    "rand rand_like randn randn_like randint randint_like randperm bernoulli normal uniform random poisson "
    "multinomial exponential dropout"
)
_MIXING = _words(
    "mean sum prod std var norm vector_norm median max min amax amin cumsum sort argsort softmax roll flip dot "
    "getitem any all"
)


class Capture(OneDtype):
    """Follows the inputs through torch's functions. Whatever does not depend on them is a constant.

    Tensors are known by their storage, so that an update in place reaches every alias.

    Attributes:
        obstacle: The first thing that cannot be compiled, with its line.
        suspect: The first call that may mix elements, with its line.
    """

    def __init__(self, title: str, inputs: Mapping[str, torch.Tensor]) -> None:
        first = next(iter(inputs.values()))
        super().__init__(first.dtype)
        self.obstacle: str | None = None
        self.suspect: str | None = None
        self._title, self._shape, self._escaped = title, first.shape, False
        self._known = {_address(tensor): (tensor, Term(name)) for name, tensor in inputs.items()}

    def call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        spelled = getattr(func, "__name__", str(func))
        name = spelled.strip("_").removeprefix("special_")
        if name in _RANDOM and kwargs.get("training", True):
            raise RuleError(
                f"{self._title} draws random numbers with {spelled} ({_here()}). A run must repeat from its seed: "
                "use the mean of the random F, or Problem(noise=...) for noisy labels."
            )
        if not any(_address(tensor) in self._known for tensor in _tensors([*args, *kwargs.values()])):
            return super().call(func, args, kwargs)
        if spelled == "__bool__" and _checks_a_distribution():
            return super().call(func, args, kwargs)
        if spelled == "__bool__":
            raise RuleError(
                f"{self._title} branches on a tensor's value ({_here()}). A rule sees many runs at once: "
                "use torch.where, and & | ~ in place of and, or, not."
            )
        try:
            expression = self._expression(func, name, args, kwargs)
        except (LookupError, TypeError):
            expression = None
        result = super().call(func, args, kwargs)
        written = args[0] if name == "setitem" else result
        if name in _SHAPE_ONLY or (name == "get" and not isinstance(result, torch.Tensor)):
            return result
        expression = self._typed(name, expression, written)
        if expression is None:
            self.obstacle = self.obstacle or f"{name} ({_here()})"
            self._escaped |= not isinstance(written, torch.Tensor)
            if name in _MIXING:
                self.suspect = self.suspect or f"{name} ({_here()})"
        for tensor in _tensors([written]):
            self._known[_address(tensor)] = (tensor, expression or Term(_UNKNOWN))
        return result

    def _expression(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Term:
        """Raises LookupError or TypeError for a function, or a way to call it, that has no spelling."""
        if name in _COPIES:
            return self._term(args[0])
        keywords = {"x" if key == "input" else key: value for key, value in kwargs.items() if key != "inplace"}
        if func is torch.Tensor.where and len(args) > 1:
            args = (args[1], args[0], *args[2:])
        if name in ("max", "min") and not isinstance(args[1], torch.Tensor):  # a dimension
            raise TypeError
        if name == "setitem" and getattr(args[1], "dtype", None) != torch.bool:
            raise TypeError
        spelling = SPELLINGS.get(name) or ON_BOOLS[name]
        expression: Term = spelling(*map(self._operand, args), **{k: self._operand(v) for k, v in keywords.items()})
        return expression

    def _typed(self, name: str, expression: Term | None, result: Any) -> Term | None:
        """The expression as torch's result holds it."""
        if expression is None or not isinstance(result, torch.Tensor) or result.shape != self._shape:
            return None
        if result.dtype == torch.bool:
            return truth(expression)
        if name in ON_BOOLS or result.dtype not in (self.dtype, torch.int32, torch.int64):
            return None
        return trunc(expression) if name in _COPIES and result.dtype != self.dtype else expression

    def _operand(self, value: Any) -> Any:
        return value if value is None or isinstance(value, str) else self._term(value)

    def _term(self, value: Any) -> Term:
        if not isinstance(value, torch.Tensor):
            return term(value)
        if _address(value) in self._known:
            return self._known[_address(value)][1]
        if value.numel() > 1 and (value.shape != self._shape or value.min() != value.max()):
            raise TypeError
        return term(value.flatten()[0].item())

    def program(self, result: Any) -> Program | None:
        """The program that ends in this result, or None and an obstacle."""
        try:
            program = _flatten(self._term(result))
        except TypeError:
            self.obstacle = self.obstacle or "a result that torch did not compute from the inputs"
            return None
        return None if self._escaped or program.reads(_UNKNOWN) else program


def _flatten(last: Term) -> Program:
    steps: list[Step] = []
    constants: list[float] = []
    names: dict[Term, str] = {}
    pending = [last]
    while pending:  # no recursion: an unrolled loop may be thousands of steps deep
        node = pending[-1]
        if missing := [operand for operand in node.operands if operand not in names]:
            pending.append(missing[0])
            continue
        pending.pop()
        if node.operator == "constant":
            names[node] = f"c{len(constants)}"
            constants.append(node.value)
        elif node.operands:
            names[node] = f"v{len(steps)}"
            steps.append(Step(names[node], node.operator, tuple(names[operand] for operand in node.operands)))
        else:
            names[node] = node.operator
    return Program(tuple(steps), tuple(constants), names[last])


def _address(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _tensors(values: Any) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)


def _here() -> str | None:
    return users_line(traceback.extract_stack())


def _checks_a_distribution() -> bool:
    """torch.distributions branches on its arguments only to refuse bad ones."""
    return any(frame.name == "_validate_sample" for frame in traceback.extract_stack(limit=6))
