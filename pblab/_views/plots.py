"""The overview figure of a run."""

import dataclasses
import textwrap
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.image import imsave
from matplotlib.ticker import MaxNLocator, NullLocator
from numpy.typing import NDArray

from pblab._core.host import exclusive
from pblab._core.record import (
    Record,
    at_columns,
    entry_name,
    error_name,
    has_curve,
    mean_of,
    outcome_of,
    spec_of,
    std_of,
    validity_of,
)
from pblab._core.times import in_spans, thinned
from pblab._core.validation import Floats
from pblab._store.files import atomically
from pblab._views.entries import has_axes, is_of_one_run, shown_entries, shown_values
from pblab._views.text import figure_text, setting_text

SYMBOLS = {"E_g": "$E_g$", "E_t": "$E_t$", "omega": r"$\omega$", "theta": r"$\theta$", "lambda1": r"$\lambda_1$"}
SYMBOLS |= {name: f"${name}$" for name in "QRSJ"} | {"E_online": r"$E_\mathrm{online}$"}
MOST_LINE_POINTS = 2000
_MOST_DOTS = 160
_MOST_LABELLED = 6  # entries. More get a colour for each unit
_LARGEST_DRAWN = 1e100  # more overflows the ticks
_TITLE_WIDTH = 105
_POWER_LAWS = ("E_g", "E_t", "E_online", "mistakes", "theta", "Q", "J")
_ZERO_HEIGHT = 0.018  # of the axes
_LEGEND_GAP = 0.02  # of the axes
_DIGESTS = ("student", "teacher", "data")
TIME = "$t$ = examples / $N$"
_LOOK: dict[str, Any] = {"figsize": (9, 6.4), "dpi": 110, "layout": "constrained"}


class _ShownOnce(Figure):
    def savefig(self, *arguments: Any, **options: Any) -> None:
        """With TrueType fonts, since journals refuse matplotlib's default, Type 3."""
        with matplotlib.rc_context({"pdf.fonttype": 42, "ps.fonttype": 42}):
            super().savefig(*arguments, **options)

    def _repr_html_(self) -> Any:
        """A notebook calls this on a cell's last value, and would then show each open figure as well."""
        from matplotlib import pyplot

        if "inline" in pyplot.get_backend():
            pyplot.close(self)
        return super()._repr_html_()


def shown_figure(**look: Any) -> Figure:
    """Through pyplot, so that `plt.show()` and notebooks display it."""
    from matplotlib import pyplot

    return pyplot.figure(FigureClass=_ShownOnce, **look)


def overview(curves: Record) -> Figure:
    return _draw(shown_figure(**_LOOK), curves)


def overview_pixels(curves: Record) -> NDArray[np.uint8]:
    return pixels_of(lambda: _draw(Figure(**_LOOK), curves))


def modulation_pixels(curves: dict[float, tuple[Floats, Floats]]) -> NDArray[np.uint8]:
    """A rule at some times, from uT/J and F/J with a row for each label."""

    def draw() -> Figure:
        figure = Figure(figsize=(3.6 * len(curves), 3), layout="constrained")
        for axes, (t, (x, y)) in zip(figure.subplots(1, len(curves), squeeze=False)[0], curves.items(), strict=True):
            axes.plot(x.T, y.T, label=["$T$ = +1", "$T$ = −1"])
            axes.set(xlabel="$uT/J$", ylabel="$F/J$", title=f"$t$ = {t:.3g}")
            axes.legend(frameon=False)
        return figure

    return pixels_of(draw)


def pixels_of(draw: Callable[[], Figure]) -> NDArray[np.uint8]:
    """A figure that pblab stores does not depend on the user's settings, and leaves them as they were."""
    with exclusive(), matplotlib.style.context("default"), warnings.catch_warnings():
        # Other threads share the filters, so only these are added: glyphs that the font lacks, and empty axes.
        warnings.filterwarnings(
            "ignore", "Glyph|Matplotlib currently|Data has no positive|constrained_layout|No artists"
        )
        canvas: Any = FigureCanvasAgg(draw())
        canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3].copy()


def write_png(pixels: NDArray[np.uint8], path: Path) -> None:
    with atomically(path) as file:
        imsave(file, pixels, format="png", origin="upper")


def entries_figure(curves: Record, name: str, ax: Axes | None) -> Figure:
    axes = ax or shown_figure(figsize=(5.4, 3.9), dpi=130, layout="constrained").subplots()
    _draw_entries(axes, curves, name)
    axes.set_xlabel(TIME)
    figure: Figure = axes.figure.figure
    return figure


def _draw(figure: Figure, curves: Record) -> Figure:
    panels = list(figure.subplots(2, 2).flat)
    names = _drawn_names(curves)
    for axes, name in zip(panels, names, strict=False):
        if axes is not panels[0]:
            axes.sharex(panels[0])
        (_draw_entries if has_axes(curves, name) else _draw_means)(axes, curves, name)
    for axes in panels[len(names) - 2 : len(names)]:
        axes.set_xlabel(TIME)
    if len(names) < len(panels):
        _draw_last_matrix(panels[-1], curves, names[-1])
    entries = legend_entries(axes for axes, name in zip(panels, names, strict=False) if not has_axes(curves, name))
    figure.legend(list(entries.values()), list(entries), loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle(_title(curves, theory_in(curves)), parse_math=False, usetex=False, fontsize=11)
    return figure


def _draw_means(axes: Axes, curves: Record, name: str) -> None:
    theory = theory_in(curves)
    t, mean, std = drawn_series(curves, name, _MOST_DOTS)
    if theory and has_curve(theory):
        _draw_theory(axes, theory, name)
    if not curves.is_theory:
        runs = f"{len(curves.Q)} runs: mean ± s.d." if len(curves.Q) > 1 else "one run"
        style: dict[str, Any] = {"fmt": "o", "markersize": 2.5, "elinewidth": 0.4, "color": "C0"}
        axes.errorbar(t, mean, np.nan_to_num(std), label=f"simulation, {runs}", **style)
    if wants_logarithm(name, mean):
        positive = mean[mean > 0]
        axes.set(yscale="log", ylim=(positive.min() / 1.6, positive.max() * 1.6))
        mark_zeros(axes, t, mean, color="C1" if curves.is_theory else "C0", label="exactly 0")
    _finish(axes, t, SYMBOLS[name])


def _draw_entries(axes: Axes, curves: Record, name: str) -> None:
    """A colour for each unit, or else for each teacher. The theory is dashed."""
    theory = curves.theory if has_curve(curves.theory) else None
    t = np.zeros(0)
    for each, look in ((curves, {"linewidth": 1.2}), (theory, {"linewidth": 0.9, "linestyle": "--", "color": "0.2"})):
        if each is None:
            continue
        shown = at_columns(each, np.flatnonzero(thinned(each.t, MOST_LINE_POINTS) & (each.t > 0)))
        t = shown.t
        entries = shown_entries(shown, name)
        is_few = len(entries) <= _MOST_LABELLED
        for k, (index, values) in enumerate(entries.items()):
            label = entry_name(name.removeprefix("memory/"), index) if is_few else f"unit {index[0]}"
            is_labelled = each is curves and (is_few or index[-1] == max(entries)[-1])
            own: dict[str, Any] = {"color": f"C{k if is_few else index[0]}", "label": label if is_labelled else None}
            axes.plot(t, np.where(np.abs(values) < _LARGEST_DRAWN, values, np.nan), **own | look)
    if theory:
        axes.plot([], [], "--", color="0.2", linewidth=0.9, label="theory")
    of_what = ", first run" if is_of_one_run(curves) and not curves.is_theory else ""
    _finish(axes, t, SYMBOLS.get(name, figure_text(name.removeprefix("memory/"))) + of_what)
    clear_legend(axes, frameon=False, fontsize=7, ncols=2)


def _draw_last_matrix(axes: Axes, curves: Record, name: str) -> None:
    over_time = shown_values(curves, name)
    known = np.flatnonzero((np.abs(over_time) < _LARGEST_DRAWN).reshape(len(over_time), -1).all(1))
    if not known.size:
        axes.set_axis_off()
        return
    matrix = over_time[known[-1]].reshape(over_time.shape[1], -1)
    reach = np.abs(matrix).max() or 1.0
    image = axes.imshow(matrix, cmap="RdBu_r", vmin=-reach, vmax=reach, aspect="auto")
    axes.figure.colorbar(image, ax=axes, label=f"{SYMBOLS[name]} at $t$ = {curves.t[known[-1]]:.4g}")
    axes.set(xlabel="teacher" if name == "R" else "unit", ylabel="unit")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _finish(axes: Axes, t: Floats, label: str) -> None:
    axes.set(xscale="log" if t.size else "linear", ylabel=label)
    if t.size and t[-1] > 1e3 * t[0]:  # minor ticks would take half the time of drawing
        axes.xaxis.set_minor_locator(NullLocator())
    axes.grid(alpha=0.25)


def _drawn_names(curves: Record) -> tuple[str, ...]:
    """Of three, the last is also drawn as an image."""
    spec = spec_of(curves)
    if not spec.on_data:
        return ("E_g", "Q", "R") if spec.units else ("E_g", "J", "omega", "lambda1")
    errors = ("E_g", "E_t") if error_name(curves) == "E_g" else ("E_t", "E_online")
    return (*errors, "Q") if spec.units else (*errors, "J", "lambda1")


def theory_in(curves: Record) -> Record | None:
    return curves if curves.is_theory else curves.theory


def wants_logarithm(name: str, means: Floats) -> bool:
    positive = means[means > 0]
    return name in _POWER_LAWS and positive.size > 0 and bool(positive.max() > 4 * positive.min())


def mark_zeros(axes: Axes, t: Floats, mean: Floats, row: int = 0, **look: Any) -> bool:
    """A logarithmic axis has no place for 0, so those times get marks at its lower edge. Returns whether there are any.

    Each curve's marks have their own `row`.
    """
    zeros = t[mean == 0]
    if zeros.size:
        heights = np.full(zeros.size, _ZERO_HEIGHT * (1 + row))
        axes.plot(zeros, heights, "v", markersize=3.5, markeredgewidth=0, transform=axes.get_xaxis_transform(), **look)
    return bool(zeros.size)


def clear_legend(axes: Axes, *entries: Any, **look: Any) -> None:
    """Where it covers nothing, or else at the top, with room made for it."""
    legend = axes.legend(*entries, **look)
    axes.autoscale_view()
    box = legend.get_window_extent()
    paths = (line.get_transform().transform_path(line.get_path()) for line in axes.lines)
    if not any(len(path) and path.intersects_bbox(box, filled=False) for path in paths):
        return
    legend.set_loc("upper right")
    share = min(box.height / axes.get_window_extent().height + _LEGEND_GAP, 0.6)
    scale = axes.yaxis.get_transform()
    low, high = scale.transform(np.array(axes.get_ylim()))
    axes.set_ylim(*scale.inverted().transform(np.array([low, low + (high - low) / (1 - share)])), auto=None)


def legend_entries(panels: Iterable[Axes]) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for axes in panels:
        handles, labels = axes.get_legend_handles_labels()
        entries |= zip(labels, handles, strict=True)
    return entries


def drawn_series(curves: Record, name: str, most: int) -> tuple[Floats, Floats, Floats]:
    shown = at_columns(curves, np.flatnonzero(thinned(curves.t, most) & (curves.t > 0)))
    mean = mean_of(shown, name)
    return shown.t, np.where(np.abs(mean) < _LARGEST_DRAWN, mean, np.nan), std_of(shown, name)


def solved_teachers(theory: Record) -> Record:
    """If only some runs' teachers have a theory to the end, those."""
    kept = np.isfinite(theory.J).reshape(len(theory.J), -1).all(1)
    if kept.all() or not kept.any():
        return theory
    rows = {name: values[kept] for name, values in theory.arrays.items()}
    spread = {name: values[kept] for name, values in theory._spread.items()}
    meta = theory.meta | {"rough": np.array(validity_of(theory).rough)[kept].tolist()}
    return dataclasses.replace(theory, lambda2=theory.lambda2[kept], meta=meta, arrays=rows, _spread=spread)


def _draw_theory(axes: Axes, whole: Record, name: str) -> None:
    theory = solved_teachers(whole)
    spec = spec_of(theory)
    t, mean, std = drawn_series(theory, name, MOST_LINE_POINTS)
    rough = in_spans(t, validity_of(theory).rough).mean(0) > 0.25
    label = f"{spec.method} theory"
    if not spec.on_data:
        label += ": mean ± s.d."
    if theory is not whole:
        label += f", {len(theory.Q)} of {len(whole.Q)} teachers"
    axes.fill_between(t, mean - std, mean + std, color="C1", alpha=0.25, linewidth=0)
    axes.plot(t, np.where(rough, np.nan, mean), color="C1", zorder=3, linewidth=1.3, label=label)
    if np.isfinite(mean[rough]).any():
        axes.plot(t, mean, ":", color="C1", zorder=3, linewidth=1.3, label="approximate while S relaxes")


def _title(curves: Record, theory: Record | None) -> str:
    spec = spec_of(curves)
    outcome = outcome_of(curves)
    parameters = ", ".join(f"{name} = {value!s:.20}" for name, value in spec.all_parameters.items())
    teacher = "random teachers" if spec.lambda2 is None else f"λ₂ = {setting_text('lambda2', spec.lambda2)}"
    source = spec.data_name if spec.on_data else f"{teacher}, noise = {spec.noise:g}"
    shown = {name: value for name, value in spec.unusual().items() if name not in _DIGESTS and value != "data"}
    others = "".join(f", {name} = {value}" for name, value in shown.items())
    lines = [
        f"{spec.rule} ({parameters})" if parameters else spec.rule,
        *textwrap.wrap(f"N = {spec.N:,}, a = {spec.bias:.4g}, {source}, η = {spec.eta}{others}", _TITLE_WIDTH),
    ]
    if failures := outcome.failures:
        lines.append(f"{len(failures)} of {len(curves.Q)} runs failed, the first at t = {failures[0]['t']:g}")
    if outcome.has_wrong_formula:
        lines.append("An earlier release stored E_g from a formula that fails here")
    elif outcome.counted:
        lines.append(f"Where the fields are not normal, E_g is counted on {outcome.counted['inputs']:,} inputs")
    if theory and (reason := validity_of(theory).no_theory):
        lines.append(reason.partition(": ")[0])
    return "\n".join(lines)
