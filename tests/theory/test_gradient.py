"""`error_at` resolves a gradient, or refuses it."""

import math

import numpy as np
import pytest
import torch
from torch import nn, sigmoid

import pblab
from pblab import Problem, Start, theory
from pblab.theory._gradient import resolution

T_END = 5
START = Start(R=0.3)
BIASED = Problem(N=10**6, bias=0.5, lambda2=0.287)


class Written(pblab.Rule):
    """F(p, J, uT, t, the memory)."""

    def __init__(self, value, F):
        super().__init__()
        self.p = nn.Parameter(torch.tensor(value, dtype=torch.float64))
        self.F = F

    def forward(self, J, u, T, *, t):
        return self.F(self.p, J, u * T, t, getattr(self, "level", None))


class Remembering(Written):
    """With a memory that follows target(p, uT, t) at the rate 1."""

    def __init__(self, value, F, target):
        super().__init__(value, F)
        self.target = target
        self.register_memory("level", 0.9)

    def update_memory(self, example):
        target = self.target(self.p, example.u * example.T, example.seen / example.N)
        self.level = self.level + (1.0 * target - self.level) / example.N


def soft(x):
    return sigmoid(-3 * x)


def by_level(p, J, x, t, level):
    return 2 * level * soft(x)


def as_rule(F, target=None):
    def make(value):
        rule = Remembering(value, F, target) if target else Written(value, F)
        return rule, 1.0, rule.p

    return make


def as_schedule(eta, rule="perceptron"):
    def make(value):
        p = torch.tensor(value, dtype=torch.float64, requires_grad=True)
        return rule, lambda t: eta(p, t), p

    return make


def gradient(make, value, problem):
    rule, eta, p = make(value)
    return torch.autograd.grad(theory.error_at(rule, problem, T_END, eta=eta, start=START).log(), p)[0].item()


def finite_difference(make, value, problem, h=0.02):
    def log_error(at):
        rule, eta, _ = make(at)
        return math.log(theory.solve(rule, problem, [T_END], eta=eta, start=START).E_g[0, 0])

    return (log_error(value + h) - log_error(value - h)) / (2 * h)


def is_near(found, expected):
    """The absolute part is the noise of the finite difference."""
    return abs(found - expected) <= 0.05 * abs(expected) + 5e-4


def drawn_case(seed):
    """A step of random place, width and height in one input. The parameter is its place, or its height."""
    random = np.random.default_rng(seed)
    spans = [(-0.8, 1.5), (0.3, 4.5), (0.3, 4.5), (1.02, 1.25), (-0.8, 1.0), (0.3, 4.0), (0.45, 0.8), (0.3, 4.5)]
    kind = seed % len(spans)
    place = random.uniform(*spans[kind])
    width = 10 ** random.uniform(-3, -0.7)
    height = random.choice([0.0, 0.1, 0.5, 1.0]) if seed % 3 == 0 else random.uniform(0.1, 1.2)

    def step(p, x):
        return p * sigmoid((place - x) / width) if seed % 3 == 0 else height * sigmoid((p - x) / width)

    def band(x):
        return sigmoid((0.5 - x) / 0.01) * sigmoid((x - 0.35) / 0.01)

    makers = [
        as_rule(lambda p, J, x, t, _: soft(x) / 2 + step(p, x)),
        as_schedule(lambda p, t: 0.2 + step(p, t)),
        as_rule(lambda p, J, x, t, _: soft(x) * (0.2 + step(p, t))),
        as_rule(lambda p, J, x, t, _: soft(x) * (0.6 + step(p, J))),
        as_rule(by_level, lambda p, x, t: 0.1 + step(p, x)),
        as_rule(by_level, lambda p, x, t: 0.1 + step(p, t)),
        as_rule(lambda p, J, x, t, level: soft(x) * (1.5 - step(p, level)), lambda p, x, t: soft(x)),
        as_rule(lambda p, J, x, t, _: soft(x) / 4 + 3 * band(x) * step(p, t)),
    ]
    problem = [Problem(), Problem(noise=0.1), BIASED][random.integers(3)]
    return makers[kind], height if seed % 3 == 0 else place, problem


def outcome(seed):
    make, value, problem = drawn_case(seed)
    try:
        found = gradient(make, value, problem)
    except theory.NoTheory:
        return "refused"
    return "right" if is_near(found, finite_difference(make, value, problem, h=0.005)) else "wrong"


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [range(first, first + 8) for first in range(0, 32, 8)])
def test_a_steep_part_of_random_place_and_width_is_resolved_or_refused(seeds):
    outcomes = [outcome(seed) for seed in seeds]
    assert "wrong" not in outcomes and 2 * outcomes.count("right") >= len(outcomes), outcomes


def test_a_length_that_comes_to_rest_on_a_steep_step():
    make = as_rule(lambda p, J, x, t, _: soft(x) * (0.6 + p * sigmoid((1.069 - J) / 0.00225)))
    assert is_near(gradient(make, 1.0, Problem(noise=0.1)), finite_difference(make, 1.0, Problem(noise=0.1), h=0.005))


def test_with_grids_that_ignore_steep_parts_that_test_fails(monkeypatch):
    monkeypatch.setattr(resolution, "_VALUE_MISFIT", 1e3)
    monkeypatch.setattr(resolution, "_DERIVATIVE_MISFIT", 1e3)
    assert "wrong" in map(outcome, range(1, 8))


def staircase(p, t):
    return p * 0.6 ** torch.floor(t)


ANSWERED = {
    "a narrow bump whose height is 0": (as_rule(lambda p, J, x, t, _: soft(x) + 9 * p / (1 + (50 * x + 9) ** 4)), 0.0),
    "a pulse in time whose height is 0": (as_schedule(lambda p, t: 0.5 + p * torch.exp(-((5 * t - 19) ** 2))), 0.0),
    "the width of a steep margin": (as_rule(lambda p, J, x, t, _: sigmoid((0.3 - x) * (-3 * p).exp() * 99)), 0.5),
    "a kink that moves": (as_rule(lambda p, J, x, t, _: torch.relu(p - x)), 0.3),
    "fixed jumps in time": (as_schedule(staircase), 0.7),
    "a fixed jump of the memory at u = 0": (as_rule(by_level, lambda p, x, t: p * (x <= 0)), 0.7),
}


@pytest.mark.parametrize(("make", "value"), ANSWERED.values(), ids=ANSWERED)
def test_what_has_a_gradient_gets_it(make, value):
    expected = finite_difference(make, value, Problem())
    assert abs(expected) > 0.005 and is_near(gradient(make, value, Problem()), expected)


def through_numpy(x):
    return torch.from_numpy(np.tanh(x.numpy()))


REFUSED = {
    "a parameter partly detached": (as_rule(lambda p, J, x, t, _: p * soft(x * p.detach())), "autograd does not see"),
    "a parameter as a number": (as_rule(lambda p, J, x, t, _: p * soft(x * p.item())), "autograd does not see"),
    "a parameter's data": (as_rule(lambda p, J, x, t, _: soft(x * p.data)), "autograd does not see"),
    "a detached schedule": (as_schedule(lambda p, t: p / (p.detach() + t)), "schedule depends"),
    "a detached field in the memory": (as_rule(by_level, lambda p, x, t: p * soft(x.detach())), "memory level depends"),
    "a detached parameter there": (as_rule(by_level, lambda p, x, t: p * soft(x * p.detach())), "memory level depends"),
    "a detached memory": (
        as_rule(lambda p, J, x, t, m: m.detach() * soft(x), lambda p, x, t: p * soft(x)),
        "F depends",
    ),
    "NumPy": (as_rule(lambda p, J, x, t, _: p * (1 - through_numpy(x))), "autograd cannot follow"),
    "a small jump": (as_rule(lambda p, J, x, t, _: soft(x) + 0.02 * (x < p / 2)), "F jumps at a field"),
    "a jump of the memory": (as_rule(by_level, lambda p, x, t: x < p / 2), "memory level jumps at a field"),
    "one that is at 0 for now": (as_rule(by_level, lambda p, x, t: x < p - 1), "position may be a parameter"),
    "a jump in the schedule": (as_schedule(lambda p, t: 0.2 + (t < 2 * p)), "time may be a parameter"),
    "a jump of the memory in time": (as_rule(by_level, lambda p, x, t: 0.2 + (t < p)), "time may be a parameter"),
    "a jump with the length": (as_rule(lambda p, J, x, t, _: p * soft(x) * (1 + (J < 1.1))), "jumps as J"),
    "a jump with the memory": (as_rule(lambda p, J, x, t, m: p * soft(x) * (1 + (m < 0.6)), lambda p, x, t: 0), "as J"),
}


@pytest.mark.parametrize(("make", "words"), REFUSED.values(), ids=REFUSED)
def test_what_has_none_is_refused_with_the_cause(make, words):
    with pytest.raises(theory.NoTheory, match=words):
        gradient(make, 1.0, Problem())


def test_a_rule_may_be_smooth_in_lambda1_but_not_steep():
    def make(width):
        def with_place(value):
            p = torch.tensor(value, dtype=torch.float64, requires_grad=True)
            return lambda J, u, T, *, lambda1: soft(u * T) * (1 + sigmoid((p - lambda1) / width)), 0.3, p

        return with_place

    assert is_near(gradient(make(0.5), 0.3, BIASED), finite_difference(make(0.5), 0.3, BIASED))
    with pytest.raises(theory.NoTheory, match="steeper in lambda1"):
        gradient(make(0.005), 0.3, BIASED)
