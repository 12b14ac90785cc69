import pytest

import pblab
from pblab import Problem, tune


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
