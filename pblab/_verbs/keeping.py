"""Keeping a run in its folder while it goes: settings, theory, checkpoints, TensorBoard and the figure."""

import contextlib
import os
import time
import warnings
from typing import Any

import numpy as np

from pblab._core.curves import Curves
from pblab._core.values import Floats
from pblab._output.board import Board
from pblab._output.files import CURVES, THEORY, read_npz, stored_theory, write_npz
from pblab._output.folder import FIGURE, RunFolder
from pblab._output.plots import save_overview
from pblab._plugin.learner import Learner
from pblab._verbs.job import versions
from pblab._verbs.walk import Walk

_CHECKPOINT_SECONDS = (1.0, 9.0)  # between these, saving takes a fiftieth of the time


def identity(learner: Learner) -> dict[str, Any]:
    schedule = learner.eta.function
    return {"rule": learner.rule.fingerprint(), "eta": schedule and schedule.fingerprint()}


class Keeper:
    """Building one takes the folder's lock and may refuse; nothing in the folder changes before `begin`."""

    def __init__(self, walk: Walk, out: str | os.PathLike[str], overwrite: bool, stack: contextlib.ExitStack) -> None:
        self.walk, self.folder, self._stack = walk, RunFolder(out), stack
        self.theory: Curves | None = None
        self._board: Board | None = None
        self._settings = {
            **walk.job.settings(),
            "engine": walk.engine.name,
            "identity": identity(walk.job.batch.learner),
        }
        stack.enter_context(self.folder.locked())
        self._stored = self.folder.admit(self._settings, overwrite, any_weights=walk.job.engine == "auto")
        if self._stored and (self.folder.path / CURVES).exists():
            walk.resume(*read_npz(self.folder.path / CURVES))
        self.resumed_at = walk.position

    def begin(self, with_theory: bool) -> None:
        walk, path = self.walk, self.folder.path
        t = walk.marks / walk.meta["N"]
        if self._stored:
            with contextlib.suppress(ValueError):  # a damaged theory is solved again
                self.theory = stored_theory(path, t)
            finished = walk.done and self._stored.get("finished") and (path / FIGURE).exists()
            if finished and (self.theory or not with_theory):
                walk.meta |= {name: self._stored[name] for name in ("engine", "device", "versions")}
                return
        else:
            self.folder.clear()
        self.folder.write_settings({"finished": False, **self._settings})
        self._board = self._open("simulation", t)
        self._board.describe(walk.meta)
        self._board.log(walk.curves(weights=False))
        self.checkpoint()
        if with_theory and not self.theory:
            self.theory = _theory_or_warning(walk, t)
        if self.theory:
            write_npz(self.theory, path / THEORY)
            self._open("theory", t).log(self.theory)
        self._timed = (time.perf_counter(), walk.position)

    def _open(self, name: str, t: Floats) -> Board:
        return self._stack.enter_context(contextlib.closing(Board(self.folder.path / name, t)))

    def update(self) -> None:
        if not self._board:
            return
        if self.walk.done or time.perf_counter() > self._due:
            self.checkpoint()
            (began, first), now = self._timed, time.perf_counter()
            if self.walk.position > first:
                speed = (self.walk.position - first) * self.walk.meta["runs"] / (now - began)
                self._board.scalars(self.walk.position, {"speed/examples_per_second": speed})
            self._timed = (now, self.walk.position)
        self._board.log(self.walk.curves(weights=False))

    def checkpoint(self) -> None:
        if self._board:
            began = time.perf_counter()
            write_npz(self.walk.curves(), self.folder.path / CURVES, self.walk.engine.state())
            now = time.perf_counter()
            self._due = now + float(np.clip(50 * (now - began), *_CHECKPOINT_SECONDS))

    def finish(self) -> None:
        if self._board:
            curves = self.walk.curves(weights=False)
            curves.theory = self.theory
            self._board.conclude(curves, save_overview(curves, self.folder.path / FIGURE))
            self.folder.write_settings({"finished": True, **self._settings})


def _theory_or_warning(walk: Walk, t: Floats) -> Curves | None:
    from pblab._verbs.compare import theory_of  # scipy's solvers take a while to import

    try:
        return theory_of(walk.job.batch.learner, t, walk.job.batch.lambda2())
    except Exception as error:  # whatever it is, it must not cost the simulation
        warnings.warn(f"The theory of {walk.meta['rule']} failed: {error}", RuntimeWarning, stacklevel=2)
        return None


def keep_theory(learner: Learner, t: Floats, method: str, out: str | os.PathLike[str], overwrite: bool) -> Curves:
    """A folder with a theory and no simulation."""
    from pblab.theory._solve import averaged

    folder = RunFolder(out)
    settings = {**learner.settings(), "method": method, "versions": versions(), "identity": identity(learner)}
    with folder.locked():
        folder.admit(settings, overwrite)
        theory = averaged(learner, t, method)
        folder.clear()
        folder.write_settings(settings)
        write_npz(theory, folder.path / THEORY)
        with contextlib.closing(Board(folder.path / "theory", t)) as board:
            board.describe(theory.meta)
            board.log(theory)
            board.conclude(theory, save_overview(theory, folder.path / FIGURE))
    return theory
