"""Sample weights."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from streams import assert_same_model, stream

from pblab import Classifier

X, Y = stream(count=40, classes=3)


@settings(max_examples=25)
@given(
    rule=st.sampled_from(["pool+robust", "adatron+averaged"]),
    weights=st.lists(st.integers(0, 4), min_size=40, max_size=40).filter(lambda w: len(set(Y.repeat(w))) > 1),
    shuffle=st.booleans(),
    epochs=st.integers(1, 2),
)
def test_a_whole_weight_is_that_many_rows(rule, weights, shuffle, epochs):
    weighted, repeated = (Classifier(rule, eta=lambda t: 1 / (1 + t), shuffle=shuffle, epochs=epochs) for _ in range(2))
    rows = np.arange(40).repeat(weights)
    weighted.fit(X, Y, weights).partial_fit(X, Y, sample_weight=weights)
    repeated.fit(X[rows], Y[rows]).partial_fit(X[rows], Y[rows])
    np.testing.assert_array_equal(weighted.coef_, repeated.coef_)
    np.testing.assert_array_equal(weighted.predict_proba(X), repeated.predict_proba(X))
    assert (weighted.seen_, weighted.mistakes_) == (repeated.seen_, repeated.mistakes_)


def test_a_row_of_weight_0_may_hold_anything():
    spoiled = np.vstack([X, np.full(6, np.nan)]), [*Y, 77]
    weights = [1] * 40 + [0]
    own = Classifier().fit(*spoiled, weights).partial_fit(*spoiled, sample_weight=weights)
    assert_same_model(own.partial_fit(X, Y, sample_weight=0), Classifier().fit(X, Y).partial_fit(X, Y))
    with pytest.raises(ValueError, match="Every weight is zero"):
        own.fit(X, Y, 0)


def test_hebbs_rule_sums_any_weights():
    weights = np.random.default_rng(0).exponential(150, size=40)  # in all, more than a block
    own = Classifier("hebb", intercept=False).fit(X, Y == 0, weights)
    np.testing.assert_allclose(own.coef_[0], weights * np.where(Y == 0, 1, -1) @ X / 6)


def test_weights_of_classes_move_the_default():
    X, y = stream(count=2000, inputs=2)
    y[::3] = 1 - y[::3]
    shares = [Classifier().fit(X, y, np.where(y, weight, 1)).predict(X).mean() for weight in (0.3, 1, 3)]
    assert shares[0] + 0.1 < shares[1] < shares[2] - 0.1
