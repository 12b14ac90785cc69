"""`transform_input`: its contract, its nesting, its sharing, and the rules that had the name before."""

import numpy as np
import pytest
import torch
from support import assert_engines_agree, assert_identical, small_data, through_numpy

import pblab
from pblab import Problem, simulate
from pblab._engines.cpu.dense import Dense
from pblab._engines.cpu.native_rule import native_rule
from pblab._rule.validated import ValidatedRule
from pblab.remedies import Standardised

GAUSSIAN = Problem(N=21, bias=0.5, inputs="gaussian")
SCALED = """import torch, pblab
class Scaled(pblab.Remedy):
    def __init__(self, rule):
        super().__init__(rule)
        self.register_memory("square", 0.0, per_weight=True)
        self.register_memory("rate", 1.0)
    def transform_input(self, example):
        self.square = self.square + (example.xi**2 - self.square) / (example.seen + 1)
        return self.rule.transform_input(example._replace(xi=example.xi * (self.square + 1e-8).rsqrt()))
    def measured_weights(self, student):
        return self.rule.measured_weights(student) * (self.square + 1e-8).rsqrt()
    def update_weights(self, student, example):
        self.rate = self.rate * 0.99
        return self.rule.update_weights(student, example._replace(step=example.step * self.rate / (1 + self.square)))
"""


def scaled(rule="logistic", old="", new=""):
    assert old in SCALED
    with open("scaled.py", "w") as file:  # noqa: PTH123
        file.write(SCALED.replace(old, new, 1))
    return f"{rule}+scaled.py"


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("problem", [GAUSSIAN, small_data(N=70)])
@pytest.mark.parametrize(("inner", "outer"), [("bayes", ""), ("pa+averaged", "+centred"), ("arow", "+standardised")])
def test_a_users_transform_compiles_and_nests(inner, outer, problem, dtype):
    assert_engines_agree(scaled(inner) + outer, problem, [0, 0.5, 2], runs=2, dtype=dtype, weight_decay=0.1)


def test_an_average_may_stand_inside_or_outside():
    outside, inside = (
        simulate(f"probit+{a}+{b}", GAUSSIAN, 3)
        for a, b in (("standardised", "averaged"), ("averaged", "standardised"))
    )
    assert_identical(outside, inside, ["student", "measured", "mistakes"])
    assert not np.allclose(outside.measured, simulate("probit+standardised", GAUSSIAN, 3).measured)


def test_a_rule_that_does_not_compile_takes_a_transform_on_torch():
    with pytest.warns(RuntimeWarning, match="Falling back"):
        slow = simulate(Standardised(through_numpy), GAUSSIAN, 2)
    np.testing.assert_allclose(slow.measured, simulate("logistic+standardised", GAUSSIAN, 2).measured)


BREACHES = {
    ("(example.seen + 1)", "(example.seen + example.T + 2)"): r"reads example.T \(scaled.py:8\)",
    ("(example.seen + 1)", "(example.seen + self.rate)"): r"reads the memory rate, .*\(scaled.py:8\)",
    ("self.rate * 0.99", "self.rate * 0.99; self.square = self.square / 2"): r"assigns the memory square.*scaled.py:12",
    ("(student) * (self.square + 1e-8)", "(student) * (self.square + 1e-3)"): r"gives another field.*scaled.py:10",
    ("def measured_weights", "def measured"): r"has no measured_weights.*scaled.py:7",
    ("example.xi**2 -", "example.xi.mean(0)**2 -"): r"not elementwise: it calls mean \(scaled.py:8\)",
    ("example.xi**2 -", "torch.rand_like(example.xi) -"): r"random numbers.*scaled.py:8",
    ("example.xi**2 -", "example.xi.mul_(2)**2 -"): "changes its input xi",
    ("(example.seen + 1)", "example.seen"): r"gives .* at seen = 0 \(scaled.py:7\)",
    ("return self.rule.transform_input(", "return ("): r"returns .*tensor or a number",
}


@pytest.mark.parametrize("edit", BREACHES)
def test_a_breach_is_refused_with_its_line(edit):
    with pytest.raises(ValueError, match=BREACHES[edit]):
        pblab.check_rule(scaled("logistic", *edit))


@pytest.mark.parametrize(
    ("old", "new"),
    [("self.rule.measured_weights(student)", "student"), ("self.rule.transform_input(", "(lambda each: each.xi)(")],
)
def test_a_layer_that_does_not_pass_the_call_on_is_refused(old, new):
    assert pblab.check_rule(scaled("logistic", old, new)).engine == "fused"
    with pytest.raises(ValueError, match=r"does not call Standardised.* \(scaled.py:\d+\)"):
        pblab.check_rule(scaled("logistic+standardised", old, new))


def test_a_rule_that_reads_the_geometry_is_refused():
    with pytest.raises(ValueError, match=r"reads .*theta.* under Standardised.transform_input \(optimal.py:"):
        pblab.check_rule("optimal+standardised")


def test_learners_share_an_equal_transform_and_get_the_bits_that_they_get_alone(monkeypatch):
    def diverges(J, u, T):
        return 1e60 * (1 + J)

    calls, table_of = [], Dense.table_of.__func__

    def watched(cls, engines):
        table = table_of(cls, engines)
        calls.append(np.count_nonzero(table["transform_input"][0]))
        return table

    monkeypatch.setattr(Dense, "table_of", classmethod(watched))
    rules = [
        Standardised(diverges),
        "probit+standardised",
        "bayes+standardised+averaged",
        "pa",
        Standardised("hebb", 0.5),
    ]
    with pytest.warns(RuntimeWarning, match="1 of 5 cells"):
        study = pblab.sweep(rules, 300, problem=GAUSSIAN, runs=3, theory=False)
    assert calls[0] == 2
    for k, rule in enumerate(rules[1:], 1):
        assert_identical(study.curves(k), simulate(rule, GAUSSIAN, 300, runs=3))


class Shuffling(pblab.Rule):
    """Each memory takes a sum, and some of the others, in an order that a seed gives."""

    def __init__(self, seed=0):
        super().__init__()
        self.plan = np.random.default_rng(seed).choice(list("abc"), (4, 3)).tolist()
        for name in "abc":
            self.register_memory(name, 0.5, per_weight=True)

    def forward(self, J, u, T):
        return 1

    def update_weights(self, student, example):
        old = {name: getattr(self, name) for name in "abc"}
        for name in "abc":
            setattr(self, name, old[name] * 0.5 + example.xi)
        for target, former, summed in self.plan:
            total = getattr(self, summed).mean(-1, keepdim=True)
            setattr(self, target, getattr(self, target) + old[former] * total.tanh())
        return student + getattr(self, self.plan[0][0]) * old[self.plan[1][1]]


@pytest.mark.parametrize("seed", range(6))
def test_storing_a_memory_early_never_loses_a_value_that_a_later_pass_needs(seed):
    """`native_rule` holds the compiled code against the module."""
    assert "update_weights" in native_rule(ValidatedRule(Shuffling(seed)))


OTHER_USES = {
    "a flag": lambda rule, name: setattr(rule, name, 2.0),
    "a memory": lambda rule, name: rule.register_memory(name, 2.0),
    "a parameter": lambda rule, name: setattr(rule, name, torch.nn.Parameter(torch.tensor(2.0))),
    "a buffer": lambda rule, name: rule.register_buffer(name, torch.tensor(2.0)),
    "a module": lambda rule, name: setattr(rule, name, torch.nn.Identity()),
    "an added module": lambda rule, name: rule.add_module(name, torch.nn.Identity()),
}


@pytest.mark.parametrize("name", ["transform_input", "settle", "update_weights"])
@pytest.mark.parametrize("use", OTHER_USES)
def test_the_name_of_a_method_is_reserved(use, name):
    with pytest.raises((ValueError, KeyError), match=name):  # the second is torch's
        OTHER_USES[use](pblab.Rule(), name)


class WithHelper(pblab.Rule):
    def transform_input(self, u):
        return 2 * torch.ones_like(u)

    def forward(self, J, u, T):
        return self.transform_input(u)


class WithOtherArguments(pblab.Rule):
    def transform_input(self, inputs, scale):
        return inputs * scale

    def forward(self, J, u, T):
        return 1


@pytest.mark.parametrize("rule", [WithHelper, WithOtherArguments])
def test_a_helper_by_the_name_of_a_method_is_refused(rule):
    with pytest.raises(ValueError, match=f"{rule.__name__}.transform_input"):
        pblab.check_rule(rule)
