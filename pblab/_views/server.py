"""Starting TensorBoard so that it shows the curves as they are, under short names."""

import contextlib
import json
import logging
import tempfile
import urllib.parse
from collections.abc import Callable, Iterator
from pathlib import Path

from tensorboard import program

from pblab._store.sweep_file import SWEEP

_PINNED = ("loglog/log10_E_g", "E_g", "loglog/log10_E_t", "E_t")  # those that no run has are ignored
_FIRST_VIEW = {
    "smoothing": 0,
    "pinnedCards": json.dumps([{"plugin": "scalars", "tag": tag} for tag in _PINNED]),
    "runColorGroup": "regex:(.*?)/?(?:simulation|theory|$)",  # a run and its theory share a colour
}


def short_names(names: list[str]) -> dict[str, str]:
    """The cells of a sweep, without the settings that all of them have."""
    cells = {name: name.split(",") for name in names if ",N=" in name}
    common = set.intersection(*map(set, cells.values())) if len(cells) > 1 else set()
    short = {name: " ".join(word for word in words if word not in common) for name, words in cells.items()}
    usable = all(short.values()) and len({*short.values(), *names}) == len(short) + len(names)
    return short if usable else {}


def _runs(folder: Path) -> Iterator[tuple[Path, Path]]:
    """Each folder with events, under its short name and as it is."""
    inside = sorted(
        path for path in folder.glob("*/") if not folder.resolve().is_relative_to(path.resolve())
    )  # no cycles
    planned: list[str] = []  # so that names do not change while a sweep fills its folder
    with contextlib.suppress(OSError, ValueError, LookupError):
        planned = [row["folder"] for row in json.loads((folder / SWEEP).read_bytes())["rows"]]
    short = short_names(sorted({*planned, *(path.name for path in inside)}))
    for path in inside:
        name = Path(short.get(path.name, path.name))
        yield from [(name, path)] if any(path.glob("*tfevents*")) else ((name / own, run) for own, run in _runs(path))


def _link(folder: Path, links: Path, made: dict[Path, Path]) -> None:
    """TensorBoard names a run by its path, so it is given links."""
    wanted = dict(_runs(folder))
    for name in [name for name in made if wanted.get(name) != made[name]]:
        (links / name).unlink()
        del made[name]
    for name in wanted.keys() - made.keys():
        (links / name).parent.mkdir(parents=True, exist_ok=True)
        (links / name).symlink_to(wanted[name], target_is_directory=True)
        made[name] = wanted[name]


@contextlib.contextmanager
def serving(folder: Path, port: int | None) -> Iterator[tuple[str, Callable[[], None]]]:
    """Serves from a background thread. Gives the page's address, and what to call now and then to find new runs."""
    with tempfile.TemporaryDirectory(prefix="pblab-board-") as scratch:
        folder = folder.absolute()
        links = Path(scratch)
        made = dict[Path, Path]()
        try:
            (links / "probe").symlink_to(folder)
            (links / "probe").unlink()
            direct = any(folder.glob("*tfevents*"))
        except OSError:  # Windows, without the right to make links
            direct = True

        def refresh() -> None:
            with contextlib.suppress(OSError):  # a folder that vanishes as it is read
                if not direct:
                    _link(folder, links, made)

        refresh()
        yield _launch(folder if direct else links, folder.name, port), refresh


def _launch(folder: Path, title: str, port: int | None) -> str:
    # By default it keeps a random sample of the points, and 0 here would serve none.
    keep = ",".join(f"{plugin}=100000000" for plugin in ("scalars", "histograms", "images", "text"))
    flags = [f"--logdir={folder}", "--host=localhost", f"--samples_per_plugin={keep}", "--load_fast=false"]
    for logger in ("werkzeug", "tensorboard"):
        logging.getLogger(logger).setLevel(logging.ERROR)
    board = program.TensorBoard()
    board.configure(["tensorboard", *flags, f"--window_title={title}", *([] if port is None else [f"--port={port}"])])
    try:
        return f"{board.launch()}?{urllib.parse.urlencode(_FIRST_VIEW)}#timeseries"
    except program.TensorBoardServerException as error:
        raise ValueError(f"{error.msg}. Choose another --port.") from None
