"""`pblab rules`, `pblab new` and `pblab check`."""

import functools
import re
import shlex
from pathlib import Path
from typing import Any

import click

from pblab._cli import templates
from pblab._cli.options import load_rules, number_option, set_option, take_targets_parameters
from pblab._core.problem import MAX_UNITS
from pblab._core.validation import whole


@click.command()
def rules() -> None:
    """List the rules and the remedies.

    A remedy follows a rule after a +.

    \b
    pblab rules
    """
    from pblab._rule.loading import instance_of, is_remedy, load_rule, matching, origins
    from pblab._rule.parameters import parameters_of
    from pblab._rule.rule import RuleError, formula_of
    from pblab._rule.validated import ValidatedRule
    from pblab._views.text import table

    rows = [("name", "formula", "parameters", "origin")]
    notes = []
    known = origins()
    for origin in known:
        try:
            plugin = origin.plugin()
            inner = load_rule("pblab.rules.hebb") if is_remedy(plugin) else None
            rule = instance_of(plugin, {}, inner)
            ValidatedRule(rule)
            parameters = " ".join(f"{name}={value!r}" for name, value in parameters_of(rule).items())
            formula = formula_of(rule).removeprefix(f"{formula_of(inner)}; " if inner else "")
            rows.append((f"+{origin.name}" if inner else origin.name, formula, parameters, str(origin)))
        except RuleError as error:
            rows.append((origin.name, "(broken: see below)", "", str(origin)))
            notes.append(f"{origin.name}: {error}")
    for name in sorted({origin.name.lower() for origin in known}):
        places = [origin.place for origin in matching(name, known)]
        if len(places) > 1:
            notes.append(f"The name {name} clashes. Ask for {' or '.join(places)}, or rename one.")
        elif sum(origin.name.lower() == name for origin in known) > 1:
            notes.append(f"The name {name} stands for {places[0]}, not for the shipped one.")
    click.echo("\n\n".join([table(rows), *notes]))


@click.command()
@click.argument("name")
@click.option("--memory", is_flag=True, help="Write a rule with a memory.")
@number_option("--units", None, "Write a rule for so many hidden units.")
@click.option("--target", is_flag=True, help="Write a target, in place of a rule.")
def new(name: str, memory: bool, units: int | None, target: bool) -> None:
    """Write a working, commented rule or target to NAME.py.

    \b
    pblab new mine --memory
    pblab new committee --units 2
    """
    if memory + (units is not None) + target > 1:
        raise ValueError("Give only one of --memory, --units and --target.")
    path = Path(name if name.lower().endswith(".py") else f"{name}.py").expanduser()
    words = re.findall(r"[^\W_]+", path.name[:-3])
    if not words:
        raise ValueError(f"{name!r} is no name for a rule. Use letters, digits and underscores, as in soft_margin.")
    class_name = "".join(word[0].upper() + word[1:] for word in words)
    if not class_name.isidentifier() or class_name in ("None", "True", "False"):
        class_name = "MyRule"
    file_name = shlex.quote(str(path))
    text = (templates.WITH_MEMORY if memory else templates.RULE).format(name=class_name)
    arguments = f"{file_name} --bias 0.5 --set kappa=0.2"
    if units is not None:
        units = whole("--units", units, 1, MAX_UNITS)
        text = templates.WITH_UNITS.format(name=class_name, units=units)
        arguments = f"{file_name} --regression --teachers {units} --target erf"
    if target:
        text = templates.TARGET.format(name="target")
        arguments = f"perceptron --target {file_name} --bias 0.5"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        fault = "it exists already, and was left as it is" if path.exists() else error.strerror
        raise ValueError(f"Cannot write {path}: {fault}. Choose another name.") from None
    click.echo(f"Wrote {path}. Edit it, then: pblab run {arguments}")


@click.command()
@click.argument("rules", nargs=-1, metavar="[RULE]...")
@set_option
@click.option("--target", metavar="NAME|FILE", help="A target to test.")
@number_option("--teachers", None, "The number of that target's teachers.")
@click.option("--source", is_flag=True, help="Print the generated code.")
def check(**options: Any) -> None:
    """Test rules or a target, and say which engine each gets.

    \b
    pblab check mine.py bayes+centred --source
    pblab check --target wedge
    """
    from pblab._api.check import check_rule, check_target

    if not (options["rules"] or options["target"]):
        raise click.UsageError("Missing argument 'RULE...'. Give a rule, or a target with --target.")
    parameters = take_targets_parameters(options)
    checks = [functools.partial(check_rule, rule) for rule in load_rules(options["rules"], options["assignments"])]
    if options["target"]:
        checks.append(functools.partial(check_target, options["target"], parameters, options["teachers"]))
    for report in (each() for each in checks):
        click.echo(report)
        if options["source"]:
            click.echo(f"\n{report.source}" if report.source else "No code is generated for the torch engine.")
