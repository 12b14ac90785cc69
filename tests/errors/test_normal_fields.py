"""E_g from the law of normal fields, against formulas and integrals that share no code with it."""

import math

import numpy as np
import pytest
import torch
from scipy import integrate, special

import pblab
from pblab import Gaussian, Problem, load_rule
from pblab._compiler.form import Form
from pblab._rule.target import Target

N = 12
PROMISED = 3e-3
DISTANCES = [1, 0.3, 0.06, 0.009, 0.002]  # of a student from its teacher


def promised_for(error):
    """Below 10⁻³ it keeps the absolute accuracy, up to 3%."""
    return PROMISED * np.clip(1e-3 / error, 1, 10)


def near(teachers, distance, seed=0):
    return teachers + distance * np.random.default_rng(seed).normal(size=teachers.shape) / N**0.5


def teachers_of(M, seed=1):
    drawn = np.random.default_rng(seed).normal(size=(M, N))
    return drawn / np.linalg.norm(drawn, axis=1, keepdims=True)


def error_of(rule, student, teacher, **settings):
    problem = Problem(N=N, teachers=len(teacher) if teacher.ndim == 2 else None, **{"inputs": "gaussian"} | settings)
    return pblab.simulate(rule, problem, [0], student=student, teacher=teacher).E_g[0, 0]


def kernel_error(kernel, student, teachers):
    vectors = np.vstack([student, teachers])
    signs = np.repeat([1, -1], [len(student), len(teachers)])
    overlaps = vectors @ vectors.T
    return signs @ kernel(overlaps, np.diag(overlaps)) @ signs / 2


def arcsine(C, q):  # Saad and Solla
    return 2 / math.pi * np.arcsin(C / np.sqrt(np.outer(1 + q, 1 + q)))


def arccosine(C, q):  # Cho and Saul
    lengths = np.sqrt(np.outer(q, q))
    angle = np.arccos(np.clip(C / lengths, -1, 1))
    return lengths * (np.sin(angle) + (math.pi - angle) * np.cos(angle)) / (2 * math.pi)


@pytest.mark.parametrize("distance", DISTANCES)
@pytest.mark.parametrize("M", [1, 2, 8])
@pytest.mark.parametrize(("name", "kernel"), [("erf", arcsine), ("relu", arccosine)])
def test_soft_committees(name, kernel, M, distance):
    teachers = teachers_of(M)
    student = near(teachers, distance)
    found = error_of(load_rule("backprop", units=M, activation=name), student, teachers, target=name, regression=True)
    expected = kernel_error(kernel, student, teachers)
    assert found == pytest.approx(expected, rel=promised_for(expected))


def moments(student, teacher, bias=0.0, centre=0.0, variances=1.0):
    vectors = np.vstack([teacher, student])
    return vectors @ (bias + centre + np.zeros(N)), (1 - bias**2) * (vectors * variances) @ vectors.T


def over_y(mean, covariance, of_u, breaks):
    """The integral over y of a function of y, and of u's mean and deviation given y."""
    slope = covariance[0, 1] / covariance[0, 0]
    rest = math.sqrt(covariance[1, 1] - slope * covariance[0, 1])
    sigma = math.sqrt(covariance[0, 0])

    def integrand(y):
        return math.exp(-(((y - mean[0]) / sigma) ** 2) / 2) * of_u(y, mean[1] + slope * (y - mean[0]), rest)

    points = [*breaks, *(mean[0] + (k * rest - mean[1]) / slope for k in (-5, 0, 5))]
    ends = (mean[0] - 9 * sigma, mean[0] + 9 * sigma)
    return integrate.quad(integrand, *ends, points=np.clip(points, *ends), limit=500)[0] / (
        sigma * math.sqrt(2 * math.pi)
    )


def mistakes_on(label):
    return lambda y, u, rest: special.ndtr(-label(y) * u / rest)


@pytest.mark.parametrize("distance", DISTANCES)
@pytest.mark.parametrize("width", [0.0, 0.002, 0.5])
def test_a_wedge_in_clusters_with_a_spectrum(width, distance):
    (teacher,) = teachers_of(1)
    student = near(teacher, distance)
    variances = np.linspace(0.5, 1.5, N)
    centres = 0.5 * teachers_of(2, seed=5)
    inputs = Gaussian(7 * variances, centres, [0.3, 0.7])
    found = error_of(
        "hebb", student, teacher, bias=0.2, inputs=inputs, target="wedge", target_parameters={"width": width}
    )
    chance = mistakes_on(lambda y: np.sign(y * (y * y - width**2)))
    each = [
        over_y(*moments(student, teacher, 0.2, centre, variances), chance, [-width, 0, width]) for centre in centres
    ]
    assert found == pytest.approx(0.3 * each[0] + 0.7 * each[1], rel=PROMISED)


@pytest.mark.parametrize("distance", DISTANCES[:2])
@pytest.mark.parametrize("function", [torch.sign, torch.abs, lambda y: y**3, lambda y: y + 0.1 * (y > 0.05)])
def test_least_squares_on_targets_with_kinks_and_jumps(function, distance):
    (teacher,) = teachers_of(1)
    student = near(teacher, distance)

    def squared(y, u, rest):
        return ((u - function(torch.tensor(y, dtype=torch.float64)).item()) ** 2 + rest**2) / 2

    expected = over_y(*moments(student, teacher, 0.3), squared, [0, 0.05])
    found = error_of("lms", student, teacher, bias=0.3, target=function, regression=True)
    assert found == pytest.approx(expected, rel=PROMISED)


@pytest.mark.parametrize("distance", DISTANCES)
@pytest.mark.parametrize("width", [0.0, 0.1])
def test_lines_through_several_teachers(width, distance):
    """A wedge of their sum is one of a single field, which its program does not show."""
    teachers = teachers_of(3)
    student = near(teachers.sum(0), distance)

    def target(y):
        return y.sum(-1) * (y.sum(-1) ** 2 - width**2)

    chance = mistakes_on(lambda y: np.sign(y * (y * y - width**2)))
    expected = over_y(*moments(student, teachers.sum(0), 0.3), chance, [-width, 0, width])
    assert error_of("hebb", student, teachers, bias=0.3, target=target) == pytest.approx(
        expected, rel=promised_for(expected)
    )


def test_a_product_of_teachers():
    teachers = np.eye(2, N)
    found = error_of("lms", 0.5 * teachers[0], teachers, target=lambda y: y.prod(-1), regression=True)
    assert found == pytest.approx((0.25 + 1) / 2, rel=PROMISED)


@pytest.mark.parametrize("distance", DISTANCES)
def test_hidden_units_on_signs_are_right_on_average_over_runs(distance):
    """The sign of two erf units is that of the sum of their fields."""
    teachers = teachers_of(2)
    student = near(teachers, distance)
    expected = over_y(*moments(student.sum(0), teachers.sum(0), 0.3), mistakes_on(np.sign), [0])
    problem = Problem(N=N, bias=0.3, inputs="gaussian", teachers=2, target="erf")
    curves = pblab.simulate("backprop", problem, [0], student=student, teacher=teachers, runs=16)
    assert curves.mean("E_g")[0] == pytest.approx(expected, rel=PROMISED)
    assert curves.std("E_g")[0] < 0.01 * expected


def test_a_student_at_zero_answers_plus_one():
    (teacher,) = teachers_of(1)
    for target, expected in ((lambda y: y - 1, special.ndtr(1)), (lambda y: y * y - 1, special.erf(0.5**0.5))):
        assert error_of("hebb", np.zeros(N), teacher, target=target) == pytest.approx(expected)
    assert error_of("hebb", np.zeros(N), teacher, target=lambda y: 0 * y) == 0


def test_a_target_in_time_is_taken_as_it_was_for_the_last_example():
    problem = Problem(N=100, teachers=2, target=lambda y, *, t: torch.where(t < 10, y[..., 0], y[..., 1]))
    curves = pblab.simulate("adatron", problem, [10, 10.01, 20], runs=4)
    before, after, later = curves.mean("E_g")
    assert max(before, later) < 0.25 and after > 0.4
    first, second = curves.mean("omega").T
    assert first[0] > 0.8 > 0.3 > abs(second[0]) and second[2] > 0.7


@pytest.mark.parametrize(
    ("target", "form"),
    [
        (lambda y, *, t: t, Form.CONSTANT),
        (lambda y, *, t: torch.where(t < 1, 2 * y[..., 0], y.mean(-1) / t.exp() - 1), Form.AFFINE),
        (lambda y: (y * y).sum(-1) - y[..., 0].relu(), Form.ADDITIVE),
        (lambda y: 1 / (3 + y[..., 0].abs()), Form.ADDITIVE),
        (lambda y: y[..., 0] * y[..., 1], Form.GENERAL),
        (lambda y: torch.where(y[..., 0] > 0, y[..., 1], 0), Form.GENERAL),
        (lambda y: y.sum(-1).clamp(-30, 30), Form.GENERAL),
        (lambda y: y.sort(-1).values[..., 0], Form.GENERAL),
    ],
)
def test_the_form_of_a_target(target, form):
    assert Target.of(target, {}, 2, 1).form == form
