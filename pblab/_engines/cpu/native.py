"""Running a Numba loop over the runs, on threads."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pblab._compiler.for_numba import SLOTS
from pblab._core.validation import Arrays, Floats, Integers
from pblab._engines.base import ALIVE, FEWEST_EXAMPLES, Engine, Records, program_of
from pblab._engines.batch import Batch, addresses
from pblab._engines.cpu.cache import compiled
from pblab._engines.cpu.loops import LEARNER, MISTAKES, RECORDS, settings_of
from pblab._engines.cpu.matrices import first_matrix
from pblab._engines.cpu.measuring import Snapshots, Space, measure, needs_snapshots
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


def first_learners(rule: ValidatedRule, values: Floats) -> NDArray[Any]:
    """For values [runs, units, row], with all that the rule alone decides. Each unit is a learner of its own."""
    program = program_of(rule)
    learners = np.zeros(values.shape[:2], LEARNER)
    for method, function in native_rule(rule).items():
        learners[method] = function.address
    if "update_memory" in rule.programs and not rule.programs["update_memory"].assignments:
        learners["update_memory"] = 0
    learners["values"] = learners["seen_values"] = addresses(values, 2)
    learners["failed_at"] = ALIVE
    learners["units"] = 1
    learners["is_delta"] = rule.is_delta
    learners["numbers"] = len(rule.numbers)
    learners["matrices"] = len(rule.matrices)
    learners["first_matrix"] = first_matrix(rule)
    learners["shared_numbers"] = len(rule.shared_numbers)
    learners["reads_geometry"] = program.reads(*GEOMETRY_INPUTS)
    learners["reads_theta"] = program.reads("theta")
    return learners


class Native(Engine):
    """Runs a compiled loop on shares of the runs. `arguments` gives the loop's signature.

    Attributes:
        values, learners, students: Each has the axes of runs and of units.
    """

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
        self._work = self.work_per_example(setup)
        fewest = min(FEWEST_EXAMPLES, 1 + _SHARE_WORK // self._work)
        self.shortest_slice = max(fewest, _SHARE_WORK // (20 * self._work * runs))
        self.values = self._first_values()
        self.learners = self._first_learners()
        self.arrays: Arrays = {"failed_at": self.learners["failed_at"][:, 0]}
        if setup.rule.numbers:
            numbers = self.values[..., len(SLOTS) : len(SLOTS) + len(setup.rule.numbers)]
            self.arrays["numbers"] = numbers if setup.rule.units else numbers[:, 0]

    def place_students(self, students: NDArray[Any]) -> None:
        self.students = students
        self.learners["student"] = self.learners["seen_student"] = addresses(students, 2)

    def use(self, loop: Callable[..., None], *rows: Any, shared: tuple[Any, ...] = ()) -> None:
        """Compiles the loop for its last arguments: arrays with one row for each run, then any that all runs share."""
        self._rows = rows
        self._shared = shared
        self.loop = compiled(loop, self.arguments(0, np.zeros(1, np.int64), np.zeros((1, 1), LEARNER), slice(0, 1)))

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
        stops = np.array(stops)
        etas = [engine._etas(first, int(stops[-1])) for engine in engines]
        written = [np.empty((*engine.learners.shape, stops.size, len(engine._columns()))) for engine in engines]
        snapshots = {engine: engine._room_for_snapshots(stops.size) for engine in engines}
        for engine, eta, rows in zip(engines, etas, written, strict=True):
            engine.values[..., MISTAKES] = 0
            engine.learners["etas"] = eta.ctypes.data
            engine.learners["records"] = addresses(rows, 2)
            engine.learners["snapshots"] = addresses(snapshots[engine], 2) if snapshots[engine].size else 0
        table = cls.table_of(engines)

        examples = len(engines) * (stops[-1] - first)
        lead.each(lambda share: lead.learn_share(first, stops, table, share), examples)
        cls.follow_leaders(engines, table)

        results = [engine._named(rows) for engine, rows in zip(engines, written, strict=True)]
        to_measure = []
        for engine, records, failed_at in zip(
            engines, results, table["failed_at"].T[table[0]["units"] > 0], strict=True
        ):
            engine.arrays["failed_at"][...] = failed_at
            if snapshots[engine].size:
                to_measure.append(Snapshots(engine.batch, snapshots[engine].swapaxes(1, 2), records))
        if to_measure:
            measure(to_measure, lead.space(), stops, recorded)
        return results

    def learn_share(self, first: int, stops: Integers, table: NDArray[Any], share: slice) -> None:
        self.loop(*self.arguments(first, stops, table, share))

    def each(self, work: Callable[[slice], None], examples: int) -> None:
        """On the threads, for shares of runs that each have this many examples to go through."""
        largest = 1 + _SHARE_WORK // (self._work * max(int(examples), 1))
        self.batch.each(work, _shares(len(self.learners), self.batch.threads or 1, largest, self.runs_together))

    @classmethod
    def table_of(cls, engines: Sequence[Self]) -> NDArray[Any]:
        """The learners, as [runs, the units of all]."""
        return np.concatenate([engine.learners for engine in engines], 1)

    @classmethod
    def follow_leaders(cls, engines: Sequence[Self], table: NDArray[Any]) -> None:
        """Gives each engine what the loop has changed in the arrays that another kept for both."""

    def space(self) -> Space:
        """For measuring its snapshots."""
        return Space.of(self.batch, None)

    def _first_values(self) -> Floats:
        """The units of a run lie next to each other, as the compiled methods take them."""
        setup = self.batch.setup
        row = first_values(setup.rule)
        room = np.zeros((len(self.batch.runs), setup.K * row.size + _GAP))
        values = room[:, :-_GAP].reshape(-1, setup.K, row.size)
        values[...] = row
        values[..., SLOTS.index("lambda2")] = self.batch.lambda2().reshape(len(room), -1)[:, :1]
        values[..., SLOTS.index("N")] = setup.N
        return values

    def _first_learners(self) -> NDArray[Any]:
        setup = self.batch.setup
        learners = first_learners(setup.rule, self.values)
        learners["units"] = np.eye(1, setup.K) * setup.K
        learners["eta_stride"] = 1 if setup.eta.function else 0
        learners["decay"] = setup.weight_decay / setup.N
        if setup.batch_size > 1:
            self._seen_values = self._first_values()
            learners["seen_values"] = addresses(self._seen_values, 2)
        return learners

    def _room_for_snapshots(self, stops: int) -> NDArray[Any]:
        runs, K, width = self.students.shape
        wanted = stops if needs_snapshots(self.batch.setup, self.has_weights) else 0
        return np.zeros((runs, K, wanted, width), self.students.dtype)

    def _columns(self) -> tuple[str, ...]:
        return (*RECORDS, *(memory.record for memory in self.batch.setup.rule.numbers))

    def _named(self, written: Floats) -> Records:
        """Those columns of [runs, units, stops, columns] that the loop has filled."""
        rule = self.batch.setup.rule
        of_each_unit = {"S", *(memory.record for memory in rule.numbers if memory.per_unit)} if rule.units else set()
        columns = zip(self._columns(), written.transpose(3, 0, 2, 1), strict=True)
        records = {name: rows if name in of_each_unit else rows[..., 0] for name, rows in columns}
        if not self.settings.has_teacher:
            del records["R"], records["across"]
        return records

    def _etas(self, first: int, last: int) -> Floats:
        eta = self.batch.setup.eta
        return eta.for_examples(first, last if eta.function else first + 1, self.settings.N)

    def arguments(self, first: int, stops: Integers, table: NDArray[Any], share: slice) -> tuple[Any, ...]:
        rows = (self._indices, table, *self._rows)
        return (self.settings, self.stream, first, stops, *(array[share] for array in rows), *self._shared)
