"""The `fused` engine on CUDA. Importing it needs Triton."""

import contextlib
import dataclasses
import functools
import importlib.util
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import triton

from pblab._compiler.program import Program
from pblab._core.problem import Start
from pblab._core.validation import Floats, Integers
from pblab._engines.base import FEWEST_EXAMPLES, Unavailable, program_of, require_same
from pblab._engines.batch import Batch, limits_of_Q
from pblab._engines.cpu.cache import digest
from pblab._engines.cuda import gpu_kernel
from pblab._engines.torch_engine import OnDevice, TorchEngine
from pblab._rule import probes
from pblab._rule.rule import GEOMETRY_INPUTS, INPUTS
from pblab._rule.validated import ValidatedRule

# With these no register spills on sm_90, which a test reads from the assembler's report. Sixteen warps would leave a
# thread only 128 registers.
_TILE_WEIGHTS, _WEIGHTS_PER_WARP = 1024, 128
# Or a rule would round otherwise than torch.
_PLAIN_ARITHMETIC = {"enable_fp_fusion": False, "enable_reflect_ftz": False}
_TRIAL_EXAMPLES = 8
_proven: set[Any] = set()


def rule_source(program: Program, dtype: torch.dtype) -> str:
    casts = [f"{name} = {name}.to(real)" for name in INPUTS if program.reads(name)]
    loads = [f"c{k} = tl.load(constants + {k}).to(real)" for k in range(len(program.constants))]
    real = f"real: tl.constexpr = {str(dtype).replace('torch', 'tl')}"
    body = "\n    ".join([real, *casts, *loads, *program.lines("triton"), f"return {program.result}"])
    imports = "import triton\nimport triton.language as tl\nfrom triton.language.extra import libdevice\n"
    imports += f"from {gpu_kernel.__name__} import divide, root\n"
    return f"{imports}\n\n@triton.jit\ndef rule({', '.join(INPUTS)}, constants):\n    {body}\n"


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="pblab-")


@functools.cache
def jitted(source: str) -> Any:
    """Triton reads a function's text from a real file. It keeps its own cache of what it compiles."""
    path = Path(_scratch().name, f"pblab_rule_{digest(source)}.py")
    path.write_text(source)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec and spec.loader
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.rule


def _constants(rule: ValidatedRule, device: torch.device) -> torch.Tensor:
    return torch.tensor([*program_of(rule).constants, 0.0], dtype=torch.float64, device=device)  # never empty


def _current(device: torch.device) -> Any:
    """Triton launches on the current GPU. Its interpreter takes CPU tensors."""
    return torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext()


def rule_values(rule: ValidatedRule, inputs: dict[str, Floats], device: torch.device) -> Floats:
    values = torch.from_numpy(np.column_stack([inputs[name] for name in INPUTS])).to(device)
    results = torch.empty(len(values), dtype=torch.float64, device=device)
    function = jitted(rule_source(program_of(rule), rule.dtype))
    with _current(device):
        gpu_kernel.evaluate[(len(values),)](values, _constants(rule, device), results, function, **_PLAIN_ARITHMETIC)
    return results.cpu().numpy()


class FusedOnGPU(OnDevice):
    name = "fused"
    shortest_slice = FEWEST_EXAMPLES

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        rule, N, stream = batch.setup.rule, batch.setup.problem.N, batch.stream
        program = program_of(rule)
        tile = min(max(triton.next_power_of_2(N), 128), _TILE_WEIGHTS)
        self.options = {
            "rule": jitted(rule_source(program, rule.dtype)),
            "WORDS": tile // 32,
            "ONE_TILE": tile >= N,
            "READS_GEOMETRY": program.reads(*GEOMETRY_INPUTS),
        }
        self.launch = {"num_warps": max(1, tile // _WEIGHTS_PER_WARP), **_PLAIN_ARITHMETIC}
        keys = [low | high << 32 for low, high in (stream.inputs_key, stream.noise_key)]
        integers = np.array([N, *keys, stream.threshold, stream.digits, stream.flip_below], np.uint64).view(np.int64)
        reals = np.array([self.problem.bias, *limits_of_Q(rule.dtype), batch.tie])
        self._settings = (self.to_device(integers), self.to_device(reals), _constants(rule, self.device))

    def arguments(self, first: int, stops: Integers) -> tuple[Any, ...]:
        etas = self.to_device(np.append(self.setup.eta.for_examples(first, int(stops[-1]), self.problem.N), 0))
        records = torch.empty((len(self.runs), len(stops), 4), dtype=torch.float64, device=self.device)
        rows = (self.student, self.teacher, self.runs, self.lambda2, self.failed_at)
        return (*rows, *self._settings, etas, self.to_device(stops), records, first, len(stops))

    def advance(self, first: int, stops: Integers, recorded: int | None = None) -> Floats:
        arguments = self.arguments(first, stops)
        with _current(self.device):
            gpu_kernel.advance[(len(self.runs),)](*arguments, **self.options, **self.launch)
        records: torch.Tensor = arguments[-3]
        return records.cpu().numpy().transpose(2, 0, 1)


def proven(batch: Batch) -> FusedOnGPU:
    """The engine, once this kernel has given the torch engine's numbers on this device."""
    rule = batch.setup.rule
    try:
        engine = FusedOnGPU(batch)
        if (key := (batch.device, rule.program, *engine.options.values())) not in _proven:
            inputs = probes.all_inputs()
            require_same(rule, rule_values(rule, inputs, batch.device), rule.on_arrays(inputs))
            _run_beside_torch(batch)
            _proven.add(key)
    except (Unavailable, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise Unavailable(
            f"Triton could not compile or run its kernel ({type(error).__name__}: {error!s:.300})"
        ) from error
    return engine


def _run_beside_torch(batch: Batch) -> None:
    # From Q = 0 rounding decides ties, and two sound engines part ways.
    setup = batch.setup if batch.setup.start.Q else dataclasses.replace(batch.setup, start=Start())
    trial = dataclasses.replace(batch, setup=setup, blank=False).part(slice(2))
    results = []
    for engine in (FusedOnGPU(trial), TorchEngine(trial)):
        records = engine.advance(0, np.array([_TRIAL_EXAMPLES]))
        results.append((records, engine.state()["student"]))
    tolerance = torch.finfo(setup.rule.dtype).eps ** 0.6
    for found, expected in zip(*results, strict=True):
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        if not np.allclose(found, expected, rtol=0, atol=tolerance * scale, equal_nan=True):
            raise Unavailable("the Triton kernel does not give the torch engine's numbers on this device")
