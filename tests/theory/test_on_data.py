"""The theory on a data set's rows, and its gradient."""

import shutil

import numpy as np
import pytest
import torch
from scipy import special
from stored_runs import STORED
from support import ROOT, small_data

import pblab
from pblab import Data, Start, simulate, theory
from pblab._core.record import is_outdated
from pblab.theory._data import implicit_step, on_data
from pblab.theory._data import rows as rows_module
from pblab.theory._data.field_table import FieldTable


@pytest.fixture(scope="module")
def digits():
    return Data.read("digits", positive=[1, 3, 5, 7, 9], test=0.25, intercept=True)


def gaps(rule, data, t, **options):
    """Beyond three standard errors, as a share of the simulation's E_t."""
    curves = simulate(rule, data, t, runs=200)
    apart = np.abs(theory.solve(rule, data, t, **options).mean("E_t") - curves.mean("E_t"))
    return (apart - 3 * curves.sem("E_t")) / curves.mean("E_t")


def test_the_table_averages_a_jump_and_its_slope():
    generator = np.random.default_rng(0)
    widths = np.exp(generator.uniform(-8, 8, 2000))
    z = 2 * generator.normal(size=2000)
    labels = generator.choice([-1.0, 1.0], 2000)
    table = FieldTable(*map(torch.tensor, (z * widths, widths**2, labels, np.array(3.0))))
    is_wrong = (table.u * table.T < 0) * (2.0 + table.T)
    np.testing.assert_allclose(table.averages(is_wrong).numpy() / (2 + labels), special.ndtr(-z), atol=0.002)
    density = np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
    np.testing.assert_allclose(table.average_slopes(is_wrong).numpy() * widths / (2 + labels), -density, atol=0.005)


@pytest.mark.parametrize("rule", ["perceptron", "adatron", "logistic", "margin", "bayes", "logistic+centred"])
def test_it_is_near_the_simulation(rule, digits):
    assert gaps(rule, digits, [3, 10, 30]).max() < 0.05


def test_a_wrong_rate_shows_in_that_gap(digits):
    assert gaps("logistic", digits, [3, 10, 30], eta=0.5).max() > 0.05


def test_a_linear_teacher_on_a_falling_spectrum():
    generator = np.random.default_rng(0)
    inputs = generator.normal(size=(5000, 50)) / np.sqrt(np.arange(1, 51))
    assert gaps("adatron", Data(inputs, np.sign(inputs @ generator.normal(size=50))), [1, 10, 100]).max() < 0.1


def test_halving_the_step_moves_an_error_by_under_one_percent(digits, monkeypatch):
    coarse = theory.solve("perceptron", digits, 100)
    monkeypatch.setattr(on_data, "STEP", on_data.STEP / 2)
    np.testing.assert_allclose(theory.solve("perceptron", digits, 100).E_t, coarse.E_t, rtol=0.01)


def test_late_steps_stay_stable(monkeypatch):
    data = Data.read("digits", positive=8, intercept=True)
    expected = simulate("logistic", data, [3000], runs=32).mean("E_t")
    assert theory.solve("logistic", data, [3000]).E_t[0] == pytest.approx(expected, rel=0.1)
    monkeypatch.setattr(implicit_step, "_OVERSHOOTS", (1e30, 2e30))
    with pytest.warns(RuntimeWarning, match="steps swing"):
        assert np.isnan(theory.solve("logistic", data, [3000]).E_t[0])


@pytest.mark.filterwarnings("ignore:The theory of .* begins at")
@pytest.mark.parametrize("rule", ["adatron", "adatron+standardised"])
def test_steps_that_overshoot_have_no_curve(rule):
    data = Data.read("digits", positive=[1, 3, 5, 7, 9], intercept=True)
    assert simulate(rule, data, [100], eta=3, runs=8).mean("J")[0] > 1e6
    with pytest.warns(RuntimeWarning, match="a step overshoots"):
        assert np.isnan(theory.solve(rule, data, [0.5, 10], eta=3).E_t).all()
    assert np.isfinite(theory.solve("adatron", data, [10], eta=1.5).E_t).all()
    assert np.isfinite(theory.solve(rule.replace("adatron", "logistic"), data, [10], eta=3).E_t).all()


def test_the_units_of_the_inputs_do_not_matter():
    data = small_data(500)
    tiny = Data(1e-30 * data.inputs, data.labels, scale=False)
    expected = theory.solve("perceptron", data, [1, 10]).E_t
    np.testing.assert_allclose(theory.solve("perceptron", tiny, [1, 10], eta=1e30).E_t, expected, rtol=0.002)


def test_the_test_error_is_the_training_error_on_the_same_rows():
    data = small_data(500)
    curves = theory.solve("adatron+standardised", Data(data.inputs, data.labels, test=(data.inputs, data.labels)), [8])
    assert np.isfinite(curves.E_g).all()
    np.testing.assert_allclose(curves.E_g, curves.E_t, rtol=1e-4)


def test_many_rows_are_sampled(monkeypatch):
    whole = theory.solve("logistic", small_data(20_000), [10]).E_t
    monkeypatch.setattr(rows_module, "_MOST_ROWS", 10_000)
    with pytest.warns(RuntimeWarning, match="a sample of 10,000 of the 20,000 rows"):
        sampled = theory.solve("logistic", small_data(20_000), [10]).E_t
    assert 0 < abs(sampled - whole) < 4 * np.sqrt(whole / 20_000)


def bump(J, u, T):
    return torch.exp(-8 * (u * T / J) ** 2)


def wide(order="shuffled", **options):
    """Three rows for each input, and a few wrong labels."""
    generator = np.random.default_rng(0)
    inputs = generator.normal(size=(1200, 400))
    return Data(inputs, inputs[:, :3].sum(1) + 0.5 * generator.normal(size=1200) > 0, order=order, **options)


def odd_digits(order):
    return Data.read("digits", positive=[1, 3, 5, 7, 9], intercept=True, order=order)


@pytest.mark.parametrize(
    ("rule", "data", "t", "words"),
    [
        ("adatron+standardised", odd_digits("shuffled"), 10, "a few rows carry"),
        (bump, odd_digits("shuffled"), 10, "pulls less on worse mistakes"),
        ("hebb", odd_digits("shuffled"), 27, "Use the order random"),
        ("perceptron", wide(), 25, "under 100 of the 1,200 training rows are wrong"),
        ("perceptron", Data.read("wine", positive=0, order="given"), 10, "Use shuffled"),
        ("perceptron", Data.read("digits", positive=0), 200, "under 20 of"),
    ],
)
def test_it_ends_where_it_would_be_over_a_fifth_off(rule, data, t, words):
    with pytest.warns(RuntimeWarning, match=words):
        assert np.isnan(theory.solve(rule, data, [t]).E_t).all()
    curves = simulate(rule, data, [t], runs=200_000 // data.N)
    guide = theory.error_at(rule, data, t).item()
    assert abs(guide - curves.mean("E_t")[0]) > 0.2 * curves.mean("E_t")[0] + 3 * curves.sem("E_t")[0]


def test_it_goes_on_where_the_order_does_not_matter():
    assert gaps("hebb", odd_digits("random"), [27]).max() < 0.05
    assert gaps("hebb+centred", odd_digits("shuffled"), [27]).max() < 0.05


@pytest.mark.parametrize(("rule", "examples"), [("logistic+standardised", 50), ("logistic+centred", 126)])
def test_under_a_remedy_it_begins_once_that_has_settled(rule, examples, digits):
    with pytest.warns(RuntimeWarning, match="begins at t = "):
        curve = theory.solve(rule, digits, np.array([1, 1.1, 5, 5.1]) * examples / digits.N - 0.02)
    assert np.isfinite(curve.E_t[0]).tolist() == [False, True, True, True] and np.isnan(curve.J).all()
    assert np.isfinite(curve.E_online[0]).tolist() == [False, False, False, True]


def test_an_input_that_is_0_in_training_does_not_move_the_test_error():
    data = small_data(1000, test=0.3)
    errors = []
    for value in (0, 1):
        inputs = np.column_stack([data.inputs, 0 * data.labels])
        test = np.column_stack([data.test_inputs, value + 0 * data.test_labels]), data.test_labels
        errors.append(theory.solve("logistic+standardised", Data(inputs, data.labels, test=test), [10]).E_g[0, 0])
    assert errors[0] == pytest.approx(errors[1], rel=1e-4)


@pytest.mark.filterwarnings("ignore:.*theory")
@pytest.mark.usefixtures("no_figure")
@pytest.mark.parametrize("name", ["data", "memory"])
def test_a_stored_theory_of_an_earlier_release_is_solved_again(name):
    shutil.copytree(ROOT / "tests/data/format2" / name, "run")
    stored = pblab.load("run")
    assert is_outdated(stored.theory)
    again = STORED[name](stored.t, out="run")
    fresh = STORED[name](stored.t, out="fresh")
    np.testing.assert_array_equal(again.E_g, stored.E_g)
    np.testing.assert_allclose(pblab.load("run").theory.E_g, fresh.theory.E_g, rtol=1e-3)
    assert not is_outdated(pblab.load("run").theory)


@pytest.mark.parametrize("objective", ["E_g", "E_online"])
@pytest.mark.parametrize("rule", ["logistic", "bayes", "network", "logistic+centred"])
def test_the_gradient_is_that_of_solve_on_the_training_rows(rule, objective, digits):
    eta = torch.tensor(0.4, dtype=torch.float64, requires_grad=True)
    error = theory.error_at(rule, digits, 10, eta=eta, objective=objective)
    error.backward()
    name = "E_t" if objective == "E_g" else objective
    low, here, high = (theory.solve(rule, digits, [10], eta=x).mean(name)[0] for x in (0.39, 0.4, 0.41))
    assert error.item() == pytest.approx(here, rel=1e-3)
    assert eta.grad.item() == pytest.approx((high - low) / 0.02, rel=0.03)


def test_the_gradient_for_a_networks_weight(digits):
    rule = pblab.load_rule("network+centred")
    theory.error_at(rule, digits, 3).backward()
    weight = rule.rule.offsets[2]
    slope = weight.grad[0].item()
    errors = []
    for change in (-0.02, 0.04):
        weight.data[0] += change
        errors.append(theory.solve(rule, digits, [3]).E_t[0, 0])
    assert slope == pytest.approx(np.diff(errors)[0] / 0.04, rel=0.03)


@pytest.mark.parametrize(
    "F",
    [
        lambda p, J, u, T: (u * T < p * J) * 1.0,
        lambda p, J, u, T: torch.sigmoid(p.detach() - u * T),
        lambda p, J, u, T: p * torch.sigmoid(-u * T / J.detach()) * J.detach(),
    ],
    ids=["a moving jump", "a detached weight", "a detached state"],
)
def test_a_gradient_that_would_be_wrong_is_refused(F, digits):
    p = torch.tensor(0.5, dtype=torch.float64, requires_grad=True)
    with pytest.raises(theory.NoTheory, match="differs from a finite difference"):
        theory.error_at(lambda J, u, T: F(p, J, u, T), digits, 5)


def test_the_gradient_from_a_student_at_zero(digits):
    eta = torch.tensor(0.4, dtype=torch.float64, requires_grad=True)
    theory.error_at("logistic", digits, 2, eta=eta, start=Start(Q=0)).backward()
    low, high = (theory.solve("logistic", digits, [2], eta=x, start=Start(Q=0)).E_t[0, 0] for x in (0.39, 0.41))
    assert eta.grad.item() == pytest.approx((high - low) / 0.02, rel=0.03)
