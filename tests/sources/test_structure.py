"""Spectra, clusters, several teachers, real labels and the start of several units."""

import numpy as np
import pytest
import torch

import pblab
from pblab import Data, Gaussian, Problem, Start, load_rule, simulate


def test_inputs_have_their_spectrum_centres_and_shares():
    centres = np.array([[30.0, 0, 0, 0], [0, -30, 0, 0]])
    problem = Problem(N=4, bias=0.6, inputs=Gaussian([8, 4, 2, 2], centres, [0.25, 0.75]))
    inputs, _ = pblab.examples(problem, 8000)
    is_first = inputs[:, 0] > 15
    assert abs(is_first.mean() - 0.25) < 4 * (0.25 * 0.75 / 8000) ** 0.5
    z = (inputs - 0.6 - centres[1 - is_first]) / (0.8 * np.sqrt([2, 1, 0.5, 0.5]))
    plain, _ = pblab.examples(Problem(N=4, inputs="gaussian"), 8000)
    np.testing.assert_allclose(z, plain, atol=1e-12)


def test_coordinates_lie_across_the_bias_and_the_teachers():
    coordinates = 1e6 * np.array([[1.0, 0], [0.6, 0.8]])
    problem = Problem(N=20, bias=0.5, teachers=2, inputs=Gaussian(centres=coordinates))
    teachers = simulate("hebb", problem, [0], runs=range(3, 4)).teacher[0]
    inputs = pblab.examples(problem, 30, run=3)[0] / 1e6
    assert np.abs(inputs @ np.vstack([teachers, np.ones(20)]).T).max() < 1e-4
    assert set(np.round(inputs @ inputs.T, 3).flat) == {1, 0.6}


def test_real_labels_have_normal_noise_of_their_own():
    teacher = np.eye(5)[0]
    problem = Problem(N=5, inputs="gaussian", regression=True, noise=2, target=lambda y: y * y)
    inputs, labels = pblab.examples(problem, 8000, teacher=teacher)
    noise = (labels - inputs[:, 0] ** 2) / 2
    limit = 4 / 8000**0.5
    assert (
        abs(noise.mean()) < limit and abs(noise.var() - 1) < 2**0.5 * limit and abs((noise**4).mean() - 3) < 10 * limit
    )
    assert np.abs(noise @ inputs / 8000).max() < limit


@pytest.mark.parametrize("lambda2", [None, 0.5, (1.0, -0.3, 0.0)])
@pytest.mark.parametrize("engine", ["fused", "reduced"])
def test_teachers_are_orthonormal_and_every_run_meets_the_start(lambda2, engine):
    start = Start(Q=[[2, 0.3], [0.3, 1]], R=[[0.5, 0, -0.2], [0.1, 0.4, 0]], S=[0.5, -1])
    problem = Problem(N=40, bias=-0.5, teachers=3, lambda2=lambda2)
    curves = simulate("backprop", problem, [0], start=start, runs=5, engine=engine)
    for name in "QRS":
        np.testing.assert_allclose(getattr(curves, name)[:, 0], [getattr(start, name)] * 5, atol=1e-12)
    if lambda2 is not None:
        np.testing.assert_allclose(curves.lambda2, np.broadcast_to(lambda2, (5, 3)))
    if engine == "fused":
        np.testing.assert_allclose(curves.teacher @ curves.teacher.mT, [np.eye(3)] * 5, atol=1e-12)
        np.testing.assert_allclose(-0.5 * curves.teacher.sum(2), curves.lambda2, atol=1e-12)


def test_numbers_stand_for_diagonals_also_with_given_teachers_and_on_data():
    teachers = np.random.default_rng(0).normal(size=(2, 30))
    rule = load_rule("backprop", units=3)
    curves = simulate(
        rule, Problem(N=30, bias=0.3, teachers=2), [0], start=Start(Q=0.5, R=0.2, S=0.1), teacher=teachers
    )
    for found, expected in ((curves.Q, 0.5 * np.eye(3)), (curves.R, 0.2 * np.eye(3, 2)), (curves.S, np.full(3, 0.1))):
        np.testing.assert_allclose(found[0, 0], expected, atol=1e-12)
    data = Data(teachers.reshape(15, 4), np.arange(15), regression=True)
    np.testing.assert_allclose(simulate(rule, data, [0], start=Start(Q=2)).Q[0, 0], 2 * np.eye(3), atol=1e-12)


def test_random_teachers_lean_as_random_directions_do():
    curves = simulate("hebb", Problem(N=6, bias=0.5, teachers=4, inputs="gaussian"), [0], runs=4000, engine="reduced")
    assert np.abs(curves.lambda2.T @ curves.lambda2 / 4000 / 0.25 - np.eye(4)).max() < 4 * (2 / 4000) ** 0.5


def test_one_teacher_with_an_axis_is_the_one_without():
    plain, with_axis = (simulate("perceptron", Problem(N=200, bias=0.4, teachers=M), [2], runs=2) for M in (None, 1))
    assert with_axis.R.shape == (2, 1, 1) and with_axis.teacher.shape == (2, 1, 200)
    np.testing.assert_allclose(with_axis.student, plain.student, atol=1e-12)
    np.testing.assert_allclose(with_axis.E_g, plain.E_g, rtol=1e-9)


def run(rule="lms", **settings):
    options = {name: settings.pop(name) for name in ("start", "student", "teacher", "batch") if name in settings}
    return simulate(rule, Problem(**{"N": 10} | settings), 1, **options)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: Gaussian([1, 0, 2]), "spectrum is 0 at k = 2, but each variance must be positive"),
        (lambda: Gaussian([1, np.nan]), "spectrum has the entry nan"),
        (lambda: Gaussian(np.ones((3, 3))), r"spectrum has the shape \(3, 3\)"),
        (lambda: Gaussian("steep"), "must be an array of real numbers"),
        (lambda: run(inputs=Gaussian(lambda k: 5 - k)), "spectrum is 0 at k = 5"),
        (lambda: run(inputs=Gaussian(lambda k: 1 / (k - 1))), "spectrum has the entry inf"),
        (lambda: run(inputs=Gaussian(lambda k: 1 if k < 3 else 2)), "fails on a tensor of k.*test_structure.py"),
        (lambda: run(inputs=Gaussian([1, 2, 3])), "has 3 numbers, but N is 10"),
        (lambda: Gaussian(centres=[1.2, -1.2]), r"centres has the shape \(2,\)"),
        (lambda: Gaussian(centres=[[1], [2]], shares=[1.0]), "there are 2 centres"),
        (lambda: Gaussian(centres=[[1], [2]], shares=[30, 70]), "their sum is 1"),
        (lambda: Gaussian(centres=[[1], [2]], shares=[-1, 2]), "none is negative"),
        (lambda: Gaussian(shares=[0.5, 0.5]), "there are no centres"),
        (lambda: run(inputs=Gaussian(centres=np.ones((2, 9)))), "must have N = 10, or at most 8 coordinates"),
        (lambda: run(inputs=Gaussian), r"must be binary, gaussian, a pblab.Gaussian\(...\)"),
        (lambda: run(inputs=lambda z: z[..., :5]), r"returns the shape \(4, 5\) in place of \(4, 10\)"),
        (lambda: run(inputs=lambda z: z - z.mean(0)), "mixes the rows of z"),
        (lambda: run(inputs=lambda z: z + torch.rand_like(z)), "two results for the same z"),
        (lambda: run(inputs=torch.log), "gives nan"),
        (lambda: run("perceptron", regression=True), "perceptron is a Rule, which needs labels ±1"),
        (lambda: run(regression="yes"), "True or False"),
        (lambda: run(regression=True, noise=-1), "0 or more"),
        (lambda: run(teachers=10), "teachers is 10, but must be a whole number from 1 to 9"),
        (lambda: run(teachers=2, bias=0.5, lambda2=(0.1, 0.2, 0.3)), "one for each teacher"),
        (lambda: run(teachers=4, bias=0.5, lambda2=1), "over 4 orthonormal teachers"),
        (lambda: run(teachers=2, teacher=np.ones(10)), r"must be \(2, 10\) or \(runs, 2, 10\)"),
        (lambda: run("backprop", student=np.ones((3, 10))), r"must be \(2, 10\) or \(runs, 2, 10\)"),
        (lambda: run("backprop", start=Start(Q=np.eye(3))), r"must be a number, or have the shape \(2, 2\)"),
        (lambda: run("backprop", start=Start(R=[0.9, 0.9])), "No units start at these Q, R and S"),
        (lambda: run("backprop", start=Start(S=0.1)), "No units start at these Q, R and S"),
        (lambda: run(start=Start(Q=[[1, 0], [0.5, 1]])), "a symmetric matrix"),
        (lambda: run(load_rule("backprop", units=10)), "too few for a drawn start of 10 units"),
        (lambda: run("optimal", teachers=2), "for one student and one teacher"),
        (lambda: run(batch=0), "batch is 0"),
        (lambda: Data([[1], [2]], [0.5, "high"], regression=True), "row 1: the label is 'high'"),
        (lambda: Data([[1], [2]], [0.5, np.inf], regression=True), "regression needs finite numbers"),
        (lambda: Data([[1], [2]], [0.5, np.nan], regression=True), "the label of row 1 is missing"),
        (lambda: Data([[1], [2]], [0, 1], regression=True, positive=1), "Leave one of them out"),
        (lambda: Data([[1], [2], [4]], [0.1, 0.2, 0.4]), "There are 3 labels.*regression=True or --regression"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, words):
    with pytest.raises(ValueError, match=words):
        call()


@pytest.mark.parametrize(
    "text",
    [
        "a,b,y\n1,2,0.5\n3,5,-1.25\n4,1,1500\n",
        "a;b;y\r\n1;2;0,5\r\n\r\n3;5;-1,25\r\n4;1;1500\r\n",
        "Prices\n\na\tb\ty\n1\t2\t5e-1\n3\t5\t−1.25\n4\t1\t1.5E3\n",
        "0.5 1:1 2:2\n-1.25 1:3 2:5\n1500 1:4 2:1\n",
    ],
)
def test_real_labels_come_from_files_as_they_are_saved(text, tmp_path):
    (tmp_path / "file.txt").write_bytes(text.encode())
    data = Data.read(tmp_path / "file.txt", regression=True, scale=False)
    assert data.labels.tolist() == [0.5, -1.25, 1500] and data.inputs.tolist() == [[1, 2], [3, 5], [4, 1]]
    assert "training labels: real, from -1.25 to 1500" in str(data)


@pytest.mark.parametrize("labels", [("1,250", "2,500", "3,750"), ("0.5", "1,250", "3.5"), ("0,5", "1.25", "3,5")])
def test_real_labels_whose_marks_leave_doubt_are_refused(labels, tmp_path):
    (tmp_path / "file.csv").write_text("a;b;y\n" + "".join(f"{k};{k * k};{y}\n" for k, y in enumerate(labels)))
    with pytest.raises(ValueError, match="decimal"):
        Data.read(tmp_path / "file.csv", regression=True)
