"""One battery for all shipped rules and remedies, and each newer one against its formulas."""

import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import PLAIN, REMEDIES, SHIPPED, assert_engines_agree, assert_identical, small_data, standardise

import pblab
from pblab import Data, Problem, Start, simulate

ALL = [*SHIPPED, *(f"logistic+{remedy}" for remedy in REMEDIES), "probit+standardised+averaged", "pool+robust"]
SCALED = ["probit+standardised", "pool+robust"]
ZERO = Start(Q=0)


@pytest.mark.parametrize("name", ALL)
def test_it_compiles_states_its_formula_and_learns(name):
    rule = pblab.load_rule(name)
    assert any(sign in rule.__doc__.splitlines()[0] for sign in "=←→")
    assert pblab.check_rule(rule).engine == "fused"
    curves = simulate(rule, Problem(N=100, inputs="gaussian"), 10, start=Start(R=0.1), runs=8)
    assert curves.mean("E_g")[-1] < 0.2 and curves.mean("E_g")[-1] < curves.mean("E_online")[-1] < 0.3


@pytest.mark.parametrize("name", PLAIN)
def test_a_plain_rule_agrees_with_its_theory(name):
    assert pblab.compare(simulate(name, Problem(N=300), 10, start=Start(R=0.1), runs=32)).agrees


@pytest.mark.usefixtures("no_figure")
@pytest.mark.parametrize("name", ALL)
def test_engines_agree_and_a_resume_changes_nothing(name):
    problem = Problem(N=37, bias=0.5, noise=0.1, inputs="gaussian")
    options = {"runs": 2, "weight_decay": 0.1, "eta": lambda t: 0.5 / (1 + t), "start": Start(R=0.2)}
    whole = assert_engines_agree(name, problem, [0, 1, 3], **options)
    simulate(name, problem, [0, 1], out="run", theory=False, **options)
    assert_identical(simulate(name, problem, [0, 1, 3], out="run", theory=False, **options), whole)


def awkward_data():
    """Inputs that are constant, all 0, rarely nonzero, and of scales from 1e-6 to 1e9."""
    generator = np.random.default_rng(0)
    plain = 1 + generator.normal(size=(600, 6))
    rare = 1e4 * (generator.random((600, 2)) < 0.005)
    inputs = np.column_stack([plain * np.geomspace(1e-6, 1e9, 6), rare, np.zeros(600), np.full(600, 7.3)])
    inputs[[0, 50]] = 0
    with warnings.catch_warnings(action="ignore"):  # one column dominates
        return Data(inputs, (plain - 1).sum(1) > 0, scale=False, order="given")


@pytest.mark.parametrize("engine", ["fused", "torch"])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("name", ["pa", "arow", "probit", "logistic+adagrad", "probit+standardised", "pool+robust"])
def test_awkward_inputs_give_finite_weights(name, dtype, engine):
    data = awkward_data()
    curves = simulate(name, data, [data.epoch], start=ZERO, dtype=dtype, engine=engine)
    assert all(np.isfinite(rows).all() for rows in (curves.student, curves.measured, *curves.memory.values()))
    assert not name.endswith(("standardised", "robust")) or curves.E_t[0, 0] < 0.15


@given(st.lists(st.floats(-9, 9), min_size=9, max_size=9), st.integers(0, 2**9 - 1), st.sampled_from(SCALED))
def test_standardising_makes_the_mistakes_independent_of_the_units(exponents, signs, rule):
    plain = small_data(300, scale=False)
    factors = 10 ** np.array(exponents) * np.where(signs >> np.arange(9) & 1, -1, 1)
    with warnings.catch_warnings(action="ignore"):  # one column may dominate
        sets = [Data(x, plain.labels, intercept=True, order="given") for x in (plain.inputs, plain.inputs * factors)]
    first, second = (simulate(rule, data, 30, start=ZERO) for data in sets)
    np.testing.assert_array_equal(first.mistakes, second.mistakes)
    np.testing.assert_allclose(first.E_t, second.E_t)


@pytest.mark.parametrize("engine", ["fused", "torch"])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("rule", SCALED)
@pytest.mark.filterwarnings("ignore:The column 0 holds")
def test_an_input_far_from_0_is_used(rule, dtype, engine):
    """Only the first input tells the label, and its spread is a thousandth of its mean, as in kelvins."""
    plain = np.random.default_rng(0).normal(size=(1500, 3))
    sets = [
        Data(x, plain[:, 0] > 0.5, intercept=True, order="given", scale=False)
        for x in (plain, plain + np.array([1000, 0, 0]))
    ]
    near, far = (simulate(rule, data, [data.epoch], start=ZERO, dtype=dtype, engine=engine) for data in sets)
    assert far.mistakes[0, -1] < 1.2 * near.mistakes[0, -1] < 60
    assert far.E_t[0, -1] < 0.02


def test_pa_ends_on_the_weights_of_scikit_learn():
    from sklearn import linear_model

    data = small_data(order="given")
    for eta in (0.3, 30):  # the bound on the step decides mostly, and hardly ever
        options = {"fit_intercept": False, "shuffle": False}
        if hasattr(linear_model, "PassiveAggressiveClassifier"):
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                peer = linear_model.PassiveAggressiveClassifier(C=eta / data.N, **options)
        else:
            peer = linear_model.SGDClassifier(penalty=None, learning_rate="pa1", eta0=eta / data.N, **options)
        peer.partial_fit(data.inputs.copy(), data.labels.copy(), classes=[-1, 1])
        np.testing.assert_allclose(simulate("pa", data, [data.epoch], eta=eta, start=ZERO).student, peer.coef_, 1e-10)


def arow(inputs, labels, eta, r):
    J, D = np.zeros(9), np.full(9, 1 / 9)
    for xi, T in zip(inputs, labels, strict=True):
        if J @ xi * T < 1:
            b = 1 / (D @ xi**2 + r)
            J, D = J + eta * (1 - J @ xi * T) * b * T * D * xi, D - b * (D * xi) ** 2
    return J


def probit(inputs, labels, eta, prior=5, forget=0):
    J, D = np.zeros(9), np.full(9, prior / 9)
    for xi, T in zip(inputs, labels, strict=True):
        s = 1 + D @ xi**2
        z = J @ xi * T / s**0.5
        r = stats.norm.pdf(z) / stats.norm.cdf(z)
        J, D = J + eta * T * r * D * xi / s**0.5, D * (1 - D * xi**2 * r * (r + z) / s)
        D += forget / 9 * (prior / 9 - D)
    return J


def adagrad(inputs, labels, eta):
    J, G = np.zeros(9), np.zeros(9)
    for xi, T in zip(inputs, labels, strict=True):
        step = eta / 9 * T * xi / (1 + np.exp(3 * J @ xi * T))
        G += step**2
        J += eta * step / np.sqrt(9 * np.where(G > 0, G, 1))
    return J


def standardised(inputs, labels, eta, keep):
    maps = list(standardise(inputs, keep))
    return probit([each @ xi for each, xi in zip(maps, inputs, strict=True)], labels, eta) @ maps[-1]


def pool(inputs, labels, eta, prior):
    drifts = np.array([[0], [1e-4], [1e-2], [1]])
    w, D, trust = np.zeros((4, 9)), np.full((4, 9), prior / 9), np.full((4, 1), 0.25)
    student = np.zeros(9)
    for raw, T in zip(inputs, labels, strict=True):
        D = D + drifts / 9
        if student @ raw * T > 2:
            continue
        xi = np.clip(raw, -5, 5)
        s = 1 + D @ xi[:, None] ** 2
        z = w @ xi[:, None] * T / s**0.5
        r = stats.norm.pdf(z) / stats.norm.cdf(z)
        w, D = w + eta * T * r * D * xi / s**0.5, D * (1 - D * xi**2 * r * (r + z) / s)
        trust = trust * np.where(z < 0, 0.45, 1)
        trust = (1 - 1e-4) * trust / trust.sum() + 1e-4 / 4
        student = (trust * w / s**0.5).sum(0)
    return student


@pytest.mark.parametrize("engine", ["fused", "torch"])
@pytest.mark.parametrize(
    ("name", "loop", "parameters"),
    [
        ("arow", arow, {"r": 0.4}),
        ("probit", probit, {}),
        ("probit", probit, {"prior": 2, "forget": 0.3}),
        ("pool", pool, {"prior": 2}),
        ("logistic+adagrad", adagrad, {}),
        ("probit+standardised", standardised, {"keep": 0.1}),
    ],
)
def test_it_ends_on_the_weights_of_a_plain_loop(name, loop, parameters, engine):
    plain = small_data()
    data = Data(np.where(plain.inputs > 0, plain.inputs, 0), plain.labels, order="given")
    curves = simulate(pblab.load_rule(name, **parameters), data, [data.epoch], eta=0.7, start=ZERO, engine=engine)
    np.testing.assert_allclose(curves.measured[0], loop(data.inputs, data.labels, 0.7, **parameters), 1e-9)


@pytest.mark.parametrize(
    ("name", "key"),
    [("arow", "r"), ("probit", "prior"), ("probit", "forget"), ("pool", "prior"), ("pa+standardised", "keep")],
)
def test_a_parameter_out_of_range_is_refused(name, key):
    with pytest.raises(ValueError, match=f"{key} is -1"):
        pblab.load_rule(name, **{key: -1})


@pytest.mark.filterwarnings("ignore:The column 0 holds")
def test_the_robust_spread_of_a_normal_input_and_of_a_rare_one():
    generator = np.random.default_rng(0)
    inputs = np.column_stack([7 + 3 * generator.normal(size=40_000), generator.random((40_000, 2)) < [0.5, 0.002]])
    data = Data(inputs, inputs[:, 0] > 7, scale=False, order="given")
    memory = simulate("hebb+robust", data, [data.epoch], start=ZERO).memory
    np.testing.assert_allclose(1 / memory["input_scale"][0], [3, 0.4, 0.4], rtol=0.1)
