"""`pblab sweep`."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from pblab._cli.options import (
    PLAIN_FIELDS,
    data_of,
    inputs_of,
    learning_rates,
    model_options,
    parse_assignments,
    simulation_arguments,
    simulation_options,
    times_of,
)
from pblab._cli.running import say_where, sweep_into_folder
from pblab._core.spec import AXES

_AXES = tuple(
    name.replace("_", "-") for name in (*AXES, "spectrum", "centres", "eta_t0", "eta_power") if name != "regression"
)
_VALUE = re.compile(r"[-+−]?[\d.][-+\d.,/_eE]*|random|fresh|none|binary|gaussian|wedge|erf|relu|nan|-?inf")
_LISTED = re.compile(rf"(?P<flag>--(?:set|{'|'.join(_AXES)}))[ =](?P<name>[^ =]+=)?[^ =]+")


class _TakesLists(click.Command):
    """Reads `--bias 0 0.5` as `--bias 0 --bias 0.5`, and `--set k=1 2` as `--set k=1 --set k=2`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spread: list[str] = []
        for word in args:
            latest = _LISTED.fullmatch(" ".join(spread[-2:])) or _LISTED.fullmatch("".join(spread[-1:]))
            if latest and _VALUE.fullmatch(word):
                spread += [latest["flag"], (latest["name"] or "") + word]
            else:
                spread.append(word)
        return super().parse_args(ctx, spread)


@click.command(cls=_TakesLists)
@model_options(many=True)
@simulation_options
@click.option("--best", multiple=True, metavar="AXIS", help="Show only the best cells along this axis, such as eta.")
@click.option("--plot", metavar="X[,Y]", help="Draw the error against one setting, or two, into plot.pdf and plot.png.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
@click.option("--dry-run", is_flag=True, help="Check and list the cells, and run nothing.")
def sweep(**options: Any) -> int:
    """Simulate every combination of rules and settings.

    The settings of the problem, --batch, --split, --weight-decay, --set and those of eta take several values. For
    several files, repeat the option. With --runs 0 it solves the theory alone. The same command with the same --out
    does only what is missing.

    \b
    pblab sweep perceptron margin --bias 0 0.5 --eta 0.5 1 --set kappa=0.1 0.2
    pblab sweep perceptron adatron --bias 0 0.3 0.6 --eta 0.3 1 3 --noise 0.1 --average 80:100 --best eta --plot bias
    """
    from pblab._api.sweep import sweep
    from pblab._core.validation import one_of
    from pblab._views.summary import settings_in

    arguments = simulation_arguments(options)
    arguments |= {
        "eta": learning_rates(options),
        "parameters": parse_assignments(options["assignments"]),
    }
    if data := data_of(options):
        arguments |= {"problem": data} | ({"split": options["split"]} if len(options["split"]) > 1 else {})
    else:
        arguments |= {name: options[name] for name in (*PLAIN_FIELDS, "regression")}
        arguments |= {"inputs": inputs_of(options), "target": options["target"] or [None]}
    drawn = options["plot"].split(",", 1) if options["plot"] else []
    if options["dry_run"] or options["best"] or drawn:
        times = times_of(options, arguments["start"])
        planned = sweep(options["rules"], times, out=options["out"], dry_run=True, **arguments)
        for name in (*options["best"], *drawn):
            one_of("The setting", name, settings_in(planned.rows[0]))
    if options["dry_run"]:
        click.echo(planned)
        return 0
    with _cluster(options["scheduler"]) as cluster:
        result = sweep_into_folder(options["rules"], options, arguments | cluster)
    shown = result.best(*options["best"]) if options["best"] else result
    click.echo(shown)
    folder = result.out or Path()
    if drawn:
        figure = shown.plot(**dict(zip("xy", drawn, strict=False)))
        for kind in ("pdf", "png"):
            figure.savefig(folder / f"plot.{kind}")
    say_where(folder)
    return int(bool(result.failed))


@contextlib.contextmanager
def _cluster(address: str | None) -> Iterator[dict[str, Any]]:
    if address is None:
        yield {}
        return
    try:
        from distributed import Client
    except ImportError:
        raise ValueError('--scheduler needs Dask. From the pblab checkout: pip install ".[cluster]"') from None
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ValueError(f"No Dask scheduler answers at {address}: {error}") from None
    with client:
        if not (threads := sum(client.nthreads().values())):
            click.echo("The scheduler has no workers yet. Waiting for them.", err=True)
        yield {"executor": client.get_executor(pure=False), "workers": max(threads, 16)}
