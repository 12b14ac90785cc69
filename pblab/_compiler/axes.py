"""torch's functions along an axis: a small network's features, or the weights.

The features of one run are a NumPy array of terms, so a layer becomes scalar steps. The weights are one term that
stands for each of them, and the operator "sum" adds over them.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pblab._compiler.lowering import SPELLINGS, Term, term, where

Terms = NDArray[np.object_]
_LONGEST_TABLE = 256  # each entry is a step of the program


def _axis(dim: Any) -> int:
    """Among a run's features, which lack the axis of the runs."""
    if not isinstance(dim, int) or dim == 0:
        raise TypeError
    return dim - 1 if dim > 0 else dim


def _linear(x: Terms, weight: Terms, bias: Terms | None = None) -> Any:
    return x @ weight.T if bias is None else x @ weight.T + bias


def _sum(x: Terms, dim: Any, keepdim: bool = False) -> Any:
    return x.sum(_axis(dim), keepdims=keepdim)


def _folded(spelling: Callable[[Term, Term], Term]) -> Callable[..., Any]:
    return lambda x, dim, keepdim=False: np.frompyfunc(spelling, 2, 1).reduce(x, _axis(dim), keepdims=keepdim)


def looked_up(index: Terms, table: NDArray[Any]) -> Terms:
    """table[index], for a vector of constants."""
    if table.ndim != 1 or table.size > _LONGEST_TABLE or index.ndim:
        raise TypeError
    places = range(table.size - 1)
    chosen = functools.reduce(
        lambda rest, k: where(Term("eq", index.item(), k), table[k], rest), places, term(table[-1])
    )
    return np.array(chosen)


OVER_FEATURES: dict[str, Callable[..., Any]] = {
    "stack": lambda tensors, dim=0: np.stack(tensors, _axis(dim)),
    **dict.fromkeys(("cat", "concat"), lambda tensors, dim=0: np.concatenate(tensors, _axis(dim))),
    "linear": _linear,
    "matmul": lambda x, other: x @ other,
    "sum": _sum,
    "prod": _folded(SPELLINGS["mul"]),
    "amax": _folded(SPELLINGS["maximum"]),
    "amin": _folded(SPELLINGS["minimum"]),
    "mean": lambda x, dim, keepdim=False: _sum(x, dim, keepdim) / x.shape[_axis(dim)],
}


def _total(x: Terms, dim: Any, keepdim: bool = False) -> Term:
    if dim not in (-1, 1) or not keepdim:
        raise TypeError
    return Term("sum", x.item())


def _norm(x: Terms, p: Any = 2, dim: Any = None, keepdim: bool = False, **others: Any) -> Term:
    order = others.pop("ord", p)
    value = x.item()
    if order not in (1, 2, "fro", None) or any(other is not None for other in others.values()):
        raise TypeError
    total = _total(np.array(Term("abs", value) if order == 1 else value * value), dim, keepdim)
    return total if order == 1 else Term("sqrt", total)


OVER_WEIGHTS: dict[str, Callable[..., Any]] = {
    "sum": _total,
    "mean": lambda x, dim, keepdim=False: _total(x, dim, keepdim) / Term("sum", 1),
    "norm": _norm,
    "linalg_norm": _norm,
    "linalg_vector_norm": _norm,
}
