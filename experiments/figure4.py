"""The paper's figure 4: the law of λ₁ in one run narrows round λ₂."""

import numpy as np

import pblab
from pblab.experiments import Experiment


def main() -> None:
    experiment = Experiment(__file__, __doc__)
    lambda2 = 0.287
    problem = pblab.Problem(N=experiment.size(1000, 100), bias=0.5, lambda2=lambda2)
    windows = experiment.size([(0, 100), (950, 1050), (9900, 10_000)], [(0, 10), (95, 105), (290, 300)])
    times = np.array([np.linspace(first, last, experiment.size(20_001, 1001))[1:] for first, last in windows])
    curves = experiment.simulate("run", "perceptron", problem, times.ravel())
    theory = pblab.compare(curves).theory

    figure, axes = experiment.figure()
    edges = np.linspace(lambda2 - 0.3, lambda2 + 0.3, 151)
    widths = []
    centres = (edges[1:] + edges[:-1]) / 2
    for k, (first, last) in enumerate(windows):
        lambda1, Q, R = (values.reshape(times.shape)[k] for values in (curves.lambda1, theory.Q, theory.R))
        # The window's law is the mixture of the stationary laws along it.
        middles = np.arange(len(Q) // 40, len(Q), len(Q) // 20)
        laws = [pblab.theory.stationary_law("perceptron", problem, Q=Q[i], R=R[i], through=None) for i in middles]
        density = np.mean([np.interp(centres, law.lambda1, law.density(), 0, 0) for law in laws], axis=0)
        width = np.sqrt(np.mean([law.probability @ (law.lambda1 - lambda2) ** 2 for law in laws]))
        widths.append(np.sqrt(np.mean((lambda1 - lambda2) ** 2)))
        finding = f"over [{first}, {last}] λ₁ has mean {lambda1.mean():.4f} and width {widths[-1]:.4f} round λ₂"
        experiment.report(
            f"{finding}; the theory's width is {width:.4f}", abs(widths[-1] / width - 1) < 0.1 if k else None
        )
        histogram = np.histogram(lambda1, edges)[0] / lambda1.size / np.diff(edges)
        label = f"$t$ in [{first}, {last}]"
        experiment.plot(axes, f"run {first}-{last}", centres, histogram, drawstyle="steps-mid", label=label)
        experiment.plot(
            axes, f"theory {first}-{last}", centres, density, "k", linewidth=0.7, label="theory" if k == 2 else ""
        )
    experiment.report(f"the law narrows round λ₂ = {lambda2}", widths == sorted(widths, reverse=True))

    axes.axvline(lambda2, color="0.6", linewidth=0.6)
    axes.set(xlabel=r"$\lambda_1$", ylabel=r"$p(\lambda_1)$", xlim=edges[[0, -1]], ylim=0)
    axes.legend()
    experiment.save(figure)


if __name__ == "__main__":
    main()
