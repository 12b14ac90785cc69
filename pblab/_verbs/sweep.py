"""A study: a grid of simulations, on this machine's cores or on a cluster."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import loky
import numpy as np
import psutil
import torch
from numpy.typing import ArrayLike

from pblab._core.curves import Curves
from pblab._core.problem import Start
from pblab._core.values import warn, whole
from pblab._output.files import load
from pblab._output.folder import RunFolder
from pblab._output.summary import Series, require_own_summary, series_of, summary_table, write_summary
from pblab._plugin.loading import RuleLike
from pblab._plugin.schedule import EtaLike
from pblab._verbs.compare import compare
from pblab._verbs.grid import cells
from pblab._verbs.job import Job
from pblab._verbs.keeping import Keeper, finished_run, settings_to_keep
from pblab._verbs.remote import Remote, Workers
from pblab._verbs.simulate import progress_bar
from pblab._verbs.walk import Walk, concerns

_RESULTS = ("t", "E_g", "E_g_sem", "E_g_theory", "agrees", "exponent", "status", "note")


@dataclass(frozen=True, repr=False)
class Sweep:
    """The result of `sweep`. It prints as a table.

    Attributes:
        rows: One for each cell, as in `summary.csv`.
        examples: The work of the whole grid.
    """

    out: Path
    rows: list[dict[str, Any]]
    examples: int

    @property
    def failed(self) -> list[dict[str, Any]]:
        return [row for row in self.rows if row["status"] in ("failed", "diverged", "underflowed")]

    def curves(self, index: int) -> Curves:
        """Those of `rows[index]`."""
        return load(self.out / self.rows[index]["folder"])

    def to_pandas(self) -> Any:
        try:
            import pandas
        except ImportError:
            raise ImportError("to_pandas needs pandas: pip install pandas. The same table is in `rows`.") from None
        return pandas.DataFrame(self.rows)

    def __repr__(self) -> str:
        return f"{summary_table(self.rows)}\n{len(self.rows):,} cells, {self.examples:.3g} examples in all."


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
        RunFolder(folder.path / name).admit(settings_to_keep(job), overwrite, any_weights=job.engine == "auto")
    rows = _planned_rows(jobs, unbiased_note=lambda2 is not None)
    result = Sweep(
        folder.path, list(rows.values()), sum(int(job.counts[-1]) * len(job.batch.runs) for job in jobs.values())
    )
    if dry_run:
        return result
    bar = progress_bar(progress, total=result.examples, unit=" examples")
    with folder.locked(), bar, _executor(executor, workers) as pool:
        remote, series, lock = (
            Workers(pool, workers, withdraw=executor is not None),
            dict[str, Series](),
            threading.Lock(),
        )

        def advanced(examples: int) -> None:
            with lock:
                bar.update(examples)

        def run(name: str) -> None:
            try:
                curves = _run_cell(jobs[name], folder.path / name, remote, advanced, overwrite, theory)
                rows[name] |= _results(curves, rows[name]["note"])
                if jobs[name].engine == "auto" and curves.meta["engine"] == "torch":
                    rows[name]["note"] += " It fell back to the slow torch engine; engine fused would say why."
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
        message = f"{len(result.failed)} of {len(jobs)} cells failed or diverged. See {folder.path / 'summary.csv'}."
        warn(message)
    return result


@contextlib.contextmanager
def _executor(given: Executor | None, workers: int) -> Iterator[Executor]:
    if given:
        yield given
        return
    one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    # Ctrl-C reaches the whole process group, and only this process should answer it. The timeout ends the workers
    # if this process is killed.
    local = loky.ProcessPoolExecutor(
        workers, timeout=30, env=one_thread, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_IGN)
    )
    try:
        yield local
    finally:
        local.shutdown(kill_workers=True)


def _run_cell(
    job: Job, folder: Path, workers: Workers, advanced: Callable[[int], None], overwrite: bool, theory: bool
) -> Curves:
    runs = len(job.batch.runs)
    if not overwrite and (finished := finished_run(job, folder, theory)):
        advanced(int(job.counts[-1]) * runs)
        return finished
    with contextlib.ExitStack() as stack:
        walk, shown = Walk(job, Remote(job, workers)), 0
        keeper = Keeper(walk, folder, overwrite, stack, workers.call)
        keeper.begin(theory)
        while not walk.done:
            walk.step()
            keeper.update()
            advanced((walk.position - shown) * runs)
            shown = walk.position
        keeper.finish()
    return walk.result(keeper.theory)


def _planned_rows(jobs: dict[str, Job], unbiased_note: bool) -> dict[str, dict[str, Any]]:
    settings = {name: job.settings() for name, job in jobs.items()}
    parameters = dict.fromkeys(key for cell in settings.values() for key in cell["parameters"])
    shared = ("N", "bias", "lambda2", "noise", "eta", "Q0", "R0", "S0", "runs", "seed", "engine", "dtype")
    taken = {"rule", "folder", *shared, *_RESULTS}
    return {
        name: {
            "rule": cell["rule"],
            **{f"rule_{key}" if key in taken else key: cell["parameters"].get(key) for key in parameters},
            **{key: cell[key] for key in shared},
            **dict.fromkeys(_RESULTS),
            "t": int(jobs[name].counts[-1]) / cell["N"],
            "status": "planned",
            "note": "lambda2 is 0 without bias." if unbiased_note and not cell["bias"] else "",
            "folder": name,
        }
        for name, cell in settings.items()
    }


def _results(curves: Curves, note: str) -> dict[str, Any]:
    t, E_g, theory = curves.t, curves.mean("E_g"), curves.theory
    decade = (t >= t[-1] / 10) & (t > 0)
    fits = np.unique(t[decade]).size > 1 and (E_g[decade] > 0).all()
    reasons = {failure["reason"] for failure in curves.meta["failures"]}
    notes = [note, *concerns(curves.meta), theory.meta["no_theory"] if theory else None]
    return {
        "engine": curves.meta["engine"],
        "E_g": float(E_g[-1]),
        "E_g_sem": float(curves.sem("E_g")[-1]),
        "E_g_theory": theory and float(theory.mean("E_g")[-1]),
        "agrees": theory and compare(curves).agrees,
        "exponent": float(np.polyfit(np.log(t[decade]), np.log(E_g[decade]), 1)[0]) if fits else None,
        "status": "ok" if not reasons else "underflowed" if reasons == {"Q underflowed"} else "diverged",
        "note": " ".join(filter(None, notes)),
    }
