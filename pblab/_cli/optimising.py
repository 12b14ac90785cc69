"""`pblab tune` and `pblab train`."""

from __future__ import annotations

import math
import shlex
import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click

from pblab._cli.options import (
    average_of,
    average_option,
    engine_options,
    learning_rates,
    load_rules,
    model_options,
    number,
    number_option,
    problem_of,
    problem_options,
    progress_option,
    results_folder,
    start_of,
    start_options,
)
from pblab._cli.running import resumable, say_where

if TYPE_CHECKING:
    from pblab._api.train import Trained
    from pblab._api.tune import Tuned
    from pblab._core.data import Data
    from pblab._core.problem import Problem
    from pblab._rule.rule import Rule

objective_option = click.option("--objective", default="E_g", metavar="NAME", help="E_g, or E_online for mistakes.")


@click.command()
@problem_options()
@click.option("--eta", default="0.001:100", metavar="LOW:HIGH", help="The learning rate's bounds, or one fixed value.")
@click.option("--weight-decay", default="0", metavar="LOW:HIGH", help="Likewise for the decay of the weights.")
@click.option("--vary", multiple=True, metavar="NAME[=LOW:HIGH]", help="A rule's parameter to tune.")
@start_options
@click.option("--method", default="auto", metavar="NAME", help="auto, theory or simulation.")
@objective_option
@average_option
@number_option("--validation", 0.25, "The share of the training rows that is held out to measure E_g.")
@engine_options
@progress_option
def tune(**options: Any) -> None:
    """Find the best learning rate and parameters for --t-max.

    On the model it uses the theory if the rule has one, and otherwise simulations. The choice never depends on the
    test part.

    \b
    pblab tune adatron --bias 0.5 --lambda2 0.287
    pblab tune probit+standardised --data digits --positive 1,3,5 --test 0.25 --epochs 1 --eta 1 --vary prior
    """
    from pblab._api.tune import tune

    problem = problem_of(options)
    rules = load_rules(options["rules"], options["assignments"])
    passed = ("method", "objective", "validation", "runs", "seed", "engine", "device", "progress", "batch")
    arguments = {name: options[name] for name in passed}
    arguments |= {"start": start_of(options), "average": average_of(options)}
    arguments["eta"] = _value_or_bounds("--eta", options["eta"])
    arguments["weight_decay"] = _value_or_bounds("--weight-decay", options["weight_decay"])
    for rule, parameters in zip(rules, _varied(rules, options["vary"]), strict=True):
        tuned = tune(rule, problem, options["t_max"], parameters=parameters, **arguments)
        for line in _tuned_lines(tuned, problem, options):
            click.echo(line)


@click.command()
@model_options()
@number_option("--steps", 100, "The number of Adam's steps.")
@number_option("--lr", 0.02, "Adam's learning rate.")
@objective_option
@number_option("--runs", 64, "The runs of the simulation that checks the result on data.")
@number_option("--seed", 0, "Their seed.")
@progress_option
def train(**options: Any) -> None:
    """Train a rule's weights on the theory's error at --t-max.

    Any command then takes the folder as a rule. The same command with the same --out carries on.

    \b
    pblab train network --bias 0.5 --lambda2 0.287 --R0 0.3 --out runs/learned
    pblab run runs/learned adatron --bias 0.5 --lambda2 0.287 --R0 0.3
    pblab train network --data digits --positive 1,3,5 --test 0.25 --t-max 20 --out runs/digits
    """
    from pblab._api.train import train

    if options["every"] is not None:
        raise ValueError("--every sets the times of a curve, and train has only --t-max. Leave it out.")
    if len(options["rules"]) > 1:
        raise ValueError(f"train takes one rule, not {len(options['rules'])}.")
    problem = problem_of(options)
    (rule,) = load_rules(options["rules"], options["assignments"])
    arguments = {
        name: options[name] for name in ("lr", "weight_decay", "overwrite", "objective", "runs", "seed", "batch")
    }
    arguments |= {"problem": problem, "eta": learning_rates(options)[0], "start": start_of(options)}
    if options["out"] is None:  # check before a default folder is made
        with warnings.catch_warnings(action="ignore"):
            train(rule, t=options["t_max"], steps=0, progress=False, **arguments)
    with resumable(results_folder(options["out"])) as folder:
        trained = train(
            rule, t=options["t_max"], steps=options["steps"], progress=options["progress"], out=folder, **arguments
        )
    for line in _trained_lines(trained, problem, options):
        click.echo(line)
    if scalars := [f"{name} = {x.item():.4g}" for name, x in trained.rule.named_parameters() if x.numel() == 1]:
        click.echo(f"It learned {', '.join(scalars).replace('function.', '')}.")
    click.echo(f"To run the trained rule: pblab run {shlex.quote(str(folder))}")
    say_where(folder)


def _value_or_bounds(flag: str, text: str) -> Any:
    numbers = [number(part) for part in text.split(":")]
    if None in numbers or len(numbers) > 2:
        raise ValueError(f"{flag} has {text!r}, but takes a number or LOW:HIGH, as in 0.1:10.")
    return tuple(numbers) if len(numbers) == 2 else numbers[0]


def _varied(rules: Sequence[Rule], texts: Sequence[str]) -> list[dict[str, Any]]:
    """The bounds of those parameters that each rule has."""
    from pblab._rule.parameters import choices, settable

    known = [settable(rule) for rule in rules]
    bounds = {}
    for text in texts:
        name, equals, limits = (part.strip() for part in text.partition("="))
        if not any(name in each for each in known):
            raise ValueError(f"--vary has {name!r}, which no rule has. {choices(name, known[0])}")
        bounds[name] = _value_or_bounds("--vary", limits) if equals else (-math.inf, math.inf)
    return [{name: value for name, value in bounds.items() if name in each} for each in known]


def _has_test_part(problem: Problem | Data) -> bool:
    return len(getattr(problem, "test_labels", ())) > 0


def _tuned_lines(tuned: Tuned, problem: Problem | Data, options: dict[str, Any]) -> Iterator[str]:
    from pblab._driver.together import Estimate
    from pblab._rule.rule import name_of

    flags = [f"--eta {tuned.eta:.4g}", *(f"--set {name}={value:.4g}" for name, value in tuned.parameters.items())]
    if tuned.weight_decay:
        flags.append(f"--weight-decay {tuned.weight_decay:.4g}")
    name = tuned.objective
    rows = ""
    if options["data"]:
        is_held_out = tuned.objective == "E_g" and options["validation"]
        rows = " on the rows held out" if is_held_out else " on the training rows"
        if name == "E_g" and not is_held_out:
            name = "E_t"
    yield f"\n{name_of(tuned.rule)}, by {tuned.method}, the best of {tuned.evaluations} settings: {' '.join(flags)}"
    when = (
        f"over t = {options['average'].replace(':', ' to ')}"
        if options["average"]
        else f"at t = {options['t_max']:.4g}"
    )
    yield f"{name}{rows} {when}: {Estimate(tuned.value, tuned.sem)}"
    if _has_test_part(problem):
        yield f"test error, after learning from all training rows: {Estimate(tuned.E_g, tuned.E_g_sem)}"


def _trained_lines(trained: Trained, problem: Problem | Data, options: dict[str, Any]) -> Iterator[str]:
    simulated = trained.simulated
    at = f"at t = {options['t_max']:g}"
    if not simulated:
        yield f"{options['objective']} {at} went from {trained.history[0]:.5g} to {trained.value:.5g}."
        return
    name = "E_t" if options["objective"] == "E_g" else options["objective"]
    yield f"In {options['runs']} simulated runs {name} {at} went from {simulated.value_before} to {simulated.value}."
    if _has_test_part(problem):
        yield f"Their test error went from {simulated.E_g_before} to {simulated.E_g}."
