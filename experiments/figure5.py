"""The paper's figure 5: the prefactor ρ(a) of E_g = ρ exp(−λ₂²/3σ²) t^−⅓, against equation (21)."""

import numpy as np

import pblab
from pblab.experiments import Experiment


def main() -> None:
    experiment = Experiment(__file__, __doc__)
    N, runs = experiment.size((1000, 8), (100, 2))
    times = np.linspace(150, 300, experiment.size(301, 11))  # an average over them removes the noise of S
    figure, axes = experiment.figure()
    smooth = np.linspace(0, 0.92, 93)
    rho = [pblab.theory.asymptote(pblab.Problem(bias=a, lambda2=0), 1) for a in smooth]
    experiment.plot(axes, "equation 21", smooth, rho, "k", linewidth=1, label="equation (21)")

    deviations: list[tuple[float, float]] = []
    for shift, (lambda2, style) in enumerate(experiment.size({0.0: "o", 0.15: "s", 0.3: "^"}, {0.3: "^"}).items()):
        points = []
        for a in experiment.size([k / 10 for k in range(10)], [0.5, 0.9]):
            if a == 0 and lambda2:
                continue
            problem = pblab.Problem(N=N, bias=a, lambda2=lambda2)
            options = {"runs": runs, "seed": len(deviations), "theory": False}
            curves = experiment.simulate(f"a={a},lambda2={lambda2}", "perceptron", problem, times, **options)
            each = (curves.E_g * np.cbrt(times)).mean(axis=1) * np.exp(lambda2**2 / (3 * (1 - a**2)))
            points.append((a, each.mean(), each.std(ddof=1) / runs**0.5))
            deviations.append((a, (curves.E_g / pblab.theory.asymptote(problem, times)).mean() - 1))
        x, y, error = np.transpose(points)
        label = rf"$\lambda_2$ = {lambda2}"
        experiment.plot(
            axes, f"lambda2={lambda2}", x, y, style, error=error, color=f"C{shift}", mfc="none", label=label
        )

    worst, at_edge = (max((d for a, d in deviations if (a > 0.8) == edge), key=abs) for edge in (False, True))
    experiment.report(f"ρ is at most {worst:+.1%} from (21) for a ≤ 0.8, and {at_edge:+.1%} at 0.9", abs(worst) < 0.03)
    axes.set(xlabel="$a$", ylabel=r"$\rho(a)$")
    axes.legend()
    experiment.save(figure)


if __name__ == "__main__":
    main()
