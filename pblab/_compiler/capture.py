"""Watching one call of a rule, to write it down as a scalar program or to say what stands in the way."""

import contextlib
import math
import traceback
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from pblab._compiler.axes import OVER_FEATURES, OVER_WEIGHTS, Terms, looked_up
from pblab._compiler.calling import OneDtype, RuleError, users_line
from pblab._compiler.lowering import ON_BOOLS, SPELLINGS, Term, flatten, term, trunc, truth
from pblab._compiler.matrices import Column, Flat, Matrix, Row, result_of
from pblab._compiler.program import Program, entries_of


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


MAX_NETWORK = 1000  # multiplications in layers. Compiling takes longer than in proportion, and seconds at this size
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


class Opaque(Exception):
    """The call cannot be followed, though it may be valid. The message is the obstacle."""


class Capture(OneDtype):
    """Follows the inputs through torch's functions. Whatever does not depend on them is a constant.

    The first axis holds the runs. A term is kept for each place in the storage of the first run, so that every view
    finds its own, and an update in place reaches every alias. With `over_weights` a second axis holds the weights.
    `widths` has the length of a last axis, for the inputs, the memory and the "result" that have one.

    Attributes:
        obstacle: The first thing that cannot be compiled, with its line.
        suspect: The first call that may mix elements, with its line.
    """

    def __init__(
        self, title: str, inputs: Mapping[str, torch.Tensor], over_weights: bool, widths: Mapping[str, int]
    ) -> None:
        first = next(iter(inputs.values()))
        super().__init__(first.dtype)
        self.obstacle: str | None = None
        self.suspect: str | None = None
        self._title = title
        self._runs = len(first)
        self._over_weights = over_weights
        self._widths = widths
        self._escaped = False
        self._products = 0
        self._known: dict[int, tuple[torch.Tensor, dict[int, Term]]] = {}
        self._matrices: dict[int, tuple[torch.Tensor, Matrix]] = {}
        for name, tensor in inputs.items():
            entries = np.array([Term(entry) for entry in entries_of(name, widths.get(name))])
            self._remember(tensor, Matrix(entries[0]) if self._is_matrix(tensor) else entries)

    def call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        spelled = getattr(func, "__name__", str(func))
        name = spelled.strip("_").removeprefix("special_")
        if name in _RANDOM and kwargs.get("training", True):
            raise RuleError(
                f"{self._title} draws random numbers with {spelled} ({_here()}). A run must repeat from its seed: "
                "use the mean of the random F, or Problem(noise=...) for noisy labels."
            )
        given = [tensor for tensor in _tensors([*args, *kwargs.values()]) if _address(tensor) in self._known]
        if not given or (spelled == "__bool__" and _checks_a_distribution()):
            return super().call(func, args, kwargs)
        if spelled == "__bool__":
            raise RuleError(
                f"{self._title} branches on a tensor's value ({_here()}). A rule sees many runs at once: "
                "use torch.where, and & | ~ in place of and, or, not."
            )
        expression: Terms | Matrix | None = None
        with contextlib.suppress(LookupError, TypeError, ValueError):
            expression = self._expression(func, name, args, kwargs)
        versions = [tensor._version for tensor in given]
        result = super().call(func, args, kwargs)
        written = args[0] if name == "setitem" else result
        if name in _SHAPE_ONLY or (name == "get" and not isinstance(result, torch.Tensor)):
            return result
        outputs = list(_tensors([written]))
        unchanged = versions == [tensor._version for tensor in given]
        if expression is None and unchanged and outputs and all(map(self._is_view, outputs)):
            return result
        expression = self._typed(name, expression, written)
        if expression is None:
            self.obstacle = self.obstacle or f"{name} ({_here()})"
            self._escaped |= not isinstance(written, torch.Tensor)
            if name in _MIXING:
                self.suspect = self.suspect or f"{name} ({_here()})"
        for tensor in outputs:
            self._remember(tensor, expression)
        return result

    def _expression(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Terms | Matrix:
        """Raises for a function, or a way to call it, that has no spelling."""
        if self._over_weights and self._is_for_matrices(name, args):
            return self._with_matrices(name, args, kwargs)
        if name in _COPIES:
            return self._terms(args[0])
        keywords = {"x" if key == "input" else key: value for key, value in kwargs.items() if key != "inplace"}
        if along := (OVER_WEIGHTS if self._over_weights else OVER_FEATURES).get(name):
            self._count_products(name, args)
            return np.asarray(along(*map(self._nested, args), **{k: self._nested(v) for k, v in keywords.items()}))
        if name == "getitem" and _address(args[0]) not in self._known:
            return looked_up(self._terms(args[1]), args[0].double().numpy(force=True))
        if func is torch.Tensor.where and len(args) > 1:
            args = (args[1], args[0], *args[2:])
        if name in ("max", "min") and not isinstance(args[1], torch.Tensor):  # a dimension
            raise TypeError
        if name == "setitem" and getattr(args[1], "dtype", None) != torch.bool:
            raise TypeError
        is_square_or_root = name == "pow" and isinstance(args[1], int | float) and args[1] in (2, 0.5)
        if self._over_weights and is_square_or_root:
            # A general power is not vectorised.
            name = "square" if args[1] == 2 else "sqrt"
            args = args[:1]
        spelling = SPELLINGS.get(name) or ON_BOOLS[name]
        count = len(args)

        def spell(*each: Any) -> Any:
            return spelling(*each[:count], **dict(zip(keywords, each[count:], strict=True)))

        operands = [
            np.array(v, object) if v is None or isinstance(v, str) else self._terms(v)
            for v in (*args, *keywords.values())
        ]
        return np.asarray(np.frompyfunc(spell, len(operands), 1)(*operands))

    def _is_for_matrices(self, name: str, args: Any) -> bool:
        """Columns alone, or rows alone, are just vectors to an elementwise function."""
        shapes = [each.shape for each in _tensors(args) if each.ndim == 3]
        is_elementwise = name not in (*OVER_WEIGHTS, "matmul", "bmm")
        return name == "einsum" or bool(shapes and (not is_elementwise or min(torch.broadcast_shapes(*shapes)) > 1))

    def _with_matrices(self, name: str, args: Any, kwargs: dict[str, Any]) -> Terms | Matrix:
        if kwargs:
            raise TypeError
        found = result_of(name, [self._kind_of(each) for each in args])
        return found if isinstance(found, Matrix) else np.array(found)

    def _kind_of(self, value: Any) -> Any:
        if isinstance(value, str):
            return value
        if self._is_matrix(value):
            base, matrix = self._matrices[_address(value)]
            if (value.stride(), value.storage_offset()) != (base.stride(), base.storage_offset()):
                raise TypeError
            return matrix
        entry = self._terms(value).item()
        shape = tuple(np.shape(value))
        if math.prod(shape) == 1 or shape == (self._runs, 1, 1):
            return entry
        if shape[0] != self._runs or math.prod(shape[1:]) == 1:
            raise TypeError
        return Flat(entry) if len(shape) == 2 else Column(entry) if shape[2] == 1 else Row(entry)

    def _is_matrix(self, value: Any) -> bool:
        return self._over_weights and isinstance(value, torch.Tensor) and value.ndim == 3 and min(value.shape) > 1

    def _count_products(self, name: str, args: Any) -> None:
        if name in ("linear", "matmul"):
            self._products += args[1].numel()
        if self._products > MAX_NETWORK:
            self.obstacle = self.obstacle or f"a network of more than {MAX_NETWORK:,} weights ({_here()})"
            raise TypeError

    def _typed(self, name: str, expression: Terms | Matrix | None, result: Any) -> Terms | Matrix | None:
        """The expression as torch's result holds it."""
        if isinstance(expression, Matrix):
            return expression
        if expression is None or not isinstance(result, torch.Tensor) or self._places(result) is None:
            return None
        if result.dtype == torch.bool:
            return np.asarray(np.frompyfunc(truth, 1, 1)(expression))
        if name in ON_BOOLS or result.dtype not in (self.dtype, torch.int32, torch.int64):
            return None
        if name in _COPIES and result.dtype != self.dtype:
            return np.asarray(np.frompyfunc(trunc, 1, 1)(expression))
        return expression

    def _places(self, tensor: torch.Tensor) -> Any:
        """Where in its storage the tensor has the features of the first run. None if its first axis is not the runs."""
        is_vector = tensor.ndim in (2, 3) and not self._is_matrix(tensor)
        if tensor.shape[:1] != (self._runs,) or (self._over_weights and not is_vector):
            return None
        shape = () if self._over_weights else tuple(tensor.shape[1:])
        steps = (index * stride for index, stride in zip(np.indices(shape), tensor.stride()[1:], strict=False))
        return np.asarray(sum(steps, tensor.storage_offset()))

    def _is_view(self, tensor: torch.Tensor) -> bool:
        """Whether it shows known features, run by run."""
        places = self._places(tensor) if _address(tensor) in self._known else None
        if places is None:
            return False
        base, terms = self._known[_address(tensor)]
        if self._over_weights and tensor.numel() < base.numel():
            return False
        return (
            tensor.stride()[:1] == base.stride()[:1] and tensor.dtype == base.dtype and terms.keys() >= set(places.flat)
        )

    def _remember(self, tensor: torch.Tensor, expression: Terms | Matrix | None) -> None:
        if not self._is_view(tensor):
            self._known[_address(tensor)] = (tensor, {})
        self._matrices.pop(_address(tensor), None)
        if isinstance(expression, Matrix):
            self._matrices[_address(tensor)] = (tensor, expression)
            return
        places = self._places(tensor)
        if places is not None:
            terms: Any = np.array(Term(_UNKNOWN)) if expression is None else expression
            terms = terms.reshape(places.shape) if terms.size == places.size else np.broadcast_to(terms, places.shape)
            self._known[_address(tensor)][1].update(zip(places.flat, terms.flat, strict=True))

    def _nested(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._nested(item) for item in value]
        return self._terms(value) if isinstance(value, torch.Tensor) else value

    def _terms(self, value: Any) -> Terms:
        if not isinstance(value, torch.Tensor):
            return np.array(term(value))
        if _address(value) in self._known:
            if not self._is_view(value):
                return np.array(Term(_UNKNOWN))
            return np.asarray(np.frompyfunc(self._known[_address(value)][1].get, 1, 1)(self._places(value)))
        if self._places(value) is not None or self._over_weights:
            first = value.flatten()[0] if self._over_weights else value[0]
            if not (value == first).all():
                raise TypeError
            value = first
        return np.asarray(np.frompyfunc(term, 1, 1)(value.detach().double().numpy()))

    def program(self, result: Any, assigned: Mapping[str, Any]) -> Program | None:
        """The program that ends in this result and this memory, or None and an obstacle.

        A result with a last axis is assigned to the entries of F.
        """
        try:
            new: dict[str, Term] = {}
            for name, value in assigned.items():
                new |= self._entries(name, value, self._widths.get(name))
            returned = self._entries("F", result, self._widths.get("result"))
            program = flatten(next(iter(returned.values())), new | returned if "result" in self._widths else new)
        except (LookupError, TypeError, ValueError):
            self.obstacle = self.obstacle or "a result that torch did not compute from the inputs"
            return None
        return None if self._escaped or program.reads(_UNKNOWN) else program

    def _entries(self, name: str, value: Any, width: int | None) -> dict[str, Term]:
        if self._is_matrix(value):
            return {name: self._kind_of(value).assigned_to(name)}
        names = entries_of(name, width)
        return dict(zip(names, np.broadcast_to(self._terms(value).ravel(), len(names)), strict=True))


def _address(tensor: torch.Tensor) -> int:
    try:
        return tensor.untyped_storage().data_ptr()
    except (NotImplementedError, RuntimeError):  # torch.func's wrappers have no storage
        raise Opaque(f"a transform of torch.func, or a tensor without storage ({_here()})") from None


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
