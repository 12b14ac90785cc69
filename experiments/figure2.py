"""The paper's figure 2: the discrete law of λ₁ in one run at N = 400,000, against equation (13)."""

import numpy as np

import pblab
from pblab.experiments import Experiment


def main() -> None:
    experiment = Experiment(__file__, __doc__)
    N = experiment.size(400_000, 10_000)
    problem = pblab.Problem(N=N, bias=0.5, lambda2=0.287)
    curves = experiment.simulate("run", "perceptron", problem, np.arange(round(0.07 * N) + 1) / N)

    # A mistake moves S by one site, ηa², and the whole lattice by O(N^−½).
    S = curves.S[0]
    spacing = problem.bias**2
    sites = np.concatenate([[0], np.cumsum(np.rint(np.diff(S) / spacing))])
    offset = np.mean(S - sites * spacing)
    law = pblab.theory.lattice_law(problem, Q=curves.Q.mean(), R=curves.R.mean(), through=offset)
    measured = np.array([np.mean(sites == site) for site in np.rint((law.S - offset) / spacing)])
    distance = (np.abs(measured - law.probability).sum() + 1 - measured.sum()) / 2
    experiment.report(
        f"the total variation from (13) is {distance:.4f}, at the mean offset {offset:+.4f}", distance < 0.05
    )

    figure, (by_site, raw) = experiment.figure(columns=2)
    shown = law.probability > 1e-4
    by_site.bar(law.lambda1[shown], measured[shown], width=0.4 * spacing, color="C0", alpha=0.6, label="one run")
    experiment.plot(by_site, "measured", law.lambda1[shown], measured[shown], "_", color="C0")
    experiment.plot(by_site, "equation 13", law.lambda1[shown], law.probability[shown], "k*", label="equation (13)")
    by_site.set(xlabel=r"$\lambda_1$ of the site, at the mean offset", ylabel="probability")
    by_site.legend()
    experiment.plot(raw, "lambda1", curves.t, curves.lambda1[0], ",", color="C0", rasterized=True)
    raw.set(xlabel="$t$", ylabel=r"$\lambda_1$ after each example")
    experiment.save(figure)


if __name__ == "__main__":
    main()
