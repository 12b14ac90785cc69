"""Taking engines through the recorded times, in slices short enough to answer Ctrl-C."""

import collections
import dataclasses
import time
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from pblab._core.normality import COUNTED_INPUTS, Cause
from pblab._core.outcome import Failure, NonNormal, Outcome
from pblab._core.record import HIDDEN_STATE, Record, at_counts, outcome_of, squared_lengths
from pblab._core.validation import Arrays, Floats, Integers
from pblab._driver.job import Job
from pblab._driver.precision import is_too_coarse
from pblab._engines.base import ALIVE, FEWEST_EXAMPLES, Engine, Records
from pblab._engines.cpu.measuring import empty_records, needs_snapshots
from pblab._results.curves import Curves

_MAX_SNAPSHOTS = 2**22  # weights that a slice keeps for counting errors
_LEAST_WIDTH = 64  # of a snapshot
_MOST_GROWTH = 8  # of a slice over the last
_LARGE_Q = 1e30  # in either dtype a run diverges only beyond this
_MISTAKES_SO_FAR = "mistakes_so_far"


class Simulation:
    """A simulation under way.

    Attributes:
        counts: The distinct example counts to record, of which the first `recorded` are done.
    """

    def __init__(self, job: Job, engine: Engine | None = None) -> None:
        self.job = job
        self.engine = engine or job.engine.build(job.batch)
        self.spec = job.spec().but(engine=self.engine.kind.name)
        self.outcome = Outcome()
        self.counts = np.unique(job.counts)
        self.recorded = 0
        self._setup = setup = job.setup
        self._runs = job.batch.runs
        self._lambda2 = job.batch.lambda2()
        self._state_dict = setup.rule.state_arrays()
        self._table = self._room_for(self._no_records())
        self._mistakes = np.zeros(len(self._runs))  # before the present slice
        self._slice = 0
        if job.origin:
            self.engine.restore(job.origin.state_for(setup, self.engine.state()))
            self.outcome = job.origin.outcome
            self._mistakes = job.origin.mistakes

    @property
    def position(self) -> int:
        """The examples learned so far."""
        return self.outcome.examples

    @property
    def t(self) -> Floats:
        """All times, whether recorded yet or not."""
        return self.counts / self.spec.N

    @property
    def recorded_bytes(self) -> int:
        return sum(rows[:, : self.recorded].nbytes for rows in self._table.values())

    @property
    def done(self) -> bool:
        return self.recorded == self.counts.size

    @property
    def slice_key(self) -> Hashable:
        """The same for simulations that can take their next slice together."""
        key = self.engine.sharing_key
        return id(self) if key is None else (key, self.position, self.counts[self.recorded :].tobytes())

    def resume(self, stored: Record, state: Arrays) -> None:
        """Goes on from a checkpoint, and keeps every time that it has."""
        N = self.spec.N
        outcome = outcome_of(stored)
        counts = np.rint(stored.t * N).astype(np.int64)
        missed = np.setdiff1d(self.counts[self.counts < outcome.examples], counts)
        if missed.size:
            raise ValueError(
                f"The stored run is at t = {outcome.examples / N:g} and did not record t = {missed[0] / N:g}. "
                "Ask for its times or later ones, choose another out, or replace it with overwrite."
            )
        self.engine.restore(state)
        self._mistakes = state.get(_MISTAKES_SO_FAR, np.full(len(self._runs), np.nan))  # format 2 has none
        self.outcome = outcome
        self.counts = np.union1d(self.counts, counts)
        self.recorded = 0
        self._table = self._room_for(self._table)
        self._append(stored.arrays, counts.size)

    @staticmethod
    def step(together: Sequence["Simulation"]) -> None:
        """One slice, for simulations with one `slice_key`."""
        began = time.perf_counter()
        lead = together[0]
        for simulation in together:
            for function in (simulation._setup.eta.function, simulation._setup.source.input_function):
                if function:
                    function.require_unchanged()
        size, stops, recorded = lead._next_slice(together)
        engines = [simulation.engine for simulation in together]
        results = lead.engine.advance_together(engines, lead.position, stops, recorded)
        for simulation, records in zip(together, results, strict=True):
            simulation._take(records, stops, recorded)
        growth = min(lead.engine.slice_seconds / (time.perf_counter() - began), _MOST_GROWTH)
        has_counted = any((records["non_normal"] > 0).any() for records in results if "counted" in records)
        for simulation in together:
            simulation._slice = round(size * growth)
            if has_counted:  # each slice draws those inputs again, so a shorter one would save no time
                simulation._slice = max(simulation._slice, COUNTED_INPUTS)

    def state(self) -> Arrays:
        """What `resume` needs beside the curves."""
        return self.engine.state() | {_MISTAKES_SO_FAR: self._mistakes}

    def curves(self, weights: bool = True) -> Curves:
        """All that is recorded. The arrays are views, which the next step may change."""
        vectors: dict[str, Any] = {}
        if weights:
            state = self._final_vectors()
            vectors = {name: state.get(name) for name in ("student", "teacher", "measured")}
            vectors["_state"] = {name: state[name] for name in HIDDEN_STATE if name in state}
            vectors["_vectors"] = {memory.record: state[memory.record] for memory in self._setup.rule.vectors}
        return Curves(
            t=self.t[: self.recorded],
            lambda2=self._lambda2,
            meta=self.spec.to_meta() | self.outcome.to_meta(),
            state_dict=self._state_dict,
            arrays={name: rows[:, : self.recorded] for name, rows in self._table.items()},
            **vectors,
        )

    def result(self, theory: Curves | None = None) -> Curves:
        return asked_for(dataclasses.replace(self.curves(), theory=theory), self.job)

    def _no_records(self) -> Arrays:
        """All that the source and the engine record, at no time yet."""
        setup = self._setup
        empty = np.empty((len(self._runs), 0))
        records = collections.defaultdict(lambda: empty, empty_records(setup, len(self._runs)))
        names = (
            *setup.source.error_names,
            *self.engine.kind.record_names,
            *(each.record for each in setup.rule.numbers),
        )
        return setup.source.quantities(records, self._lambda2) | {name: records[name] for name in names}

    def _room_for(self, arrays: Arrays) -> Arrays:
        return {name: np.empty((len(self._runs), self.counts.size, *rows.shape[2:])) for name, rows in arrays.items()}

    def _next_slice(self, together: Sequence["Simulation"]) -> tuple[int, Integers, int]:
        """Its nominal size, its stops, and how many of those are to be recorded."""
        learners = len(together)
        shortest = self.engine.shortest_slice
        shortest = max(shortest // learners, min(shortest, FEWEST_EXAMPLES))
        kind = self.engine.kind
        batch = self._setup.batch_size
        size = max(min(max(self._slice, shortest), kind.longest_slice(self._setup)) // batch, 1) * batch
        ahead = self.counts[self.recorded :]
        setups = [simulation._setup for simulation in together]
        needs_teachers = kind.has_weights and any(setup.may_count or not setup.is_plain for setup in setups)
        if needs_teachers and (self._setup.source.drift or not kind.keeps_snapshots):
            ahead = ahead[:1]
        elif any(needs_snapshots(setup, kind.has_weights) for setup in setups):
            width = max(self.spec.N if kind.has_weights else 0, _LEAST_WIDTH, self._setup.source.clusters)
            vectors = len(self._runs) * sum(setup.K * (1 + (setup.K + setup.M) // _LEAST_WIDTH) for setup in setups)
            ahead = ahead[: 1 + _MAX_SNAPSHOTS // (vectors * width)]
        last = min(self.position + size, int(ahead[-1]))
        recorded = int(np.searchsorted(ahead, last, side="right"))
        return size, np.union1d(ahead[:recorded], [last]), recorded

    def _take(self, records: Records, stops: Integers, recorded: int) -> None:
        failed_at = self.engine.failures()
        self._note_failures(failed_at, squared_lengths(records["Q"])[:, -1])
        has_failed = (failed_at[:, None] != ALIVE) & (failed_at[:, None] <= stops)
        records["mistakes"] = self._mistakes[:, None] + records["mistakes"]
        self._mistakes = records["mistakes"][:, -1].copy()
        for rows in records.values():
            rows[has_failed] = np.nan
        if recorded:
            values = self._quantities(records, slice(recorded))
            if "counted" in values:
                self._use_count(values, stops[:recorded] / self.spec.N)
            self._append(values, recorded)
        self._note(examples=int(stops[-1]))
        if self.spec.dtype == "float32" and self.outcome.imprecise_from is None:
            now = {name: rows[:, 0] for name, rows in self._quantities(records, slice(-1, None)).items()}
            if self._setup.rule.transforms:  # the measured vector has the raw inputs' units, and the steps do not
                now["J"] = np.linalg.norm(self.engine.state()["student"].astype(np.float64), axis=-1)
            if is_too_coarse(self._setup, self.position, now, self._lambda2, self.engine.kind.has_weights):
                self._note(imprecise_from=self.position / self.spec.N)
        if len(self.outcome.failures) == len(self._runs):
            self._append(dict.fromkeys(self._table, np.full(1, np.nan)), self.counts.size - self.recorded)
            self._note(examples=int(self.counts[-1]))

    def _quantities(self, records: Records, stops: slice) -> dict[str, Floats]:
        chosen = {name: rows[:, stops] for name, rows in records.items()}
        return chosen | self._setup.source.quantities(chosen, self._lambda2)

    def _append(self, values: dict[str, Floats], count: int) -> None:
        columns = slice(self.recorded, self.recorded + count)
        for name, rows in self._table.items():
            rows[:, columns] = values[name]
        self.recorded += count

    def _use_count(self, values: dict[str, Floats], t: Floats) -> None:
        """In place of the formula, where that fails."""
        causes = np.nan_to_num(values["non_normal"]).max(0)
        places = np.flatnonzero(causes)
        if not places.size:
            return
        values["E_g"] = np.where(values["non_normal"] > 0, values["counted"], values["E_g"])
        vector = Cause(int(causes[places[0]])).name.lower()
        found = NonNormal(vector=vector, t=float(t[places[0]]), until=float(t[places[-1]]))
        self.outcome = self.outcome.with_count(found, COUNTED_INPUTS)

    def _note(self, **changes: Any) -> None:
        self.outcome = dataclasses.replace(self.outcome, **changes)

    def _note_failures(self, failed_at: Integers, Q: Floats) -> None:
        failed = np.flatnonzero(failed_at != ALIVE)
        failures = list(self.outcome.failures)
        if failed.size == len(failures):
            return
        known = {failure["run"] for failure in failures}
        for row in failed:
            if self._runs[row] not in known:
                t = int(failed_at[row]) / self.spec.N
                failures.append(Failure(run=self._runs[row], t=t, reason=_reason(Q[row])))
        self._note(failures=sorted(failures, key=lambda failure: (failure["t"], failure["run"])))

    def _final_vectors(self) -> Arrays:
        """The engine's state, with NaN for what a failed run has left at some earlier time."""
        state = self.engine.state()
        stale = ["student", "measured", *(memory.record for memory in self._setup.rule.vectors)]
        if self.spec.drift:
            stale.append("teacher")
        for name in state.keys() & stale:
            state[name][state["failed_at"] != ALIVE] = np.nan
        return state


def asked_for(curves: Curves, job: Job) -> Curves:
    """The job's times out of a record that has them all."""
    curves._setup = job.setup
    if test_set := job.spec().test_set:  # which version 0.2 did not store
        curves.meta["test_set"] = test_set
    return at_counts(curves, job.counts)


def _reason(Q: Floats) -> str:
    """From the squared length of each unit."""
    if np.isnan(Q).any():
        return "F was not finite"
    return "diverged" if Q.max() > _LARGE_Q else "Q underflowed"
