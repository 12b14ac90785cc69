"""`pblab experiment` and `pblab board`."""

import ast
import contextlib
import importlib.util
import runpy
import signal
import sys
import time
from pathlib import Path

import click


@click.command(context_settings={"ignore_unknown_options": True}, add_help_option=False)
@click.argument("name", required=False)
@click.argument("rest", nargs=-1, type=click.UNPROCESSED, metavar="[ITS OPTIONS]")
@click.option("--out", metavar="DIR", help="Where the results go, by default runs/NAME.")
@click.option("--quick", is_flag=True, help="A small size, to try the script.")
@click.option("-h", "--help", "wants_help", is_flag=True, help="Show this message, or with NAME the script's own.")
def experiment(name: str | None, rest: tuple[str, ...], out: str | None, quick: bool, wants_help: bool) -> int:
    """Run a shipped experiment. Without NAME, list them.

    \b
    pblab experiment remedies --quick
    """
    from pblab._core.validation import one_of
    from pblab._views.text import table

    if wants_help and name is None:
        click.echo(click.get_current_context().get_help())
        return 0
    package = importlib.util.find_spec("pblab.experiments")
    assert package and package.origin
    scripts = {path.stem: path for path in sorted(Path(package.origin).parent.glob("[a-z]*.py"))}
    if name is None:
        docstrings = (ast.get_docstring(ast.parse(path.read_bytes())) or "" for path in scripts.values())
        click.echo(table([(key, text.partition("\n")[0]) for key, text in zip(scripts, docstrings, strict=True)]))
        return 0
    script = scripts[one_of("The experiment", name.lower().removesuffix(".py"), scripts)]
    arguments = sys.argv
    sys.argv = [str(script), *rest]
    if out:
        sys.argv += ["--out", out]
    if quick:
        sys.argv.append("--quick")
    if wants_help:
        sys.argv.append("--help")
    try:
        runpy.run_path(str(script), run_name="__main__")
    except SystemExit as stop:
        if isinstance(stop.code, str):
            raise ValueError(stop.code) from None
        return stop.code or 0
    finally:
        sys.argv = arguments
    return 0


@click.command()
@click.argument("folder", default="runs", metavar="[DIR]")
@click.option("--port", type=click.IntRange(0, 65535), help="By default the first free one from 6006.")
def board(folder: str, port: int | None) -> None:
    """Show runs in TensorBoard.

    It serves those under DIR, by default runs/, on localhost.

    \b
    pblab board runs/study --port 6007
    """
    path = Path(folder).expanduser()
    if not path.is_dir():
        raise ValueError(f"There is no folder {path}. Start a run first, or give the folder that holds one.")
    from pblab._views.server import serving

    with serving(path, port) as (address, refresh), contextlib.suppress(KeyboardInterrupt):
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that its links are removed
        click.echo(f"TensorBoard: {address}")
        click.echo('Untick "Ignore outliers in chart scaling", which hides the ends of a curve. Ctrl-C stops it.')
        while True:
            time.sleep(2)
            refresh()
