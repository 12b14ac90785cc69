"""The process around pblab changes no number and costs no result, and is left as it was."""

import contextlib
import copy
import io
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import filelock
import matplotlib
import numba
import numpy as np
import psutil
import pytest
import torch
from scipy import special
from support import SMALL, assert_identical

import pblab
from pblab import simulate, sweep
from pblab._core import host
from pblab._driver import workers


@contextlib.contextmanager
def setting(read, write, value):
    before = read()
    write(value)
    try:
        yield
        assert read() == value
    finally:
        write(before)


MODES = {
    "inference": torch.inference_mode,
    "no_grad": torch.no_grad,
    "autocast": lambda: torch.autocast("cpu", torch.bfloat16),
    "meta": lambda: torch.device("meta"),
    "double": lambda: setting(torch.get_default_dtype, torch.set_default_dtype, torch.float64),
    "matmul": lambda: setting(torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, "medium"),
    "numpy": lambda: np.errstate(all="raise"),
    "scipy": lambda: special.errstate(all="raise"),
}


def results():
    runs = [simulate("network", SMALL, 0.5, dtype=np.float32, engine=engine) for engine in ("torch", "fused")]
    return [*runs, pblab.theory.solve("logistic", pblab.Problem(), 1)]


@pytest.fixture(scope="module")
def expected():
    torch.set_num_threads(1)
    return results()


@pytest.mark.parametrize("mode", MODES)
def test_the_callers_modes_change_no_number(mode, expected):
    with MODES[mode]():
        found = results()
    for pair in zip(found, expected, strict=True):
        assert_identical(*pair)


def test_the_callers_matplotlib_settings_do_not_reach_a_stored_figure():
    simulate("hebb", SMALL, 1, out="plain", theory=False)
    with matplotlib.rc_context({"text.usetex": True, "image.origin": "lower", "figure.facecolor": "k"}):
        before = dict(matplotlib.rcParams)
        simulate("hebb", SMALL, 1, out="styled", theory=False)
        assert dict(matplotlib.rcParams) == before
    assert Path("styled/figure.png").read_bytes() == Path("plain/figure.png").read_bytes()


def test_without_numbas_compiler_auto_falls_back(monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", True)
    with pytest.warns(RuntimeWarning, match="NUMBA_DISABLE_JIT"):
        assert simulate("hebb", SMALL, 1).meta["engine"] == "torch"


@pytest.mark.usefixtures("no_figure")
def test_several_threads_get_one_result_and_leave_the_warning_filters():
    alone, filters = simulate("bayes", pblab.Problem(N=51), 2, runs=2, out="alone"), list(warnings.filters)
    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(lambda out: simulate("bayes", pblab.Problem(N=51), 2, runs=2, out=out), "abc"):
            assert_identical(found, alone)
            assert_identical(found.theory, alone.theory)
    assert warnings.filters == filters


def test_a_worker_of_a_pool_can_sweep(monkeypatch):
    monkeypatch.setitem(multiprocessing.current_process()._config, "daemon", True)
    study = sweep("hebb", 1, N=20, eta=[1, 2], out="study", workers=2, figures=False)
    assert [row["status"] for row in study.rows] == ["ok", "ok"]


def test_a_process_that_is_ended_after_a_bar_leaks_no_semaphore():
    script = (
        "import multiprocessing, os; multiprocessing.set_start_method('spawn');"
        "from pblab._core.bars import progress_bar; progress_bar(False); os._exit(0)"
    )
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "leaked" not in ended.stderr


@pytest.mark.parametrize("view", ["pblab._driver.checkpointer.overview_pixels", "pblab._views.board.Board.log"])
def test_a_view_that_fails_costs_that_view_alone(view, monkeypatch, no_figure):
    monkeypatch.setattr(view, lambda *_: 1 / 0)
    with pytest.warns(RuntimeWarning, match="kept without it: ZeroDivisionError"):
        simulate("hebb", SMALL, 1, out="run", theory=False)
    assert_identical(pblab.load("run"), simulate("hebb", SMALL, 1))


def test_a_closed_pipe_costs_the_progress_bar_alone(monkeypatch):
    class Closed(io.StringIO):
        def write(self, text):
            raise BrokenPipeError

    monkeypatch.setattr(sys, "stderr", Closed())
    assert sweep("hebb", 1, N=20, progress=True).curves(0).theory


@pytest.mark.usefixtures("no_figure")
def test_a_damaged_theory_is_solved_again():
    whole = simulate("hebb", SMALL, 1, out="run")
    os.truncate("run/theory.npz", 100)
    with pytest.warns(RuntimeWarning, match="theory.npz cannot be read"):
        assert_identical(pblab.load("run"), whole)
        simulate("hebb", SMALL, 1, out="run")
    assert_identical(pblab.load("run").theory, whole.theory)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_copy_does_what_the_original_does(duplicate):
    curves = simulate(lambda J, u, T: u * T < 0, pblab.Problem(N=200), 2, runs=8, eta=lambda t: 1 / (1 + t))
    assert pblab.compare(duplicate(curves)).worst == pblab.compare(curves).worst
    study = sweep("hebb", 1, N=20, eta=[1, 2], theory=False)
    assert_identical(duplicate(study).curves(1), study.curves(1))


@pytest.mark.parametrize(
    "axis", [np.array([1, 2]), torch.tensor([1.0, 2.0]), range(1, 3), iter([1, 2]), (np.float32(1), torch.tensor(2))]
)
def test_any_flat_sequence_is_an_axis(axis):
    assert [row["eta"] for row in sweep("hebb", 1, eta=axis, dry_run=True).rows] == [1, 2]


def die_once(marker):
    if not Path(marker).exists():
        Path(marker).touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return "alive"


def test_a_dead_worker_is_replaced_a_bounded_number_of_times(tmp_path, monkeypatch):
    forked = multiprocessing.get_context("fork")  # it need not import torch again

    class Pool(ProcessPoolExecutor):
        def shutdown(self, kill_workers):
            super().shutdown()

    monkeypatch.setattr(workers, "_processes", lambda count: Pool(count, forked))
    with workers.Workers.of(None, 1) as local:
        assert local.call(die_once, tmp_path / "marker") == "alive"
        with pytest.raises(RuntimeError, match="died 3 times"):
            local.call(os._exit, 1)
        assert local.call(abs, -1) == 1


def test_a_sweep_that_waits_for_workers_says_so(monkeypatch, capsys):
    monkeypatch.setattr(workers, "_PATIENCE_SECONDS", 0)
    with ThreadPoolExecutor(1) as executor:
        executor.submit(time.sleep, 1)
        sweep("hebb", 1, N=20, executor=executor, theory=False)
    assert "Waiting for one" in capsys.readouterr().err


def test_a_gpu_sweep_can_be_planned_without_a_gpu():
    with ThreadPoolExecutor(1) as executor:
        assert sweep("hebb", 1, device="cuda:7", executor=executor, dry_run=True).rows[0]["status"] == "planned"


def test_slurms_limits_count(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "100")
    assert host.usable_cores() == 1
    with pytest.raises(ValueError, match=r"0\.0 GiB is free"):
        simulate("hebb", SMALL, 1)


@pytest.mark.parametrize(
    ("line", "file"), [("0::/job/step", "job/memory.max"), ("3:memory:/", "memory/memory.limit_in_bytes")]
)
def test_a_containers_memory_limit_counts(line, file, monkeypatch, tmp_path):
    Path(file).parent.mkdir()
    Path(file).write_text("1000\n")
    Path("own").write_text(line)
    monkeypatch.setattr(host, "_CGROUPS", tmp_path)
    monkeypatch.setattr(host, "_OWN_CGROUPS", tmp_path / "own")
    assert host.free_memory() == 0


@pytest.mark.parametrize(
    ("line", "limit", "usage", "cache"),
    [
        ("0::/", "memory.max", "memory.current", "inactive_file"),
        ("3:memory:/", "memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "total_inactive_file"),
    ],
)
def test_a_containers_other_processes_count_but_not_its_cache(line, limit, usage, cache, monkeypatch, tmp_path):
    Path("memory").mkdir()
    Path(limit).write_text(f"{2**40}\n")
    Path(usage).write_text(f"{2**40 - 1000}\n")
    Path(usage).with_name("memory.stat").write_text(f"anon 5\n{cache} 500\n")
    Path("own").write_text(line)
    monkeypatch.setattr(host, "_CGROUPS", tmp_path)
    monkeypatch.setattr(host, "_OWN_CGROUPS", tmp_path / "own")
    assert host.free_memory() == 1500


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these")
@pytest.mark.parametrize(("limit", "used"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_a_job_beyond_a_ulimit_is_refused(limit, used):
    process = psutil.Process()
    before = process.rlimit(getattr(psutil, limit))
    process.rlimit(getattr(psutil, limit), (getattr(process.memory_info(), used) + 2**28, before[1]))
    try:
        with pytest.raises(ValueError, match=r"0\.[123] GiB is free"):
            simulate("hebb", pblab.Problem(N=10**5), 1, runs=200)
    finally:
        process.rlimit(getattr(psutil, limit), before)


@pytest.mark.parametrize("error", [filelock.Timeout("held"), NotImplementedError()])
def test_a_lock_that_cannot_be_had_is_named(error, monkeypatch):
    def refuse(*_, **__):
        raise error

    monkeypatch.setattr(filelock.FileLock, "acquire", refuse)
    with pytest.raises(ValueError, match=r"run/\.pblab\.lock"):
        simulate("hebb", SMALL, 1, out="run")


AFTER_A_THEORY = """
import numpy, pblab, torch
pblab.theory.solve("hebb", pblab.Problem(), [1])
torch.set_num_threads(1)
numpy.ones((500, 500)) @ numpy.ones((500, 500))
"""
# To reuse a large temporary, NumPy takes the GIL and then the lock of the loader. threadpoolctl 3.6 did the reverse.
BESIDE_A_THEORY = """
import threading, numpy, pblab.theory
solving = threading.Thread(target=pblab.theory.solve, args=("hebb", pblab.Problem(), [1]))
solving.start()
while solving.is_alive():
    numpy.ones(10**5) + 1
"""


@pytest.mark.short
@pytest.mark.parametrize("program", [AFTER_A_THEORY, BESIDE_A_THEORY], ids=["after", "beside"])
def test_the_theorys_limit_on_threads_does_not_freeze_condas_numpy(program):
    environment = os.environ | {"OMP_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True, timeout=120)
