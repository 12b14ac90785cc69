"""`error_at`, `train` and `tune` on problems beyond the paper's model."""

import dataclasses

import pytest
import torch
from support import small_data

import pblab
from pblab import Gaussian, Problem, Start, load_rule, simulate
from pblab.theory import NoTheory, error_at, solve

POWER_LAW = Problem(bias=0.5, lambda2=0.4, inputs=Gaussian(spectrum=lambda k: 1 / (k + 10)))
COMMITTEE = Problem(N=10**4, teachers=2, target="erf", regression=True, noise=0.1)
LEANING = {"start": Start(Q=0.3, R=0.1)}


@pytest.mark.parametrize(
    ("rule", "problem", "options", "objective"),
    [
        ("perceptron", POWER_LAW, {}, "E_g"),
        ("bayes+centred", POWER_LAW, {}, "E_online"),
        ("lms", dataclasses.replace(POWER_LAW, regression=True, noise=0.2), {"batch": 4}, "E_g"),
        (load_rule("backprop", head=1.0), COMMITTEE, LEANING, "E_g"),
        (load_rule("backprop", activation="relu"), dataclasses.replace(COMMITTEE, target="relu"), LEANING, "E_g"),
    ],
)
def test_the_gradient_for_eta_is_the_slope_of_solve(rule, problem, options, objective):
    eta = torch.tensor(0.5, dtype=torch.float64, requires_grad=True)
    error = error_at(rule, problem, 2, eta=eta, objective=objective, **options)
    error.backward()
    below, above = (solve(rule, problem, [2], eta=each, **options).mean(objective)[0] for each in (0.48, 0.52))
    assert error.item() == pytest.approx((below + above) / 2, 0.01)
    is_sampled = getattr(rule, "activation", None) == "relu"
    assert eta.grad.item() == pytest.approx((above - below) / 0.04, 0.1 if is_sampled else 0.01)


class Margin(pblab.Rule):
    def __init__(self, hidden=False):
        super().__init__()
        self.hidden = hidden
        self.margin = torch.nn.Parameter(torch.tensor(0.5))

    def forward(self, J, u, T):
        return torch.sigmoid(3 * self.margin.detach() - u * T) if self.hidden else u * T < self.margin


@pytest.mark.parametrize(
    ("rule", "problem", "options", "words"),
    [
        (Margin(), POWER_LAW, {}, "finite difference"),
        (Margin(hidden=True), POWER_LAW, {}, "finite difference"),
        ("backprop", dataclasses.replace(COMMITTEE, regression=False), LEANING, "too rough"),
        ("backprop", dataclasses.replace(COMMITTEE, bias=0.5), LEANING, "different wells"),
        ("perceptron", Problem(), {"batch": 500}, "no small step"),
        ("lms", small_data(), {}, "DeltaRule"),
    ],
)
def test_a_wrong_gradient_is_refused(rule, problem, options, words):
    with pytest.raises(NoTheory, match=words):
        error_at(rule, problem, 2, **options)


class Gated(pblab.DeltaRule):
    """Backprop, with a slope whose width is to be learned."""

    def __init__(self):
        super().__init__(2)
        self.width = torch.nn.Parameter(torch.tensor(0.0))

    def output(self, u):
        return torch.erf(u / 2**0.5).sum(-1)

    def forward(self, J, u, T):
        return (T - self.output(u))[..., None] * torch.exp(-u * u * self.width.exp() / 2)


@pytest.mark.slow
def test_a_rule_for_hidden_units_is_learned(tmp_path):
    trained = pblab.train(Gated(), COMMITTEE, 5, steps=5, lr=0.2, out=tmp_path, **LEANING)
    before, after = (
        simulate(rule, COMMITTEE, [5], runs=32, engine="reduced", **LEANING) for rule in (Gated(), trained.rule)
    )
    gain = before.E_g - after.E_g
    assert gain.mean() > 5 * gain.std() / 32**0.5
    assert trained.E_g == pytest.approx(after.mean("E_g")[0], 0.03)


@pytest.mark.slow
def test_a_rule_learned_for_a_power_law_beats_logistic_at_its_best(tmp_path):
    best = pblab.tune("logistic", POWER_LAW, 10)
    trained = pblab.train("network", POWER_LAW, 10, steps=12, out=tmp_path)
    tuned = simulate("logistic", POWER_LAW, [10], eta=best.eta, runs=128)
    learned = simulate(trained.rule, POWER_LAW, [10], runs=128)
    gain = tuned.E_g - learned.E_g
    assert best.method == "theory" and gain.mean() > 5 * gain.std() / 128**0.5
