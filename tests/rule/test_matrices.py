"""A matrix memory, and the rules that have one."""

import pickle

import numpy as np
import pytest
import torch
from support import assert_engines_agree, small_data

import pblab
from pblab import Classifier, Data, Gaussian, Problem, Start, load_rule, simulate

PROBLEM = Problem(N=37, bias=0.4, noise=0.1)
REAL = Problem(N=37, bias=0.4, noise=0.1, regression=True, inputs=Gaussian(lambda k: 1 / k))


class Spelled(pblab.DeltaRule):
    """`step` takes the matrix, the input and a number, and gives a vector and the new matrix."""

    def __init__(self, step=None, units=None):
        super().__init__(units)
        self.step = step
        self.register_memory("C", 0.5, matrix=True)
        self.register_memory("D", 2.0, matrix=True)

    def forward(self, J, u, T):
        return torch.tanh((T[..., None] if self.units else T) - u)

    def update_weights(self, student, example):
        direction, self.C = self.step(self.C, example.xi, 1 / (example.N + example.seen))
        self.D = 0.99 * self.D
        return student + example.step * (self.D @ direction[..., None])[..., 0]


def in_place(C, x, k):
    g = torch.bmm(C, x.unsqueeze(2)).squeeze(2)
    C -= (k * k * g).unsqueeze(-1) @ x.unsqueeze(-2)
    C *= 0.999
    return g, C


def after_its_update(C, x, k):
    C = (
        (1 - k[..., None]) * C
        + x[:, None, :] * x.sin()[:, :, None] * k[..., None] / 9
        - 1e-3 * x[..., None] * x[:, None]
    )
    g = (C @ x[..., None])[..., 0]
    return (C @ g.tanh()[..., None])[..., 0], C


def by_einsum(C, x, k):
    return torch.einsum("rij,rj->ri", C, x), C + torch.einsum("...i,...j->...ij", k * k * x.exp(), x)


def transposed(C, x, k):
    return (C.mT @ x[..., None])[..., 0], C + (k * k * x.exp())[..., None] * x[:, None]


def entry_by_entry(C, x, k):
    return (C @ x[..., None])[..., 0], (C + (k * x)[..., None] * x[:, None]).clamp(-0.5, 0.5)


def along_rows(C, x, k):
    return (C * x[:, None]).sum(-1), C * (1 + k * k * x)[..., None]


@pytest.mark.parametrize("step", [in_place, after_its_update, by_einsum])
@pytest.mark.parametrize("units", [None, 2])
def test_the_three_operations_compile_however_they_are_spelled(step, units):
    assert_engines_agree(Spelled(step, units), REAL, [1, 2], eta=0.3)


@pytest.mark.parametrize("step", [transposed, entry_by_entry, along_rows])
def test_a_rule_that_does_more_falls_back(step):
    with pytest.warns(RuntimeWarning, match="Falling back.*test_matrices.py"):
        assert np.isfinite(simulate(Spelled(step), REAL, 1, eta=0.1).E_g).all()


class Whitened(pblab.Remedy):
    def __init__(self, rule):
        super().__init__(rule)
        self.register_memory("W", 1.0, matrix=True)

    def transform_input(self, example):
        self.W = 0.999 * self.W
        return (self.W @ example.xi[..., None])[..., 0]

    def measured_weights(self, student):
        return (self.W.mT @ student[..., None])[..., 0]


@pytest.mark.filterwarnings("ignore:Falling back")
def test_a_transform_may_have_one_on_torch():
    curves = simulate(Whitened("perceptron"), PROBLEM, [1], runs=2)
    assert curves.memory["W"] == pytest.approx(np.tile(0.999**37 * np.eye(37), (2, 1, 1)))
    data = small_data(60)
    assert Classifier(Whitened("perceptron")).fit(data.inputs, np.arange(60) % 3).seen_ == 60


@pytest.mark.parametrize(
    ("rule", "problem", "options"),
    [
        ("rls", REAL, {"weight_decay": 0.1}),
        ("rls+averaged", REAL, {"batch": 3, "eta": 0.3}),
        ("kalman+standardised", PROBLEM, {}),
        (load_rule("pool+robust", full=True), small_data(), {}),
    ],
)
def test_fused_and_torch_give_the_same_run_and_it_resumes(rule, problem, options):
    assert_engines_agree(rule, problem, [1, 3], **options)
    simulate(rule, problem, [1], out="o", theory=False, **options)
    resumed, whole = (simulate(rule, problem, [1, 3], out=out, theory=False, **options) for out in ("o", None))
    assert np.array_equal(resumed.student, whole.student)
    assert all(np.array_equal(rows, whole.memory[key]) for key, rows in pblab.load("o").memory.items())


@pytest.mark.parametrize("engine", ["fused", "torch"])
def test_rls_ends_on_the_ridge_solution(engine):
    inputs = small_data(300).inputs
    labels = np.sin(inputs[:, 0]) + inputs[:, 1]
    data = Data(inputs, labels, regression=True)
    curves = simulate(load_rule("rls", prior=3), data, [data.epoch], start=Start(Q=0), engine=engine)
    precision = data.inputs.T @ data.inputs + data.N / 3 * np.eye(data.N)
    assert curves.student[0] == pytest.approx(np.linalg.solve(precision, data.inputs.T @ labels), abs=1e-9)
    assert curves.memory["covariance"][0] == pytest.approx(data.N * np.linalg.inv(precision), abs=1e-9)


@pytest.mark.parametrize("rule", ["rls", "kalman"])
def test_the_covariance_stays_symmetric_and_positive_over_ten_million_collinear_rows(rule):
    generator = np.random.default_rng(0)
    free = 2 + generator.normal(size=(1000, 4))
    inputs = np.column_stack([free, free[:, 0], free[:, 1] - 3 * free[:, 2], np.zeros(1000)])
    data = Data(inputs, free[:, 0] - free[:, 1] + 0.3 * generator.normal(size=1000) > 0)
    curves = simulate(rule, data, [10**7 / data.N], start=Start(Q=0))
    (covariance,) = curves.memory["covariance"]
    assert np.array_equal(covariance, covariance.T) and np.linalg.eigvalsh(covariance).min() > 0
    assert curves.E_t[0, 0] < 0.1


def test_kalman_is_probit_on_one_input():
    data = Data(np.cos(np.arange(50))[:, None], np.sin(np.arange(50) + 1) > 0)
    assert simulate("kalman", data, [50]).student == pytest.approx(simulate("probit", data, [50]).student)


def test_too_many_matrices_are_refused_at_once_and_there_is_no_theory():
    with pytest.raises((MemoryError, ValueError), match="memory"):
        simulate("kalman", Problem(N=10**5), 1, runs=100)
    with pytest.warns(RuntimeWarning, match="covariance is a matrix"):
        pblab.theory.solve("kalman", PROBLEM, 1)


def test_the_default_classifier_has_one_on_few_inputs_and_gains_where_they_are_correlated():
    generator = np.random.default_rng(0)
    z = generator.normal(size=(3000, 10))
    inputs = z + 8 * generator.normal(size=(3000, 1))
    labels = z[:, 0] > z[:, 1]
    full, diagonal = (Classifier(parameters=each).fit(inputs, labels) for each in (None, {"full": False}))
    assert full.mistakes_ < 0.8 * diagonal.mistakes_
    again = pickle.loads(pickle.dumps(full)).partial_fit(inputs, labels)
    assert np.array_equal(again.coef_, full.partial_fit(inputs, labels).coef_)
    wide = generator.normal(size=(100, 65))
    default, plain = (Classifier(parameters=each).fit(wide, labels[:100]) for each in (None, {"full": False}))
    assert np.array_equal(default.coef_, plain.coef_)
