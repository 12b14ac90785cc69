import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from streams import stream

from pblab import Classifier


@settings(max_examples=30)
@given(
    rule=st.sampled_from(["pool+robust", "hebb", "adatron+averaged"]),
    classes=st.sampled_from([2, 3]),
    rows=st.integers(1, 150),
    scale=st.sampled_from([0, 1e-200, 1, 1e200]),
)
def test_they_sum_to_1_and_agree_with_predict(rule, classes, rows, scale):
    X, y = stream(classes=classes)
    own = Classifier(rule, intercept=False).partial_fit(X[:rows], y[:rows], classes=range(classes))
    found = own.predict_proba(scale * X)
    assert found.shape == (150, classes) and (found > 0).all()
    np.testing.assert_allclose(found.sum(1), 1)
    np.testing.assert_array_equal(found.argmax(1), own.predict(scale * X))


def noisy(count, classes, sharpness, seed=0):
    """Rows, labels that are drawn from a softmax, and its probabilities."""
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(count, 4))
    logits = sharpness * X[:, :classes]
    return X, (logits + generator.gumbel(size=logits.shape)).argmax(1), softmax(logits, axis=1)


def excess_loss(found, true):
    return (true * np.log(true / found)).sum(1).mean()


@pytest.mark.parametrize("sharpness", [0.5, 4])
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(("rule", "eta"), [("probit+robust", 1), ("hebb", 1e-6), ("hebb", 1e6)])
def test_they_find_the_true_ones_at_any_length_of_the_student(rule, eta, classes, sharpness):
    X, y, true = noisy(20_000, classes, sharpness)
    own = Classifier(rule, eta=eta, intercept=False).fit(X, y)
    excess = excess_loss(own.predict_proba(X), true)
    assert excess < 0.005
    for planted in (0.5, 2):  # times β
        assert excess_loss(own.predict_proba(planted * X), true) > 0.01


@pytest.mark.parametrize("scale", [1, 1e-6])
def test_they_are_those_of_the_weighted_rows(scale):
    """Every fourth label is noise, and has hardly any weight."""
    X, y, true = noisy(20_000, 2, 4)
    y[::4] = np.arange(5000) % 2
    weights = scale * np.where(np.arange(20_000) % 4, 1, 1e-4)
    assert excess_loss(Classifier("hebb").fit(X, y, weights).predict_proba(X), true) < 0.005
    assert excess_loss(Classifier("hebb").fit(X, y).predict_proba(X), true) > 0.02


def test_they_follow_a_change_of_the_noise_and_recover_from_pure_noise():
    own = Classifier("hebb")
    for seed, sharpness in enumerate((4, 0, 4)):
        X, y, true = noisy(20_000, 2, sharpness, seed)
        assert excess_loss(own.partial_fit(X, y, classes=[0, 1]).predict_proba(X), true) < 0.005


def test_more_epochs_do_not_make_it_sure_of_noise():
    generator = np.random.default_rng(0)
    X = generator.normal(size=(1200, 300))
    y = generator.integers(2, size=1200)
    own = Classifier(epochs=10).fit(X[:200], y[:200])
    assert own.score(X[:200], y[:200]) > 0.95
    assert excess_loss(own.predict_proba(X[200:]), np.full((1000, 2), 0.5)) < 0.05
