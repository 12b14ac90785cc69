"""Mistakes in one pass over raw data: pblab's rules beside river, Vowpal Wabbit and scikit-learn.

It takes one synthetic set and two that scikit-learn bundles. --data gives files or folders of your own in their place,
separated by commas, and --positive their labels +1. A file's rows are taken in their order. A peer that is not
installed is left out.

--streams gives files or folders whose rows change as they come. It then draws each one's share of mistakes in a moving
window, beside the peers and beside repeating the last label. The word `synthetic` gives a stream to try.
"""

import importlib.util
import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

import pblab
from pblab.experiments import Experiment

OURS = "pool+robust"
STEADY = "probit+standardised"
LAST_LABEL = "the last label"
WITH_PROBABILITIES = (OURS, "river", "Vowpal Wabbit")
RULES = [rule + remedy for remedy in ("", "+standardised") for rule in ("logistic+adagrad", "pa", "arow", "probit")]
# A tuned learner has its default and these six tries, and the best is chosen afterwards for each set.
PRIORS = (0.5, 1.5, 15, 50, 150, 500)
RATES = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0)

Rows = tuple[np.ndarray, np.ndarray]  # raw inputs, and labels ±1
Table = dict[str, dict[str, float]]  # by the data, then by the learner


def synthetic(count: int) -> Rows:
    """Uncentred inputs whose units span six decades, and a noisy teacher."""
    generator = np.random.default_rng(0)
    centred = generator.normal(size=(count, 40))
    labels = np.sign(centred @ generator.normal(size=40) + generator.normal(size=count))
    return (centred + 3 * generator.random(40)) * np.geomspace(1e-3, 1e3, 40), labels


def read(path: str | Path, positive: Any) -> Rows:
    data = pblab.Data.read(path, positive=positive, scale=False)
    return data.inputs, data.labels


def drifting(count: int) -> Rows:
    """As `synthetic`, with a teacher that turns slowly and is suddenly reversed halfway."""
    generator = np.random.default_rng(0)
    centred = generator.normal(size=(count, 8))
    angle = np.linspace(0, np.pi, count) + np.pi * (np.arange(count) > count / 2)
    fields = centred[:, 0] * np.cos(angle) + centred[:, 1] * np.sin(angle) + 0.1 * generator.normal(size=count)
    return (centred + 3) * np.geomspace(1e-3, 1e3, 8), np.sign(fields)


def files(experiment: Experiment, places: str) -> Iterator[tuple[str, Rows]]:
    positive = experiment.options.positive.split(",") if experiment.options.positive else None
    for place in map(Path, places.split(",")):
        found = sorted(place.glob("[!.]*")) if place.is_dir() else [place]
        if not found:
            raise ValueError(f"The folder {place} is empty. Give one with data files.")
        for file in found:
            yield file.name.removesuffix(".npz"), read(file, positive)


def data_sets(experiment: Experiment) -> Iterator[tuple[str, Rows]]:
    if experiment.options.data:
        yield from files(experiment, experiment.options.data)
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


def ours(rows: Rows) -> np.ndarray:
    """Its probability of +1 for each row just before it learns from that, as with the peers."""
    inputs, labels = rows
    model = pblab.Classifier(OURS).partial_fit(inputs[:1], labels[:1], classes=[-1, 1])
    answers = [0.5]
    for k in range(1, labels.size):
        answers.append(model.predict_proba(inputs[k : k + 1])[0, 1])
        model.partial_fit(inputs[k : k + 1], labels[k : k + 1])
    return np.array(answers)


def river(rows: Rows, rate: float | None = None, steady: bool = True) -> np.ndarray:
    from river import linear_model, optim, preprocessing

    options: dict[str, Any] = {}
    if rate and steady:
        options = {"optimizer": optim.AdaGrad(rate)}
    elif rate:  # a falling rate would follow no drift
        options = {"optimizer": optim.SGD(rate), "intercept_lr": rate}
    model = preprocessing.StandardScaler() | linear_model.LogisticRegression(**options)
    answers = []
    for x, y in zip(*rows, strict=True):
        features = dict(enumerate(x.tolist()))
        answers.append(model.predict_proba_one(features)[True])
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
        answers.append(expit(example.get_simplelabel_prediction()))
        model.finish_example(example)
    model.finish()
    return np.array(answers)


def scikit_learn(rows: Rows, rate: float | None = None) -> np.ndarray:
    from sklearn.linear_model import SGDClassifier

    inputs, labels = rows
    model = SGDClassifier(loss="log_loss", learning_rate="constant", eta0=rate / 3) if rate else SGDClassifier()
    answers = [0.5]
    scaled = standardised(inputs)
    for k in range(labels.size - 1):
        model.partial_fit(scaled[k : k + 1], labels[k : k + 1], classes=[-1, 1])
        answers.append(expit(model.coef_[0] @ scaled[k + 1] + model.intercept_[0]))
    return np.array(answers)


PEERS: dict[str, tuple[str, Callable[..., np.ndarray]]] = {
    "river": ("river", river),
    "Vowpal Wabbit": ("vowpalwabbit", vowpal_wabbit),
    "scikit-learn": ("sklearn", scikit_learn),
}


def wrong(answers: np.ndarray, rows: Rows) -> np.ndarray:
    return np.asarray((answers > 0.5) != (rows[1] > 0))


def log_loss(answers: np.ndarray, rows: Rows) -> float:
    return float(-np.log(np.maximum(np.where(rows[1] > 0, answers, 1 - answers), 1e-15)).mean())


def shares_of_mistakes(experiment: Experiment, name: str, rows: Rows) -> dict[str, float]:
    data = pblab.Data(*rows, scale=False, intercept=True, order="given")
    one_pass = partial(experiment.sweep, times=[data.epoch], problem=data, start=pblab.Start(Q=0), theory=False)
    default = pblab.load_rule(OURS, **pblab.load_rule("pool").suited_to(rows[0].shape[1]))  # as the classifier has it
    shares = {row["rule"]: row["E_online"] for row in one_pass(name, [*RULES, default], folders="rules").rows}
    others = one_pass(f"{name} tuned", default, parameters={"prior": PRIORS}).rows
    shares[f"{OURS}, tuned"] = min(shares[OURS], *(row["E_online"] for row in others))
    for peer, (module, answers) in PEERS.items():
        if importlib.util.find_spec(module):
            tries = [float(wrong(answers(rows, rate), rows).mean()) for rate in (None, *RATES)]
            shares[peer] = tries[0]
            shares[f"{peer}, tuned"] = min(tries)
    return shares


def report_table(experiment: Experiment, what: str, table: Table, style: str) -> dict[str, float]:
    """Returns each learner's geometric mean."""
    experiment.report(f"{what} on {', '.join(table)}, and its geometric mean:")
    means = {}
    for learner in next(iter(table.values())):
        values = [row[learner] for row in table.values()]
        means[learner] = float(np.prod(values) ** (1 / len(values)))
        experiment.report(f"{learner:30}{''.join(f'{value:8{style}}' for value in values)}  |{means[learner]:8{style}}")
    return means


def report_mistakes(experiment: Experiment, table: Table) -> None:
    means = report_table(experiment, "the share of mistakes", table, ".2%")
    rivals = [learner for learner in means if learner.removesuffix(", tuned") in (*PEERS, LAST_LABEL)]
    for name, row in table.items():
        if ahead := [f"{rival} ({row[rival]:.1%})" for rival in rivals if row[rival] < row[OURS]]:
            experiment.report(f"on {name} {OURS} ({row[OURS]:.1%}) loses to {'; '.join(ahead)}")
    if untuned := [rival for rival in rivals if rival in PEERS]:
        is_ahead = all(means[OURS] < means[peer] for peer in untuned)
        experiment.report(f"by the geometric mean {OURS} is ahead of the defaults of {', '.join(untuned)}", is_ahead)


def one_pass_over_each(experiment: Experiment, axes: Any) -> None:
    table = {}
    for name, rows in data_sets(experiment):
        table[name] = shares_of_mistakes(experiment, name, rows)
        if np.count_nonzero(np.diff(rows[1])) == 1:
            experiment.report(f"{name} is sorted by its labels, which makes it no test of a learner. Shuffle it")
    report_mistakes(experiment, table)

    learners = list(next(iter(table.values())))
    shares = np.array([[row[learner] for row in table.values()] for learner in learners])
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
    for drift, colour in ((0.0, "C0"), (0.001, "C1"), (0.01, "C2")):
        problem = pblab.Problem(N=N, bias=0.5, lambda2=0.287, drift=drift, inputs="gaussian")
        options: dict[str, Any] = {"problem": problem, "average": (t_max / 2, t_max), "runs": runs, "theory": False}
        study = experiment.sweep(f"drift={drift:g}", [STEADY, OURS], [t_max], parameters={"forget": forgets}, **options)
        *mean, pooled = (row["E_online"] for row in study.rows)
        error = np.array([row["E_online_sem"] for row in study.rows])
        experiment.plot(
            axes, f"drift {drift:g}", forgets, mean, "o-", error=error[:-1], ms=4, color=colour, label=f"δ = {drift:g}"
        )
        experiment.plot(axes, f"drift {drift:g} pool", [0, 1], [pooled, pooled], "--", color=colour, linewidth=1)
        shares = ", ".join(f"{share:.2%} at {forget:g}" for forget, share in zip(forgets, mean, strict=True))
        experiment.report(
            f"with the drift {drift:g}, the late share of mistakes by forget is {shares}, and that of {OURS} "
            f"{pooled:.2%}, ± {error.max():.2%}",
            max(min(mean), pooled) < 0.8 * mean[0] if drift else None,
        )
    axes.set_xscale("symlog", linthresh=0.003, linscale=0.6)
    axes.set_xticks(forgets, [f"{forget:g}" for forget in forgets])
    axes.set(xlabel="forget", ylabel="late share of mistakes", ylim=(0, None), title=f"{STEADY}; dashed: {OURS}")
    axes.legend()


def along_a_stream(experiment: Experiment, name: str, rows: Rows, axes: Any) -> dict[str, np.ndarray]:
    """Draws the mistakes in a moving window, and returns each learner's answers."""
    labels = rows[1]
    answers = {OURS: ours(rows)}
    answers |= {peer: learn(rows) for peer, (module, learn) in PEERS.items() if importlib.util.find_spec(module)}
    answers[LAST_LABEL] = np.append(0.5, labels[:-1] > 0)
    window = max(labels.size // 20, 1)
    ends = np.unique(np.linspace(window, labels.size, 200).astype(int))
    for learner, style in ((OURS, "C0-"), ("river", "C1-"), ("Vowpal Wabbit", "C2-"), (LAST_LABEL, "k:")):
        if learner in answers:
            so_far = np.append(0, wrong(answers[learner], rows).cumsum())
            recent = (so_far[ends] - so_far[ends - window]) / window
            experiment.plot(axes, f"{name} {learner}", ends, recent, style, linewidth=1.1, label=learner)
    axes.set(xlabel="rows", ylabel=f"share of mistakes in the last {window:,}", ylim=(0, None))
    axes.set_title(experiment.text(name))
    axes.locator_params("x", nbins=5)
    if "river" in answers:
        tries = [answers["river"], *(river(rows, rate, steady=False) for rate in RATES)]
        answers["river, tuned"] = min(tries, key=lambda each: wrong(each, rows).sum())
    return answers


def streams(experiment: Experiment) -> None:
    places = experiment.options.streams
    given = dict(
        [(places, drifting(experiment.size(10_000, 100)))] if places == "synthetic" else files(experiment, places)
    )
    columns = min(len(given), 4)
    figure, panels = experiment.figure(columns, rows=math.ceil(len(given) / columns))
    panels = np.ravel(panels)
    mistakes: Table = {}
    losses: Table = {}
    for axes, (name, rows) in zip(panels, given.items(), strict=False):
        answers = along_a_stream(experiment, name, rows, axes)
        mistakes[name] = {learner: float(wrong(each, rows).mean()) for learner, each in answers.items()}
        losses[name] = {
            learner: log_loss(answers[learner], rows) for learner in WITH_PROBABILITIES if learner in answers
        }
    report_mistakes(experiment, mistakes)
    report_table(experiment, "the log loss", losses, ".3f")
    for axes in panels[len(given) :]:
        axes.remove()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    experiment.save(figure)


def main() -> None:
    experiment = Experiment(__file__, __doc__, data="", streams="", positive="")
    if experiment.options.streams and experiment.options.data:
        raise ValueError("Give --data or --streams, but not both.")
    if experiment.options.streams:
        streams(experiment)
        return
    figure, panels = experiment.figure(columns=2)
    figure.set_size_inches(10.5, 4.6)
    one_pass_over_each(experiment, panels[0])
    forgetting(experiment, panels[1])
    experiment.save(figure)


if __name__ == "__main__":
    main()
