"""Where a run's examples come from. The other layers ask a `Source`, and never test the type of a problem."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray

from pblab._core.data import Data
from pblab._core.problem import Problem, Start
from pblab._core.validation import Floats, Integers
from pblab._sources.draws import Draws
from pblab._sources.drift import Drift
from pblab._sources.stream import Stream


class Entries(NamedTuple):
    """The law of a drawn input's entries."""

    bias: float
    sigma: float
    gaussian: bool


class Source(ABC):
    """Its examples are a pure function of the seed, the run and the step.

    Attributes:
        N: The number of inputs.
        size: The number of examples that come again, or 0 where each is fresh.
        error_names: The errors that are counted on those, and on any test part.
        key: The same for sources that give the same examples.
        is_large: It holds much, so a worker is sent it only once, and knows it by its `name` and `key`.
        entries: How its inputs are drawn, or None if it holds them.
        matrix: The inputs and labels that it holds, if any.
        given_teachers: One of length 1 for all runs, or one for each. None where they are drawn, or there are none.
        drift: How the teacher moves, if it does.
    """

    N: int
    size: int
    has_teacher: bool
    error_names: tuple[str, ...]
    key: Hashable
    name: str = ""
    is_large: bool = False
    entries: Entries | None = None
    matrix: tuple[Floats, Floats] | None = None
    given_teachers: Floats | None = None
    drift: Drift | None = None

    @property
    @abstractmethod
    def problem(self) -> Problem:
        """For an engine or a solver that supports the teacher model alone."""

    @property
    @abstractmethod
    def data(self) -> Data:
        """For a solver that supports data alone."""

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """Its fields of `RunSpec`."""

    @abstractmethod
    def mean_input(self) -> Floats:
        """A. The student's overlap with it is S."""

    @abstractmethod
    def stream(self, seed: int) -> Stream: ...

    @abstractmethod
    def lambda2(self, seed: int, runs: Integers) -> Floats:
        """Each run's, or NaN without a teacher."""

    @abstractmethod
    def require_start(self, start: Start, lambda2: Floats | None = None) -> None:
        """Refuses a start that no student has. Without the runs' `lambda2` it checks what it can."""

    @abstractmethod
    def first_weights(self, start: Start, seed: int, runs: Integers) -> tuple[Floats | None, Floats]:
        """The teachers, if there are any, and the first students."""

    @abstractmethod
    def draws(self, seed: int, runs: Integers, student: torch.Tensor, teacher: torch.Tensor | None) -> Draws:
        """The examples as tensors like these."""

    @abstractmethod
    def examples(self, seed: int, run: int, first: int, count: int) -> tuple[Floats, Floats]:
        """The inputs and labels of one run's steps."""

    @abstractmethod
    def quantities(self, records: Mapping[str, Floats], lambda2: Floats) -> dict[str, Floats]:
        """The `QUANTITIES`, from an engine's records [runs, times]."""

    def errors(self, weights: NDArray[Any]) -> dict[str, Floats]:
        """Those of `error_names` for vectors along the last axis, if it holds a `matrix`."""
        raise NotImplementedError

    def part(self, rows: slice) -> Self:
        """For some of the runs."""
        return self

    def tie(self, dtype: torch.dtype) -> float:
        """A teacher's field this near 0 is 0 but for rounding. Its label is +1."""
        return 0.0

    def may_count(self, any_student: bool) -> bool:
        """Whether its formula of E_g could fail: for a student that is a sum of inputs, or for any."""
        return False

    def non_normal(self, rows: slice, vectors: NDArray[Any], teachers: NDArray[Any], t: Floats) -> Floats:
        """For the vectors [runs, times, N] of some runs, the `Cause` for which that formula fails, or 0."""
        return np.zeros(vectors.shape[:2])
