"""`pblab rules`, `pblab new` and `pblab check`."""

import re
import shlex
from pathlib import Path

import click

from pblab._cli.options import load_rules, set_option

_TEMPLATE = '''import torch

import pblab


class {name}(pblab.Rule):
    """F = max(kappa − uT/J, 0)"""  # the formula that `pblab rules` and TensorBoard show

    # Each argument is a parameter, which --set kappa=0.2 changes.
    def __init__(self, kappa=0.1):
        super().__init__()
        self.kappa = kappa

    # Each example ξ moves the student by (η/N) ξ T F. J is the student's length, u its field J·ξ, and T the
    # label ±1, so uT < 0 is a mistake. They are tensors with an element for each run: use torch.where, not `if`.
    # To know more, add any of `*, t, omega, theta, lambda1, lambda2` to the arguments.
    def forward(self, J, u, T):
        stability = u * T / J.clamp(min=1e-12)
        return torch.relu(self.kappa - stability)
'''


_WITH_MEMORY = '''import torch

import pblab


class {name}(pblab.Rule):
    """F = (errors + kappa)·[uT ≤ 0], where errors is the recent share of mistakes"""

    # Each argument is a parameter, which --set kappa=0.2 changes.
    def __init__(self, kappa=0.1):
        super().__init__()
        self.kappa = kappa
        self.register_memory("errors", 0.5)  # one number for each run, and its first value

    # Each example ξ moves the student by (η/N) ξ T F. J is the student's length, u its field J·ξ, and T the
    # label ±1, so uT < 0 is a mistake. forward may read the memory, but not assign it.
    def forward(self, J, u, T):
        return torch.where(u * T <= 0, self.errors + self.kappa, 0)

    # After each step. The example has J, u, T, F, eta, step, seen and N. A memory that changes by about 1/N has a
    # theory. To change the step itself, or to keep a number for each weight, define update_weights.
    def update_memory(self, example):
        mistake = (example.u * example.T <= 0).float()
        self.errors = self.errors + (mistake - self.errors) / example.N
'''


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
def new(name: str, memory: bool) -> None:
    """Write a working, commented rule to NAME.py.

    \b
    pblab new mine --memory
    """
    path = Path(name if name.lower().endswith(".py") else f"{name}.py").expanduser()
    words = re.findall(r"[^\W_]+", path.name[:-3])
    if not words:
        raise ValueError(f"{name!r} is no name for a rule. Use letters, digits and underscores, as in soft_margin.")
    class_name = "".join(word[0].upper() + word[1:] for word in words)
    if not class_name.isidentifier() or class_name in ("None", "True", "False"):
        class_name = "MyRule"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write((_WITH_MEMORY if memory else _TEMPLATE).format(name=class_name))
    except OSError as error:
        fault = "it exists already, and was left as it is" if path.exists() else error.strerror
        raise ValueError(f"Cannot write {path}: {fault}. Choose another name.") from None
    click.echo(f"Wrote {path}. Edit it, then: pblab run {shlex.quote(str(path))} --bias 0.5 --set kappa=0.2")


@click.command()
@click.argument("rules", nargs=-1, required=True, metavar="RULE...")
@set_option
@click.option("--source", is_flag=True, help="Print the generated code.")
def check(rules: tuple[str, ...], assignments: tuple[str, ...], source: bool) -> None:
    """Test rules, and say which engine each gets.

    \b
    pblab check mine.py bayes+centred --source
    """
    from pblab._api.check import check_rule

    for rule in load_rules(rules, assignments):
        report = check_rule(rule)
        click.echo(report)
        if source:
            click.echo(f"\n{report.source}" if report.source else "No code is generated for the torch engine.")
