"""A sweep's table and its overview figure."""

import collections
import csv
import io
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pblab._core.curves import Curves
from pblab._core.times import thinned
from pblab._core.validation import Floats
from pblab._store.files import atomically
from pblab._views.plots import pixels_of, write_png
from pblab._views.text import cell_text, table

SUMMARY, OVERVIEW = "summary.csv", "overview.png"
_LABELLED = 20

Row = dict[str, Any]
Series = tuple[Floats, Floats, Floats]


def require_own_summary(folder: Path) -> None:
    summary = folder / SUMMARY
    if summary.is_file():
        with summary.open("rb") as file:
            foreign = b"E_g_sem" not in file.readline()
    else:
        foreign = (folder / OVERVIEW).exists()
    if foreign:
        raise ValueError(f"{folder} has a {SUMMARY} or {OVERVIEW} that pblab did not write. Choose another out.")


def series_of(curves: Curves) -> Series:
    """As much of a cell as the overview draws: t, E_g and the theory's."""
    shown = thinned(curves.t, 200) & (curves.t > 0)
    theory = curves.theory.mean("E_g") if curves.theory else np.full(curves.t.shape, np.nan)
    return curves.t[shown], curves.mean("E_g")[shown], theory[shown]


def _varied(rows: list[Row]) -> list[str]:
    """The settings that tell the cells apart."""
    settings = list(rows[0])[1 : list(rows[0]).index("Q0")]
    return [
        key for key in settings if len({str(row[key]) for row in rows if row[key] is not None or key == "lambda2"}) > 1
    ]


def _shown(key: str, value: Any) -> str:
    return (
        f"{value:.4g}" if isinstance(value, float) else "random" * (key == "lambda2") if value is None else str(value)
    )


def summary_table(rows: list[Row]) -> str:
    results = [
        key for key in ("E_g", "E_g_sem", "E_g_theory", "agrees", "exponent") if any(r[key] is not None for r in rows)
    ]
    keys = ["rule", *_varied(rows), *results, "status"]
    lines = table([keys, *([_shown(key, row[key]) for key in keys] for row in rows)])
    cells = collections.Counter(row["note"] for row in rows)
    notes = (
        f"{row['folder']}: {row['note']}" if row["status"] == "failed" or cells[row["note"]] == 1 else row["note"]
        for row in rows
        if row["note"]
    )
    return "\n".join([lines, *dict.fromkeys(notes)])


def write_summary(folder: Path, rows: list[Row], series: dict[str, Series]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows([map(cell_text, rows[0]), *(map(cell_text, row.values()) for row in rows)])
    with atomically(folder / SUMMARY) as file:
        file.write(text.getvalue().encode())
    if series:
        write_png(pixels_of(_overview(rows, series)), folder / OVERVIEW)


def _overview(rows: list[Row], series: dict[str, Series]) -> Figure:
    """A panel for each rule, and a curve for each cell."""
    rules = list(dict.fromkeys(row["rule"] for row in rows))
    columns = min(len(rules), 3)
    lines = -(-len(rules) // columns)
    figure = Figure(figsize=(1.5 + 4.5 * columns, 0.5 + 4.5 * lines), dpi=110, layout="constrained")
    panels = figure.subplots(lines, columns, sharex=True, sharey=True, squeeze=False).ravel()
    for axes, rule in zip(panels, rules, strict=False):
        own = [row for row in rows if row["rule"] == rule]
        keys = _varied(own)
        for k, row in enumerate(row for row in own if row["folder"] in series):
            t, measured, predicted = series[row["folder"]]
            label = ", ".join(f"{key} = {_shown(key, row[key])}" for key in keys) or "simulation"
            axes.plot(t, measured, "os"[k // 10 % 2], color=f"C{k}", markersize=2, label=f" {label}")
            axes.plot(t, predicted, color=f"C{k}", linewidth=0.8)
        axes.set(xscale="log", yscale="log", xlabel="$t$", ylabel="$E_g$")
        axes.set_title(rule, parse_math=False)
        if axes.lines and len(own) <= _LABELLED:
            for entry in axes.legend(fontsize=7, frameon=False, loc="lower left", markerscale=2).get_texts():
                entry.set_parse_math(False)
    for axes in panels[len(rules) :]:
        axes.remove()
    figure.suptitle("Dots: simulation. Lines: theory.", fontsize=10)
    return figure
