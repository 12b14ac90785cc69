"""A study: a grid of simulations, on this machine's cores or on a cluster."""

import contextlib
import dataclasses
import json
import math
import os
from collections.abc import Hashable, Mapping, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import torch
from numpy.typing import ArrayLike

from pblab._api.driver import Cell, Driver
from pblab._api.grid import NOT_GIVEN, Planned, cells, listed
from pblab._api.job import Job
from pblab._api.rows import planned_rows, results_of
from pblab._api.study import Sweep, finished_cells
from pblab._api.workers import Workers, can_go_to_processes
from pblab._compiler.calling import default_modes
from pblab._core.data import Data
from pblab._core.host import free_memory, usable_cores
from pblab._core.problem import Problem, Start
from pblab._core.validation import one_of, require_memory, warn, whole
from pblab._rule.loading import RuleLike
from pblab._rule.schedule import EtaLike
from pblab._store.files import FORMAT, atomically
from pblab._store.folder import SWEEP, RunFolder
from pblab._views.summary import OVERVIEW, SUMMARY, has_foreign_summary, write_summary

_BUNDLE = 32  # cells that draw their examples once. More would save little, and hold more files open
_MOST_OPEN = 200  # cells under way, each with three open files


@default_modes()
def sweep(
    rules: RuleLike | Sequence[RuleLike] | Mapping[str, RuleLike],
    times: ArrayLike,
    *,
    out: str | os.PathLike[str] | None = None,
    problem: Problem | Data | None = None,
    N: int | Sequence[int] = NOT_GIVEN,
    bias: ArrayLike = NOT_GIVEN,
    lambda2: float | Sequence[float | None] | None = NOT_GIVEN,
    noise: ArrayLike = NOT_GIVEN,
    inputs: str | Sequence[str] = NOT_GIVEN,
    training_set: int | Sequence[int | None] | None = NOT_GIVEN,
    drift: ArrayLike = NOT_GIVEN,
    eta: EtaLike | Sequence[EtaLike] = 1.0,
    weight_decay: ArrayLike = 0.0,
    parameters: Mapping[str, Any] | None = None,
    start: Start = Start(),
    student: ArrayLike | None = None,
    teacher: ArrayLike | None = None,
    runs: int | range = 1,
    seed: int = 0,
    engine: str = "auto",
    device: str | torch.device = "cpu",
    dtype: Any = "float64",
    overwrite: bool = False,
    progress: bool | None = None,
    theory: bool = True,
    figures: bool = True,
    executor: Executor | None = None,
    workers: int | None = None,
    dry_run: bool = False,
    folders: str = "settings",
    errors: str = "note",
) -> Sweep:
    """Simulate every combination of rules and settings, on the same examples wherever the problem is the same.

    Every cell is checked before any starts.

    Args:
        rules: One, several, or a mapping from labels to rules.
        times, start, student, teacher, runs, seed, engine, device, dtype, overwrite, progress: As in `simulate`.
        out: A folder, in which each cell becomes a run folder. The same call again does only what is missing.
            Without it the results stay in memory.
        problem: A `Problem` or `Data`, for the settings that no axis overrides.
        N, bias, lambda2, noise, inputs, training_set, drift, eta, weight_decay: The axes. Each takes one value or a
            flat sequence. Cells without bias take λ₂ = 0.
        parameters: Values for the rules' parameters by name. Each multiplies only the rules that have it.
        theory: Whether to solve each cell's theory.
        figures: Whether `out` gets a figure for each cell, and one of all.
        executor: Any `concurrent.futures` executor, such as a Dask client's.
        workers: The number of cores to use, by default torch's thread count within any limit of Slurm or a container.
            With an executor, how many tasks it can run at once, by default 16.
        dry_run: Only check and list the cells.
        folders: "settings" names a cell's folder by them all. "rules" names it by its rule, as `pblab run` does.
        errors: "note" marks a cell that fails and lets the others go on. "raise" stops them all.
    """
    by_rule = one_of("folders", folders, ("settings", "rules")) == "rules"
    isolated = one_of("errors", errors, ("note", "raise")) == "note"
    if executor is not None and not isinstance(executor, Executor):
        raise ValueError(f"executor is {executor!r:.60}, but must be an Executor. For Dask, use client.get_executor().")
    axes: dict[str, Any] = {"N": N, "bias": bias, "lambda2": lambda2, "noise": noise, "inputs": inputs}
    axes |= {"training_set": training_set, "drift": drift, "eta": eta, "weight_decay": weight_decay}
    options: dict[str, Any] = {"start": start, "student": student, "teacher": teacher, "runs": runs, "seed": seed}
    options |= {"engine": engine, "device": device, "dtype": dtype, "elsewhere": executor is not None}
    planned = cells(rules, times, problem, axes, parameters or {}, options, by_rule)
    jobs, folder = {name: cell.job for name, cell in planned.items()}, None if out is None else RunFolder(out)
    if folder and not overwrite:
        jobs = _with_stored_weights(planned, folder)
    if workers is None:
        workers = 16 if executor else min(torch.get_num_threads(), usable_cores()) if str(device) == "cpu" else 1
    workers = whole("workers", workers, 1, 10**6)
    rows = planned_rows(
        {
            name: job.settings() | {"rule": label, "t": int(job.counts[-1]) / job.batch.setup.problem.N}
            for name, (label, job) in planned.items()
        }
    )
    if any(listed("lambda2", getattr(problem, "lambda2", None) if lambda2 is NOT_GIVEN else lambda2)):
        for row in (row for row in rows.values() if not row["bias"]):
            row["note"] = "lambda2 is 0 without bias."
    examples = sum(int(job.counts[-1]) * len(job.batch.runs) for job in jobs.values())
    study = Sweep(folder.path if folder else None, list(rows.values()), examples)
    summarised = _check_folder(folder, jobs, overwrite, by_rule) if folder else False
    if dry_run:
        return study
    if not folder:
        require_memory(sum(job.memory() for job in jobs.values()) / 2, f"{len(jobs):,} cells", "Give the sweep an out.")
    names = {Cell(job.on_threads(workers), folder.path / name if folder else None): name for name, job in jobs.items()}

    def ended(cell: Cell) -> None:
        row = rows[names[cell]]
        if cell.result:
            if cell.job.engine == "auto" and cell.result.meta["engine"] == "torch":
                row["note"] += " It fell back to the slow torch engine; engine fused would say why."
            row |= results_of(cell.result, row["note"].strip())
            if folder and not by_rule:  # it can be loaded again, and many would not fit in memory
                cell.result = dataclasses.replace(cell.result, student=None, teacher=None, measured=None, memory={})
            else:
                study._held[names[cell]] = cell.result
        else:
            row |= {"status": "failed", "note": f"{type(cell.error).__name__}: {cell.error}"}

    with contextlib.ExitStack() as stack:
        if folder and not by_rule:  # other rules may run into the same folder meanwhile
            stack.enter_context(folder.locked())
            _write_rows(study, folder)
            stack.callback(_summarise, study, folder, figures=False)
        in_python = theory or figures or any(job.engine == "torch" for job in jobs.values())
        apart = executor or (folder and not by_rule and in_python and _can_use_processes(list(jobs.values())))
        remote = stack.enter_context(Workers.of(executor, workers)) if apart else None
        bundles, threads = _bundles(list(names), workers, remote is not None)
        Driver(overwrite, theory, progress, figures, isolated, remote, ended).run(bundles, threads)
        if folder and summarised:
            _summarise(study, folder, figures)
    if study.failed and isolated:
        warn(f"{len(study.failed)} of {len(jobs)} cells failed or diverged. The first: {study.failed[0]['note']}")
    return study


def _with_stored_weights(planned: Mapping[str, Planned], folder: RunFolder) -> dict[str, Job]:
    from pblab._api.checkpointer import with_stored_weights  # TensorBoard and matplotlib take a while to import

    jobs: dict[Path, Job] = {}
    for label in dict.fromkeys(cell.label for cell in planned.values()):
        jobs |= with_stored_weights(
            {folder.path / name: cell.job for name, cell in planned.items() if cell.label == label}
        )
    return {name: jobs[folder.path / name] for name in planned}


def _check_folder(folder: RunFolder, jobs: Mapping[str, Job], overwrite: bool, by_rule: bool) -> bool:
    """Refuses a folder that holds other runs. Returns whether it is to get a table and a figure."""
    from pblab._api.checkpointer import check_resumable  # TensorBoard and matplotlib take a while to import

    for name, job in jobs.items():
        check_resumable(job, RunFolder(folder.path / name), overwrite)
    if by_rule and len(jobs) == 1:
        return False
    if foreign := has_foreign_summary(folder.path):
        found = f"{folder.path} has a {SUMMARY} or {OVERVIEW} that pblab did not write."
        if not by_rule:
            raise ValueError(f"{found} Choose another out.")
        warn(f"{found} It is left as it is, and no combined table or figure is written.")
    return not foreign


def _can_use_processes(jobs: list[Job]) -> bool:
    """Theories, figures and the torch engine hold Python's lock, so threads would take turns."""
    setups = [job.batch.setup for job in jobs]
    one_copy = isinstance(setups[0].problem, Data)
    return not one_copy and can_go_to_processes([(setup.rule, setup.eta) for setup in setups])


def _bundles(all_cells: list[Cell], workers: int, apart: bool) -> tuple[list[list[Cell]], int]:
    """Cells with the same examples go together, unless that would leave cores idle. Also the number of threads."""
    groups: dict[Hashable, list[Cell]] = {}
    for cell in all_cells:
        groups.setdefault(id(cell) if cell.job.engine == "torch" else cell.job.batch.examples_key, []).append(cell)
    fitting = int(max(1, min(free_memory() // (2 * max(cell.job.memory() for cell in all_cells)), _MOST_OPEN)))
    parts = math.ceil(workers / (len(groups) * len(all_cells[0].job.batch.runs)))
    bundles = []
    for group in groups.values():
        size = math.ceil(len(group) / max(parts, math.ceil(len(group) / min(_BUNDLE, fitting))))
        bundles += [group[first : first + size] for first in range(0, len(group), size)]
    return bundles, max(1, min(workers * (1 + apart), fitting // max(map(len, bundles))))


def _write_rows(study: Sweep, folder: RunFolder) -> None:
    with atomically(folder.path / SWEEP) as file:
        file.write(json.dumps({"format": FORMAT, "examples": study.examples, "rows": study.rows}).encode())


def _summarise(study: Sweep, folder: RunFolder, figures: bool) -> None:
    from matplotlib.figure import Figure

    from pblab._api.checkpointer import only_a_view
    from pblab._views.comparison import side_by_side
    from pblab._views.plots import pixels_of, write_png

    _write_rows(study, folder)
    with only_a_view(f"Writing {folder.path / SUMMARY}"):
        write_summary(folder.path, study.rows)
    with only_a_view(f"Drawing {folder.path / OVERVIEW}"):
        if figures and (drawn := finished_cells(study)):
            write_png(pixels_of(lambda: side_by_side(drawn, "E_g", None, Figure)), folder.path / OVERVIEW)
