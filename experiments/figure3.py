"""The paper's figure 3: J and S/√N against the exact theory, with phase I magnified."""

import numpy as np

import pblab
from pblab.experiments import Experiment


def main() -> None:
    experiment = Experiment(__file__, __doc__)
    N = 1000
    problem = pblab.Problem(N=N, bias=0.5, lambda2=0.287)
    start = pblab.Start(Q=10, S=N**0.5)
    times = np.concatenate([np.arange(0, 1, 0.01), np.arange(1, experiment.size(50, 3) + 0.1, 0.25)])
    curves = experiment.simulate("run", "perceptron", problem, times, start=start, runs=experiment.size(64, 8))
    agreement = pblab.compare(curves)
    theory = agreement.theory
    t = curves.t
    finding = (
        f"J ends at {curves.mean('J')[-1]:.4f} ± {curves.sem('J')[-1]:.4f}, and the theory at {theory.J[0, -1]:.4f}"
    )
    experiment.report(f"{finding}; compare makes {agreement.comparisons} comparisons", bool(agreement))

    figure, axes = experiment.figure()
    inset = axes.inset_axes((0.42, 0.17, 0.54, 0.3), xlim=(0, 0.6), ylim=(-0.3, 3.5))
    for name, unit, label, style in (("J", 1, "$J$", "C0o"), ("S", N**0.5, r"$S/\sqrt{N}$", "C1s")):
        for panel, dots in ((axes, t % 2 == 0), (inset, (t <= 0.6) & (np.arange(t.size) % 3 == 0))):
            experiment.plot(panel, name, t[dots], curves.mean(name)[dots] / unit, style, mfc="none", ms=4, label=label)
        experiment.plot(axes, f"{name} theory", t, theory.mean(name) / unit, "k", linewidth=0.9)
        inset.plot(t, theory.mean(name) / unit, "k", linewidth=0.9)
    axes.set(xlabel="$t$", ylabel=r"$J$ and $S/\sqrt{N}$")
    axes.legend(title=f"markers: mean of {len(curves.Q)} runs; lines: theory", title_fontsize=8.5, ncols=2)
    inset.tick_params(labelsize=8)
    experiment.save(figure)


if __name__ == "__main__":
    main()
