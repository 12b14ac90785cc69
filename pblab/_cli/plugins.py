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


@click.command()
def rules() -> None:
    """List the rules that a name can stand for."""
    from pblab._rule.contract import ValidatedRule
    from pblab._rule.loading import origins
    from pblab._rule.rule import RuleError, formula_of, parameters_of
    from pblab._views.text import table

    rows, notes, known = [("name", "formula", "parameters", "origin")], [], origins()
    for origin in known:
        try:
            rule = ValidatedRule(origin.load()).rule
            parameters = " ".join(f"{name}={value!r}" for name, value in parameters_of(rule).items())
            rows.append((origin.name, formula_of(rule), parameters, str(origin)))
        except RuleError as error:
            rows.append((origin.name, "(broken: see below)", "", str(origin)))
            notes.append(f"{origin.name}: {error}")
    for name in sorted({origin.name.lower() for origin in known}):
        if len(places := [origin.place for origin in known if origin.name.lower() == name]) > 1:
            notes.append(f"The name {name} clashes. Ask for {' or '.join(places)}, or rename one.")
    click.echo("\n\n".join([table(rows), *notes]))


@click.command()
@click.argument("name")
def new(name: str) -> None:
    """Write a working, commented rule to NAME.py."""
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
            file.write(_TEMPLATE.format(name=class_name))
    except OSError as error:
        fault = "it exists already, and was left as it is" if path.exists() else error.strerror
        raise ValueError(f"Cannot write {path}: {fault}. Choose another name.") from None
    click.echo(f"Wrote {path}. Edit it, then: pblab run {shlex.quote(str(path))} --bias 0.5 --set kappa=0.2")


@click.command()
@click.argument("rules", nargs=-1, required=True, metavar="RULE...")
@set_option
@click.option("--source", is_flag=True, help="Print the generated code.")
def check(rules: tuple[str, ...], assignments: tuple[str, ...], source: bool) -> None:
    """Test rules, and say which engine each gets."""
    from pblab._api.check import check_rule

    for rule in load_rules(rules, assignments):
        report = check_rule(rule)
        click.echo(report)
        if source:
            click.echo(f"\n{report.source}" if report.source else "No code is generated for the torch engine.")
