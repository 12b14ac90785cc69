"""A rough field may save time, but must never change a result."""

import math
import random

import numpy as np
import pytest
import torch
from expressions import AWKWARD
from hypothesis import given
from hypothesis import strategies as st
from support import assert_identical

import pblab
from pblab import Problem, Start, simulate
from pblab._compiler.for_numba import SLOTS, interval_source
from pblab._compiler.program import Program, Step
from pblab._engines.cpu import fused, native_rule
from pblab._engines.cpu.native_rule import interval_address
from pblab._rule.loading import as_rule
from pblab._rule.validated import ValidatedRule


def functions_of(program):
    """The rule and its interval form, run by Python on NumPy's numbers."""
    names = {"math": math, "np": np, "real": np.float64, "erf": math.erf}
    exec(interval_source(program), names)

    def forward(values):
        known = dict(zip(SLOTS, values, strict=False)) | {f"c{k}": c for k, c in enumerate(values[len(SLOTS) :])}
        exec("\n".join(program.lines("numba")), names, known)
        return known[program.result]

    def on_interval(values, low, high):
        rests = names["on_interval"](values, [(low + high) / 2], [values[2]], (high - low) / 2, 0, 1)
        return 0 if rests else values[SLOTS.index("F")]

    return forward, on_interval


def decided_share(program, trials):
    """Asserts that whatever is said of an interval holds throughout. Kinks and poles lie on the grid of fields."""
    (forward, on_interval), chooser, decided = functions_of(program), random.Random(0), 0
    for _ in range(trials):
        values = np.array([1.0] * len(SLOTS) + list(program.constants))
        values[[0, 2]] = chooser.choice([0, 0.5, 1, 2]), chooser.choice([-1, 1])
        fields = chooser.randint(-12, 10) / 4 + np.arange(chooser.choice([2, 3, 9])) / 4
        with np.errstate(all="ignore"):
            if not math.isnan(F := on_interval(values, fields[0], fields[-1])):
                decided += 1
                for values[1] in fields:
                    assert forward(values) == F
    return decided / trials


def random_program(seed):
    chooser, steps = random.Random(seed), []
    constants = (0.0, 1.0, -0.5, 1e308, math.inf, math.nan)
    names = ["J", "T", *(f"c{k}" for k in (0, 0, 1, 1, 2, 3, 4, 5))]
    moving = ["u"]
    for k in range(chooser.randint(1, 5)):
        operator = chooser.choice(["add", "sub", "mul", "mul", "div", "neg", "abs", "lt", "le", "eq", "ne", "where"])
        count = {"neg": 0, "abs": 0, "where": 2}.get(operator, 1)
        operands = [moving[-1], *(chooser.choice(chooser.choice([names, moving])) for _ in range(count))]
        chooser.shuffle(operands)
        steps.append(Step(f"v{k}", operator, tuple(operands)))
        moving.append(f"v{k}")
    return Program(tuple(steps), constants, moving[-1])


def test_what_is_said_of_an_interval_holds_throughout():
    assert np.mean([decided_share(random_program(seed), 12) for seed in range(3000)]) > 0.3


@pytest.mark.parametrize(
    "rule",
    [
        *("perceptron", "adatron", "margin", AWKWARD["comparisons"]),
        lambda J, u, T: torch.where(u * T < 0, torch.tanh(-2 * u * T), 0.0),
        lambda J, u, T: torch.relu(0.1 - u * T / J.clamp(min=1e-12)),
        lambda J, u, T: (u * T < 0) * u.abs(),
    ],
)
def test_flat_rules_are_known_on_most_intervals_where_they_are_flat(rule):
    assert decided_share(ValidatedRule(as_rule(rule)).program, 200) > 0.25


@pytest.mark.parametrize("rule", ["hebb", "logistic", "bayes", "optimal"])
def test_other_rules_compile_no_interval_form(rule):
    assert interval_address(ValidatedRule(as_rule(rule))) == 0


def test_an_interval_form_that_differs_from_the_module_is_not_used(monkeypatch):
    def too_sure(program):
        return interval_source(program).replace("fields[k] - doubt", "fields[k] + doubt")

    expected = simulate("margin", Problem(), 10, engine="fused")
    assert interval_address(ValidatedRule(as_rule("margin")))
    monkeypatch.setattr(native_rule, "interval_source", too_sure)
    assert not interval_address(ValidatedRule(as_rule("margin")))
    assert_identical(simulate("margin", Problem(), 10, engine="fused"), expected)


def by_time_and_angle(J, u, T, *, t, omega):
    return (u * T < 0.05 * J * omega * torch.cos(9 * t)) * (1 + J)


def students(N):
    """Near the teacher, so that they mostly rest."""
    noise = np.random.default_rng(N).normal(size=N)
    return {
        "typical": noise,
        "two outweigh the rest": np.append([1, -1], 1e-4 * noise[2:]),
        "equal, which fills the integers": 1 + 1e-3 * noise,
        "heavy at the end": np.append(1e-2 * noise[:-70], 1 + 1e-3 * noise[-70:]),
    }


@given(
    st.sampled_from(["perceptron", "adatron", by_time_and_angle]),
    st.sampled_from([200, 1000, 1025, 5000]),
    st.sampled_from(list(students(100))),
    st.sampled_from([(1, 1e-3), (1, 1), (1e-3, 1), (1e-14, 1e-14), (1e12, 1e11), (0, 1)]),
    st.sampled_from([0, 0.3, 0.999]),
    st.sampled_from(["float64", "float32"]),
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_sketch_changes_no_result(rule, N, kind, length_and_eta, bias, dtype):
    teacher, (length, eta) = students(N)[kind], length_and_eta
    student = length * teacher / np.linalg.norm(teacher)
    arguments = (rule, Problem(N=N, bias=bias, noise=0.03), np.array([1, 130, 1500]) / N)
    options = {"teacher": teacher, "student": student, "eta": eta, "dtype": dtype, "runs": 2, "engine": "fused"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fused, "interval_address", lambda rule: 0)
        expected = simulate(*arguments, **options)
    assert_identical(simulate(*arguments, **options), expected)


@pytest.mark.parametrize(("N", "asked"), [(200, True), (199, False), (200_001, False)])
def test_the_sketch_is_asked_at_the_sizes_where_it_pays(N, asked, monkeypatch):
    arguments = ("perceptron", Problem(N=N), [20 / N])
    expected = simulate(*arguments, start=Start(R=0.9)).student
    wrong = interval_address(ValidatedRule(as_rule(lambda J, u, T: u * T > 0)))
    monkeypatch.setattr(fused, "interval_address", lambda rule: wrong)
    assert np.array_equal(simulate(*arguments, start=Start(R=0.9)).student, expected) != asked


@pytest.mark.parametrize("problem", [Problem(N=333), Problem(N=333, inputs="gaussian")])
def test_recorded_times_do_not_change_the_rounding_under_decay_in_float32(problem):
    options = {"weight_decay": 3, "dtype": "float32"}
    rarely, often = (pblab.simulate("optimal", problem, times, **options) for times in ([3], np.arange(31) / 10))
    np.testing.assert_array_equal(rarely.student, often.student)
