"""Plain and centred learners under bias, on a power-law spectrum and on two clusters, beside the theory."""

from typing import Any

import numpy as np
import torch

import pblab
from pblab.experiments import Experiment

BIAS = 0.7
RULES = ("perceptron", "perceptron+centred", "adatron", "adatron+centred")


def by_cluster(y: torch.Tensor, *, cluster: torch.Tensor) -> torch.Tensor:
    return 1 - 2 * cluster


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
    figure, panels = experiment.figure(columns=2)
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
    experiment.save(figure)


if __name__ == "__main__":
    main()
