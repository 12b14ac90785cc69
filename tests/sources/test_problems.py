"""Weight decay, Gaussian inputs, a finite set, a drift, and given vectors."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support import SMALL, assert_engines_agree, assert_identical, events

import pblab
from pblab import Problem, Start, compare, examples, simulate
from pblab._rule.setup import LearningSetup
from pblab.theory._perceptron.equations import Averages, flow_slopes
from pblab.theory._perceptron.model import Model


@settings(max_examples=25)
@given(
    problem=st.builds(
        Problem,
        N=st.sampled_from([5, 33, 130]),
        bias=st.sampled_from([0, 0.5, -0.3]),
        noise=st.sampled_from([0, 0.2]),
        inputs=st.sampled_from(["binary", "gaussian"]),
        training_set=st.sampled_from([None, 1, 17]),
        drift=st.sampled_from([0, 0.3]),
    ),
    decay=st.sampled_from([0, 0.2, 4]),
)
def test_both_engines_end_on_the_weights_of_a_plain_loop(problem, decay):
    N, options = problem.N, {"weight_decay": decay, "eta": lambda t: 1 / (1 + t), "runs": range(2, 3)}
    curves, student = (
        assert_engines_agree("logistic", problem, [40 / N], **options),
        simulate("hebb", problem, 0, **options).student[0],
    )
    for m, (xi, T) in enumerate(zip(*examples(problem, 40, run=2), strict=True)):
        student = student + (xi * T / (1 + np.exp(3 * T * student @ xi)) - decay * student) / (N + m)
    np.testing.assert_allclose(curves.student[0], student, atol=1e-10)


def test_gaussian_inputs_are_normal_and_independent():
    inputs = (examples(Problem(N=101, bias=0.6, inputs="gaussian"), 3000)[0] - 0.6) / 0.8
    assert stats.kstest(inputs.ravel(), "norm").pvalue > 1e-3 > stats.kstest(1.02 * inputs.ravel(), "norm").pvalue
    for values in (inputs, inputs**2):
        assert np.abs(np.corrcoef(values.T) - np.eye(101)).max() < 5 / 3000**0.5


def test_a_finite_set_is_the_first_examples_drawn_evenly():
    problem = Problem(N=60, noise=0.2, training_set=20)
    first, drawn = (np.column_stack(examples(*call)) for call in [(Problem(N=60, noise=0.2), 20), (problem, 4000)])
    counts = (drawn[:, None] == first).all(2).sum(0)
    assert counts.sum() == 4000 and stats.chisquare(counts).pvalue > 1e-3
    curves = simulate("hebb", problem, 1, out="run", theory=False)
    assert curves.E_t[0, -1] == ((first[:, :-1] @ curves.student[0] >= 0) != (first[:, -1] > 0)).mean()
    assert events("run/simulation")["E_t"][-1][1] == pytest.approx(curves.E_t[0, -1])


def test_hebb_on_a_finite_set_has_its_closed_form():
    t, ratio = np.array([1, 3, 10]), 2
    curves = simulate("hebb", Problem(N=500, noise=0.1, training_set=1000), t, runs=64, eta=0.5)

    def standard_errors(rows, expected):
        return np.abs((rows.mean(0) - expected) / stats.sem(rows)).max()

    assert standard_errors(curves.R, 0.5 * 0.8 * (2 / np.pi) ** 0.5 * t) < 4
    assert standard_errors(curves.Q - curves.R**2, 1 + 0.25 * (t + t * t / ratio)) < 4
    assert standard_errors(curves.Q - curves.R**2, 1 + 0.25 * (t + t * t / ratio / 1.1)) > 4


def test_a_drift_keeps_the_length_and_lambda2_and_forgets_at_its_rate():
    problem = Problem(N=200, bias=0.5, lambda2=3, drift=0.5)
    before, after = (simulate("hebb", problem, t, runs=64).teacher for t in (0, 1))
    np.testing.assert_allclose([(after**2).sum(1), 0.5 * after.sum(1)], np.outer([1, 3], np.ones(64)))
    overlaps = ((before * after).sum(1) - 9 / 50) / (1 - 9 / 50)
    assert abs(overlaps.mean() - np.exp(-0.5)) < 4 * stats.sem(overlaps) < abs(overlaps.mean() - np.exp(-0.6))


@pytest.mark.parametrize("engine", ["fused", "reduced"])
def test_the_verdict_under_drift_and_decay(engine):
    problem = Problem(N=500, bias=0.5, lambda2=0.287, drift=0.05)
    curves = simulate("perceptron", problem, 5, weight_decay=0.1, runs=48, engine=engine)
    assert compare(curves).agrees
    for planted in ({"drift": 0.08}, {"weight_decay": 0.12}):
        assert compare(dataclasses.replace(curves, meta=curves.meta | planted)).agrees is False


def test_under_decay_hebbs_S_is_not_taken_for_fast():
    """Decay alone confines S, but at a length of order √N, where phase III does not hold."""
    curves = simulate("hebb", Problem(N=30_000, bias=0.03, lambda2=0), 10, weight_decay=0.5, runs=32, engine="reduced")
    agreement = compare(curves)
    assert agreement.agrees and np.isfinite(agreement.theory.E_g).all()


def test_tune_finds_the_decay():
    problem = Problem(drift=0.02)
    best = pblab.tune("perceptron", problem, 50, eta=0.05, weight_decay=(1e-3, 10))
    assert all(
        pblab.theory.solve("perceptron", problem, [50], eta=0.05, weight_decay=factor * best.weight_decay).E_g[0, 0]
        > best.E_g
        for factor in (0.5, 2)
    )


def test_given_vectors_take_the_place_of_drawn_ones():
    problem, generator = Problem(N=200, bias=0.5), np.random.default_rng(0)
    teacher, student = generator.normal(size=200), generator.normal(size=200) / 10
    curves = assert_engines_agree("perceptron", problem, [0, 1], teacher=teacher, student=student, runs=16)
    unit = teacher / np.linalg.norm(teacher)
    np.testing.assert_allclose([curves.R[0, 0], curves.lambda2[0]], [unit @ student, unit.sum() / 2])
    inputs, labels = examples(problem, 50, teacher=teacher)
    assert (labels == np.sign(inputs @ teacher)).all() and compare(curves).agrees
    rows = simulate("perceptron", problem, 1, teacher=[-teacher, teacher], student=[-student, student], runs=2)
    np.testing.assert_array_equal(rows.student[1], curves.student[1])


@pytest.mark.usefixtures("no_figure")
@pytest.mark.parametrize(
    "change",
    [
        {"inputs": "gaussian"},
        {"training_set": 9},
        {"drift": 0.1},
        {"weight_decay": 0.1},
        {"student": np.ones(9)},
        {"teacher": np.ones(9)},
    ],
)
def test_each_setting_is_a_flag_an_axis_and_part_of_the_resume_check(change, cli):
    ((name, value),) = change.items()
    in_problem = name in vars(SMALL)
    arguments = {"problem": Problem(N=9, **change if in_problem else {}), **({} if in_problem else change)}
    expected = simulate("hebb", times=1, **arguments)
    np.save("vector.npy", value)
    line = "run hebb --N 9 --t-max 1 --runs 1 --no-theory --out o"
    assert cli(f"{line} --{name.replace('_', '-')} {'vector.npy' if np.ndim(value) else value}")[0] == 0
    assert_identical(pblab.load("o/hebb"), expected)
    assert f"{name} is " in cli(line)[2]
    np.testing.assert_array_equal(
        pblab.sweep("hebb", 1, N=9, theory=False, **change).curves(0).student, expected.student
    )


@pytest.mark.parametrize(
    ("problem", "options", "words"),
    [
        ({"drift": -1}, {}, "drift is -1"),
        ({"drift": np.inf}, {}, "drift is inf"),
        ({"training_set": 0}, {}, "training_set is 0"),
        ({"training_set": 2.5}, {}, "training_set is 2.5"),
        ({"inputs": "gausian"}, {}, "Did you mean 'gaussian'"),
        ({}, {"weight_decay": -0.1}, "weight_decay is -0.1"),
        ({}, {"teacher": np.zeros(9)}, "teacher has length 0"),
        ({}, {"teacher": np.ones(8)}, "teacher has the shape"),
        ({}, {"student": np.ones((2, 9))}, "student has 2 rows"),
        ({}, {"student": [np.nan] * 9}, "student has the entry nan"),
        ({}, {"student": np.ones(9), "start": Start(Q=2)}, "Both student and start"),
        ({"lambda2": 0}, {"teacher": np.ones(9)}, "Both teacher and lambda2"),
    ],
)
def test_bad_values_are_refused_by_name(problem, options, words):
    with pytest.raises(ValueError, match=words):
        simulate("hebb", Problem(N=9, **problem), 1, **options)


def test_a_drift_lengthens_the_students_part_across_the_teacher():
    """A weak bias keeps the theory in its first stage, where that is a term of its own."""
    curves = simulate("hebb", Problem(bias=0.03, lambda2=0.01, drift=0.2), 10, runs=64, engine="reduced")
    assert compare(curves).agrees
    assert compare(dataclasses.replace(curves, meta=curves.meta | {"drift": 0.15})).agrees is False


def test_in_phase_three_the_part_of_omega_along_the_bias_does_not_drift():
    problem = Problem(N=100, bias=0.5, lambda2=3, drift=0.01)
    start = Start(R=0.6, S=3)
    resting = simulate(lambda J, u, T: 0, problem, [1], start=start, runs=4000, engine="reduced")
    measured = np.log(np.tan(resting.theta[:, 0] / 2) / 0.5)

    model = Model(LearningSetup.of("hebb", problem, 1.0, start), lambda2=3, last=1)
    no_updates = Averages(*np.zeros((5, 1)))

    def standard_errors(lambda1):
        alpha = np.array([lambda1 / model.sigma])
        slope = flow_slopes(model, 1.0, 1.0, 0.8, 0.6, alpha, np.ones(1), no_updates)[1]
        return abs(measured.mean() - slope) / stats.sem(measured)

    assert standard_errors(lambda1=3) < 4 < standard_errors(lambda1=0)
