"""pblab.Classifier beside scikit-learn, river and Vowpal Wabbit: the test error and the time of one pass.

It takes scikit-learn's digits. --idx gives a folder with the four files of MNIST or Fashion-MNIST in their place.
Nothing is tuned, and a peer that is not installed is left out.
"""

import gzip
import importlib.util
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

import pblab
from pblab.experiments import Experiment

BATCH = 4000


class Learner(NamedTuple):
    """Its rows are converted before either is called, so that the conversion is not timed."""

    learn: Callable[[], object]  # one pass
    predict: Callable[[np.ndarray], Any]


def batches(X: np.ndarray, y: np.ndarray, size: int) -> list[tuple[np.ndarray, np.ndarray]]:
    return [(X[k : k + size], y[k : k + size]) for k in range(0, y.size, size)]


def ours(X: np.ndarray, y: np.ndarray, size: int, folder: Path) -> Learner:
    """Every learner here predicts a single row before it learns from it."""
    first, *others = batches(X, y, size)
    classes = np.unique(y)
    model = pblab.Classifier()
    pblab.Classifier().partial_fit(*first, classes=classes)  # compiles

    def learn() -> None:
        model.partial_fit(*first, classes=classes)
        for rows, labels in others:
            if size == 1:
                model.predict(rows)
            model.partial_fit(rows, labels)

    return Learner(learn, model.predict)


def scikit_learn(X: np.ndarray, y: np.ndarray, size: int, folder: Path) -> Learner:
    from sklearn.linear_model import SGDClassifier
    from sklearn.preprocessing import StandardScaler

    first, *others = batches(X, y, size)
    classes = np.unique(y)
    scaler = StandardScaler()
    model = SGDClassifier(shuffle=False)

    def learn() -> None:
        model.partial_fit(scaler.partial_fit(first[0]).transform(first[0]), first[1], classes=classes)
        for rows, labels in others:
            scaled = scaler.partial_fit(rows).transform(rows)
            if size == 1:
                model.predict(scaled)
            model.partial_fit(scaled, labels)

    return Learner(learn, lambda rows: model.predict(scaler.transform(rows)))


def river(X: np.ndarray, y: np.ndarray, size: int, folder: Path) -> Learner:
    """In batches it takes one step for each, which is quick and learns far less."""
    import pandas as pd
    from river import linear_model, multiclass, preprocessing

    linear: Any = linear_model.LogisticRegression()
    model = preprocessing.StandardScaler() | (multiclass.OneVsRestClassifier(linear) if y.max() > 1 else linear)
    frames = [(pd.DataFrame(rows), pd.Series(labels)) for rows, labels in batches(X, y, size)] if size > 1 else []

    def learn_one_by_one() -> None:
        for row, label in zip(X, y.tolist(), strict=True):
            features = dict(enumerate(row.tolist()))  # a list of them all would fill the memory
            model.predict_one(features)
            model.learn_one(features, label)

    def predict(rows: np.ndarray) -> list[int]:
        return [model.predict_one(dict(enumerate(row.tolist()))) for row in rows]

    return Learner((lambda: [model.learn_many(*frame) for frame in frames]) if frames else learn_one_by_one, predict)


def vowpal_wabbit(X: np.ndarray, y: np.ndarray, size: int, folder: Path) -> Learner:
    """Its batch is its own binary cache of all the rows. A single row is a line of text."""
    from vowpalwabbit import Workspace

    def features(row: np.ndarray) -> str:
        return "| " + " ".join(f"{k}:{value:.6g}" for k, value in enumerate(row.tolist()) if value)

    many = y.max() > 1
    flags = ["--quiet", "--loss_function=logistic", f"--oaa={y.max() + 1}" if many else "--binary"]
    lines = [f"{label + 1 if many else 2 * label - 1} {features(row)}" for row, label in zip(X, y, strict=True)]
    models = [Workspace(arg_list=flags)]

    def predict(rows: np.ndarray) -> np.ndarray:
        answers = np.array([models[-1].predict(features(row)) for row in rows])
        return answers - 1 if many else answers > 0

    if size == 1:
        return Learner(lambda: [models[0].learn(line) for line in lines], predict)  # it predicts as it learns
    file = Path(tempfile.mkdtemp(dir=folder)) / "rows.vw"
    file.write_text("\n".join(lines))
    from_file = [*flags, "--data", str(file), "--cache"]
    Workspace(arg_list=from_file).finish()
    return Learner(lambda: models.append(Workspace(arg_list=from_file)), predict)


def installed() -> dict[str, Callable[..., Learner]]:
    learners = {
        "pblab": ("sklearn", ours),
        "scikit-learn": ("sklearn", scikit_learn),
        "river": ("river", river),
        "Vowpal Wabbit": ("vowpalwabbit", vowpal_wabbit),
    }
    return {name: make for name, (module, make) in learners.items() if importlib.util.find_spec(module)}


def seconds_to_learn(learner: Learner) -> float:
    began = time.perf_counter()
    learner.learn()
    return time.perf_counter() - began


def costs(rows: int, single_rows: int, repeats: int) -> Iterator[tuple[str, dict[str, float]]]:
    """For the benchmark: each learner's µs a row, on uncentred normal inputs."""
    generator = np.random.default_rng(0)
    for classes, inputs in ((2, 10), (2, 100), (2, 784), (10, 784)):
        X = 0.6 + 0.8 * generator.standard_normal((rows, inputs))
        y = ((X - 0.6) @ generator.standard_normal((inputs, classes))).argmax(1)
        for mode, size, count in (("batches", BATCH, rows), ("row by row", 1, single_rows)):
            found = {}
            for name, make in installed().items():
                with tempfile.TemporaryDirectory() as folder:
                    learner = make(X[:count], y[:count], size, Path(folder))
                    found[name] = min(seconds_to_learn(learner) for _ in range(repeats)) / count * 1e6
            yield f"{inputs} inputs, {classes} classes, {mode}", found


def read_idx(folder: Path, part: str) -> tuple[np.ndarray, np.ndarray]:
    def content(kind: str, header: int) -> np.ndarray:
        return np.frombuffer(
            gzip.decompress((folder / f"{part}-{kind}-ubyte.gz").read_bytes()), np.uint8, offset=header
        )

    labels = content("labels-idx1", 8).astype(int)
    return content("images-idx3", 16).reshape(labels.size, -1).astype(float), labels


def main() -> None:
    experiment = Experiment(__file__, __doc__, idx="")
    pblab.Classifier()  # without scikit-learn, this names the extra
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    if experiment.options.idx:
        (X, y), (test_X, test_y) = (read_idx(Path(experiment.options.idx), part) for part in ("train", "t10k"))
    else:
        X, test_X, y, test_y = train_test_split(*load_digits(return_X_y=True), random_state=0)
    lengths = np.geomspace(100, experiment.size(y.size, 200), 6).round().astype(int)

    figure, axes = experiment.figure()
    errors = {}
    with threadpool_limits(1), tempfile.TemporaryDirectory() as folder:
        for name, make in installed().items():
            curve = []
            for length in lengths:
                learner = make(X[:length], y[:length], 1 if name == "river" else BATCH, Path(folder))
                took = seconds_to_learn(learner)
                curve.append(np.mean(learner.predict(test_X) != test_y))
            errors[name] = curve[-1]
            experiment.report(f"{name}: a test error of {curve[-1]:.1%} after {lengths[-1]:,} rows in {took:.3g} s")
            experiment.plot(axes, name, lengths, curve, "o-", ms=3, label=name)
    experiment.report(f"the lowest error is that of {min(errors, key=lambda name: errors[name])}")
    axes.set(xscale="log", xlabel="rows learned", ylabel="test error", ylim=(0, None), title="one pass, untuned")
    axes.legend()
    experiment.save(figure)


if __name__ == "__main__":
    main()
