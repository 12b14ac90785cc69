"""Memory and the choice of device, on mock GPUs whose tensors stay on the CPU."""

import sys
import threading
import types
import weakref

import pytest
import torch

import pblab

CAPACITY = 2**23


@pytest.fixture
def gpus(monkeypatch):
    """Two of them. As in CUDA, each thread has its own current one."""
    gpus = types.SimpleNamespace(held=weakref.WeakValueDictionary(), used=set(), cached=0, own=threading.local())
    move = torch.Tensor.to

    def current():
        return getattr(gpus.own, "index", 0)

    def allocated(device=None):
        return sum(tensor.nbytes for tensor in list(gpus.held.values()))

    def to(tensor, place=None, *rest, **options):
        if not (isinstance(place, torch.device) and place.type == "cuda"):
            return move(tensor, place, *rest, **options)
        gpus.used.add(current() if place.index is None else place.index)
        if allocated() + tensor.nbytes > CAPACITY:
            raise torch.OutOfMemoryError
        copy = move(tensor, "cpu", *rest, **options).clone()
        gpus.held[id(copy)] = copy
        return copy

    monkeypatch.setitem(sys.modules, "triton", None)
    monkeypatch.setattr(torch.Tensor, "to", to)
    monkeypatch.setattr("pblab._sources.devices.why_not", lambda dtype, device: None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "current_device", current)
    monkeypatch.setattr(torch.cuda, "memory_allocated", allocated)
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: allocated() + gpus.cached)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (CAPACITY - allocated() - gpus.cached, CAPACITY))
    return gpus


def test_torchs_idle_cache_counts_as_free(gpus):
    gpus.cached = CAPACITY - 1000
    assert pblab.simulate("hebb", pblab.Problem(), [0.002], runs=50, engine="torch", device="cuda").Q.all()
    with pytest.raises(ValueError, match="On the GPU"):
        pblab.simulate("hebb", pblab.Problem(), [0.002], runs=500, engine="torch", device="cuda")


@pytest.mark.filterwarnings("ignore:Falling back")
@pytest.mark.parametrize("workers", [None, 12])
def test_a_sweep_holds_only_the_cells_that_fit(gpus, workers):
    etas = list(range(1, 13))
    study = pblab.sweep("hebb", [0.001], N=2000, eta=etas, runs=50, device="cuda", theory=False, workers=workers)
    assert [row["status"] for row in study.rows] == ["ok"] * 12


def test_a_sweep_takes_the_callers_current_gpu(gpus):
    gpus.own.index = 1
    pblab.sweep("hebb", [0.2], N=50, bias=[0, 0.3], engine="torch", device="cuda", theory=False)
    assert gpus.used == {1}


def test_the_gradient_asks_for_weights_on_the_cpu(monkeypatch):
    rule = pblab.load_rule("network")
    weight = next(rule.parameters())
    monkeypatch.setattr(torch.nn.Parameter, "is_cpu", property(lambda self: self is not weight), raising=False)
    with pytest.raises(ValueError, match=r"on the CPU. Move it there with rule\.cpu"):
        pblab.theory.error_at(rule, pblab.Problem(), 1)
    assert pblab.train(rule, pblab.Problem(), 1, steps=1).value < 0.5
