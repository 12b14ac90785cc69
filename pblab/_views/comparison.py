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

from pblab._core.curves import NEED_A_TEACHER, Curves, at_columns, series, series_name
from pblab._core.times import thinned
from pblab._views.plots import SYMBOLS, TIME, drawn_series, shown_figure, solved_teachers
from pblab._views.text import setting_text, varied

# Okabe and Ito's, which the colour-blind can tell apart. Their yellow comes last, being faint on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")
_MARKERS = "os^vDP<X>*"
_MOST_PANELS = 24
_POWER_LAWS = ("E_g", "E_t", "theta", "Q", "J")

Settings = dict[str, Any]
Cell = tuple[Settings, Curves]


def side_by_side(
    cells: Sequence[Cell], quantity: str, ax: Axes | None, new_figure: Callable[..., Figure] = shown_figure
) -> Figure:
    """A few cells get a colour each. Of many, one setting gives the colour and the others the panel."""
    if ax is not None and not isinstance(ax, Axes):
        raise ValueError(f"ax is {ax!r:.60}, but must be one matplotlib Axes.")
    cells, name = _having(cells, quantity)
    rows = [settings for settings, _ in cells]
    keys = varied(rows) or ["rule"]
    if len(cells) > len(COLOURS):
        complete = [key for key in keys if all(row[key] is not None or key == "lambda2" for row in rows)]
        coloured = [max(complete or keys, key=lambda key: len({str(row[key]) for row in rows}))]
    else:
        coloured = keys
    others = [key for key in keys if key not in coloured]
    groups = list(dict.fromkeys(_label(row, others) for row in rows))
    if ax is None:
        figure, panels = _panels(groups if len(groups) <= _MOST_PANELS else [""], new_figure)
    else:
        figure, panels = ax.figure.figure, [ax]
    labels = list(dict.fromkeys(_label(row, coloured) for row in rows))
    taken = sum(line.get_gid() == "pblab" for line in panels[0].lines)
    palette = _colour_scale(figure, panels, rows, coloured[0]) if len(labels) > len(COLOURS) else None
    for settings, curves in cells:
        label, group = _label(settings, coloured), groups.index(_label(settings, others))
        place = labels.index(label)
        colour = palette[place] if palette else COLOURS[(taken + place) % len(COLOURS)]
        marker = _MARKERS[(group if len(panels) < len(groups) else taken + place) % len(_MARKERS)]
        _draw(panels[group % len(panels)], curves, name, colour, marker, None if palette else label)
    means = np.concatenate([drawn_series(curves, name, 200)[1] for _, curves in cells])
    for axes in panels:
        axes.set_xscale("log" if means.size else "linear")
        if name in _POWER_LAWS and (shown := means[means > 0]).size and shown.max() > 4 * shown.min():
            axes.set_yscale("log", nonpositive="mask")
            if shown.max() < 300 * shown.min():  # 0.02, 0.05, 0.1, where powers of ten alone would be too few
                axes.yaxis.set(major_locator=ticker.LogLocator(subs=(1, 2, 5)), minor_formatter=ticker.NullFormatter())
                axes.yaxis.set_major_formatter("{x:g}")
        axes.set(xlabel=TIME, ylabel=SYMBOLS.get(name, _as_text(name.removeprefix("memory/"))))
        if len(panels) > 1:
            axes.tick_params(labelbottom=True)
            axes.set_ylabel(axes.get_ylabel() if axes.get_subplotspec().is_first_col() else "")
    _legend(figure, panels, cells, groups if 1 < len(groups) <= len(_MARKERS) and len(panels) == 1 else [])
    whole: Figure = figure
    return whole


def _having(cells: Sequence[Cell], quantity: str) -> tuple[list[Cell], str]:
    """Only some rules may have this memory, and only some problems a training error."""
    if not cells:
        raise ValueError("There are no curves to draw: no cell has run.")
    having = [cell for cell in cells if any(key in (quantity, f"memory/{quantity}") for key in series(cell[1]))]
    name = series_name(having[0][1] if having else max((c for _, c in cells), key=lambda c: len(series(c))), quantity)
    if name in NEED_A_TEACHER and having[0][1].meta.get("data"):
        raise ValueError(f"{name} needs a teacher, and data have none. Draw E_g, E_t, Q, S, J or lambda1.")
    return having, name


def _label(row: Settings, keys: Sequence[str]) -> str:
    words = ((key, setting_text(key, row[key])) for key in keys)
    return ", ".join(text if key == "rule" else f"{key} = {text}" for key, text in words if text)


def _as_text(label: str) -> str:
    return " " * label.startswith("_") + label.replace("$", r"\$")  # a legend leaves out what begins with _


def _panels(titles: Sequence[str], new_figure: Callable[..., Figure]) -> tuple[Any, list[Any]]:
    columns = len(titles) if len(titles) <= 3 else min(math.ceil(len(titles) ** 0.5), 4)
    lines = math.ceil(len(titles) / columns)
    size = (5.4, 3.9) if len(titles) == 1 else (0.9 + 3.1 * columns, 0.8 + 2.6 * lines)
    figure = new_figure(figsize=size, dpi=130, layout="constrained")
    panels = list(figure.subplots(lines, columns, sharex=True, sharey=True, squeeze=False).flat)
    for axes, title in zip(panels, titles, strict=False):
        axes.set_title(_as_text(title), fontsize=9)
    for axes in panels[len(titles) :]:
        axes.remove()
    return figure, panels[: len(titles)]


def _colour_scale(figure: Any, panels: list[Any], rows: list[Settings], key: str) -> list[Any]:
    """A colour for each value in the order of the rows, and a bar that names them."""
    values = list({str(row[key]): row[key] for row in rows}.values())
    ranked = sorted(values) if all(isinstance(value, int | float) for value in values) else values
    scale = ScalarMappable(colors.Normalize(-0.5, len(values) - 0.5), colormaps["viridis"].resampled(len(values)))
    bar, ticks = figure.colorbar(scale, ax=panels, label=_as_text(key)), range(0, len(values), 1 + len(values) // 16)
    bar.set_ticks(ticks, labels=[_as_text(setting_text(key, ranked[k])) for k in ticks])
    return [scale.cmap(ranked.index(value)) for value in values]


def _draw(axes: Axes, curves: Curves, name: str, colour: Any, marker: str, label: str | None) -> None:
    own: dict[str, Any] = {"color": colour, "gid": "pblab", "label": label and _as_text(label)}
    if (theory := curves if curves._spread else curves.theory) and name in series(theory):
        look = own if curves._spread else {"color": colour}
        axes.plot(*drawn_series(solved_teachers(theory), name, 2000)[:2], linewidth=1.1, **look)
    if not curves._spread:
        shown = at_columns(curves, np.flatnonzero(thinned(curves.t, 400) & (curves.t > 0)))
        (t, mean, _), error = drawn_series(shown, name, 400), shown.sem(name)
        axes.fill_between(t, mean - error, mean + error, color=colour, alpha=0.25, linewidth=0)
        spacing = 0.03 if t.size > 30 and np.isfinite(mean).all() else None
        axes.plot(t, mean, marker, markersize=3.2, markeredgewidth=0, markevery=spacing, **own)


def _legend(figure: Any, panels: list[Any], cells: Sequence[Cell], groups: Sequence[str]) -> None:
    entries: dict[str, Any] = {}
    for axes in panels:
        entries |= {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    for marker, group in zip(_MARKERS, groups, strict=False):
        entries[_as_text(group)] = Line2D([], [], marker=marker, markersize=3.2, linestyle="", color="0.4")
    theories = [theory for _, curves in cells if (theory := curves if curves._spread else curves.theory)]
    key = ["dots: simulation ± s.e."] * any(not curves._spread for _, curves in cells)
    if any(np.isfinite(theory.E_g[:, 1:]).any() for theory in theories):
        key.append("lines: approximate theory" if theories[0].meta.get("data") else "lines: theory")
    if any(solved_teachers(theory) is not theory for theory in theories):
        key[-1] += ", for the teachers that have one"
    look = {"title": "; ".join(key), "frameon": False, "fontsize": 8, "title_fontsize": 8, "markerscale": 1.5}
    handles = list(entries.values()) or [Line2D([], [], linestyle="")]
    if len(panels) == 1:
        panels[0].legend(handles, list(entries) or [""], alignment="left", **look)
    else:
        figure.legend(handles, list(entries) or [""], loc="outside lower center", ncols=min(len(handles), 6), **look)
