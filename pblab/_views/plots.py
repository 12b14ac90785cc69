"""The overview figure of a run."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.image import imsave
from matplotlib.ticker import NullLocator
from numpy.typing import NDArray

from pblab._core.curves import Curves, at_columns
from pblab._core.times import in_spans, thinned
from pblab._core.validation import Floats
from pblab._store.files import atomically

_PANELS = {"E_g": "$E_g$", "J": "$J$", "omega": r"$\omega$", "lambda1": r"$\lambda_1$"}
_LOOK: dict[str, Any] = {"figsize": (9, 6.4), "dpi": 110, "layout": "constrained"}


class _ShownOnce(Figure):
    def _repr_html_(self) -> Any:
        """A notebook calls this on a cell's last value, and would then show each open figure as well."""
        from matplotlib import pyplot

        if "inline" in pyplot.get_backend():
            pyplot.close(self)
        return super()._repr_html_()


def overview(curves: Curves) -> Figure:
    """Through pyplot, so that `plt.show()` and notebooks display it."""
    from matplotlib import pyplot

    return _draw(pyplot.figure(FigureClass=_ShownOnce, **_LOOK), curves)


def overview_pixels(curves: Curves) -> NDArray[np.uint8]:
    return pixels_of(_draw(Figure(**_LOOK), curves))


def pixels_of(figure: Figure) -> NDArray[np.uint8]:
    canvas: Any = FigureCanvasAgg(figure)
    with warnings.catch_warnings(action="ignore"):  # of glyphs that the font lacks, and of axes without data
        canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3].copy()


def write_png(pixels: NDArray[np.uint8], path: Path) -> None:
    with atomically(path) as file:
        imsave(file, pixels, format="png")


def _draw(figure: Figure, curves: Curves) -> Figure:
    simulation, theory = (None, curves) if curves._spread else (curves, curves.theory)
    grid = figure.subplots(2, 2, sharex=True)
    for axes, (name, label) in zip(grid.flat, _PANELS.items(), strict=True):
        if theory:
            _draw_theory(axes, theory, name)
        if simulation:
            t, mean, std = _series(simulation, name, 160)
            runs = f"{len(curves.Q)} runs: mean ± s.d." if len(curves.Q) > 1 else "one run"
            style: dict[str, Any] = {"fmt": "o", "markersize": 2.5, "elinewidth": 0.4, "color": "C0"}
            axes.errorbar(t, mean, np.nan_to_num(std), label=f"simulation, {runs}", **style)
        t, mean, _ = _series(curves, name, 160)
        if name in ("E_g", "J") and (shown := mean[mean > 0]).size and shown.max() > 4 * shown.min():
            axes.set(yscale="log", ylim=(shown.min() / 1.6, shown.max() * 1.6))
        axes.set(xscale="log" if mean.size else "linear", ylabel=label)
        if t.size and t[-1] > 1e3 * t[0]:  # minor ticks would take half the time of drawing
            axes.xaxis.set_minor_locator(NullLocator())
        axes.grid(alpha=0.25)
    for axes in grid[1]:
        axes.set_xlabel("$t$ = examples / $N$")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle(_title(curves.meta, theory), parse_math=False, usetex=False, fontsize=11)
    return figure


def _series(curves: Curves, name: str, most: int) -> tuple[Floats, Floats, Floats]:
    shown = at_columns(curves, np.flatnonzero(thinned(curves.t, most) & (curves.t > 0)))
    mean = shown.mean(name)
    return shown.t, np.where(np.abs(mean) < 1e100, mean, np.nan), shown.std(name)  # beyond that the ticks overflow


def _draw_theory(axes: Axes, theory: Curves, name: str) -> None:
    t, mean, std = _series(theory, name, 2000)
    rough = in_spans(t, theory.meta["rough"]).mean(0) > 0.25
    axes.fill_between(t, mean - std, mean + std, color="C1", alpha=0.25, linewidth=0)
    label = f"{theory.meta['method']} theory: mean ± s.d."
    axes.plot(t, np.where(rough, np.nan, mean), color="C1", zorder=3, linewidth=1.3, label=label)
    if rough.any():
        axes.plot(t, mean, ":", color="C1", zorder=3, linewidth=1.3, label="approximate while S relaxes")


def _title(meta: dict[str, Any], theory: Curves | None) -> str:
    parameters = ", ".join(f"{name} = {value!s:.20}" for name, value in meta["parameters"].items())
    teacher = "random teachers" if meta["lambda2"] is None else f"λ₂ = {meta['lambda2']:g}"
    lines = [
        meta["rule"] + (f" ({parameters})" if parameters else ""),
        f"N = {meta['N']:,}, a = {meta['bias']:g}, {teacher}, noise = {meta['noise']:g}, η = {meta['eta']}",
    ]
    if failures := meta.get("failures"):
        lines.append(f"{len(failures)} of {meta['runs']} runs failed, the first at t = {failures[0]['t']:g}")
    if theory and theory.meta["no_theory"]:
        lines.append(theory.meta["no_theory"].partition(": ")[0])
    return "\n".join(lines)
