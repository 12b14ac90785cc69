"""Threads that share a classifier find it between two batches."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from streams import assert_same_model, copy_by_pickle, stream

from pblab import Classifier

X, Y = stream(count=9000, inputs=20)
BATCHES = 12


def test_learning_refusing_answering_and_storing_at_once():
    alone = Classifier()
    stages = [copy_by_pickle(alone.partial_fit(X, Y, classes=[0, 1])) for _ in range(2 * BATCHES + 1)]
    answers = {stage.predict_proba(X).tobytes() for stage in stages}
    shared = copy_by_pickle(stages[0])
    bad = np.vstack([X[1:], np.full(20, np.nan)])

    def refused():
        with contextlib.suppress(ValueError):
            shared.partial_fit(bad, Y)

    def answered():
        assert shared.predict_proba(X).tobytes() in answers

    def stored():
        own = copy_by_pickle(shared)
        assert_same_model(own, stages[own.seen_ // len(Y) - 1])

    calls = [lambda: shared.partial_fit(X, Y), refused, answered, lambda: shared.partial_fit(X, Y), stored] * BATCHES
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda call: call(), calls))
    assert_same_model(shared, alone)


def test_answers_at_once_are_those_of_one_thread():
    generator = np.random.default_rng(0)
    parts = generator.normal(size=(4, 3000, 200))
    model = Classifier("perceptron").fit(parts[0], parts[0, :, 0] > 0)
    alone = [model.decision_function(part) for part in parts]
    with ThreadPoolExecutor(len(parts)) as pool:
        for _ in range(20):
            np.testing.assert_array_equal(list(pool.map(model.decision_function, parts)), alone)
