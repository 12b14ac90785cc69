import dataclasses
import functools
import time
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
import torch
from support import BIASED, assert_identical

import pblab
from pblab import Problem, Start, compare, simulate
from pblab._driver import prediction
from pblab._driver.workers import Workers
from pblab.theory._perceptron import fields
from pblab.theory._perceptron.one_teacher import solve_teacher


@pytest.mark.parametrize("N", [200, 1000])
@pytest.mark.parametrize(
    ("rule", "lambda2", "S"),
    [("perceptron", 0.287, 0), ("perceptron", 0.287, 1), ("adatron", 0.287, 0), ("hebb", 0, 0)],
)
def test_right_simulations_agree_over_many_seeds(rule, lambda2, S, N):
    theory, start = None, Start(Q=1 + 9 * S, S=S * N**0.5)
    for seed in range(12):
        runs = (1, 4, 32)[seed % 3]
        curves = simulate(rule, Problem(N=N, bias=0.5, lambda2=lambda2), 10, start=start, runs=runs, seed=seed)
        agreement = compare(dataclasses.replace(curves, theory=theory))
        assert agreement.agrees is (None if (runs, N) == (1, 200) else True), agreement
        theory = agreement.theory


def some_runs(curves, rows):
    theory = curves.theory and some_runs(curves.theory, rows)
    spread = {name: values[rows] for name, values in curves._spread.items()}
    meta = {**curves.meta, "rough": curves.meta.get("rough", [])[rows]}
    arrays = {name: values[rows] for name, values in curves.arrays.items()}
    return dataclasses.replace(
        curves, theory=theory, _spread=spread, meta=meta, arrays=arrays, lambda2=curves.lambda2[rows]
    )


@pytest.mark.parametrize(("rule", "N"), [("perceptron", 200), ("adatron", 1000), ("hebb", 200)])
def test_each_run_meets_the_theory_of_its_own_teacher(rule, N):
    curves = simulate(rule, Problem(N=N, bias=0.5), 3, runs=192)
    agreement = compare(curves)
    assert agreement.agrees, agreement
    curves.theory = agreement.theory
    assert all(compare(some_runs(curves, slice(first, first + 16))).agrees for first in range(0, 192, 16))
    alone = pblab.theory.solve(rule, Problem(N=N, bias=0.5, lambda2=curves.lambda2[0]), 3)
    np.testing.assert_allclose(agreement.theory.J[0], alone.J[0], rtol=3e-3)
    curves.theory = some_runs(agreement.theory, slice(None, None, -1))
    assert compare(curves).agrees is False


@pytest.fixture(scope="module")
def curves():
    return simulate("perceptron", BIASED, 20, runs=64)


def test_the_table(curves):
    text = str(compare(curves))
    assert all(word in text for word in ("agrees", "standard errors", "E_g", "lambda1", "Skipped", "phase II"))


def test_a_wrong_eta_is_rejected(curves):
    assert compare(curves, eta=1.05).agrees is False
    assert not compare(dataclasses.replace(curves, meta={**curves.meta, "eta": 0.9}))


def test_a_flipped_teacher_is_rejected(curves):
    assert compare(dataclasses.replace(curves, lambda2=-curves.lambda2)).agrees is False


def test_another_rule_is_rejected(curves):
    assert "DISAGREES" in str(compare(curves, rule=pblab.load_rule("margin", kappa=0.05)))


def test_a_dropped_eta_squared_term_is_rejected(curves, monkeypatch):
    averages = fields.FieldQuadrature.averages
    monkeypatch.setattr(
        fields.FieldQuadrature, "averages", lambda self: (mean := averages(self))._replace(FF=mean.FF * 1e-9)
    )
    for dropped in (curves, simulate("hebb", Problem(N=200), 10, runs=16)):
        assert compare(dropped).agrees is False


def test_keyword_inputs_and_a_schedule_reach_the_theory():
    def rule(J, u, T, *, t, omega, theta, lambda1, lambda2):
        return ((u - J * (lambda1 - lambda2) / 2) * T < 0) * (theta + omega) / torch.sqrt(1 + t)

    problem = Problem(N=500, bias=0.5, lambda2=0.3, noise=0.1)
    assert compare(simulate(rule, problem, 5, eta=lambda t: 2 / (1 + t), runs=128)).agrees


def test_no_verdict_without_anything_to_compare():
    agreement = compare(simulate("perceptron", BIASED, 0.01, runs=8))
    assert agreement.agrees is None and "cannot be compared" in str(agreement)


def test_runs_that_scatter_too_much_to_reject_a_gross_error_do_not_agree(curves):
    J = curves.J.copy()
    J[3, -1] *= 1 + 2.5 * len(J)
    agreement = compare(dataclasses.replace(curves, arrays=curves.arrays | {"J": J}))
    assert agreement.agrees is None and "runs' J is" in str(agreement) and "too scattered" in str(agreement)


@pytest.mark.parametrize(
    ("problem", "runs", "words"),
    [(Problem(N=100), 1, "too few"), (Problem(N=200, bias=0.99, lambda2=0.1), 32, "so small")],
)
def test_no_verdict_where_nothing_could_be_rejected(problem, runs, words):
    agreement = compare(simulate("hebb", problem, 5, runs=runs))
    assert agreement.agrees is None and words in str(agreement)


def test_runs_that_fail_against_the_theory_disagree(curves):
    J = curves.J.copy()
    J[3, -5:] = np.nan
    assert compare(dataclasses.replace(curves, arrays=curves.arrays | {"J": J})).agrees is False


def test_loaded_curves_use_their_stored_theory_or_ask_for_the_rule(curves):
    curves.save("bare.npz")
    with pytest.raises(ValueError, match="rule="):
        compare(pblab.load("bare.npz"))
    assert compare(pblab.load("bare.npz"), rule="perceptron").agrees
    simulate(lambda J, u, T: u * T < 0, Problem(N=200), 3, runs=16, out="run").save("whole.npz")
    assert compare(pblab.load("run")).agrees and compare(pblab.load("whole.npz")).agrees


class AtOnce(ThreadPoolExecutor):
    def submit(self, *call):
        wait([future := super().submit(*call)])
        return future


@pytest.mark.parametrize("ready", [True, False])
@pytest.mark.slow
def test_workers_join_a_long_theory_and_its_numbers_stay(ready, monkeypatch, capfd):
    curves, tasks, remote_map = simulate("perceptron", Problem(N=200, bias=0.5), 1, runs=8), [], Workers.map
    here = compare(curves).theory
    monkeypatch.setattr(Workers, "map", lambda self, task, calls: tasks.append(task) or remote_map(self, task, calls))
    monkeypatch.setattr(prediction, "_ALONE_SECONDS", 0)
    monkeypatch.setattr(prediction, "usable_cores", lambda: 2)
    if ready:
        monkeypatch.setattr(prediction, "ThreadPoolExecutor", AtOnce)
    else:
        monkeypatch.setattr(prediction, "_import_theory", functools.partial(time.sleep, 600))
    torch.set_num_threads(2)
    assert_identical(apart := compare(curves).theory, here)
    assert apart.meta == here.meta and not capfd.readouterr().err
    assert tasks and any(task is solve_teacher for task in tasks) == ready
