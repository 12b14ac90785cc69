"""The overview figure of a run."""

import dataclasses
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
from matplotlib.ticker import NullLocator
from numpy.typing import NDArray

from pblab._core.host import exclusive
from pblab._core.record import (
    Record,
    at_columns,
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

SYMBOLS = {"E_g": "$E_g$", "E_t": "$E_t$", "omega": r"$\omega$", "theta": r"$\theta$", "lambda1": r"$\lambda_1$"}
SYMBOLS |= {name: f"${name}$" for name in "QRSJ"} | {"E_online": r"$E_\mathrm{online}$"}
MOST_LINE_POINTS = 2000
_MOST_DOTS = 160
_POWER_LAWS = ("E_g", "E_t", "E_online", "mistakes", "theta", "Q", "J")
_ZERO_HEIGHT = 0.018  # of the axes
_DIGESTS = ("student", "teacher", "data")
TIME = "$t$ = examples / $N$"
_LOOK: dict[str, Any] = {"figsize": (9, 6.4), "dpi": 110, "layout": "constrained"}


class _ShownOnce(Figure):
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


def _draw(figure: Figure, curves: Record) -> Figure:
    theory = theory_in(curves)
    panels = figure.subplots(2, 2, sharex=True)
    for axes, name in zip(panels.flat, _drawn_names(curves), strict=True):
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
        axes.set(xscale="log" if mean.size else "linear", ylabel=SYMBOLS[name])
        if t.size and t[-1] > 1e3 * t[0]:  # minor ticks would take half the time of drawing
            axes.xaxis.set_minor_locator(NullLocator())
        axes.grid(alpha=0.25)
    for axes in panels[1]:
        axes.set_xlabel(TIME)
    entries = legend_entries(panels.flat)
    figure.legend(list(entries.values()), list(entries), loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle(_title(curves, theory), parse_math=False, usetex=False, fontsize=11)
    return figure


def _drawn_names(curves: Record) -> tuple[str, ...]:
    if not spec_of(curves).on_data:
        return "E_g", "J", "omega", "lambda1"
    errors = ("E_g", "E_t") if error_name(curves) == "E_g" else ("E_t", "E_online")
    return *errors, "J", "lambda1"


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


def legend_entries(panels: Iterable[Axes]) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for axes in panels:
        handles, labels = axes.get_legend_handles_labels()
        entries |= zip(labels, handles, strict=True)
    return entries


def drawn_series(curves: Record, name: str, most: int) -> tuple[Floats, Floats, Floats]:
    shown = at_columns(curves, np.flatnonzero(thinned(curves.t, most) & (curves.t > 0)))
    mean = mean_of(shown, name)
    return shown.t, np.where(np.abs(mean) < 1e100, mean, np.nan), std_of(shown, name)  # more overflows the ticks


def solved_teachers(theory: Record) -> Record:
    """If only some runs' teachers have a theory to the end, those."""
    kept = np.isfinite(theory.J).all(1)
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
    parameters = ", ".join(f"{name} = {value!s:.20}" for name, value in spec.parameters.items())
    teacher = "random teachers" if spec.lambda2 is None else f"λ₂ = {spec.lambda2:g}"
    source = spec.data_name if spec.on_data else f"{teacher}, noise = {spec.noise:g}"
    shown = {name: value for name, value in spec.unusual().items() if name not in _DIGESTS and value != "data"}
    others = "".join(f", {name} = {value}" for name, value in shown.items())
    lines = [
        f"{spec.rule} ({parameters})" if parameters else spec.rule,
        f"N = {spec.N:,}, a = {spec.bias:.4g}, {source}, η = {spec.eta}{others}",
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
