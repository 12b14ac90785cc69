"""The result of a sweep."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pblab._core.record import at_counts, mean_of, sem_of, series, spec_of, without_weights
from pblab._core.span import Span, counts_with, run_values, standard_error
from pblab._core.spec import COLUMNS, OPTIONAL_COLUMNS
from pblab._core.validation import Floats, one_of
from pblab._results.curves import Curves, as_curves
from pblab._results.sweep_choices import best_rows, has_own_values, over_splits
from pblab._store.files import load_curves
from pblab._store.tables import data_frame
from pblab._views.summary import Row, error_column, settings_in, summary_html, summary_table
from pblab._views.text import varied

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_SETTINGS = (*COLUMNS, *OPTIONAL_COLUMNS)  # the other columns that vary are rules' parameters


class Asked(NamedTuple):
    """The arguments `times` and `average`. Version 0.2 did not store the first."""

    times: Any = None
    span: Span | None = None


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
    _asked: Asked = dataclasses.field(default=Asked(), compare=False)
    _chosen: tuple[str, ...] = ()  # the axes along which `best` has chosen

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

    def best(self, *axes: str) -> Sweep:
        """The cells with the least error along these axes, one for each combination of the other settings.

        An axis is a column of `rows`, such as "eta", "rule" or a rule's parameter. By default it is "eta". A row's note
        says if its value lies at the edge of the grid.
        """
        axes = axes or ("eta",)
        return dataclasses.replace(self, rows=best_rows(self.rows, axes, self._chosen), _chosen=(*self._chosen, *axes))

    def plot(
        self, quantity: str = "E_g", ax: Axes | None = None, *, x: str | None = None, y: str | None = None
    ) -> Figure:
        """A figure with a colour for each cell and its theory, labelled by what varies. Many cells get panels.

        Args:
            quantity: What to draw, with its standard error. On data without a test part E_t is drawn in place of E_g,
                under its own name.
            ax: Axes to draw all cells in.
            x: A setting to draw against, in place of t. The values are the last ones, or the means over `average`.
            y: A second setting, for an image.
        """
        from pblab._views import against_settings, comparison  # matplotlib takes a while to import

        if x is None and y is not None:
            raise ValueError("y is given without x. Give both for an image, or x alone for lines.")
        if x is None:
            return comparison.side_by_side(finished_cells(self), quantity, ax)
        for name in (x, y or x):
            one_of("The setting", name, settings_in(self.rows[0]))
        cells, name = comparison.having(finished_cells(self), quantity)
        return against_settings.figure_of(cells, name, self._asked.span, (x, y), self._chosen, ax)

    def paired(self, baseline: str, quantity: str | None = None) -> list[Row]:
        """The `quantity` less that of the rule `baseline` at the same settings, run by run.

        By default it is E_g, or E_t on data without a test part. It is the last value, or the mean over `average`.

        Each row has the rule, the settings that vary, `difference` and `difference_sem`. Runs with the same index
        share their teacher and examples, so this error is often far smaller than that of either mean.

        Several splits of data share a row. `difference_std` is then their scatter, and `difference_sem` the error of
        their mean, with Nadeau and Bengio's allowance for the rows that they have in common.
        """
        candidates = self._of_rule("baseline", baseline)
        keys = varied([settings_in(row) for row in self.rows])
        values = self._values(error_column(self.rows) if quantity is None else quantity)
        free = ("rule", *self._chosen, *(key for key in keys if has_own_values(self.rows, key)))
        found = []
        for row in self.rows:
            shared = [key for key in keys if key not in free and (key in _SETTINGS or row[key] is not None)]
            matches = [other for other in candidates if all(_fits(key, other[key], row[key]) for key in shared)]
            if len(matches) != 1:
                raise ValueError(
                    f"{baseline} has {len(matches)} cells at the settings of {row['folder']}, but a baseline needs one."
                )
            gaps = values.get(row["folder"], np.full(1, np.nan)) - values.get(matches[0]["folder"], np.nan)
            difference = {"difference": float(gaps.mean()), "difference_sem": standard_error(gaps)}
            found.append({key: row[key] for key in ("rule", *keys)} | difference)
        if "split" not in keys:
            return found
        spec = spec_of(self._finished()[0][1])
        return over_splits(found, (spec.test_set or 0) / (spec.training_set or 1), self._chosen)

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

    def _values(self, quantity: str) -> dict[str, Floats]:
        """Each run's, by the folders of the cells that have this quantity."""
        finished = {row["folder"]: curves for row, curves in self._finished()}
        names = dict.fromkeys(name for curves in finished.values() for name in series(curves))
        if f"memory/{quantity}" in names and quantity not in names:
            quantity = f"memory/{quantity}"
        elif names:
            one_of("The quantity", quantity, names)
        having = {folder: curves for folder, curves in finished.items() if quantity in series(curves)}
        return {folder: run_values(curves, quantity, self._asked.span) for folder, curves in having.items()}

    def _of_rule(self, title: str, rule: str) -> list[Row]:
        one_of(title, rule, dict.fromkeys(row["rule"] for row in self.rows))
        return [row for row in self.rows if row["rule"] == rule]

    def _as_asked(self, curves: Curves, last: float) -> Curves:
        """Another call may have taken the cell's folder further. One that has not reached the last time stays whole."""
        if last not in curves.t or curves.is_theory:
            return curves
        spec = spec_of(curves)
        N = spec.N
        recorded = np.rint(curves.t[curves.t <= last] * N)
        first = round(curves.t[0] * N) if spec.carried else 0
        asked = recorded if self._asked.times is None else counts_with(*self._asked, N, spec.batch, first)
        return at_counts(curves, asked[np.isin(asked, recorded)])

    def _finished(self) -> list[tuple[Row, Curves]]:
        ended = [k for k, row in enumerate(self.rows) if (row["E_g"], row.get("E_g_theory")) != (None, None)]
        return [(self.rows[k], without_weights(self.curves(k))) for k in ended]

    def __repr__(self) -> str:
        work = f", {self.examples:.3g} examples in all" if self.examples and not self._chosen else ""
        return f"{summary_table(self.rows)}\n{len(self.rows):,} cells{work}."

    def _repr_html_(self) -> str:
        return summary_html(self.rows)


def finished_cells(sweep: Sweep) -> list[tuple[Row, Curves]]:
    return [(settings_in(row), curves) for row, curves in sweep._finished()]


def _fits(key: str, baseline: Any, value: Any) -> bool:
    """A parameter that the baseline lacks fits any value."""
    return bool(baseline == value or (baseline is None and key not in _SETTINGS))
