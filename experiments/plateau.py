"""The plateau of two hidden units, and how a bias changes the time that they take to leave it."""

from typing import Any

import numpy as np
from scipy import stats

import pblab
from pblab.experiments import Experiment

START = pblab.Start(Q=0.3)
SPECIALISED = 1.2  # |R₁₁ − R₂₁ − R₁₂ + R₂₂|, which ends at 2
# The bias, each teacher's λ₂, and a time by which most runs have specialised at every N.
CASES = {
    "no bias": (0.0, None, 220),
    "teachers lean apart": (0.5, (0.4, -0.2), 110),
    "teachers lean far apart": (0.5, (1.0, -0.5), 50),
    "neither leans": (0.5, (0.0, 0.0), 380),
}


def problem_of(N: int, bias: float = 0.0, lambda2: Any = None) -> pblab.Problem:
    return pblab.Problem(N=N, bias=bias, lambda2=lambda2, teachers=2, target="erf", regression=True, noise=0.1)


def leaving_time(curves: pblab.Curves) -> tuple[float, float]:
    """The median over runs, with its standard error. A run that has not left counts as the latest."""
    R = curves.R
    has_left = np.abs(R[..., 0, 0] - R[..., 1, 0] - R[..., 0, 1] + R[..., 1, 1]) > SPECIALISED
    times = np.where(has_left.any(1), curves.t[has_left.argmax(1)], curves.t[-1])
    return float(np.median(times)), float(stats.bootstrap([times], np.median, method="basic", rng=0).standard_error)


def classic(experiment: Experiment, axes: Any) -> None:
    """From a symmetric start the theory ends where the runs' noise begins to part them."""
    N, runs, last = experiment.size((10_000, 16, 250), (100, 2, 5))
    t = np.linspace(0, last, 126)
    starts = {"symmetric start": START, "$R_{kk}$ = 0.1 at first": pblab.Start(Q=0.3, R=0.1)}
    for k, (title, start) in enumerate(starts.items()):
        curves = experiment.simulate(
            f"classic{k}", "backprop", problem_of(N), t, start=start, runs=runs, engine="reduced"
        )
        agreement = pblab.compare(curves)
        axes.plot(t, curves.E_g.T, color=f"C{k}", lw=0.4, alpha=0.4)
        experiment.plot(axes, title, t, curves.mean("E_g"), color=f"C{k}", label=title)
        experiment.plot(axes, f"{title} theory", t, agreement.theory.E_g[0], "k--", lw=1, label="theory" * k)
        until = t[np.isfinite(agreement.theory.E_g[0])].max()
        experiment.report(
            f"{('from a symmetric', 'from a leaning')[k]} start the theory agrees, up to t = {until:g}",
            agreement.agrees,
        )
    axes.set(xlabel="$t$", ylabel="$E_g$", yscale="log", title=f"no bias, $N$ = {N:,}")
    axes.legend()


def growth(experiment: Experiment, axes: Any, k: int, rule: str, sizes: list[int], engine: str) -> tuple[float, float]:
    """Of the leaving time with ln N, over the larger sizes, and its standard error."""
    title, (bias, lambda2, last) = list(CASES.items())[k]
    found = []
    for N in sizes:
        t = np.linspace(0, experiment.size(last, 2), experiment.size(2 * last + 1, 5))
        runs = experiment.size(64 if N <= 10**4 else 16, 4)
        options: dict[str, Any] = {"start": START, "runs": runs, "engine": engine, "theory": False}
        found.append(
            leaving_time(experiment.simulate(f"{rule}/case{k}_N={N}", rule, problem_of(N, bias, lambda2), t, **options))
        )
    times, errors = np.transpose(found)
    is_plain = rule == "backprop"
    look = {"color": f"C{k}", "ms": 4} | ({"label": title} if is_plain else {"mfc": "none"})
    experiment.plot(axes, f"{rule}, {title}", sizes, times, "o-" if is_plain else "s:", error=errors, **look)
    cells = ", ".join(f"{time:.0f} ± {error:.0f}" for time, error in found)
    experiment.report(f"{rule}, {title}: it specialises at t = {cells} for N = {sizes}")
    first = -3 if is_plain else 0
    (slope, _), covariance = np.polyfit(
        np.log(sizes[first:]), times[first:], 1, w=1 / (errors[first:] + 0.1), cov="unscaled"
    )
    return float(slope), float(covariance[0, 0] ** 0.5)


def main() -> None:
    experiment = Experiment(__file__, __doc__)
    figure, (left, right) = experiment.figure(columns=2)
    classic(experiment, left)
    sizes = experiment.size([300, 3000, 10**4, 10**5, 10**6], [50, 70, 100])
    for k, title in enumerate(CASES):
        slope, error = growth(experiment, right, k, "backprop", sizes, "reduced")
        holds = abs(slope) < 1 + 3 * error if "apart" in title else slope > 3 * error
        experiment.report(f"{title}: at large N that grows by {slope:.1f} ± {error:.1f} with each unit of ln N", holds)
    for k in (1, 3):
        growth(experiment, right, k, "backprop+centred", experiment.size([300, 1000, 3000], sizes), "auto")
    right.plot([], [], "ks:", mfc="none", ms=4, label="with +centred")
    right.set(xlabel="$N$", ylabel="time to specialise", xscale="log", ylim=(0, 450), title="$a$ = 0 and 0.5")
    right.legend(loc="upper left")
    experiment.save(figure)


if __name__ == "__main__":
    main()
