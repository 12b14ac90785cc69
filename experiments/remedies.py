"""Which remedies help against bias: t·E_g near t = 100 for three rules, alone and with each remedy."""

import warnings
from typing import Any

import numpy as np

import pblab
from pblab.experiments import Experiment

RULES = ("perceptron", "adatron", "bayes")
# Momentum makes each step count ten times, so it gets a tenth of the rate.
RATES = {"": 1.0, "+centred": 1.0, "+averaged": 1.0, "+normalised": 1.0, "+momentum": 0.1}
KEEPS = (0.2, 0.05, 0.01, 0.002)
OPTIMUM = 0.8834  # t·E_g of the best rule without bias


def scaled_theory(rule: Any, N: int, bias: float, t: np.ndarray) -> float:
    problem = pblab.Problem(N=N, bias=bias, lambda2=0.287 if bias else 0.0)
    return float((pblab.theory.solve(rule, problem, t).E_g[0] * t).mean())


def in_the_long_run(experiment: Experiment, axes: Any) -> None:
    """Beyond the reach of a simulation, and at so large an N that S is fast for every `keep`."""
    t, biases = experiment.size((1e4, [0, 0.3, 0.5, 0.7, 0.8, 0.9]), (3, [0.5]))
    for keep in KEEPS[: experiment.size(None, 1)]:
        rule = pblab.load_rule("bayes+centred", keep=keep)
        values = np.array([scaled_theory(rule, 10**6, bias, np.array([t])) for bias in biases])
        experiment.plot(axes, f"keep={keep}", biases, values, ".-", label=f"keep = {keep}")
        cells = ", ".join(f"{value:.3f}" for value in values)
        experiment.report(f"by the theory at t = {t:g}, bayes+centred with keep = {keep} has t·E_g = {cells}")
    axes.axhline(OPTIMUM, color="k", linestyle=":", linewidth=1)
    axes.set(xlabel="$a$", ylabel=r"$t\,E_g$", title=f"bayes+centred at $t$ = {t:,.0f}, by the theory")
    axes.legend()


def main() -> None:
    experiment = Experiment(__file__, __doc__)
    N, runs, biases = experiment.size((1000, 16, [0, 0.3, 0.5, 0.7, 0.8, 0.9]), (50, 2, [0.5]))
    t = np.linspace(80, 100, 41)
    scale = 1 / np.mean(1 / t)  # from the mean of E_g to t·E_g, where that is constant
    rates = {rule + remedy: eta for rule in RULES for remedy, eta in RATES.items()}
    options: dict[str, Any] = {"N": N, "bias": biases, "lambda2": 0.287, "runs": runs, "theory": False}
    with warnings.catch_warnings(action="ignore"):  # a run that diverges is reported below
        study = experiment.sweep("remedies", list(rates), [100], eta=rates, average=(80, 100), **options)

    def scaled(rows: list[dict[str, Any]], rule: str, column: str) -> np.ndarray:
        """The values at each bias, and their standard errors."""
        pairs = [(row[column], row[f"{column}_sem"]) for row in rows if row["rule"] == rule]
        return np.asarray(scale * np.array(pairs, float).T)

    figure, grid = experiment.figure(columns=2, rows=2)
    *panels, last = grid.flat
    for axes, rule in zip(panels, RULES, strict=True):
        differences = study.paired(rule)
        for remedy, marker in zip(RATES, "os^vD", strict=True):
            mean, error = scaled(study.rows, rule + remedy, "E_g")
            look = {"ms": 4, "label": remedy} if remedy else {"ms": 9, "mfc": "none", "label": "alone"}
            experiment.plot(axes, rule + remedy, biases, mean, f"{marker}-", error=error, **look)
            gap, gap_error = scaled(differences, rule + remedy, "difference")
            signs = np.where(np.abs(gap) > 3 * gap_error, np.sign(gap), 0)
            words = [{-1: " (helps)", 0: "", 1: " (hurts)"}.get(sign, "") for sign in signs]
            cells = (
                f"{value:.3g}{word}" if np.isfinite(value) else "diverges"
                for value, word in zip(mean, words, strict=True)
            )
            experiment.report(f"{rule + remedy} at a = {biases}: t·E_g = {', '.join(cells)}")
        theory = np.array([scaled_theory(rule + "+centred", N, bias, t) for bias in biases])
        experiment.plot(axes, f"{rule}+centred theory", biases, theory, "k--", lw=1, zorder=3, label="+centred, theory")
        centred, error = scaled(study.rows, rule + "+centred", "E_g")
        beyond = np.abs(centred - theory) - 3 * error
        finding = f"the theory of {rule}+centred has {', '.join(f'{value:.3g}' for value in theory)}"
        experiment.report(f"{finding}, within 5% and three standard errors", (beyond < 0.05 * theory).all())
        axes.axhline(OPTIMUM, color="k", linestyle=":", linewidth=1)
        axes.set(xlabel="$a$", ylabel=r"$t\,E_g$", yscale="log", ylim=(0.7, 22), title=rule)
        axes.set_yticks([1, 2, 5, 10, 20], ["1", "2", "5", "10", "20"])
    panels[1].legend(loc="upper left", ncols=2)

    worst = scaled(study.rows, "bayes+centred", "E_g")[0, np.array(biases) <= 0.8].max()
    experiment.report(
        f"up to a = 0.8 bayes+centred has at most {worst:.3f}; the limit without bias is 0.883", worst < 0.92
    )
    in_the_long_run(experiment, last)
    experiment.save(figure)


if __name__ == "__main__":
    main()
