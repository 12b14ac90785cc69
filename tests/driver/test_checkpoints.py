import errno
import json
import multiprocessing
import os
import pickle
import random
import signal
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib import pyplot
from support import QUANTITIES, ROOT, SMALL, assert_identical, events

import pblab
from pblab import Problem, Start, simulate
from pblab._driver import checkpointer
from pblab._engines.base import Engine

QUICK = {"runs": 3, "theory": False}


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}


def test_what_a_folder_holds():
    curves = simulate("perceptron", SMALL, 3, runs=4, out="run")
    settings = json.loads(Path("run/pblab.json").read_text())
    assert (settings["format"], settings["bias"], settings["versions"]["pblab"]) == (4, 0.5, pblab.__version__)
    assert Path("run/figure.png").read_bytes().startswith(b"\x89PNG")
    loaded = pblab.load("run")
    assert_identical(loaded, curves)
    assert loaded.meta == curves.meta and loaded.Q.dtype == np.float64
    for name, source in (("simulation", curves), ("theory", loaded.theory)):
        for tag in ("Q", "R", "S", "E_g", "J", "omega", "lambda1"):
            steps, values = zip(*events(f"run/{name}")[tag], strict=True)
            np.testing.assert_array_equal(steps, np.rint(curves.t * SMALL.N))
            np.testing.assert_allclose(values, source.mean(tag), rtol=1e-6, atol=1e-12)
    assert len(curves.plot().axes) == 4


def test_a_figure_that_a_notebook_has_shown_is_not_shown_again(monkeypatch):
    figure = simulate("hebb", SMALL, 1).plot()
    figure._repr_html_()
    assert pyplot.fignum_exists(figure.number)
    monkeypatch.setattr(pyplot, "get_backend", lambda: "module://matplotlib_inline.backend_inline")
    figure._repr_html_()
    assert not pyplot.fignum_exists(figure.number)


@pytest.mark.usefixtures("no_figure")
@pytest.mark.parametrize("engine", ["fused", "reduced", "torch"])
def test_the_same_call_returns_or_extends(engine):
    options = {"engine": engine, "eta": lambda t: 1 / (1 + t), **QUICK}
    first = simulate("logistic", SMALL, 2.5, out="run", **options)
    before = contents("run")
    assert_identical(simulate("logistic", SMALL, 2.5, out="run", **options), first)
    assert contents("run") == before
    assert_identical(simulate("logistic", SMALL, 4, out="run", **options), simulate("logistic", SMALL, 4, **options))
    assert first.t[-1] in pblab.load("run").t
    earlier = simulate("logistic", SMALL, 2.5, out="run", **options)
    assert_identical(earlier, first, ("t", *QUANTITIES))
    assert earlier.student is None
    with pytest.raises(ValueError, match=r"did not record t = 3\.33"):
        simulate("logistic", SMALL, [3.33, 5], out="run", **options)


@pytest.mark.usefixtures("no_figure")
def test_failed_runs_stay_failed_after_a_resume():
    arguments, options = ("adatron", Problem(N=20, bias=0.9)), {"eta": 8, "runs": 8, "theory": False}
    with pytest.warns(RuntimeWarning):
        expected = simulate(*arguments, [1, 24, 60], **options)
        middle = expected.meta["failures"][2]["t"]
        simulate(*arguments, sorted([1, middle, *([24] * (middle > 24))]), out="run", **options)
        resumed = simulate(*arguments, [1, 24, 60], out="run", **options)
    assert_identical(resumed, expected)
    assert resumed.meta["failures"] == expected.meta["failures"]


@pytest.mark.usefixtures("no_figure")
@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"eta": 0.5}, "eta is 1.0 there and 0.5 here"),
        ({"eta": lambda t: 1 + 0 * t}, "eta is 1.0 there"),
        ({"seed": 1}, "seed is 0 there and 1 here"),
        ({"runs": 4}, r"runs is range\(0, 3\)"),
        ({"dtype": "float32"}, "dtype"),
        ({"engine": "reduced"}, "engine"),
        ({"start": Start(Q=2)}, "Q0"),
        ({"problem": Problem(N=51, bias=0.5)}, "lambda2"),
        ({"rule": "hebb"}, "its rule is margin, not hebb"),
        ({"rule": pblab.load_rule("margin", kappa=0.3)}, "kappa is 0.25 there and 0.3 here"),
    ],
)
def test_other_settings_are_refused_by_name(change, words):
    arguments = {"rule": "margin", "problem": SMALL, "times": 1, **QUICK}
    simulate(**arguments, out="run")
    before = contents("run")
    with pytest.raises(ValueError, match=words):
        simulate(**{**arguments, **change}, out="run")
    assert contents("run") == before
    assert_identical(
        simulate(**{**arguments, **change}, out="run", overwrite=True), simulate(**{**arguments, **change})
    )


@pytest.mark.usefixtures("no_figure")
@pytest.mark.parametrize("engine", ["auto", "torch"])
def test_an_edited_rule_or_schedule_is_refused_but_a_comment_is_not(engine):
    body = "(u * T < 0) * (J < 1e9)" if engine == "auto" else "torch.from_numpy((u * T < 0).numpy()) * (J < 1e9)"
    text = f"import torch\ndef rule(J, u, T):\n    return {body}\n"

    def run(text, eta=lambda t: torch.where(t < 1e12, 1.0, 0.5)):
        Path("mine.py").write_text(text)
        return simulate("mine.py", SMALL, 1, out="run", engine=engine, eta=eta, **QUICK)

    first = run(text)
    assert_identical(run(text + "# a comment\n"), first)
    with pytest.raises(ValueError, match="the rule mine was edited"):
        run(text.replace("1e9", "1e8" if engine == "auto" else "5"))
    with pytest.raises(ValueError, match="the schedule of eta differs"):
        run(text, lambda t: torch.where(t < 1e11, 1.0, 0.5))
    Path("mine.py").unlink()
    assert_identical(pblab.load("run"), first)


@pytest.mark.usefixtures("no_figure")
def test_only_pblabs_files_are_ever_removed():
    simulate("hebb", SMALL, 1, out="run")
    mine = [Path("run/notes.txt"), Path("run/simulation/events.out.tfevents.1.mine"), Path("other/figure.png")]
    Path("other").mkdir()
    for path in mine:
        path.write_text("mine")
    simulate("perceptron", SMALL, 1, out="run", overwrite=True, theory=False)
    with pytest.raises(ValueError, match="not a pblab run"):
        simulate("hebb", SMALL, 1, out="other", overwrite=True)
    assert all(path.read_text() == "mine" for path in mine)
    assert pblab.load("run").theory is None and not events("run/theory")


@pytest.mark.usefixtures("no_figure")
@pytest.mark.parametrize("name", ["curves.npz", "pblab.json"])
@pytest.mark.parametrize(
    "damage", [lambda data: data[: len(data) // 2], lambda data: data[:900] + bytes(64) + data[964:]]
)
def test_a_damaged_file_is_named_and_left(name, damage):
    simulate("hebb", SMALL, 1, out="run", **QUICK)
    Path("run", name).write_bytes(damage(Path("run", name).read_bytes()))
    before = contents("run")
    with pytest.raises(ValueError, match=f"{name} is damaged"):
        simulate("hebb", SMALL, 2, out="run", **QUICK)
    assert contents("run") == before


@pytest.mark.usefixtures("no_figure")
def test_a_full_disk_leaves_the_last_good_state(monkeypatch):
    first = simulate("hebb", SMALL, 1, out="run", **QUICK)

    def half_written(file, **arrays):
        file.write(b"PK")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"curves.npz: No space left.*intact"):
        patch.setattr(np, "savez", half_written)
        simulate("hebb", SMALL, 2, out="run", **QUICK)
    assert_identical(pblab.load("run"), first)
    assert not list(Path("run").glob("*partial"))
    assert_identical(simulate("hebb", SMALL, 2, out="run", **QUICK), simulate("hebb", SMALL, 2, **QUICK))


@pytest.mark.usefixtures("no_figure")
def test_a_failure_of_the_theory_costs_nothing(monkeypatch):
    monkeypatch.setattr("pblab.theory._solve.solve_setup", lambda *_, **__: 1 / 0)
    with pytest.warns(RuntimeWarning, match="theory of hebb failed"):
        simulate("hebb", SMALL, 1, out="run")
    assert_identical(pblab.load("run"), simulate("hebb", SMALL, 1))


def test_load_runs_no_code_and_knows_its_limits():
    class Trap:
        def __reduce__(self):
            return Path("sprung").touch, ()

    np.savez("trap.npz", format=1, meta=np.array([Trap()], object))
    np.savez("future.npz", format=5)
    for path, words in (
        ("trap.npz", "not written by pblab"),
        ("future.npz", "Upgrade"),
        ("none", "No such"),
        (".", "no curves"),
    ):
        with pytest.raises(ValueError, match=words):
            pblab.load(path)
    assert not Path("sprung").exists()


def test_saving_and_pickling():
    curves = simulate(lambda J, u, T: u * T < 0, Problem(N=9, bias=0.5), [0, 1], runs=range(5, 7))
    curves.save("deep/curves.npz")
    curves.save("curves.csv")
    assert_identical(pblab.load("deep/curves.npz"), curves)
    assert_identical(pickle.loads(pickle.dumps(curves)), curves)
    rows = np.genfromtxt("curves.csv", delimiter=",", names=True)
    assert rows["run"].tolist() == [5, 5, 6, 6] and rows["E_g"].tolist() == curves.E_g.ravel().tolist()
    with pytest.raises(ValueError, match=r"\.npz or \.csv"):
        curves.save("curves.txt")


def test_statistics():
    curves = simulate("hebb", SMALL, 1, runs=5)
    np.testing.assert_allclose(curves.sem("S"), curves.S.std(0, ddof=1) / 5**0.5)
    assert np.isnan(simulate("hebb", SMALL, 1).sem("Q")).all()
    with pytest.raises(ValueError, match="Did you mean 'E_g'"):
        curves.mean("Eg")


LONG = ("logistic", Problem(N=200, bias=0.3, noise=0.1))


def endless_run(folder, started, checkpoint_seconds):
    torch.set_num_threads(1)
    checkpointer._CHECKPOINT_SECONDS, Engine.slice_seconds = (checkpoint_seconds, checkpoint_seconds), 0.005
    started.set()
    try:
        simulate(*LONG, 1e9, out=folder, **QUICK)
    except KeyboardInterrupt:
        os._exit(130)


@pytest.fixture
def start_run(tmp_path, monkeypatch):
    monkeypatch.setenv(
        "PYTHONPATH", os.pathsep.join(str(ROOT / name) for name in ("tests", "tests/driver")), prepend=os.pathsep
    )
    context, processes = multiprocessing.get_context("forkserver"), []
    context.set_forkserver_preload(["warm"])

    def start(checkpoint_seconds, target=endless_run):
        started = context.Event()
        processes.append(context.Process(target=target, args=(tmp_path / "run", started, checkpoint_seconds)))
        processes[-1].start()
        assert started.wait(120)
        return processes[-1]

    yield start
    for process in processes:
        process.kill()


def wait_for(condition):
    for _ in range(2400):
        if condition():
            return
        time.sleep(0.05)
    raise TimeoutError


def assert_ends_like_an_unbroken_run():
    t_max = 10 ** (np.floor(20 * np.log10(pblab.load("run").meta["examples"] / 200) + 2) / 20)
    assert_identical(simulate(*LONG, t_max, out="run", **QUICK), simulate(*LONG, t_max, **QUICK))
    tags = events("run/simulation")
    assert len(tags["E_g"]) == pblab.load("run").t.size
    assert all(np.all(np.diff([step for step, _ in points]) > 0) for points in tags.values())


@pytest.mark.slow
def test_twenty_kills_change_no_number(start_run):
    moments = random.Random(0)
    for _ in range(20):
        process = start_run(0.0)
        time.sleep(moments.uniform(0, 0.3))
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
    assert pblab.load("run").meta["examples"] > 0
    assert_ends_like_an_unbroken_run()


def endless_run_with_a_large_record(*arguments):
    checkpointer._BYTES_A_SECOND = 1000
    endless_run(*arguments)


def test_ctrl_c_does_not_wait_for_a_record_that_has_grown_large(start_run):
    process = start_run(1e9, endless_run_with_a_large_record)
    wait_for(lambda: len(events("run/simulation").get("E_g", [])) > 50)
    os.kill(process.pid, signal.SIGINT)
    process.join()
    assert process.exitcode == 130 and pblab.load("run").meta["examples"] == 0
    assert_identical(simulate(*LONG, 1, out="run", **QUICK), simulate(*LONG, 1, **QUICK))


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, -signal.SIGTERM)])
def test_a_signal_saves_first_and_a_live_run_is_readable_but_locked(start_run, number, status):
    process = start_run(1e9)
    wait_for(lambda: len(events("run/simulation").get("E_g", [])) > 50)
    assert pblab.load("run").meta["examples"] == 0
    with pytest.raises(ValueError, match="Another run is writing"):
        simulate(*LONG, 1, out="run", overwrite=True)
    os.kill(process.pid, number)
    process.join()
    assert process.exitcode == status and pblab.load("run").t.size > 50
    assert_ends_like_an_unbroken_run()


SHARED = {"problem": Problem(N=200, bias=0.3, drift=0.01), "weight_decay": 0.01, "runs": 2, "theory": False}
COMPANY = ["logistic", "bayes+centred+averaged"]


def endless_sweep(folder, started, checkpoint_seconds):
    checkpointer._CHECKPOINT_SECONDS, Engine.slice_seconds = (checkpoint_seconds, checkpoint_seconds), 0.005
    started.set()
    pblab.sweep(COMPANY, 1e9, out=folder, workers=1, figures=False, **SHARED)


def test_a_killed_sweep_ends_on_the_bits_of_the_single_runs(start_run):
    def positions():
        return [pblab.load(file).meta["examples"] for file in Path("run").glob("*/curves.npz")] or [0]

    for _ in range(3):
        before, process = max(positions()), start_run(0.0, endless_sweep)
        wait_for(lambda before=before: min(positions()) > before)
        process.kill()
        process.join()
    t_max = 10 ** (np.floor(20 * np.log10(max(positions()) / 200) + 2) / 20)
    study = pblab.sweep(COMPANY, t_max, out="run", workers=1, figures=False, **SHARED)
    for k, rule in enumerate(COMPANY):
        assert_identical(study.curves(k), simulate(rule, times=t_max, **SHARED))
