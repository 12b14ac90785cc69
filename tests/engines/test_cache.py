import os
import subprocess
import sys

import pytest
from support import SMALL

import pblab
from pblab._engines.cpu import cache

COUNT_COMPILATIONS = """
import numba.core.event, pblab
from pblab._rule.validated import ValidatedRule
from pblab._engines.cpu.native_rule import native_rule
with numba.core.event.install_recorder("numba:run_pass") as recorder:
    native_rule(ValidatedRule(pblab.load_rule("margin")))
print("compiled" if recorder.buffer else "loaded")
"""


def start(folder):
    environment = {**os.environ, "PBLAB_CACHE": str(folder)}
    return subprocess.Popen(
        [sys.executable, "-c", COUNT_COMPILATIONS], env=environment, stdout=subprocess.PIPE, text=True
    )


def test_concurrent_processes_compile_once(tmp_path):
    processes = [start(tmp_path), start(tmp_path)]
    assert sorted(process.communicate()[0].strip() for process in processes) == ["compiled", "loaded"]


@pytest.fixture
def cold(tmp_path, monkeypatch):
    monkeypatch.setenv("PBLAB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "_loaded", {})
    return tmp_path / "cache"


@pytest.mark.parametrize("pattern", ["*.nbc", "*.nbi", "rule.py", "checksum"])
def test_a_damaged_entry_is_replaced(cold, pattern):
    pblab.check_rule("margin")
    (file,) = cold.rglob(pattern)
    damaged = bytes(byte ^ (k % 7 == 0) for k, byte in enumerate(file.read_bytes()))
    file.write_bytes(damaged)
    cache._loaded.clear()
    assert pblab.check_rule("margin").engine == "fused"
    assert file.read_bytes() != damaged


def test_another_version_or_processor_does_not_share_an_entry(cold, monkeypatch):
    for owner, name, value in (
        (cache.numba, "__version__", "0"),
        (cache, "target", tuple),
        (cache, "__file__", __file__),
    ):
        before = cache._makers.__wrapped__()
        monkeypatch.setattr(owner, name, value)
        assert cache._makers.__wrapped__() != before
    for makers in "ab":
        monkeypatch.setattr(cache, "_makers", lambda makers=makers: makers)
        assert cache.cached("the same source", lambda folder, makers=makers: makers) == makers


def test_an_unwritable_cache_is_harmless(cold):
    cold.write_text("a file, where a folder should be")
    assert pblab.check_rule("margin").engine == "fused"


def test_new_numbers_compile_nothing_but_a_new_rule_does():
    pblab.simulate("margin", SMALL, 1)
    before = set(cache._loaded)
    problem = pblab.Problem(N=333, bias=-0.1, noise=0.2)
    pblab.simulate(pblab.load_rule("margin", kappa=0.7), problem, 1, eta=lambda t: 1 / (2 + t), seed=2**63, runs=3)
    assert set(cache._loaded) == before
    pblab.simulate(lambda J, u, T: u * T < 0.25 * J * J * J, SMALL, 1)
    assert len(set(cache._loaded) - before) == 2  # the rule, and its form on an interval
