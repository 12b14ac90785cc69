"""Running the cells of a sweep, and keeping its rows up to date."""

import contextlib
import os
from concurrent.futures import Executor

from pblab._core.record import spec_of, without_weights
from pblab._core.validation import require_memory
from pblab._driver.cells import Planned, grouped
from pblab._driver.driver import Cell, Driver
from pblab._driver.workers import Workers, can_go_to_processes
from pblab._results.sweep import Asked, Sweep, finished_cells
from pblab._results.sweep_rows import add_notes, add_results, digest_of, note_idle_settings, planned_rows
from pblab._store.folder import RunFolder
from pblab._store.sweep_file import SweepFile


class SweepPlan:
    """The cells, checked against the folder if there is one. `run` fills in the `result`."""

    def __init__(
        self,
        cells: dict[str, Planned],
        out: str | os.PathLike[str] | None,
        by_rule: bool,
        overwrite: bool,
        asked: Asked,
    ) -> None:
        self._folder = None if out is None else RunFolder(out)
        self._gets_summary = False
        if self._folder:
            from pblab._driver import sweep_folder  # TensorBoard and matplotlib take a while to import

            cells = sweep_folder.checked_against(self._folder.path, cells, overwrite)
            self._gets_summary = sweep_folder.gets_summary(self._folder.path, len(cells), by_rule)
        self._owns_folder = self._folder is not None and not by_rule  # else other rules may run into it meanwhile
        self._jobs = {name: cell.job for name, cell in cells.items()}
        self._rows = planned_rows(
            {name: (job.spec().but(rule=label), job.last / job.setup.N) for name, (label, job) in cells.items()},
            asked.span,
        )
        self._digests: dict[str, bytes | None] = {}
        path = self._folder.path if self._folder else None
        examples = sum(job.examples for job in self._jobs.values())
        self.result = Sweep(path, list(self._rows.values()), examples, _asked=asked)

    def run(self, driver: Driver, executor: Executor | None, workers: int) -> None:
        folder = self._folder
        if not folder:
            kept = sum(job.memory() for job in self._jobs.values()) / 2
            require_memory(kept, f"{len(self._jobs):,} cells", "Give the sweep an out.")
        names = {
            Cell(job.on_threads(workers), folder.path / name if folder else None): name
            for name, job in self._jobs.items()
        }
        driver.ended = lambda cell: self._take(names[cell], cell)
        with contextlib.ExitStack() as stack:
            if folder and self._owns_folder:
                stack.enter_context(folder.locked())
                self._stored().write(folder.path)
                stack.callback(self._summarise, folder, figures=False)
            if executor or (self._owns_folder and self._gains_from_processes(driver)):
                driver.workers = stack.enter_context(Workers.of(executor, workers))
            driver.run(*grouped(list(names), workers, on_workers=driver.workers is not None))
            note_idle_settings(self.result.rows, self._digests)
            if folder and self._gets_summary:
                self._summarise(folder, driver.figures)

    def _gains_from_processes(self, driver: Driver) -> bool:
        """Theories, figures and an engine that is not compiled hold Python's lock, so threads would take turns."""
        jobs = self._jobs.values()
        holds_lock = driver.theory or driver.figures or not all(job.engine.kind.is_compiled for job in jobs)
        is_large = any(job.setup.source.is_large for job in jobs)  # each process would hold a copy
        return holds_lock and not is_large and can_go_to_processes([(job.setup.rule, job.setup.eta) for job in jobs])

    def _take(self, name: str, cell: Cell) -> None:
        row = self._rows[name]
        if not cell.result:
            row |= {"status": "failed", "note": f"{type(cell.error).__name__}: {cell.error}"}
            return
        add_notes(row, cell.job.engine.note_on(spec_of(cell.result).engine))
        add_results(row, cell.result, self.result._asked.span)
        self._digests[name] = digest_of(cell.result)
        if self._owns_folder:  # it can be loaded again, and many would not fit in memory
            cell.result = without_weights(cell.result)
        else:
            self.result._held[name] = cell.result

    def _stored(self) -> SweepFile:
        return SweepFile(self.result.rows, self.result.examples, *self.result._asked)

    def _summarise(self, folder: RunFolder, figures: bool) -> None:
        from pblab._driver import sweep_folder

        sweep_folder.summarise(folder.path, self._stored(), finished_cells(self.result) if figures else [])
