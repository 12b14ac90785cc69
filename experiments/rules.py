"""Hebb, perceptron and AdaTron with and without bias, and the exponents of their learning curves."""

import numpy as np

import pblab
from pblab.experiments import Experiment

LIMITS = {"hebb": ("-1/2", "0"), "perceptron": ("-1/3", "-1/3"), "adatron": ("-1", "-1")}


def main() -> None:
    experiment = Experiment(__file__, __doc__)
    N, runs, t_max = experiment.size((1000, 16, 1000), (100, 4, 30))
    times = np.geomspace(t_max / 1e4, t_max, 401)
    fitted = times >= t_max / 10
    figure, panels = experiment.figure(columns=2)

    for k, (axes, bias, lambda2) in enumerate(zip(panels, (0, 0.5), (0, 0.287), strict=True)):
        problem = pblab.Problem(N=N, bias=bias, lambda2=lambda2)
        for color, (rule, limits) in enumerate(LIMITS.items()):
            curves = experiment.simulate(f"{rule},a={bias}", rule, problem, times, runs=runs)
            theory = pblab.compare(curves).theory
            t = curves.t
            # One fit for each run, since runs are independent and times are not.
            *slopes, predicted = np.polyfit(np.log(t[fitted]), np.log([*curves.E_g, *theory.E_g]).T[fitted], 1)[0]
            exponent = f"{np.mean(slopes):z.3f} ± {np.std(slopes, ddof=1) / runs**0.5:.3f}"
            finding = f"{rule} at a = {bias} has the exponent {exponent} over the last decade"
            experiment.report(f"{finding}; the theory has {predicted:z.3f} there, and {limits[k]} in the limit")
            experiment.plot(axes, f"{rule} a={bias} theory", t, theory.E_g[0], color=f"C{color}", linewidth=1)
            dots = {"error": curves.sem("E_g")[::10], "color": f"C{color}", "ms": 3, "label": f"{rule}: {exponent}"}
            experiment.plot(axes, f"{rule} a={bias}", t[::10], curves.mean("E_g")[::10], "o", **dots)
        axes.set(xscale="log", yscale="log", xlabel="$t$", ylabel="$E_g$", ylim=(1e-3, 0.7))
        axes.set_title(rf"$a$ = {bias}, $\lambda_2$ = {lambda2}", fontsize=10)
        axes.legend(title="exponent over the last decade", title_fontsize=8.5, alignment="left")
    experiment.save(figure)


if __name__ == "__main__":
    main()
