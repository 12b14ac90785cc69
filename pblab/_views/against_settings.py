"""One number of each cell of a sweep, against one of its settings as lines, or against two as an image."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps, colors
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pblab._core.record import series
from pblab._core.span import Span, run_values, standard_error
from pblab._views import comparison
from pblab._views.comparison import COLOURS, MARKERS, Cell, Settings, label_of
from pblab._views.plots import SYMBOLS, shown_figure, theory_in, wants_logarithm
from pblab._views.text import figure_text, setting_text, varied

_NAMES = {"bias": "bias $a$", "eta": r"learning rate $\eta$", "lambda2": r"$\lambda_2$", "N": "$N$"}
_WIDE = 20  # the ratio of a setting's ends from which its axis is logarithmic
_MOST_TICKS = 12


class _Point(NamedTuple):
    """NaN for what it lacks."""

    settings: Settings
    mean: float
    sem: float
    theory: float


def figure_of(
    cells: Sequence[Cell],
    name: str,
    span: Span | None,
    xy: tuple[str, str | None],
    chosen: Sequence[str],
    ax: Axes | None,
) -> Figure:
    """The settings that were `chosen` as the best do not part the cells."""
    x, y = xy
    points = [_point(cell, name, span) for cell in cells]
    groups = _groups(points, [x, *filter(None, [y])], chosen)
    symbol = SYMBOLS.get(name, figure_text(name.removeprefix("memory/")))
    title = f"{symbol}, mean over $t$ = {span}" if span else f"{symbol} at $t$ = {cells[0][1].t[-1]:.4g}"
    if y is not None and ax is not None and len(groups) > 1:
        raise ValueError(f"There are {len(groups)} images, as for {next(iter(groups))}, and one ax. Leave ax out.")
    figure, panels = comparison.panels_for(list(groups) if y is not None else [""], ax, shown_figure)
    if y is not None:
        _draw_images(figure, panels, list(groups.values()), (x, y), name, title)
        return figure
    (axes,) = panels
    ticks = _ticks(points, x)
    for k, (label, own) in enumerate(groups.items()):
        _draw_line(
            axes, own, x, ticks, COLOURS[k % len(COLOURS)], MARKERS[k % len(MARKERS)], label or own[0].settings["rule"]
        )
    _label_axis(axes.xaxis, x, ticks)
    comparison.scale_values(axes, name, np.array([(each.mean, each.theory) for each in points]).ravel())
    axes.set_ylabel(title)
    comparison.add_legend(figure, panels, {}, cells, is_own_figure=ax is None)
    return figure


def _point(cell: Cell, name: str, span: Span | None) -> _Point:
    settings, curves = cell
    theory = theory_in(curves)
    values = np.full(1, np.nan) if curves.is_theory else run_values(curves, name, span)
    predicted = run_values(theory, name, span).mean() if theory and name in series(theory) else np.nan
    return _Point(settings, float(values.mean()), standard_error(values), float(predicted))


def _groups(points: Sequence[_Point], drawn: Sequence[str], chosen: Sequence[str]) -> dict[str, list[_Point]]:
    """By the label of whatever else varies. A cell without bias has no λ₂, and joins the cells of every λ₂."""
    biased = [each for each in points if each.settings.get("bias")]
    if "bias" in drawn and "lambda2" not in drawn and biased:
        overlaps = dict.fromkeys(each.settings["lambda2"] for each in biased)
        plain = [each for each in points if not each.settings["bias"]]
        points = biased + [each._replace(settings=each.settings | {"lambda2": x}) for each in plain for x in overlaps]
    rows = [each.settings for each in points]

    def follows(key: str) -> bool:
        known = [label_of(row, ["rule", *drawn]) for row in rows]
        return key != "rule" and len(set(zip(known, (str(row[key]) for row in rows), strict=True))) == len(set(known))

    keys = [key for key in varied(rows) if key not in (*drawn, *chosen) and not follows(key)]
    groups: dict[str, list[_Point]] = {}
    for each in points:
        groups.setdefault(label_of(each.settings, keys), []).append(each)
    return groups


def _ticks(points: Sequence[_Point], key: str) -> list[Any]:
    values = list(dict.fromkeys(each.settings[key] for each in points))
    return sorted(values) if _are_numbers(values) else values


def _are_numbers(values: Sequence[Any]) -> bool:
    return all(type(value) in (int, float) for value in values)


def _draw_line(
    axes: Axes, points: Sequence[_Point], x: str, ticks: list[Any], colour: str, marker: str, label: str
) -> None:
    points = sorted(points, key=lambda each: ticks.index(each.settings[x]))
    places = [each.settings[x] if _are_numbers(ticks) else ticks.index(each.settings[x]) for each in points]
    mean, sem, theory = np.transpose([each[1:] for each in points])
    has_runs = np.isfinite(mean).any()
    line: dict[str, Any] = {
        "linewidth": 1.1,
        "marker": "_" if len(points) == 1 or not _are_numbers(ticks) else None,
        "markersize": 12,
    }
    own: dict[str, Any] = {"label": figure_text(label)}
    axes.plot(places, theory, "-" if _are_numbers(ticks) else " ", color=colour, **line, **({} if has_runs else own))
    if has_runs:
        axes.errorbar(places, mean, np.nan_to_num(sem), fmt=marker, color=colour, markersize=3.5, elinewidth=0.8, **own)


def _label_axis(axis: Any, key: str, ticks: list[Any], as_cells: bool = False) -> None:
    axis.set_label_text(_NAMES.get(key, figure_text(key)))
    is_wide = _are_numbers(ticks) and 0 < _WIDE * ticks[0] <= ticks[-1]
    if as_cells or not _are_numbers(ticks):
        places = range(0, len(ticks), 1 + (len(ticks) - 1) // _MOST_TICKS)
        axis.set_ticks(places, [figure_text(_short(key, ticks[k])) for k in places], fontsize=8)
    elif is_wide:
        axis.axes.set_xscale("log")


def _short(key: str, value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else setting_text(key, value)


def _draw_images(
    figure: Any, panels: list[Any], groups: list[list[_Point]], xy: tuple[str, str], name: str, title: str
) -> None:
    """Of the runs, or without any of the theory. A cell without a value is grey."""
    everything = [each for group in groups for each in group]
    columns, rows = (_ticks(everything, key) for key in xy)
    has_runs = np.isfinite([each.mean for each in everything]).any()
    images = np.full((len(groups), len(rows), len(columns)), np.nan)
    for image, group in zip(images, groups, strict=True):
        for settings, mean, _, theory in group:
            image[rows.index(settings[xy[1]]), columns.index(settings[xy[0]])] = mean if has_runs else theory
    scale = (
        colors.LogNorm() if wants_logarithm(name, images.ravel()) and not (images <= 0).any() else colors.Normalize()
    )
    scale.autoscale(images[np.isfinite(images)])
    shades = colormaps["viridis"].with_extremes(bad="0.85")
    for axes, image in zip(panels, images, strict=True):
        drawn = axes.imshow(image, shades, scale, aspect="auto", origin="lower")
        _label_axis(axes.xaxis, xy[0], columns, as_cells=True)
        _label_axis(axes.yaxis, xy[1], rows, as_cells=True)
        axes.tick_params(labelbottom=True, labelleft=True)
    figure.colorbar(drawn, ax=panels, label=title if has_runs else f"{title}, by the theory")
