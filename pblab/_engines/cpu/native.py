"""Running a Numba loop over the runs, on threads."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from pblab._core.validation import Floats, Integers
from pblab._engines.base import ALIVE, FEWEST_EXAMPLES, Engine, Unavailable, program_of, work_per_example
from pblab._engines.batch import Batch, limits_of_Q, tie_of
from pblab._engines.cpu.cache import cached
from pblab._engines.cpu.loops import Settings
from pblab._engines.cpu.native_rule import native_rule
from pblab._rule.rule import GEOMETRY_INPUTS, INPUTS

_SHARE_WORK = 10**9  # weights × examples, a fraction of a second. After Ctrl-C, a share that has begun runs to its end


def _shares(runs: int, threads: int, largest: int) -> Iterator[slice]:
    """Ever smaller ones, so that the threads end together although runs differ in cost."""
    first = 0
    while first < runs:
        last = first + min(math.ceil((runs - first) / (2 * threads - 1)), largest)
        yield slice(first, last)
        first = last


class Native(Engine):
    """Runs a compiled loop on shares of the runs. `_arguments` gives the loop's signature."""

    def __init__(self, batch: Batch) -> None:
        rule, problem = batch.setup.rule, batch.setup.problem
        if batch.device.type != "cpu":
            raise Unavailable(f"it runs on the CPU, not on {batch.device}")
        self._rule, program = native_rule(rule), program_of(rule)
        reads = (program.reads(*GEOMETRY_INPUTS), program.reads("theta"))
        limits = (*limits_of_Q(rule.dtype), tie_of(problem, rule.dtype))
        self._settings = Settings(problem.N, problem.bias, self._rule.address, *reads, *limits)
        self._eta, self._stream, self._runs = batch.setup.eta, batch.stream, batch.indices
        self._threads, self._each = batch.threads or 1, batch.each
        self._work = work_per_example(self.name, problem.N)
        self.shortest_slice = max(FEWEST_EXAMPLES, _SHARE_WORK // (20 * self._work * len(batch.runs)))
        self._values = np.tile([0.0] * len(INPUTS) + list(program.constants), (len(batch.runs), 1))
        self._values[:, INPUTS.index("lambda2")] = batch.lambda2()
        self.failed_at = np.full(len(batch.runs), ALIVE)

    def use(self, loop: Callable[..., None], *rows: NDArray[Any], shared: tuple[Floats, ...] = ()) -> None:
        """Compiles the loop for its last arguments: arrays with one row for each run, then any that all runs share."""
        self._rows, self._shared = rows, shared
        arguments = self._arguments(0, np.zeros(1, np.int64), np.zeros(0), np.zeros((1, 1, 4)), slice(0, 1))
        signature = tuple(map(numba.typeof, arguments))
        self._loop = cached(
            f"{loop.__module__}{signature}",
            lambda folder: numba.njit([signature], nogil=True, cache=bool(folder), error_model="numpy")(loop),
        )

    def advance(self, first: int, stops: Integers) -> Floats:
        etas = self._eta.for_examples(first, int(stops[-1]), self._settings.N)
        records, stops = np.empty((len(self._runs), len(stops), 4)), np.array(stops)

        def work(share: slice) -> None:
            self._loop(*self._arguments(first, stops, etas, records, share))

        largest = 1 + _SHARE_WORK // (self._work * max(etas.size, 1))
        self._each(work, _shares(len(self._runs), self._threads, largest))
        return records.transpose(2, 0, 1)

    def _arguments(self, first: int, stops: Integers, etas: Floats, records: Floats, share: slice) -> tuple[Any, ...]:
        rows = (self._runs, self._values, self.failed_at, records, *self._rows)
        return (self._settings, self._stream, first, stops, etas, *(array[share] for array in rows), *self._shared)
