"""A rule's methods as native functions.

A loop calls them through their addresses. So a new rule compiles only itself, and what is checked against the module
is the very code that runs.
"""

import ctypes
import functools
import math
import weakref
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from numba import types

from pblab._compiler.for_numba import (
    MEASURED_FIELD,
    MEASURED_INPUT,
    SLOTS,
    WITH_VECTORS,
    Symbols,
    interval_source,
    sources,
)
from pblab._core.support import Unsupported
from pblab._core.validation import Floats
from pblab._engines.base import is_same, program_of, require_same
from pblab._engines.batch import aligned, padded_width
from pblab._engines.cpu.cache import cached, compiled, digest
from pblab._engines.cpu.erf import erf
from pblab._engines.cpu.matrices import (
    add_outer,
    catch_up_one,
    first_matrix,
    matrix_rows,
    memory_rows,
    memory_views,
    multiply,
)
from pblab._engines.cpu.vectors import accumulate, prefer_wide_vectors
from pblab._rule import probes
from pblab._rule.contract import all_probes, outputs, probes_for
from pblab._rule.setup import LearningSetup
from pblab._rule.validated import ValidatedRule

_checked: weakref.WeakKeyDictionary[ValidatedRule, dict[str, Any]] = weakref.WeakKeyDictionary()
_intervals_hold: weakref.WeakKeyDictionary[ValidatedRule, bool] = weakref.WeakKeyDictionary()
_GIVE_THE_FIELD = (MEASURED_FIELD, MEASURED_INPUT)
_PROBE_N = 1000
_PROBE_DOUBTS = (1e-6, 1e-3, 0.03, 0.3, 2.0)  # over J


def rule_sources(rule: ValidatedRule) -> dict[str, str]:
    program_of(rule)
    return sources(rule.programs, _symbols(rule))


def _symbols(rule: ValidatedRule) -> Symbols:
    kinds = (rule.numbers, rule.own_vectors, rule.shared_vectors, rule.shared_numbers)
    numbers, vectors, shared, shared_numbers = ([memory.symbol for memory in kind] for kind in kinds)
    return Symbols(numbers, vectors, shared, shared_numbers, rule.width, [memory.symbol for memory in rule.matrices])


def first_values(rule: ValidatedRule) -> Floats:
    """A run's `values` before its first example."""
    constants = (value for program in rule.programs.values() for value in program.constants)
    slots = (1.0 if name in ("shrink", "scale") else 0.0 for name in SLOTS)
    return np.array([*slots, *(memory.initial for memory in rule.numbers), *constants])


def native_rule(rule: ValidatedRule) -> dict[str, Any]:
    """Each compiled method, once it has given the module's values on the probes."""
    if numba.config.DISABLE_JIT:
        raise Unsupported("the variable NUMBA_DISABLE_JIT switches the compiler off")
    if rule not in _checked:
        functions = {}
        for method, source in rule_sources(rule).items():
            functions[method] = _function(rule, method, source)
            inputs = _probes(rule, method)
            found = native_outputs(rule, method, functions[method], inputs)
            for name, expected in _expected(rule, method, inputs).items():
                require_same(rule, found[name], expected)
        _checked[rule] = functions
    return _checked[rule]


def native_target(setup: LearningSetup) -> tuple[int, Floats]:
    """Its address, or 0 for the sum of the fields, and its first values with a row for each teacher."""
    if not setup.target:
        return 0, np.zeros((setup.M, len(SLOTS)))
    return native_rule(setup.target)["forward"].address, np.tile(first_values(setup.target), (setup.M, 1))


def _probes(rule: ValidatedRule, method: str) -> dict[str, Floats]:
    if method == "forward":
        return all_probes(rule)
    return probes_for(rule, "measured_weights" if method in _GIVE_THE_FIELD else method)


def _expected(rule: ValidatedRule, method: str, inputs: dict[str, Floats]) -> dict[str, Floats]:
    if method == "forward" and "output" in rule.methods:
        return outputs(rule, method, inputs) | outputs(rule, "output", inputs)
    if method not in _GIVE_THE_FIELD:
        return outputs(rule, method, inputs)
    measured = outputs(rule, "measured_weights", inputs)["student"]
    return {"field": (measured * inputs["xi"]).sum(1)}


def interval_address(rule: ValidatedRule) -> int:
    """Of the compiled `interval_source`, or 0 if there is none that gives the module's values.

    An `update_memory` would need the field itself.
    """
    source = None if rule.memory or len(rule.programs) > 1 else interval_source(program_of(rule))
    if not source:
        return 0
    function = _function(rule, "on_interval", source)
    if rule not in _intervals_hold:
        _intervals_hold[rule] = _holds_on_intervals(rule, function)
    return function.address if _intervals_hold[rule] else 0


def _holds_on_intervals(rule: ValidatedRule, function: Any) -> bool:
    """Whatever it says of an interval round a probe's field, the module must give throughout."""
    inputs = probes.all_inputs()
    count = inputs["u"].size
    seen = np.rint(inputs["t"] * _PROBE_N)
    inputs["t"] = seen / _PROBE_N
    doubt = np.resize(_PROBE_DOUBTS, count) * inputs["J"]
    values = np.tile(first_values(rule), (count, 1))
    for name, column in (inputs | {"N": _PROBE_N}).items():
        values[:, SLOTS.index(name)] = column
    said = np.zeros(count)
    for k, row in enumerate(values):
        field, label = (pointer_of(inputs[name][k:]) for name in ("u", "T"))
        if not function.ctypes(pointer_of(row), field, label, doubt[k], int(seen[k]), 1):
            said[k] = row[SLOTS.index("F")]
    certain = ~np.isnan(said)
    within = (inputs | {"u": inputs["u"] + share * doubt} for share in (-1, -0.3, 0, 0.6, 1))
    return all(is_same(rule, said[certain], rule.on_arrays(fields)[certain]) for fields in within)


def _function(rule: ValidatedRule, method: str, source: str) -> Any:
    real = str(rule.dtype).removeprefix("torch.")
    return cached(real + source, functools.partial(_compile, method, source, real))


def _compile(method: str, source: str, real: str, folder: Path | None) -> Any:
    file = folder / "rule.py" if folder else Path("<rule>")
    over_weights = method in WITH_VECTORS
    if over_weights:
        source = source.replace(":\n", ":\n    prefer_wide_vectors()\n", 1)
    if folder and not file.exists():
        file.write_text(source)
    namespace: dict[str, Any] = {"__name__": __name__, "math": math, "np": np, "real": getattr(np, real)}
    namespace |= {"accumulate": accumulate, "prefer_wide_vectors": prefer_wide_vectors}
    namespace |= {each.__name__: each for each in (add_outer, erf, matrix_rows, multiply)}
    exec(compile(source, str(file), "exec"), namespace)
    function = namespace["rule" if method == "forward" else method]
    function.__qualname__ = f"rule_{digest(real + source)}"  # its symbol must differ from every other rule's
    vectors = (*[types.CPointer(getattr(types, real))] * 4, types.int64, types.int64) if over_weights else ()
    doubles = types.CPointer(types.float64)
    examples = (doubles, doubles, types.float64, types.int64, types.int64) if method == "on_interval" else ()
    signature = types.float64(doubles, *vectors, *examples)
    fused_products = {"contract"} if over_weights else False  # a pass over the weights is bound by its arithmetic
    return numba.cfunc(signature, cache=bool(folder), error_model="numpy", fastmath=fused_products)(function)


def native_outputs(rule: ValidatedRule, method: str, function: Any, inputs: dict[str, Floats]) -> dict[str, Floats]:
    """What `contract.outputs` gives, and the memory that was not assigned."""
    names = (*SLOTS, *(memory.symbol for memory in rule.numbers))
    count = len(inputs["T"])
    wide = rule.wide_names(method)
    values = np.tile(first_values(rule), (count, rule.width or 1, 1))
    for name in inputs.keys() & names:
        values[..., names.index(name)] = inputs[name].reshape(count, -1)
    found = {
        name: values[..., k] if name in wide else values[:, 0, k].reshape(inputs["T"].shape)
        for k, name in enumerate(names)
    }
    if method not in WITH_VECTORS:
        returned_numbers = np.array([function.ctypes(pointer_of(row)) for row in values])
        return found if "result" in wide else found | {"output" if method == "output" else "F": returned_numbers}
    N = inputs["xi"].shape[1]
    plain = ("student", "xi", *_symbols(rule).shared)
    real = np.float32 if rule.dtype == torch.float32 else np.float64
    vectors = aligned((count, len(plain) + memory_rows(rule, N), padded_width(N)), real)
    views = {name: vectors[:, k, :N] for k, name in enumerate(plain)} | memory_views(rule, vectors[:, len(plain) :], N)
    for name, view in views.items():
        view[...] = inputs[name]
    results = []
    for row, own in zip(values, vectors, strict=True):
        arrays = (row, own[0], own[1], own[len(plain) :], own[2:])
        results.append(function.ctypes(*map(pointer_of, arrays), N, padded_width(N)))
        if rule.matrices:
            arguments = (own[len(plain) :], first_matrix(rule), N)
            compiled(catch_up_one, arguments)(*arguments)
    found |= views
    returned = {
        "transform_input": {"xi": found["student"]},
        "measured_weights": {"student": found["xi"]},
        MEASURED_FIELD: {"field": np.array(results)},
        MEASURED_INPUT: {"field": (found["student"] * inputs["student"]).sum(1)},
    }
    return found | returned.get(method, {})


def pointer_of(array: Any) -> Any:
    return array.ctypes.data_as(ctypes.POINTER(ctypes.c_double if array.itemsize == 8 else ctypes.c_float))
