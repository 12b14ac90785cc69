"""An engine that has workers do the learning.

A task is a pure function that brings its rule and its state along. So a worker needs no files, and a task that was
lost with its worker gives the same numbers elsewhere.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from pblab._core.validation import Arrays, Integers
from pblab._driver.job import Job
from pblab._driver.workers import Workers
from pblab._engines.base import FEWEST_EXAMPLES, Engine, Records
from pblab._engines.batch import Batch
from pblab._engines.choice import EngineChoice
from pblab._sources.devices import require_usable

_PART_WORK = 1e9  # weights × examples: a fraction of a second, below which a task is mostly overhead
_UNCOMPILED_SLOWDOWN = 30
_FEWEST_UNCOMPILED_RUNS = 64  # in a part, over which such an engine spreads its cost for each step


class _Part(NamedTuple):
    """Some runs of one learner."""

    kind: type[Engine]
    batch: Batch
    state: Arrays


def _begin(choice: EngineChoice, batch: Batch) -> tuple[type[Engine], bool, Arrays]:
    """The engine that could be built, whether it can share its examples, and its first state."""
    require_usable(batch.device, batch.setup.rule.dtype)
    batch.setup.require_unchanged()
    engine = choice.build(batch, quietly=True)  # the caller announces a fallback
    return engine.kind, engine.sharing_key is not None, engine.state()


def _advance(parts: list[_Part], first: int, stops: Integers, recorded: int | None) -> list[tuple[Records, Arrays]]:
    engines = []
    for part in parts:
        part.batch.setup.require_unchanged()
        engine = part.kind.build(dataclasses.replace(part.batch, blank=True))
        engine.restore(part.state)
        engines.append(engine)
    records = engines[0].advance_together(engines, first, stops, recorded)
    return [(own, engine.state()) for own, engine in zip(records, engines, strict=True)]


def _runs_in_a_part(job: Job, workers: int) -> int:
    runs = len(job.batch.runs)
    if job.batch.device.type != "cpu":
        return runs
    worthwhile = math.ceil(_PART_WORK / (job.engine.kind.work_per_example(job.setup) * max(job.last, 1)))
    if not job.engine.kind.is_compiled:  # its rounding depends on its batch, which must not depend on the cluster
        return max(worthwhile, _FEWEST_UNCOMPILED_RUNS)
    return max(worthwhile, math.ceil(runs / workers))


class Remote(Engine):
    """Holds the state here, and has workers advance it in parts."""

    slice_seconds = 8.0

    def __init__(self, job: Job, workers: Workers) -> None:
        batch = dataclasses.replace(job.batch, threads=0)
        size = _runs_in_a_part(job, workers.count)
        self._workers = workers
        self._rows = [slice(first, first + size) for first in range(0, len(batch.runs), size)]
        self._batches = [batch.part(rows) for rows in self._rows]
        kinds, sharing, states = zip(*workers.map(_begin, [(job.engine, part) for part in self._batches]), strict=True)
        # If one worker has had to fall back, all do.
        self._kind: type[Engine] = min(kinds, key=lambda kind: kind.is_compiled)
        self._state = {key: np.concatenate([state[key] for state in states]) for key in states[0]}
        if all(sharing):
            self.sharing_key = (self._kind, size, batch.examples_key)
        work = self._kind.work_per_example(batch.setup) * min(size, len(batch.runs))
        if not self._kind.is_compiled:
            work *= _UNCOMPILED_SLOWDOWN
        self.shortest_slice = max(FEWEST_EXAMPLES, int(_PART_WORK / work))

    @property
    def kind(self) -> type[Engine]:
        return self._kind

    def advance(self, first: int, stops: Integers, recorded: int | None = None) -> Records:
        return self.advance_together([self], first, stops, recorded)[0]

    @classmethod
    def advance_together(
        cls, engines: Sequence[Self], first: int, stops: Integers, recorded: int | None
    ) -> list[Records]:
        lead = engines[0]
        tasks = [[engine._part(k) for engine in engines] for k in range(len(lead._rows))]
        results = lead._workers.map(_advance, [(parts, first, stops, recorded) for parts in tasks])
        by_engine = zip(*results, strict=True)
        return [engine._joined(parts) for engine, parts in zip(engines, by_engine, strict=True)]

    def state(self) -> Arrays:
        return self._state

    def _part(self, k: int) -> _Part:
        return _Part(self._kind, self._batches[k], {key: array[self._rows[k]] for key, array in self._state.items()})

    def _joined(self, parts: Sequence[tuple[Records, Arrays]]) -> Records:
        """Takes over the parts' new states, and returns their records as one."""
        records, states = zip(*parts, strict=True)
        for rows, state in zip(self._rows, states, strict=True):
            for key, array in state.items():
                self._state[key][rows] = array
        return {name: np.concatenate([part[name] for part in records]) for name in records[0]}
