"""Uncentred images: rules with and without centring, their approximate theory, and scikit-learn's learners.

By default it tells odd from even in scikit-learn's digits. --data and --positive choose another file and its labels.
"""

import itertools
from typing import Any

import numpy as np

import pblab
from pblab.experiments import Experiment


def peer_errors(model: Any, data: pblab.Data, counts: np.ndarray, run: int) -> list[float]:
    """The test error after each number of examples. It learns from those that pblab's run sees."""
    errors = []
    for first, last in itertools.pairwise([0, *counts]):
        model.partial_fit(*pblab.examples(data, last - first, run=run, first=first), classes=[-1, 1])
        errors.append(1 - model.score(data.test_inputs, data.test_labels))
    return errors


def main() -> None:
    experiment = Experiment(__file__, __doc__, data="digits", positive="1,3,5,7,9")
    data = pblab.Data.read(experiment.options.data, positive=experiment.options.positive.split(","), test=0.25)
    from sklearn.linear_model import Perceptron, SGDClassifier

    runs, t_max = experiment.size((32, 100), (2, 3))
    times = np.geomspace(0.1, t_max, experiment.size(19, 3))
    experiment.report(str(data).replace("\n", "; "))
    rules = ["perceptron", "perceptron+centred", "logistic", "logistic+centred"]
    study = experiment.sweep("", rules, times, problem=data, runs=runs, folders="rules")
    figure, axes = experiment.figure()
    experiment.plot_sweep(axes, study)

    for row in study.rows:
        both = f"± {row['E_g_sem']:.4f} over runs, and ± {row['E_g_sampling']:.4f} from the test rows"
        experiment.report(f"{row['rule']}: the test error at t = {t_max} is {row['E_g']:.4f} {both}")
    for rule in ("perceptron", "logistic"):
        curves = study.curves(rule)
        gaps = pblab.compare(curves, twin=experiment.size(True, 500)).gaps
        late = {name: gap[(curves.t >= 1) & np.isfinite(gap)] for name, gap in gaps.items()}
        ranges = [f"{name} {gap.min():+.0f}% to {gap.max():+.0f}%" for name, gap in late.items() if gap.size]
        if ranges:
            experiment.report(f"from t = 1 the approximate theory lies above {rule} by: {', '.join(ranges)}")
        twin = np.abs(gaps["E_t_twin"][(curves.t >= 1) & (curves.t <= 30)]).max()
        if np.isfinite(twin) or experiment.options.data == "digits":  # on other data the theory may rightly end
            experiment.report(f"on the normal twin its E_t is within {twin:.0f}% for t from 1 to 30", twin < 20)
        gains = curves.E_g - study.curves(f"{rule}+centred").E_g
        pairs = zip(curves.t[::6], gains.mean(0)[::6], gains.std(0, ddof=1)[::6] / runs**0.5, strict=True)
        by_time = ", ".join(f"{gain:.3f} ± {error:.3f} at t = {t:.3g}" for t, gain, error in pairs)
        experiment.report(f"centring lowers the test error of {rule} by {by_time}")

    counts = np.rint(curves.t * data.N).astype(int)
    for peer, style in ((Perceptron, "k:"), (SGDClassifier, "k--")):
        errors = np.array([peer_errors(peer(shuffle=False), data, counts, run) for run in range(runs)])
        mean = errors.mean(0)
        error = errors.std(0, ddof=1) / runs**0.5
        experiment.plot(
            axes, peer.__name__, curves.t, mean, style, linewidth=1, label=f"scikit-learn's {peer.__name__}"
        )
        sampling = (mean[-1] * (1 - mean[-1]) / data.test_labels.size) ** 0.5
        both = f"± {error[-1]:.4f} over runs, and ± {sampling:.4f} from the test rows"
        experiment.report(f"scikit-learn's {peer.__name__}, with its defaults: {mean[-1]:.4f} {both}")
    axes.set(
        ylabel="test error",
        yscale="linear",
        ylim=(0, None),
        title=f"{experiment.text(data.name)}, bias {data.bias:.2f}, {runs} runs",
    )
    axes.legend(title="dots: simulation; colour lines: approximate theory", title_fontsize=8, fontsize=8)
    figure.set_size_inches(6.4, 4.4)
    experiment.save(figure)


if __name__ == "__main__":
    main()
