"""Three rules on the same biased examples: Hebb fails, while the perceptron and AdaTron learn."""

import pblab
from pblab.experiments import Experiment


def main() -> None:
    experiment = Experiment(__file__, __doc__)
    problem = pblab.Problem(N=experiment.size(1000, 100), bias=0.5, lambda2=0.287)
    figure, axes = experiment.figure()

    for color, (rule, label) in enumerate({"hebb": "Hebb", "perceptron": "perceptron", "adatron": "AdaTron"}.items()):
        curves = experiment.simulate(rule, rule, problem, 100, runs=experiment.size(64, 8))
        agreement, shown = pblab.compare(curves), curves.t >= 0.01
        t, measured, predicted = curves.t[shown], curves.mean("E_g")[shown], agreement.theory.mean("E_g")[shown]
        experiment.plot(axes, f"{rule} theory", t, predicted, color=f"C{color}", linewidth=1)
        style = {"color": f"C{color}", "markersize": 2.5, "label": label}
        experiment.plot(axes, rule, t, measured, "o", error=curves.sem("E_g")[shown], **style)
        outcome = "learns" if measured[-1] < 0.8 * measured[t >= 10][0] else "fails under bias"
        verdict = "agrees" if agreement.agrees else "does NOT agree"
        experiment.report(
            f"{label} {outcome}: E_g = {measured[-1]:.4f} at t = 100. The theory, {predicted[-1]:.4f}, {verdict}."
        )

    axes.set(xscale="log", yscale="log", xlabel="$t$ = examples / $N$", ylabel="$E_g$")
    axes.set_title(f"$N$ = {problem.N}, $a$ = 0.5, $\\lambda_2$ = 0.287", fontsize=10)
    axes.legend(title=f"dots: {len(curves.Q)} runs; lines: theory", title_fontsize=8.5, alignment="left")
    experiment.save(figure)


if __name__ == "__main__":
    main()
