"""What every engine must do."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pblab._compiler.program import Program
from pblab._core.validation import Floats, Integers
from pblab._rule.contract import ValidatedRule

ALIVE = -1
# Each call of `advance` costs every run about ten examples' time. However large the batch, that must stay a small part.
FEWEST_EXAMPLES = 64


class Unavailable(ValueError):
    """This engine cannot run this rule here. The message completes "fused cannot run the rule: …"."""


def computes_in(dtype: torch.dtype, device: torch.device) -> bool:
    try:
        torch.ones(1, dtype=dtype, device=device)
    except Exception:  # each backend refuses in its own way
        return False
    return True


def work_per_example(engine: str, N: int) -> int:
    """Roughly what a compiled engine spends on one run's example, in units of one weight."""
    return 300 if engine == "reduced" else max(N, 200)


def program_of(rule: ValidatedRule) -> Program:
    if rule.program is None:
        raise Unavailable(f"{rule.title} uses {rule.obstacle}, which cannot be compiled")
    return rule.program


def require_same(rule: ValidatedRule, inputs: dict[str, Floats], compiled: Floats) -> None:
    """A capture can miss what happens outside torch, so compiled code must earn its use."""
    expected = rule.on_arrays(inputs)
    tolerance = torch.finfo(rule.dtype).eps ** 0.55
    if not np.allclose(compiled, expected, rtol=tolerance, atol=tolerance, equal_nan=True):
        raise Unavailable(f"the compiled {rule.title} does not give the same values as its module")


class Engine(ABC):
    """Advances a batch. Its whole state is what `state` returns, so a run can stop anywhere.

    A run whose Q leaves its limits is frozen there, and `failed_at` holds its number of examples.
    """

    name: str
    shortest_slice = 1  # the examples that are worth a call of `advance`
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
