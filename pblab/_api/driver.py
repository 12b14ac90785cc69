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

from pblab._api.job import Job
from pblab._api.prediction import theory_of
from pblab._api.progress import progress_bar, signals_held
from pblab._api.remote import Remote
from pblab._api.simulation import Simulation
from pblab._api.workers import Workers
from pblab._core.curves import Curves
from pblab._core.host import Stop, stop_request
from pblab._core.validation import warn

if TYPE_CHECKING:
    from pblab._api.checkpointer import Checkpointer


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


@dataclasses.dataclass
class Driver:
    """Cells come in bundles, which share a thread here. Those of a bundle that see the same examples draw them once.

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

    def run(self, bundles: Sequence[Sequence[Cell]], threads: int = 1) -> None:
        total = sum(int(cell.job.counts[-1]) * len(cell.job.batch.runs) for bundle in bundles for cell in bundle)
        self._lock, self._teachers, token = threading.Lock(), 0, stop_request.set(self.stop)
        self._beside = ThreadPoolExecutor(2 * self.workers.count if self.workers else 1)
        pool = ThreadPoolExecutor(threads)
        try:
            with contextlib.ExitStack() as stack:
                # Made at its first use, so that a refusal prints no bar.
                self._bar = functools.cache(
                    lambda: stack.enter_context(progress_bar(self.progress, total=total, unit=" examples"))
                )
                if len(bundles) == 1:
                    self._run_bundle(bundles[0])
                    return
                with signals_held(self.stop):
                    futures = [_submit(pool, self._run_bundle, bundle) for bundle in bundles]
                    while wait(futures, 0.1).not_done:
                        if any(future.done() and future.exception() for future in futures):
                            self.stop.request()
                    errors = [error for future in futures if (error := future.exception())]
                    for error in sorted(errors, key=lambda error: isinstance(error, CancelledError)):
                        raise error
        finally:
            self.stop.request()
            stop_request.reset(token)
            pool.shutdown(cancel_futures=True)
            self._beside.shutdown(cancel_futures=True)

    def _run_bundle(self, cells: Sequence[Cell]) -> None:
        with contextlib.ExitStack() as stack:
            self._each(cells, lambda cell: self._open(cell, stack))
            self._each(cells, self._begin)
            with signals_held(self.stop):
                while going := [cell for cell in _unended(cells) if not cell.simulation.done]:
                    companies: dict[Hashable, list[Cell]] = {}
                    for cell in going:
                        companies.setdefault(cell.simulation.company, []).append(cell)
                    for company in companies.values():
                        self._step(company)
                    if self.stop.requested:
                        for checkpointer in filter(None, (cell.checkpointer for cell in _unended(cells))):
                            checkpointer.interrupt()
                        raise CancelledError
            finishing = [_submit(self._beside, self._each, [cell], self._finish) for cell in cells if self.workers]
            for future in finishing:
                future.result()
            self._each(cells, self._finish)

    def _each(self, cells: Sequence[Cell], action: Callable[[Cell], None]) -> None:
        for cell in _unended(cells):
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
        if cell.result or cell.error:
            self._count(cell, int(cell.job.counts[-1]))
            self.ended(cell)
            vars(cell).pop("simulation", None)  # its weights are no longer needed
            cell.checkpointer = None

    def _open(self, cell: Cell, stack: contextlib.ExitStack) -> None:
        """May refuse, and changes no folder."""
        if cell.out is not None:
            from pblab._api.checkpointer import Checkpointer  # TensorBoard and matplotlib take a while to import

            cell.checkpointer = Checkpointer(cell.job, cell.out, self.overwrite, self.theory, self.figures, stack)
            cell.result = cell.checkpointer.finished
        if not cell.result:
            cell.simulation = Simulation(cell.job, Remote(cell.job, self.workers) if self.workers else None)
            if cell.checkpointer:
                cell.checkpointer.resume(cell.simulation)

    def _begin(self, cell: Cell) -> None:
        if cell.checkpointer and (stored := cell.checkpointer.begin()):
            self._keep_theory(cell, stored)
        elif self.theory:
            batch = (cell.job.on_threads(0) if self.workers else cell.job).batch  # a worker starts none of its own
            arguments = (batch, cell.simulation.marks / batch.setup.problem.N, batch.lambda2())
            call = (self.workers.call, theory_of, *arguments) if self.workers else (theory_of, *arguments, self._solved)
            cell.solving = _submit(self._beside, *call)

    def _step(self, company: list[Cell]) -> None:
        if len(company) > 1:
            try:
                Simulation.step([cell.simulation for cell in company])
            except CancelledError:
                raise
            except Exception:  # none has moved, and each now finds out whether the fault is its own
                for cell in company:
                    self._step([cell])
                return
        for cell in company:
            with self._guarded(cell):
                if len(company) == 1:
                    Simulation.step([cell.simulation])
                if cell.solving and cell.solving.done():
                    self._collect_theory(cell)
                if cell.checkpointer and (cell.simulation.done or not self.stop.requested):
                    cell.checkpointer.update()
                self._count(cell, min(cell.simulation.position, int(cell.job.counts[-1])))

    def _finish(self, cell: Cell) -> None:
        self._collect_theory(cell)
        if cell.checkpointer:
            cell.checkpointer.finish(cell.theory, self.workers.call if self.workers else operator.call)
        cell.result = cell.simulation.result(cell.theory)

    def _collect_theory(self, cell: Cell) -> None:
        if solving := cell.solving:
            cell.solving = None
            if isinstance(error := solving.exception(), CancelledError):
                raise error
            if error:  # whatever it is, it must not cost the simulation
                warn(f"The theory of {cell.simulation.meta['rule']} failed: {error}")
            else:
                self._keep_theory(cell, solving.result())

    def _keep_theory(self, cell: Cell, theory: Curves) -> None:
        cell.theory = theory
        if cell.checkpointer:
            cell.checkpointer.keep_theory(theory)

    def _count(self, cell: Cell, position: int) -> None:
        with self._lock:
            self._bar().update((position - cell.shown) * len(cell.job.batch.runs))
            cell.shown = position

    def _solved(self) -> None:
        with self._lock:
            self._teachers, bar = self._teachers + 1, self._bar()
            late = not bar.disable and bar.n == bar.total and bool(self.progress or bar.format_dict["elapsed"] > 1)
            bar.set_postfix_str(f"theory: {self._teachers} solved", refresh=late)


def _unended(cells: Sequence[Cell]) -> list[Cell]:
    return [cell for cell in cells if not (cell.result or cell.error)]


def _submit(pool: ThreadPoolExecutor, *call: Any) -> Future[Any]:
    """With this thread's request to stop."""
    run: Callable[..., Any] = contextvars.copy_context().run
    return pool.submit(run, *call)
