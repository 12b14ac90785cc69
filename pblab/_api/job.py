"""The arguments of a simulation, checked. Nothing has been allocated or compiled yet."""

import platform
from dataclasses import dataclass, replace
from typing import Any, Self

import numba
import numpy as np
import scipy
import torch
from numpy.typing import ArrayLike

from pblab._core import __version__
from pblab._core.data import Data
from pblab._core.problem import Problem, Start, start_in_frame
from pblab._core.times import example_counts
from pblab._core.validation import Integers, require_memory, whole
from pblab._engines.batch import Batch, limits_of_Q
from pblab._engines.choice import engine_for
from pblab._engines.devices import device_from, dtype_from, require_usable
from pblab._rule.loading import RuleLike
from pblab._rule.schedule import EtaLike, Schedule
from pblab._rule.setup import LearningSetup
from pblab._rule.validated import ValidatedRule
from pblab._sources.stream import MAX_EXAMPLES, MAX_RUNS, MAX_SEED


@dataclass(frozen=True)
class Job:
    batch: Batch
    counts: Integers  # the number of examples at each time
    engine: str

    @classmethod
    def of(
        cls,
        rule: RuleLike | ValidatedRule,
        problem: Problem | Data,
        times: ArrayLike,
        *,
        eta: EtaLike | Schedule = 1.0,
        start: Start = Start(),
        runs: int | range = 1,
        seed: int = 0,
        engine: str = "auto",
        device: str | torch.device = "cpu",
        dtype: Any = "float64",
        elsewhere: bool = False,
        **learning: Any,
    ) -> Self:
        """`learning` is the rest of a setup. A job that runs `elsewhere` may name a device that this machine lacks."""
        setup = LearningSetup.of(rule, problem, eta, start, dtype_from(dtype), **learning)
        counts = example_counts(times, problem.N)
        if counts[-1] > MAX_EXAMPLES:
            raise ValueError(
                f"t = {counts[-1] / problem.N:g} is {counts[-1]:.3g} examples, but a run has at most 2**48. "
                "Shorten it, or use theory.solve."
            )
        batch = Batch(setup, whole("seed", seed, 0, MAX_SEED), _run_range(runs), device_from(device))
        if not elsewhere:
            require_usable(batch.device, setup.rule.dtype)
        job = cls(batch, counts.astype(np.int64), engine_for(engine, setup, batch.device))
        require_memory(job.memory(), job.size(), "Use fewer runs or times, a lower N, or the reduced engine.")
        if batch.device.type == "cuda" and not elsewhere:
            free = torch.cuda.mem_get_info(batch.device)[0]
            require_memory(job.memory(), f"On the GPU, {job.size()}", "Use fewer runs or a lower N.", free)
        job._check_start()
        setup.eta.at(
            np.append(np.linspace(0, max(counts[-1] - 1, 0), 1000).round(), counts[counts < counts[-1]]) / problem.N
        )
        return job

    def on_threads(self, threads: int) -> Self:
        return replace(self, batch=replace(self.batch, threads=threads))

    def with_rule(self, rule: ValidatedRule) -> Self:
        return replace(self, batch=replace(self.batch, setup=replace(self.batch.setup, rule=rule)))

    def size(self) -> str:
        return f"{len(self.batch.runs):,} runs at N = {self.batch.setup.problem.N:,} with {self.counts.size:,} times"

    def memory(self) -> float:
        """Bytes at the peak: the weights with their copies and scratch, and the curves with theirs."""
        runs, rule = len(self.batch.runs), self.batch.setup.rule
        copies = (8 if self.engine == "torch" else 4) * (1 + len(rule.vectors) / 2)
        scratch = 80.0 * min(runs, self.batch.threads)
        weights = self.batch.setup.problem.N * (runs * copies * rule.dtype.itemsize + scratch)
        return (0 if self.engine == "reduced" else weights) + runs * (160.0 * self.counts.size + 400)

    def _check_start(self) -> None:
        setup, runs = self.batch.setup, len(self.batch.runs)
        for name in ("student", "teacher"):
            if (rows := getattr(setup, name)) is not None and len(rows) not in (1, runs):
                raise ValueError(f"{name} has {len(rows)} rows, but there are {runs} runs. Give one, or one for each.")
        smallest, largest = limits_of_Q(setup.rule.dtype)
        with np.errstate(over="ignore"):
            squares = [setup.start.Q] if setup.student is None else (setup.student**2).sum(1).tolist()
        for Q in squares:
            if Q and not smallest <= Q <= largest:
                allowed = f"0 or from {smallest:.1g} to {largest:.1g}"
                raise ValueError(f"The start's Q is {Q}, but in {setup.rule.dtype} it must be {allowed}.")
        if isinstance(setup.problem, Problem) and setup.student is None:
            overlaps = self.batch.lambda2()
            for lambda2 in (overlaps.min(), overlaps.max()):  # the possible ones form an interval
                start_in_frame(setup.problem, setup.start, float(lambda2))

    def settings(self) -> dict[str, Any]:
        batch, runs = self.batch, self.batch.runs
        return {
            **batch.setup.settings(),
            "runs": len(runs),
            "run_range": [runs.start, runs.stop, runs.step],
            "seed": batch.seed,
            "engine": self.engine,
            "device": str(batch.device),
            "dtype": np.dtype(batch.real).name,
            "versions": versions(),
        }


def versions() -> dict[str, str]:
    libraries = {module.__name__: str(module.__version__) for module in (torch, np, scipy, numba)}
    return {"pblab": __version__, "python": platform.python_version(), **libraries}


def _run_range(runs: int | range) -> range:
    if not isinstance(runs, range):
        return range(whole("runs", runs, 1, MAX_RUNS))
    if not runs or not (0 <= runs[0] < MAX_RUNS and 0 <= runs[-1] < MAX_RUNS):
        raise ValueError(f"runs is {runs}, but must hold at least one index, and only those from 0 to 2**32 - 1.")
    return runs
