"""An engine that has workers do the learning.

A task is a pure function that brings its rule and its state along. So a worker needs no files, and a task that was
lost with its worker gives the same numbers elsewhere.
"""

import dataclasses
import math
import warnings

import numpy as np

from pblab._api.job import Job
from pblab._api.workers import Workers, one_at_a_time
from pblab._core.validation import Floats, Integers
from pblab._engines.base import FEWEST_EXAMPLES, Engine, work_per_example
from pblab._engines.batch import Batch
from pblab._engines.choice import build_engine
from pblab._store.files import Arrays

_PART_WORK = 1e9  # weights × examples: a fraction of a second, below which a task is mostly overhead


def _begin(name: str, batch: Batch) -> tuple[str, Arrays]:
    with one_at_a_time, warnings.catch_warnings(action="ignore"):  # the caller announces a fallback
        engine = build_engine(name, batch)
    return engine.name, engine.state()


def _advance(name: str, batch: Batch, state: Arrays, first: int, stops: Integers) -> tuple[Floats, Arrays]:
    engine = build_engine(name, dataclasses.replace(batch, blank=True))
    engine.restore(state)
    return engine.advance(first, stops), {key: array for key, array in engine.state().items() if key != "teacher"}


class Remote(Engine):
    """Holds the state here, and has workers advance it in parts."""

    slice_seconds = 8.0

    def __init__(self, job: Job, workers: Workers) -> None:
        batch, self._workers = job.batch, workers
        cost = work_per_example(job.engine, batch.setup.problem.N)
        size = math.ceil(_PART_WORK / (cost * max(int(job.counts[-1]), 1)))
        if batch.device.type != "cpu":
            size = len(batch.runs)
        elif job.engine == "torch":  # its rounding depends on its batch, which must not depend on the cluster
            size = max(size, 64)
        else:
            size = max(size, math.ceil(len(batch.runs) / workers.count))
        self._rows = [slice(first, first + size) for first in range(0, len(batch.runs), size)]
        self._parts = [dataclasses.replace(batch, runs=batch.runs[rows], threads=0) for rows in self._rows]
        names, states = zip(*workers.map(_begin, [(job.engine, part) for part in self._parts]), strict=True)
        self.name = "torch" if "torch" in names else names[0]
        self._state = {key: np.concatenate([state[key] for state in states]) for key in states[0]}
        part_cost = cost * min(size, len(batch.runs)) * (30 if self.name == "torch" else 1)
        self.shortest_slice = max(FEWEST_EXAMPLES, int(_PART_WORK / part_cost))

    def advance(self, first: int, stops: Integers) -> Floats:
        states = [{key: array[rows] for key, array in self._state.items()} for rows in self._rows]
        calls = [(self.name, part, state, first, stops) for part, state in zip(self._parts, states, strict=True)]
        records, results = zip(*self._workers.map(_advance, calls), strict=True)
        for state, result in zip(states, results, strict=True):
            for key, array in result.items():
                state[key][...] = array
        return np.concatenate(records, axis=1)

    def state(self) -> Arrays:
        return self._state
