"""`pblab sweep`."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import click

from pblab._cli.options import (
    learning_rate,
    model_options,
    parse_assignments,
    results_folder,
    set_threads,
    simulation_options,
)
from pblab._cli.running import say_how_to_resume, say_where

_AXES = ("N", "bias", "lambda2", "noise", "eta")
_VALUE = re.compile(r"[-+−]?[\d.][-+\d.,_eE]*|random|nan|-?inf")
_LISTED = re.compile(rf"(?P<flag>--(?:set|{'|'.join(_AXES)}))[ =](?P<name>[^ =]+=)?[^ =]+")


class _TakesLists(click.Command):
    """Reads `--bias 0 0.5` as `--bias 0 --bias 0.5`, and `--set k=1 2` as `--set k=1 --set k=2`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spread: list[str] = []
        for word in args:
            latest = _LISTED.fullmatch(" ".join(spread[-2:])) or _LISTED.fullmatch("".join(spread[-1:]))
            spread += [latest["flag"], (latest["name"] or "") + word] if latest and _VALUE.fullmatch(word) else [word]
        return super().parse_args(ctx, spread)


@click.command(cls=_TakesLists)
@model_options(many=True)
@simulation_options
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
@click.option("--dry-run", is_flag=True, help="Check and list the cells, and run nothing.")
def sweep(**options: Any) -> int:
    """Simulate every combination of rules and settings.

    --N, --bias, --lambda2, --noise, --eta and --set take several values, as in --bias 0 0.5 --set kappa=0.1 0.2.
    The same command with the same --out does only what is missing.
    """
    from pblab._api.sweep import sweep
    from pblab._core.problem import Start

    set_threads(options)
    passed = (*_AXES, "runs", "seed", "engine", "device", "dtype", "overwrite", "progress", "theory")
    arguments: dict[str, Any] = {name: options[name] for name in passed} | {
        "eta": [learning_rate(eta, options) for eta in dict.fromkeys(options["eta"])],
        "parameters": parse_assignments(options["assignments"]),
        "start": Start(Q=options["Q0"], R=options["R0"], S=options["S0"]),
    }
    if options["dry_run"] or options["out"] is None:  # check before a default folder is made
        plan = sweep(options["rules"], options["t_max"], out=options["out"] or "runs/(new)", dry_run=True, **arguments)
        if options["dry_run"]:
            click.echo(plan)
            return 0
    with _cluster(options["scheduler"]) as cluster:
        folder = results_folder(options["out"])
        try:
            result = sweep(options["rules"], options["t_max"], out=folder, **arguments, **cluster)
        except KeyboardInterrupt:
            say_how_to_resume(folder)
            raise
    click.echo(result)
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
