"""What every engine must do, and declare."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import ClassVar, Self

import numpy as np
import torch

from pblab._compiler.program import Program
from pblab._core.support import Support, Unsupported
from pblab._core.validation import Arrays, Floats, Integers
from pblab._engines.batch import Batch
from pblab._rule.setup import LearningSetup
from pblab._rule.validated import ValidatedRule

ALIVE = -1
# Each call of `advance` costs every run about ten examples' time. However large the batch, that must stay a small part.
FEWEST_EXAMPLES = 64
LEAST_WORK = 200  # an example costs as much as this many packed weights, however small N is
_COPIES_OF_CENTRES = 3
_COPIES_OF_MATRIX = 5  # on the torch engine, or while a checkpoint is written
_LONGEST_SLICE = 2**20  # examples, each with its η in memory

Records = dict[str, Floats]  # each of the shape [runs, stops], with any further axes


def program_of(rule: ValidatedRule) -> Program:
    if rule.program is None:
        raise Unsupported(f"{rule.obstacle}, which cannot be compiled")
    return rule.program


def is_same(rule: ValidatedRule, compiled: Floats, expected: Floats) -> bool:
    tolerance = torch.finfo(rule.dtype).eps ** 0.55
    return np.allclose(compiled, expected, rtol=tolerance, atol=tolerance, equal_nan=True)


def require_same(rule: ValidatedRule, compiled: Floats, expected: Floats) -> None:
    """A capture can miss what happens outside torch, so compiled code must earn its use."""
    if not is_same(rule, compiled, expected):
        raise Unsupported(f"the compiled {rule.title} does not give the same values as its module")


class Engine(ABC):
    """Advances a batch. Its whole state is what `state` returns, so a run can stop anywhere.

    A run whose Q leaves its limits is frozen there, and `failed_at` holds its number of examples.

    Attributes:
        name: By which users ask for it. Several engines may share one.
        support: What it can run.
        record_names: What `advance` records that the curves keep as it is.
        is_compiled: It leaves Python's lock while it works, and a run's bits do not depend on its batch.
        has_weights: It holds real vectors. Such engines see the same examples, and carry each other's runs on.
        keeps_snapshots: It can count errors at any stop, and not only at the last.
        weight_copies: How many vectors of N it holds for each run at its peak.
        copies_of_batch: Likewise for each further example of a mini-batch.
        work_per_weight: What it spends on a weight in one example, in units of a packed weight.
        sharing_key: Engines with the same one can advance together. None is for one that goes alone.
        shortest_slice: The examples that are worth a call of `advance`.
        slice_seconds: How long such a call should take: Ctrl-C waits for it.
    """

    name: ClassVar[str]
    support: ClassVar[Support]
    record_names: ClassVar[tuple[str, ...]] = ("mistakes",)
    is_compiled: ClassVar[bool] = True
    has_weights: ClassVar[bool] = True
    keeps_snapshots: ClassVar[bool] = True
    weight_copies: ClassVar[int] = 4
    copies_of_batch: ClassVar[int] = 0
    work_per_weight: ClassVar[int] = 1
    sharing_key: Hashable = None
    shortest_slice = 1
    slice_seconds = 0.2

    @abstractmethod
    def __init__(self, batch: Batch) -> None: ...

    @classmethod
    def build(cls, batch: Batch) -> Self:
        """One that is ready to run. It raises `Unsupported` for what only compiling shows."""
        return cls(batch)

    @classmethod
    def work_per_example(cls, setup: LearningSetup) -> int:
        """Roughly what it spends on one run's example, in units of a packed weight."""
        for_one = max(setup.N, LEAST_WORK) * cls.work_per_weight if cls.has_weights else LEAST_WORK * setup.K
        for_one += len(setup.rule.matrices) * setup.N**2
        return for_one * (setup.K + setup.M) // 2

    @classmethod
    def longest_slice(cls, setup: LearningSetup) -> int:
        """The examples for which one call of `advance` has room."""
        return _LONGEST_SLICE

    @classmethod
    def bytes_for_weights(cls, batch: Batch) -> float:
        """At the peak, with their copies and scratch."""
        if not cls.has_weights:
            return 0.0
        setup = batch.setup
        copies = cls.weight_copies * (setup.K * (1 + len(setup.rule.vectors)) + setup.M) / 2
        copies += cls.copies_of_batch * (setup.batch_size - 1) + _COPIES_OF_CENTRES * (setup.source.clusters - 1)
        copies += _COPIES_OF_MATRIX * setup.K * len(setup.rule.matrices) * setup.N
        scratch = 80.0 * max(setup.K, setup.M) * min(len(batch.runs), batch.threads)
        return setup.N * (len(batch.runs) * copies * setup.rule.dtype.itemsize + scratch)

    @property
    def kind(self) -> type["Engine"]:
        """The engine that does the learning."""
        return type(self)

    @abstractmethod
    def advance(self, first: int, stops: Integers, recorded: int | None = None) -> Records:
        """Go on from `first` examples through the rising `stops`.

        It records Q and S, with a teacher also R and `across` = |J − RB|, the `mistakes` since `first`, each memory of
        one number, and what `measure` adds for the first `recorded` stops. That takes the teachers from the last stop.
        No stop falls inside a mini-batch.
        """

    @classmethod
    def advance_together(
        cls, engines: Sequence[Self], first: int, stops: Integers, recorded: int | None
    ) -> list[Records]:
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
        if "student" in saved and "scale" not in saved:  # from an engine that keeps no common scale
            saved = saved | {"unscaled": saved["student"], "scale": np.ones(1)}
        for name, array in self.state().items():
            array[...] = saved[name]
