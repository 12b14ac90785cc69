"""Which quantities stop varying between runs as N grows, with one λ₂ and with random teachers."""

import numpy as np

import pblab
from pblab.experiments import Experiment

NAMES = {"Q": "$Q$", "R": "$R$", "S": "$S$", "E_g": "$E_g$"}


def main() -> None:
    experiment = Experiment(__file__, __doc__)
    sizes = experiment.size([10**k for k in range(2, 7)], [100, 1000])
    runs = experiment.size(128, 16)
    t = 3
    figure, panels = experiment.figure(columns=2)

    for axes, lambda2 in zip(panels, (0.287, None), strict=True):
        teachers = "random teachers" if lambda2 is None else f"λ₂ = {lambda2}"
        spreads: dict[str, list[list[float]]] = {"reduced": [], "fused": []}
        for engine, N in [("reduced", N) for N in sizes] + [("fused", N) for N in sizes[: experiment.size(3, 1)]]:
            problem = pblab.Problem(N=N, bias=0.5, lambda2=lambda2)
            label = f"lambda2={lambda2},N={N},{engine}"
            curves = experiment.simulate(
                label, "perceptron", problem, t, runs=runs, engine=engine, seed=N, theory=False
            )
            spreads[engine].append([curves.std(name)[-1] for name in NAMES])
        theory = pblab.theory.solve("perceptron", pblab.Problem(N=sizes[-1], bias=0.5, lambda2=lambda2), [t])

        for k, (name, label) in enumerate(NAMES.items()):
            reduced, fused = (np.array(rows)[:, k] for rows in spreads.values())
            limit = theory.std(name)[0]
            series = f"{name}, {teachers}"
            error = reduced / (2 * runs - 2) ** 0.5
            experiment.plot(
                axes, f"{series}, reduced", sizes, reduced, f"C{k}o-", error=error, ms=3, lw=0.6, label=label
            )
            experiment.plot(axes, f"{series}, fused", sizes[: fused.size], fused, f"C{k}s", mfc="none", ms=7)
            if limit:
                experiment.plot(axes, f"{series}, theory", [sizes[0], sizes[-1]], [limit] * 2, f"C{k}:")
            slope = np.polyfit(np.log(sizes), np.log(reduced), 1)[0]
            finding = f"with {teachers} the spread of {name} goes as N^{slope:+.2f} to {reduced[-1]:.2g}"
            experiment.report(f"{finding}; the theory's limit is {limit:.2g}")
        axes.set(xscale="log", yscale="log", xlabel="$N$", ylabel=f"standard deviation at $t$ = {t}", ylim=(1e-4, 2))
        axes.set_title(teachers, fontsize=10)
    panels[1].legend(title="dots: reduced engine; squares: fused; dotted: theory", title_fontsize=8.5, ncols=4)
    experiment.save(figure)


if __name__ == "__main__":
    main()
