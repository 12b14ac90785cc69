"""What every engine is given."""

import functools
import math
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pblab._core.problem import Problem, bias_direction
from pblab._core.validation import Floats, Integers
from pblab._rule.setup import LearningSetup
from pblab._sources.stream import Stream
from pblab._sources.weights import teacher_overlaps, teachers_and_students

Weights = NDArray[np.floating[Any]]


def limits_of_Q(dtype: torch.dtype) -> tuple[float, float]:
    """Outside these a run has underflowed or diverged. Inside, Q and its terms keep all their digits."""
    info = torch.finfo(dtype)
    return info.tiny / info.eps, info.max * info.eps


def tie_of(problem: Problem, dtype: torch.dtype) -> float:
    """A teacher's field this near 0 is 0 but for rounding, as for ξ = (1, …, 1) at λ₂ = 0. Its label is +1."""
    if bias_direction(problem, problem.lambda2 or 0.0)[1] < 1e-6:
        return 0.5 / math.sqrt(problem.N)  # equal weights round badly, but their fields are multiples of N^−½
    return 16 * torch.finfo(dtype).eps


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

    def each(self, work: Callable[[slice], None], shares: Iterable[slice]) -> None:
        """Does the work for each share of the runs, on the threads."""
        list((_pool(self.threads, os.getpid()).map if self.threads else map)(work, shares))

    def lambda2(self) -> Floats:
        return teacher_overlaps(self.setup.problem, self.seed, self.indices)

    def weights(self, multiple: int = 1) -> tuple[Weights, Weights]:
        """Teachers and first students, on cache lines, with zeros to fill each row up to a multiple."""
        problem, start = self.setup.problem, self.setup.start
        shape = (2, len(self.runs), -(-problem.N // multiple) * multiple)
        memory = np.zeros(np.prod(shape) + 16, self.real)
        skip = -memory.ctypes.data % 64 // memory.itemsize
        teachers, students = memory[skip : skip + np.prod(shape)].reshape(shape)
        indices, size = self.indices, max(1, 2**15 // problem.N)

        def make(rows: slice) -> None:
            block = np.s_[rows, : problem.N]
            teachers[block], students[block] = teachers_and_students(problem, start, self.seed, indices[rows])

        if not self.blank:
            self.each(make, (slice(row, row + size) for row in range(0, len(indices), size)))
        return teachers, students
