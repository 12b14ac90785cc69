"""Which remedies help against bias: t·E_g near t = 100 for three rules, alone and with each remedy."""

import warnings

import numpy as np

from pblab.experiments import Experiment

RULES = ("perceptron", "adatron", "bayes")
# Momentum makes each step count ten times, so it gets a tenth of the rate.
RATES = {"": 1.0, "+centred": 1.0, "+averaged": 1.0, "+normalised": 1.0, "+momentum": 0.1}


def main() -> None:
    experiment = Experiment(__file__, __doc__)
    N, runs, biases = experiment.size((1000, 16, [0, 0.3, 0.5, 0.7, 0.8, 0.9]), (50, 2, [0.5]))
    t = np.linspace(80, 100, 21)
    scaled = dict[str, np.ndarray]()
    for eta in set(RATES.values()):
        names = [rule + remedy for rule in RULES for remedy in RATES if RATES[remedy] == eta]
        with warnings.catch_warnings(action="ignore"):  # a run that diverges is reported below
            study = experiment.sweep(
                f"eta={eta}", names, t, N=N, bias=biases, lambda2=0.287, eta=eta, runs=runs, theory=False
            )
        each = [(study.curves(k).E_g * t).mean(1) for k in range(len(study.rows))]
        scaled |= dict(zip(names, np.reshape(each, (len(names), len(biases), runs)), strict=True))

    figure, panels = experiment.figure(columns=3)
    for axes, rule in zip(panels, RULES, strict=True):
        for remedy, marker in zip(RATES, "os^vD", strict=True):
            values = scaled[rule + remedy]
            mean = values.mean(1)
            error = values.std(1, ddof=1) / runs**0.5
            look = {"ms": 4, "label": remedy} if remedy else {"ms": 9, "mfc": "none", "label": "alone"}
            experiment.plot(axes, rule + remedy, biases, mean, f"{marker}-", error=error, **look)
            gaps = values - scaled[rule]
            significant = np.abs(gaps.mean(1)) > 3 * gaps.std(1, ddof=1) / runs**0.5
            signs = np.where(significant, np.sign(gaps.mean(1)), 0)
            words = [{-1: " (helps)", 0: "", 1: " (hurts)"}.get(sign, "") for sign in signs]
            cells = (
                f"{value:.3g}{word}" if np.isfinite(value) else "diverges"
                for value, word in zip(mean, words, strict=True)
            )
            experiment.report(f"{rule + remedy} at a = {biases}: t·E_g = {', '.join(cells)}")
        axes.axhline(0.8834, color="k", linestyle=":", linewidth=1)
        axes.set(xlabel="$a$", ylabel=r"$t\,E_g$", yscale="log", ylim=(0.7, 22), title=rule)
        axes.set_yticks([1, 2, 5, 10, 20], ["1", "2", "5", "10", "20"])
    panels[1].legend(loc="upper left", ncols=2)

    worst = scaled["bayes+centred"].mean(1)[np.array(biases) <= 0.8].max()
    experiment.report(
        f"up to a = 0.8 bayes+centred has at most {worst:.3f}; the limit without bias is 0.883", worst < 0.92
    )
    experiment.save(figure)


if __name__ == "__main__":
    main()
