"""A finite training set with noisy labels: E_g and E_t against p/N, with and without bias and weight decay."""

import numpy as np

from pblab.experiments import Experiment

NOISE = 0.1
T_MAX = 100


def hebbs_error(ratio: np.ndarray) -> np.ndarray:
    """Without bias and decay, R = kt and Q − R² = 1 + t + t²N/p, where k = (1 − 2·noise)√(2/π)."""
    R = (1 - 2 * NOISE) * (2 / np.pi) ** 0.5 * T_MAX
    return np.asarray(np.arctan(np.sqrt(1 + T_MAX + T_MAX**2 / ratio) / R) / np.pi)


def main() -> None:
    experiment = Experiment(__file__, __doc__)
    N, runs = experiment.size((500, 16), (20, 2))
    ratios = np.array(experiment.size([0.5, 1, 2, 4, 8, 16], [1, 4]))
    grid = {"bias": [0, 0.5], "training_set": ratios * N, "weight_decay": [0, 0.1]}
    study = experiment.sweep(
        "", ["hebb", "logistic"], [T_MAX], N=N, lambda2=0.287, noise=NOISE, runs=runs, theory=False, **grid
    )
    figure, panels = experiment.figure(columns=2)

    for axes, bias in zip(panels, grid["bias"], strict=True):
        for color, (rule, decay) in enumerate((rule, decay) for rule in ("hebb", "logistic") for decay in (0, 0.1)):
            rows = [row for row in study.rows if (row["rule"], row["bias"], row["weight_decay"]) == (rule, bias, decay)]
            E_g, E_g_sem, E_t, E_t_sem = (
                np.array([row[key] for row in rows]) for key in ("E_g", "E_g_sem", "E_t", "E_t_sem")
            )
            name = f"{rule}, decay {decay}"
            experiment.plot(axes, f"{name}, a={bias}, E_g", ratios, E_g, f"C{color}o-", error=E_g_sem, ms=4, label=name)
            experiment.plot(
                axes, f"{name}, a={bias}, E_t", ratios, E_t, f"C{color}s--", error=E_t_sem, ms=4, mfc="none"
            )
            experiment.report(f"{name}, a = {bias}: at p/N = {ratios} E_g is {E_g.round(3)} and E_t {E_t.round(3)}")
            if (rule, bias, decay) == ("hebb", 0, 0):
                off = np.abs((E_g - hebbs_error(ratios)) / E_g_sem).max()
                experiment.report(f"Hebb's rule is within {off:.1f} standard errors of its closed form", off < 4)
                fine = np.geomspace(ratios[0], ratios[-1])
                experiment.plot(
                    axes, "closed form", fine, hebbs_error(fine), "k:", zorder=3, label="Hebb's closed form"
                )
        axes.set(
            xscale="log",
            xlabel="$p/N$",
            ylabel="$E_g$ (solid), $E_t$ (dashed)",
            ylim=(-0.01, 0.5),
            title=f"$a$ = {bias}",
        )
        axes.set_xticks(ratios, [f"{ratio:g}" for ratio in ratios])
        axes.set_xticks([], minor=True)
    panels[0].legend()
    experiment.save(figure)


if __name__ == "__main__":
    main()
