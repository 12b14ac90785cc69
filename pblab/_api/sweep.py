"""A study: a grid of simulations, on this machine's cores or on a cluster."""

import contextlib
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import psutil
import torch
from numpy.typing import ArrayLike

from pblab._api.checkpointer import Checkpointer, finished_run, settings_to_keep
from pblab._api.driver import progress_bar
from pblab._api.grid import cells
from pblab._api.job import Job
from pblab._api.remote import Remote
from pblab._api.simulation import Simulation
from pblab._api.study import Sweep, planned_rows, results_of
from pblab._api.workers import Workers
from pblab._core.curves import Curves
from pblab._core.problem import Start
from pblab._core.validation import warn, whole
from pblab._rule.loading import RuleLike
from pblab._rule.schedule import EtaLike
from pblab._store.folder import RunFolder
from pblab._views.summary import SUMMARY, Series, require_own_summary, series_of, write_summary


def sweep(
    rules: RuleLike | Sequence[RuleLike],
    times: ArrayLike,
    *,
    out: str | os.PathLike[str],
    N: int | Sequence[int] = 1000,
    bias: ArrayLike = 0.0,
    lambda2: float | Sequence[float | None] | None = None,
    noise: ArrayLike = 0.0,
    eta: EtaLike | Sequence[EtaLike] = 1.0,
    parameters: Mapping[str, Any] | None = None,
    start: Start = Start(),
    runs: int | range = 1,
    seed: int = 0,
    engine: str = "auto",
    device: str | torch.device = "cpu",
    dtype: str | torch.dtype = "float64",
    overwrite: bool = False,
    progress: bool | None = None,
    theory: bool = True,
    executor: Executor | None = None,
    workers: int | None = None,
    dry_run: bool = False,
) -> Sweep:
    """Simulate every combination of rules, N, bias, lambda2, noise, eta and the rules' parameters.

    Each of those takes one value or a list; the other arguments are `simulate`'s. A parameter multiplies only the
    rules that have it, and cells without bias take λ₂ = 0. Every cell is checked before any starts, and becomes a
    run folder in `out`. The same call again does only what is missing. A cell that fails does not stop the others.

    Args:
        executor: Any `concurrent.futures` executor, such as a Dask client's. By default, local processes.
        workers: The number of those processes, by default torch's thread count. With an executor, how many tasks
            it can run at once, by default 16.
        dry_run: Only check and list the cells.
    """
    axes = {"N": N, "bias": bias, "lambda2": lambda2, "noise": noise, "eta": eta}
    options = {"start": start, "runs": runs, "seed": seed, "engine": engine, "device": device, "dtype": dtype}
    jobs, folder = cells(rules, times, axes, parameters or {}, options), RunFolder(out)
    if workers is None:
        workers = 16 if executor else torch.get_num_threads() if torch.device(device).type == "cpu" else 1
    workers = whole("workers", workers, 1, 10**6)
    if executor is not None and not isinstance(executor, Executor):
        raise ValueError(f"executor is {executor!r:.60}, but must be an Executor. For Dask, use client.get_executor().")
    require_own_summary(folder.path)
    for name, job in jobs.items():
        RunFolder(folder.path / name).check_resumable(
            settings_to_keep(job), overwrite, any_weights=job.engine == "auto"
        )
    rows = planned_rows(jobs, unbiased_note=lambda2 is not None)
    examples = sum(int(job.counts[-1]) * len(job.batch.runs) for job in jobs.values())
    result, series = Sweep(folder.path, list(rows.values()), examples), dict[str, Series]()
    if dry_run:
        return result
    bar, lock = progress_bar(progress, total=examples, unit=" examples"), threading.Lock()
    with folder.locked(), bar, Workers.of(executor, workers) as remote:

        def advanced(count: int) -> None:
            with lock:
                bar.update(count)

        def run(name: str) -> None:
            try:
                curves = _run_cell(jobs[name], folder.path / name, remote, advanced, overwrite, theory)
                rows[name] |= results_of(jobs[name], curves, rows[name]["note"])
                series[name] = series_of(curves)
            except Exception as error:  # one cell must not stop the rest
                if not remote.stopping.is_set():
                    rows[name] |= {"status": "failed", "note": f"{type(error).__name__}: {error}"}

        # Each cell under way has a thread here that waits for its tasks, and holds its state.
        fitting = psutil.virtual_memory().available // (2 * max(job.memory() for job in jobs.values()))
        with ThreadPoolExecutor(int(max(1, min(2 * workers, fitting, 128)))) as threads:
            try:
                list(threads.map(run, jobs))
            finally:
                remote.stopping.set()
                threads.shutdown(cancel_futures=True)
                write_summary(folder.path, result.rows, series)
    if result.failed:
        warn(f"{len(result.failed)} of {len(jobs)} cells failed or diverged. See {folder.path / SUMMARY}.")
    return result


def _run_cell(
    job: Job, folder: Path, workers: Workers, advanced: Callable[[int], None], overwrite: bool, theory: bool
) -> Curves:
    runs = len(job.batch.runs)
    if not overwrite and (finished := finished_run(job, folder, theory)):
        advanced(int(job.counts[-1]) * runs)
        return finished
    with contextlib.ExitStack() as stack:
        simulation, shown = Simulation(job, Remote(job, workers)), 0
        keeper = Checkpointer(simulation, folder, overwrite, stack, workers.call)
        keeper.begin(theory)
        while not simulation.done:
            simulation.step()
            keeper.update()
            advanced((simulation.position - shown) * runs)
            shown = simulation.position
        keeper.finish()
    return simulation.result(keeper.theory)
