"""Three rules on the same biased examples: Hebb fails, while the perceptron and AdaTron learn."""

import pblab
from pblab.experiments import Experiment


def main() -> None:
    experiment = Experiment(__file__, __doc__)
    problem = pblab.Problem(N=experiment.size(1000, 100), bias=0.5, lambda2=0.287)
    rules = {"hebb": "Hebb", "perceptron": "perceptron", "adatron": "AdaTron"}
    runs = experiment.size(64, 8)
    study = experiment.sweep("", list(rules), 100, problem=problem, runs=runs, folders="rules")

    for row in study.rows:
        outcome = "learns" if row["exponent"] < -0.1 else "fails under bias"
        finding = f"{rules[row['rule']]} {outcome}: E_g = {row['E_g']:.4f} at t = 100"
        experiment.report(f"{finding}, and the theory has {row['E_g_theory']:.4f}", bool(row["agrees"]))

    figure, axes = experiment.figure()
    experiment.plot_sweep(axes, study)
    axes.set(xlim=(0.01, 150), title=f"$N$ = {problem.N}, $a$ = 0.5, $\\lambda_2$ = 0.287, {runs} runs")
    experiment.save(figure)


if __name__ == "__main__":
    main()
