"""A call that fails leaves the classifier as it was."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.exceptions import NotFittedError
from streams import assert_same_model, stream

from pblab import Classifier
from pblab._classifier.compiled_units import CompiledUnits

X, Y = stream(count=9000, classes=3)


def changed(array, place, value):
    copy = array.astype(np.result_type(array, value))
    copy[place] = value
    return copy


BAD_BATCHES = {
    "NaN in row 8999, column 2": (changed(X, (-1, 2), np.nan), Y),
    "infinity in row 5000, column 0": (scipy.sparse.csr_array(changed(X, (5000, 0), -np.inf)), Y),
    "5 features": (X[:, 1:], Y),
    "label 3": (X, changed(Y, -1, 3)),
    "label nan": (X, changed(Y, -1, np.nan)),
    "8,999 labels": (X, Y[1:]),
    r"masked in row \d+, column \d": (np.ma.masked_greater(X, 3), Y),
    "has dicts": ([dict(enumerate(X[0]))], Y[:1]),
    "'n/a' in row 1, column 2": ([[0] * 6, [0, 0, "n/a", 0, 0, 0]], Y[:2]),
    "None in row 0, column 5": ([[0, 0, 0, 0, 0, None]], Y[:1]),
    "masked labels": (X, np.ma.masked_equal(Y, 2)),
    "sample_weight is -1 in row 3": (X, Y, None, changed(np.ones(9000), 3, -1)),
    "sample_weight is nan in row 3": (X, Y, None, changed(np.ones(9000), 3, np.nan)),
    "from 0 to 10,000": (X, Y, None, 1e9),
    "sample_weight has the shape": (X, Y, None, np.ones(5)),
    "0 rows, but y has 1": (X[:0], Y[:1]),
}


@pytest.mark.parametrize("cause", BAD_BATCHES)
def test_a_bad_batch(cause):
    own, spared = (Classifier().fit(X[:50], Y[:50]) for _ in range(2))
    with pytest.raises(ValueError, match=cause):
        own.partial_fit(*BAD_BATCHES[cause])
    assert_same_model(own, spared)
    assert_same_model(own.partial_fit(X[:50], Y[:50]), spared.partial_fit(X[:50], Y[:50]))


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (np.nan, "NaN in row 0, column 'x2'"),
        (pd.Timestamp("2020"), "dates or times in column 'x2'"),
        ("a", "column 'x2'"),
    ],
)
def test_a_column_is_named(cells, cause):
    frame = pd.DataFrame(X[:50]).add_prefix("x")
    own = Classifier().fit(frame, Y[:50])
    for call in (own.predict, own.predict_proba, lambda X: own.partial_fit(X, Y[:50]), lambda X: own.fit(X, Y[:50])):
        with pytest.raises(ValueError, match=cause):
            call(frame.assign(x2=cells))


@pytest.mark.parametrize("labels", [X[:50, 0], X[:50, 0].astype(object), Y[:50].astype(object)])
def test_labels_that_scikit_learn_refuses(labels):
    with pytest.raises(ValueError, match="Unknown label type"):
        Classifier().fit(X[:50], labels)
    with pytest.raises(ValueError, match="Unknown label type"):
        Classifier().partial_fit(X[:50], labels, classes=labels)


@pytest.mark.parametrize("rule", ["pool+robust", "hebb"])
def test_a_huge_cell_is_named(rule):
    with pytest.raises(ValueError, match=r"1.7e\+308 in row 1, column 2, which is too large"):
        Classifier(rule, shuffle=False).fit(changed(X, (1, 2), 1.7e308), Y)
    with pytest.raises(ValueError, match="in row 1, column 2, which is too large"):
        Classifier(rule).fit(X / 100 if "+" in rule else X, Y).predict(changed(X, (1, 2), 1.7e308))


def test_a_rule_that_diverges():
    own, spared = (Classifier(lambda J, u, T: 1 - u * T, eta=30).fit(X[:30], Y[:30]) for _ in range(2))
    with pytest.raises(ValueError, match="diverges"):
        own.partial_fit(X, Y)
    assert_same_model(own, spared)


def test_a_failed_fit_keeps_the_earlier_one():
    bad = changed(X, -1, np.nan)[:, :2]
    fresh = Classifier()
    with pytest.raises(ValueError, match="NaN"):
        fresh.partial_fit(bad, Y, classes=[0, 1, 2])
    with pytest.raises(NotFittedError):
        fresh.predict(X)
    own = Classifier().fit(X, Y)
    with pytest.raises(ValueError, match="NaN"):
        own.fit(bad, Y)
    assert_same_model(own, Classifier().fit(X, Y))


def test_ctrl_c_keeps_the_rows_that_were_seen(monkeypatch):
    own = Classifier().partial_fit(X[:5], Y[:5], classes=[0, 1, 2])
    learn = CompiledUnits.learn

    def interrupted(*arguments):
        learn(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(CompiledUnits, "learn", interrupted)
        own.partial_fit(X[5:], Y[5:])
    assert 5 < own.seen_ < len(Y)
    assert_same_model(own.partial_fit(X[own.seen_ :], Y[own.seen_ :]), Classifier(shuffle=False).fit(X, Y))


def test_too_many_weights_are_refused_at_once():
    with pytest.raises(ValueError, match="more than 33,554,432 weights"):
        Classifier().fit(scipy.sparse.csr_array((3, 2**24)), [0, 1, 2])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"eta": 0}, "eta"),
        ({"epochs": 0}, "epochs"),
        ({"shuffle": "no"}, "shuffle"),
        ({"parameters": [1]}, "parameters"),
        ({"parameters": {"priors": 1}}, "priors"),
        ({"weight_decay": -1}, "weight_decay"),
    ],
)
def test_a_bad_argument(options, cause):
    with pytest.raises(ValueError, match=cause):
        Classifier(**options).fit(X, Y)
