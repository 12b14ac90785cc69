import importlib.util
import os
import re
import subprocess
import sys
import types

import numpy as np
import pytest
import rehearsal
import torch
from expressions import AWKWARD
from support import GPU, QUANTITIES, ROOT, SHIPPED, SMALL, batch_of, engine_for, knows_everything, small_data

import pblab
from pblab._engines.torch_engine import TorchEngine
from pblab._sources import devices

needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="Triton is not installed")


@pytest.mark.slow
@needs_triton
def test_the_kernel_under_tritons_interpreter():
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "-p",
        "no:cacheprovider",
        ROOT / "tests/engines/interpreted.py",
    ]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST")}
    result = subprocess.run(command, env={**environment, "TRITON_INTERPRET": "1"}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def rounds_exactly(J, u, T):
    return u / u.abs().sqrt().clamp(min=1e-9)


def every_operator(J, u, T, *, omega):
    return omega + sum(function(J, u, T) for name, function in AWKWARD.items() if name != "keywords")


@pytest.mark.slow
@needs_triton
@pytest.mark.parametrize(
    ("rule", "N", "dtype", "capability"),
    [
        (every_operator, 100, torch.float64, 80),
        (every_operator, 1000, torch.float32, 90),
        pytest.param(rounds_exactly, 100, torch.float32, 90, marks=pytest.mark.short),
        ("optimal", 1000, torch.float32, 90),
        ("optimal", 10_000, torch.float64, 90),
    ],
)
def test_the_kernel_compiles(rule, N, dtype, capability, monkeypatch, tmp_path):
    """By the way that a launch takes, so that Triton also checks the arguments and the options."""
    import triton
    from triton.backends.compiler import GPUTarget

    from pblab._engines.cuda import gpu, gpu_kernel, gpu_rule

    driver = types.SimpleNamespace(
        get_current_device=lambda: f"sm_{capability}",  # by which Triton keeps its kernels apart
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    monkeypatch.setattr(type(triton.runtime.driver), "active", driver)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    engine = gpu.FusedOnGPU(batch_of(rule, pblab.Problem(N=N, bias=0.3), dtype=dtype))
    arguments = engine.arguments(2, np.array([3, 4]))
    assert [*arguments, *engine.options] == gpu_kernel.advance.arg_names
    compiled = gpu_kernel.advance.run(*arguments.values(), grid=(2,), warmup=True, **engine.options, **engine.launch)
    assert f".target sm_{capability}" in compiled.asm["ptx"] and compiled.asm["cubin"].startswith(b"\x7fELF")
    if rule == "optimal":
        (tmp_path / "kernel.ptx").write_text(compiled.asm["ptx"])
        assembler = [triton.knobs.nvidia.ptxas.path, "-v", "--gpu-name=sm_90a", "kernel.ptx"]
        report = subprocess.run(assembler, capture_output=True, text=True, check=True).stderr
        assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}, report
    if rule is rounds_exactly:
        found = set(re.findall(r"\b(?:div|sqrt|rcp)\.[a-z.]+f32", compiled.asm["ptx"]))
        mode = "rn.ftz" if triton.__version__.startswith("3.5.") else "rn"
        assert found == {f"div.{mode}.f32", f"sqrt.{mode}.f32"}
        probes = gpu_kernel.RuleInputs(*torch.ones(8, 1, dtype=torch.float64))
        arguments = (probes, arguments["constants"], probes.u, engine.options["rule"])
        assert gpu_kernel.evaluate.run(*arguments, grid=(1,), warmup=True, **gpu_rule.PLAIN_ARITHMETIC).asm["cubin"]


@pytest.mark.parametrize(
    "rule",
    [
        *SHIPPED,
        "bayes+centred+averaged",
        "probit+standardised+averaged",
        knows_everything,
        *(AWKWARD[name] for name in ("where", "constants", "casts")),
    ],
)
def test_the_torch_loop_never_reads_from_its_device(rule):
    """A meta tensor has no values, so any wait for one raises, as does most mixing of devices."""
    engine = TorchEngine(
        batch_of(rule, pblab.Problem(N=200, bias=0.5, noise=0.1), device="meta", eta=lambda t: 1 / (1 + t))
    )
    records = engine.learn_through(0, np.array([0, 2]))[0]
    assert all(rows.is_meta and rows.shape == (2, 2) for rows in records.values()) and engine.student.is_meta


@pytest.mark.parametrize(
    ("rule", "settings", "batch"),
    [
        ("lms", {"regression": True, "noise": 0.1}, 2),
        ("rls", {"regression": True}, 1),
        ("logistic", {"inputs": pblab.Gaussian(lambda k: 1 / k, centres=[[1], [-1]]), "target": "wedge"}, 1),
        (pblab.load_rule("backprop+centred", head=1.0), {"teachers": 2, "target": "erf", "drift": 0.1}, 2),
    ],
)
def test_nor_does_it_on_a_wider_problem(rule, settings, batch):
    engine = TorchEngine(batch_of(rule, pblab.Problem(N=200, bias=0.5, **settings), device="meta", batch=batch))
    assert all(rows.is_meta for rows in engine.learn_through(0, np.array([0, 4]))[0].values())


def test_a_rule_that_needs_the_host_is_refused_on_a_device():
    with pytest.raises(ValueError, match=r"cannot run on meta.*Use the CPU"):
        TorchEngine(batch_of(lambda J, u, T: torch.from_numpy(u.numpy()), SMALL, device="meta"))


def test_without_triton_auto_falls_back_and_fused_is_an_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    monkeypatch.setattr(TorchEngine, "build", lambda batch: "the torch engine")
    batch = batch_of("hebb", SMALL, device="cuda")
    with pytest.warns(RuntimeWarning, match="needs Triton"):
        assert engine_for("auto", batch) == "the torch engine"
    with pytest.raises(ValueError, match="needs Triton"):
        engine_for("fused", batch)


def test_too_little_gpu_memory_and_no_float64(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (2**20, 2**30))
    monkeypatch.setattr(devices, "why_not", lambda dtype, device: None if dtype == torch.float32 else "no doubles")
    with pytest.raises(ValueError, match=r"has no float64 \(no doubles"):
        pblab.simulate("hebb", SMALL, 1, device="cuda")
    with pytest.raises(ValueError, match="On the GPU, 10,000 runs"):
        pblab.simulate("hebb", SMALL, 1, device="cuda", dtype="float32", runs=10_000)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("name", AWKWARD)
def test_the_operator_table_on_a_gpu(name, dtype):
    """Building the engine compares the compiled rule with its module."""
    assert pblab.simulate(AWKWARD[name], SMALL, 0, engine="fused", device=GPU, dtype=dtype).meta["engine"] == "fused"


@pytest.mark.gpu
def test_a_checkpoint_moves_between_devices():
    for device, t in (("cpu", 1), (GPU, rehearsal.size(10, 3)), ("cpu", 100)):
        curves = pblab.simulate("logistic", SMALL, t, runs=3, device=device, out="run", theory=False)
    np.testing.assert_allclose(curves.student, pblab.simulate("logistic", SMALL, 100, runs=3).student, atol=1e-9)


@pytest.mark.gpu
@pytest.mark.parametrize("rule", ["network", "bayes+centred+averaged", "probit+standardised"])
@pytest.mark.parametrize(
    "problem",
    [SMALL, pblab.Problem(N=51, bias=0.3, inputs="gaussian", training_set=40, drift=0.1), small_data(test=0.2)],
    ids=["binary", "gaussian, finite and drifting", "data"],
)
def test_the_torch_engine_gives_the_cpus_numbers(rule, problem):
    options = {"runs": 3, "weight_decay": 0.1, "engine": "torch"}
    found, expected = (pblab.simulate(rule, problem, [0, 1, 3], device=device, **options) for device in (GPU, "cpu"))
    for name in (*QUANTITIES, "student", "measured", "mistakes"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-8, atol=1e-9, err_msg=name)
