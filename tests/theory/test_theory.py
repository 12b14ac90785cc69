import dataclasses

import numpy as np
import pytest
import torch
from scipy import stats
from support import BIASED, ENSEMBLES, QUANTITIES, ensemble_arguments, reference

from pblab import Problem, Start, load_rule, simulate, theory
from pblab._rule.setup import LearningSetup
from pblab.theory._common.request import Teachers
from pblab.theory._perceptron import stragglers
from pblab.theory._perceptron.symmetry import is_symmetric
from pblab.theory._solve import solve_setup

HUGE = 10**9


@pytest.mark.parametrize(
    ("settings", "columns"), list(reference("perceptron_theory.csv", ["method", "bias", "eta", "lambda2", "Q0"]))
)
def test_the_perceptrons_phase_three(settings, columns):
    method, bias, eta, lambda2, Q = settings
    curves = theory.solve(
        "perceptron", Problem(bias=bias, lambda2=lambda2), columns["t"], eta=eta, start=Start(Q=Q), method=method
    )
    found = [curves.J[0], 1 - curves.omega[0], curves.E_g[0]]
    np.testing.assert_allclose(found, [columns["J"], columns["one_minus_omega"], columns["E_g"]], rtol=1e-3)


@pytest.mark.parametrize(("settings", "columns"), ENSEMBLES)
def test_exact_matches_an_independent_simulator(settings, columns):
    (rule, *arguments), options = ensemble_arguments(settings, columns)
    for given in [rule, lambda J, u, T: ~(u * T > 0)] if rule == "perceptron" else [rule]:
        curves = theory.solve(given, *arguments, **options)
        for name, slack in (("J", 0.01 * columns["J"]), ("E_g", 0.01 * columns["E_g"]), ("omega", 0.005)):
            assert np.all(np.abs(curves.mean(name) - columns[name]) <= 4 * columns[f"{name}_sem"] + slack), name
    # The table's standard errors are those of 1,000 runs, to two digits. A spread is known to 1/√2000 or worse.
    if settings[2] and rule != "hebb":
        assert curves.std("E_g")[-1] == pytest.approx(columns["E_g_sem"][-1] * 1000**0.5, rel=0.15)


@pytest.mark.parametrize("noise", [0, 0.2])
def test_hebb_without_bias(noise):
    t, k = np.array([1, 10, 1e6]), (1 - 2 * noise) * (2 / np.pi) ** 0.5
    curves = theory.solve("hebb", Problem(N=HUGE, noise=noise), t, eta=0.5, start=Start(Q=2, R=0.3))
    np.testing.assert_allclose(curves.R[0], 0.3 + 0.5 * k * t, rtol=2e-4)
    np.testing.assert_allclose((curves.J[0] * np.sin(curves.theta[0])) ** 2, 2 - 0.09 + 0.25 * t, rtol=2e-4)
    assert curves.E_g[0, -1] == pytest.approx((2 * np.pi * 1e6) ** -0.5 / (1 - 2 * noise), rel=2e-4)


@pytest.mark.parametrize(("bias", "low", "high"), [(0.3, -0.004, 0.004), (0.8, -0.004, 0.004), (0.9, -0.014, -0.010)])
def test_the_perceptrons_asymptote(bias, low, high):
    problem = Problem(N=HUGE, bias=bias, lambda2=0.287)
    assert low < theory.solve("perceptron", problem, [1e7]).E_g[0, 0] / theory.asymptote(problem, 1e7) - 1 < high


@pytest.mark.parametrize("eta", [0.3, 2])
def test_the_perceptron_under_noise(eta):
    assert theory.solve("perceptron", Problem(noise=0.15), [1e3], eta=eta).omega[0, 0] == pytest.approx(0.7, abs=1e-4)


@pytest.mark.parametrize("eta", [0.5, 1.5, 2.5])
def test_adatron_without_bias(eta):
    curves = theory.solve("adatron", Problem(), [1, 1e6], eta=eta)
    assert curves.E_g[0, 1] * 1e6 == pytest.approx(3 / (eta * (3 - eta)), rel=1e-3)
    assert (curves.Q[0, 0] < 1) == (eta < 2)


@pytest.mark.parametrize("bias", [0, 0.5])
def test_adatron_under_noise_shrinks_exponentially_until_it_underflows(bias):
    with pytest.warns(RuntimeWarning, match="Q underflows"):
        curves = theory.solve("adatron", Problem(bias=bias, lambda2=bias / 2, noise=0.2), [200, 300, 400, 1e5])
    first, second = np.diff(np.log(curves.Q[0, :3]))
    assert first < -5 and second == pytest.approx(first, rel=1e-2) and np.isnan(curves.Q[0, 3])


def test_adatron_diverges_past_its_edge():
    problem = Problem(bias=0.9, lambda2=0.287)
    assert np.isfinite(theory.solve("adatron", problem, [5], eta=1.8 / 0.81).E_g).all()
    with pytest.warns(RuntimeWarning, match="diverges"):
        curves = theory.solve("adatron", problem, [0, 1, 5], eta=2.2 / 0.81)
    assert curves.Q[0, 0] == 1 and np.isnan(curves.E_g[0, 1:]).all()


def test_no_curve_where_the_runs_part_ways():
    with pytest.warns(RuntimeWarning, match="no theory"):
        curves = theory.solve(lambda J, u, T: u * T > 0, Problem(bias=0.5, lambda2=0), [1, 10])
    assert np.isnan(curves.E_g).all() and "part ways" in curves.meta["no_theory"]


@pytest.mark.parametrize("omega", [1, 1 - 1e-8])
def test_no_curve_where_single_mistakes_decide(omega):
    with pytest.warns(RuntimeWarning, match="single mistakes"):
        theory.solve("perceptron", BIASED, [10], start=Start(R=omega, S=0.287 * omega))


def test_hebb_under_bias_drifts_by_the_mean_labelled_input():
    curves, sigma = theory.solve("hebb", BIASED, [4], eta=0.5), 0.75**0.5
    mean_label, mean_size = 2 * stats.norm.cdf(0.287 / sigma) - 1, stats.foldnorm.mean(0.287 / sigma, scale=sigma)
    S = 0.5 * 4 * (250 * mean_label + 0.287 * (mean_size - 0.287 * mean_label))
    assert (curves.R[0, 0], curves.S[0, 0]) == pytest.approx((0.5 * 4 * mean_size, S), rel=1e-4)


def test_hebb_carries_the_diffusion_of_S():
    arguments = ("hebb", Problem(bias=0.5, lambda2=0), [10])
    curves, runs = theory.solve(*arguments), simulate(*arguments, runs=1000, engine="reduced")
    assert abs(curves.E_g[0, 0] - runs.mean("E_g")[0]) < 4 * runs.sem("E_g")[0] < 0.02  # a fixed S would give 0.14
    assert curves.std("S")[0] == pytest.approx((1000 * 0.5**4 * 10) ** 0.5, rel=0.01)
    assert theory.solve("hebb", BIASED, [100]).E_g[0, 0] == pytest.approx(stats.norm.cdf(-0.287 / 0.75**0.5))


@pytest.mark.parametrize("sign", [1, -1])
def test_phase_one_is_the_limit_of_the_general_solver(sign):
    problem, start = dataclasses.replace(BIASED, N=10**12), Start(Q=10, S=sign * 1e6)
    phase = theory.phase_one(problem, start, eta=0.5)
    t = phase.duration * np.array([0, 0.3, 0.9, 1.1])
    curves = theory.solve("perceptron", problem, t, eta=0.5, start=start)
    np.testing.assert_allclose([curves.S[0, :3], curves.Q[0, :3]], [phase.S(t[:3]), phase.Q(t[:3])], rtol=1e-4)
    np.testing.assert_allclose(curves.E_g[0, :3], phase.E_g, rtol=1e-9)
    assert abs(curves.S[0, 3]) < 2 and curves.Q[0, 3] == pytest.approx(6, rel=1e-3) and np.isnan(phase.S(t[3]))


def test_the_general_law_of_the_perceptron_is_equation_13():
    state = {"Q": 2, "R": 1.1, "eta": 0.7, "through": 0.03}
    general, paper = theory.stationary_law("perceptron", BIASED, **state), theory.lattice_law(BIASED, **state)
    assert general.discrete and np.diff(general.S) == pytest.approx(0.7 * 0.25)
    np.testing.assert_allclose(general.probability, np.interp(general.S, paper.S, paper.probability), atol=1e-7)


def test_small_jumps_keep_their_variance():
    state = {"Q": 1, "R": 0.5, "eta": 0.001}
    spread, paper = (
        theory.stationary_law("perceptron", BIASED, through=None, **state),
        theory.lattice_law(BIASED, **state),
    )
    assert not spread.discrete and (spread.mean(), spread.std()) == pytest.approx((paper.mean(), paper.std()), rel=1e-3)


@pytest.mark.parametrize("rule", ["adatron", load_rule("logistic", gain=20)])
def test_a_continuous_law_against_simulation(rule):
    problem, state = Problem(N=10**12, bias=0.7, lambda2=0.3, noise=0.05), {"Q": 2, "R": 1.2}
    S = simulate(rule, problem, [5e-10], start=Start(**state), runs=4000, engine="reduced").S[:, 0]

    def p_value(eta):
        law = theory.stationary_law(rule, problem, eta=eta, **state)
        assert not law.discrete
        return stats.kstest(S, lambda x: np.interp(x, law.S, np.cumsum(law.probability) - law.probability / 2)).pvalue

    assert p_value(1) > 1e-3 > p_value(1.5)


def test_hebb_has_no_stationary_law():
    with pytest.raises(theory.NoTheory):
        theory.stationary_law("hebb", BIASED, Q=1, R=0)


def test_the_offset_diffuses_as_equation_14_says():
    problem, t = dataclasses.replace(BIASED, N=10**5), np.linspace(0, 0.01, 11)
    curves = simulate("perceptron", problem, t, runs=3000, engine="reduced")
    offsets = (curves.S[:, -1] + 0.125) % 0.25 - 0.125
    ratio = offsets.var() / theory.offset_variance(problem, t, curves.mean("E_g"))[-1]
    assert abs(ratio - 1) < 4 * (2 / 3000) ** 0.5 < 1 - 0.75  # so a missing σ² would show


def test_random_teachers_are_averaged_over():
    problem = Problem(N=500, bias=0.5)
    curves, runs = theory.solve("perceptron", problem, [0, 5]), simulate("perceptron", problem, [0, 5], runs=2000)
    typical = theory.solve("perceptron", dataclasses.replace(problem, lambda2=0), [0, 5])
    for name in ("E_g", "theta"):
        bound = 4 * runs.sem(name)[1] + 0.005 * runs.mean(name)[1]
        assert abs(curves.mean(name)[1] - runs.mean(name)[1]) < bound < abs(typical.mean(name)[1] - runs.mean(name)[1])
    assert curves.std("lambda1")[1] == pytest.approx(runs.std("lambda1")[1], rel=4 / 4000**0.5)
    assert curves.Q.shape == (1, 2) and curves.Q[0, 0] == pytest.approx(1) and np.isnan(curves.sem("Q")).all()


@pytest.mark.parametrize(
    ("rule", "S", "symmetric"),
    [
        ("adatron", 0, True),
        (lambda J, u, T, *, lambda1: (u - lambda1 * J).abs() * (u * T < 0), 0, True),
        (lambda J, u, T: (u * T < 0) * u**2 * u.tanh() * -T, 0, True),
        (lambda J, u, T: (u * T < 0) * (2 + u**3).abs() / 9, 0, False),
        ("adatron", 2, False),
        (lambda J, u, T: (u * T < 0) * (1.5 + T), 0, False),
        (lambda J, u, T, *, lambda2: (u * T < 0) * (1 + lambda2.tanh()), 0, False),
        (lambda J, u, T: (u * T < 0) * (1 + (u > 1e9)), 0, False),  # no probe gets that far
    ],
)
def test_opposite_teachers_share_a_solution_only_if_they_may(rule, S, symmetric):
    setup, t = LearningSetup.of(rule, Problem(bias=0.5), 1.0, Start(R=0.2, S=S)), np.array([0, 0.5])
    assert is_symmetric(setup) == symmetric
    together = solve_setup(setup, t, teachers=Teachers(np.array([0.3, -0.3, -0.1])))
    alone = solve_setup(setup, t, teachers=Teachers(np.array([-0.3])))
    for name in QUANTITIES:
        np.testing.assert_allclose(getattr(together, name)[1], getattr(alone, name)[0], rtol=1e-5, atol=1e-12)
    np.testing.assert_allclose(together.meta["rough"][1], alone.meta["rough"][0], rtol=0.05)


def test_a_rule_that_ignores_gross_mistakes_has_a_law_on_either_side():
    """Far out S hardly ever moves, so that rounding there could outweigh the whole law."""

    def robust(J, u, T):
        return (u * T < 0) * torch.exp(-((u / J / 0.3) ** 2) / 2)

    problems = [Problem(bias=0.7, noise=0.1, lambda2=value) for value in (-0.205, 0.205)]
    left, right = (theory.solve(robust, problem, [5]) for problem in problems)
    np.testing.assert_allclose([left.E_g, -left.S], [right.E_g, right.S], rtol=1e-4)
    np.testing.assert_allclose(left.std("S"), right.std("S"), rtol=1e-4)
    runs = simulate(robust, problems[0], [5], runs=1000, engine="reduced")
    assert abs(runs.mean("S") - left.mean("S")) < 4 * runs.sem("S") < abs(runs.mean("S") - right.mean("S"))
    assert runs.std("S") == pytest.approx(left.std("S"), rel=4 / 2000**0.5)


@pytest.mark.parametrize(
    ("rule", "lambda2", "eta", "guard"),
    [
        (lambda J, u, T: u.abs() < 0.5 * J, 0, 0.3, "_FAR"),
        (lambda J, u, T: (u * T <= 0) & (u * T > -0.5 * J), -0.5, 2, "_DOUBT"),
    ],
)
def test_runs_that_get_stuck_far_out_end_the_theory(rule, lambda2, eta, guard, monkeypatch):
    arguments = (rule, Problem(N=2000, bias=0.5, lambda2=lambda2, noise=0.1), [25])
    with pytest.warns(RuntimeWarning, match="get stuck"):
        assert np.isnan(theory.solve(*arguments, eta=eta).theta).all()
    monkeypatch.setattr(stragglers, guard, np.inf)
    monkeypatch.setattr(stragglers, "_FAR", np.inf)
    unguarded, runs = theory.solve(*arguments, eta=eta), simulate(*arguments, eta=eta, runs=300, engine="reduced")
    assert abs(runs.mean("theta") - unguarded.mean("theta")) > 4.5 * runs.sem("theta")


def test_many_times_are_interpolated_across_a_step_in_eta():
    def eta(t):
        return torch.where(t < 5, 1.0, 0.1)

    many = theory.solve("perceptron", BIASED, np.arange(1, 10_001) / 1000, eta=eta)
    few = theory.solve("perceptron", BIASED, [4.99, 5.05, 7.3], eta=eta)
    np.testing.assert_allclose(many.std("S")[[4989, 5049, 7299]], few.std("S"), rtol=3e-3)
    np.testing.assert_allclose(many.E_g[0, [4989, 5049, 7299]], few.E_g[0], rtol=1e-3)
    assert few.std("S")[2] < few.std("S")[0] / 2 < few.std("S")[1]


@pytest.mark.parametrize("rule", ["hebb", "perceptron"])
def test_a_schedule_need_not_be_valid_past_the_last_time(rule):
    assert np.isfinite(theory.solve(rule, BIASED, [0, 1, 3], eta=lambda t: 1 - t / 3).E_g).all()


@pytest.mark.parametrize(("noise", "constant"), [(0, 0.8834), (0.1, 1.8336), (0.2, 3.5908)])
def test_kinouchi_and_caticha(noise, constant):
    curves = theory.solve(load_rule("optimal", noise=noise), Problem(noise=noise), [1e6], start=Start(R=0.1))
    assert 1e6 * curves.E_g[0, 0] == pytest.approx(constant, rel=5e-4)


def test_S_keeps_its_spread_when_learning_stops():
    arguments, options = ("perceptron", BIASED, [3]), {"eta": lambda t: t < 2}
    expected, runs = theory.solve(*arguments, **options), simulate(*arguments, **options, runs=2000, engine="reduced")
    assert runs.std("S")[0] == pytest.approx(expected.std("S")[0], rel=4 / 4000**0.5)
