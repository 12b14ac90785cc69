"""Where a field is far from normal, E_g is counted."""

import itertools
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import DEVICES, ROOT, assert_identical

import pblab
from pblab import Problem, compare, simulate
from pblab._core.normality import COUNTED_INPUTS, causes_in, critical_angle, has_few_inputs

N = 200
NOISE = np.random.default_rng(0).normal(size=N)
SPARSE = np.r_[np.ones(3), np.zeros(N - 3)]
TEACHERS = {
    "three inputs": SPARSE,
    "three that outweigh the rest": SPARSE + 0.01 * NOISE,
    "one that outweighs the rest": np.r_[30, NOISE[1:]],
    "weights of one size": np.sign(NOISE),
    "small integers": np.rint(0.6 * NOISE),
}


def formula(curves):
    return pblab.theory.generalization_error(curves.meta["bias"], curves.lambda1, curves.lambda2[:, None], curves.omega)


def true_errors(curves, count=50_000):
    """Of each run at its end, by NumPy's generator."""
    uniform = np.random.default_rng(1).random((count, curves.meta["N"]), dtype=np.float32)
    inputs = np.where(uniform < (1 + curves.meta["bias"]) / 2, 1.0, -1.0)
    return ((inputs @ curves.measured.T >= -1e-12) != (inputs @ curves.teacher.T >= -1e-12)).mean(0)


def standard_errors(found, true):
    """Of the mean difference. The true errors share their inputs, so their own error does not fall with the runs."""
    variance = true.mean() * (1 / 50_000 + 1 / (COUNTED_INPUTS * true.size))
    return abs(found.mean() - true.mean()) / (variance**0.5 + 1e-9)


def assert_counted_where_the_formula_fails(curves, vector):
    true = true_errors(curves)
    assert standard_errors(curves.E_g[:, -1], true) < 4 < standard_errors(formula(curves)[:, -1], true)
    assert curves.meta["non_normal"]["vector"] == vector and curves.meta["counted"]["inputs"] == COUNTED_INPUTS


@pytest.mark.parametrize(
    "problem",
    [Problem(N=5), Problem(N=50, bias=0.95), Problem(N=200, bias=-0.99), Problem(N=8, drift=0.001, noise=0.1)],
    ids=["few", "few that differ", "fewer that differ", "drifting and noisy"],
)
def test_too_few_inputs(problem):
    curves = simulate("perceptron", problem, [1, 200], eta=0.1 if problem.noise else 1, runs=32)
    if problem.drift:  # the formula is right on average there, but not for each run
        assert np.abs(curves.E_g[:, -1] - true_errors(curves)).max() < 0.012
        assert np.abs(formula(curves)[:, -1] - true_errors(curves)).max() > 0.012
    else:
        assert_counted_where_the_formula_fails(curves, "inputs")


@pytest.mark.short
def test_the_count_is_binomial_about_the_exact_error():
    curves = simulate("hebb", Problem(N=6, bias=0.4), [1], runs=400)
    inputs = np.array(list(itertools.product([-1.0, 1.0], repeat=6)))
    wrong = (inputs @ curves.student.T >= -1e-12) != (inputs @ curves.teacher.T >= 0)
    exact = np.where(inputs > 0, 0.7, 0.3).prod(1) @ wrong
    z = ((curves.E_g[:, 0] - exact) / np.sqrt(exact * (1 - exact) / COUNTED_INPUTS + 1e-30))[exact > 0.01]
    assert abs(z.mean()) * z.size**0.5 < 4 and abs(z.std() - 1) * (2 * z.size) ** 0.5 < 4


def test_the_counted_inputs_are_not_those_that_were_learned():
    curves = simulate("perceptron", Problem(N=20, training_set=COUNTED_INPUTS), [5], runs=8)
    assert (curves.E_g != curves.E_t).any()


@pytest.mark.parametrize(("size", "bias"), [(30, 0), (67, 0.5), (356, 0.8)])
def test_just_past_the_limit_the_formula_is_within_five_percent(size, bias):
    assert has_few_inputs(size - 1, bias) and not has_few_inputs(size, bias)
    curves = simulate("bayes", Problem(N=size, bias=bias, lambda2=bias / 2), [100], runs=64)
    assert curves.meta["counted"] is None
    assert curves.mean("E_g")[0] == pytest.approx(true_errors(curves, 100_000).mean(), rel=0.05)


@pytest.mark.parametrize("teacher", TEACHERS.values(), ids=TEACHERS)
def test_a_concentrated_teacher_is_counted_and_has_no_verdict(teacher):
    curves = simulate("bayes", Problem(N=N), 30, teacher=teacher, runs=8)
    assert_counted_where_the_formula_fails(curves, "teacher")
    agreement = compare(curves)
    assert agreement.agrees is None and "no verdict" in str(agreement)


@pytest.mark.parametrize(("teacher", "t"), [(NOISE, 30), (NOISE * (np.arange(N) < 100), 30), (np.sign(NOISE), 1)])
def test_where_nothing_is_counted_the_formula_is_right(teacher, t):
    curves = simulate("bayes", Problem(N=N), t, teacher=teacher, runs=8)
    assert curves.mean("E_g")[-1] == pytest.approx(true_errors(curves, 100_000).mean(), rel=0.05)
    assert curves.meta["non_normal"] is curves.meta["counted"] is None and compare(curves).agrees


def test_a_teacher_along_the_bias_has_weights_of_one_size():
    assert simulate("bayes", Problem(N=N, bias=0.02, lambda2=0.02 * N**0.5), 30).meta["counted"]


def test_the_teacher_itself_never_errs_although_its_fields_tie():
    assert simulate("hebb", Problem(N=N), [0], student=np.full(N, 0.1), teacher=np.ones(N)).E_g[0, 0] == 0


def test_gaussian_inputs_have_normal_fields_whatever_the_weights():
    assert compare(simulate("bayes", Problem(N=N, inputs="gaussian"), 20, teacher=SPARSE, runs=8)).agrees
    assert simulate("bayes", Problem(N=5, inputs="gaussian"), 1).meta["counted"] is None


@given(st.sampled_from([30, 51, 120, 1000]), st.sampled_from([1, 0.87, 0.3]), st.integers(0, 10**6))
def test_random_vectors_of_any_size_pass(size, sigma, seed):
    teacher, *students = np.random.default_rng(seed).normal(size=(51, size))
    teacher /= np.linalg.norm(teacher)
    assert critical_angle(teacher, sigma) == 0
    assert not causes_in(np.array([students]), teacher[None], np.zeros(1), np.zeros(50)).any()


@pytest.mark.parametrize("student", [SPARSE, NOISE + SPARSE])
def test_a_given_student_counts_and_so_does_its_part_across_the_teacher(student):
    found = simulate("hebb", Problem(N=N), [0, 300], student=student, teacher=NOISE).meta["non_normal"]
    assert found == {"vector": "student", "t": 0, "until": 0}


class FewestWeights(pblab.Remedy):
    """Between t = 1 and 2 it measures the largest weights alone."""

    def __init__(self, rule):
        super().__init__(rule)
        self.register_memory("sharpness", 0.0)

    def update_memory(self, example):
        self.sharpness = 1.0 * (((example.seen + 1) // example.N) == 1)

    def measured_weights(self, student):
        return torch.where(self.sharpness > 0, student**15, student)


@pytest.mark.parametrize("engine", ["fused", "torch"])
def test_a_rule_that_concentrates_its_student_for_a_while_is_counted_then(engine):
    curves = simulate(FewestWeights("hebb"), Problem(N=N), [0.5, 1, 1.5, 3], engine=engine)
    assert curves.meta["non_normal"] == {"vector": "student", "t": 1, "until": 1.5}
    assert np.isclose(curves.E_g, formula(curves), rtol=1e-9).tolist() == [[True, False, False, True]]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("engine", ["fused", "torch"])
def test_every_engine_counts_on_the_same_inputs(engine, device):
    arguments = ("logistic", Problem(N=9, bias=0.5), [0, 0.5, 1])
    found = simulate(*arguments, runs=2, engine=engine, device=device)
    np.testing.assert_array_equal(found.E_g, simulate(*arguments, runs=2).E_g)


@pytest.mark.parametrize("drift", [0, 0.05])
def test_a_count_depends_on_its_run_and_time_alone(drift):
    problem = Problem(N=9, drift=drift)
    whole = simulate("perceptron", problem, [1, 2, 5], runs=3)
    assert simulate("perceptron", problem, [2], runs=range(1, 2)).E_g[0, 0] == whole.E_g[1, 1]
    study = pblab.sweep(["hebb", "perceptron"], whole.t, problem=problem, runs=3, theory=False)
    assert_identical(study.curves(1), whole)


def test_workers_count_only_the_runs_that_need_it(monkeypatch):
    monkeypatch.setattr("pblab._driver.remote._PART_WORK", 1e4)
    options = {"teacher": [NOISE, SPARSE], "runs": 2, "theory": False}
    with ThreadPoolExecutor(2) as executor:
        curves = pblab.sweep("bayes", [5], N=N, executor=executor, workers=2, **options).curves(0)
    assert_identical(curves, simulate("bayes", Problem(N=N), [5], **options))
    assert np.isclose(curves.E_g, formula(curves), rtol=1e-9).tolist() == [[True], [False]]


@pytest.mark.usefixtures("no_figure")
def test_the_finding_is_kept_for_the_times_that_it_concerns():
    options = {"teacher": np.sign(NOISE), "runs": 8, "out": "run", "theory": False}
    found = simulate("bayes", Problem(N=N), [1, 20], **options).meta["non_normal"]
    resumed = simulate("bayes", Problem(N=N), [1, 20, 30], **options)
    assert found == simulate("bayes", Problem(N=N), [1, 20], **options).meta["non_normal"]
    assert found == {"vector": "teacher", "t": 20, "until": 20}
    assert resumed.meta["non_normal"] == pblab.load("run").meta["non_normal"] == found | {"until": 30}
    assert pblab.load("run").meta["counted"] == {"inputs": COUNTED_INPUTS, "t": 20}
    early = simulate("bayes", Problem(N=N), [1], **options)
    assert early.meta["non_normal"] is early.meta["counted"] is None


def test_a_folder_from_before_this_check_gets_it_when_it_is_opened():
    shutil.copytree(ROOT / "tests/data/format2/sparse_teacher", "run")
    assert compare(pblab.load("run"), rule="bayes").agrees is None
    stored = pblab.load(ROOT / "tests/data/format2/given")
    assert stored.meta["non_normal"]["vector"] == "inputs" and stored.meta["counted"] is None
    assert pblab.load(ROOT / "tests/data/format2/memory").meta["non_normal"] is None


@pytest.mark.parametrize("training_set", [None, 2000])
def test_a_student_of_length_0_errs_on_every_negative_label(training_set):
    problem = Problem(bias=0.5, lambda2=0.287, training_set=training_set)
    curves = simulate("perceptron", problem, [0], start=pblab.Start(Q=0), runs=8)
    theory = pblab.theory.solve("perceptron", problem, [0], start=pblab.Start(Q=0))
    assert standard_errors(curves.E_g, true_errors(curves)) < 4 < standard_errors(np.array(0.5), true_errors(curves))
    assert theory.E_g[0, 0] == pytest.approx(curves.E_g[0, 0])
