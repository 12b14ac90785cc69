"""What every engine must do."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from pblab._compiler.program import Program
from pblab._core.data import Data
from pblab._core.problem import Problem
from pblab._core.validation import Arrays, Floats, Integers
from pblab._rule.setup import LearningSetup
from pblab._rule.validated import ValidatedRule
from pblab._sources.draws import drifts

ALIVE = -1
# Each call of `advance` costs every run about ten examples' time. However large the batch, that must stay a small part.
FEWEST_EXAMPLES = 64


class Unavailable(ValueError):
    """This engine cannot run this rule here. The message completes "fused cannot run the rule: …"."""


def work_per_example(engine: str, setup: LearningSetup) -> int:
    """Roughly what a compiled engine spends on one run's example, in units of one packed weight."""
    if engine == "reduced":
        return 200
    return max(setup.problem.N, 200) * (8 if needs_dense_inputs(setup) else 1)


def needs_dense_inputs(setup: LearningSetup) -> bool:
    """Whether it is more than adding a multiple of an input ±1 that a fixed teacher has labelled."""
    problem = setup.problem
    plain = isinstance(problem, Problem) and problem.inputs == "binary" and not drifts(problem)
    return not plain or any(method.endswith("weights") for method in setup.rule.methods)


def program_of(rule: ValidatedRule) -> Program:
    if rule.program is None:
        raise Unavailable(f"{rule.obstacle}, which cannot be compiled")
    return rule.program


def record_names(setup: LearningSetup) -> tuple[str, ...]:
    """What `advance` gives at each stop. `across` is |J − RB|."""
    errors = ("E_t", "E_g") if isinstance(setup.problem, Data) else ("E_t",) * setup.is_finite
    return ("Q", "R", "S", "across", *(f"memory/{memory.key}" for memory in setup.rule.numbers), *errors)


def errors_on(data: Data, weights: NDArray[Any]) -> Floats:
    """E_t and E_g of each vector, as [2, …]. One product serves them all."""
    vectors, errors = weights.reshape(-1, data.N).astype(np.float64).T, list[Any]()
    size = max(1, 2**22 // max(vectors.shape[1], 1))
    for inputs, labels in ((data.inputs, data.labels), (data.test_inputs, data.test_labels)):
        with np.errstate(all="ignore"):  # a run that has failed
            blocks = (np.s_[row : row + size] for row in range(0, labels.size, size))
            mistakes = sum(((inputs[rows] @ vectors >= 0) != (labels[rows, None] > 0)).sum(0) for rows in blocks)
        errors.append(mistakes / labels.size if labels.size else errors[0])
    return np.reshape(errors, (2, *weights.shape[:-1]))


def is_same(rule: ValidatedRule, compiled: Floats, expected: Floats) -> bool:
    tolerance = torch.finfo(rule.dtype).eps ** 0.55
    return np.allclose(compiled, expected, rtol=tolerance, atol=tolerance, equal_nan=True)


def require_same(rule: ValidatedRule, compiled: Floats, expected: Floats) -> None:
    """A capture can miss what happens outside torch, so compiled code must earn its use."""
    if not is_same(rule, compiled, expected):
        raise Unavailable(f"the compiled {rule.title} does not give the same values as its module")


class Engine(ABC):
    """Advances a batch. Its whole state is what `state` returns, so a run can stop anywhere.

    A run whose Q leaves its limits is frozen there, and `failed_at` holds its number of examples.
    """

    name: str
    sharing_key: Hashable = None  # engines with the same one can advance together
    shortest_slice = 1  # the examples that are worth a call of `advance`
    slice_seconds = 0.2  # how long a call of `advance` should take: Ctrl-C waits for it

    @abstractmethod
    def advance(self, first: int, stops: Integers, recorded: int | None = None) -> Floats:
        """Go on from `first` examples through the rising `stops`. Returns `record_names` as [names, runs, stops].

        The errors on a finite set are costly, and NaN after the first `recorded` stops.
        """

    @classmethod
    def advance_together(
        cls, engines: Sequence[Self], first: int, stops: Integers, recorded: int | None
    ) -> list[Floats]:
        """What `advance` gives for each. If a schedule raises, none has moved."""
        (engine,) = engines
        return [engine.advance(first, stops, recorded)]

    @abstractmethod
    def state(self) -> Arrays:
        """Arrays with a row for each run, valid until the next `advance`.

        They are `failed_at`, any `student`, `teacher`, `measured` and `memory/NAME`, and whatever else it needs.
        """

    def failures(self) -> Integers:
        """`failed_at` alone."""
        return self.state()["failed_at"]

    def restore(self, saved: Arrays) -> None:
        saved = {"unscaled": saved.get("student", np.ones(1)), "scale": np.ones(1)} | saved  # not every engine scales
        for name, array in self.state().items():
            array[...] = saved[name]
