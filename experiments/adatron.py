"""AdaTron under bias: the continuous law of S, the asymptote C/t, and the edges of stability."""

import warnings
from typing import Any

import numpy as np
from scipy import stats

import pblab
from pblab.experiments import Experiment


def law_of_S(experiment: Experiment, axes: Any) -> None:
    N, runs = experiment.size((1000, 4000), (100, 200))
    problem = pblab.Problem(N=N, bias=0.5, lambda2=0.287)
    curves = experiment.simulate("law", "adatron", problem, [3], runs=runs)
    theory = pblab.compare(curves).theory
    S = curves.S[:, 0]
    law = pblab.theory.stationary_law("adatron", problem, Q=theory.Q[0, 0], R=theory.R[0, 0])
    test = stats.kstest(S, lambda x: np.interp(x, law.S, np.cumsum(law.probability) - law.probability / 2))
    finding = (
        f"S at t = 3 is {S.mean():.4f} ± {S.std():.4f} (s.d.), and its law gives {law.mean():.4f} ± {law.std():.4f}"
    )
    experiment.report(f"{finding}; Kolmogorov–Smirnov p = {test.pvalue:.2f}", test.pvalue > 1e-3)

    counts, edges = np.histogram(S, 30)
    unit = runs * (edges[1] - edges[0])
    shown = law.probability > 1e-5
    centres = (edges[1:] + edges[:-1]) / 2
    error = np.sqrt(counts) / unit
    experiment.plot(axes, "S", centres, counts / unit, "o", error=error, ms=3, label=f"{runs} runs")
    density = law.probability / (law.S[1] - law.S[0])
    experiment.plot(axes, "law of S", law.S[shown], density[shown], "k", linewidth=1, label="theory")
    axes.set(xlabel="$S$ at $t$ = 3, $a$ = 0.5", ylabel="density")
    axes.legend()


def asymptote(experiment: Experiment, axes: Any) -> None:
    N, runs, t_max, far = experiment.size((1000, 8, 400, 1e5), (100, 2, 20, 5))
    late = np.linspace(t_max / 2, t_max, 41)
    for k, bias in enumerate(experiment.size([0.0, 0.3, 0.5, 0.7], [0.0])):
        problem = pblab.Problem(N=N, bias=bias, lambda2=0)
        etas = np.linspace(0.4, 2.4, experiment.size(21, 2))
        limits = np.array([far * pblab.theory.solve("adatron", problem, [far], eta=eta).E_g[0, 0] for eta in etas])
        experiment.plot(axes, f"C, a={bias}, theory", etas, limits, f"C{k}", linewidth=1, label=f"$a$ = {bias}")
        deviations = []
        for eta in experiment.size([0.8, 1.4, 2.0], [1.4]):
            curves = experiment.simulate(f"a={bias},eta={eta}", "adatron", problem, late, eta=eta, runs=runs, seed=k)
            each = (curves.E_g * late).mean(axis=1)
            predicted = (pblab.compare(curves).theory.E_g * late).mean()
            error = each.std(ddof=1) / runs**0.5
            experiment.plot(axes, f"C, a={bias}", [eta], [each.mean()], f"C{k}o", error=error, ms=4, mfc="none")
            deviations.append(each.mean() / predicted - 1)
        best = pblab.tune("adatron", problem, far, eta=(0.5, 2.4))
        finding = f"at a = {bias} the least C is {best.E_g * far:.3f}, at η = {best.eta:.2f}"
        experiment.report(f"{finding}; simulations lie within {np.abs(deviations).max():.1%} of the theory at their t")
    axes.set(xlabel=r"$\eta$", ylabel=r"$C = t\,E_g$, at $\lambda_2$ = 0", ylim=(1, 4))
    axes.legend(loc="upper center", ncols=2)


def outcome(bias: float, eta: float, t_max: float) -> int:
    """0 if θ keeps falling, 1 if it stalls, and 2 if S diverges."""
    with warnings.catch_warnings(action="ignore"):  # divergence is what is looked for
        # S runs away example by example. Q may grow too, but by t, so at N = 10⁹ it stands still meanwhile.
        brief = pblab.simulate(
            "adatron", pblab.Problem(N=10**9, bias=bias, lambda2=0), [2e-5], eta=eta, engine="reduced"
        )
        if not abs(brief.S[0, 0]) < 1e3:
            return 2
        problem = pblab.Problem(N=1000, bias=bias, lambda2=0)
        theta = pblab.simulate("adatron", problem, [t_max / 4, t_max], eta=eta, runs=2, engine="reduced").mean("theta")
    return 0 if theta[1] < 0.6 * theta[0] else 1


def stability(experiment: Experiment, axes: Any) -> None:
    biases = np.linspace(0, 0.96, experiment.size(13, 3))
    etas = np.linspace(0.125, 5.875, experiment.size(24, 3))
    outcomes = [(bias, eta, outcome(bias, eta, experiment.size(400, 40))) for bias in biases for eta in etas]
    a, eta_grid, kind = np.transpose(outcomes)
    for code, (label, style) in enumerate({"learns": "C2o", "stalls": "C7.", "S diverges": "C3x"}.items()):
        experiment.plot(axes, label, a[kind == code], eta_grid[kind == code], style, ms=3, label=label)
    edge = np.linspace(3**-0.5, 1, 51)
    experiment.plot(axes, "edge", edge, 2 / edge**2, "k", linewidth=1, label=r"$\eta a^2 = 2$")
    axes.set(xlabel="$a$", ylabel=r"$\eta$", ylim=(0, 7.3))
    axes.legend(loc="upper center", ncols=2, columnspacing=0.8)
    right = np.mean((kind == 2) == (eta_grid * a**2 > 2))
    highest = ", ".join(
        f"{eta_grid[(a == bias) & (kind == 0)].max(initial=0):g} at a = {bias:g}" for bias in biases[::4]
    )
    experiment.report(
        f"ηa² > 2 tells where S diverges at {right:.0%} of {kind.size} points; the highest η that learns is {highest}"
    )


def main() -> None:
    experiment = Experiment(__file__, __doc__)
    figure, panels = experiment.figure(columns=3)
    for part, axes in zip((law_of_S, asymptote, stability), panels, strict=True):
        part(experiment, axes)
    experiment.save(figure)


if __name__ == "__main__":
    main()
