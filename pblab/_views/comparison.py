"""One quantity of several curves in one figure, labelled by what differs between them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, colors, ticker
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from pblab._core.record import (
    NEED_A_TEACHER,
    Record,
    at_columns,
    entry_name,
    error_name,
    has_curve,
    sem_of,
    series,
    series_name,
    spec_of,
)
from pblab._core.times import thinned
from pblab._core.validation import Floats
from pblab._views.entries import has_axes
from pblab._views.plots import (
    MOST_LINE_POINTS,
    SYMBOLS,
    TIME,
    clear_legend,
    drawn_series,
    legend_entries,
    mark_zeros,
    shown_figure,
    solved_teachers,
    theory_in,
    wants_logarithm,
)
from pblab._views.text import figure_text, setting_text, varied

# Okabe and Ito's, which the colour-blind can tell apart. Their yellow comes last, being faint on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")
MARKERS = "os^vDP<X>*"
_MOST_PANELS = 24
_MOST_DOTS = 400
_MOST_INSIDE = 4  # entries of a legend among the curves. A longer one would cover some

Settings = dict[str, Any]
Cell = tuple[Settings, Record]


def side_by_side(
    cells: Sequence[Cell], quantity: str, ax: Axes | None, new_figure: Callable[..., Figure] = shown_figure
) -> Figure:
    """A few cells get a colour each. Of many, one setting gives the colour and the others the panel."""
    cells, name = having(cells, quantity)
    rows = [settings for settings, _ in cells]
    keys = varied(rows) or ["rule"]
    coloured = keys if len(cells) <= len(COLOURS) else [_most_varied(rows, keys)]
    others = [key for key in keys if key not in coloured]
    labels = list(dict.fromkeys(label_of(row, coloured) for row in rows))
    groups = list(dict.fromkeys(label_of(row, others) for row in rows))
    figure, panels = panels_for(groups if len(groups) <= _MOST_PANELS else [""], ax, new_figure)
    taken = sum(line.get_gid() == "pblab" for line in panels[0].lines)
    palette = _colour_scale(figure, panels, rows, coloured[0]) if len(labels) > len(COLOURS) else None
    means = np.concatenate([drawn_series(curves, name, _MOST_DOTS)[1] for _, curves in cells])
    logarithmic = wants_logarithm(name, means) or panels[0].get_yscale() == "log"
    with_zeros = 0
    for settings, curves in cells:
        label = label_of(settings, coloured)
        place = labels.index(label)
        group = groups.index(label_of(settings, others))
        axes = panels[group % len(panels)]
        colour = palette[place] if palette else COLOURS[(taken + place) % len(COLOURS)]
        marker = MARKERS[(group if len(panels) < len(groups) else taken + place) % len(MARKERS)]
        _draw(axes, curves, name, colour, marker, None if palette else label, logarithmic)
        t, mean, _ = drawn_series(curves, name, _MOST_DOTS)
        if logarithmic and mark_zeros(axes, t, mean, row=with_zeros % len(COLOURS), color=colour):
            with_zeros += 1
    for axes in panels:
        _scale_and_label(axes, name, means, among_others=len(panels) > 1)

    entries: dict[str, Any] = {}
    if len(panels) == 1 and 1 < len(groups) <= len(MARKERS):
        entries |= {figure_text(group): _grey_mark(marker) for marker, group in zip(MARKERS, groups, strict=False)}
    if with_zeros:
        entries["at the lower edge: exactly 0"] = _grey_mark("v")
    add_legend(figure, panels, entries, cells, is_own_figure=ax is None)
    return figure


def _most_varied(rows: Sequence[Settings], keys: Sequence[str]) -> str:
    """Among the settings that every cell has, if there are any."""
    complete = [key for key in keys if all(setting_text(key, row[key]) for row in rows)]
    return max(complete or keys, key=lambda key: len({str(row[key]) for row in rows}))


def scale_values(axes: Any, name: str, means: Floats) -> None:
    if wants_logarithm(name, means):
        axes.set_yscale("log", nonpositive="mask")
        if np.nanmax(means) < 300 * means[means > 0].min():  # 0.02, 0.05, 0.1, where powers of ten would be too few
            axes.yaxis.set(major_locator=ticker.LogLocator(subs=(1, 2, 5)), minor_formatter=ticker.NullFormatter())
            axes.yaxis.set_major_formatter("{x:g}")


def _scale_and_label(axes: Any, name: str, means: Floats, among_others: bool) -> None:
    axes.set_xscale("log" if means.size else "linear")
    scale_values(axes, name, means)
    axes.set_xlabel(TIME)
    if not among_others or axes.get_subplotspec().is_first_col():
        axes.set_ylabel(SYMBOLS.get(name, figure_text(name.removeprefix("memory/"))))
    if among_others:
        axes.tick_params(labelbottom=True)


def having(cells: Sequence[Cell], quantity: str) -> tuple[list[Cell], str]:
    """Only some rules may have this memory, and only some problems a training error."""
    if not cells:
        raise ValueError("There are no curves to draw: no cell has run.")
    if quantity == "E_g":
        quantity = error_name(cells[0][1])
    having = [cell for cell in cells if any(key in (quantity, f"memory/{quantity}") for key in series(cell[1]))]
    _, curves = having[0] if having else max(cells, key=lambda cell: len(series(cell[1])))
    name = series_name(curves, quantity)
    if has_axes(curves, name):
        entry = entry_name(name, (0,) * (curves.arrays[name].ndim - 2))
        raise ValueError(f"{name} has an axis of units or of teachers. Name one entry, such as {entry}.")
    if name in NEED_A_TEACHER and spec_of(curves).on_data:
        raise ValueError(f"{name} needs a teacher, and data have none. Draw E_g, E_t, E_online, Q, S, J or lambda1.")
    return having, name


def label_of(row: Settings, keys: Sequence[str]) -> str:
    words = ((key, setting_text(key, row[key])) for key in keys)
    return ", ".join(text if key == "rule" else f"{key} = {text}" for key, text in words if text)


def panels_for(titles: Sequence[str], ax: Axes | None, new_figure: Callable[..., Figure]) -> tuple[Figure, list[Any]]:
    """The given one, or else one for each title."""
    if ax is not None and not isinstance(ax, Axes):
        raise ValueError(f"ax is {ax!r:.60}, but must be one matplotlib Axes.")
    if ax is not None:
        return ax.figure.figure, [ax]
    columns = len(titles) if len(titles) <= 3 else min(math.ceil(len(titles) ** 0.5), 4)
    lines = math.ceil(len(titles) / columns)
    size = (5.4, 3.9) if len(titles) == 1 else (0.9 + 3.1 * columns, 0.8 + 2.6 * lines)
    figure = new_figure(figsize=size, dpi=130, layout="constrained")
    panels = list(figure.subplots(lines, columns, sharex=True, sharey=True, squeeze=False).flat)
    for axes, title in zip(panels, titles, strict=False):
        axes.set_title(figure_text(title), fontsize=9)
    for axes in panels[len(titles) :]:
        axes.remove()
    return figure, panels[: len(titles)]


def _colour_scale(figure: Any, panels: list[Any], rows: list[Settings], key: str) -> list[Any]:
    """A colour for each value in the order of the rows, and a bar that names them."""
    values = list({str(row[key]): row[key] for row in rows}.values())
    ranked = sorted(values) if all(isinstance(value, int | float) for value in values) else values
    scale = ScalarMappable(colors.Normalize(-0.5, len(values) - 0.5), colormaps["viridis"].resampled(len(values)))
    bar = figure.colorbar(scale, ax=panels, label=figure_text(key))
    ticks = range(0, len(values), 1 + len(values) // 16)
    bar.set_ticks(ticks, labels=[figure_text(setting_text(key, ranked[k])) for k in ticks])
    return [scale.cmap(ranked.index(value)) for value in values]


def _draw(
    axes: Axes, curves: Record, name: str, colour: Any, marker: str, label: str | None, logarithmic: bool
) -> None:
    own: dict[str, Any] = {"color": colour, "gid": "pblab", "label": label and figure_text(label)}
    theory = theory_in(curves)
    if theory and name in series(theory):
        t, mean, _ = drawn_series(solved_teachers(theory), name, MOST_LINE_POINTS)
        axes.plot(t, mean, linewidth=1.1, **own if curves.is_theory else {"color": colour})
    if not curves.is_theory:
        shown = at_columns(curves, np.flatnonzero(thinned(curves.t, _MOST_DOTS) & (curves.t > 0)))
        t, mean, _ = drawn_series(shown, name, _MOST_DOTS)
        error = sem_of(shown, name)
        # A masked corner would join distant parts of the band.
        has_band = (mean > error) & ~np.isclose(mean, error, atol=0) if logarithmic else None
        axes.fill_between(t, mean - error, mean + error, where=has_band, color=colour, alpha=0.25, linewidth=0)
        # matplotlib can space dots evenly only along a line that is whole.
        is_whole = np.isfinite(mean).all() and (mean != 0).all()
        spacing = 0.03 if t.size > 30 and is_whole else None
        axes.plot(t, mean, marker, markersize=3.2, markeredgewidth=0, markevery=spacing, **own)


def _grey_mark(marker: str) -> Line2D:
    return Line2D([], [], marker=marker, markersize=3.2, linestyle="", color="0.4")


def _key(cells: Sequence[Cell]) -> str:
    """What the dots and the lines are."""
    parts = []
    if not all(curves.is_theory for _, curves in cells):
        parts.append("dots: simulation ± s.e.")
    theories = [theory for theory in (theory_in(curves) for _, curves in cells) if theory and has_curve(theory)]
    if theories:
        lines = "lines: approximate theory" if spec_of(theories[0]).on_data else "lines: theory"
        if any(solved_teachers(theory) is not theory for theory in theories):
            lines += ", for the teachers that have one"
        parts.append(lines)
    return "; ".join(parts)


def add_legend(
    figure: Any, panels: list[Any], further: dict[str, Any], cells: Sequence[Cell], is_own_figure: bool
) -> None:
    """It never covers a curve."""
    entries = legend_entries(panels) | further
    key = _key(cells)
    look = {"title": key, "frameon": False, "fontsize": 8, "title_fontsize": 8, "markerscale": 1.5}
    handles = list(entries.values()) or [Line2D([], [], linestyle="")]
    labels = list(entries) or [""]
    if len(panels) > 1:
        figure.legend(handles, labels, loc="outside lower center", ncols=min(len(handles), 6), **look)
    elif len(handles) > _MOST_INSIDE and is_own_figure:
        look["title"] = key.replace("; ", "\n").replace(", for", ",\nfor")
        legend = figure.legend(handles, labels, loc="outside right upper", alignment="left", **look)
        figure.set_figwidth(figure.get_figwidth() + legend.get_window_extent().width / figure.dpi)
    else:
        clear_legend(panels[0], handles, labels, alignment="left", **look)
