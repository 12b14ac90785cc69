"""Plain, centred and second-order learners under bias, on a power-law spectrum and on two clusters."""

from typing import Any

import numpy as np
import torch

import pblab
from pblab.experiments import Experiment

BIAS = 0.7
RULES = ("perceptron", "perceptron+centred", "adatron", "adatron+centred")


def by_cluster(y: torch.Tensor, *, cluster: torch.Tensor) -> torch.Tensor:
    return 1 - 2 * cluster


def second_order(experiment: Experiment, panels: Any) -> None:
    """Rules with a matrix memory hardly feel the bias or the spectrum, and those without one do."""
    N, runs, last = experiment.size((200, 32, 30), (30, 2, 3))
    inputs = {"even": "gaussian", "power law": pblab.Gaussian(spectrum=lambda k: 1 / (k + 2))}
    for axes, rules, regression in zip(panels, (("lms", "rls"), ("logistic", "kalman")), (True, False), strict=True):
        lasts = []
        for k, (title, law) in enumerate(inputs.items()):
            problem = pblab.Problem(
                N=N, bias=k * BIAS, lambda2=k * 0.287, inputs=law, regression=regression, noise=0.1 * regression
            )
            options: dict[str, Any] = {
                "problem": problem,
                "runs": runs,
                "theory": False,
                "eta": {rules[0]: 0.5 if regression else 1, rules[1]: 1},
            }
            study = experiment.sweep(f"{rules[1]}{k}", rules, np.geomspace(0.3, last, 24), **options)
            for j, rule in enumerate(rules):
                curves = study.curves(rule)
                label = f"{rule}, {title}, $a$ = {k * BIAS:g}"
                experiment.plot(axes, label, curves.t, curves.mean("E_g"), ("-", "--")[k], color=f"C{j}", label=label)
            lasts.append([study.curves(rule).mean("E_g")[curves.t > 2.9].mean() for rule in rules])
        first, second = np.divide(lasts[1], lasts[0])
        finding = f"after t = 3, bias and power law multiply the E_g of {rules[0]} by {first:.2f}"
        experiment.report(f"{finding}, and of {rules[1]} by {second:.2f}", 0.7 < second < 1.3)
        axes.set(
            xscale="log",
            yscale="log",
            xlabel="$t$",
            ylabel="$E_g$",
            title=f"{'real labels' if regression else 'labels ±1'}, $N$ = {N}",
        )
        axes.legend(loc="lower left")


def main() -> None:
    experiment = Experiment(__file__, __doc__)
    N, runs, last = experiment.size((2000, 32, 100), (300, 2, 3))
    t = np.geomspace(0.3, last, 24)
    shared: dict[str, Any] = {"N": N, "bias": BIAS, "lambda2": 0.287}
    problems = {
        "power law": pblab.Problem(inputs=pblab.Gaussian(spectrum=lambda k: 1 / (k + 20)), **shared),
        "clusters": pblab.Problem(
            inputs=pblab.Gaussian(centres=[[1.2], [-1.2]], shares=[0.3, 0.7]), target=by_cluster, **shared
        ),
    }
    figure, (panels, lower) = experiment.figure(columns=2, rows=2)
    for axes, (title, problem) in zip(panels, problems.items(), strict=True):
        study = experiment.sweep(title.replace(" ", "_"), RULES, t, problem=problem, runs=runs)
        experiment.plot_sweep(axes, study)
        axes.set(title=f"{title}, $a$ = {BIAS}")
        errors = ", ".join(f"{row['rule']} {row['E_g']:.4f} ± {row['E_g_sem']:.4f}" for row in study.rows)
        experiment.report(f"{title}, E_g at t = {last}: {errors}")
        judged = [row["agrees"] for row in study.rows if row["agrees"] is not None]
        experiment.report(
            f"{title}: {sum(judged)} of {len(RULES)} agree with the theory", len(judged) > 2 and all(judged)
        )
        for rule in ("perceptron", "adatron"):
            plain, centred = (study.curves(name).E_online[:, -1] for name in (rule, f"{rule}+centred"))
            gain, error = (1 - centred / plain).mean(), (centred / plain).std(ddof=1) / runs**0.5
            finding = f"{title}: centring saves {gain:.1%} ± {error:.1%} of the mistakes of {rule}"
            experiment.report(finding, gain > 3 * error)
    second_order(experiment, lower)
    experiment.save(figure)


if __name__ == "__main__":
    main()
