"""A sweep of the theory alone."""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from pathlib import Path

from pblab._core.bars import progress_bar
from pblab._core.record import is_outdated
from pblab._core.span import counts_with
from pblab._core.validation import Floats
from pblab._driver.driver import Driver
from pblab._driver.job import versions
from pblab._driver.workers import Workers, can_go_to_processes
from pblab._results.curves import Curves, as_curves
from pblab._results.sweep import Asked, Sweep, finished_cells
from pblab._results.sweep_rows import add_results, planned_rows
from pblab._rule.setup import LearningSetup
from pblab._store.files import stored_theory
from pblab._store.folder import RunFolder
from pblab._store.sweep_file import SweepFile

_CELLS_A_WORKER = 4  # fewer are solved before it has started


class TheoryPlan:
    """The cells by name, each with its rule's label. `run` fills in the `result`."""

    def __init__(
        self,
        cells: dict[str, tuple[str, LearningSetup]],
        out: str | os.PathLike[str] | None,
        overwrite: bool,
        asked: Asked,
    ) -> None:
        self._setups = {name: setup for name, (_, setup) in cells.items()}
        self._times = {
            name: counts_with(*asked, setup.N, setup.batch_size) / setup.N for name, setup in self._setups.items()
        }
        planned = {
            name: (setup.spec().but(rule=label), self._times[name][-1]) for name, (label, setup) in cells.items()
        }
        self._rows = planned_rows(planned, asked.span)
        self._folder = None if out is None else RunFolder(out)
        self._overwrite = overwrite
        if self._folder:
            from pblab._driver import sweep_folder  # TensorBoard and matplotlib take a while to import

            sweep_folder.gets_summary(self._folder.path, len(cells), by_rule=False)
            for name, setup in self._setups.items():
                _holds(setup, self._folder.path / name, overwrite)
        self.result = Sweep(self._folder.path if self._folder else None, list(self._rows.values()), 0, _asked=asked)

    def run(self, driver: Driver, executor: Executor | None, workers: int) -> None:
        folder = self._folder
        workers = min(workers, len(self._rows) // _CELLS_A_WORKER)
        with contextlib.ExitStack() as stack:
            if folder:
                stack.enter_context(folder.locked())
                stack.callback(self._summarise, folder.path, figures=False)
            bar = stack.enter_context(
                progress_bar(driver.progress, total=len(self._rows), unit=" cells", unit_scale=False)
            )
            calls = {
                name: (
                    setup,
                    self._times[name],
                    folder.path / name if folder else None,
                    self._overwrite,
                    driver.figures,
                )
                for name, setup in self._setups.items()
            }
            ends: Iterator[tuple[str, Callable[[], Curves]]]
            if executor or (workers > 1 and can_go_to_processes(list(calls.values()))):
                threads = ThreadPoolExecutor(2 * max(workers, 1))
                stack.callback(threads.shutdown, wait=False, cancel_futures=True)
                pool = stack.enter_context(Workers.of(executor, workers))
                futures = {threads.submit(pool.call, _solved, *call): name for name, call in calls.items()}
                ends = ((futures[future], future.result) for future in as_completed(futures))
            else:
                ends = ((name, functools.partial(_solved, *call)) for name, call in calls.items())
            for name, result in ends:
                self._take(name, result, driver.isolated)
                bar.update()
            if folder:
                self._summarise(folder.path, driver.figures)

    def _take(self, name: str, result: Callable[[], Curves], isolated: bool) -> None:
        try:
            theory = self.result._held[name] = result()
        except Exception as error:
            if not isolated:
                raise
            self._rows[name] |= {"status": "failed", "note": f"{type(error).__name__}: {error}"}
        else:
            add_results(self._rows[name], theory, self.result._asked.span)

    def _summarise(self, folder: Path, figures: bool) -> None:
        from pblab._driver import sweep_folder

        stored = SweepFile(self.result.rows, 0, *self.result._asked)
        sweep_folder.summarise(folder, stored, finished_cells(self.result) if figures else [])


def _holds(setup: LearningSetup, out: Path, overwrite: bool) -> bool:
    return RunFolder(out).holds(
        setup.spec().but(method="exact", versions=versions(), identity=setup.identity()), overwrite
    )


def _solved(setup: LearningSetup, t: Floats, out: Path | None, overwrite: bool, figure: bool) -> Curves:
    from pblab.theory._solve import solve_setup  # scipy's solvers take a while to import

    if out is None:
        return solve_setup(setup, t)
    from pblab._driver.checkpointer import theory_in_folder

    stored = stored_theory(out, t) if _holds(setup, out, overwrite) else None
    if stored and not is_outdated(stored):
        return as_curves(stored)
    return theory_in_folder(setup, t, "exact", out, overwrite, itertools.starmap, figure)
