"""The paper's figure 1: E_g of one run, with phases I and II magnified."""

import numpy as np

import pblab
from pblab.experiments import Experiment


def main() -> None:
    experiment = Experiment(__file__, __doc__)
    N = 1000
    problem = pblab.Problem(N=N, bias=0.5, lambda2=0.287)
    start = pblab.Start(Q=10, S=N**0.5)
    times = np.concatenate([np.arange(N) / N, np.arange(1, experiment.size(100, 5), 0.05)])
    curves = experiment.simulate("run", "perceptron", problem, times, start=start)
    t = curves.t
    E_g = curves.E_g[0]
    phase = pblab.theory.phase_one(problem, start)

    # Phase I is over when S first reaches λ₂J, round which it then stays. Each step down waits for a mistake.
    length = t[np.argmax(curves.lambda1[0] <= problem.lambda2)]
    spread = np.sqrt(phase.duration / N * (1 - phase.E_g) / phase.E_g)
    plateau = E_g[t < length / 2].mean()
    experiment.report(
        f"the plateau is {plateau:.5f}, and phase I gives {phase.E_g:.5f}", abs(plateau - phase.E_g) < 1e-3
    )
    finding = f"it lasts until t = {length:.3f}, and phase I gives {phase.duration:.3f} ± {spread:.3f} for one run"
    experiment.report(finding, abs(length - phase.duration) < 3 * spread)

    figure, axes = experiment.figure()
    experiment.plot(axes, "E_g", t, E_g, color="C0", linewidth=0.5)
    axes.set(xlabel="$t$", ylabel="$E_g$", ylim=(0, 0.6), xlim=(-0.02 * t[-1], t[-1]))
    inset = axes.inset_axes((0.36, 0.45, 0.6, 0.5), xlabel="$t$", xlim=(0, 0.6), ylim=(0.35, 0.56))
    inset.plot(t[:N], E_g[:N], color="C0", linewidth=0.6)
    experiment.plot(inset, "phase I", [0, phase.duration], [phase.E_g] * 2, "k--", linewidth=1, label="phase I, theory")
    inset.axvline(phase.duration, color="0.6", linewidth=0.6)
    inset.text(phase.duration / 2, 0.39, "I", ha="center")
    inset.text(phase.duration + 0.02, 0.535, "II, then III")
    inset.legend(loc="upper left")
    experiment.save(figure)


if __name__ == "__main__":
    main()
