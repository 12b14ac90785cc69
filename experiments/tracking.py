"""A drifting teacher: the lasting E_g against the drift, for tuned rules with and without bias."""

from typing import Any

import numpy as np
from torch import Tensor

import pblab
from pblab.experiments import Experiment


# A student that grows learns ever more slowly, and loses the teacher. So these two take steps in proportion to J.
def hebb(J: Tensor, u: Tensor, T: Tensor) -> Tensor:
    """F = J"""
    return J


def perceptron(J: Tensor, u: Tensor, T: Tensor) -> Tensor:
    """F = J·[uT ≤ 0]"""
    return J * (u * T <= 0)


def main() -> None:
    experiment = Experiment(__file__, __doc__)
    N, runs, t_max, count = experiment.size((500, 4, 400, 4), (50, 2, 20, 2))
    drifts = np.geomspace(experiment.size(1e-4, 5e-3), 1e-2, count)
    late = (t_max / 2, t_max)
    start = pblab.Start(R=0.95)
    adatron = pblab.load_rule("adatron")
    # Each with the bounds of its rate, and its exponent as the drift goes to 0. Under bias Hebb's rule does not learn.
    rules: dict[str, Any] = {
        "Hebb": (hebb, (0.003, 1), 1 / 4),
        "perceptron": (perceptron, (0.02, 2), 1 / 3),
        "AdaTron": (adatron, (0.5, 2.5), 1 / 3),
    }
    figure, panels = experiment.figure(columns=2)

    for axes, bias in zip(panels, experiment.size([0.0, 0.5], [0.0]), strict=False):
        for color, (label, (rule, bounds, limit)) in list(enumerate(rules.items()))[bias > 0 :]:
            lasting = []
            predicted = []
            for seed, drift in enumerate(drifts):  # so that the points' errors are independent
                problem = pblab.Problem(N=N, bias=bias, lambda2=0.287 if bias else 0.0, drift=drift)
                best = pblab.tune(rule, problem, t_max, eta=bounds, start=start)
                options: dict[str, Any] = {"eta": best.eta, "start": start, "runs": runs, "seed": seed}
                name = f"{label},a={bias:g},drift={drift:.2g}"
                study = experiment.sweep(name, rule, [t_max], problem=problem, average=late, theory=False, **options)
                lasting.append((study.rows[0]["E_g"], study.rows[0]["E_g_sem"]))
                predicted.append(best.E_g)
            mean, error = np.transpose(lasting)
            weights = np.polyfit(np.log(drifts), np.eye(count), 1)[0]  # of each point in the slope
            slope = weights @ np.log(predicted)
            exponent = f"{weights @ np.log(mean):.3f} ± {np.linalg.norm(weights * error / mean):.3f}"
            gap = np.abs(mean / predicted - 1).max()
            finding = f"{label} at a = {bias:g} has the exponent {exponent} (theory {slope:.3f}, limit {limit:.3f})"
            experiment.report(
                f"{finding}; E_g = {mean[0]:.4f} at the least drift, and within {gap:.1%} of the theory", gap < 0.05
            )
            experiment.plot(axes, f"{label} a={bias:g} theory", drifts, predicted, f"C{color}", linewidth=1)
            experiment.plot(
                axes, f"{label} a={bias:g}", drifts, mean, f"C{color}o", error=error, ms=4, label=f"{label}: {exponent}"
            )
        axes.set(xscale="log", yscale="log", xlabel=r"drift $\delta$", ylabel="lasting $E_g$", ylim=(0.018, 0.2))
        axes.set_yticks([0.02, 0.05, 0.1, 0.2], ["0.02", "0.05", "0.1", "0.2"])
        axes.set_yticks([], minor=True)
        axes.set_title(f"$a$ = {bias:g}; dots: {runs} runs; lines: theory")
        axes.legend(title="exponent", title_fontsize=8.5, alignment="left")
    experiment.save(figure)


if __name__ == "__main__":
    main()
