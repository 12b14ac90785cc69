"""The shipped experiments, one question to a script, and the little that they share."""

import argparse
import csv
import sys
from pathlib import Path
from typing import Any, TypeVar

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

import pblab
from pblab._core.record import error_name
from pblab._views.text import cell_text, figure_text

Size = TypeVar("Size")
_STYLE: dict[Any, Any] = {
    "font.family": "serif",
    "mathtext.fontset": "dejavuserif",
    "font.size": 10,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "xtick.direction": "in",
    "ytick.direction": "in",
    "pdf.fonttype": 42,
    "axes.titlesize": 10,
}


class Experiment:
    """A script's command line and its output. Begin with `experiment = Experiment(__file__, __doc__)`.

    Args:
        file, description: The script's path, which names its output, and the text for its `--help`.
        defaults: Further options with their defaults. Their values are then in `options`.

    Attributes:
        out: The folder for everything that the script writes.
        quick: Whether `--quick` was given.
    """

    def __init__(self, file: str, description: str | None, **defaults: str) -> None:
        self.name = Path(file).stem
        parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
        parser.add_argument("--out", metavar="DIR", help=f"where the results go, by default runs/{self.name}")
        parser.add_argument("--quick", action="store_true", help="a small size, to try the script")
        parser.add_argument("--overwrite", action="store_true", help="replace stored runs, instead of carrying on")
        for name, default in defaults.items():
            parser.add_argument(f"--{name}", default=default)
        self.options = parser.parse_args()
        self.quick: bool = self.options.quick
        self.out = Path(
            self.options.out or (f"runs/{self.name}-quick" if self.quick else f"runs/{self.name}")
        ).expanduser()
        try:
            self.out.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            parser.exit(2, f"Cannot write to the folder {self.out}: {error.strerror}. Choose another --out.\n")
        self._rows: list[dict[str, Any]] = []
        matplotlib.rcParams.update(_STYLE)

    def size(self, full: Size, quick: Size) -> Size:
        """`full`, or `quick` under `--quick`."""
        return quick if self.quick else full

    def simulate(self, label: str, *arguments: Any, **options: Any) -> pblab.Curves:
        """`pblab.simulate`, kept in the run folder `label` for TensorBoard."""
        return pblab.simulate(*arguments, out=self.out / label, overwrite=self.options.overwrite, **options)

    def sweep(self, label: str, *arguments: Any, **options: Any) -> pblab.Sweep:
        """`pblab.sweep`, kept in the folder `label` for TensorBoard, without a figure for each cell."""
        return pblab.sweep(*arguments, out=self.out / label, overwrite=self.options.overwrite, figures=False, **options)

    def figure(self, columns: int = 1, rows: int = 1) -> tuple[Figure, Any]:
        """A figure for `save`, and its axes as matplotlib's `subplots` gives them."""
        figure = Figure(figsize=(1.6 + 3.7 * columns, 0.6 + 3.3 * rows), layout="constrained")
        return figure, figure.subplots(rows, columns)

    def plot(self, axes: Any, series: str, x: ArrayLike, y: ArrayLike, *style: str, **options: Any) -> None:
        """Draws y against x, and keeps the numbers for the CSV file under the name `series`.

        `style` and `options` are matplotlib's. The option `error` adds bars.
        """
        error = options.pop("error", None)
        if error is None:
            axes.plot(x, y, *style, **options)
        else:
            axes.errorbar(x, y, error, fmt=style[0], elinewidth=0.8, **options)
        self._keep(series, x, y, np.nan if error is None else error)

    def plot_sweep(self, axes: Any, study: pblab.Sweep, quantity: str = "E_g") -> None:
        """`study.plot`, which also keeps the numbers for the CSV file."""
        study.plot(quantity, axes)
        for k, row in enumerate(study.rows):
            curves = study.curves(k)
            drawn = error_name(curves) if quantity == "E_g" else quantity
            series = row["folder"] if drawn == quantity else f"{row['folder']} {drawn}"
            self._keep(series, curves.t, curves.mean(drawn), curves.sem(drawn))
            if curves.theory:
                self._keep(f"{series} theory", curves.t, curves.theory.mean(drawn), np.nan)

    @staticmethod
    def text(name: str) -> str:
        """A user's text, such as a file's name, as a title or a label that matplotlib shows as it is."""
        return figure_text(name)

    def _keep(self, series: str, x: ArrayLike, y: ArrayLike, error: ArrayLike) -> None:
        columns = np.broadcast_arrays(np.atleast_1d(x), y, error)
        self._rows += [
            {"series": cell_text(series), "x": a, "y": b, "error": c} for a, b, c in zip(*columns, strict=True)
        ]

    def report(self, finding: str, holds: bool | np.bool_ | None = None) -> None:
        """Prints a finding. With `holds` it ends in [holds] or [FAILS], unless the size is the quick one."""
        if holds is None:
            verdict = ""
        elif self.quick:
            verdict = " [quick size: not judged]"
        else:
            verdict = " [holds]" if holds else " [FAILS]"
        encoding = sys.stdout.encoding or "utf-8"
        print(f"{self.name}: {finding}{verdict}".encode(encoding, "backslashreplace").decode(encoding), flush=True)

    def save(self, figure: Figure) -> None:
        """Writes NAME.png, NAME.pdf and the plotted numbers as NAME.csv."""
        figure.savefig(self.out / f"{self.name}.png", dpi=200)
        figure.savefig(self.out / f"{self.name}.pdf")
        with (self.out / f"{self.name}.csv").open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, ["series", "x", "y", "error"])
            writer.writeheader()
            writer.writerows(self._rows)
        self.report(f"the figure is {self.out / self.name}.png. For TensorBoard: pblab board {self.out}")
