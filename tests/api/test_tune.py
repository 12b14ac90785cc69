import numpy as np
import pytest
import torch
from support import small_data

import pblab
from pblab import Problem, tune
from pblab._core.data import without_test_part


def test_adatrons_best_rate():
    best = tune("adatron", Problem(), 1e4)
    assert best.eta == pytest.approx(1.5, rel=0.02) and best.E_g * 1e4 == pytest.approx(4 / 3, rel=0.005)


def test_the_best_assumed_noise_is_the_true_one():
    problem, start = Problem(noise=0.2), pblab.Start(R=0.3)
    best = tune(pblab.load_rule("optimal", noise=0.1), problem, 10, eta=1, parameters={"noise": (0, 0.4)}, start=start)
    assert best.eta == 1 and best.parameters == {"noise": pytest.approx(0.2, abs=0.005)}
    assert pblab.theory.solve(best.rule, problem, [10], start=start).E_g[0, 0] == best.E_g


def test_a_search_that_ends_on_a_bound_says_so():
    with pytest.warns(RuntimeWarning, match="bound of eta"):
        assert tune("hebb", Problem(), 1, eta=(0.1, 2)).eta == pytest.approx(2)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"parameters": ["kapa"]}, "Did you mean 'kappa'"),
        ({"eta": 1}, "nothing to tune"),
        ({"eta": (2, 1)}, "low < high"),
    ],
)
def test_bad_arguments(options, words):
    with pytest.raises(ValueError, match=words):
        tune("margin", Problem(), 1, **options)


def with_test_labels(sign):
    data = small_data(600, test=0.3)
    return pblab.Data(data.inputs, data.labels, test=(data.test_inputs * (2 + sign), sign * data.test_labels))


@pytest.mark.parametrize("objective", ["E_g", "E_online"])
@pytest.mark.parametrize("method", ["theory", "simulation"])
def test_other_test_rows_change_only_the_test_error(method, objective):
    right, flipped = (tune("logistic", with_test_labels(s), 3, method=method, objective=objective) for s in (1, -1))
    assert (right.eta, right.value, right.evaluations) == (flipped.eta, flipped.value, flipped.evaluations)
    assert right.E_g == pytest.approx(1 - flipped.E_g) and right.E_g < 0.5


def test_on_data_it_lowers_the_error_of_rows_that_were_held_out():
    data = small_data(600)
    part = without_test_part(data, 0.25, 0)
    assert sorted(map(tuple, [*part.inputs, *part.test_inputs])) == sorted(map(tuple, data.inputs))
    assert part.test_labels.size == 150 and part.test_labels.mean() == pytest.approx(data.labels.mean(), abs=0.01)
    best = tune("logistic", data, 3, method="theory")
    errors = [pblab.theory.solve("logistic", part, [3], eta=k * best.eta).E_g[0, 0] for k in (1, 0.5, 2)]
    assert errors[0] == min(errors)
    assert best.value == pblab.simulate("logistic", part, [3], eta=best.eta, runs=range(32, 64)).mean("E_g")[0]
    assert np.isnan(best.E_g)


@pytest.mark.filterwarnings("ignore:The search")
@pytest.mark.parametrize(("method", "chosen_by"), [("auto", "simulation"), ("theory", "theory")])
def test_on_data_every_error_comes_from_runs(method, chosen_by):
    """The theory is far off on these inputs, which have heavy tails."""
    inputs = np.exp(np.random.default_rng(0).normal(size=(2000, 20)))
    data = pblab.Data(inputs, inputs[:, :10].sum(1) > inputs[:, 10:].sum(1), test=0.25, intercept=True)
    best = tune("adatron+standardised", data, 10, method=method)
    fresh = pblab.simulate(best.rule, data, [10], eta=best.eta, runs=range(32, 64))
    assert (best.method, best.E_g, best.E_g_sem) == (chosen_by, fresh.mean("E_g")[0], fresh.sem("E_g")[0])


def test_without_validation_it_lowers_the_training_error():
    best = tune("logistic", small_data(600), 3, validation=0)
    fresh = pblab.simulate("logistic", small_data(600), [3], eta=best.eta, runs=range(32, 64))
    assert best.value == fresh.mean("E_t")[0]


@pytest.mark.parametrize("parameters", [(), ["gain"]])
def test_the_theory_searches_all_the_bounds_before_it_gives_up(parameters):
    def strong(J, u, T, gain=30.0):
        return gain * torch.relu(-u * T)

    problem = Problem(N=500, bias=0.5, lambda2=0.287)
    best = tune(strong, problem, 3, method="theory", parameters=parameters)
    assert best.value == pytest.approx(tune("adatron", problem, 3).value, rel=0.01)


@pytest.mark.slow
def test_simulation_finds_the_theorys_rate():
    problem = Problem(N=200)
    best = tune("adatron", problem, 100, method="simulation")
    assert best.eta == pytest.approx(tune("adatron", problem, 100).eta, abs=0.2)
    fresh = pblab.simulate("adatron", problem, [100], eta=best.eta, runs=range(32, 64))
    assert (best.value, best.sem) == (best.E_g, best.E_g_sem) == (fresh.mean("E_g")[0], fresh.sem("E_g")[0])


@pytest.mark.parametrize(
    ("rule", "options", "grid"),
    [
        ("logistic+averaged", {}, {"eta": np.geomspace(0.1, 100, 19)}),
        (
            "probit+standardised",
            {"eta": 1, "parameters": ["prior"]},
            {"parameters": {"prior": np.geomspace(0.2, 150, 12)}},
        ),
    ],
)
def test_without_a_theory_it_is_as_good_as_a_grid(rule, options, grid):
    problem = Problem(N=50, bias=0.5, lambda2=0.3, noise=0.05, inputs="gaussian")
    best = tune(rule, problem, 5, **options)
    study = pblab.sweep(rule, [5], problem=problem, runs=range(32, 64), theory=False, **grid)
    errors = [row["E_g"] for row in study.rows]
    assert best.method == "simulation" and best.value < min(errors) + best.sem < max(errors) - 3 * best.sem


def test_the_theory_alone_refuses_a_rule_without_one():
    with pytest.raises(ValueError, match="has a theory"):
        tune("logistic+averaged", Problem(), 1, method="theory")


@pytest.mark.filterwarnings("ignore:The search")
def test_data_too_wide_for_the_theory_are_simulated():
    assert tune("logistic", small_data(40, 5001), 0.01, runs=2).method == "simulation"


@pytest.mark.filterwarnings("ignore:The search")
def test_a_finite_set_is_simulated_although_it_has_a_theory():
    assert tune("logistic", Problem(N=50, training_set=100), 0.1, runs=2).method == "simulation"


def test_a_candidate_that_diverges_is_the_worst():
    problem = Problem(N=20, inputs="gaussian")
    assert 0.5 < tune("adatron", problem, 100, eta=(0.1, 1e4), method="simulation", runs=8).eta < 3
    with pytest.raises(ValueError, match="settings tried diverge"):
        tune("adatron", problem, 100, eta=(1e3, 1e4), method="simulation", runs=2)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"validation": 1}, "share"),
        ({"validation": 1e-9}, "none"),
        ({"runs": 1}, "runs"),
        ({"objective": "Q"}, "E_online"),
    ],
)
def test_bad_arguments_on_data(options, words):
    with pytest.raises(ValueError, match=words):
        tune("logistic", small_data(), 1, **options)


def test_the_command(cli):
    status, out, _ = cli("tune logistic margin --data breast_cancer --test 0.25 --t-max 1 --vary kappa=0.01:2")
    best = tune("logistic", pblab.Data.read("breast_cancer", test=0.25), 1)
    assert status == 0 and f"--eta {best.eta:.4g}\n" in out and out.count("--set kappa=") == 1
    assert f"held out at t = 1: {best.value:.4g}" in out and f"all training rows: {best.E_g:.4g}" in out
    for flags, words in (("--eta 1:2:3", "LOW:HIGH"), ("--vary gian", "Did you mean 'gain'")):
        status, _, err = cli(f"tune logistic {flags}")
        assert status == 2 and words in err


@pytest.mark.slow
def test_a_choice_on_the_flow_is_the_exact_solvers_too():
    problem = pblab.Problem(bias=0.8, lambda2=0.287)
    best = tune("bayes+centred", problem, 10)
    below, at, above = (pblab.theory.solve(best.rule, problem, [10], eta=best.eta * k).E_g[0, 0] for k in (0.9, 1, 1.1))
    assert best.E_g == at < min(below, above)
