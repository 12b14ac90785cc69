"""What the two Numba engines share: the rule as a native function, and the threads that run a loop over the runs.

A loop calls the rule through its address. So a new rule compiles only itself, and what is checked against the
module is the very code that runs.
"""

import ctypes
import functools
import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, register_jitable
from numpy.typing import NDArray

from pblab._core.values import Floats, Integers
from pblab._engines import stream
from pblab._engines.base import ALIVE, Batch, Engine, Unavailable, limits_of_Q, program_of, require_same, tie_of
from pblab._engines.cache import cached, digest
from pblab._plugin import probes
from pblab._plugin.contract import Checked
from pblab._plugin.program import Program
from pblab._plugin.rule import INPUTS

# Inlined, without reference counts, and with IEEE's results in place of exceptions.
inlined = register_jitable(forceinline=True, _nrt=False, error_model="numpy")

for _function in (stream.five_rounds, stream.philox, stream.words, stream.flipped):
    inlined(_function)


def rule_source(program: Program, dtype: torch.dtype) -> str:
    """The rule as Python for Numba. A loop fills `values` with the inputs, and the constants follow them."""
    names = [*INPUTS, *(f"c{k}" for k in range(len(program.constants)))]
    read = {program.result, *(operand for step in program.steps for operand in step.operands)}
    loads = [f"{name} = real(values[{place}])" for place, name in enumerate(names) if name in read]
    body = "\n    ".join([*loads, *program.lines("numba"), f"return {program.result}"])
    real = str(dtype).replace("torch", "np")
    return f"import math\n\nimport numpy as np\n\nreal = {real}\n\n\ndef rule(values):\n    {body}\n"


def native_rule(rule: Checked) -> Any:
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


@intrinsic
def _call(typing: Any, address: Any, values: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(values)(context, builder, args[1]).data
        function = builder.inttoptr(args[0], ir.FunctionType(ir.DoubleType(), [data.type]).as_pointer())
        return builder.call(function, [data])

    return types.float64(types.int64, values), code


class Settings(NamedTuple):
    """The scalars of a loop. They are arguments, so a change in them compiles nothing."""

    N: int
    bias: float
    rule: int  # the address of the compiled rule
    reads_shape: bool  # whether it reads ω, θ or λ₁
    reads_theta: bool
    smallest_Q: float
    largest_Q: float
    tie: float


@inlined
def modulation(settings: Settings, values: Floats, J: float, u: float, T: float, example: int) -> float:
    """F. The order of `values` is that of INPUTS."""
    values[0], values[1], values[2], values[3] = J, u, T, example / settings.N
    F: float = _call(settings.rule, values)
    return F


@inlined
def offer_shape(settings: Settings, values: Floats, Q: float, R: float, S: float, across: float) -> None:
    """Makes ω, θ and λ₁ known to the rule."""
    length = math.sqrt(Q) if Q != 0 else math.inf
    values[4], values[6] = min(max(R / length, -1.0), 1.0), S / length
    if settings.reads_theta:
        values[5] = math.atan2(across, R) if Q != 0 else math.pi / 2


@inlined
def is_sound(settings: Settings, Q: float) -> bool:
    return Q == 0 or settings.smallest_Q <= Q <= settings.largest_Q


@functools.cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """One for all engines, so that several rules share the cores. A forked process needs its own."""
    return ThreadPoolExecutor(threads, thread_name_prefix="pblab")


def _shares(runs: int, threads: int) -> Iterator[slice]:
    """Ever smaller ones, so that the threads end together although runs differ in cost."""
    first = 0
    while first < runs:
        last = first + math.ceil((runs - first) / (2 * threads - 1))
        yield slice(first, last)
        first = last


class Native(Engine):
    """Runs a compiled loop on shares of the runs. `_arguments` gives the loop's signature."""

    def __init__(self, batch: Batch) -> None:
        rule, problem = batch.learner.rule, batch.learner.problem
        if batch.device.type != "cpu":
            raise Unavailable(f"it runs on the CPU, not on {batch.device}")
        self._rule, program = native_rule(rule), program_of(rule)
        shape = [program.reads(name) for name in ("theta", "omega", "lambda1")]
        limits = (*limits_of_Q(rule.dtype), tie_of(rule.dtype))
        self._settings = Settings(problem.N, problem.bias, self._rule.address, any(shape), shape[0], *limits)
        self._eta, self._stream, self._runs = batch.learner.eta, batch.stream, batch.indices
        self._threads = torch.get_num_threads() if batch.threaded else 0
        self.shortest_slice = 1 + 10**7 // (max(problem.N, 1000) * len(batch.runs))
        self._values = np.tile([0.0] * len(INPUTS) + list(program.constants), (len(batch.runs), 1))
        self._values[:, INPUTS.index("lambda2")] = batch.lambda2()
        self.failed_at = np.full(len(batch.runs), ALIVE)

    def use(self, loop: Callable[..., None], *rows: NDArray[Any], shared: tuple[Floats, ...] = ()) -> None:
        """Compiles the loop for its last arguments: arrays with one row for each run, then any that all runs share."""
        self._rows, self._shared = rows, shared
        arguments = self._arguments(0, np.zeros(1, np.int64), np.zeros(0), np.zeros((1, 1, 4)), slice(0, 1))
        signature = tuple(map(numba.typeof, arguments))
        self._loop = cached(
            f"{loop.__module__}{signature}",
            lambda folder: numba.njit([signature], nogil=True, cache=bool(folder), error_model="numpy")(loop),
        )

    def advance(self, first: int, stops: Integers) -> Floats:
        etas = self._eta.for_examples(first, int(stops[-1]), self._settings.N)
        records, stops = np.empty((len(self._runs), len(stops), 4)), np.array(stops)

        def work(share: slice) -> None:
            self._loop(*self._arguments(first, stops, etas, records, share))

        if self._threads:
            list(_pool(self._threads, os.getpid()).map(work, _shares(len(self._runs), self._threads)))
        else:
            work(slice(None))
        return records.transpose(2, 0, 1)

    def _arguments(self, first: int, stops: Integers, etas: Floats, records: Floats, share: slice) -> tuple[Any, ...]:
        rows = (self._runs, self._values, self.failed_at, records, *self._rows)
        return (self._settings, self._stream, first, stops, etas, *(array[share] for array in rows), *self._shared)
