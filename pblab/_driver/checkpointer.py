"""Keeping a run in its folder while it goes: settings, theory, checkpoints, TensorBoard and the figure."""

import contextlib
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pblab._core.record import spec_of
from pblab._core.validation import Floats
from pblab._driver.guarded_views import GuardedBoard, only_a_view
from pblab._driver.job import Job, versions
from pblab._driver.resuming import carries_on, finished_run
from pblab._driver.simulation import Simulation
from pblab._results.curves import Curves, as_curves
from pblab._rule.setup import LearningSetup
from pblab._store.files import CURVES, THEORY, read_npz, stored_theory, write_npz
from pblab._store.folder import FIGURE, RunFolder
from pblab._views.board import Board
from pblab._views.plots import overview_pixels, write_png

_WORK_PER_SAVING = 50  # the time between two checkpoints over that of one,
_CHECKPOINT_SECONDS = (1.0, 9.0)  # within these bounds
_QUICK_SECONDS = 0.4  # Ctrl-C does not wait for a slower checkpoint: the last one is at most 9 seconds old
_BYTES_A_SECOND = 2e8  # an ordinary disk's, for what has been recorded since the last checkpoint was timed


class _Checkpoint(NamedTuple):
    position: int
    recorded_bytes: int
    seconds: float  # that it took
    ended: float  # by `time.perf_counter`

    @property
    def next_due(self) -> float:
        return self.ended + float(np.clip(_WORK_PER_SAVING * self.seconds, *_CHECKPOINT_SECONDS))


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
        self.folder = RunFolder(out)
        self._stack = stack
        self._figure = figure
        stack.enter_context(self.folder.locked())
        self._carries_on = carries_on(job, self.folder, overwrite)
        self.finished = finished_run(job, self.folder, theory, figure) if self._carries_on else None

    def resume(self, simulation: Simulation) -> None:
        path = self.folder.path
        self._simulation = simulation
        self._spec = simulation.spec.but(identity=simulation.job.setup.identity())
        if self._carries_on and (path / CURVES).exists():
            simulation.resume(*read_npz(path / CURVES))
        self._board = GuardedBoard(path / "simulation", simulation.t, self._stack)
        self._theorys_board = GuardedBoard(path / "theory", simulation.t, self._stack)

    def begin(self) -> Curves | None:
        """Returns the stored theory, if it still serves."""
        if not self._carries_on:
            self.folder.clear()
        self.folder.write_settings(self._spec, finished=False)
        (self.folder.path / FIGURE).unlink(missing_ok=True)
        self._checkpoint()
        self._board.show(lambda board: board.describe(self._spec))
        self._log()
        if not self._carries_on and self._theorys_board.folder.is_dir():
            self._theorys_board.show(Board.flush)  # which empties that of the run that is replaced
        stored = stored_theory(self.folder.path, self._simulation.t)
        return as_curves(stored) if stored else None

    def keep_theory(self, theory: Curves) -> None:
        write_npz(theory, self.folder.path / THEORY)
        self._theorys_board.show(lambda board: board.log(theory))

    def update(self) -> None:
        """After each slice."""
        before = self._last
        if self._simulation.done or time.perf_counter() > before.next_due:
            self._checkpoint()
            self._log_speed(before, self._last)
        self._log()

    def interrupt(self) -> None:
        simulation = self._simulation
        seconds = self._last.seconds + (simulation.recorded_bytes - self._last.recorded_bytes) / _BYTES_A_SECOND
        if simulation.position != self._last.position and seconds < _QUICK_SECONDS:
            self._checkpoint()
            self._log()

    def finish(self, theory: Curves | None, call: Callable[..., Any]) -> None:
        """`call(function, *arguments)` draws the figure, which a sweep has done in a worker."""
        curves = self._simulation.curves(weights=False)
        curves.theory = theory
        pixels = None
        if self._figure:
            with only_a_view(f"Drawing {self.folder.path / FIGURE}"):
                pixels = call(overview_pixels, curves)
                write_png(pixels, self.folder.path / FIGURE)
        self._board.show(lambda board: board.conclude(curves, pixels))
        self.folder.write_settings(self._spec, finished=True)

    def _checkpoint(self) -> None:
        simulation = self._simulation
        began = time.perf_counter()
        write_npz(simulation.curves(), self.folder.path / CURVES, simulation.state())
        ended = time.perf_counter()
        self._last = _Checkpoint(simulation.position, simulation.recorded_bytes, ended - began, ended)

    def _log(self) -> None:
        self._board.show(lambda board: board.log(self._simulation.curves(weights=False)))

    def _log_speed(self, before: _Checkpoint, now: _Checkpoint) -> None:
        examples = (now.position - before.position) * len(self._spec.run_indices)
        if examples:
            speed = {"speed/examples_per_second": examples / (now.ended - before.ended)}
            self._board.show(lambda board: board.scalars(now.position, speed))


def theory_in_folder(
    setup: LearningSetup,
    t: Floats,
    method: str,
    out: Path,
    overwrite: bool,
    starmap: Callable[..., Any],
    figure: bool = True,
) -> Curves:
    """A folder with a theory and no simulation."""
    from pblab.theory._solve import solve_setup

    folder = RunFolder(out)
    spec = setup.spec().but(method=method, versions=versions(), identity=setup.identity())
    with folder.locked():
        folder.holds(spec, overwrite)
        theory = solve_setup(setup, t, method, starmap=starmap, progress=None)
        folder.clear()
        folder.write_settings(spec, finished=True)
        write_npz(theory, folder.path / THEORY)
        with only_a_view(f"The views in {folder.path}"), contextlib.closing(Board(folder.path / "theory", t)) as board:
            if (folder.path / "simulation").is_dir():
                Board(folder.path / "simulation", t).close()  # which empties that of the run that is replaced
            board.describe(spec_of(theory))
            board.log(theory)
            if figure:
                pixels = overview_pixels(theory)
                write_png(pixels, folder.path / FIGURE)
                board.conclude(theory, pixels)
    return theory
