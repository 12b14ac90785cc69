"""An allowance or a rough span that is too wide hides faults, so each is pinned from above."""

import dataclasses

import numpy as np
import pytest
from support import BIASED

from pblab import Problem, Start, compare, simulate, theory
from pblab.theory._finite_set import effective_process


def with_theory(*arguments, **options):
    curves = simulate(*arguments, **options)
    agreement = compare(curves)
    assert agreement.agrees, agreement
    return dataclasses.replace(curves, theory=agreement.theory)


def verdict_if(curves, name, change):
    return compare(dataclasses.replace(curves, arrays=curves.arrays | {name: change(curves.arrays[name])})).agrees


@pytest.mark.parametrize(
    ("problem", "error"),
    [(Problem(N=10**8), 0.004), (Problem(N=400), 0.025), (Problem(N=400, bias=0.8, lambda2=0.3), 0.08)],
    ids=["the solver's own", "entries ±1", "their skewness"],
)
def test_twice_the_allowance_for_finite_N_is_rejected(problem, error):
    t, runs = (1e-4, 16) if problem.N > 1000 else (3, 1000)
    curves = with_theory("logistic", problem, [t], runs=runs, engine="reduced")
    assert verdict_if(curves, "J", lambda J: J * (1 + error)) is False


def test_the_scales_of_lambda1_and_of_a_memory():
    curves = with_theory("bayes", BIASED, [1, 10], runs=4000, engine="reduced")
    assert verdict_if(curves, "lambda1", lambda values: values + 0.015) is False
    assert verdict_if(curves, "memory/D", lambda D: D * [1, 1.06]) is False


def test_few_runs_still_reject_a_fifth():
    assert verdict_if(with_theory("logistic", BIASED, [3], runs=8), "J", lambda J: 1.2 * J) is False


def test_the_allowances_on_a_finite_set():
    curves = with_theory("logistic", Problem(training_set=2000), [1], runs=128)
    assert verdict_if(curves, "E_t", lambda E_t: E_t + 0.05) is False
    assert verdict_if(curves, "J", lambda J: 1.04 * J) is False


def test_only_the_first_thirty_examples_are_skipped():
    curves = with_theory("hebb", Problem(), [0.029, 0.03], runs=64)
    assert verdict_if(curves, "J", lambda J: J * [1.1, 1]) is True
    assert verdict_if(curves, "J", lambda J: J * [1, 1.1]) is False


@pytest.mark.parametrize(
    ("rule", "problem", "options", "least", "most"),
    [
        ("perceptron", Problem(), {}, 0, 0),
        ("perceptron", BIASED, {}, 0.1, 0.3),
        ("adatron", BIASED, {}, 0.1, 0.3),
        ("perceptron", BIASED, {"start": Start(Q=10, S=30)}, 0.3, 1),
        ("logistic+centred", BIASED, {}, 0.3, 0.5),
        ("logistic+standardised", Problem(), {}, 0.1, 0.15),
        ("logistic", dataclasses.replace(BIASED, training_set=2000), {}, 0.1, 0.15),
    ],
)
def test_a_rough_span_is_short(rule, problem, options, least, most):
    ((_, until),) = theory.solve(rule, problem, [1], **options).meta["rough"]
    assert least <= until <= most


def test_s_on_a_finite_set_is_given_the_speed_that_it_needs_and_no_more(monkeypatch):
    """With fewer rounds the theory lags behind the runs. Twice as many would cost twice the time, and change little."""
    arguments = ("perceptron", Problem(N=4000, bias=0.16, lambda2=0.8, training_set=8000), [0.3])
    rounds = []
    monkeypatch.setattr(effective_process, "raise_if_stopped", lambda: rounds.append(1))
    curves = simulate(*arguments, runs=64, start=Start(Q=25))

    def standard_errors():
        gap = np.abs(theory.solve(*arguments, start=Start(Q=25)).E_g[0] - curves.mean("E_g"))
        return (gap - 0.02 * curves.mean("E_g")) / curves.sem("E_g")

    assert standard_errors() < 3 and len(rounds) < 2000
    monkeypatch.setattr(effective_process, "_SPEED_OF_S", effective_process._SPEED_OF_S / 10)
    assert standard_errors() > 3
