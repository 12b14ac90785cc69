"""The theory takes a memory only if it is slow at the run's own N, over whole examples, however it is written."""

import dataclasses

import numpy as np
import pytest
import torch
from torch import where

import pblab
from pblab import Problem, compare, simulate, theory


class Rate(pblab.Rule):
    """The perceptron at a rate x, with update(x, example, mistake, clock). The clock counts the time."""

    def __init__(self, update, first=0.5):
        super().__init__()
        self.update = update
        self.register_memory("x", first)
        self.register_memory("clock", 0.0)

    def forward(self, J, u, T):
        return (0.1 + self.x.abs()) * (u * T <= 0)

    def update_memory(self, example):
        self.x = self.update(self.x, example, 1.0 * (example.u * example.T <= 0), self.clock)
        self.clock = self.clock + 1 / example.N


NOT_SLOW = {
    "a drop after every N examples": lambda x, e, m, c: where((e.seen + 1) % e.N == 0, 0.7 * x, x),
    "one drop at one example": lambda x, e, m, c: x - 0.3 * (e.seen == 1237),
    "a drop by a clock of its own": lambda x, e, m, c: where((c + 1 / e.N).floor() > c.floor(), 0.7 * x, x),
    "small steps on every other example": lambda x, e, m, c: x + (e.seen % 2 == 0) * (m - x) / e.N,
    "small steps in short bursts": lambda x, e, m, c: x + (e.seen % 10 < 3) * (m - x) / e.N,
    "a large rate over N": lambda x, e, m, c: x + 300 * (m - x) / e.N,
    "the same as a number": lambda x, e, m, c: x + 0.3 * (m - x),
    "large steps over N that never relax": lambda x, e, m, c: x + 200 * (m - x.clamp(max=0.3)) / e.N,
    "a rate of the root of N": lambda x, e, m, c: x + (m - x) / e.N.sqrt(),
    "a reset once it is low": lambda x, e, m, c: where(x < 0.1, 0.5, x - x / e.N),
    "a fast rate once J has grown": lambda x, e, m, c: x + (m - x) * where(e.J > 3.5, 0.5, 0) + 5 / e.N,
    "a value from the first example": lambda x, e, m, c: where(e.seen < 1, e.u.abs(), x),
    "a fast warm start": lambda x, e, m, c: x + (m - x) * where(e.seen < 12, 0.5, 1 / e.N),
    "a count of mistakes": lambda x, e, m, c: x + m,
}


@pytest.mark.parametrize("update", NOT_SLOW.values(), ids=NOT_SLOW)
def test_what_is_not_slow_has_no_theory_and_the_simulation_is_not_blamed(update):
    curves = simulate(Rate(update), Problem(), 5, runs=16, engine="reduced")
    agreement = compare(curves)
    assert agreement.agrees is not False and "its memory x is" in agreement.theory.meta["no_theory"]
    assert np.isnan(agreement.theory.E_g[0, -1])
    with pytest.raises(theory.NoTheory):
        theory.error_at(Rate(update), Problem(), 5)


SLOW = {
    "ten over N": (lambda x, e, m, c: x - 10 * x / e.N, 0.5),
    "a number below that": (lambda x, e, m, c: x + 0.002 * (m - x), 0.5),
    "a running mean": (lambda x, e, m, c: x + (m - x) / (e.seen + 2), 0.5),
    "a start far below its later size": (lambda x, e, m, c: x + (m - x) / e.N, 1e-4),
    "a mean of 0": (lambda x, e, m, c: x + (0.1 * e.T - x) / e.N, 0.0),
    "a rate that sets in late": (lambda x, e, m, c: x + (e.seen > 2 * e.N) * (m - x) / e.N, 0.5),
    "one small step at one example": (lambda x, e, m, c: x + (e.seen == 77) / e.N, 0.5),
    "a smooth wave": (lambda x, e, m, c: x + torch.cos(2 * c) / e.N, 0.5),
}


@pytest.mark.parametrize(("update", "first"), SLOW.values(), ids=SLOW)
def test_what_is_slow_keeps_its_theory(update, first):
    agreement = compare(simulate(Rate(update, first), Problem(), 5, runs=32, engine="reduced"))
    assert agreement.agrees and agreement.theory.meta["no_theory"] is None, agreement


@pytest.mark.parametrize("N", [3, 12, 100, 10**12])
def test_bayes_keeps_its_theory_at_any_N(N):
    assert np.isfinite(theory.solve("bayes", Problem(N=N, noise=0.1), [20]).E_g).all()


def test_a_drop_beyond_the_examples_that_are_all_tried_is_found_at_a_round_number():
    with pytest.warns(RuntimeWarning, match="not slow"):
        theory.solve(Rate(NOT_SLOW["a drop after every N examples"]), Problem(N=1_234_567), [2])


@pytest.mark.parametrize(
    "kind", ["a drop after every N examples", "a drop by a clock of its own", "a reset once it is low"]
)
def test_on_data_too(kind):
    inputs, labels = pblab.examples(Problem(N=200, noise=0.2), 1000)
    with pytest.warns(RuntimeWarning, match="its memory x is"):
        assert np.isnan(theory.solve(Rate(NOT_SLOW[kind]), pblab.Data(inputs, labels), [5]).E_g).all()


def test_compare_judges_the_memorys_own_curve():
    curves = simulate("bayes", Problem(), 5, runs=32)
    agreement = compare(curves)
    assert agreement.agrees and "memory/D" in agreement.worst
    planted = dataclasses.replace(
        curves, theory=agreement.theory, arrays=curves.arrays | {"memory/D": 1.05 * curves.memory["D"]}
    )
    assert compare(planted).agrees is False
