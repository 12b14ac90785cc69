"""An engine that has workers do the learning.

A task is a pure function that brings its rule and its state along. So a worker needs no files, and a task that was
lost with its worker gives the same numbers elsewhere.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from pblab._api.job import Job
from pblab._api.workers import Workers
from pblab._core.validation import Arrays, Floats, Integers
from pblab._engines.base import FEWEST_EXAMPLES, Engine, work_per_example
from pblab._engines.batch import Batch
from pblab._engines.choice import build_engine
from pblab._engines.devices import require_usable

_PART_WORK = 1e9  # weights × examples: a fraction of a second, below which a task is mostly overhead


def _begin(name: str, batch: Batch) -> tuple[str, type[Engine] | None, Arrays]:
    require_usable(batch.device, batch.setup.rule.dtype)
    batch.setup.require_unchanged()
    engine = build_engine(name, batch, quietly=True)  # the caller announces a fallback
    return engine.name, type(engine) if engine.sharing_key else None, engine.state()


def _advance(
    learners: list[tuple[str, Batch, Arrays]], first: int, stops: Integers, recorded: int | None
) -> list[tuple[Floats, Arrays]]:
    engines = []
    for name, batch, state in learners:
        batch.setup.require_unchanged()
        engines.append(build_engine(name, dataclasses.replace(batch, blank=True)))
        engines[-1].restore(state)
    records = engines[0].advance_together(engines, first, stops, recorded)
    return [(own, engine.state()) for own, engine in zip(records, engines, strict=True)]


class Remote(Engine):
    """Holds the state here, and has workers advance it in parts."""

    slice_seconds = 8.0

    def __init__(self, job: Job, workers: Workers) -> None:
        batch, self._workers = dataclasses.replace(job.batch, threads=0), workers
        cost = work_per_example(job.engine, batch.setup)
        size = math.ceil(_PART_WORK / (cost * max(int(job.counts[-1]), 1)))
        if batch.device.type != "cpu":
            size = len(batch.runs)
        elif job.engine == "torch":  # its rounding depends on its batch, which must not depend on the cluster
            size = max(size, 64)
        else:
            size = max(size, math.ceil(len(batch.runs) / workers.count))
        self._rows = [slice(first, first + size) for first in range(0, len(batch.runs), size)]
        self._parts = [batch.part(rows) for rows in self._rows]
        names, kinds, states = zip(*workers.map(_begin, [(job.engine, part) for part in self._parts]), strict=True)
        self.name = "torch" if "torch" in names else names[0]
        self.sharing_key = (kinds, size, batch.examples_key) if all(kinds) else None
        self._state = {key: np.concatenate([state[key] for state in states]) for key in states[0]}
        part_cost = cost * min(size, len(batch.runs)) * (30 if self.name == "torch" else 1)
        self.shortest_slice = max(FEWEST_EXAMPLES, int(_PART_WORK / part_cost))

    def advance(self, first: int, stops: Integers, recorded: int | None = None) -> Floats:
        return self.advance_together([self], first, stops, recorded)[0]

    @classmethod
    def advance_together(
        cls, engines: Sequence[Self], first: int, stops: Integers, recorded: int | None
    ) -> list[Floats]:
        parts = [[engine._part(k) for engine in engines] for k in range(len(engines[0]._rows))]
        results = engines[0]._workers.map(_advance, [(learners, first, stops, recorded) for learners in parts])
        for learners, found in zip(parts, results, strict=True):
            for (_, _, state), (_, new) in zip(learners, found, strict=True):
                for key, array in new.items():
                    state[key][...] = array
        return [np.concatenate([found[k][0] for found in results], axis=1) for k in range(len(engines))]

    def _part(self, k: int) -> tuple[str, Batch, Arrays]:
        return self.name, self._parts[k], {key: array[self._rows[k]] for key, array in self._state.items()}

    def state(self) -> Arrays:
        return self._state
