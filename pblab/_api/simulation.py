"""Taking engines through the recorded times, in slices short enough to answer Ctrl-C."""

import dataclasses
import time
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from pblab._api.job import Job
from pblab._core.curves import QUANTITIES, Curves, as_fields, at_columns, quantities, quantities_on_data, series
from pblab._core.validation import Arrays, Floats, Integers
from pblab._engines.base import ALIVE, FEWEST_EXAMPLES, Engine, record_names
from pblab._engines.choice import build_engine

_MAX_SLICE = 2**20  # examples, each with its η in memory
_MAX_SNAPSHOTS = 2**22  # weights that a slice keeps for the training error
_COARSE = 3e-3  # a weight's rounding over an update's size. At 0.1 Hebb's E_g is off by a quarter


class Simulation:
    """A simulation under way.

    Attributes:
        marks: The distinct example counts to record, of which the first `recorded` are done.
        position: The examples learned so far.
    """

    def __init__(self, job: Job, engine: Engine | None = None) -> None:
        self.job, self.engine = job, engine or build_engine(job.engine, job.batch)
        self.meta: dict[str, Any] = job.settings()
        self.meta |= {"engine": self.engine.name, "failures": [], "imprecise_from": None}
        self.marks, self.recorded, self.position = np.unique(job.counts), 0, 0
        self._setup, self._lambda2 = job.batch.setup, job.batch.lambda2()
        self._N, self._runs, self._state_dict = self._setup.problem.N, job.batch.runs, self._setup.rule.state_arrays()
        self._names = list(dict.fromkeys([*QUANTITIES, *record_names(self._setup)[4:]]))
        self._table = np.empty((len(self._names), len(self._runs), self.marks.size))
        self._slice = 0

    @property
    def recorded_bytes(self) -> int:
        return int(self._table[..., : self.recorded].nbytes)

    @property
    def done(self) -> bool:
        return self.recorded == self.marks.size

    @property
    def company(self) -> Hashable:
        """The same for simulations that can take their next slice together."""
        key = self.engine.sharing_key
        return id(self) if key is None else (key, self.position, self.marks[self.recorded :].tobytes())

    def resume(self, stored: Curves, state: Arrays) -> None:
        """Goes on from a checkpoint, and keeps every time that it has."""
        self.position, counts = stored.meta["examples"], np.rint(stored.t * self._N).astype(np.int64)
        if (missed := np.setdiff1d(self.marks[self.marks < self.position], counts)).size:
            raise ValueError(
                f"The stored run is at t = {self.position / self._N:g} and did not record t = {missed[0] / self._N:g}. "
                "Ask for its times or later ones, choose another out, or replace it with overwrite."
            )
        self.engine.restore(state)
        self.meta |= {name: stored.meta[name] for name in ("failures", "imprecise_from")}
        self.marks, self.recorded = np.union1d(self.marks, counts), counts.size
        self._table = np.empty((len(self._names), len(self._runs), self.marks.size))
        self._table[..., : counts.size] = [series(stored)[name] for name in self._names]

    @staticmethod
    def step(together: Sequence["Simulation"]) -> None:
        """One slice, for simulations of one `company`."""
        began, lead = time.perf_counter(), together[0]
        for schedule in filter(None, (simulation._setup.eta.function for simulation in together)):
            schedule.require_unchanged()
        shortest = max(lead.engine.shortest_slice // len(together), min(lead.engine.shortest_slice, FEWEST_EXAMPLES))
        size, ahead = min(max(lead._slice, shortest), _MAX_SLICE), lead.marks[lead.recorded :]
        if lead._setup.is_finite:
            ahead = ahead[: 1 + _MAX_SNAPSHOTS // (len(together) * len(lead._runs) * max(lead._N, 64))]
        last = min(lead.position + size, int(ahead[-1]))
        recorded, engines = int(np.searchsorted(ahead, last, side="right")), [each.engine for each in together]
        stops = np.union1d(ahead[:recorded], [last])
        results = lead.engine.advance_together(engines, lead.position, stops, recorded)
        for simulation, records in zip(together, results, strict=True):
            simulation._take(records, stops, recorded)
        growth = min(lead.engine.slice_seconds / (time.perf_counter() - began), 8)
        for simulation in together:
            simulation._slice = round(size * growth)

    def _take(self, records: Floats, stops: Integers, recorded: int) -> None:
        failed_at = self.engine.failures()
        self._note_failures(failed_at, records[0, :, -1])
        records[:, (failed_at[:, None] != ALIVE) & (failed_at[:, None] <= stops)] = np.nan
        if recorded:
            values = self._quantities(records[..., :recorded])
            self._table[..., self.recorded : self.recorded + recorded] = [values[name] for name in self._names]
        self.recorded, self.position = self.recorded + recorded, int(stops[-1])
        if self.meta["dtype"] == "float32" and self.meta["imprecise_from"] is None and self._is_coarse(records):
            self.meta["imprecise_from"] = self.position / self._N
        if len(self.meta["failures"]) == len(self._runs):
            self._table[..., self.recorded :] = np.nan
            self.recorded, self.position = self.marks.size, int(self.marks[-1])

    def _quantities(self, records: Floats) -> dict[str, Floats]:
        named = dict(zip(record_names(self._setup), records, strict=True))
        if self.meta["data"]:
            return named | quantities_on_data(named["Q"], named["S"], named["E_g"])
        return named | quantities(self.meta["bias"], self._lambda2[:, None], *records[:4])

    def _note_failures(self, failed_at: Integers, Q: Floats) -> None:
        failed = np.flatnonzero(failed_at != ALIVE)
        if failed.size == len(self.meta["failures"]):
            return
        known = {failure["run"] for failure in self.meta["failures"]}
        new = [
            {"run": self._runs[row], "t": int(failed_at[row]) / self._N, "reason": _reason(Q[row])}
            for row in failed
            if self._runs[row] not in known
        ]
        self.meta["failures"] = sorted(self.meta["failures"] + new, key=lambda failure: (failure["t"], failure["run"]))

    def _is_coarse(self, records: Floats) -> bool:
        """Compares a typical weight's rounding with the update for a typical mistake."""
        rule, eps = self._setup.rule, float(np.finfo(np.float32).eps)
        if rule.memory and max(self.position / 30, self._N) * eps > _COARSE:  # a running mean moves by 1/N or 1/m
            return True
        if self.engine.name == "reduced":
            return False
        now = {name: rows[:, 0] for name, rows in self._quantities(records[..., -1:]).items()}
        t = np.full(len(self._runs), self.position / self._N)
        inputs = {**now, "t": t, "lambda2": self._lambda2, "T": np.ones_like(t)}
        inputs |= {memory.symbol: now[f"memory/{memory.key}"] for memory in rule.numbers}
        field = now["J"] * np.fmin(now["theta"], 1) / 2
        F = np.max([np.abs(rule.on_arrays({**inputs, "u": u})) for u in (field, -field)], axis=0)
        rate = self._setup.eta.for_examples(max(self.position - 1, 0), self.position, self._N).sum() / self._N
        # The torch engine rounds the factor 1 − ηγ/N itself.
        decay_drowns = 0 < rate * self._setup.weight_decay < eps / (10 * _COARSE)
        return bool(decay_drowns or ((rate * F > 0) & (now["J"] / self._N**0.5 * eps > _COARSE * rate * F)).any())

    def curves(self, weights: bool = True) -> Curves:
        """All that is recorded. The arrays are views, which the next step may change."""
        named = dict(zip(self._names, self._table[..., : self.recorded], strict=True))
        vectors: dict[str, Any] = {}
        if weights:
            state = self.engine.state()
            lost = ["student", "measured", *(f"memory/{memory.key}" for memory in self._setup.rule.vectors)]
            for name in state.keys() & {*lost, *["teacher"] * (self.meta["drift"] > 0)}:
                state[name][state["failed_at"] != ALIVE] = np.nan
            vectors = {name: state[name] for name in ("student", "teacher", "measured") if name in state}
            named |= {name: state[name] for name in lost[2:]}
        t, meta = self.marks[: self.recorded] / self._N, {**self.meta, "examples": self.position}
        return Curves(t=t, lambda2=self._lambda2, meta=meta, state_dict=self._state_dict, **as_fields(named), **vectors)

    def result(self, theory: Curves | None = None) -> Curves:
        return asked_for(dataclasses.replace(self.curves(), theory=theory), self.job)


def asked_for(curves: Curves, job: Job) -> Curves:
    """The job's times out of a record that has them all. One that went further has no weights for them."""
    t = job.counts / curves.meta["N"]
    if curves.meta["examples"] != job.counts[-1]:
        meta = {**curves.meta, "failures": [failure for failure in curves.meta["failures"] if failure["t"] <= t[-1]]}
        numbers = as_fields(series(curves))["memory"]
        curves = dataclasses.replace(curves, student=None, teacher=None, measured=None, memory=numbers, meta=meta)
    curves._setup = job.batch.setup
    return curves if np.array_equal(curves.t, t) else at_columns(curves, np.searchsorted(curves.t, t))


def _reason(Q: float) -> str:
    return "Q underflowed" if Q < 1 else "diverged" if Q > 1 else "F was not finite"


def concerns(meta: dict[str, Any]) -> list[str]:
    """What a user must hear about a finished simulation."""
    said = []
    if failures := meta["failures"]:
        first = failures[0]
        said.append(
            f"{meta['rule']}: {len(failures)} of {meta['runs']} runs failed, first run {first['run']} at "
            f"t = {first['t']:g} ({first['reason']}). They are NaN from there on, and so are the means."
        )
    if meta["imprecise_from"] is not None:
        said.append(
            f"{meta['rule']}: by t = {meta['imprecise_from']:g} the updates are too small for the precision of "
            "float32, and rounding may bias the curves. Use float64."
        )
    return said
