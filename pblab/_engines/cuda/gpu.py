"""The `fused` engine on CUDA. Triton is imported only when one is built."""

import dataclasses
import importlib
from typing import Any, Self

import numpy as np
import torch

from pblab._core.problem import Start
from pblab._core.support import Support, Unsupported
from pblab._core.validation import Integers
from pblab._engines.base import FEWEST_EXAMPLES, Records, program_of, require_same
from pblab._engines.batch import Batch, limits_of_Q
from pblab._engines.torch_engine import OnDevice, TorchEngine
from pblab._rule import probes
from pblab._rule.rule import GEOMETRY_INPUTS
from pblab._rule.schedule import Schedule
from pblab._sources.teacher_model import problem_of

# With these no register spills on sm_90, which a test reads from the assembler's report. Sixteen warps would leave a
# thread only 128 registers.
_TILE_WEIGHTS = 1024
_WEIGHTS_PER_WARP = 128
_TRIAL_EXAMPLES = 8
_TRIAL_RATE = 0.618
_proven: set[Any] = set()


class FusedOnGPU(OnDevice):
    name = "fused"
    support = Support.of(
        *("bias", "noise", "teacher", "schedule", "student", "several students", "dtype=float64", "dtype=float32"),
        *("t", "omega", "theta", "lambda1", "lambda2"),
        only_for=["cuda"],
        limit="on a GPU it runs a compiled formula on fresh inputs ±1",
    )
    keeps_snapshots = False
    shortest_slice = FEWEST_EXAMPLES

    def __init__(self, batch: Batch) -> None:
        from pblab._engines.cuda import gpu_kernel, gpu_rule

        super().__init__(batch)
        rule = batch.setup.rule
        N = batch.setup.N
        stream = batch.stream
        tile = min(max(1 << (N - 1).bit_length(), _WEIGHTS_PER_WARP), _TILE_WEIGHTS)
        self.options = {
            "rule": gpu_rule.jitted(rule),
            "WORDS": tile // 32,
            "ONE_TILE": tile >= N,
            "READS_GEOMETRY": program_of(rule).reads(*GEOMETRY_INPUTS),
        }
        self.launch = {"num_warps": max(1, tile // _WEIGHTS_PER_WARP), **gpu_rule.PLAIN_ARITHMETIC}
        self._constants = gpu_rule.constants_of(rule, self.device)
        smallest_Q, largest_Q = limits_of_Q(rule.dtype)
        self._settings = gpu_kernel.Settings(
            N=self._integer(N),
            inputs_key=self._key(*stream.inputs_key),
            noise_key=self._key(*stream.noise_key),
            threshold=self._integer(stream.threshold),
            digits=self._integer(stream.digits),
            flip_below=self._integer(stream.flip_below),
            bias=self._real(problem_of(batch.setup.source).bias),
            smallest_Q=self._real(smallest_Q),
            largest_Q=self._real(largest_Q),
            tie=self._real(batch.tie),
        )

    @classmethod
    def build(cls, batch: Batch) -> Self:
        """Once this kernel has given the torch engine's numbers on this device."""
        try:
            importlib.import_module("triton")
        except ImportError as error:
            raise Unsupported(f"on CUDA it needs Triton, which cannot be imported ({error})") from None
        try:
            engine = cls(batch)
            key = (batch.device, batch.setup.rule.program, *engine.options.values())
            if key not in _proven:
                _require_same_rule(batch)
                _require_same_run(batch)
                _proven.add(key)
        except (Unsupported, torch.OutOfMemoryError):
            raise
        except Exception as error:
            fault = f"{type(error).__name__}: {error!s:.300}"
            raise Unsupported(f"Triton could not compile or run its kernel ({fault})") from error
        return engine

    def arguments(self, first: int, stops: Integers) -> dict[str, Any]:
        from pblab._engines.cuda import gpu_kernel

        etas = self.setup.eta.for_examples(first, int(stops[-1]), self.setup.N)
        shape = (len(self.runs), len(stops))
        records = (torch.empty(shape, dtype=torch.float64, device=self.device) for _ in gpu_kernel.Records._fields)
        return {
            "students": self.student,
            "teachers": self.teacher,
            "runs": self.runs,
            "lambda2s": self.lambda2,
            "failed_at": self.failed_at,
            "constants": self._constants,
            "etas": self.to_device(np.append(etas, 0)),  # never empty
            "stops": self.to_device(stops),
            "settings": self._settings,
            "records": gpu_kernel.Records(*records),
            "first": first,
            "stop_count": len(stops),
        }

    def advance(self, first: int, stops: Integers, recorded: int | None = None) -> Records:
        from pblab._engines.cuda import gpu_kernel, gpu_rule

        arguments = self.arguments(first, stops)
        with gpu_rule.current(self.device):
            gpu_kernel.advance[(len(self.runs),)](*arguments.values(), **self.options, **self.launch)
        records = {name: values.cpu().numpy() for name, values in arguments["records"]._asdict().items()}
        if self.setup.may_count and recorded == len(stops) == 1:
            self.measure(records, self.student[:, None, None], stops, recorded)
        return records

    def _integer(self, value: int) -> torch.Tensor:
        return self.to_device(np.array([value], np.uint64).view(np.int64))

    def _key(self, low: int, high: int) -> torch.Tensor:
        return self._integer(low | high << 32)

    def _real(self, value: float) -> torch.Tensor:
        return self.to_device(np.array([value], np.float64))


def _require_same_rule(batch: Batch) -> None:
    from pblab._engines.cuda.gpu_rule import rule_values

    rule = batch.setup.rule
    inputs = probes.all_inputs()
    require_same(rule, rule_values(rule, inputs, batch.device), rule.on_arrays(inputs))


def _require_same_run(batch: Batch) -> None:
    # Two sound engines part ways at a tie, u = 0. A student and a rate of no special form meet none.
    student = np.random.default_rng(0).normal(size=(1, batch.setup.N)) / batch.setup.N**0.5
    setup = dataclasses.replace(batch.setup, start=Start(), student=student, eta=Schedule(_TRIAL_RATE))
    trial = dataclasses.replace(batch, setup=setup, blank=False).part(slice(2))
    results = []
    for engine in (FusedOnGPU(trial), TorchEngine(trial)):
        records = engine.advance(0, np.array([_TRIAL_EXAMPLES]), recorded=0)
        results.append((np.array([records[name] for name in sorted(records)]), engine.state()["student"]))
    tolerance = torch.finfo(setup.rule.dtype).eps ** 0.6
    for found, expected in zip(*results, strict=True):
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        if not np.allclose(found, expected, rtol=0, atol=tolerance * scale, equal_nan=True):
            raise Unsupported("the Triton kernel does not give the torch engine's numbers on this device")
