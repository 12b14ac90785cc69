"""What the default has to bear: drift, wild cells, rare inputs and bad beginnings."""

import numpy as np
import pytest

from pblab import Classifier

X = np.random.default_rng(0).normal(size=(25_000, 5))
Y = X.sum(1) > 0


def error_after(inputs, labels, tested=X, truth=Y):
    own = Classifier().partial_fit(inputs, labels, classes=[False, True])
    return 1 - own.score(tested[-5000:], truth[-5000:])


@pytest.mark.parametrize(("row", "value"), [(0, 1e3), (1, -1e3), (5, 1e9), (5000, -100), (5000, 3e38), (9900, 1e9)])
def test_one_wild_cell(row, value):
    spoiled = X[:10_000].copy()
    spoiled[row, 0] = value
    assert error_after(spoiled, Y[:10_000]) < 0.015


def test_one_class_first():
    order = np.append(np.flatnonzero(~Y)[:1000], np.arange(10_000, 20_000))
    assert error_after(X[order], Y[order]) < 0.015


@pytest.mark.parametrize("origin", [0, 7])
def test_a_column_that_wakes_late(origin):
    inputs = X.copy()
    inputs[:10_000, 0] = 0
    labels = inputs.sum(1) > 0
    inputs[:, 0] += origin
    assert error_after(inputs[:15_000], labels[:15_000], inputs, labels) < 0.015


def test_a_rare_input_does_not_decide():
    rare = np.zeros((25_000, 20))
    rare[np.arange(40) * 450 + 100, np.arange(40) % 20] = 1
    rare[np.arange(20_000, 25_000), np.arange(5000) % 20] = 1
    inputs = np.hstack([X, rare])
    assert error_after(inputs[:20_000], Y[:20_000], inputs) < 0.15


def test_it_follows_a_new_teacher_and_costs_little_without_one():
    changed = np.append(~Y[:10_000], Y[10_000:10_300])
    assert error_after(X[:10_300], changed) < 0.1
    default, steady = (Classifier(rule, shuffle=False).fit(X, Y) for rule in ("pool+robust", "probit+robust"))
    assert default.mistakes_ < 1.2 * steady.mistakes_
