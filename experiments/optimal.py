"""The best learning rate and the best rule under bias."""

import math

import numpy as np
import torch
from torch import Tensor

import pblab
from pblab.experiments import Experiment
from pblab.rules.optimal import Optimal


class Centred(pblab.Rule):
    """F = J tan θ φ(v)/(σΦ(v)) + kT J (λ₂ − λ₁)/a²,  v = T [λ₂ + ω(u/J − λ₁)]/(σ sin θ),  k = gain·√θ

    The first term is Kinouchi and Caticha's, for fields with the means λ₁ and λ₂. It lowers θ fastest whatever λ₁
    is, but averages to no force on S. The second takes the share k of λ₂ − λ₁ back on every example. That adds a
    share of order k to the noise of the updates, and leaves λ₁ a variance of order θ³/k. With k ∝ √θ both costs
    vanish, so E_g tends to the 0.8834/t of unbiased inputs.
    """

    def __init__(self, bias: float, gain: float = 0.5) -> None:
        super().__init__()
        self.bias = bias
        self.gain = gain
        self.unbiased = Optimal()

    def forward(
        self, J: Tensor, u: Tensor, T: Tensor, *, omega: Tensor, theta: Tensor, lambda1: Tensor, lambda2: Tensor
    ) -> Tensor:
        sigma = math.sqrt(1 - self.bias**2)
        sine = torch.sin(theta).clamp(min=1e-12)
        v = T * (lambda2 + omega * (u / J - lambda1)) / (sigma * sine)
        learn = sine / omega.clamp(min=0.05) * self.unbiased.surprise(v) / sigma
        hold = (self.gain * theta.sqrt()).clamp(max=1) * T * (lambda2 - lambda1) / self.bias**2
        return J * (learn + hold)


def main() -> None:
    experiment = Experiment(__file__, __doc__)
    start = pblab.Start(R=0.3)  # the two rules that know θ need ω > 0
    unbiased = 1e5 * pblab.theory.solve("optimal", pblab.Problem(), [1e5], start=start).E_g[0, 0]
    experiment.report(f"without bias t·E_g → {unbiased:.4f}, against 0.8834", abs(unbiased / 0.8834 - 1) < 0.005)

    N, runs, t_max = experiment.size((1000, 64, 100), (200, 4, 0.03))
    times = np.geomspace(max(t_max / 100, 1 / N), t_max, 201)
    last = times > 0.8 * t_max
    figure, panels = experiment.figure(columns=2)
    for axes, bias in zip(panels, experiment.size([0.5, 0.8], [0.5]), strict=False):
        problem = pblab.Problem(N=N, bias=bias, lambda2=0.287)
        # Tuning uses the theory alone, so the simulation's seed has no part in any choice.
        rivals = {"perceptron": "perceptron", "AdaTron": "adatron", "Kinouchi–Caticha": "optimal"}
        tuned = {label: pblab.tune(rule, problem, t_max, start=start) for label, rule in rivals.items()}
        tuned["centred"] = pblab.tune(Centred(bias), problem, t_max, eta=1, parameters={"gain": (0.02, 4)}, start=start)
        for label in experiment.size(["Kinouchi–Caticha", "centred"], []):
            late = pblab.theory.solve(tuned[label].rule, problem, [1e3, 1e4], eta=tuned[label].eta, start=start)
            experiment.report(
                f"a = {bias}, {label}: the theory's t·E_g at t = 10³, 10⁴ is {np.round(late.t * late.E_g[0], 3)}"
            )
        for color, (label, best) in enumerate(tuned.items()):
            options = {"eta": best.eta, "start": start, "runs": runs}
            curves = experiment.simulate(f"rule{color + 1},a={bias}", best.rule, problem, times, **options)
            theory = pblab.compare(curves).theory
            t = curves.t
            each = (curves.E_g * t)[:, last].mean(axis=1)
            predicted = (theory.E_g * t)[:, last].mean()
            settings = ", ".join(f"{name} = {value:.2g}" for name, value in {"η": best.eta, **best.parameters}.items())
            measured = f"t·E_g = {each.mean():.3f} ± {each.std(ddof=1) / runs**0.5:.3f} near t = {t_max}"
            experiment.report(f"a = {bias}, {label} ({settings}): {measured}; the theory has {predicted:.3f}")
            experiment.plot(axes, f"{label} a={bias} theory", t, t * theory.E_g[0], f"C{color}", linewidth=1)
            dots = {"error": (t * curves.sem("E_g"))[::8], "ms": 3, "label": f"{label}, {settings}"}
            experiment.plot(axes, f"{label} a={bias}", t[::8], (t * curves.mean("E_g"))[::8], f"C{color}o", **dots)
        axes.axhline(0.8834, color="k", linestyle=":", linewidth=1, label="0.8834, the best limit without bias")
        axes.set(xscale="log", yscale="log", xlabel="$t$", ylabel=r"$t\,E_g$", ylim=(0.12, 6))
        axes.set_yticks([0.2, 0.5, 1, 2, 5], ["0.2", "0.5", "1", "2", "5"])
        axes.set_yticks([], minor=True)
        axes.set_title(f"$a$ = {bias}; dots: {runs} runs; lines: theory", fontsize=10)
        axes.legend(loc="lower right")
    experiment.save(figure)


if __name__ == "__main__":
    main()
