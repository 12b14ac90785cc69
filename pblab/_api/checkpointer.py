"""Keeping a run in its folder while it goes: settings, theory, checkpoints, TensorBoard and the figure."""

import contextlib
import json
import os
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pblab._api.job import Job, versions
from pblab._api.prediction import over_cores
from pblab._api.simulation import Simulation, asked_for
from pblab._core.curves import Curves
from pblab._core.validation import Arrays, Floats, warn
from pblab._rule.setup import LearningSetup
from pblab._rule.validated import ValidatedRule
from pblab._store.files import CURVES, THEORY, load_curves, read_npz, stored_theory, write_npz
from pblab._store.folder import FIGURE, SETTINGS, RunFolder
from pblab._views.board import Board
from pblab._views.plots import overview_pixels, write_png

_CHECKPOINT_SECONDS = (1.0, 9.0)  # between these, saving takes a fiftieth of the time
_QUICK_SECONDS = 0.4  # Ctrl-C does not wait for a slower checkpoint: the last one is at most 9 seconds old
_BYTES_A_SECOND = 2e8  # an ordinary disk's, for what has been recorded since the last checkpoint was timed


@contextlib.contextmanager
def only_a_view(what: object) -> Iterator[None]:
    """Its failure must not cost the result."""
    try:
        yield
    except CancelledError:
        raise
    except Exception as error:
        warn(f"{what} failed, and the results are kept without it: {type(error).__name__}: {error}")


def identity(setup: LearningSetup) -> dict[str, Any]:
    schedule = setup.eta.function
    rule = setup.rule.fingerprint | {"random_weights": setup.rule.random_weights._asdict()}
    return {"rule": rule, "eta": schedule and schedule.fingerprint}


def with_stored_weights(jobs: Mapping[Path, Job]) -> dict[Path, Job]:
    """For the jobs of one rule, by their folders. Its random weights become those with which it has begun there."""
    found = {folder: _stored_weights(job.batch.setup.rule, folder) for folder, job in jobs.items()}
    common = next(filter(None, found.values()), None)
    resumed = {}
    for folder, job in jobs.items():
        weights = found[folder] or common
        resumed[folder] = job.with_rule(job.batch.setup.rule.with_random_weights(weights)) if weights else job
    return resumed


def _stored_weights(rule: ValidatedRule, folder: Path) -> Arrays | None:
    if not rule.random_weights.names:
        return None
    try:
        stored = json.loads((folder / SETTINGS).read_bytes())
        drawn = stored["identity"]["rule"].get("random_weights")
        # A folder that does not say may hold trained weights, unless its rule came from the same file.
        same_file = stored["source"] == rule.description["source"] and rule.rule._provenance.place
        if stored["rule"] == rule.description["rule"] and (drawn or same_file):
            return read_npz(folder / CURVES)[0].state_dict if rule.random_weights.may_borrow_from(drawn) else None
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        pass  # the check for resuming will say what is wrong
    return None


class GuardedBoard:
    """A board that is opened at its first use, and stays shut once it has failed."""

    def __init__(self, folder: Path, t: Floats, stack: contextlib.ExitStack) -> None:
        self._folder = folder
        self._t = t
        self._stack = stack
        self._board: Board | None = None
        self._failed = False

    def show(self, write: Callable[[Board], None]) -> None:
        if self._failed:
            return
        self._failed = True
        with only_a_view(f"TensorBoard's log in {self._folder}"):
            self._board = self._board or self._stack.enter_context(contextlib.closing(Board(self._folder, self._t)))
            write(self._board)
            self._failed = False


def check_resumable(job: Job, folder: RunFolder, overwrite: bool) -> dict[str, Any] | None:
    engine = "fused" if job.engine == "auto" else job.engine
    settings = {**job.settings(), "engine": engine, "identity": identity(job.batch.setup)}
    return folder.check_resumable(settings, overwrite, any_weights=job.engine == "auto")


def finished_run(job: Job, folder: Path, with_theory: bool, with_figure: bool) -> Curves | None:
    """The job's result, if a resumable folder holds all that it asks for."""
    with contextlib.suppress(OSError, ValueError):  # a Checkpointer will say what is wrong
        if json.loads((folder / SETTINGS).read_bytes())["finished"] and ((folder / FIGURE).exists() or not with_figure):
            stored = load_curves(folder)
            if stored and np.isin(job.counts / stored.meta["N"], stored.t).all() and (stored.theory or not with_theory):
                return asked_for(stored, job)
    return None


class Checkpointer:
    """Building one takes the folder's lock and may refuse; nothing in the folder changes before `begin`.

    Attributes:
        finished: The result, if the folder holds all of it already.
    """

    def __init__(
        self,
        job: Job,
        out: str | os.PathLike[str],
        overwrite: bool,
        theory: bool,
        figure: bool,
        stack: contextlib.ExitStack,
    ) -> None:
        self.folder, self._stack, self._figure = RunFolder(out), stack, figure
        stack.enter_context(self.folder.locked())
        self._stored = check_resumable(job, self.folder, overwrite)
        self.finished = finished_run(job, self.folder.path, theory, figure) if self._stored else None

    def resume(self, simulation: Simulation) -> None:
        self._simulation, job = simulation, simulation.job
        self._settings = {**job.settings(), "engine": simulation.engine.name, "identity": identity(job.batch.setup)}
        if self._stored and (self.folder.path / CURVES).exists():
            simulation.resume(*read_npz(self.folder.path / CURVES))
        self._t = simulation.marks / simulation.meta["N"]
        self._boards = {
            name: GuardedBoard(self.folder.path / name, self._t, self._stack) for name in ("simulation", "theory")
        }

    def begin(self) -> Curves | None:
        """Returns the stored theory, if it still serves."""
        simulation, path = self._simulation, self.folder.path
        if not self._stored:
            self.folder.clear()
        self.folder.write_settings({"finished": False, **self._settings})
        (path / FIGURE).unlink(missing_ok=True)
        self.checkpoint()
        self._show("simulation", lambda board: board.describe(simulation.meta))
        self._log()
        if not self._stored and (path / "theory").is_dir():
            self._show("theory", Board.flush)
        self._timed = (time.perf_counter(), simulation.position)
        return stored_theory(path, self._t)

    def _show(self, name: str, write: Callable[[Board], None]) -> None:
        self._boards[name].show(write)

    def keep_theory(self, theory: Curves) -> None:
        write_npz(theory, self.folder.path / THEORY)
        self._show("theory", lambda board: board.log(theory))

    def update(self) -> None:
        simulation = self._simulation
        if simulation.done or time.perf_counter() > self._due:
            self.checkpoint()
            (began, first), now = self._timed, time.perf_counter()
            if simulation.position > first:
                speed = {
                    "speed/examples_per_second": (simulation.position - first) * simulation.meta["runs"] / (now - began)
                }
                self._show("simulation", lambda board: board.scalars(simulation.position, speed))
            self._timed = (now, simulation.position)
        self._log()

    def _log(self) -> None:
        self._show("simulation", lambda board: board.log(self._simulation.curves(weights=False)))

    def checkpoint(self) -> None:
        began = time.perf_counter()
        write_npz(self._simulation.curves(), self.folder.path / CURVES, self._simulation.engine.state())
        self._took = time.perf_counter() - began
        self._saved = (self._simulation.position, self._simulation.recorded_bytes)
        self._due = time.perf_counter() + float(np.clip(50 * self._took, *_CHECKPOINT_SECONDS))

    def interrupt(self) -> None:
        simulation, (position, size) = self._simulation, self._saved
        seconds = self._took + (simulation.recorded_bytes - size) / _BYTES_A_SECOND
        if simulation.position != position and seconds < _QUICK_SECONDS:
            self.checkpoint()
            self._log()

    def finish(self, theory: Curves | None, call: Callable[..., Any]) -> None:
        """`call(function, *arguments)` draws the figure, which a sweep has done in a worker."""
        curves, pixels = self._simulation.curves(weights=False), None
        curves.theory = theory
        with only_a_view(f"Drawing {self.folder.path / FIGURE}"):
            if self._figure:
                write_png(pixels := call(overview_pixels, curves), self.folder.path / FIGURE)
        self._show("simulation", lambda board: board.conclude(curves, pixels))
        self.folder.write_settings({"finished": True, **self._settings})


def theory_in_folder(
    setup: LearningSetup, t: Floats, method: str, out: Path, overwrite: bool, solved: Callable[[], object]
) -> Curves:
    """A folder with a theory and no simulation."""
    from pblab.theory._solve import averaged

    folder = RunFolder(out)
    settings = {**setup.settings(), "method": method, "versions": versions(), "identity": identity(setup)}
    with folder.locked():
        folder.check_resumable(settings, overwrite)
        with over_cores(torch.get_num_threads(), solved) as starmap:
            theory = averaged(setup, t, method, starmap)
        folder.clear()
        folder.write_settings(settings)
        write_npz(theory, folder.path / THEORY)
        with only_a_view(f"The views in {folder.path}"), contextlib.closing(Board(folder.path / "theory", t)) as board:
            if (folder.path / "simulation").is_dir():
                Board(folder.path / "simulation", t).close()
            board.describe(theory.meta)
            board.log(theory)
            write_png(pixels := overview_pixels(theory), folder.path / FIGURE)
            board.conclude(theory, pixels)
    return theory
