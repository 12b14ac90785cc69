"""`pblab run` and `pblab theory`."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pblab._cli.options import learning_rate, load_rules, model_options, results_folder, set_threads, simulation_options

if TYPE_CHECKING:
    from pblab._rule.rule import Rule


@click.command()
@model_options()
@simulation_options
def run(**options: Any) -> int:
    """Simulate rules, and compare each with its theory.

    RULE is a name (see `pblab rules`), file.py or file.py:Class. All learn from the same examples.
    The same command with the same --out carries on.
    """
    from pblab._api.driver import run_together
    from pblab._api.job import Job
    from pblab._api.simulation import concerns
    from pblab._core.validation import require_memory
    from pblab._rule.setup import problem_and_start
    from pblab._views.report import head_to_head, heading, summary

    problem, start = problem_and_start(options)
    set_threads(options)
    rules, eta = load_rules(options["rules"], options["assignments"]), learning_rate(options["eta"], options)
    shared = {name: options[name] for name in ("runs", "seed", "engine", "device", "dtype")}
    jobs = [Job.of(rule, problem, options["t_max"], eta=eta, start=start, **shared) for rule in rules]
    require_memory(sum(job.memory() for job in jobs), f"{len(jobs)} rules at once", "Run them one by one.")
    names, folder = _folder_names(rules), results_folder(options["out"])
    switches = {name: options[name] for name in ("overwrite", "progress", "theory")}
    try:
        results = run_together(jobs, [folder / name for name in names], **switches)
    except KeyboardInterrupt:
        say_how_to_resume(folder)
        raise
    for curves in results:
        click.echo(f"\n{heading(curves)}, {curves.meta['runs']} runs on the {curves.meta['engine']} engine")
        click.echo(summary(curves, curves.theory))
        if curves.theory and options["theory"]:
            from pblab._api.compare import compare

            click.echo(f"\n{compare(curves)}")
        for concern in concerns(curves.meta):
            click.echo(f"Warning: {concern}", err=True)
    if len(results) > 1:
        click.echo(f"\n{head_to_head(results)}")
    say_where(folder)
    return int(any(curves.meta["failures"] for curves in results))


@click.command()
@model_options()
@click.option("--method", default="exact", metavar="NAME", help="exact or mean-field.")
def theory(**options: Any) -> int:
    """Solve the theory of rules, without a simulation."""
    from pblab._api.checkpointer import keep_theory
    from pblab._core.times import example_counts
    from pblab._core.validation import one_of
    from pblab._rule.setup import LearningSetup, problem_and_start
    from pblab._views.report import heading, summary
    from pblab.theory._solve import METHODS

    (problem, start), method = problem_and_start(options), one_of("--method", options["method"], METHODS)
    rules, eta = load_rules(options["rules"], options["assignments"]), learning_rate(options["eta"], options)
    learners = [LearningSetup.of(rule, problem, eta, start) for rule in rules]
    t = example_counts(options["t_max"], problem.N) / problem.N
    names, folder, status = _folder_names(rules), results_folder(options["out"]), 0
    for setup, name in zip(learners, names, strict=True):
        curves = keep_theory(setup, t, method, folder / name, options["overwrite"])
        click.echo(f"\n{heading(curves)}, {method} theory\n{summary(curves, None)}")
        if curves.meta["no_theory"]:
            click.echo(curves.meta["no_theory"], err=True)
            status = 1
    say_where(folder)
    return status


def say_how_to_resume(folder: Path) -> None:
    click.echo(f"To carry on, repeat the command with --out {shlex.quote(str(folder))}", err=True, nl=False)


def say_where(folder: Path) -> None:
    click.echo(f"\nThe results are in {folder}. To see them in TensorBoard: pblab board {shlex.quote(str(folder))}")


def _folder_names(rules: list[Rule]) -> list[str]:
    from pblab._rule.rule import name_of
    from pblab._views.text import folder_name

    names = [folder_name(name_of(rule)) for rule in rules]
    folded = [name.lower() for name in names]
    for name in (name for name in names if folded.count(name.lower()) > 1):
        raise ValueError(f"Two rules are called {name}, and would share a folder. Give it once, or rename one.")
    return names
