"""A sweep: simulations for every combination of some settings, on this machine's cores or on a cluster."""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

import torch
from numpy.typing import ArrayLike

from pblab._compiler.calling import default_modes
from pblab._core.data import Data
from pblab._core.host import usable_cores
from pblab._core.problem import Problem, Start
from pblab._core.validation import as_array, one_of, warn, whole
from pblab._driver.cells import NOT_GIVEN, Planned, by_folder, labelled_rules, listed, require_few_enough
from pblab._driver.driver import Driver
from pblab._driver.job import Job
from pblab._driver.sweep_plan import SweepPlan
from pblab._driver.sweep_problems import problems_of, split_parameters
from pblab._results.sweep import Sweep
from pblab._results.sweep_rows import add_notes
from pblab._rule.loading import RuleLike
from pblab._rule.schedule import EtaLike, Schedule
from pblab._rule.setup import LearningSetup
from pblab._rule.sourcing import source_of
from pblab._rule.validated import ValidatedRule
from pblab._sources.devices import dtype_from

_EXECUTORS_TASKS = 16


@default_modes()
def sweep(
    rules: RuleLike | Sequence[RuleLike] | Mapping[str, RuleLike],
    times: ArrayLike,
    *,
    out: str | os.PathLike[str] | None = None,
    problem: Problem | Data | None = None,
    N: int | Sequence[int] = NOT_GIVEN,
    bias: ArrayLike = NOT_GIVEN,
    lambda2: Any = NOT_GIVEN,
    noise: ArrayLike = NOT_GIVEN,
    inputs: Any = NOT_GIVEN,
    training_set: int | Sequence[int | None] | None = NOT_GIVEN,
    drift: ArrayLike = NOT_GIVEN,
    target: Any = NOT_GIVEN,
    teachers: int | Sequence[int | None] | None = NOT_GIVEN,
    regression: bool | Sequence[bool] = NOT_GIVEN,
    batch: int | Sequence[int] = 1,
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
        N, bias, lambda2, noise, inputs, training_set, drift, target, teachers, regression, batch, eta, weight_decay:
            The axes. Each takes one value or a flat sequence. Cells without bias take λ₂ = 0. A λ₂ for each of several
            teachers is one value, and so stands in a list: [(0.4, -0.2)].
        parameters: Values for the parameters of rules and targets, by name. Each multiplies only those that have it.
            Where both have a name, the target's is "target.NAME".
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
    given = dict(N=N, bias=bias, lambda2=lambda2, noise=noise, inputs=inputs, training_set=training_set, drift=drift)  # noqa: C408
    given |= {"target": target, "teachers": teachers, "regression": regression}
    axes = {name: listed(name, values) for name, values in given.items() if values is not NOT_GIVEN}
    etas = listed("eta", eta)
    decays = listed("weight_decay", weight_decay)
    batches = listed("batch", batch)
    targets = axes.get("target", [getattr(problem, "target", None)])
    of_rules, of_targets = split_parameters(parameters or {}, rules, targets)
    labelled = labelled_rules(rules, of_rules)
    require_few_enough(labelled, etas, decays, batches, *axes.values(), *of_targets.values())
    sources = [source_of(each, teacher) for each in problems_of(problem, axes, of_targets, teacher is not None)]
    schedules = [Schedule(each) for each in etas]
    options: dict[str, Any] = {"runs": runs, "seed": seed, "device": device, "elsewhere": executor is not None}

    def cells_of(label: str, rule: ValidatedRule) -> Iterator[Planned]:
        name = engine
        for source, schedule, decay, size in itertools.product(sources, schedules, decays, batches):
            setup = LearningSetup.of(rule, source, schedule, start, weight_decay=decay, student=student, batch=size)
            job = Job.of(setup, times, engine=name, **options)
            if not rule.program:  # it has now said once that it falls back
                name = job.engine.name
            yield Planned(label, job)

    cells = (cell for label, rule in labelled for cell in cells_of(label, ValidatedRule(rule, dtype_from(dtype))))
    plan = SweepPlan(by_folder(cells, by_rule), out, by_rule, overwrite, as_array(times).tolist())
    workers = _worker_count(workers, executor, device)
    if any(axes.get("lambda2", [getattr(problem, "lambda2", None)])):
        for row in plan.result.rows:
            if not row["bias"]:
                add_notes(row, "lambda2 is 0 without bias.")
    if dry_run:
        return plan.result

    plan.run(Driver(overwrite, theory, progress, figures, isolated), executor, workers)
    failed = plan.result.failed
    if failed and isolated:
        warn(f"{len(failed)} of {len(plan.result.rows)} cells failed or diverged. The first: {failed[0]['note']}")
    return plan.result


def _worker_count(workers: int | None, executor: Executor | None, device: str | torch.device) -> int:
    if workers is not None:
        return whole("workers", workers, 1, 10**6)
    if executor:
        return _EXECUTORS_TASKS
    return min(torch.get_num_threads(), usable_cores()) if str(device) == "cpu" else 1
