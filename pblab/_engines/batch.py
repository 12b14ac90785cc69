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

from pblab._core.host import stop_request
from pblab._core.validation import Floats, Integers
from pblab._rule.setup import LearningSetup
from pblab._sources.law import Law
from pblab._sources.stream import Stream

Weights = NDArray[np.floating[Any]]
MAX_LANES = 64  # of a compiled loop's vectors
_WEIGHTS_AT_ONCE = 2**15  # so that their many temporaries stay in the cache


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
        return self.setup.source.stream(self.seed)

    @functools.cached_property
    def law(self) -> Law:
        return self.setup.source.law(self.seed, self.indices)

    @property
    def real(self) -> type[np.floating[Any]]:
        return np.float32 if self.setup.rule.dtype == torch.float32 else np.float64

    @property
    def tie(self) -> float:
        return self.setup.source.tie(self.setup.rule.dtype)

    @property
    def examples_key(self) -> Hashable:
        """The same for batches that see the same examples."""
        return (self.setup.source.key, self.seed, self.runs, self.setup.rule.dtype, self.setup.batch_size)

    def part(self, rows: slice) -> Self:
        return replace(self, runs=self.runs[rows], setup=self.setup.part(rows))

    def each(self, work: Callable[[slice], None], shares: Iterable[slice]) -> None:
        """Does the work for each share of the runs, on the threads."""
        stop = stop_request.get()
        parts = list(shares)

        def unless_stopped(share: slice) -> None:
            if stop and stop.overdue:
                raise CancelledError
            work(share)

        if not self.threads or len(parts) == 1:
            for share in parts:
                unless_stopped(share)
            return
        futures = [_pool(self.threads, os.getpid()).submit(unless_stopped, share) for share in parts]
        try:
            for future in futures:
                future.result()
        finally:
            wait([future for future in futures if not future.cancel()])  # a kernel must not outlive its arrays

    def lambda2(self) -> Floats:
        return self.setup.source.lambda2(self.seed, self.indices)

    def weights(self, padded: bool = False) -> tuple[Weights | None, Weights]:
        """The teachers, if any, and the first students, with the axes that the setup has. They lie on cache lines."""
        setup = self.setup
        N = setup.N
        indices = self.indices

        def room_for(count: int | None) -> Weights:
            return aligned((indices.size, *([count] if count else []), padded_width(N) if padded else N), self.real)

        teachers = room_for(setup.source.teachers) if setup.source.has_teacher else None
        students = room_for(setup.rule.units)

        def make(rows: slice) -> None:
            part = setup.part(rows)
            if part.student is None:
                own_teachers, own = part.source.first_weights(part.start, self.seed, indices[rows], setup.rule.units)
            else:
                own_teachers, own = part.source.first_teachers(self.seed, indices[rows]), part.student
            students[rows, ..., :N] = own.reshape(-1, *students.shape[1:-1], N)
            if teachers is not None and own_teachers is not None:
                teachers[rows, ..., :N] = own_teachers.reshape(-1, *teachers.shape[1:-1], N)

        if not self.blank:
            size = max(1, _WEIGHTS_AT_ONCE // (N * max(setup.K, setup.M)))
            self.each(make, (slice(row, row + size) for row in range(0, indices.size, size)))
        return teachers, students


def aligned(shape: tuple[int, ...], real: type[np.floating[Any]]) -> NDArray[Any]:
    """Zeros that begin on a cache line."""
    memory = np.zeros(math.prod(shape) + 16, real)
    skip = -memory.ctypes.data % 64 // memory.itemsize
    return memory[skip : skip + math.prod(shape)].reshape(shape)


def padded_width(N: int) -> int:
    return math.ceil(N / MAX_LANES) * MAX_LANES


def addresses(array: NDArray[Any], axes: int = 1) -> Integers:
    """Of each place along its first axes."""
    offsets = zip(np.indices(array.shape[:axes]), array.strides, strict=False)
    return np.asarray(array.ctypes.data + sum(index * stride for index, stride in offsets))
