"""The flow against closed forms, the exact solver, a brute-force simulator and runs."""

import dataclasses
import math

import numpy as np
import pytest
import torch
from cases import CASES, errors_and_traces
from random_problems import TIMES, draw

import pblab
from pblab import Gaussian, Problem, Start, compare, load_rule, simulate
from pblab.theory import solve
from pblab.theory._flow import stepper

WITH_A_CURVE = {name: case for name, case in CASES.items() if name != "committee_bias"}
COMMITTEE = Problem(N=10**4, teachers=2, target="erf", regression=True, noise=0.1)
POWER_LAW = Gaussian(spectrum=lambda k: 1 / (k + 10))


def ended(*arguments, words, **options):
    """The curves, and the time up to which they have values."""
    with pytest.warns(RuntimeWarning, match=words):
        curves = solve(*arguments, **options)
    return curves, curves.t[np.isfinite(curves.E_g[0])].max(initial=0)


@pytest.mark.parametrize("case", WITH_A_CURVE.values(), ids=WITH_A_CURVE)
def test_it_meets_a_brute_force_simulator(case):
    theory = solve(*case.arguments, **case.options)
    assert theory.meta["method"] == "flow"
    for name, found in errors_and_traces(theory).items():
        truth = case.reference[name]
        assert (np.abs(found[0] - truth) < 0.03 * truth + 3 * case.reference[f"{name}_sem"]).all()


@pytest.mark.slow
@pytest.mark.parametrize("case", WITH_A_CURVE.values(), ids=WITH_A_CURVE)
def test_the_verdict_agrees_and_rejects_another_eta(case):
    curves = simulate(*case.arguments, runs=256, **case.options)
    assert compare(curves).agrees
    assert compare(curves, eta=1.1 * case.options["eta"]).agrees is False


@pytest.mark.parametrize(("bias", "batch"), [(0, 1), (0.5, 1), (0.5, 8), (0.5, 15), (0.3, 40)])
def test_the_last_error_of_lms(bias, batch):
    eta, noise = 0.5, 0.5
    problem = Problem(N=10**5, bias=bias, lambda2=bias, noise=noise, regression=True)
    g = eta * bias**2
    x = 1 - eta * (1 - bias**2) / 2 - g / (2 - (batch - 1) * g)
    assert solve("lms", problem, [60], eta=eta, batch=batch).E_g[0, 0] == pytest.approx(
        noise**2 / 2 * (1 / x - 1), 0.005
    )


def test_lms_learns_each_mode_at_its_own_rate():
    """At a small rate the noise of the steps does not count."""
    variances = np.arange(1, 10**5 + 1) ** -0.7
    variances /= variances.mean()
    t = np.array([10, 100, 1e3, 1e4, 3e4])
    problem = Problem(N=variances.size, inputs=Gaussian(variances), regression=True)
    expected = (variances * np.exp(-2e-4 * variances * t[:, None])).mean(1)
    assert solve("lms", problem, t, eta=1e-4).E_g[0] == pytest.approx(expected, 0.005)


@pytest.mark.parametrize(("units", "eta", "constant"), [(1, 1.0, 0.121958), (2, 0.2, 0.040219)])
def test_the_last_error_of_erf_units(units, eta, constant):
    """Goldt, Advani, Saxe, Krzakala and Zdeborová (2019)."""
    problem = dataclasses.replace(COMMITTEE, teachers=units, noise=0.01)
    theory = solve(load_rule("backprop", units=units), problem, [2000], eta=eta, start=Start(R=0.9))
    assert theory.E_g[0, 0] == pytest.approx(constant * 0.01**2, 0.005)


@pytest.mark.parametrize(
    ("rule", "settings", "options"),
    [
        ("perceptron", {"bias": 0.5, "lambda2": 0.287}, {}),
        ("perceptron", {"bias": 0.4}, {"eta": lambda t: torch.where(t < 3, 2, 0.5)}),
        ("margin", {"bias": 0.5, "lambda2": 0.287}, {"weight_decay": 0.05}),
        ("adatron", {"bias": 0.5, "lambda2": 0.287}, {}),
        ("adatron", {"bias": 0.3, "lambda2": 0.1, "drift": 0.05}, {"weight_decay": 0.1, "eta": 1.5}),
        ("bayes+centred", {"bias": 0.7, "lambda2": 0.5}, {}),
        ("adatron+standardised", {"bias": 0.5, "lambda2": -0.3}, {}),
        ("optimal", {}, {"start": Start(R=0.3)}),
    ],
)
def test_it_meets_the_exact_solver(rule, settings, options):
    problem = Problem(N=10**5, **settings)
    exact, flow = (solve(rule, problem, [1, 5, 30], method=method, **options) for method in ("exact", "flow"))
    for name in ("E_g", "J", "R", "E_online", *exact.memory):
        assert flow.mean(name) == pytest.approx(exact.mean(name), 0.01), name
    assert flow.std("S") == pytest.approx(exact.std("S"), 0.05)


def test_at_a_strong_bias_under_noise_the_normal_law_of_S_costs_the_length_a_few_percent():
    problem = Problem(N=10**5, bias=0.8, lambda2=1.2, noise=0.1)
    exact, flow = (solve("perceptron", problem, [1, 5, 30], eta=8, method=method) for method in ("exact", "flow"))
    assert flow.E_g == pytest.approx(exact.E_g, 0.01)
    assert 0.01 < np.abs(flow.J / exact.J - 1).max() <= flow.meta["errors"]["J"] <= 0.05


def test_given_vectors_reach_the_exact_solver():
    teacher, across = np.cos(np.pi * np.outer([3, 5], np.arange(200) + 0.5) / 200) / 10
    given = solve("adatron", Problem(N=200), 5, teacher=teacher, student=0.6 * teacher + across)
    assert given.meta["method"] == "exact"
    assert given.E_g == pytest.approx(solve("adatron", Problem(N=200), 5, start=Start(Q=1.36, R=0.6)).E_g)


def test_a_second_layer_is_a_slow_memory():
    rule = load_rule("backprop", head=1.0)
    curves = simulate(rule, dataclasses.replace(COMMITTEE, N=2000), [2, 10, 30], start=Start(Q=0.3, R=0.2), runs=32)
    agreement = compare(curves)
    assert agreement.agrees and set(agreement.worst) == {"E_g", "J", "R", "memory/v"}
    assert compare(curves, rule=load_rule("backprop", head=0.7)).agrees is False


def test_the_verdict_does_not_depend_on_the_order_of_the_units():
    curves = simulate(
        "backprop", COMMITTEE, [2, 20], start=Start(Q=0.3, R=[[0.3, 0], [0, 0]]), runs=16, engine="reduced"
    )
    before = compare(curves)
    for name in ("R", "J"):
        curves.arrays[name][::2] = curves.arrays[name][::2, :, ::-1]
    assert before.agrees and np.allclose(list(compare(curves).worst.values()), list(before.worst.values()))


def test_the_allowance_has_the_effective_rank():
    variances = 1 / np.arange(11, 1011)
    theory = solve("logistic", Problem(inputs=POWER_LAW), [1])
    assert theory.meta["modes"] == pytest.approx(variances.sum() ** 2 / (variances**2).sum(), 0.01)


def test_it_ends_before_the_runs_leave_a_symmetric_plateau():
    t = np.arange(10, 200, 10)
    problem = dataclasses.replace(COMMITTEE, N=1000)
    theory, until = ended("backprop", problem, t, start=Start(Q=0.3), words="runs part ways")
    runs = simulate("backprop", problem, t, start=Start(Q=0.3), runs=64, engine="reduced").mean("E_g")
    assert until >= 20 and theory.E_g[0, t <= until] == pytest.approx(runs[t <= until], 0.05)
    assert runs[-1] < theory.E_g[0, t == until] / 2


def test_so_it_does_where_an_even_target_hides_the_teacher():
    problem = Problem(target=lambda y: y * y - 1, regression=True)
    t = np.arange(10, 160, 10)
    theory, until = ended(Squared(), problem, t, eta=0.01, words="runs part ways")
    runs = simulate(Squared(), problem, t, eta=0.01, runs=64, engine="reduced").mean("E_g")
    assert until >= 40 and theory.E_g[0, t <= until] == pytest.approx(runs[t <= until], 0.03)
    assert runs[-1] < theory.E_g[0, t == until] / 1.5


class Squared(pblab.DeltaRule):
    def output(self, u):
        return u * u - 1

    def forward(self, J, u, T):
        return (T - self.output(u)) * 2 * u


def test_units_under_a_strong_bias_get_a_curve_only_on_request_and_no_verdict():
    case = CASES["committee_bias"]
    theory, until = ended(*case.arguments, **case.options, words="different wells.*reduced")
    assert until == 0 and theory.Q.shape == (1, 4, 2, 2)
    with pytest.warns(RuntimeWarning, match="may be far off"):
        theory = solve(case.rule, case.problem, [1], method="flow", **case.options)
    curves = simulate(case.rule, case.problem, [1], runs=8, **case.options)
    curves.theory = theory
    assert np.isfinite(theory.E_g).all() and compare(curves).agrees is None


def by_cluster(y, *, cluster):
    return 1 - 2 * cluster


@pytest.mark.parametrize(
    ("rule", "settings", "options", "words"),
    [
        ("logistic", {"inputs": Gaussian(lambda k: k**-1.5)}, {}, "effective rank"),
        ("logistic", {"inputs": torch.tanh, "target": "wedge"}, {}, "function inputs"),
        ("logistic", {"training_set": 100, "target": "wedge"}, {}, "finite training set.*a target"),
        (lambda J, u, T, *, lambda1: lambda1**2, {"target": "wedge"}, {}, "reads lambda1"),
        ("probit", {"target": "wedge"}, {}, "no settle"),
        ("backprop+centred", {"bias": 0.5}, {}, "one unit only"),
        ("logistic", {"inputs": Gaussian(centres=[[1], [-1]]), "drift": 0.1}, {}, "drift"),
        ("perceptron", {}, {"batch": 500}, "no small step"),
        ("lms", {"bias": 0.5, "lambda2": 0.5, "regression": True}, {"batch": 20, "eta": 0.5}, "diverges"),
        ("logistic", {"bias": 0.8, "lambda2": 1.2, "noise": 0.1}, {"eta": 8, "method": "flow"}, "far from normal"),
        ("hebb", {"inputs": Gaussian(POWER_LAW.spectrum, [[12], [-12]]), "target": by_cluster}, {}, "tail"),
        ("lms", {"regression": True}, {}, "rounding"),
    ],
)
def test_what_it_cannot_hold_has_no_value(rule, settings, options, words):
    assert ended(rule, Problem(**settings), [40], words=words, **options)[1] == 0


def test_coarse_averages_end_the_curve_and_are_never_far_off(monkeypatch):
    arguments = (
        load_rule("backprop", activation="relu"),
        dataclasses.replace(COMMITTEE, target="relu"),
        np.arange(1, 13),
    )
    options = {"eta": 0.3, "start": Start(Q=0.3, R=0.1)}
    fine = solve(*arguments, **options)
    monkeypatch.setattr("pblab.theory._flow.nodes._POINTS", 128)
    monkeypatch.setattr("pblab.theory._flow.on_flow._REFINEMENTS", 1)
    coarse, until = ended(*arguments, words="cannot hold", **options)
    assert until < 12 and not (np.abs(coarse.E_g / fine.E_g - 1) > 0.03).any()


@pytest.mark.parametrize("exact_jacobian", [True, False])
def test_a_step_has_the_third_order_with_any_jacobian(exact_jacobian):
    def error(h):
        y = torch.ones(1, 1, dtype=torch.float64)
        jacobian = -2 * y[None] if exact_jacobian else 0.7 * y[None]
        new, _ = stepper.rosenbrock_step(lambda t, y: -y * y * (1 + t), 0.0, y, h, -y, jacobian, -y * exact_jacobian)
        return abs(new.item() - 1 / (1 + h + h * h / 2))

    assert math.log2(error(0.01) / error(0.005)) == pytest.approx(4, abs=0.2)


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.filterwarnings("ignore:There is no theory")
def test_on_random_problems_no_curve_is_far_from_the_runs():
    declined = 0
    for seed in range(30):
        rule, problem, options, words = draw(seed)
        theory = solve(rule, problem, TIMES, **options).E_g[0]
        curves = simulate(rule, problem, TIMES, runs=64, **options)
        gap = np.abs(theory - curves.mean("E_g"))
        assert not ((gap > 0.05 * curves.mean("E_g")) & (gap > 3 * curves.sem("E_g"))).any(), words
        declined += np.isnan(theory).any()
    assert declined <= 5
