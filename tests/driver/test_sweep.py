import csv
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from support import assert_identical, events

import pblab
from pblab._driver import remote
from pblab._engines.cpu import cache

PLUGIN = "def rule(J, u, T, kappa=0.1):\n    return u * T < kappa * J\n"


@pytest.fixture
def threads(no_figure):
    """An executor in this process, with no figures, for tests of the bookkeeping."""
    with ThreadPoolExecutor(2) as executor:
        yield {"executor": executor, "workers": 2, "theory": False, "out": "study"}


def summary(folder="study"):
    with Path(folder, "summary.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.short
def test_the_command_from_grid_to_summary(cli):
    Path("=mine.py").write_text(PLUGIN)
    line = "sweep hebb =mine.py --N 200 --bias 0 -0.5 --lambda2 0.3 --set kappa=0.1 --t-max 10 --runs 16 --out study"
    status, out, _ = cli(f"{line} --set kappa=0.2 --eta=0.5 1 --dry-run")
    assert status == 0 and "12 cells, 3.84e+05 examples" in out and "lambda2 is 0 without bias" in out
    assert not Path("study").exists()
    status, out, _ = cli(f"{line} --threads 2")
    rows = summary()
    assert status == 0 and [(row["rule"], row["kappa"], row["lambda2"]) for row in rows] == [
        *(("hebb", "", "0.0"), ("hebb", "", "0.3"), ("'=mine", "0.1", "0.0"), ("'=mine", "0.1", "0.3"))
    ]
    folder = Path("study", rows[3]["folder"].lstrip("'"))
    alone = pblab.simulate("=mine.py", pblab.Problem(N=200, bias=-0.5, lambda2=0.3), 10, runs=16)
    assert_identical(pblab.load(folder), alone)
    assert (float(rows[3]["E_g"]), float(rows[3]["E_g_sem"])) == (alone.mean("E_g")[-1], alone.sem("E_g")[-1])
    assert float(rows[3]["E_g_theory"]) == pblab.load(folder).theory.E_g[0, -1]
    assert all((row["status"], row["agrees"]) == ("ok", "True") for row in rows)
    assert float(rows[0]["exponent"]) == pytest.approx(-0.44, abs=0.03) and abs(float(rows[1]["exponent"])) < 1e-3
    assert Path("study/overview.png").exists() and "_hparams_/session_start_info" in events(folder / "simulation")


@pytest.mark.parametrize(
    ("words", "cells"),
    [
        ("margin --set kappa=0.1 -0.2 3e-1", 3),
        ("margin --set=kappa=0.1 0.2 hebb --eta 1 2", 6),
        ("--bias=0.1 -0.5 margin --lambda2 random 0.1 --set kappa=0.1 --set kappa=0.2", 8),
    ],
)
def test_an_option_takes_several_values(cli, words, cells):
    status, out, _ = cli(f"sweep {words} --runs 2 --dry-run")
    assert status == 0 and f"\n{cells} cells" in out


def test_only_what_is_missing_is_done(threads, monkeypatch):
    first = pblab.sweep("hebb", 1, N=20, eta=[1, 2], **threads)
    advanced, advance = [], remote._advance
    monkeypatch.setattr(remote.Workers, "map", lambda self, task, calls: [task(*call) for call in calls])
    monkeypatch.setattr(remote, "_advance", lambda *call: advanced.extend([call[1]] * len(call[0])) or advance(*call))
    assert repr(pblab.sweep("hebb", 1, N=20, eta=[1, 2], **threads).rows) == repr(first.rows) and advanced == []
    pblab.sweep("hebb", 1, N=20, eta=[3, 1, 2], **threads)
    assert advanced == [0]
    longer = pblab.sweep("hebb", 10, N=20, eta=[3, 1, 2], **threads)
    assert advanced == [0, 20, 20, 20] and longer.to_pandas()["eta"].tolist() == [3, 1, 2]
    assert_identical(longer.curves(2), pblab.simulate("hebb", pblab.Problem(N=20, lambda2=0), 10, eta=2))
    with pytest.raises(ValueError, match="seed is 0 there"):
        pblab.sweep("hebb", 10, N=20, eta=[4, 1], seed=1, **threads)
    assert len(advanced) == 4


def test_a_slow_queue_does_not_shrink_the_tasks(threads, monkeypatch):
    monkeypatch.setattr(remote, "_PART_WORK", 200 * 4 * 500)
    monkeypatch.setattr(remote.Remote, "slice_seconds", 1e-9)
    tasks, advance = [], remote._advance
    monkeypatch.setattr(remote.Workers, "map", lambda self, task, calls: [task(*call) for call in calls])
    monkeypatch.setattr(
        remote, "_advance", lambda *call: tasks.append((len(call[0][0][1].runs), call[1])) or advance(*call)
    )
    pblab.sweep("hebb", [100], N=20, runs=8, **threads)
    assert tasks == [(4, first) for first in (0, 500, 1000, 1500) for _ in range(2)]


def test_a_bad_cell_stops_the_sweep_before_it_starts(threads):
    with pytest.raises(ValueError, match=r"lambda2 is 0\.9"):
        pblab.sweep("hebb", 1, N=[1000, 20], bias=0.1, lambda2=0.9, **threads)
    assert not Path("study").exists()
    Path("study").mkdir()
    Path("study/summary.csv").write_text("mine")
    with pytest.raises(ValueError, match="did not write"):
        pblab.sweep("hebb", 1, **threads)


def test_cells_that_fail_or_diverge_do_not_stop_the_rest(threads):
    Path("study").mkdir()
    Path("study/adatron,N=20,bias=0.9,lambda2=random,noise=0,eta=2").touch()
    with pytest.warns(RuntimeWarning, match="2 of 3 cells"):
        result = pblab.sweep("adatron", 100, N=20, bias=0.9, eta=[2, 9, 1], **threads)
    assert [row["status"] for row in summary()] == ["failed", "diverged", "ok"] and len(result.failed) == 2
    assert "eta=2: ValueError: Cannot write" in str(result) and "eta=9: adatron: 1 of 1 runs failed" in str(result)


def test_cells_that_fail_alike_are_each_named(threads, monkeypatch):
    monkeypatch.setattr(remote, "_advance", lambda *call: 1 / 0)
    with pytest.warns(RuntimeWarning, match="2 of 2 cells"):
        printed = str(pblab.sweep("hebb", 1, N=20, eta=[1, 2], **threads))
    assert "eta=1: ZeroDivisionError" in printed and "eta=2: ZeroDivisionError" in printed


@pytest.mark.slow
def test_200_cells_compile_each_rule_once(threads, monkeypatch):
    pblab.simulate("hebb", pblab.Problem(N=3), 0)
    before = set(cache._loaded)
    rules = {"parameters": {"k": [1, 2, 3, 4, 5]}, "eta": [0.5, 1], "bias": [0.1, 0.2, 0.3, 0.4, 0.5], "N": [5, 9]}

    def first(J, u, T, k=1):
        return torch.atan(k * J * J)

    def second(J, u, T, k=1):
        return torch.cos(k * u * J)

    result = pblab.sweep([first, second], [1], **rules, **threads)
    assert [row["status"] for row in result.rows] == ["ok"] * 200 and len(set(cache._loaded) - before) == 2


@pytest.mark.slow
def test_a_dask_cluster_that_loses_a_worker_gives_the_local_numbers(tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    Path("mine.py").write_text(PLUGIN)
    notebook = {"__name__": "__main__"}
    exec(
        "import pblab\nclass Typed(pblab.Rule):\n    def forward(self, J, u, T):\n        return (-u * T).relu()",
        notebook,
    )
    monkeypatch.setattr(remote, "_PART_WORK", 2e6)
    grid = {"N": 100, "bias": [0.3, 0.5], "runs": 6, "theory": False}
    local = pblab.sweep(["mine.py", notebook["Typed"]], 50, out="local", workers=2, **grid)

    (elsewhere := tmp_path / "elsewhere").mkdir()
    with distributed.LocalCluster(
        n_workers=0, host="127.0.0.1", dashboard_address=None, scheduler_kwargs={"dashboard": False}
    ) as cluster:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address, "--host=127.0.0.1"]
        command += [
            "--nthreads=1",
            "--no-nanny",
            "--no-dashboard",
            "--dashboard-address=127.0.0.1:0",
            "--death-timeout=60",
        ]
        workers = [subprocess.Popen(command, cwd=elsewhere) for _ in range(2)]
        try:
            with distributed.Client(cluster, set_as_default=False) as client:
                client.wait_for_workers(2, timeout=120)
                pids, killed = client.run(os.getpid), []

                def kill_a_busy_worker():
                    for _ in range(20_000):
                        busy = [address for address, tasks in client.processing().items() if tasks]
                        if busy and list(tmp_path.glob("cluster/*/curves.npz")):
                            next(worker for worker in workers if worker.pid == pids[busy[0]]).kill()
                            return killed.append(busy[0])
                        time.sleep(0.005)
                    return None

                (killer := threading.Thread(target=kill_a_busy_worker)).start()
                executor = client.get_executor(pure=False)
                result = pblab.sweep(["mine.py", notebook["Typed"]], 50, out="cluster", executor=executor, **grid)
                killer.join()
                assert killed and len(client.nthreads()) == 1
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert Path("cluster/summary.csv").read_bytes() == Path("local/summary.csv").read_bytes()
    for k in range(4):
        assert_identical(result.curves(k), local.curves(k))
    assert_identical(result.curves(3), pblab.simulate("adatron", pblab.Problem(N=100, bias=0.5), 50, runs=6))
    assert not list(elsewhere.iterdir())
