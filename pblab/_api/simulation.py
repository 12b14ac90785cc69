"""Walking an engine through the recorded times, in slices short enough to answer Ctrl-C."""

import dataclasses
import time
from typing import Any

import numpy as np

from pblab._api.job import Job
from pblab._core.curves import QUANTITIES, Curves, at_columns, quantities
from pblab._core.validation import Floats, Integers
from pblab._engines.base import ALIVE, Engine
from pblab._engines.choice import build_engine
from pblab._store.files import Arrays

_MAX_SLICE = 2**20  # examples, each with its η in memory
_COARSE = 3e-3  # a weight's rounding over an update's size. At 0.1 Hebb's E_g is off by a quarter


class Simulation:
    """A simulation under way.

    Attributes:
        marks: The distinct example counts to record, of which the first `recorded` are done.
        position: The examples learned so far.
    """

    def __init__(self, job: Job, engine: Engine | None = None) -> None:
        self.job, self.engine = job, engine or build_engine(job.engine, job.batch)
        self.meta: dict[str, Any] = {
            **job.settings(),
            "engine": self.engine.name,
            "failures": [],
            "imprecise_from": None,
        }
        self.marks, self.recorded, self.position = np.unique(job.counts), 0, 0
        self._setup, self._lambda2 = job.batch.setup, job.batch.lambda2()
        self._N, self._bias, self._runs = self._setup.problem.N, self._setup.problem.bias, job.batch.runs
        self._table = np.empty((len(QUANTITIES), len(self._runs), self.marks.size))
        self._slice = min(self.engine.shortest_slice, _MAX_SLICE)

    @property
    def done(self) -> bool:
        return self.recorded == self.marks.size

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
        self._table = np.empty((len(QUANTITIES), len(self._runs), self.marks.size))
        self._table[..., : counts.size] = [getattr(stored, name) for name in QUANTITIES]

    def step(self) -> None:
        began, none_left = time.perf_counter(), len(self.meta["failures"]) == len(self._runs)
        if none_left:
            self._table[..., self.recorded :] = np.nan
            self.recorded, self.position = self.marks.size, int(self.marks[-1])
            return
        last = min(self.position + self._slice, int(self.marks[-1]))
        reached = int(np.searchsorted(self.marks, last, side="right"))
        stops = np.union1d(self.marks[self.recorded : reached], [last])
        records, failed_at = self.engine.advance(self.position, stops), self.engine.failures()
        self._note_failures(failed_at, records[0, :, -1])
        records[:, (failed_at[:, None] != ALIVE) & (failed_at[:, None] <= stops)] = np.nan
        values = quantities(self._bias, self._lambda2[:, None], *records[..., : reached - self.recorded])
        self._table[..., self.recorded : reached] = [values[name] for name in QUANTITIES]
        self.recorded, self.position = reached, last
        if self.meta["dtype"] == "float32" and self.engine.name != "reduced":
            self._note_precision(quantities(self._bias, self._lambda2, *records[..., -1]))
        growth = min(self.engine.slice_seconds / (time.perf_counter() - began), 8)
        self._slice = min(max(round(self._slice * growth), self.engine.shortest_slice), _MAX_SLICE)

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

    def _note_precision(self, now: dict[str, Floats]) -> None:
        """Compares a typical weight's rounding with the update for a typical mistake."""
        t = np.full(len(self._runs), self.position / self._N)
        inputs = {**now, "t": t, "lambda2": self._lambda2, "T": np.ones_like(t)}
        field = now["J"] * np.minimum(now["theta"], 1) / 2
        F = np.max([np.abs(self._setup.rule.on_arrays({**inputs, "u": u})) for u in (field, -field)], axis=0)
        update = self._setup.eta.for_examples(max(self.position - 1, 0), self.position, self._N).sum() * F / self._N
        rounding = now["J"] / self._N**0.5 * float(np.finfo(np.float32).eps)
        if self.meta["imprecise_from"] is None and ((update > 0) & (rounding > _COARSE * update)).any():
            self.meta["imprecise_from"] = self.position / self._N

    def curves(self, weights: bool = True) -> Curves:
        """All that is recorded. The arrays are views, which the next step may change."""
        rows: dict[str, Any] = dict(zip(QUANTITIES, self._table[..., : self.recorded], strict=True))
        if weights and "student" in (state := self.engine.state()):
            state["student"][state["failed_at"] != ALIVE] = np.nan
            rows |= {"student": state["student"], "teacher": state["teacher"]}
        t, meta = self.marks[: self.recorded] / self._N, {**self.meta, "examples": self.position}
        return Curves(t=t, lambda2=self._lambda2, meta=meta, _setup=self._setup, **rows)

    def result(self, theory: Curves | None = None) -> Curves:
        return asked_for(dataclasses.replace(self.curves(), theory=theory), self.job)


def asked_for(curves: Curves, job: Job) -> Curves:
    """The job's times out of a record that has them all. One that went further has no weights for them."""
    t = job.counts / curves.meta["N"]
    if curves.meta["examples"] != job.counts[-1]:
        meta = {**curves.meta, "failures": [failure for failure in curves.meta["failures"] if failure["t"] <= t[-1]]}
        curves = dataclasses.replace(curves, student=None, teacher=None, meta=meta)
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
            "float32 weights, and rounding may bias the curves. Use float64."
        )
    return said
