"""The arguments of a simulation, checked. Nothing has been allocated or compiled yet."""

import platform
from dataclasses import dataclass, replace
from typing import Self

import numba
import numpy as np
import scipy
import torch
from numpy.typing import ArrayLike

from pblab._core import __version__
from pblab._core.span import Span, counts_with
from pblab._core.spec import RunSpec
from pblab._core.validation import Integers, require_memory, whole
from pblab._driver.origin import Origin
from pblab._engines.batch import Batch, limits_of_Q
from pblab._engines.choice import AUTO, EngineChoice
from pblab._rule.setup import LearningSetup
from pblab._rule.validated import ValidatedRule
from pblab._sources.devices import device_from, free_on_gpu, require_usable, with_index
from pblab._sources.stream import MAX_EXAMPLES, MAX_RUNS, MAX_SEED

_BYTES_A_RECORD = 160.0  # of the curves, with their copies
_BYTES_A_RUN = 400
_SCHEDULE_SAMPLES = 1000


@dataclass(frozen=True)
class Job:
    batch: Batch
    counts: Integers  # the number of examples at each time
    engine: EngineChoice
    origin: Origin | None = None

    @classmethod
    def of(
        cls,
        setup: LearningSetup,
        times: ArrayLike,
        *,
        runs: int | range = 1,
        seed: int = 0,
        engine: str = AUTO,
        device: str | torch.device = "cpu",
        elsewhere: bool = False,
        span: Span | None = None,
        origin: Origin | None = None,
    ) -> Self:
        """A job that runs `elsewhere` may name a device that this machine lacks."""
        if origin:
            origin.require_fit(setup)
            setup = replace(setup, carried=origin.label)
            runs, seed, engine = origin.options(runs, seed, engine)
        counts = counts_with(times, span, setup.N, setup.batch_size, origin.position if origin else 0)
        if counts[-1] > MAX_EXAMPLES:
            raise ValueError(
                f"t = {counts[-1] / setup.N:g} is {counts[-1]:.3g} examples, but a run has at most 2**48. "
                "Shorten it, or use theory.solve."
            )
        batch = Batch(setup, whole("seed", seed, 0, MAX_SEED), _run_range(runs), device_from(device))
        if not elsewhere:
            require_usable(batch.device, setup.rule.dtype)
        needs = _spec_of(batch).needs()
        needs.pop("carried", None)  # to an engine it is a resumed run
        if not setup.source.drift:  # a teacher along A has nowhere to turn
            needs.pop("drift", None)
        job = cls(batch, counts.astype(np.int64), EngineChoice.of(engine, needs, batch.device), origin)
        job._require_memory(elsewhere)
        job._require_start()
        job._require_schedule()
        return job if elsewhere else replace(job, batch=replace(batch, device=with_index(batch.device)))

    @property
    def setup(self) -> LearningSetup:
        return self.batch.setup

    @property
    def first(self) -> int:
        """The examples that one run has seen before."""
        return self.origin.position if self.origin else 0

    @property
    def last(self) -> int:
        """The examples of one run."""
        return int(self.counts[-1])

    @property
    def examples(self) -> int:
        """Those that all runs are to learn."""
        return (self.last - self.first) * len(self.batch.runs)

    def on_threads(self, threads: int) -> Self:
        return replace(self, batch=replace(self.batch, threads=threads))

    def with_rule(self, rule: ValidatedRule) -> Self:
        return replace(self, batch=replace(self.batch, setup=replace(self.setup, rule=rule)))

    def spec(self) -> RunSpec:
        return _spec_of(self.batch).but(engine=self.engine.name)

    def memory(self) -> float:
        """Bytes at the peak."""
        entries = self.setup.K * (self.setup.K + self.setup.M) / 2
        curves = len(self.batch.runs) * (_BYTES_A_RECORD * entries * self.counts.size + _BYTES_A_RUN)
        return self.engine.kind.bytes_for_weights(self.batch) + curves

    def _require_memory(self, elsewhere: bool) -> None:
        size = f"{len(self.batch.runs):,} runs at N = {self.setup.N:,} with {self.counts.size:,} times"
        require_memory(self.memory(), size, "Use fewer runs or times, a lower N or batch, or the reduced engine.")
        if self.batch.device.type == "cuda" and not elsewhere:
            free = free_on_gpu(self.batch.device)
            require_memory(self.memory(), f"On the GPU, {size}", "Use fewer runs or a lower N.", free)

    def _require_start(self) -> None:
        setup = self.setup
        runs = len(self.batch.runs)
        for name, rows in (("student", setup.student), ("teacher", setup.source.given_teachers)):
            if rows is not None and len(rows) not in (1, runs):
                raise ValueError(f"{name} has {len(rows)} rows, but there are {runs} runs. Give one, or one for each.")
        smallest, largest = limits_of_Q(setup.rule.dtype)
        with np.errstate(over="ignore"):
            squares = np.diag(np.atleast_2d(setup.start.Q)) if setup.student is None else (setup.student**2).sum(-1)
        for Q in squares.ravel().tolist():
            if Q and not smallest <= Q <= largest:
                allowed = f"0 or from {smallest:.1g} to {largest:.1g}"
                raise ValueError(f"The start's Q is {Q}, but in {setup.rule.dtype} it must be {allowed}.")
        if setup.student is None and not self.origin:
            setup.source.require_start(setup.start, setup.rule.units, self.batch.lambda2())

    def _require_schedule(self) -> None:
        """So that one that turns negative is refused now, and not after most of the work."""
        spread = np.linspace(0, max(self.last - 1, 0), _SCHEDULE_SAMPLES).round()
        seen = np.append(spread, self.counts[self.counts < self.last]).astype(np.float64)
        self.setup.eta.at(seen / self.setup.N)


def versions() -> dict[str, str]:
    libraries = {module.__name__: str(module.__version__) for module in (torch, np, scipy, numba)}
    return {"pblab": __version__, "python": platform.python_version(), **libraries}


def _spec_of(batch: Batch) -> RunSpec:
    dtype = np.dtype(batch.real).name
    return batch.setup.spec().but(
        runs=batch.runs, seed=batch.seed, device=str(batch.device), dtype=dtype, versions=versions()
    )


def _run_range(runs: int | range) -> range:
    if not isinstance(runs, range):
        return range(whole("runs", runs, 1, MAX_RUNS))
    if not runs or not (0 <= runs[0] < MAX_RUNS and 0 <= runs[-1] < MAX_RUNS):
        raise ValueError(f"runs is {runs}, but must hold at least one index, and only those from 0 to 2**32 - 1.")
    return runs
