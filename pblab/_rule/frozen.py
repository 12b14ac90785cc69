"""Copies of a rule that nothing outside can change.

`copy.deepcopy` shares functions and classes, and so their globals, closures, defaults and class attributes. A frozen
copy has its own of each, for all code that is not an installed library's. cloudpickle sends such a copy by value.
"""

import abc
import builtins
import contextlib
import contextvars
import copy
import dis
import functools
import io
import pickle
import sys
import sysconfig
import threading
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch.nn.utils import parametrize

from pblab._compiler.calling import RuleError

Value = TypeVar("Value")

_PLAIN = frozenset((type(None), bool, int, float, complex, str, bytes, tuple, list, dict, set, frozenset))
_SHARED = (types.CodeType, types.BuiltinFunctionType, types.MappingProxyType, torch.dtype)
# These stand for something outside the rule, which a copy is to use too. They hold none of its values.
_OUTSIDE = (io.IOBase, type(threading.Lock()), type(threading.RLock()), contextvars.ContextVar)
_BY_COMPUTED_NAME = frozenset(("globals", "eval", "exec"))
_DESCRIPTORS = (staticmethod, classmethod)
_FUNCTION_STATE = ("__defaults__", "__kwdefaults__", "__dict__", "__doc__", "__module__", "__qualname__")


class Uncopyable(RuleError):
    """A part of a rule cannot be copied, and sharing it could change the caller's rule or the run."""


def frozen(value: Value) -> Value:
    """A deep copy with its own copy of the user's code, and of all that this code reads."""
    return _Copier(with_code=True).copy(value)


def copied(value: Value) -> Value:
    """A deep copy of the same class. Unlike `copy.deepcopy` it takes any tensor."""
    return _Copier(with_code=False).copy(value)


def is_library(value: Any) -> bool:
    """Whether a module, class or function is installed, so that every process can import it by name."""
    if isinstance(value, types.ModuleType):
        name = value.__name__.partition(".")[0]
        return (name == "torch" or sys.modules.get(value.__name__) is value) and _is_installed(sys.modules[name])
    if is_parametrized(value):
        return False
    if isinstance(value, type) and value.__flags__ & 256:  # immutable, as a class written in C is
        return True
    module = sys.modules.get(str(value.__module__).partition(".")[0])
    is_closure = isinstance(value, types.FunctionType) and "<locals>" in value.__qualname__
    return module is not None and _is_installed(module) and not is_closure


def is_parametrized(cls: Any) -> bool:
    """Whether it is a class that `register_parametrization` has made for one module alone."""
    return isinstance(cls, type) and cls.__module__ == parametrize.__name__ and cls.__name__.startswith("Parametrized")


def written_class(module: torch.nn.Module) -> type:
    return type(module).__bases__[0] if is_parametrized(type(module)) else type(module)


@functools.lru_cache(256)
def _is_installed(module: types.ModuleType) -> bool:
    place = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), None)
    if module.__name__ in ("__main__", "__mp_main__") or place is None:
        return module.__name__ in sys.stdlib_module_names - {"__main__"}
    installed = not {"site-packages", "dist-packages"}.isdisjoint(Path(place).parts)
    return installed or module.__name__ == "pblab" or Path(place).is_relative_to(sysconfig.get_path("stdlib"))


def _all_code(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _all_code(constant)


@functools.lru_cache(1024)
def _global_names(code: types.CodeType) -> frozenset[str]:
    steps = (step for part in _all_code(code) for step in dis.get_instructions(part))
    return frozenset(step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))


def surroundings(function: types.FunctionType) -> tuple[dict[str, Any], dict[int, Any]]:
    """The globals that a function reads, and the contents of its closure by their place."""
    names = _global_names(function.__code__) & function.__globals__.keys()
    cells = {}
    for place, cell in enumerate(function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # not assigned yet
            cells[place] = cell.cell_contents
    return {name: function.__globals__[name] for name in sorted(names)}, cells


def class_members(cls: type) -> dict[str, Any]:
    return {name: value for name, value in vars(cls).items() if name not in ("__dict__", "__weakref__", "_abc_impl")}


class _Same:
    """Stands for its value, uncopied."""

    def __init__(self, value: Any) -> None:
        self.value = value


class _Copier(pickle.Pickler):
    """Pickle walks the objects. Whatever is shared or was copied directly passes by its place in a list."""

    def __init__(self, with_code: bool) -> None:
        self._file = io.BytesIO()
        self._with_code = with_code
        super().__init__(self._file, pickle.HIGHEST_PROTOCOL)
        self._direct: dict[int, tuple[Any, Any]] = {}  # by id, each original with what stands for it
        self._modules: list[tuple[types.ModuleType, types.ModuleType, set[str]]] = []
        self._names: set[str] = set()  # that the copied code mentions

    def copy(self, value: Value) -> Value:
        self.dump(value)
        batches = 0
        # A module of the user's keeps the attributes that some copied code may ask it for.
        while missing := [
            (old, new, done) for old, new, done in self._modules if self._names & vars(old).keys() - done
        ]:
            for old, new, done in missing:
                names = self._names & vars(old).keys() - done
                done |= names
                self.dump((_Same(new), {name: vars(old)[name] for name in sorted(names)}))
                batches += 1
        reader = _Reader(io.BytesIO(self._file.getvalue()))
        reader.direct = self._direct
        result: Value = reader.load()
        for _ in range(batches):
            module, attributes = reader.load()
            vars(module).update(attributes)
        return result

    def persistent_id(self, value: Any) -> int | None:
        if type(value) in _PLAIN:
            return None
        if id(value) not in self._direct:
            if (same := self._copy_directly(value)) is None:
                return None
            self._direct[id(value)] = (value, same.value)
        return id(value)

    def _copy_directly(self, value: Any) -> _Same | None:
        """None for what pickle is to take apart."""
        if isinstance(value, _Same):
            return value
        if isinstance(value, torch.Tensor) and not torch.nn.parameter.is_lazy(value):
            clone = value.detach().clone()
            is_parameter = isinstance(value, torch.nn.Parameter)
            return _Same(torch.nn.Parameter(clone, value.requires_grad) if is_parameter else clone)
        if isinstance(value, types.ModuleType | type | types.FunctionType):
            return self._copy_code(value)
        if isinstance(value, _SHARED + _OUTSIDE) or type(value) is object:
            return _Same(value)
        if isinstance(value, (*_DESCRIPTORS, property, types.MethodType)) or is_parametrized(type(value)):
            return None
        if isinstance(value, torch.jit.ScriptModule):
            return _Same(copy.deepcopy(value))
        is_module = isinstance(value, torch.nn.Module)
        try:
            by_name = isinstance(value.__reduce_ex__(4), str)
        except Exception as error:
            if callable(value) and is_library(type(value)) and not is_module:  # compiled code, as of torch.jit.script
                return _Same(value)
            raise _uncopyable(value, f"{type(error).__name__}: {error}") from error
        if by_name and is_module:
            raise _uncopyable(value, "it is pickled by its name")
        return _Same(value) if by_name else None

    def _copy_code(self, value: Any) -> _Same | None:
        if is_library(value):
            return _Same(value)
        if not self._with_code:
            return None if is_parametrized(value) or _encloses_module(value, set()) else _Same(value)
        if isinstance(value, types.ModuleType):
            self._modules.append((value, types.ModuleType(f"frozen {value.__name__}"), set()))
            return _Same(self._modules[-1][1])
        ordinary = type(value) in (type, abc.ABCMeta) and "__slots__" not in vars(value)
        return None if ordinary or isinstance(value, types.FunctionType) else _Same(value)

    def _shared_blank(self, original: Any, blank: Any) -> Any:
        """Functions that shared their globals or a cell go on sharing the copy."""
        return self._direct.setdefault(-id(original), (original, blank))[1]

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.FunctionType):
            for code in _all_code(value.__code__):
                self._names |= {*code.co_names, *(text for text in code.co_consts if isinstance(text, str))}
            scope = value.__globals__
            read, contents = surroundings(value)
            if self._with_code and not _is_librarys(scope):
                _require_plain_names(value)
                # Compiled code that imports something looks for the builtins among its caller's globals.
                scope = self._shared_blank(scope, {"__name__": scope.get("__name__"), "__builtins__": vars(builtins)})
            else:
                read = {}
            cells = tuple(self._shared_blank(cell, types.CellType()) for cell in value.__closure__ or ())
            blank = (value.__code__, _Same(scope), value.__name__, None, _Same(cells))
            state = ({name: getattr(value, name) for name in _FUNCTION_STATE}, read, contents)
            return types.FunctionType, blank, state, None, None, _fill_function
        if isinstance(value, type):
            members = class_members(value)
            if is_parametrized(value):
                members.pop("__getstate__", None)  # it only refuses, and the copy may have to go to a worker
            special = {name: item for name, item in members.items() if name[:2] == "__" and not callable(item)}
            others = {name: item for name, item in members.items() if name not in special}
            return type(value), (value.__name__, value.__bases__, _Same(special)), others, None, None, _fill_class
        if is_parametrized(type(value)):
            return object.__new__, (type(value),), vars(value)
        if isinstance(value, _DESCRIPTORS):
            return type(value), (value.__func__,)
        if isinstance(value, property):
            return property, (value.fget, value.fset, value.fdel)
        if isinstance(value, types.MethodType):
            return types.MethodType, (value.__func__, value.__self__)
        return NotImplemented


def _require_plain_names(function: types.FunctionType) -> None:
    if found := _BY_COMPUTED_NAME & _global_names(function.__code__) - function.__globals__.keys():
        raise Uncopyable(
            f"{function.__name__} calls {min(found)}, so pblab cannot tell which globals to copy for the run. "
            "Write their names out, or make them parameters."
        )


def _uncopyable(value: Any, reason: str) -> Uncopyable:
    return Uncopyable(
        f"The rule holds a {type(value).__name__}, which cannot be copied ({reason:.200}). pblab works on a copy of "
        "a rule: take that out of it, or make it picklable."
    )


def _encloses_module(value: Any, seen: set[int]) -> bool:
    """Such a closure, as `lambda x: self.gain * x` is, must follow the module's copy."""
    if not isinstance(value, types.FunctionType) or id(value) in seen:
        return False
    seen.add(id(value))
    cells = surroundings(value)[1].values()
    return any(isinstance(item, torch.nn.Module) or _encloses_module(item, seen) for item in cells)


def _is_librarys(scope: dict[str, Any]) -> bool:
    """Of a function's globals."""
    module = sys.modules.get(scope.get("__name__", ""))
    return module is not None and vars(module) is scope and is_library(module)


class _Reader(pickle.Unpickler):
    direct: dict[int, tuple[Any, Any]]

    def persistent_load(self, place: int) -> Any:
        return self.direct[place][1]


def _fill_function(function: types.FunctionType, state: Any) -> None:
    attributes, scope, cells = state
    for name, value in attributes.items():
        setattr(function, name, value)
    function.__globals__.update(scope)
    for place, value in cells.items():
        (function.__closure__ or ())[place].cell_contents = value


def _fill_class(cls: type, members: dict[str, Any]) -> None:
    for name, value in members.items():
        setattr(cls, name, value)
