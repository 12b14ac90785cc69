"""Running a Numba loop over the runs, on threads."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numba
import numpy as np
from numpy.typing import NDArray

from pblab._compiler.for_numba import SLOTS
from pblab._core.data import Data
from pblab._core.problem import Problem, sigma
from pblab._core.validation import Arrays, Floats, Integers
from pblab._engines.base import ALIVE, FEWEST_EXAMPLES, Engine, program_of, work_per_example
from pblab._engines.batch import Batch, limits_of_Q
from pblab._engines.cpu.cache import cached
from pblab._engines.cpu.loops import LEARNER, Settings
from pblab._engines.cpu.native_rule import first_values, native_rule
from pblab._rule.rule import GEOMETRY_INPUTS
from pblab._sources.draws import drifts
from pblab._sources.drift import Drift

_SHARE_WORK = 10**9  # weights × examples, a fraction of a second. After Ctrl-C, a share that has begun runs to its end
_GAP = 16  # numbers between two runs' values, so that threads do not write to one cache line


def _shares(runs: int, threads: int, largest: int, together: int) -> Iterator[slice]:
    """Ever smaller ones, so that the threads end together although runs differ in cost."""
    first, unit = 0, math.ceil(runs / threads / math.ceil(runs / threads / together))  # as many units for each thread
    while first < runs:
        last = first + unit * math.ceil(min((runs - first) / (2 * threads - 1), largest) / unit)
        yield slice(first, last)
        first = last


def addresses(rows: NDArray[Any]) -> Integers:
    return np.asarray(rows.ctypes.data + rows.strides[0] * np.arange(len(rows)))


def compiled(loop: Callable[..., None], arguments: tuple[Any, ...]) -> Any:
    signature = tuple(map(numba.typeof, arguments))
    return cached(
        f"{loop.__module__}.{loop.__name__}{signature}",
        lambda folder: numba.njit([signature], nogil=True, cache=bool(folder), error_model="numpy")(loop),
    )


class Native(Engine):
    """Runs a compiled loop on shares of the runs. `_arguments` gives the loop's signature."""

    runs_together = 1  # the loop is quickest with this many

    def __init__(self, batch: Batch) -> None:
        rule, problem, runs = batch.setup.rule, batch.setup.problem, len(batch.runs)
        self.batch, self.sharing_key, self._indices = batch, (type(self), batch.examples_key), batch.indices
        self.stream, self.methods, program = batch.stream, native_rule(rule), program_of(rule)
        smallest, largest = limits_of_Q(rule.dtype)
        self.settings = Settings(
            N=problem.N,
            bias=problem.bias,
            sigma=sigma(problem) if isinstance(problem, Problem) else math.nan,
            gaussian=isinstance(problem, Problem) and problem.inputs == "gaussian",
            drift=Drift.of(problem) if drifts(problem) else Drift(1.0, 0.0, 0.0, 0.0),
            smallest_Q=smallest,
            largest_Q=largest,
            tie=batch.tie,
        )
        self._work = work_per_example(self.name, batch.setup)
        fewest = min(FEWEST_EXAMPLES, 1 + _SHARE_WORK // self._work)
        self.shortest_slice = max(fewest, _SHARE_WORK // (20 * self._work * runs))
        self.values = np.tile(np.append(first_values(rule), np.zeros(_GAP)), (runs, 1))
        self.values[:, SLOTS.index("lambda2")], self.values[:, SLOTS.index("N")] = batch.lambda2(), problem.N
        self.learners = np.zeros(runs, LEARNER)
        fields = {method: function.address for method, function in self.methods.items()}
        fields |= {"values": addresses(self.values), "failed_at": ALIVE, "numbers": len(rule.numbers)}
        fields |= {"reads_geometry": program.reads(*GEOMETRY_INPUTS), "reads_theta": program.reads("theta")}
        fields |= {"eta_stride": bool(batch.setup.eta.function), "decay": batch.setup.weight_decay / problem.N}
        for name, value in fields.items():
            self.learners[name] = value
        self.arrays: Arrays = {"failed_at": self.learners["failed_at"]}
        if rule.numbers:
            self.arrays["numbers"] = self.values[:, len(SLOTS) : len(SLOTS) + len(rule.numbers)]

    def use(self, loop: Callable[..., None], students: NDArray[Any], *rows: Any, shared: tuple[Any, ...] = ()) -> None:
        """Compiles the loop for its last arguments: arrays with one row for each run, then any that all runs share."""
        self.students, self._rows, self._shared = students, rows, shared
        self.learners["student"] = addresses(students)
        self._loop = compiled(loop, self._arguments(0, np.zeros(1, np.int64), np.zeros((1, 1), LEARNER), slice(0, 1)))

    def state(self) -> Arrays:
        return self.arrays

    def failures(self) -> Integers:
        return self.arrays["failed_at"]

    def advance(self, first: int, stops: Integers, recorded: int | None = None) -> Floats:
        return self.advance_together([self], first, stops, recorded)[0]

    @classmethod
    def advance_together(
        cls, engines: Sequence[Self], first: int, stops: Integers, recorded: int | None
    ) -> list[Floats]:
        lead, stops, runs = engines[0], np.array(stops), len(engines[0].learners)
        etas = [engine._etas(first, int(stops[-1])) for engine in engines]
        records = [np.empty((runs, stops.size, 4 + len(engine.batch.setup.rule.numbers))) for engine in engines]
        learners = np.stack([engine.learners for engine in engines], 1)
        learners["etas"], learners["records"] = (
            [eta.ctypes.data for eta in etas],
            np.transpose([*map(addresses, records)]),
        )
        if finite := lead.batch.setup.is_finite:
            snapshots = np.zeros((runs, len(engines), stops.size, lead.students.shape[1]), lead.batch.real)
            learners["snapshots"] = addresses(snapshots.reshape(learners.size, -1)).reshape(learners.shape)
        lead.each(
            lambda share: lead._loop(*lead._arguments(first, stops, learners, share)),
            len(engines) * (stops[-1] - first),
        )
        for engine, column in zip(engines, learners.T, strict=True):
            engine.learners["failed_at"] = column["failed_at"]
            engine.follow(lead)
        found = [rows.transpose(2, 0, 1) for rows in records]
        if not finite:
            return found
        errors = np.full((1 + isinstance(lead.batch.setup.problem, Data), *snapshots.shape[:3]), np.nan)
        if recorded != 0:
            errors[..., :recorded] = lead.errors(snapshots[:, :, :recorded])
        return [np.concatenate([rows, errors[:, :, k]]) for k, rows in enumerate(found)]

    def each(self, work: Callable[[slice], None], examples: int) -> None:
        """On the threads, for shares of runs that each have this many examples to go through."""
        largest = 1 + _SHARE_WORK // (self._work * max(int(examples), 1))
        self.batch.each(work, _shares(len(self.learners), self.batch.threads or 1, largest, self.runs_together))

    def follow(self, lead: Self) -> None:
        """Takes over what the loop has changed in the arrays that all learners share."""

    def errors(self, vectors: NDArray[Any]) -> Floats:
        """Of vectors [runs, learners, stops, width] on the training set, and on any test part."""
        raise NotImplementedError

    def _etas(self, first: int, last: int) -> Floats:
        eta = self.batch.setup.eta
        return eta.for_examples(first, last if eta.function else first + 1, self.settings.N)

    def _arguments(self, first: int, stops: Integers, learners: NDArray[Any], share: slice) -> tuple[Any, ...]:
        rows = (self._indices, learners, *self._rows)
        return (self.settings, self.stream, first, stops, *(array[share] for array in rows), *self._shared)
