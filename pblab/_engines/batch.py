"""What every engine is given."""

import functools
import math
import os
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from pblab._core.data import Data
from pblab._core.host import stop_request
from pblab._core.validation import Floats, Integers
from pblab._rule.setup import LearningSetup
from pblab._sources.draws import tie_of
from pblab._sources.stream import Purpose, Stream
from pblab._sources.weights import directions, teacher_overlaps, teachers_and_students

Weights = NDArray[np.floating[Any]]


def limits_of_Q(dtype: torch.dtype) -> tuple[float, float]:
    """Outside these a run has underflowed or diverged. Inside, Q and its terms keep all their digits."""
    info = torch.finfo(dtype)
    return info.tiny / info.eps, info.max * info.eps


@functools.cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """One for all engines, so that several rules share the cores. A forked process needs its own."""
    return ThreadPoolExecutor(threads, thread_name_prefix="pblab")


@dataclass(frozen=True)
class Batch:
    """Some runs of one setup."""

    setup: LearningSetup
    seed: int
    runs: range
    device: torch.device
    threads: int = field(default_factory=torch.get_num_threads)  # 0 where the caller is itself one of many workers
    blank: bool = False  # True where `restore` will supply the weights

    @property
    def indices(self) -> Integers:
        return np.arange(self.runs.start, self.runs.stop, self.runs.step)

    @property
    def stream(self) -> Stream:
        return Stream.of(self.setup.problem, self.seed)

    @property
    def real(self) -> type[np.floating[Any]]:
        return np.float32 if self.setup.rule.dtype == torch.float32 else np.float64

    @property
    def tie(self) -> float:
        return tie_of(self.setup.problem, self.setup.rule.dtype, self.setup.teacher is not None)

    @property
    def examples_key(self) -> Hashable:
        """The same for batches that see the same examples."""
        problem, teacher = self.setup.problem, self.setup.teacher
        source = (problem.digest, problem.order) if isinstance(problem, Data) else problem
        return (
            source,
            self.seed,
            self.runs,
            self.setup.rule.dtype,
            teacher if teacher is None else hash(teacher.tobytes()),
        )

    def part(self, rows: slice) -> Self:
        given: dict[str, Any] = {name: getattr(self.setup, name) for name in ("student", "teacher")}
        own = {name: value[rows] for name, value in given.items() if value is not None and len(value) > 1}
        return replace(self, runs=self.runs[rows], setup=replace(self.setup, **own))

    def each(self, work: Callable[[slice], None], shares: Iterable[slice]) -> None:
        """Does the work for each share of the runs, on the threads."""
        stop, parts = stop_request.get(), list(shares)

        def unless_stopped(share: slice) -> None:
            if stop and stop.overdue:
                raise CancelledError
            work(share)

        if not self.threads or len(parts) == 1:
            list(map(unless_stopped, parts))
            return
        futures = [_pool(self.threads, os.getpid()).submit(unless_stopped, share) for share in parts]
        try:
            for future in futures:
                future.result()
        finally:
            wait([future for future in futures if not future.cancel()])  # a kernel must not outlive its arrays

    def lambda2(self) -> Floats:
        problem, teacher = self.setup.problem, self.setup.teacher
        if isinstance(problem, Data):
            return np.full(len(self.runs), np.nan)
        if teacher is not None:
            return np.full(len(self.runs), problem.bias * teacher.sum(1))
        return teacher_overlaps(problem, self.seed, self.indices)

    def zeros(self, count: int, multiple: int = 1) -> Weights:
        """Vectors for each run, as [count, runs, N], on cache lines and with each row filled up to a multiple."""
        return aligned((count, len(self.runs), -(-self.setup.problem.N // multiple) * multiple), self.real)

    def weights(self, multiple: int = 1) -> tuple[Weights, Weights]:
        """Teachers and first students. Data have their mean input in the teacher's place."""
        setup, N, indices = self.setup, self.setup.problem.N, self.indices
        teachers, students = self.zeros(2, multiple)

        def make(rows: slice) -> None:
            part = self.part(rows).setup
            if isinstance(part.problem, Data):
                students[rows, :N] = part.start.Q**0.5 * directions(Purpose.START, self.seed, indices[rows], N)
            else:
                drawn = teachers_and_students(part.problem, part.start, self.seed, indices[rows], part.teacher)
                teachers[rows, :N], students[rows, :N] = drawn
            if part.student is not None:
                students[rows, :N] = part.student

        if isinstance(setup.problem, Data):
            teachers[:, :N] = setup.problem.mean
        if not self.blank:
            size = max(1, 2**15 // N)
            self.each(make, (slice(row, row + size) for row in range(0, len(indices), size)))
        return teachers, students


def aligned(shape: tuple[int, ...], real: type[np.floating[Any]]) -> Weights:
    """Zeros that begin on a cache line."""
    memory = np.zeros(math.prod(shape) + 16, real)
    skip = -memory.ctypes.data % 64 // memory.itemsize
    return memory[skip : skip + math.prod(shape)].reshape(shape)
