"""The result of a sweep."""

from __future__ import annotations

import dataclasses
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pblab._core.record import at_counts, mean_of, sem_of, series, spec_of, without_weights
from pblab._core.spec import COLUMNS, OPTIONAL_COLUMNS
from pblab._core.times import example_counts
from pblab._core.validation import Floats, one_of
from pblab._results.curves import Curves, as_curves
from pblab._store.files import load_curves
from pblab._store.tables import data_frame
from pblab._views.summary import Row, error_column, settings_in, summary_html, summary_table
from pblab._views.text import varied

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_SETTINGS = (*COLUMNS, *OPTIONAL_COLUMNS)  # the other columns that vary are rules' parameters


@dataclasses.dataclass(frozen=True, repr=False)
class Sweep:
    """The result of `sweep`. It shows as a table, in a terminal and in a notebook.

    Attributes:
        out: Its folder, or None if it is in memory.
        rows: One for each cell, as in `summary.csv`.
        examples: The work of the whole grid.
    """

    out: Path | None
    rows: list[Row]
    examples: int
    _held: dict[str, Curves] = dataclasses.field(default_factory=dict, compare=False)
    _times: float | list[float] | None = dataclasses.field(default=None, compare=False)

    @property
    def failed(self) -> list[Row]:
        """The rows of the cells that failed, diverged or underflowed."""
        return [row for row in self.rows if row["status"] in ("failed", "diverged", "underflowed")]

    def curves(self, index: int | str) -> Curves:
        """Those of `rows[index]`, or of the one cell whose rule has this name, at the sweep's own times."""
        if isinstance(index, str):
            rows = self._of_rule("The rule", index)
            if len(rows) > 1:
                raise ValueError(f"{index} has {len(rows)} cells. Give the index of a row.")
            index = self.rows.index(rows[0])
        row = self.rows[index]
        if row["folder"] in self._held:
            return self._held[row["folder"]]
        curves = load_curves(self.out / row["folder"]) if self.out else None
        if not curves:
            raise ValueError(f"The cell {row['folder']} has no curves: it is {row['status']}. {row['note']}".strip())
        return self._as_asked(as_curves(curves), row["t"])

    def plot(self, quantity: str = "E_g", ax: Axes | None = None) -> Figure:
        """A figure with a colour for each cell and its theory, labelled by what varies. Many cells get panels.

        Args:
            quantity: What to draw against t, with a band for its standard error. On data without a test part E_t is
                drawn in place of E_g, under its own name.
            ax: Axes to draw all cells in.
        """
        from pblab._views.comparison import side_by_side

        return side_by_side(finished_cells(self), quantity, ax)

    def paired(self, baseline: str, quantity: str | None = None) -> list[Row]:
        """The final `quantity` less that of the rule `baseline` at the same settings, run by run.

        By default it is E_g, or E_t on data without a test part.

        Each row has the rule, the settings that vary, `difference` and `difference_sem`. Runs with the same index
        share their teacher and examples, so this error is often far smaller than that of either mean.
        """
        candidates = self._of_rule("baseline", baseline)
        keys = varied([settings_in(row) for row in self.rows])
        final = self._final_values(error_column(self.rows) if quantity is None else quantity)
        found = []
        for row in self.rows:
            shared = [key for key in keys if key in _SETTINGS or (key != "rule" and row[key] is not None)]
            matches = [other for other in candidates if all(_fits(key, other[key], row[key]) for key in shared)]
            if len(matches) != 1:
                raise ValueError(
                    f"{baseline} has {len(matches)} cells at the settings of {row['folder']}, but a baseline needs one."
                )
            gaps = final.get(row["folder"], np.full(1, np.nan)) - final.get(matches[0]["folder"], np.nan)
            error = float(gaps.std(ddof=1)) / math.sqrt(gaps.size) if gaps.size > 1 else math.nan
            found.append(
                {key: row[key] for key in ("rule", *keys)} | {"difference": float(gaps.mean()), "difference_sem": error}
            )
        return found

    def to_pandas(self, curves: bool = False) -> Any:
        """A DataFrame of `rows`.

        Args:
            curves: Give a row for each cell and time instead: the settings, t, and NAME, NAME_sem and NAME_theory.
        """
        if not curves:
            return data_frame(self.rows)
        rows = []
        for row, cell in self._finished():
            columns = {"t": cell.t}
            predicted = series(cell.theory) if cell.theory else {}
            for name in series(cell):
                columns[name] = mean_of(cell, name)
                columns[f"{name}_sem"] = sem_of(cell, name)
                if cell.theory and name in predicted:
                    columns[f"{name}_theory"] = mean_of(cell.theory, name)
            settings = {f"rule_{key}" if key in columns else key: value for key, value in settings_in(row).items()}
            rows += [
                settings | dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)
            ]
        return data_frame(rows)

    def _final_values(self, quantity: str) -> dict[str, Floats]:
        """Each run's, by the folders of the cells that have this quantity."""
        recorded = {row["folder"]: series(curves) for row, curves in self._finished()}
        names = dict.fromkeys(name for rows in recorded.values() for name in rows)
        if f"memory/{quantity}" in names and quantity not in names:
            quantity = f"memory/{quantity}"
        elif names:
            one_of("The quantity", quantity, names)
        return {folder: rows[quantity][:, -1] for folder, rows in recorded.items() if quantity in rows}

    def _of_rule(self, title: str, rule: str) -> list[Row]:
        one_of(title, rule, dict.fromkeys(row["rule"] for row in self.rows))
        return [row for row in self.rows if row["rule"] == rule]

    def _as_asked(self, curves: Curves, last: float) -> Curves:
        """Another call may have taken the cell's folder further. One that has not reached the last time stays whole."""
        if last not in curves.t:
            return curves
        spec = spec_of(curves)
        N = spec.N
        recorded = np.rint(curves.t[curves.t <= last] * N)
        asked = recorded if self._times is None else example_counts(self._times, N, spec.batch)
        return at_counts(curves, asked[np.isin(asked, recorded)])

    def _finished(self) -> list[tuple[Row, Curves]]:
        return [(row, without_weights(self.curves(k))) for k, row in enumerate(self.rows) if row["E_g"] is not None]

    def __repr__(self) -> str:
        return f"{summary_table(self.rows)}\n{len(self.rows):,} cells, {self.examples:.3g} examples in all."

    def _repr_html_(self) -> str:
        return summary_html(self.rows)


def finished_cells(sweep: Sweep) -> list[tuple[Row, Curves]]:
    return [(settings_in(row), curves) for row, curves in sweep._finished()]


def _fits(key: str, baseline: Any, value: Any) -> bool:
    """A parameter that the baseline lacks fits any value."""
    return bool(baseline == value or (baseline is None and key not in _SETTINGS))
