import ast
import csv
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from support import ROOT, small_data

from pblab.experiments.gpu import fewest_runs_to_win

SCRIPTS = sorted((ROOT / "experiments").glob("[a-z]*.py"))


def test_the_list(cli):
    assert [line.split()[0] for line in cli("experiment")[1].splitlines()] == [script.stem for script in SCRIPTS]


@pytest.mark.usefixtures("no_figure")
@pytest.mark.parametrize("name", [script.stem for script in SCRIPTS if not script.stem.startswith("figure")])
@pytest.mark.slow
def test_a_quick_run_leaves_figures_numbers_and_a_finding(cli, name):
    with matplotlib.rc_context():
        status, out, _ = cli(f"experiment {name} --quick --out o" + (" --device cpu" if name == "gpu" else ""))
    assert status == 0
    for folder, part in (
        [(Path(f"o/figure{k}"), f"figure{k}") for k in range(1, 6)] if name == "paper" else [(Path("o"), name)]
    ):
        assert out.count(f"{part}: ") > 1 and " nan" not in out
        assert (folder / f"{part}.png").read_bytes().startswith(b"\x89PNG")
        assert (folder / f"{part}.pdf").read_bytes().startswith(b"%PDF")
        with (folder / f"{part}.csv").open(encoding="utf-8") as file:
            assert len([float(row["y"]) for row in csv.DictReader(file)]) > 10
        assert name in ("benchmark", "classifier", "gpu", "wider") or list(
            folder.rglob("simulation/events.out.tfevents.*")
        )
    assert name != "demo" or ("Hebb fails under bias" in out and out.count("learns") == 2)


@pytest.mark.usefixtures("no_figure")
@pytest.mark.parametrize(
    ("name", "option"), [("data", "data"), ("online", "data"), ("online", "streams"), ("learned_on_data", "data")]
)
@pytest.mark.slow
def test_a_files_name_stays_text(cli, name, option):
    data = small_data(200)
    file = r"=1+$\broken$.npz"
    np.savez(file, X=data.inputs, y=data.labels)
    with matplotlib.rc_context():
        assert cli(f"experiment {name} --quick --out o --{option} '{file}' --positive 1")[0] == 0
    with Path(f"o/{name}.csv").open(encoding="utf-8") as table:
        assert not [row for row in csv.DictReader(table) if row["series"].startswith("=")]


@pytest.mark.usefixtures("no_figure")
def test_a_stream_is_taken_in_its_own_order(cli):
    """Its label changes at rows 20 and 40, and the window has three rows."""
    labels = np.arange(60) // 20 % 2
    np.savez("stream.npz", X=np.random.default_rng(0).normal(size=(60, 2)), y=labels)
    with matplotlib.rc_context():
        assert cli("experiment online --out o --streams stream.npz")[0] == 0
    with Path("o/online.csv").open(encoding="utf-8") as table:
        drawn = {int(row["x"]): float(row["y"]) for row in csv.DictReader(table) if "last label" in row["series"]}
    assert {end: share for end, share in drawn.items() if share} == dict.fromkeys([21, 22, 23, 41, 42, 43], 1 / 3)


@pytest.mark.parametrize(
    ("speeds", "fewest"), [([1, 1.3, 1.2], None), ([1, 2, 1], None), ([2, 1, 2], 64), ([1, 2, 9], 8)]
)
def test_a_gpu_wins_only_by_a_clear_lead_that_lasts(speeds, fewest):
    assert fewest_runs_to_win([1, 8, 64], speeds, [1, 1, 1]) == fewest


@pytest.mark.parametrize("script", [*SCRIPTS, *(ROOT / "rules").glob("[a-z]*.py")], ids=lambda path: path.stem)
def test_only_public_names_are_used(script):
    for node in ast.walk(ast.parse(script.read_bytes())):
        if isinstance(node, ast.Attribute):
            assert not node.attr.startswith("_") or node.attr.endswith("__") or node.attr == "_replace"
        if isinstance(node, ast.ImportFrom):
            assert not node.level and "._" not in node.module
