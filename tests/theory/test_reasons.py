"""Where the theory on the model would be off it declines, and its reason is true."""

import math

import numpy as np
import pytest
import torch
from support import BIASED

import pblab
from pblab import Problem, simulate, theory
from pblab.theory._gradient import on_model
from pblab.theory._perceptron import transient


def wide(J, u, T):
    v = u * T / (4 * J)
    return 3.2 * J * torch.exp(-v * v / 2) / math.sqrt(2 * math.pi) / (0.1 + 0.8 * torch.special.ndtr(v))


def test_a_small_N_is_not_called_a_divergence():
    settings = {"bias": 0.6, "lambda2": 0.287, "noise": 0.1}
    with pytest.warns(RuntimeWarning, match="too slow to settle.*Try N = 4,000"):
        theory.solve(wide, Problem(N=1000, **settings), [1])
    assert np.isfinite(theory.solve(wide, Problem(N=4000, **settings), [1]).E_g).all()


def test_a_divergence_is_not_blamed_on_N():
    with pytest.warns(RuntimeWarning, match="diverges") as said:
        theory.solve("adatron", BIASED, [1], eta=12)
    assert "Try N" not in str(said[0].message)


def test_a_remedy_that_lacks_only_settle_is_told_so():
    class Halved(pblab.Remedy):
        def update_weights(self, student, example):
            return self.rule.update_weights(student, example._replace(xi=example.xi / 2))

    with pytest.warns(RuntimeWarning, match="no settle beside Halved.update_weights"):
        theory.solve(Halved("adatron"), BIASED, [1])


def gap_in_standard_errors(curves, predicted, allowed):
    return (abs(predicted - curves.mean("E_g")[-1]) - allowed * predicted) / curves.sem("E_g")[-1]


@pytest.mark.parametrize(("bias", "lambda2"), [(0.03, 0.6), (0.05, 0.5), (0.03, 0.2)])
def test_centring_at_a_weak_bias_declines_where_it_would_be_off(bias, lambda2, monkeypatch):
    arguments = ("perceptron+centred", Problem(bias=bias, lambda2=lambda2), [10])
    with pytest.warns(RuntimeWarning, match="to find the mean input's direction"):
        assert np.isnan(theory.solve(*arguments).E_g).all()
    monkeypatch.setattr(transient, "_UNKNOWN_MEAN", math.inf)
    assert gap_in_standard_errors(simulate(*arguments, runs=32), theory.solve(*arguments).E_g[0, 0], 0.03) > 4


@pytest.mark.parametrize(("bias", "lambda2"), [(0.03, 0.03), (0.1, 0.3), (0.2, 1)])
def test_elsewhere_at_a_weak_bias_it_is_right(bias, lambda2):
    arguments = ("perceptron+centred", Problem(bias=bias, lambda2=lambda2), [10])
    assert gap_in_standard_errors(simulate(*arguments, runs=32), theory.solve(*arguments).E_g[0, 0], 0.03) < 4


def test_the_gradient_declines_where_infinite_N_is_far_off(monkeypatch):
    arguments = ("logistic", Problem(bias=0.03, lambda2=0.8), 1)
    with pytest.raises(theory.NoTheory, match=r"a²N = 0\.9 .*Raise N"):
        theory.error_at(*arguments)
    monkeypatch.setattr(on_model, "_FINITE_N", math.inf)
    assert gap_in_standard_errors(simulate(*arguments, runs=32), theory.error_at(*arguments).item(), 0.02) > 4


@pytest.mark.parametrize("objective", ["E_g", "E_online"])
def test_the_gradient_serves_at_a_weak_bias_where_it_is_right(objective):
    arguments = ("logistic", Problem(bias=0.1, lambda2=0.1), 3)
    found = theory.error_at(*arguments, objective=objective).item()
    assert found == pytest.approx(simulate(*arguments, runs=32).mean(objective)[-1], rel=0.02)
