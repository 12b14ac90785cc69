"""A rule as a native function.

A loop calls it through its address. So a new rule compiles only itself, and what is checked against the module is the
very code that runs.
"""

import ctypes
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from numba import types

from pblab._compiler.program import Program
from pblab._engines.base import program_of, require_same
from pblab._engines.cpu.cache import cached, digest
from pblab._rule import probes
from pblab._rule.contract import ValidatedRule
from pblab._rule.rule import INPUTS


def rule_source(program: Program, dtype: torch.dtype) -> str:
    """The rule as Python for Numba. A loop fills `values` with the inputs, and the constants follow them."""
    names = [*INPUTS, *(f"c{k}" for k in range(len(program.constants)))]
    read = {program.result, *(operand for step in program.steps for operand in step.operands)}
    loads = [f"{name} = real(values[{place}])" for place, name in enumerate(names) if name in read]
    body = "\n    ".join([*loads, *program.lines("numba"), f"return {program.result}"])
    real = str(dtype).replace("torch", "np")
    return f"import math\n\nimport numpy as np\n\nreal = {real}\n\n\ndef rule(values):\n    {body}\n"


def native_rule(rule: ValidatedRule) -> Any:
    """The compiled rule, once it has given the module's values on the probes."""
    program = program_of(rule)
    source = rule_source(program, rule.dtype)

    def build(folder: Path | None) -> Any:
        file = folder / "rule.py" if folder else Path("<rule>")
        if folder and not file.exists():
            file.write_text(source)
        namespace: dict[str, Any] = {"__name__": __name__}
        exec(compile(source, str(file), "exec"), namespace)
        namespace["rule"].__qualname__ = f"rule_{digest(source)}"  # its symbol must differ from every other rule's
        signature = types.float64(types.CPointer(types.float64))
        return numba.cfunc(signature, cache=bool(folder), error_model="numpy")(namespace["rule"])

    function = cached(source, build)
    inputs = probes.all_inputs()
    rows = np.column_stack([*(inputs[name] for name in INPUTS), np.tile(program.constants, (inputs["J"].size, 1))])
    pointer = ctypes.POINTER(ctypes.c_double)
    require_same(rule, inputs, np.array([function.ctypes(row.ctypes.data_as(pointer)) for row in rows]))
    return function
