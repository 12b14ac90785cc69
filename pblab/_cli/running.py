"""`pblab run` and `pblab theory`."""

from __future__ import annotations

import contextlib
import math
import shlex
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pblab._cli.options import (
    given_vectors,
    learning_rates,
    load_rules,
    model_options,
    problem_of,
    results_folder,
    simulation_arguments,
    simulation_options,
    start_of,
    times_of,
    vector_options,
)

if TYPE_CHECKING:
    from pblab._results.sweep import Sweep
    from pblab._rule.rule import Rule


@click.command()
@model_options()
@simulation_options
def run(**options: Any) -> int:
    """Simulate rules, and compare each with its theory.

    RULE is a name (see `pblab rules`), file.py, file.py:Class or a trained folder, with any +remedies. All learn from
    the same examples. The same command with the same --out carries on.

    \b
    pblab run perceptron bayes+centred --bias 0.5 --lambda2 0.287
    pblab run backprop --set units=2 --regression --teachers 2 --target erf --noise 0.1
    pblab run adatron --data table.csv --label class --test 0.2
    """
    from pblab._api.compare import compare
    from pblab._core.record import spec_of
    from pblab._results.concerns import concerns
    from pblab._views.report import head_to_head, heading, summary
    from pblab._views.summary import caveats_on_data, error_column

    if options["runs"] == 0:
        raise ValueError("--runs is 0. For the theory alone, use pblab theory.")
    arguments = simulation_arguments(options) | {"problem": problem_of(options), "folders": "rules", "errors": "raise"}
    rules = load_rules(options["rules"], options["assignments"])
    result = sweep_into_folder(rules, options, arguments | {"eta": learning_rates(options)})
    for curves in map(result.curves, range(len(rules))):
        click.echo(f"\n{heading(curves)}, {len(curves.Q)} runs on the {spec_of(curves).engine} engine")
        click.echo(summary(curves, curves.theory))
        if curves.theory and options["theory"]:
            click.echo(f"\n{compare(curves)}")
        for concern in concerns(curves):
            click.echo(f"Warning: {concern}", err=True)
    if len(rules) > 1 or options["average"]:
        error = error_column(result.rows)
        best = min(result.rows, key=lambda row: (math.isnan(row[error]), row[error]))
        click.echo(f"\n{head_to_head(result.rows, result.paired(best['rule']))}")
    if caveats := caveats_on_data(result.rows):
        click.echo("\n" + "\n".join(caveats))
    say_where(result.out or Path())
    return int(bool(result.failed))


def sweep_into_folder(rules: Any, options: dict[str, Any], arguments: dict[str, Any]) -> Sweep:
    from pblab._api.sweep import sweep

    times = times_of(options, arguments["start"])
    if options["out"] is None:  # check before a default folder is made
        with warnings.catch_warnings(action="ignore"):
            sweep(rules, times, dry_run=True, **arguments)
    with resumable(results_folder(options["out"])) as folder:
        return sweep(rules, times, out=folder, **arguments)


@click.command()
@model_options()
@vector_options
@click.option("--method", default="exact", metavar="NAME", help="exact, flow or mean-field.")
def theory(**options: Any) -> int:
    """Solve the theory of rules, without a simulation.

    \b
    pblab theory perceptron adatron --bias 0.5 --lambda2 0.287 --t-max 1e4
    """
    import torch

    from pblab._core.bars import teachers_bar
    from pblab._core.record import has_curve, spec_of, validity_of
    from pblab._core.times import example_counts
    from pblab._core.validation import one_of
    from pblab._driver.checkpointer import theory_in_folder
    from pblab._driver.prediction import over_cores
    from pblab._rule.setup import LearningSetup
    from pblab._views.report import heading, summary
    from pblab.theory._solve import METHODS

    problem = problem_of(options)
    start = start_of(options)
    method = one_of("--method", options["method"], METHODS)
    rules = load_rules(options["rules"], options["assignments"])
    (eta,) = learning_rates(options)
    given = given_vectors(options) | {name: options[name] for name in ("weight_decay", "batch")}
    setups = [LearningSetup.of(rule, problem, eta, start, **given) for rule in rules]
    t = example_counts(times_of(options), problem.N, setups[0].batch_size) / problem.N
    names = _folder_names(rules)
    folder = results_folder(options["out"])
    status = 0
    for setup, name in zip(setups, names, strict=True):
        with teachers_bar(None) as bar, over_cores(torch.get_num_threads(), bar.update) as starmap:
            curves = theory_in_folder(setup, t, method, folder / name, options["overwrite"], starmap)
        click.echo(f"\n{heading(curves)}, {spec_of(curves).method} theory")
        if has_curve(curves):
            click.echo(summary(curves, None))
        validity = validity_of(curves)
        for message in validity.messages:
            click.echo(message, err=True)
        if validity.no_theory:
            status = 1
    say_where(folder)
    return status


@contextlib.contextmanager
def resumable(folder: Path) -> Iterator[Path]:
    try:
        yield folder
    except KeyboardInterrupt:
        click.echo(f"To carry on, repeat the command with --out {shlex.quote(str(folder))}", err=True, nl=False)
        raise


def say_where(folder: Path) -> None:
    click.echo(f"\nThe results are in {folder}. To see them in TensorBoard: pblab board {shlex.quote(str(folder))}")


def _folder_names(rules: list[Rule]) -> list[str]:
    from pblab._rule.rule import name_of
    from pblab._views.text import folder_name

    names = [folder_name(name_of(rule)) for rule in rules]
    folded = [name.lower() for name in names]
    if repeated := [name for name in names if folded.count(name.lower()) > 1]:
        raise ValueError(f"Two rules are called {repeated[0]}, and would share a folder. Give it once, or rename one.")
    return names
