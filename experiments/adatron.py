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
    theory, S = pblab.compare(curves).theory, curves.S[:, 0]
    law = pblab.theory.stationary_law("adatron", problem, Q=theory.Q[0, 0], R=theory.R[0, 0])
    test = stats.kstest(S, lambda x: np.interp(x, law.S, np.cumsum(law.probability) - law.probability / 2))
    finding = (
        f"S at t = 3 is {S.mean():.4f} ± {S.std():.4f} (s.d.), and its law gives {law.mean():.4f} ± {law.std():.4f}"
    )
    experiment.report(f"{finding}; Kolmogorov–Smirnov p = {test.pvalue:.2f}", test.pvalue > 1e-3)

    counts, edges = np.histogram(S, 30)
    unit, shown = runs * (edges[1] - edges[0]), law.probability > 1e-5
    centres, error = (edges[1:] + edges[:-1]) / 2, np.sqrt(counts) / unit
    experiment.plot(axes, "S", centres, counts / unit, "o", error=error, ms=3, label=f"{runs} runs")
    density = law.probability / (law.S[1] - law.S[0])
    experiment.plot(axes, "law of S", law.S[shown], density[shown], "k", linewidth=1, label="theory")
    axes.set(xlabel="$S$ at $t$ = 3, $a$ = 0.5", ylabel="density")
    axes.legend()


def asymptote(experiment: Experiment, axes: Any) -> None:
    N, runs, t_max = experiment.size((1000, 8, 400), (100, 2, 20))
    late = np.linspace(t_max / 2, t_max, 41)
    for k, bias in enumerate(experiment.size([0, 0.3, 0.5, 0.7], [0.5])):
        problem = pblab.Problem(N=N, bias=bias, lambda2=0)
        etas = np.linspace(0.4, 2.4, experiment.size(11, 3))
        limits = np.array([1e5 * pblab.theory.solve("adatron", problem, [1e5], eta=eta).E_g[0, 0] for eta in etas])
        experiment.plot(axes, f"C, a={bias}, theory", etas, limits, f"C{k}", linewidth=1, label=f"$a$ = {bias}")
        deviations = []
        for eta in experiment.size([0.8, 1.4, 2.0], [1.4]):
            curves = experiment.simulate(f"a={bias},eta={eta}", "adatron", problem, late, eta=eta, runs=runs, seed=k)
            each, predicted = (curves.E_g * late).mean(axis=1), (pblab.compare(curves).theory.E_g * late).mean()
            error = each.std(ddof=1) / runs**0.5
            experiment.plot(axes, f"C, a={bias}", [eta], [each.mean()], f"C{k}o", error=error, ms=4, mfc="none")
            deviations.append(each.mean() / predicted - 1)
        best = pblab.tune("adatron", problem, experiment.size(1e5, 20), eta=(0.5, 2.4))
        finding = f"at a = {bias} the least C is {best.E_g * experiment.size(1e5, 20):.3f}, at η = {best.eta:.2f}"
        experiment.report(f"{finding}; simulations lie within {np.abs(deviations).max():.1%} of the theory at their t")
    axes.set(xlabel=r"$\eta$", ylabel=r"$C = t\,E_g$, at $\lambda_2$ = 0", ylim=(1, 4))
    axes.legend(loc="upper center", ncols=2)


def stability(experiment: Experiment, axes: Any) -> None:
    biases, etas = np.linspace(0, 0.96, experiment.size(13, 3)), np.linspace(0.25, 7.75, experiment.size(16, 4))
    times, outcomes = experiment.size([100, 400], [10, 40]), []
    for bias in biases:
        for eta in etas:
            problem = pblab.Problem(N=1000, bias=bias, lambda2=0)
            with warnings.catch_warnings(action="ignore"):  # divergence is what is looked for
                curves = pblab.simulate("adatron", problem, [0.2, *times], eta=eta, runs=2, engine="reduced")
            # Q may also grow by the η² term alone, so S diverges if the student has turned into the bias vector.
            along_A = np.nan_to_num(np.abs(curves.lambda1[:, 0]), nan=np.inf).min() > 0.5 * bias * 1000**0.5 > 0
            learns = curves.mean("theta")[2] < 0.6 * curves.mean("theta")[1]
            outcomes.append((bias, eta, 2 if along_A else 0 if learns else 1))
    a, eta_grid, kind = np.transpose(outcomes)
    for code, (label, style) in enumerate({"learns": "C2o", "stalls": "C7.", "S diverges": "C3x"}.items()):
        experiment.plot(axes, label, a[kind == code], eta_grid[kind == code], style, ms=4, label=label)
    edge = np.linspace(0.5, 1, 51)
    experiment.plot(axes, "edge", edge, 2 / edge**2, "k", linewidth=1, label=r"$\eta a^2 = 2$")
    axes.set(xlabel="$a$", ylabel=r"$\eta$", ylim=(0, 9.6))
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
