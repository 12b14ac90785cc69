"""The sampled theory of a finite training set."""

import numpy as np
import pytest
from support import events

import pblab
from pblab import Problem, Start, compare, simulate, theory
from pblab._core.host import raise_if_stopped
from pblab.theory._finite_set import effective_process, on_finite_set

pytestmark = pytest.mark.usefixtures("no_figure")


def finite(ratio, bias=0.5, N=1000, **options):
    return Problem(N=N, bias=bias, training_set=round(ratio * N), **({"lambda2": 0.287 * bool(bias)} | options))


def falling(t):
    return 2 / (1 + t)


def assert_close(curves, expected, names=("Q", "R", "E_g")):
    for name in names:
        gap = np.abs(expected.mean(name) - curves.mean(name))
        assert (gap <= 0.02 * curves.mean(name) + 3 * curves.sem(name)).all(), name


@pytest.mark.parametrize("ratio", [0.5, 2, 8])
def test_hebb_has_its_closed_form_within_its_own_error(ratio):
    t = np.array([0.3, 1, 3])
    curve = theory.solve("hebb", finite(ratio, 0, noise=0.1), t)
    R = 0.8 * (2 / np.pi) ** 0.5 * t
    Q = 1 + R**2 + t + t * t / ratio
    np.testing.assert_allclose(curve.R[0], R, rtol=0.01)
    np.testing.assert_allclose(curve.E_g[0], np.arccos(R / Q**0.5) / np.pi, rtol=0.01)
    assert np.abs(curve.Q[0] / Q - 1).max() < 4 * curve.meta["errors"]["Q"] < 0.02


@pytest.mark.parametrize(
    ("rule", "problem", "options"),
    [
        ("perceptron", finite(2, 0.8, noise=0.1), {"weight_decay": 0.1}),
        ("adatron", finite(0.5), {"eta": falling}),
        ("logistic", finite(4, -0.5, inputs="gaussian"), {"start": Start(Q=2, R=1, S=1)}),
        ("logistic", finite(4), {"start": Start(Q=0)}),
        ("perceptron", finite(4, inputs="gaussian"), {"start": Start(Q=0)}),
    ],
)
def test_it_agrees_with_runs(rule, problem, options):
    curves = simulate(rule, problem, [1, 3], runs=48, **options)
    agreement = compare(curves)
    assert agreement.agrees and "E_t" in agreement.worst
    assert_close(curves, agreement.theory)


def test_compare_rejects_a_wrong_rate_and_a_wrong_size_of_the_set():
    curves = simulate("logistic", finite(2), [1, 3], runs=64)
    assert compare(curves).agrees
    assert compare(curves, eta=1.1).agrees is False
    curves.theory = theory.solve("logistic", finite(2.5), curves.t)
    assert compare(curves).agrees is False


@pytest.mark.slow
def test_the_fields_adapt_to_the_offset_of_the_lattice():
    """With the law of S averaged over offsets, Q would be 5% high."""
    curves = simulate("perceptron", finite(2, 0.8), [30], runs=128)
    assert_close(curves, compare(curves).theory)


def test_it_is_seeded_and_starts_at_the_start():
    start = Start(Q=2, R=0.5, S=-1)
    first, second = (theory.solve("adatron", finite(1), times, start=start) for times in ([0, 0.2], [0, 0.1, 0.2]))
    np.testing.assert_array_equal(first.E_t, second.E_t[:, [0, 2]])
    np.testing.assert_allclose([first.Q[0, 0], first.R[0, 0], first.S[0, 0]], [2, 0.5, -1], rtol=1e-5)
    assert first.std("S")[0] == 0 < first.std("S")[1]


def test_a_perfect_start_and_a_tiny_rate_are_no_failure():
    assert compare(simulate("adatron", finite(2, 0), [0.2], start=Start(Q=1, R=1), runs=8)).agrees
    assert theory.solve("perceptron", finite(2), [0.2], eta=1e-4).meta["no_theory"] is None


@pytest.mark.parametrize(
    ("rule", "problem", "options", "reason"),
    [
        ("hebb", finite(2), {}, "S does not settle"),
        ("adatron", finite(2, 0.9), {"eta": 3}, "S diverges"),
        ("adatron", finite(2), {"start": Start(S=5)}, "phase I"),
        ("adatron", finite(2, 0.1, N=10**5), {}, "too weak"),
        ("adatron", finite(2, N=50), {}, "too weak"),
        ("adatron", finite(2, lambda2=None), {}, "Give the Problem a lambda2"),
        ("adatron", finite(2, drift=0.1), {}, "drift"),
        ("adatron", finite(0.01), {}, "p/N must be"),
        ("adatron", finite(2, 0), {"eta": 1000}, "too fast"),
        ("bayes", finite(2), {}, "memory"),
        ("adatron+centred", finite(2), {}, "memory"),
    ],
)
def test_what_it_declines(rule, problem, options, reason):
    with pytest.warns(RuntimeWarning, match=reason):
        curve = theory.solve(rule, problem, [1], **options)
    assert np.isnan([curve.Q, curve.E_g, curve.E_t]).all()


def test_a_step_rule_under_bias_ends_while_it_is_still_right():
    problem = finite(0.5, 0.8, noise=0.1)
    curves = simulate("perceptron", problem, [2.5], weight_decay=0.1, runs=64)
    assert_close(curves, compare(curves).theory)
    with pytest.warns(RuntimeWarning, match="after t = .* training error nears 0"):
        curve = theory.solve("perceptron", problem, [2.5, 5], weight_decay=0.1)
    assert np.isfinite(curve.Q[0]).tolist() == [True, False]


@pytest.mark.parametrize(("limit", "value"), [("_MOST_STEPS", 8), ("_MOST_ROUNDS", 40)])
def test_its_time_is_bounded(monkeypatch, limit, value):
    monkeypatch.setattr(on_finite_set, limit, value)
    with pytest.warns(RuntimeWarning, match="stops after"):
        curve = theory.solve("logistic", finite(2, 0), [0.05, 1e6])
    assert np.isfinite(curve.Q[0]).tolist() == [True, False]


def test_it_looks_for_ctrl_c_in_every_round(monkeypatch):
    asked = []
    monkeypatch.setattr(effective_process, "raise_if_stopped", lambda: asked.append(raise_if_stopped()))
    theory.solve("logistic", finite(2, 0), [0.1])
    assert len(asked) >= 0.1 * effective_process._ROUNDS


def test_a_folder_keeps_it_with_its_errors():
    curves = simulate("logistic", finite(2, N=200), [0.3], runs=8, out="run")
    loaded = pblab.load("run")
    assert loaded.theory.meta["errors"] == curves.theory.meta["errors"]
    assert compare(loaded).worst == compare(curves).worst
    assert events("run/theory")["E_t"][-1][1] == pytest.approx(curves.theory.E_t[0, -1])


def test_with_random_teachers_the_run_succeeds_and_asks_for_one():
    curves = simulate("logistic", finite(2, N=200, lambda2=None), [0.3], runs=2, out="run")
    assert np.isfinite(curves.E_t).all() and "lambda2" in curves.theory.meta["no_theory"]
    assert compare(curves).agrees is None
