"""Driving simulations to their end, with their theories beside them, a progress bar and a safe stop."""

import contextlib
import contextvars
import dataclasses
import functools
import operator
import os
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from typing import TYPE_CHECKING, Any

import torch

from pblab._core.bars import progress_bar
from pblab._core.host import Stop, stop_request
from pblab._core.record import is_outdated
from pblab._core.validation import warn
from pblab._driver.job import Job
from pblab._driver.prediction import theory_of
from pblab._driver.remote import Remote
from pblab._driver.signals import signals_held
from pblab._driver.simulation import Simulation
from pblab._driver.workers import Workers
from pblab._results.curves import Curves

if TYPE_CHECKING:
    from pblab._driver.checkpointer import Checkpointer

_POLL_SECONDS = 0.1


@dataclasses.dataclass(eq=False)
class Cell:
    """A job on its way. It ends with a `result` or an `error`."""

    job: Job
    out: str | os.PathLike[str] | None = None
    result: Curves | None = None
    error: Exception | None = None
    simulation: Simulation = dataclasses.field(init=False)
    checkpointer: "Checkpointer | None" = None
    theory: Curves | None = None
    solving: Future[Curves] | None = None
    shown: int = 0  # the examples that the bar has counted

    @property
    def has_ended(self) -> bool:
        return bool(self.result or self.error)


@dataclasses.dataclass
class Driver:
    """Cells come in groups, each of which gets a thread. Those of a group that see the same examples draw them once.

    Attributes:
        isolated: An error ends its own cell alone, and is not raised.
        ended: Is given each cell as it ends.
    """

    overwrite: bool
    theory: bool
    progress: bool | None
    figures: bool = True
    isolated: bool = False
    workers: Workers | None = None
    ended: Callable[[Cell], None] = lambda cell: None
    stop: Stop = dataclasses.field(default_factory=Stop)

    def run(self, groups: Sequence[Sequence[Cell]], threads: int = 1) -> None:
        total = sum(cell.job.examples for group in groups for cell in group)
        self._lock = threading.Lock()
        self._teachers_solved = 0
        self._background = ThreadPoolExecutor(2 * self.workers.count if self.workers else 1)
        pool = ThreadPoolExecutor(threads)
        token = stop_request.set(self.stop)
        try:
            with contextlib.ExitStack() as stack:
                # Made at its first use, so that a refusal prints no bar.
                self._bar = functools.cache(
                    lambda: stack.enter_context(progress_bar(self.progress, total=total, unit=" examples"))
                )
                if len(groups) == 1:
                    self._run_group(groups[0])
                else:
                    self._run_on_threads(pool, groups)
        finally:
            self.stop.request()
            stop_request.reset(token)
            pool.shutdown(cancel_futures=True)
            self._background.shutdown(cancel_futures=True)

    def _run_on_threads(self, pool: ThreadPoolExecutor, groups: Sequence[Sequence[Cell]]) -> None:
        """The first error stops them all."""
        with signals_held(self.stop):
            futures = [_submit(pool, self._run_group, group) for group in groups]
            while wait(futures, _POLL_SECONDS).not_done:
                if any(future.done() and future.exception() for future in futures):
                    self.stop.request()
            errors = [error for error in map(Future.exception, futures) if error]
            causes = [error for error in errors if not isinstance(error, CancelledError)]
            if errors:
                raise (causes or errors)[0]

    def _run_group(self, cells: Sequence[Cell]) -> None:
        with contextlib.ExitStack() as stack:
            self._each(cells, lambda cell: self._open(cell, stack))
            self._each(cells, self._begin)
            with signals_held(self.stop):
                self._simulate(cells)
            if self.workers:  # they draw the figures, and so can do several at once
                for future in [_submit(self._background, self._each, [cell], self._finish) for cell in cells]:
                    future.result()
            else:
                self._each(cells, self._finish)

    def _simulate(self, cells: Sequence[Cell]) -> None:
        while going := [cell for cell in cells if not cell.has_ended and not cell.simulation.done]:
            by_slice: dict[Hashable, list[Cell]] = {}
            for cell in going:
                by_slice.setdefault(cell.simulation.slice_key, []).append(cell)
            for together in by_slice.values():
                self._step(together)
            if self.stop.requested:
                for cell in cells:
                    if cell.checkpointer and not cell.has_ended:
                        cell.checkpointer.interrupt()
                raise CancelledError

    def _each(self, cells: Sequence[Cell], action: Callable[[Cell], None]) -> None:
        for cell in cells:
            if cell.has_ended:
                continue
            if self.stop.requested:
                raise CancelledError
            with self._guarded(cell):
                action(cell)

    @contextlib.contextmanager
    def _guarded(self, cell: Cell) -> Iterator[None]:
        try:
            try:
                yield
            except torch.OutOfMemoryError as error:
                raise MemoryError("The GPU ran out of memory. Use fewer runs, a lower N or float32.") from error
        except Exception as error:
            if isinstance(error, CancelledError) or not self.isolated:
                raise
            cell.error = error
        if cell.has_ended:
            self._count(cell, cell.job.last)
            self.ended(cell)
            vars(cell).pop("simulation", None)  # its weights are no longer needed
            cell.checkpointer = None

    def _open(self, cell: Cell, stack: contextlib.ExitStack) -> None:
        """May refuse, and changes no folder."""
        if cell.out is not None:
            from pblab._driver.checkpointer import Checkpointer  # TensorBoard and matplotlib take a while to import

            cell.checkpointer = Checkpointer(cell.job, cell.out, self.overwrite, self.theory, self.figures, stack)
            cell.result = cell.checkpointer.finished
        if not cell.result:
            cell.simulation = Simulation(cell.job, Remote(cell.job, self.workers) if self.workers else None)
            if cell.checkpointer:
                cell.checkpointer.resume(cell.simulation)

    def _begin(self, cell: Cell) -> None:
        stored = cell.checkpointer.begin() if cell.checkpointer else None
        if stored and not (self.theory and is_outdated(stored)):
            self._keep_theory(cell, stored)
        elif self.theory:
            cell.solving = self._start_theory(cell)

    def _start_theory(self, cell: Cell) -> Future[Curves]:
        t = cell.simulation.t
        lambda2 = cell.job.batch.lambda2()
        if self.workers:
            batch = cell.job.on_threads(0).batch  # a worker starts none of its own
            return _submit(self._background, self.workers.call, theory_of, batch, t, lambda2)
        return _submit(self._background, theory_of, cell.job.batch, t, lambda2, self._count_teacher, self.progress)

    def _step(self, together: list[Cell]) -> None:
        if len(together) == 1:
            (cell,) = together
            with self._guarded(cell):
                Simulation.step([cell.simulation])
                self._after_slice(cell)
            return
        try:
            Simulation.step([cell.simulation for cell in together])
        except CancelledError:
            raise
        except Exception:  # none has moved, and each now finds out whether the fault is its own
            for cell in together:
                self._step([cell])
            return
        for cell in together:
            with self._guarded(cell):
                self._after_slice(cell)

    def _after_slice(self, cell: Cell) -> None:
        if cell.solving and cell.solving.done():
            self._collect_theory(cell)
        if cell.checkpointer and (cell.simulation.done or not self.stop.requested):
            cell.checkpointer.update()
        self._count(cell, min(cell.simulation.position, cell.job.last))

    def _finish(self, cell: Cell) -> None:
        self._collect_theory(cell)
        if cell.checkpointer:
            cell.checkpointer.finish(cell.theory, self.workers.call if self.workers else operator.call)
        cell.result = cell.simulation.result(cell.theory)

    def _collect_theory(self, cell: Cell) -> None:
        solving = cell.solving
        if solving is None:
            return
        cell.solving = None
        error = solving.exception()
        if isinstance(error, CancelledError):
            raise error
        if error:  # whatever it is, it must not cost the simulation
            warn(f"The theory of {cell.simulation.spec.rule} failed: {error}")
        else:
            self._keep_theory(cell, solving.result())

    def _keep_theory(self, cell: Cell, theory: Curves) -> None:
        cell.theory = theory
        if cell.checkpointer:
            cell.checkpointer.keep_theory(theory)

    def _count(self, cell: Cell, position: int) -> None:
        with self._lock:
            self._bar().update((position - (cell.shown or cell.job.first)) * len(cell.job.batch.runs))
            cell.shown = position

    def _count_teacher(self) -> None:
        with self._lock:
            self._teachers_solved += 1
            bar = self._bar()
            if bar.disable:
                return
            is_visible = bool(self.progress or bar.format_dict["elapsed"] > 1)
            # While the simulation goes on, its own updates redraw the bar.
            bar.set_postfix_str(f"theory: {self._teachers_solved} solved", refresh=is_visible and bar.n == bar.total)


def run_alone(
    job: Job, out: str | os.PathLike[str] | None, *, overwrite: bool, theory: bool, progress: bool | None
) -> Curves:
    cell = Cell(job, out)
    Driver(overwrite, theory, progress).run([[cell]])
    assert cell.result
    return cell.result


def _submit(pool: ThreadPoolExecutor, *call: Any) -> Future[Any]:
    """With this thread's request to stop."""
    run: Callable[..., Any] = contextvars.copy_context().run
    return pool.submit(run, *call)
