"""A sweep: simulations for every combination of some settings, on this machine's cores or on a cluster."""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

import torch
from numpy.typing import ArrayLike

from pblab._api.carried import problem_and_teacher
from pblab._compiler.calling import default_modes
from pblab._core.data import Data
from pblab._core.host import usable_cores
from pblab._core.problem import Problem, Start
from pblab._core.span import Span
from pblab._core.validation import as_array, one_of, warn, whole
from pblab._driver.cells import NOT_GIVEN, Planned, by_folder, labelled_rules, listed, rates_by_rule, require_few_enough
from pblab._driver.driver import Driver
from pblab._driver.job import Job
from pblab._driver.origin import Origin
from pblab._driver.sweep_plan import SweepPlan
from pblab._driver.sweep_problems import problems_of, split_parameters
from pblab._driver.theory_plan import TheoryPlan
from pblab._results.curves import Curves
from pblab._results.sweep import Asked, Sweep
from pblab._results.sweep_rows import add_notes
from pblab._rule.loading import RuleLike
from pblab._rule.schedule import EtaLike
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
    split: int | Sequence[int] = NOT_GIVEN,
    eta: EtaLike | Sequence[EtaLike] | Mapping[str, Any] = 1.0,
    weight_decay: ArrayLike = 0.0,
    parameters: Mapping[str, Any] | None = None,
    average: tuple[float, float] | None = None,
    start: Start | Curves = Start(),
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
        times, start, student, teacher, seed, engine, device, dtype, overwrite, progress: As in `simulate`.
        runs: As in `simulate`. With 0 nothing is simulated, and each cell has its theory alone.
        out: A folder, in which each cell becomes a run folder. The same call again does only what is missing.
            Without it the results stay in memory.
        problem: A `Problem` or `Data`, for the settings that no axis overrides.
        N, bias, lambda2, noise, inputs, training_set, drift, target, teachers, regression, batch, eta, weight_decay:
            The axes. Each takes one value or a flat sequence. Cells without bias take λ₂ = 0. A λ₂ for each of several
            teachers is one value, and so stands in a list: [(0.4, -0.2)]. eta takes schedules too, and a mapping
            from the rules' names to the values of each.
        split: On data, an axis of seeds by which the test rows are set aside.
        average: Two times. A row's errors are then each run's mean between them, and not its last values.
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
    given |= {"target": target, "teachers": teachers, "regression": regression, "split": split}
    axes = {name: listed(name, values) for name, values in given.items() if values is not NOT_GIVEN}
    decays = listed("weight_decay", weight_decay)
    batches = listed("batch", batch)
    targets = axes.get("target", [getattr(problem, "target", None)])
    of_rules, of_targets = split_parameters(parameters or {}, rules, targets)
    labelled = labelled_rules(rules, of_rules)
    rates = rates_by_rule(eta, (label for label, _ in labelled))
    require_few_enough(labelled, max(rates.values(), key=len), decays, batches, *axes.values(), *of_targets.values())
    origin = Origin(start, teacher) if isinstance(start, Curves) else None
    problems = problems_of(problem, axes, of_targets, teacher is not None or origin is not None)
    sources = [
        source_of(*problem_and_teacher(start, each, teacher) if isinstance(start, Curves) else (each, teacher))
        for each in problems
    ]
    first = Start() if isinstance(start, Curves) else start
    span = Span.of(average)
    workers = _worker_count(workers, executor, device)

    def setups() -> Iterator[tuple[str, LearningSetup]]:
        for label, rule in labelled:
            checked = ValidatedRule(rule, dtype_from(dtype))
            for source, rate, decay, size in itertools.product(sources, rates[label], decays, batches):
                yield (
                    label,
                    LearningSetup.of(checked, source, rate, first, weight_decay=decay, student=student, batch=size),
                )

    plan: SweepPlan | TheoryPlan
    asked = Asked(as_array(times).tolist(), span)
    if isinstance(runs, int) and runs == 0:
        if origin or not theory:
            raise ValueError("runs is 0, which asks for the theory alone. That needs a Start, and theory=True.")
        plan = TheoryPlan(by_folder(((*each, each) for each in setups()), by_rule), out, overwrite, asked)
    else:
        options = {"runs": runs, "seed": seed, "device": device, "elsewhere": executor is not None, "origin": origin}
        cells = _planned(setups(), times, engine, options | {"span": span})
        plan = SweepPlan(by_folder(cells, by_rule), out, by_rule, overwrite, asked)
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


def _planned(
    setups: Iterator[tuple[str, LearningSetup]], times: ArrayLike, engine: str, options: dict[str, Any]
) -> Iterator[tuple[str, LearningSetup, Planned]]:
    fallen_back: dict[ValidatedRule, str] = {}  # each says so once
    for label, setup in setups:
        job = Job.of(setup, times, engine=fallen_back.get(setup.rule, engine), **options)
        if not setup.rule.program:
            fallen_back[setup.rule] = job.engine.name
        yield label, job.setup, Planned(label, job)


def _worker_count(workers: int | None, executor: Executor | None, device: str | torch.device) -> int:
    if workers is not None:
        return whole("workers", workers, 1, 10**6)
    if executor:
        return _EXECUTORS_TASKS
    return min(torch.get_num_threads(), usable_cores()) if str(device) == "cpu" else 1
