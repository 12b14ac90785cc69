"""The Triton kernel on CPU tensors. `test_gpu.py` runs this file in a process of its own, since Triton reads
TRITON_INTERPRET when it is imported.
"""

import dataclasses
import warnings

import numpy as np
import pytest
import torch
from expressions import AWKWARD, random_rule
from support import GPU, PLAIN, assert_identical, batch_of, ignores_gross_mistakes, knows_everything

import pblab
from pblab._engines.cuda import gpu, gpu_rule
from pblab._engines.torch_engine import TorchEngine
from pblab._rule import probes
from pblab._rule.loading import as_rule
from pblab._rule.validated import ValidatedRule

PROBLEM = pblab.Problem(N=77, bias=-0.375, lambda2=0.4, noise=0.2)


def assert_same_as_torch(batch, first=0, count=12):
    stops, tolerance = first + np.array([0, 5, count]), 1e-12 if batch.real is np.float64 else 1e-5
    engines = [gpu.FusedOnGPU(batch), TorchEngine(batch)]
    before = engines[0].state()["student"].copy()
    found, expected = (engine.advance(first, stops, recorded=0) for engine in engines)
    assert found.keys() == expected.keys()
    for name, rows in expected.items():
        np.testing.assert_allclose(found[name], rows, atol=tolerance, rtol=tolerance)
    for name in ("student", "failed_at"):
        np.testing.assert_allclose(*(engine.state()[name] for engine in engines), atol=tolerance, rtol=tolerance)
    assert np.abs(engines[0].state()["student"] - before).max() > 1e-3
    return engines[0]


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
@pytest.mark.parametrize(
    "rule", [*(name for name in PLAIN if name != "bayes"), knows_everything, ignores_gross_mistakes]
)
def test_every_rule(rule, dtype):
    assert_same_as_torch(batch_of(rule, PROBLEM, dtype=dtype, eta=lambda t: 1 / (1 + t)))


def test_the_far_corner_of_the_stream():
    batch = batch_of("hebb", pblab.Problem(N=200, bias=0.3, noise=0.3))
    assert_same_as_torch(dataclasses.replace(batch, seed=2**64 - 1, runs=range(2**32 - 1, 2**32)), 2**47 + 2**32 - 3, 6)


@pytest.mark.parametrize("N", [3, 128, 129, 300])
def test_any_N_on_and_off_the_chip(N, monkeypatch):
    monkeypatch.setattr(gpu, "_TILE_WEIGHTS", 128)
    engine = assert_same_as_torch(batch_of(knows_everything, pblab.Problem(N=N, bias=0.5, lambda2=0.2)), count=6)
    assert engine.options["ONE_TILE"] == (N <= 128)


def test_a_run_fails_at_the_same_example():
    engine = assert_same_as_torch(batch_of(lambda J, u, T: 1e50 * J, PROBLEM))
    assert engine.failures().tolist() == [3, 3]


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
@pytest.mark.parametrize("function", [*AWKWARD.values(), *map(random_rule, range(3))])
def test_the_operator_table(function, dtype):
    rule, inputs = (
        ValidatedRule(as_rule(function), dtype),
        {name: row[::7] for name, row in probes.all_inputs().items()},
    )
    inputs["J"][-1] = inputs["u"][-2:] = 0
    tolerance = 500 * torch.finfo(dtype).eps
    np.testing.assert_allclose(
        gpu_rule.rule_values(rule, inputs, torch.device("cpu")), rule.on_arrays(inputs), tolerance, tolerance
    )


def test_a_kernel_that_differs_from_torch_is_not_used(monkeypatch):
    monkeypatch.setattr(gpu, "_proven", set())
    monkeypatch.setattr(gpu, "limits_of_Q", lambda dtype: (0.0, 0.0))
    with pytest.raises(ValueError, match="does not give the torch engine's numbers"):
        pblab.simulate("hebb", PROBLEM, [0.1], engine="fused", device=GPU)
    with pytest.warns(RuntimeWarning, match="Falling back"):
        assert pblab.simulate("hebb", PROBLEM, [0.1], device=GPU).meta["engine"] == "torch"


@pytest.mark.usefixtures("no_figure")  # an old matplotlib warns as it draws
def test_a_checkpoint_moves_between_the_two_targets():
    options = {"out": "run", "theory": False, "engine": "fused"}
    expected = pblab.simulate("perceptron", PROBLEM, [0.1, 0.3])
    pblab.simulate("perceptron", PROBLEM, [0.1], **options)
    with warnings.catch_warnings(action="error"):
        resumed = pblab.simulate("perceptron", PROBLEM, [0.1, 0.3], device=GPU, **options)
    assert_identical(resumed, expected, ["student", "teacher"])


@pytest.mark.parametrize(
    ("rule", "problem", "options"),
    [
        ("perceptron", pblab.Problem(N=50, bias=63 / 64), {}),
        ("adatron", pblab.Problem(N=50, bias=63 / 64), {}),
        ("perceptron", pblab.Problem(N=20), {"student": np.full(20, 20**-0.5)}),
    ],
)
def test_the_trial_meets_no_tie(rule, problem, options, monkeypatch):
    for seed in range(4):
        monkeypatch.setattr(gpu, "_proven", set())
        curves = pblab.simulate(rule, problem, [0], runs=2, seed=seed, engine="fused", device=GPU, **options)
        assert curves.meta["engine"] == "fused"


def test_the_kernels_student_is_counted_at_each_time():
    arguments = ("logistic", pblab.Problem(N=9), [0, 0.5, 1])
    assert_identical(pblab.simulate(*arguments, engine="fused", device=GPU), pblab.simulate(*arguments), ["E_g"])
