"""The overview figure of a run."""

import dataclasses
import warnings
from collections.abc import Callable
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

from pblab._core.curves import Curves, as_fields, at_columns, series
from pblab._core.host import exclusive
from pblab._core.settings import unusual
from pblab._core.times import in_spans, thinned
from pblab._core.validation import Floats
from pblab._store.files import atomically

SYMBOLS = {"E_g": "$E_g$", "E_t": "$E_t$", "omega": r"$\omega$", "theta": r"$\theta$", "lambda1": r"$\lambda_1$"}
SYMBOLS |= {name: f"${name}$" for name in "QRSJ"}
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


def overview(curves: Curves) -> Figure:
    return _draw(shown_figure(**_LOOK), curves)


def overview_pixels(curves: Curves) -> NDArray[np.uint8]:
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


def _draw(figure: Figure, curves: Curves) -> Figure:
    simulation, theory = (None, curves) if curves._spread else (curves, curves.theory)
    grid = figure.subplots(2, 2, sharex=True)
    names = ("E_g", "E_t", "J", "lambda1") if curves.meta.get("data") else ("E_g", "J", "omega", "lambda1")
    for axes, name in zip(grid.flat, names, strict=True):
        if theory and np.isfinite(theory.E_g[:, 1:]).any():
            _draw_theory(axes, theory, name)
        if simulation:
            t, mean, std = drawn_series(simulation, name, 160)
            runs = f"{len(curves.Q)} runs: mean ± s.d." if len(curves.Q) > 1 else "one run"
            style: dict[str, Any] = {"fmt": "o", "markersize": 2.5, "elinewidth": 0.4, "color": "C0"}
            axes.errorbar(t, mean, np.nan_to_num(std), label=f"simulation, {runs}", **style)
        t, mean, _ = drawn_series(curves, name, 160)
        if name in ("E_g", "E_t", "J") and (shown := mean[mean > 0]).size and shown.max() > 4 * shown.min():
            axes.set(yscale="log", ylim=(shown.min() / 1.6, shown.max() * 1.6))
        axes.set(xscale="log" if mean.size else "linear", ylabel=SYMBOLS[name])
        if t.size and t[-1] > 1e3 * t[0]:  # minor ticks would take half the time of drawing
            axes.xaxis.set_minor_locator(NullLocator())
        axes.grid(alpha=0.25)
    for axes in grid[1]:
        axes.set_xlabel(TIME)
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle(_title(curves.meta, theory), parse_math=False, usetex=False, fontsize=11)
    return figure


def drawn_series(curves: Curves, name: str, most: int) -> tuple[Floats, Floats, Floats]:
    shown = at_columns(curves, np.flatnonzero(thinned(curves.t, most) & (curves.t > 0)))
    mean = shown.mean(name)
    return shown.t, np.where(np.abs(mean) < 1e100, mean, np.nan), shown.std(name)  # beyond that the ticks overflow


def solved_teachers(theory: Curves) -> Curves:
    """If only some runs' teachers have a theory to the end, those."""
    kept = np.isfinite(theory.J).all(1)
    if kept.all() or not kept.any():
        return theory
    rows = as_fields({name: values[kept] for name, values in series(theory).items()})
    spread = {name: values[kept] for name, values in (theory._spread or {}).items()}
    meta = theory.meta | {"rough": np.array(theory.meta["rough"])[kept].tolist()}
    return dataclasses.replace(theory, lambda2=theory.lambda2[kept], meta=meta, _spread=spread, **rows)


def _draw_theory(axes: Axes, whole: Curves, name: str) -> None:
    theory = solved_teachers(whole)
    t, mean, std = drawn_series(theory, name, 2000)
    rough = in_spans(t, theory.meta["rough"]).mean(0) > 0.25
    axes.fill_between(t, mean - std, mean + std, color="C1", alpha=0.25, linewidth=0)
    label = f"{theory.meta['method']} theory" + ("" if theory.meta.get("data") else ": mean ± s.d.")
    label += "" if theory is whole else f", {len(theory.Q)} of {len(whole.Q)} teachers"
    axes.plot(t, np.where(rough, np.nan, mean), color="C1", zorder=3, linewidth=1.3, label=label)
    if rough.any():
        axes.plot(t, mean, ":", color="C1", zorder=3, linewidth=1.3, label="approximate while S relaxes")


def _title(meta: dict[str, Any], theory: Curves | None) -> str:
    parameters = ", ".join(f"{name} = {value!s:.20}" for name, value in meta["parameters"].items())
    teacher = "random teachers" if meta["lambda2"] is None else f"λ₂ = {meta['lambda2']:g}"
    source = meta["data_name"] if meta.get("data") else f"{teacher}, noise = {meta['noise']:g}"
    shown = {name: value for name, value in unusual(meta).items() if name not in _DIGESTS and value != "data"}
    others = "".join(f", {name} = {value}" for name, value in shown.items())
    lines = [
        meta["rule"] + (f" ({parameters})" if parameters else ""),
        f"N = {meta['N']:,}, a = {meta['bias']:.4g}, {source}, η = {meta['eta']}{others}",
    ]
    if failures := meta.get("failures"):
        lines.append(f"{len(failures)} of {meta['runs']} runs failed, the first at t = {failures[0]['t']:g}")
    if theory and theory.meta["no_theory"]:
        lines.append(theory.meta["no_theory"].partition(": ")[0])
    return "\n".join(lines)
