from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.linear_model import Perceptron, SGDClassifier
from support import ROOT, assert_engines_agree, assert_identical, events, small_data

import pblab
from pblab import Data, Start, compare, simulate
from pblab._core.record import sampling_error
from pblab._driver import workers

X, Y = np.array([[1.0, 2], [3, 4], [0, -1], [2, 2]]), np.array([0, 1, 0, 1])


@pytest.fixture(scope="module")
def digits():
    return Data.read("digits", positive=[1, 3, 5, 7, 9], test=0.25)


@pytest.mark.short
@pytest.mark.parametrize("engine", ["fused", "torch"])
def test_the_weights_are_scikit_learns(engine):
    data = small_data(order="given", scale=False)
    shared = {"fit_intercept": False, "shuffle": False, "max_iter": 3, "tol": None, "eta0": 0.5 / data.N}
    sgd = SGDClassifier("log_loss", alpha=0.02, learning_rate="constant", **shared)
    for rule, decay, peer in (
        ("perceptron", 0, Perceptron(**shared)),
        (pblab.load_rule("logistic", gain=1), 0.02, sgd),
    ):
        curves = simulate(rule, data, [360 / data.N], eta=0.5, start=Start(Q=0), weight_decay=decay, engine=engine)
        np.testing.assert_allclose(curves.student, peer.fit(data.inputs, data.labels).coef_, rtol=1e-9)
        assert curves.E_t[0, 0] == pytest.approx(1 - peer.score(data.inputs, data.labels))


@pytest.mark.parametrize("order", ["random", "shuffled", "given"])
def test_the_engines_agree_and_record_what_the_weights_give(order):
    data = small_data(order=order, test=0.2, intercept=True)
    curves = assert_engines_agree("bayes+centred+averaged", data, [0, 1, 12], runs=3)
    np.testing.assert_allclose(curves.S[:, -1], curves.measured @ data.mean)
    wrong = (curves.measured @ data.test_inputs.T >= 0) != (data.test_labels > 0)
    assert (curves.E_g[:, -1] == wrong.mean(1)).all() and np.isnan([curves.R, curves.omega]).all()
    np.testing.assert_allclose(curves.Q[:, 0], 1)


@given(count=st.integers(2, 70), run=st.integers(0, 5))
def test_each_epoch_of_a_shuffle_has_every_row_once(count, run):
    data = Data(np.arange(count)[:, None], np.arange(count) % 2, scale=False, order="shuffled")
    epochs = pblab.examples(data, 3 * count, run=run)[0].reshape(3, count)
    assert (np.sort(epochs) == np.arange(count)).all() and (count < 9 or len(np.unique(epochs, axis=0)) == 3)


@pytest.mark.parametrize(
    "convert", [np.ndarray.tolist, torch.tensor, pd.DataFrame, sparse.csr_matrix, np.asfortranarray]
)
def test_any_matrix_is_the_same_data(convert):
    assert Data(convert(X), pd.Series(["No", "yes", "no ", "YES"])).digest == Data(X, Y).digest


def test_a_test_frame_is_matched_by_name_and_an_index_column_is_left_out():
    frame = pd.DataFrame(X, columns=["a", "b"])
    expected = Data(X, Y, test=(X, Y)).digest
    assert Data(frame, Y, test=(frame[["b", "a"]], Y)).digest == expected
    assert Data(frame.iloc[::-1].reset_index().iloc[::-1], Y, test=(frame, Y)).digest == expected


def test_pandas_rows_are_paired_by_their_index_or_refused():
    frame, labels = pd.DataFrame(X, index=list("abcd")), pd.Series(Y, index=list("abcd"))
    expected = Data(X, Y).digest
    assert Data(frame, labels.iloc[::-1]).digest == Data(pd.DataFrame(X), labels).digest == expected
    for inputs, index in (
        (pd.DataFrame(X), [3, 2, 1, 0]),
        (frame, list("abce")),
        (frame.set_axis(list("aabb")), list("abab")),
    ):
        with pytest.raises(ValueError, match="different indices"):
            Data(inputs, labels.set_axis(index))


def test_another_split_sets_other_rows_aside_and_loses_none():
    inputs = np.arange(40.0)[:, None]
    splits = [Data(inputs, np.arange(40) % 2, test=0.25, scale=False, split=split) for split in range(3)]
    assert len({data.test_inputs.tobytes() for data in splits}) == 3
    for data in splits:
        assert sorted([*data.inputs[:, 0], *data.test_inputs[:, 0]]) == list(range(40))


def test_an_epoch_is_one_pass():
    data = small_data(order="given", test=0.2, intercept=True, scale=False)
    curves = simulate("hebb", data, [data.epoch], start=Start(Q=0))
    np.testing.assert_allclose(curves.student[0], data.labels @ data.inputs / data.N)


def test_the_sampling_error_is_the_scatter_over_test_parts():
    """One student, from the same training rows in their order, meets 200 independent test parts."""
    inputs, labels = pblab.examples(pblab.Problem(N=10), 10 + 200 * 100)
    rows = []
    for first in range(10, len(labels), 100):
        test = (inputs[first : first + 100], labels[first : first + 100])
        curves = simulate("hebb", Data(inputs[:10], labels[:10], test=test, order="given"), [1], start=Start(Q=0))
        rows.append((curves.E_g[0, 0], sampling_error(curves)[0]))
    errors, claimed = np.transpose(rows)

    def deviations(claim):
        return abs(errors.std(ddof=1) / claim - 1) * (2 * len(rows)) ** 0.5

    assert deviations(claimed.mean()) < 4 < deviations(1.5 * claimed.mean())


def test_a_sweep_gives_the_sampling_error_only_with_a_test_part():
    study = pblab.sweep("hebb", 1, problem=small_data(test=0.25), theory=False)
    (row,) = study.rows
    assert row["E_g_sampling"] == pytest.approx((row["E_g"] * (1 - row["E_g"]) / 30) ** 0.5)
    assert "E_g_sampling" in str(study)
    assert "E_g_sampling" not in pblab.sweep("hebb", 1, problem=small_data(), theory=False).rows[0]


def test_scaling_never_centres_and_print_describes(digits):
    data = Data(X, Y, intercept=True)
    np.testing.assert_allclose(data.inputs, np.column_stack([X / np.sqrt((X**2).mean()), np.ones(4)]))
    assert all(text in str(digits) for text in ("1,348 training", "N = 64", "bias: 0.8", "effective rank", "% are +1"))
    inputs, labels = pblab.examples(pblab.Problem(N=200, bias=-0.6), 2000)
    assert Data(inputs, labels).bias == pytest.approx(0.6, abs=4 * 0.8 / 400_000**0.5)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: Data(X, [0, 1, 2, 1]), "3 labels: 0, 1, 2"),
        (lambda: Data(X, [1, 1, 1, 1]), "one class only"),
        (lambda: Data(X, Y, positive="a"), "the labels are 0, 1"),
        (lambda: Data(X, [0, 1, None, 1]), "row 2 is missing"),
        (lambda: Data(X, ["a", "b", "NA", "b"]), "row 2 is missing"),
        (lambda: Data(X, np.ma.masked_equal([0, 1, 9, 1], 9)), "row 2 is missing"),
        (lambda: Data(np.ma.masked_equal(X, 4), Y), "row 1, column 1. It is missing or masked"),
        (lambda: Data(X, Y, test=(X, Y + 1)), "has the labels 2, which the training part never has"),
        (lambda: Data(X, Y, test=(X[:, :1], Y)), "1 columns"),
        (lambda: Data(X, Y, test="test.csv"), "Data.read takes a file"),
        (lambda: Data(X, Y, split=1), "no share"),
        (lambda: Data(X, Y[:3]), "4 rows"),
        (lambda: Data(0 * X, Y), "is the same"),
        (lambda: Data(np.where(X == 4, np.nan, X), Y), "nan in row 1, column 1"),
        (lambda: Data(pd.DataFrame({"a": Y, "town": list("wxyz")}), Y), "columns town"),
        (lambda: Data(X, Y, test=1), "test is 1"),
        (lambda: Data(sparse.csr_matrix((10**7, 10**6)), Y), "GiB"),
        (lambda: simulate("optimal", Data(X, Y), 1), "no teacher"),
        (lambda: simulate("hebb", Data(X, Y), 1, start=Start(R=0.1)), "no teacher, R or S"),
        (lambda: pblab.sweep("hebb", 1, problem=Data(X, Y), bias=[0.1]), "Leave bias out"),
        (lambda: pblab.theory.stationary_law("hebb", Data(X, Y), Q=1, R=0), "must be a Problem"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(ValueError, match=words):
        call()


@pytest.mark.usefixtures("no_figure")
def test_a_folder_knows_its_data_without_holding_them():
    simulate("logistic", small_data(), 1, out="run")
    assert "E_t" in events("run/simulation") and "R" not in events("run/simulation") and "E_t" in events("run/theory")
    with pytest.raises(ValueError, match=r"data is \w+ there"):
        simulate("logistic", small_data(seed=1), 2, out="run")


def test_a_worker_is_sent_the_matrix_once(monkeypatch):
    sent, execute = [], workers._execute
    monkeypatch.setattr(workers, "_held", {})
    monkeypatch.setattr(workers, "_execute", lambda payload, data: sent.append(len(data)) or execute(payload, data))
    with ThreadPoolExecutor(1) as executor:
        study = pblab.sweep("logistic", 5, problem=small_data(), eta=[1, 2], executor=executor, workers=1)
    assert sum(sent) == 1 < len(sent)
    assert_identical(study.curves(1), simulate("logistic", small_data(), 5, eta=2))


@pytest.mark.parametrize("rule", ["perceptron", "adatron", "logistic", "bayes"])
def test_the_theory_is_near_runs_on_the_normal_twin(rule, digits):
    twin, t = digits.gaussian_twin(10_000), [1, 3, 10, 30]
    curves, theory = simulate(rule, twin, t, runs=64), pblab.theory.solve(rule, twin, t)

    def excess(theory, name):
        return (np.abs(theory.mean(name) - curves.mean(name)) - 0.2 * curves.mean(name) - 3 * curves.sem(name)).max()

    assert max(excess(theory, "E_t"), excess(theory, "E_g")) < 0 and theory.meta["method"] == "approximate"
    assert excess(pblab.theory.solve(rule, twin, t, eta=0.05), "E_t") > 0


def test_the_theory_of_hebb_with_decay_and_a_schedule_is_exact():
    """F = 1 needs no closure, and the mean student is linear in the examples."""
    data, options = small_data(), {"eta": lambda t: 2 / (1 + t), "weight_decay": 0.3}
    curves, theory = (
        simulate("hebb", data, [1, 5], runs=2000, **options),
        pblab.theory.solve("hebb", data, [1, 5], **options),
    )
    assert (np.abs(theory.mean("S") - curves.mean("S")) < 4 * curves.sem("S")).all()
    assert (
        np.abs(pblab.theory.solve("hebb", data, [5], eta=options["eta"]).S - curves.mean("S")[1])
        > 4 * curves.sem("S")[1]
    ).all()


def test_compare_gives_gaps_and_no_verdict(digits):
    curves = simulate("logistic", digits, 10, runs=16)
    agreement = compare(curves, twin=2000)
    assert agreement.agrees is None and "approximation" in str(agreement) and "E_t on the twin" in str(agreement)
    assert agreement.gaps["E_g"][-1] == pytest.approx(100 * (agreement.theory.E_g[0, -1] / curves.mean("E_g")[-1] - 1))


@pytest.mark.parametrize("order", [{}, {"order": "random"}])
def test_by_default_one_epoch_on_coin_flips_errs_on_half(order):
    generator = np.random.default_rng(0)
    data = Data(generator.normal(size=(400, 400)), generator.integers(2, size=400), **order)
    curves = simulate("perceptron", data, [data.epoch], start=Start(Q=0), runs=8)
    assert (abs(curves.mean("E_online")[0] - 0.5) < 4 * 0.5 / 400**0.5) == (not order)


def test_without_a_test_part_the_training_error_goes_by_its_own_name(cli):
    status, out, _ = cli("run hebb logistic --data digits --positive 1,3,5 --t-max 2 --runs 4 --out o")
    assert status == 0 and "E_t" in out and out.count("E_g") == out.count("no test part, and so no E_g") == 1
    study = pblab.load("o")
    curves = study.curves("logistic")
    assert np.isnan([curves.E_g[0], curves.theory.E_g[0]]).all() and np.isnan(study.rows[1]["E_g"])
    assert study.rows[1]["E_t_theory"] == curves.theory.E_t[0, -1]
    assert study.paired("hebb")[1]["difference"] == pytest.approx(study.rows[1]["E_t"] - study.rows[0]["E_t"])
    assert study.plot().axes[0].get_ylabel() == curves.plot().axes[0].get_ylabel() == "$E_t$"
    for run in ("simulation", "theory"):
        tags = events(f"o/logistic/{run}")
        assert "loglog/log10_E_t" in tags and not [tag for tag in tags if "E_g" in tag]
    assert "final/E_t" in events("o/logistic/simulation")


def test_a_run_that_version_0_2_stored_keeps_its_test_error():
    curves = pblab.load(ROOT / "tests/data/format2/data")
    assert "test_set" not in curves.meta and curves.plot("E_g").axes[0].get_ylabel() == "$E_g$"


def test_decay_shrinks_the_students_variance_in_the_theory():
    """With so small a rate Q is mostly what is left of the random start, which the theory holds as a variance."""
    arguments = ("hebb", small_data(N=50, count=500), [1])
    curves = simulate(*arguments, eta=0.2, weight_decay=2, runs=64)

    def standard_errors(decay):
        theory = pblab.theory.solve(*arguments, eta=0.2, weight_decay=decay)
        return abs(theory.mean("Q") - curves.mean("Q")) / curves.sem("Q")

    assert standard_errors(2) < 4 < standard_errors(1.5)


@pytest.mark.usefixtures("no_figure")
def test_another_order_of_the_same_data_is_another_run():
    simulate("logistic", small_data(order="given"), 1, out="run", theory=False)
    with pytest.raises(ValueError, match="order is given there and shuffled here"):
        simulate("logistic", small_data(order="shuffled"), 2, out="run", theory=False)
