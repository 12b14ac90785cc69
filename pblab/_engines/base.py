"""What every engine is given, and what it must do."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pblab._core.values import Floats, Integers
from pblab._engines.stream import Stream
from pblab._engines.weights import teacher_overlaps, teachers_and_students
from pblab._plugin.contract import Checked
from pblab._plugin.learner import Learner
from pblab._plugin.program import Program

Weights = NDArray[np.floating[Any]]

ALIVE = -1


class Unavailable(ValueError):
    """This engine cannot run this rule here. The message completes "fused cannot run the rule: …"."""


def limits_of_Q(dtype: torch.dtype) -> tuple[float, float]:
    """Outside these a run has underflowed or diverged. Inside, Q and its terms keep all their digits."""
    info = torch.finfo(dtype)
    return info.tiny / info.eps, info.max * info.eps


def computes_in(dtype: torch.dtype, device: torch.device) -> bool:
    try:
        torch.ones(1, dtype=dtype, device=device)
    except Exception:  # each backend refuses in its own way
        return False
    return True


def tie_of(dtype: torch.dtype) -> float:
    """A teacher's field this near 0 is 0 but for rounding, as for ξ = (1, …, 1) at λ₂ = 0. Its label is +1."""
    return 16 * torch.finfo(dtype).eps


def program_of(rule: Checked) -> Program:
    if rule.program is None:
        raise Unavailable(f"{rule.title} uses {rule.obstacle}, which cannot be compiled")
    return rule.program


def require_same(rule: Checked, inputs: dict[str, Floats], compiled: Floats) -> None:
    """A capture can miss what happens outside torch, so compiled code must earn its use."""
    expected = rule.on_arrays(inputs)
    tolerance = torch.finfo(rule.dtype).eps ** 0.55
    if not np.allclose(compiled, expected, rtol=tolerance, atol=tolerance, equal_nan=True):
        raise Unavailable(f"the compiled {rule.title} does not give the same values as its module")


@dataclass(frozen=True)
class Batch:
    """Some runs of one learner."""

    learner: Learner
    seed: int
    runs: range
    device: torch.device
    threaded: bool = True  # False where the caller is itself one of many workers

    @property
    def indices(self) -> Integers:
        return np.arange(self.runs.start, self.runs.stop, self.runs.step)

    @property
    def stream(self) -> Stream:
        return Stream.of(self.learner.problem, self.seed)

    @property
    def real(self) -> type[np.floating[Any]]:
        return np.float32 if self.learner.rule.dtype == torch.float32 else np.float64

    def lambda2(self) -> Floats:
        return teacher_overlaps(self.learner.problem, self.seed, self.indices)

    def weights(self, multiple: int = 1) -> tuple[Weights, Weights]:
        """Teachers and first students, on cache lines, with zeros to fill each row up to a multiple."""
        problem, start = self.learner.problem, self.learner.start
        shape = (2, len(self.runs), -(-problem.N // multiple) * multiple)
        memory = np.zeros(np.prod(shape) + 16, self.real)
        skip = -memory.ctypes.data % 64 // memory.itemsize
        teachers, students = memory[skip : skip + np.prod(shape)].reshape(shape)
        indices, size = self.indices, max(1, 2**15 // problem.N)
        for row in range(0, len(indices), size):
            block = np.s_[row : row + size, : problem.N]
            teachers[block], students[block] = teachers_and_students(problem, start, self.seed, indices[block[0]])
        return teachers, students


class Engine(ABC):
    """Advances a batch. Its whole state is what `state` returns, so a run can stop anywhere.

    A run whose Q leaves its limits is frozen there, and `failed_at` holds its number of examples.
    """

    name: str
    shortest_slice = 1  # examples that are worth a call of `advance`, and take well under `slice_seconds`
    slice_seconds = 0.2  # how long a call of `advance` should take: Ctrl-C waits for it

    @abstractmethod
    def advance(self, first: int, stops: Integers) -> Floats:
        """Go on from `first` examples through the rising `stops`. Returns Q, R, S and |J − RB| as [4, runs, stops]."""

    @abstractmethod
    def state(self) -> dict[str, NDArray[Any]]:
        """`failed_at`, and `student` and `teacher` or what stands in for them. Valid until the next `advance`."""

    def failures(self) -> Integers:
        """`failed_at` alone."""
        return self.state()["failed_at"]

    def restore(self, saved: dict[str, NDArray[Any]]) -> None:
        for name, array in self.state().items():
            array[...] = saved[name]
