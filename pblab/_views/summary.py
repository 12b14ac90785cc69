"""A sweep's table: in a terminal, in a notebook and in a file."""

import collections
import csv
import html
import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pblab._core.record import SAMPLING
from pblab._store.files import atomically
from pblab._views.text import NO_VALUE, cell_text, setting_text, table, varied

SUMMARY = "summary.csv"
OVERVIEW = "overview.png"
TRAINING_RESULTS = ("E_t", "E_t_sem", "E_t_theory")
ONLINE_RESULTS = ("E_online", "E_online_sem", "E_online_theory", "mistakes", "mistakes_sem", "mistakes_theory")
RESULTS = (
    *("t", "average", "E_g", "E_g_sem", SAMPLING, "E_g_theory", *TRAINING_RESULTS, *ONLINE_RESULTS),
    *("agrees", "exponent", "status", "note", "folder"),
)

Row = dict[str, Any]


def settings_in(row: Row) -> Row:
    following = ("data", "bias") if "split" in row else ()
    return {key: value for key, value in row.items() if key not in (*RESULTS, "engine", *following)}


def error_column(rows: Sequence[Row]) -> str:
    """By which the cells are ranked: E_g, or E_t on data without a test part."""
    row = rows[0]  # all cells have the same data
    if row.get("inputs") != "data" or SAMPLING in row:
        return "E_g"
    # Version 0.2 had no sampling error, and so tells a test part only by its E_g.
    has_own_E_g = any(each["E_g"] not in (None, each["E_t"]) and not math.isnan(each["E_g"]) for each in rows)
    return "E_g" if has_own_E_g else "E_t"


def has_foreign_summary(folder: Path) -> bool:
    if not (folder / SUMMARY).is_file():
        return (folder / OVERVIEW).exists()
    with (folder / SUMMARY).open("rb") as file:
        return b"E_g_sem" not in file.readline()


def _cells(rows: list[Row]) -> list[list[str]]:
    error = error_column(rows)
    shown = (error, f"{error}_sem", SAMPLING, "E_t", f"{error}_theory", "agrees", "exponent", "E_online", "status")
    settings = settings_in(rows[0])
    results = [key for key in shown if key not in settings and any(row.get(key) is not None for row in rows)]
    keys = list(dict.fromkeys(["rule", *varied([settings_in(row) for row in rows]), *results]))

    def text(key: str, value: Any) -> str:
        if key not in results or not isinstance(value, float):
            return setting_text(key, value)
        return NO_VALUE if key.endswith("_theory") and math.isnan(value) else f"{value:.4g}"

    return [keys, *([text(key, row[key]) for key in keys] for row in rows)]


def _notes(rows: list[Row]) -> list[str]:
    cells = collections.Counter(row["note"] for row in rows)
    notes = (
        f"{row['folder']}: {row['note']}" if row["status"] == "failed" or cells[row["note"]] == 1 else row["note"]
        for row in rows
        if row["note"]
    )
    legend = [f"E_g_sem is the standard error over runs, and {SAMPLING} the sampling error of the test rows."]
    averaged = [f"The errors are means over t = {rows[0]['average']}."] if "average" in rows[0] else []
    return [*averaged, *(legend if SAMPLING in rows[0] else []), *caveats_on_data(rows), *dict.fromkeys(notes)]


def caveats_on_data(rows: list[Row]) -> list[str]:
    """Where a column could be taken for an error on unseen rows, and is none."""
    row = next((row for row in rows if row["E_g"] is not None), None)  # all cells have the same data and times
    if row is None or row.get("inputs") != "data":
        return []
    caveats = []
    if error_column(rows) == "E_t":
        caveats.append("There is no test part, and so no E_g. Set one aside with test or --test.")
    if row["order"] == "random" or round(row["t"] * row["N"]) > row["training_set"]:
        caveats.append(
            "Rows come more than once, so E_online also counts rows that were learned before. "
            "For a single pass, use the order shuffled or given, and one epoch."
        )
    return caveats


def summary_table(rows: list[Row]) -> str:
    return "\n".join([table(_cells(rows)), *_notes(rows)])


def summary_html(rows: list[Row]) -> str:
    def line(tag: str, cells: list[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    head, *body = _cells(rows)
    lines = "".join(line("td", row) for row in body)
    notes = (f"<p>{html.escape(note)}</p>" for note in _notes(rows))
    whole = f"<table><thead>{line('th', head)}</thead><tbody>{lines}</tbody></table>{''.join(notes)}"
    return f'<div class="tex2jax_ignore mathjax_ignore">{whole}</div>'


def write_summary(folder: Path, rows: list[Row]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows([map(cell_text, rows[0]), *(map(cell_text, row.values()) for row in rows)])
    with atomically(folder / SUMMARY) as file:
        file.write(text.getvalue().encode())
