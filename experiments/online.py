"""Mistakes in one pass over raw data: pblab's rules beside river, Vowpal Wabbit and scikit-learn.

It takes one synthetic set and two that scikit-learn bundles. --data gives files or folders of your own in their place,
separated by commas, and --positive their labels +1. A file's rows are taken in their order. A peer that is not
installed is left out.
"""

import importlib.util
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import pblab
from pblab.experiments import Experiment

OURS = "probit+standardised"
RULES = [rule + remedy for remedy in ("", "+standardised") for rule in ("logistic+adagrad", "pa", "arow", "probit")]
# A tuned learner has its default and these six tries, and the best is chosen afterwards for each set.
PRIORS = (0.5, 1.5, 15, 50, 150, 500)
RATES = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0)

Rows = tuple[np.ndarray, np.ndarray]  # raw inputs, and labels ±1


def synthetic(count: int) -> Rows:
    """Uncentred inputs whose units span six decades, and a noisy teacher."""
    generator = np.random.default_rng(0)
    centred = generator.normal(size=(count, 40))
    labels = np.sign(centred @ generator.normal(size=40) + generator.normal(size=count))
    return (centred + 3 * generator.random(40)) * np.geomspace(1e-3, 1e3, 40), labels


def read(path: str | Path, positive: Any) -> Rows:
    data = pblab.Data.read(path, positive=positive, scale=False)
    return data.inputs, data.labels


def data_sets(experiment: Experiment) -> Iterator[tuple[str, Rows]]:
    if experiment.options.data:
        positive = experiment.options.positive.split(",") if experiment.options.positive else None
        for place in map(Path, experiment.options.data.split(",")):
            for file in sorted(place.glob("[!.]*")) if place.is_dir() else [place]:
                yield file.name.removesuffix(".npz"), read(file, positive)
        return
    yield "synthetic", synthetic(experiment.size(4000, 100))
    if importlib.util.find_spec("sklearn"):
        for name, positive in (("digits", [1, 3, 5, 7, 9]), ("breast_cancer", None)):
            inputs, labels = read(name, positive)
            order = np.random.default_rng(0).permutation(labels.size)[: experiment.size(None, 100)]
            yield name, (inputs[order], labels[order])


def standardised(inputs: np.ndarray) -> np.ndarray:
    """Each row by the mean and variance of the rows up to it, as the peers' own scalers do it on a stream."""
    count = np.arange(1, len(inputs) + 1)[:, None]
    shifted = inputs - inputs[0]
    mean = shifted.cumsum(0) / count
    width = np.sqrt(np.maximum((shifted**2).cumsum(0) / count - mean**2, 0))
    return np.asarray((shifted - mean) / np.where(width > 0, width, 1))


def river(rows: Rows, rate: float | None = None) -> np.ndarray:
    """Its answer to each row just before it learns from that, as with the other two."""
    from river import linear_model, optim, preprocessing

    options: dict[str, Any] = {"optimizer": optim.AdaGrad(rate)} if rate else {}
    model = preprocessing.StandardScaler() | linear_model.LogisticRegression(**options)
    answers = []
    for x, y in zip(*rows, strict=True):
        features = dict(enumerate(x.tolist()))
        answers.append(1 if model.predict_one(features) else -1)
        model.learn_one(features, bool(y > 0))
    return np.array(answers)


def vowpal_wabbit(rows: Rows, rate: float | None = None) -> np.ndarray:
    """It scales its inputs but does not centre them, so the tuned one is given standardised rows."""
    from vowpalwabbit import Workspace

    inputs, labels = rows
    model = Workspace(quiet=True, loss_function="logistic", **({"learning_rate": 10 * rate} if rate else {}))
    answers = []
    for x, y in zip(standardised(inputs) if rate else inputs, labels, strict=True):
        example = model.parse(f"{y:.0f} | " + " ".join(f"{k}:{value:.9g}" for k, value in enumerate(x) if value))
        model.learn(example)
        answers.append(1 if example.get_simplelabel_prediction() >= 0 else -1)
        model.finish_example(example)
    model.finish()
    return np.array(answers)


def scikit_learn(rows: Rows, rate: float | None = None) -> np.ndarray:
    from sklearn.linear_model import SGDClassifier

    inputs, labels = rows
    model = SGDClassifier(loss="log_loss", learning_rate="constant", eta0=rate / 3) if rate else SGDClassifier()
    answers = [1]
    scaled = standardised(inputs)
    for k in range(labels.size - 1):
        model.partial_fit(scaled[k : k + 1], labels[k : k + 1], classes=[-1, 1])
        answers.append(1 if model.coef_[0] @ scaled[k + 1] + model.intercept_[0] >= 0 else -1)
    return np.array(answers)


PEERS: dict[str, tuple[str, Callable[..., np.ndarray]]] = {
    "river": ("river", river),
    "Vowpal Wabbit": ("vowpalwabbit", vowpal_wabbit),
    "scikit-learn": ("sklearn", scikit_learn),
}


def shares_of_mistakes(experiment: Experiment, name: str, rows: Rows) -> dict[str, float]:
    data = pblab.Data(*rows, scale=False, intercept=True, order="given")
    one_pass = partial(experiment.sweep, times=[data.epoch], problem=data, start=pblab.Start(Q=0), theory=False)
    shares = {row["rule"]: row["E_online"] for row in one_pass(name, RULES, folders="rules").rows}
    others = one_pass(f"{name} tuned", OURS, parameters={"prior": PRIORS}).rows
    shares[f"{OURS}, tuned"] = min(shares[OURS], *(row["E_online"] for row in others))
    for peer, (module, answers) in PEERS.items():
        if importlib.util.find_spec(module):
            tries = [float((answers(rows, rate) != data.labels).mean()) for rate in (None, *RATES)]
            shares[peer] = tries[0]
            shares[f"{peer}, tuned"] = min(tries)
    return shares


def one_pass_over_each(experiment: Experiment, axes: Any) -> None:
    table = {}
    for name, rows in data_sets(experiment):
        table[name] = shares_of_mistakes(experiment, name, rows)
        if np.count_nonzero(np.diff(rows[1])) == 1:
            experiment.report(f"{name} is sorted by its labels, which makes it no test of a learner. Shuffle it")
    learners = list(next(iter(table.values())))
    shares = np.array([[row[learner] for row in table.values()] for learner in learners])
    means = dict(zip(learners, shares.prod(1) ** (1 / len(table)), strict=True))
    experiment.report(f"the share of mistakes on {', '.join(table)}, and its geometric mean:")
    for learner, row in zip(learners, shares, strict=True):
        experiment.report(f"{learner:30}{''.join(f'{share:7.1%}' for share in row)}  |{means[learner]:7.2%}")

    peers = [learner for learner in learners if learner.removesuffix(", tuned") in PEERS]
    for name, row in table.items():
        if ahead := [f"{peer} ({row[peer]:.1%})" for peer in peers if row[peer] < row[OURS]]:
            experiment.report(f"on {name} {OURS} ({row[OURS]:.1%}) loses to {'; '.join(ahead)}")
    if untuned := [peer for peer in peers if peer in PEERS]:
        is_ahead = all(means[OURS] < means[peer] for peer in untuned)
        experiment.report(f"by the geometric mean {OURS} is ahead of the defaults of {', '.join(untuned)}", is_ahead)

    ratios = shares / shares[learners.index(OURS)]
    for name, column, marker in zip(table, ratios.T, "os^vD<>PX*" * len(table), strict=False):
        experiment.plot(axes, name, column, range(len(learners)), marker, ms=3.5, label=experiment.text(name))
    axes.axvline(1, color="k", linewidth=0.6)
    axes.set(xscale="log", xlabel=f"mistakes over those of {OURS}", title="one pass over raw data")
    axes.set_xticks([0.7, 1, 2, 3, 5, 10], ["0.7", "1", "2", "3", "5", "10"])
    axes.set_xticks([], minor=True)
    axes.set_yticks(range(len(learners)), learners)
    axes.invert_yaxis()
    axes.legend(loc="lower right", fontsize=7)


def forgetting(experiment: Experiment, axes: Any) -> None:
    N, runs, t_max = experiment.size((200, 16, 400), (30, 2, 20))
    forgets = [0, 0.003, 0.01, 0.03, 0.1, 0.3, 1]
    for drift in (0.0, 0.001, 0.01):
        problem = pblab.Problem(N=N, bias=0.5, lambda2=0.287, drift=drift, inputs="gaussian")
        options: dict[str, Any] = {"parameters": {"forget": forgets}, "runs": runs, "theory": False}
        study = experiment.sweep(f"drift={drift:g}", OURS, [t_max / 2, t_max], problem=problem, **options)
        late = np.array([np.diff(study.curves(k).mistakes)[:, 0] for k in range(len(forgets))]) / (N * t_max / 2)
        mean = late.mean(1)
        error = late.std(1, ddof=1) / runs**0.5
        experiment.plot(axes, f"drift {drift:g}", forgets, mean, "o-", error=error, ms=4, label=f"δ = {drift:g}")
        cells = ", ".join(f"{share:.2%} at {forget:g}" for forget, share in zip(forgets, mean, strict=True))
        finding = f"with the drift {drift:g}, the late share of mistakes by forget is {cells}, ± {error.max():.2%}"
        experiment.report(finding, mean.min() < 0.8 * mean[0] if drift else None)
    axes.set_xscale("symlog", linthresh=0.003, linscale=0.6)
    axes.set_xticks(forgets, [f"{forget:g}" for forget in forgets])
    axes.set(xlabel="forget", ylabel="late share of mistakes", ylim=(0, None), title=f"{OURS}, drifting teacher")
    axes.legend()


def main() -> None:
    experiment = Experiment(__file__, __doc__, data="", positive="")
    figure, panels = experiment.figure(columns=2)
    figure.set_size_inches(10.5, 4.6)
    one_pass_over_each(experiment, panels[0])
    forgetting(experiment, panels[1])
    experiment.save(figure)


if __name__ == "__main__":
    main()
