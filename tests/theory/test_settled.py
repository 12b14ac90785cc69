"""The theory of a remedy whose memory settles."""

import re

import numpy as np
import pytest
import torch
from support import small_data

import pblab
from pblab import Problem, compare, simulate, theory
from pblab.theory._settling import gains as gains_module

BIASED = Problem(N=500, bias=0.5, lambda2=0.3)


class Whitened(pblab.Remedy):
    """Divides each weight's step by its input's mean square, and then bends it."""

    def __init__(self, rule, bend=lambda xi, student, example: xi):
        super().__init__(rule)
        self.bend = bend
        self.register_memory("square", 1.0, per_weight=True)

    def update_weights(self, student, example):
        self.square = self.square + (example.xi**2 - self.square) / (example.seen + 2)
        xi = self.bend(0.5 * example.xi / self.square, student, example)
        return self.rule.update_weights(student, example._replace(xi=xi))

    def settle(self, mean, variance):
        self.square = mean**2 + variance
        self.rule.settle(mean, variance)


def reason_against(rule, problem=BIASED):
    with pytest.warns(RuntimeWarning, match="no theory"):
        curves = theory.solve(rule, problem, [1])
    assert np.isnan(curves.E_g).all()
    return curves.meta["no_theory"]


@pytest.mark.parametrize(
    "rule",
    ["perceptron+centred", "adatron+standardised", "logistic+centred+standardised", Whitened("adatron")],
    ids=str,
)
def test_the_simulation_agrees(rule):
    assert compare(simulate(rule, BIASED, 20, runs=32)).agrees


@pytest.mark.slow
@pytest.mark.parametrize("bias", [0, 0.8])
@pytest.mark.parametrize("rule", ["bayes+centred", "logistic+standardised"])
def test_the_simulation_agrees_at_other_biases(rule, bias):
    assert compare(simulate(rule, Problem(bias=bias, lambda2=0.3 if bias else None), 20, runs=32)).agrees


def test_an_error_in_keep_is_rejected():
    curves = simulate("perceptron+centred", Problem(bias=0.8, lambda2=0.3), 20, runs=64)
    assert compare(curves).agrees
    assert compare(curves, rule=pblab.load_rule("perceptron+centred", keep=0.2)).agrees is False


@pytest.mark.parametrize("bias", [0.3, 0.8])
def test_the_gains_have_their_closed_forms(bias):
    def gains(name):
        rule = pblab._rule.validated.ValidatedRule(pblab.load_rule(name, keep=0.07))
        return gains_module._settled(rule, 100, bias)[1]

    variance = 1 - bias**2
    assert gains("hebb+centred")[2:4] == pytest.approx((1 / variance, 0.07 / variance), rel=1e-3)
    assert gains("hebb+standardised")[2:4] == pytest.approx((1 / variance, min(0.07 / bias**2, 1 / variance)), rel=1e-3)


@pytest.mark.parametrize(
    ("bend", "words"),
    [
        (lambda xi, student, example: torch.tanh(xi), "not linear"),
        (lambda xi, student, example: xi.clamp(-50, 50), "not linear"),
        (lambda xi, student, example: xi / xi.norm(dim=-1, keepdim=True), "not linear"),
        (lambda xi, student, example: xi * (1 + student**2), "the student or the label"),
        (lambda xi, student, example: xi * (2 + example.T), "the student or the label"),
        (lambda xi, student, example: xi * (1 + 1000 / (1000 + example.seen)), "number of examples"),
    ],
)
@pytest.mark.parametrize("problem", [BIASED, small_data()], ids=["model", "data"])
def test_what_is_not_a_fixed_linear_map_is_declined(bend, words, problem):
    assert words in reason_against(Whitened("logistic", bend), problem)


def test_a_settle_that_is_wrong_is_declined():
    class Careless(Whitened):
        def settle(self, mean, variance):
            self.square = variance

    assert "does not give its memory square" in reason_against(Careless("logistic"))


@pytest.mark.parametrize("rule", ["probit+standardised", "logistic+centred+momentum"])
def test_an_update_without_settle_is_declined(rule):
    assert re.search(r"no settle beside (Probit|Momentum)\.update_weights", reason_against(rule))


def test_centring_narrows_the_stationary_law_as_a_smaller_rate_would():
    centred = theory.stationary_law("logistic+centred", BIASED, Q=1, R=0.8)
    plain = theory.stationary_law("logistic", BIASED, Q=1, R=0.8, eta=0.05 / 0.75)
    assert centred.std() == pytest.approx(plain.std(), rel=1e-3)


@pytest.mark.parametrize("objective", ["E_g", "E_online"])
@pytest.mark.parametrize("rule", ["logistic+centred", "network+standardised"])
def test_the_gradient_on_the_model(rule, objective):
    problem = Problem(N=10**4, bias=0.5, lambda2=0.3)
    eta = torch.tensor(0.7, dtype=torch.float64, requires_grad=True)
    error = theory.error_at(rule, problem, 5, eta=eta, objective=objective)
    error.backward()
    low, here, high = (theory.solve(rule, problem, [5], eta=x).mean(objective)[0] for x in (0.68, 0.7, 0.72))
    assert error.item() == pytest.approx(here, rel=0.005)
    assert eta.grad.item() == pytest.approx((high - low) / 0.04, rel=0.02)


def test_a_weight_in_a_remedys_map_has_no_gradient():
    factor = torch.tensor(1.0, dtype=torch.float64, requires_grad=True)
    with pytest.raises(theory.NoTheory, match="none for a remedy's maps"):
        theory.error_at(Whitened("logistic", lambda xi, student, example: factor * xi), BIASED, 1)
