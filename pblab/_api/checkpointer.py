"""Keeping a run in its folder while it goes: settings, theory, checkpoints, TensorBoard and the figure."""

import contextlib
import json
import operator
import os
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any

import numpy as np

from pblab._api.job import Job, versions
from pblab._api.simulation import Simulation, asked_for
from pblab._core.curves import Curves
from pblab._core.validation import Floats, warn
from pblab._rule.setup import LearningSetup
from pblab._store.files import CURVES, THEORY, load, read_npz, stored_theory, write_npz
from pblab._store.folder import FIGURE, SETTINGS, RunFolder
from pblab._views.board import Board
from pblab._views.plots import overview_pixels, write_png

_CHECKPOINT_SECONDS = (1.0, 9.0)  # between these, saving takes a fiftieth of the time


def identity(setup: LearningSetup) -> dict[str, Any]:
    schedule = setup.eta.function
    return {"rule": setup.rule.fingerprint, "eta": schedule and schedule.fingerprint}


def settings_to_keep(job: Job) -> dict[str, Any]:
    engine = "fused" if job.engine == "auto" else job.engine
    return {**job.settings(), "engine": engine, "identity": identity(job.batch.setup)}


def finished_run(job: Job, folder: Path, with_theory: bool) -> Curves | None:
    """The job's result, if an admitted folder holds all that it asks for."""
    with contextlib.suppress(OSError, ValueError):  # a Checkpointer will say what is wrong
        if json.loads((folder / SETTINGS).read_bytes())["finished"] and (folder / FIGURE).exists():
            stored = load(folder)
            if np.isin(job.counts / stored.meta["N"], stored.t).all() and (stored.theory or not with_theory):
                return asked_for(stored, job)
    return None


class Checkpointer:
    """Building one takes the folder's lock and may refuse; nothing in the folder changes before `begin`.

    `call(function, *arguments)` does the slow work, the theory and the figure, which a sweep has done elsewhere.
    """

    def __init__(
        self,
        simulation: Simulation,
        out: str | os.PathLike[str],
        overwrite: bool,
        stack: contextlib.ExitStack,
        call: Callable[..., Any] = operator.call,
    ) -> None:
        self.simulation, self.folder, self._stack, self._call = simulation, RunFolder(out), stack, call
        self.theory: Curves | None = None
        self._board: Board | None = None
        self._settings = {**settings_to_keep(simulation.job), "engine": simulation.engine.name}
        stack.enter_context(self.folder.locked())
        self._stored = self.folder.check_resumable(
            self._settings, overwrite, any_weights=simulation.job.engine == "auto"
        )
        if self._stored and (self.folder.path / CURVES).exists():
            simulation.resume(*read_npz(self.folder.path / CURVES))

    def begin(self, with_theory: bool) -> None:
        simulation, path = self.simulation, self.folder.path
        t = simulation.marks / simulation.meta["N"]
        if self._stored:
            if finished := finished_run(simulation.job, path, with_theory):
                simulation.meta |= {name: finished.meta[name] for name in ("engine", "device", "versions")}
                self.theory = stored_theory(path, t)
                return
            try:
                self.theory = stored_theory(path, t)
            except ValueError:  # damaged, and it can be solved again
                (path / THEORY).unlink()
        else:
            self.folder.clear()
        self.folder.write_settings({"finished": False, **self._settings})
        self._board = self._open("simulation", t)
        self._board.describe(simulation.meta)
        self._board.log(simulation.curves(weights=False))
        self.checkpoint()
        if with_theory and not self.theory:
            self.theory = self._theory_or_warning(t)
        if self.theory:
            write_npz(self.theory, path / THEORY)
            self._open("theory", t).log(self.theory)
        self._timed = (time.perf_counter(), simulation.position)

    def _open(self, name: str, t: Floats) -> Board:
        return self._stack.enter_context(contextlib.closing(Board(self.folder.path / name, t)))

    def update(self) -> None:
        if not self._board:
            return
        if self.simulation.done or time.perf_counter() > self._due:
            self.checkpoint()
            (began, first), now = self._timed, time.perf_counter()
            if self.simulation.position > first:
                speed = (self.simulation.position - first) * self.simulation.meta["runs"] / (now - began)
                self._board.scalars(self.simulation.position, {"speed/examples_per_second": speed})
            self._timed = (now, self.simulation.position)
        self._board.log(self.simulation.curves(weights=False))

    def checkpoint(self) -> None:
        if self._board:
            began = time.perf_counter()
            write_npz(self.simulation.curves(), self.folder.path / CURVES, self.simulation.engine.state())
            now = time.perf_counter()
            self._due = now + float(np.clip(50 * (now - began), *_CHECKPOINT_SECONDS))

    def finish(self) -> None:
        if self._board:
            curves = self.simulation.curves(weights=False)
            curves.theory = self.theory
            write_png(pixels := self._call(overview_pixels, curves), self.folder.path / FIGURE)
            self._board.conclude(curves, pixels)
            self.folder.write_settings({"finished": True, **self._settings})

    def _theory_or_warning(self, t: Floats) -> Curves | None:
        from pblab._api.compare import theory_of  # scipy's solvers take a while to import

        batch = self.simulation.job.batch
        try:
            theory: Curves = self._call(theory_of, batch.setup, t, batch.lambda2())
        except CancelledError:
            raise
        except Exception as error:  # whatever it is, it must not cost the simulation
            warn(f"The theory of {self.simulation.meta['rule']} failed: {error}")
            return None
        return theory


def keep_theory(setup: LearningSetup, t: Floats, method: str, out: str | os.PathLike[str], overwrite: bool) -> Curves:
    """A folder with a theory and no simulation."""
    from pblab.theory._solve import averaged

    folder = RunFolder(out)
    settings = {**setup.settings(), "method": method, "versions": versions(), "identity": identity(setup)}
    with folder.locked():
        folder.check_resumable(settings, overwrite)
        theory = averaged(setup, t, method)
        folder.clear()
        folder.write_settings(settings)
        write_npz(theory, folder.path / THEORY)
        with contextlib.closing(Board(folder.path / "theory", t)) as board:
            board.describe(theory.meta)
            board.log(theory)
            write_png(pixels := overview_pixels(theory), folder.path / FIGURE)
            board.conclude(theory, pixels)
    return theory
