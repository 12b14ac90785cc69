"""Running a Numba loop over the runs, on threads."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pblab._compiler.for_numba import SLOTS
from pblab._core.validation import Arrays, Floats, Integers
from pblab._engines.base import ALIVE, FEWEST_EXAMPLES, Engine, Records, program_of
from pblab._engines.batch import Batch
from pblab._engines.cpu.cache import compiled
from pblab._engines.cpu.counting import counted_records
from pblab._engines.cpu.loops import LEARNER, MISTAKES, RECORDS, settings_of
from pblab._engines.cpu.native_rule import first_values, native_rule
from pblab._rule.rule import GEOMETRY_INPUTS
from pblab._rule.validated import ValidatedRule

_SHARE_WORK = 10**9  # weights × examples, a fraction of a second. After Ctrl-C, a share that has begun runs to its end
_GAP = 16  # numbers between two runs' values, so that threads do not write to one cache line


def _shares(runs: int, threads: int, largest: int, together: int) -> Iterator[slice]:
    """Ever smaller ones, so that the threads end together although runs differ in cost."""
    unit = math.ceil(runs / threads / math.ceil(runs / threads / together))  # as many units for each thread
    first = 0
    while first < runs:
        last = first + unit * math.ceil(min((runs - first) / (2 * threads - 1), largest) / unit)
        yield slice(first, last)
        first = last


def addresses(rows: NDArray[Any]) -> Integers:
    return np.asarray(rows.ctypes.data + rows.strides[0] * np.arange(len(rows)))


def first_learners(rule: ValidatedRule, values: Floats) -> NDArray[Any]:
    """One for each row of values, with all that the rule alone decides."""
    program = program_of(rule)
    learners = np.zeros(len(values), LEARNER)
    for method, function in native_rule(rule).items():
        learners[method] = function.address
    learners["values"] = addresses(values)
    learners["failed_at"] = ALIVE
    learners["numbers"] = len(rule.numbers)
    learners["shared_numbers"] = len(rule.shared_numbers)
    learners["reads_geometry"] = program.reads(*GEOMETRY_INPUTS)
    learners["reads_theta"] = program.reads("theta")
    return learners


class Native(Engine):
    """Runs a compiled loop on shares of the runs. `_arguments` gives the loop's signature."""

    runs_together = 1  # the loop is quickest with this many

    def __init__(self, batch: Batch) -> None:
        setup = batch.setup
        runs = len(batch.runs)
        self.batch = batch
        self.sharing_key = (type(self), batch.examples_key)
        self.stream = batch.stream
        self.methods = native_rule(setup.rule)
        self.settings = settings_of(batch)
        self._indices = batch.indices
        self._work = self.work_per_example(setup.N)
        fewest = min(FEWEST_EXAMPLES, 1 + _SHARE_WORK // self._work)
        self.shortest_slice = max(fewest, _SHARE_WORK // (20 * self._work * runs))
        self.values = np.tile(np.append(first_values(setup.rule), np.zeros(_GAP)), (runs, 1))
        self.values[:, SLOTS.index("lambda2")] = batch.lambda2()
        self.values[:, SLOTS.index("N")] = setup.N
        self.learners = self._first_learners()
        self.arrays: Arrays = {"failed_at": self.learners["failed_at"]}
        if setup.rule.numbers:
            self.arrays["numbers"] = self.values[:, len(SLOTS) : len(SLOTS) + len(setup.rule.numbers)]

    def use(self, loop: Callable[..., None], students: NDArray[Any], *rows: Any, shared: tuple[Any, ...] = ()) -> None:
        """Compiles the loop for its last arguments: arrays with one row for each run, then any that all runs share."""
        self.students = students
        self._rows = rows
        self._shared = shared
        self.learners["student"] = addresses(students)
        self._loop = compiled(loop, self._arguments(0, np.zeros(1, np.int64), np.zeros((1, 1), LEARNER), slice(0, 1)))

    def state(self) -> Arrays:
        return self.arrays

    def failures(self) -> Integers:
        return self.arrays["failed_at"]

    def advance(self, first: int, stops: Integers, recorded: int | None = None) -> Records:
        return self.advance_together([self], first, stops, recorded)[0]

    @classmethod
    def advance_together(
        cls, engines: Sequence[Self], first: int, stops: Integers, recorded: int | None
    ) -> list[Records]:
        lead = engines[0]
        runs = len(lead.learners)
        stops = np.array(stops)
        error_names = lead.batch.setup.source.error_names
        etas = [engine._etas(first, int(stops[-1])) for engine in engines]
        written = [np.empty((runs, stops.size, len(engine._columns()))) for engine in engines]
        for engine in engines:
            engine.values[:, MISTAKES] = 0
        table = cls.table_of(engines)
        table["etas"] = [eta.ctypes.data for eta in etas]
        table["records"] = np.transpose([addresses(rows) for rows in written])
        counts = [engine.has_weights and engine.batch.setup.may_count for engine in engines]
        if error_names or any(counts):
            snapshots = np.zeros((runs, len(engines), stops.size, lead.students.shape[1]), lead.batch.real)
            table["snapshots"] = addresses(snapshots.reshape(table.size, -1)).reshape(table.shape)

        examples = len(engines) * (stops[-1] - first)
        lead.each(lambda share: lead.learn_share(first, stops, table, share), examples)
        cls.follow_leaders(engines, table)

        errors = lead.errors(snapshots[:, :, :recorded]) if error_names and recorded != 0 else {}
        results = []
        for k, engine in enumerate(engines):
            engine.learners["failed_at"] = table["failed_at"][:, k]
            records = engine._named(written[k])
            for name in error_names:
                records[name] = np.full((runs, stops.size), np.nan)
                if errors:
                    records[name][:, :recorded] = errors[name][:, k]
            if counts[k] and recorded != 0:
                records |= counted_records(engine.batch, engine.arrays["teacher"], snapshots[:, k, :recorded], stops)
            results.append(records)
        return results

    def learn_share(self, first: int, stops: Integers, table: NDArray[Any], share: slice) -> None:
        self._loop(*self._arguments(first, stops, table, share))

    def each(self, work: Callable[[slice], None], examples: int) -> None:
        """On the threads, for shares of runs that each have this many examples to go through."""
        largest = 1 + _SHARE_WORK // (self._work * max(int(examples), 1))
        self.batch.each(work, _shares(len(self.learners), self.batch.threads or 1, largest, self.runs_together))

    @classmethod
    def table_of(cls, engines: Sequence[Self]) -> NDArray[Any]:
        """The learners, as [runs, engines]."""
        return np.stack([engine.learners for engine in engines], 1)

    @classmethod
    def follow_leaders(cls, engines: Sequence[Self], table: NDArray[Any]) -> None:
        """Gives each engine what the loop has changed in the arrays that another kept for both."""

    def errors(self, vectors: NDArray[Any]) -> dict[str, Floats]:
        """The source's, of vectors [runs, learners, stops, width]."""
        raise NotImplementedError

    def _first_learners(self) -> NDArray[Any]:
        setup = self.batch.setup
        learners = first_learners(setup.rule, self.values)
        learners["eta_stride"] = 1 if setup.eta.function else 0
        learners["decay"] = setup.weight_decay / setup.N
        return learners

    def _columns(self) -> tuple[str, ...]:
        return (*RECORDS, *(memory.record for memory in self.batch.setup.rule.numbers))

    def _named(self, written: Floats) -> Records:
        """Those columns of [runs, stops, columns] that the loop has filled."""
        records = dict(zip(self._columns(), written.transpose(2, 0, 1), strict=True))
        if not self.settings.has_teacher:
            del records["R"], records["across"]
        return records

    def _etas(self, first: int, last: int) -> Floats:
        eta = self.batch.setup.eta
        return eta.for_examples(first, last if eta.function else first + 1, self.settings.N)

    def _arguments(self, first: int, stops: Integers, table: NDArray[Any], share: slice) -> tuple[Any, ...]:
        rows = (self._indices, table, *self._rows)
        return (self.settings, self.stream, first, stops, *(array[share] for array in rows), *self._shared)
