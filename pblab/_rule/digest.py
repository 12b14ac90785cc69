"""A digest of what a value holds and of what its code does, the same in every process of one version of Python.

Comments, docstrings, line numbers, file names and dtypes do not count.
"""

import collections
import hashlib
import types
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from pblab._core.validation import as_array
from pblab._rule.frozen import class_members, is_library, is_parametrized, surroundings, written_class
from pblab._rule.rule import Provenance


def digest(value: Any, ignoring: Iterable[Any] = ()) -> str:
    known = {id(item): (item, "") for item in ignoring}

    def text(item: Any) -> str:
        if isinstance(item, bool | int | float) and abs(item) < 2**53:
            return repr(float(item))
        if item is None or isinstance(item, str | bytes | int | float | complex):
            return repr(item)
        array = as_array(item) if isinstance(item, torch.Tensor | np.ndarray | np.generic) else None
        if array is not None and array.dtype.kind in "biuf":
            numbers = array.astype(np.float64)
            return (
                f"{array.shape}{hashlib.sha256(numbers.tobytes()).hexdigest()}" if array.ndim else text(numbers.item())
            )
        if id(item) not in known:
            known[id(item)] = (item, "")  # for a cycle
            parts = [text(part) for part in _parts(item)]
            joined = ",".join(sorted(parts) if isinstance(item, set | frozenset | dict) else parts)
            known[id(item)] = (item, hashlib.sha256(joined.encode(errors="replace")).hexdigest())
        return known[id(item)][1]

    return text([value])


def _parts(item: Any) -> Iterable[Any]:
    if isinstance(item, list | tuple | set | frozenset):
        return item
    if _are_hooks(item):
        return [list(item.values())]
    if isinstance(item, dict):
        return list(item.items())
    if isinstance(item, Provenance):
        return ()
    if isinstance(item, types.CodeType):
        return item.co_code, item.co_names, item.co_consts
    if isinstance(item, types.ModuleType | type | types.FunctionType):
        return [item.__name__] if is_library(item) else _code_parts(item)
    if isinstance(item, staticmethod | classmethod | types.MethodType):
        return item.__func__, getattr(item, "__self__", None)
    if isinstance(item, property):
        return [item.fget]
    if isinstance(item, torch.jit.ScriptFunction | torch.jit.ScriptModule):
        return item.code, dict(item.state_dict()) if isinstance(item, torch.nn.Module) else None
    if is_parametrized(type(item)):
        return written_class(item), vars(item)
    if hasattr(item, "__wrapped__"):
        return [item.__wrapped__]
    try:
        reduced = item.__reduce_ex__(2)
    except Exception:  # a lock or an open file
        return [type(item).__name__]
    return [reduced] if isinstance(reduced, str) else [*reduced[:3], *(list(rest or ()) for rest in reduced[3:5])]


def _are_hooks(item: Any) -> bool:
    """torch keeps them under numbers that count all hooks of the process."""
    if not isinstance(item, collections.OrderedDict) or not item:
        return False
    return all(isinstance(key, int) and callable(hook) for key, hook in item.items())


def _code_parts(item: Any) -> Iterable[Any]:
    if isinstance(item, types.FunctionType):
        code = item.__code__
        constants = [None if value == item.__doc__ else value for value in code.co_consts[:1]] + [*code.co_consts[1:]]
        return code.co_code, code.co_names, constants, item.__defaults__, item.__kwdefaults__, *surroundings(item)
    members = class_members(item) if isinstance(item, type) else vars(item)
    own = {name: value for name, value in members.items() if name[:2] != "__" or name == "__call__"}
    return getattr(item, "__bases__", ()), own
