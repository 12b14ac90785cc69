"""Where a run's examples come from."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray

from pblab._core.frame import start_matrices
from pblab._core.problem import Start
from pblab._core.record import quantities_with
from pblab._core.validation import Floats, Integers
from pblab._sources.draws import BlockDraws, Draws
from pblab._sources.drift import Drift
from pblab._sources.law import InputFunction, Law, Target
from pblab._sources.several import units_on_data
from pblab._sources.stream import Purpose, Stream
from pblab._sources.weights import directions


class Entries(NamedTuple):
    """The law of a drawn input's entries."""

    bias: float
    sigma: float
    gaussian: bool  # they come from normal numbers, as the source's `law` says


class Source(ABC):
    """Its examples are a pure function of the seed, the run and the step.

    A new source needs `N`, `name` and `examples`. The `torch` engine and the dense loop then run it, and all else
    refuses it by its name. The defaults are those of fresh examples without a teacher or a known error.

    Attributes:
        N: The number of inputs.
        name: For messages. A folder also knows a new source by it, so it must tell apart all that the examples do.
        size: The number of examples that come again, or 0 where each is fresh.
        teachers: Their number, if they have an axis.
        regression: Whether the labels are real.
        is_plain: Whether `quantities` and `errors` give the errors of one perceptron. Otherwise they are measured.
        error_names: Those that are counted on examples of its own.
        is_large: It holds much, so a worker is sent it only once, and knows it by its `name` and `key`.
        given_teachers: One of length 1 for all runs, or one for each. None where they are drawn, or there are none.
        entries, clusters, input_function, target, drift: For a fast path, on which an engine draws the inputs, labels
            them and moves the teachers itself.
        matrix, test_matrix: For a fast path, on which an engine reads these inputs and labels itself, the first in
            the order of the `stream`.
    """

    N: int
    name: str
    size: int = 0
    has_teacher: bool = False
    teachers: int | None = None
    regression: bool = False
    is_plain: bool = True
    error_names: tuple[str, ...] = ()
    is_large: bool = False
    given_teachers: Floats | None = None
    entries: Entries | None = None
    clusters: int = 1
    input_function: InputFunction | None = None
    target: Target | None = None
    drift: Drift | None = None
    matrix: tuple[Floats, Floats] | None = None
    test_matrix: tuple[Floats, Floats] | None = None

    def __init_subclass__(cls) -> None:
        if closed := [base.__name__ for base in cls.__bases__ if getattr(base, "__final__", False)]:
            raise TypeError(f"The fast paths of {closed[0]} would ignore a subclass. Wrap one in a new Source.")

    @abstractmethod
    def examples(self, seed: int, run: int, first: int, count: int) -> tuple[Floats, Floats]:
        """The inputs [count, N] and the labels of one run's steps."""

    @functools.cached_property
    def key(self) -> Hashable:
        """The same for sources that give the same examples."""
        return (type(self), self.name, self.N)

    def settings(self) -> dict[str, Any]:
        """Its fields of `RunSpec`."""
        return {"N": self.N, "other_source": self.name}

    def mean_input(self) -> Floats:
        """A. The student's overlap with it is S."""
        return np.zeros(self.N)

    def lambda2(self, seed: int, runs: Integers) -> Floats:
        """Each run's, with any axis of teachers, or NaN without a teacher."""
        return np.full(runs.size, np.nan)

    def require_start(self, start: Start, units: int | None, lambda2: Floats | None = None) -> None:
        """Refuses a start that no student has. Without the runs' `lambda2` it checks what it can."""
        _, R, S = start_matrices(start, units, None)
        if R.any() or S.any():
            raise ValueError("Data have no teacher, and their start has a random direction: give no teacher, R or S.")

    def first_weights(
        self, start: Start, seed: int, runs: Integers, units: int | None = None
    ) -> tuple[Floats | None, Floats]:
        """The teachers, if there are any, and the first students. An axis of one teacher or unit may be left out."""
        if units:
            return None, units_on_data(start, units, seed, runs, self.N)
        return None, start.Q**0.5 * directions(Purpose.START, seed, runs, self.N)

    def first_teachers(self, seed: int, runs: Integers) -> Floats | None:
        return self.first_weights(Start(Q=0), seed, runs, None)[0]

    def quantities(self, records: Mapping[str, Floats], lambda2: Floats) -> dict[str, Floats]:
        """The `QUANTITIES` and any others, from an engine's records [runs, times]. They may have further axes."""
        return quantities_with(records.get("E_g", np.full(records["Q"].shape[:2], np.nan)), records["Q"], records["S"])

    def errors(self, weights: NDArray[Any]) -> dict[str, Floats]:
        """Of perceptrons along the last axis. An engine that draws the examples itself also counts these itself."""
        return {}

    def part(self, rows: slice) -> Self:
        """For some of the runs."""
        return self

    def draws(self, seed: int, runs: Integers, inputs: torch.Tensor, teachers: torch.Tensor | None) -> Draws:
        """The examples as tensors, which come in `inputs` [runs, batch, N]."""
        return BlockDraws(lambda run, first, count: self.block(seed, run, first, count), runs, inputs)

    def block(self, seed: int, run: int, first: int, count: int) -> tuple[Floats, Floats]:
        """`examples`, checked, since a compiled loop would read whatever lay beyond them."""
        inputs, labels = (np.ascontiguousarray(each, np.float64) for each in self.examples(seed, run, first, count))
        if inputs.shape != (count, self.N) or labels.shape != (count,) or (abs(labels) != 1).any():
            raise ValueError(f"{self.name} must give {count} inputs of {self.N} numbers, and as many labels ±1.")
        return inputs, labels

    # The rest serves the fast paths.

    def stream(self, seed: int) -> Stream:
        return Stream.of(seed)

    def law(self, seed: int, runs: Integers) -> Law:
        """Of inputs that an engine draws."""
        return Law(np.zeros((runs.size, 1, self.N)), np.ones(self.N), np.ones(1), np.zeros(0, np.int64))

    def tie(self, dtype: torch.dtype) -> float:
        """A teacher's field this near 0 is 0 but for rounding. Its label is +1."""
        return 0.0

    def may_count(self, any_student: bool) -> bool:
        """Whether the fields could be far from normal: for a student that is a sum of inputs, or for any."""
        return False

    def non_normal(
        self, rows: slice, vectors: NDArray[Any], teachers: NDArray[Any], t: Floats, is_plain: bool
    ) -> Floats:
        """For the vectors [runs, times, K, N] of some runs, the `Cause` for which their fields are not normal, or 0."""
        return np.zeros(vectors.shape[:2])
