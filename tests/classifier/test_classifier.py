"""What the classifier learns, and that it keeps scikit-learn's conventions."""

import copy
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from streams import assert_same_model, copy_by_pickle, stream
from support import REMEDIES, SHIPPED, through_numpy

import pblab
from pblab import Classifier

FROM_ONE = ("adatron", "margin", "network")
WITHOUT_TEACHER = [name for name in SHIPPED if name != "optimal"]


@pytest.mark.short
def test_scikit_learns_checks():
    with warnings.catch_warnings(action="ignore"):
        results = check_estimator(Classifier())
    assert sum(result["status"] == "passed" for result in results) > 50


def simulated(rule, X, y, *, Q=0, epochs=1, order="given", **options):
    data = pblab.Data(X, y, scale=False, intercept=True, order=order)
    return pblab.simulate(rule, data, [epochs * data.epoch], start=pblab.Start(Q=Q), theory=False, **options)


@pytest.mark.parametrize(
    "rule", ["pool+robust", "probit+standardised+averaged", *WITHOUT_TEACHER, *(f"pa+{r}" for r in REMEDIES)]
)
def test_two_classes_equal_a_simulation(rule):
    X, y = stream()
    options = {"eta": lambda t: 0.5 / (1 + t / 10), "weight_decay": 0.01}
    own = Classifier(rule, random_state=3, **options).partial_fit(X, y, classes=[0, 1])
    suited = pblab.load_rule(rule, full=True) if rule.startswith("pool") else rule
    curves = simulated(suited, X, y, Q=int(rule in FROM_ONE), seed=3, **options)
    np.testing.assert_allclose([*own.coef_[0], *own.intercept_], curves.measured[0], rtol=1e-10)
    assert (own.mistakes_, own.seen_) == (curves.mistakes[0, -1], len(y))
    assert own.coef_.any()


def test_fit_takes_each_row_once_in_an_epoch():
    X, y = stream()
    shuffled, plain = (Classifier("hebb", epochs=3, shuffle=shuffle).fit(X, y) for shuffle in (True, False))
    np.testing.assert_allclose(shuffled.coef_, plain.coef_)
    assert shuffled.seen_ == plain.seen_ == 3 * len(y)


@settings(max_examples=10)
@given(order=st.permutations(range(150)), exponents=st.lists(st.integers(-30, 30), min_size=6, max_size=6))
def test_fit_depends_on_the_seed_but_not_on_the_order_or_the_units(order, exponents):
    X, y = stream(classes=3)
    units = 2.0 ** np.array(exponents)
    own = Classifier(epochs=2).fit(X, y)
    np.testing.assert_allclose(Classifier(epochs=2).fit(X[order] * units, y[order]).coef_ * units, own.coef_)
    assert not np.allclose(Classifier(epochs=2, random_state=1).fit(X, y).coef_, own.coef_)


@pytest.mark.parametrize("rule", ["pool+robust", "logistic+standardised+averaged", "bayes+centred", "perceptron"])
def test_many_classes_are_each_learned_against_the_rest(rule):
    X, y = stream(classes=4)
    whole = Classifier(rule, shuffle=False).fit(X, y)
    alone = [Classifier(rule, shuffle=False).fit(X, y == k).coef_[0] for k in range(4)]
    np.testing.assert_allclose(whole.coef_, alone, rtol=1e-12)
    np.testing.assert_allclose(whole.decision_function(X), X @ whole.coef_.T + whole.intercept_, atol=1e-9)

    by_row = Classifier(rule).partial_fit(X[:1], y[:1], classes=range(4))
    wrong = int(y[0] != 0)
    for row, label in zip(X[1:], y[1:], strict=True):
        wrong += by_row.predict([row])[0] != label
        by_row.partial_fit([row], [label])
    assert whole.mistakes_ == by_row.mistakes_ == wrong


FORMS = (np.asarray, np.asfortranarray, scipy.sparse.csr_matrix, scipy.sparse.coo_array, np.float32, np.ndarray.tolist)


@settings(max_examples=25)
@given(
    rule=st.sampled_from(["pool+robust", "adatron+averaged"]),
    classes=st.sampled_from([2, 3]),
    cuts=st.sets(st.integers(1, 149), max_size=6),
    stored_after=st.integers(0, 6),
    form=st.sampled_from(FORMS),
)
def test_any_cutting_gives_the_same_model(rule, classes, cuts, stored_after, form):
    X, y = stream(classes=classes)
    cut = Classifier(rule)
    for k, rows in enumerate(np.split(np.arange(len(y)), sorted(cuts))):
        cut.partial_fit(form(X[rows]), y[rows], classes=range(classes))
        if k == min(stored_after, len(cuts)):
            cut = copy_by_pickle(cut)
    assert_same_model(cut, Classifier(rule, shuffle=False).fit(X, y))


def test_a_batch_of_many_blocks():
    X, y = stream(count=9000, classes=3)
    options = {"eta": lambda t: 1 / (1 + t), "shuffle": False}
    cut = Classifier("logistic", **options).partial_fit(X[:10], y[:10], classes=[0, 1, 2]).partial_fit(X[10:], y[10:])
    assert_same_model(cut, Classifier("logistic", **options).fit(scipy.sparse.csr_array(X), y))
    assert cut.predict(X).shape == y.shape


@pytest.mark.parametrize("classes", [2, 3])
def test_a_rule_that_does_not_compile(classes):
    X, y = stream(classes=classes)
    with pytest.warns(RuntimeWarning, match="torch engine"):
        slow = Classifier(pblab.remedies.Standardised(through_numpy)).fit(X, y)
    fast = Classifier(pblab.remedies.Standardised(lambda J, u, T: torch.sigmoid(-3 * u * T))).fit(X, y)
    np.testing.assert_allclose(slow.decision_function(X), fast.decision_function(X), atol=1e-9)
    np.testing.assert_allclose(slow.predict_proba(X), fast.predict_proba(X), atol=1e-6)
    assert slow.mistakes_ == fast.mistakes_


def test_a_rule_that_needs_a_teacher_is_refused():
    with pytest.raises(ValueError, match="no teacher"):
        Classifier("optimal").fit(*stream())


def test_a_rule_that_never_steps_is_reported():
    with pytest.warns(RuntimeWarning, match="may learn nothing"):
        Classifier(lambda J, u, T: 0 * u).fit(*stream())


def test_a_field_of_0_answers_the_second_class():
    own = Classifier("hebb", intercept=False).fit([[1.0, 0], [-1, 0]], ["no", "yes"])
    assert own.predict([[0, 1.0]]).tolist() == ["yes"] and own.intercept_.tolist() == [0]


@pytest.mark.parametrize(
    "names", [["b", "a", "c"], [7, -1, 3], [2.0, 1.0, 9.0], [True, False], np.arange(3).astype("M8[D]")]
)
def test_labels_of_any_type(names):
    X, y = stream(classes=len(names))
    labels = np.array(names)[y]
    expected = np.array(names)[Classifier().fit(X, y).predict(X)]
    np.testing.assert_array_equal(Classifier().fit(X, labels).predict(X), expected)


def test_feature_names():
    X, y = stream()
    frame = pd.DataFrame(X).add_prefix("x")
    own = Classifier().fit(frame, pd.Series(y).astype("category"))
    assert list(own.feature_names_in_) == list(frame)
    with pytest.raises(ValueError, match="feature names should match"):
        own.partial_fit(frame[frame.columns[::-1]], y)


@pytest.mark.parametrize("dtypes", [{}, {"x0": int, "x1": bool}, {"x0": "Float64"}, {"x0": np.float32}])
def test_a_later_frame_is_learned_as_its_numbers(dtypes):
    X, y = stream()
    frame = pd.DataFrame(X).add_prefix("x").astype(dtypes)
    numbers = frame.to_numpy(float)
    named, plain = (Classifier().fit(rows[:50], y[:50]).partial_fit(rows[50:], y[50:]) for rows in (frame, numbers))
    np.testing.assert_array_equal(named.decision_function(frame), plain.decision_function(numbers))


@pytest.mark.slow
def test_a_grid_search_in_a_pipeline_on_processes():
    X, y = stream(classes=3)
    grid = {"classifier__eta": [0.3, 1], "classifier__parameters__prior": [0.01, 5]}
    pipeline = make_pipeline(StandardScaler(), Classifier())
    here, apart = (GridSearchCV(pipeline, grid, cv=2, n_jobs=jobs).fit(X, y) for jobs in (1, 2))
    scores = here.cv_results_["mean_test_score"]
    np.testing.assert_array_equal(apart.cv_results_["mean_test_score"], scores)
    assert len(set(scores)) > 1 and clone(here.best_estimator_)[-1].parameters.keys() == {"prior"}


def test_arguments_may_change_between_batches():
    X, y = stream()
    own = Classifier("hebb").fit(X, y)
    before = own.coef_
    np.testing.assert_allclose(own.set_params(eta=2.0).partial_fit(X, y).coef_, 3 * before)
    with pytest.raises(ValueError, match="rule or intercept has changed"):
        own.set_params(rule="pa").partial_fit(X, y)

    plain, forgetful = (Classifier("probit+standardised").fit(X, y) for _ in range(2))
    forgetful.set_params(parameters__forget=1.0).partial_fit(X[:1], y[:1])
    np.testing.assert_allclose(forgetful.coef_, plain.partial_fit(X[:1], y[:1]).coef_)
    assert not np.allclose(forgetful.partial_fit(X, y).coef_, plain.partial_fit(X, y).coef_)


def test_equal_arguments_survive_a_pickle():
    X, y = stream()
    own = Classifier().fit(X, y).set_params(rule="+".join(["pool", "robust"]))
    assert_same_model(copy_by_pickle(own).partial_fit(X, y), own.partial_fit(X, y))


def test_many_classes_as_floats_are_no_regression():
    X, _ = stream(count=400)
    assert Classifier().partial_fit(X, np.arange(400) % 40.0, classes=np.arange(40.0)).seen_ == 400


def test_an_empty_batch_changes_nothing():
    X, y = stream()
    own = Classifier().partial_fit(X[:0], y[:0], classes=[0, 1]).partial_fit(X, y, classes=[0, 1])
    for empty in ([], X[:0], scipy.sparse.csr_array(X[:0]), pd.DataFrame(X[:0])):
        own.partial_fit(empty, [], sample_weight=[])
    assert_same_model(own, Classifier(shuffle=False).fit(X, y))


def test_predict_holds_no_field_for_each_row_and_class():
    X, _ = stream(count=20_000)
    own = Classifier("hebb").partial_fit(X[:1000], np.arange(1000) % 500, classes=range(500))
    tracemalloc.start()
    answers = own.predict(X)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    fields = own.decision_function(X)
    assert peak < fields.nbytes / 10
    np.testing.assert_array_equal(answers, fields.argmax(1))


@pytest.mark.filterwarnings("ignore:.*torch engine")
@pytest.mark.parametrize("rule", ["pool+robust", pblab.remedies.Robust(through_numpy)], ids=["compiled", "torch"])
@pytest.mark.parametrize(
    "mode",
    [
        torch.inference_mode,
        torch.no_grad,
        lambda: torch.autocast("cpu"),
        lambda: torch.device("meta"),
        lambda: np.errstate(all="raise"),
    ],
)
def test_global_modes_change_nothing(mode, rule):
    def story():
        X, y = stream(count=60)
        own = Classifier(rule, eta=lambda t: 1 / (1 + t * torch.ones(())))
        own = copy.deepcopy(own.fit(X, y, sample_weight=np.arange(60) / 30))
        return own.set_params(parameters__keep=0.5).partial_fit(X, y).predict_proba(100 * X)

    with mode():
        within = story()
    np.testing.assert_array_equal(within, story())
