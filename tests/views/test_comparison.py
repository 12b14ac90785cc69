import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot
from scipy import stats
from support import QUANTITIES, SMALL, assert_identical

import pblab
from pblab import simulate, sweep
from pblab._views.server import short_names

PLAIN = pblab.Problem(N=100, noise=0.1)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def study():
    return sweep({"plain": "perceptron", "$mine_<b>": "adatron"}, 3, problem=PLAIN, eta=[1, 0.5], runs=8)


def legend_of(figure):
    return [text.get_text() for text in (figure.legends or [figure.axes[0].get_legend()])[0].get_texts()]


def test_a_sweep_in_memory_writes_nothing_and_gives_the_single_runs():
    found = sweep({"a": "hebb"}, 1, problem=SMALL, lambda2=None, noise=[0, 0.1], theory=False)
    assert not list(Path().iterdir()) and found.out is None and [row["rule"] for row in found.rows] == ["a", "a"]
    assert_identical(found.curves(1), simulate("hebb", pblab.Problem(N=51, bias=0.5, noise=0.1), 1))


def test_paired_differences_are_taken_run_by_run(study):
    gaps, rows = study.curves(3).E_g[:, -1] - study.curves(1).E_g[:, -1], study.paired("plain")
    expected = {"difference": pytest.approx(gaps.mean()), "difference_sem": pytest.approx(stats.sem(gaps))}
    assert rows[3] == {"rule": "$mine_<b>", "eta": 0.5, **expected} and rows[1]["difference"] == 0


@pytest.mark.short
def test_tables_carry_the_theory(study):
    curves, tidy = study.curves(2), study.to_pandas(curves=True)
    own = tidy[(tidy.rule == "$mine_<b>") & (tidy.eta == 1)]
    for column, expected in (("J", curves.mean("J")), ("J_sem", curves.sem("J")), ("J_theory", curves.theory.J[0])):
        np.testing.assert_array_equal(own[column], expected)
    curves.save("x.csv")
    with Path("x.csv").open() as file:
        header, *rows = csv.reader(file)
    assert ",".join(header).startswith("run,t,lambda2,Q,R,S,E_g,J,omega,theta,lambda1,")
    assert float(rows[-1][header.index("E_g_theory")]) == curves.theory.E_g[0, -1]
    assert list(curves.to_pandas()) == header


@pytest.mark.short
def test_each_cell_has_a_colour_that_its_theory_shares(study):
    figure = study.plot()
    figure.savefig("study.pdf")
    (axes,) = figure.axes
    colours = [line.get_color() for line in axes.lines]
    assert colours[::2] == colours[1::2] and len(set(colours)) == 4 and len(axes.collections) == 4
    assert legend_of(figure)[:2] == ["plain, eta = 1", "plain, eta = 0.5"] and axes.get_xscale() == "log"
    np.testing.assert_array_equal(axes.lines[1].get_ydata(), study.curves(0).mean("E_g")[1:])


def test_curves_take_the_next_colour_of_given_axes(study):
    figure, axes = pyplot.subplots()
    assert study.curves(0).plot("omega", ax=axes) is study.curves(2).plot("omega", ax=axes) is figure
    assert len({line.get_color() for line in axes.lines}) == 2 and legend_of(figure) == ["perceptron", "adatron"]


def test_many_cells_get_panels_and_a_colour_scale():
    figure = sweep(["hebb", "perceptron"], 1, N=20, eta=np.arange(1, 19) / 9, theory=False).plot()
    assert [axes.get_title() for axes in figure.axes] == ["hebb", "perceptron", ""] and len(legend_of(figure)) < 3


def test_a_notebook_gets_a_table_in_which_labels_stay_text(study):
    html = study._repr_html_()
    assert html.count("<tr>") == 5 and "&lt;b&gt;" in html and "<b>" not in html


def test_bad_input_names_the_choices(study):
    with pytest.raises(ValueError, match="one of plain, "):
        study.paired("plane")
    with pytest.raises(ValueError, match="one of Q, R, S, E_g"):
        study.plot("error")


@pytest.mark.usefixtures("no_figure")
def test_run_leaves_one_table_and_one_figure_and_its_folder_loads(cli):
    assert cli("run hebb perceptron --N 51 --t-max 1 --runs 4 --no-theory --out o")[0] == 0
    assert {"hebb", "perceptron", "summary.csv", "overview.png"} < {path.name for path in Path("o").iterdir()}
    assert_identical(pblab.load("o").curves("perceptron"), simulate("perceptron", pblab.Problem(N=51), 1, runs=4))


def test_a_folder_without_figures_loads_with_or_without_its_list_of_cells():
    made = sweep("margin", 1, N=20, parameters={"kappa": [0.1, 0.2]}, runs=2, out="o", figures=False, theory=False)
    assert not list(Path("o").rglob("*.png")) and pblab.load("o").rows == made.rows
    Path("o/sweep.json").unlink()
    assert pblab.load("o").rows == made.rows


def test_the_board_shows_what_differs():
    names = [f"{rule},N=300,bias={bias},noise=0,eta=1" for rule in ("hebb", "adatron") for bias in (0, 0.5)]
    assert list(short_names(names).values()) == ["hebb bias=0", "hebb bias=0.5", "adatron bias=0", "adatron bias=0.5"]


def separable():
    inputs = np.random.default_rng(0).normal(size=(30, 3))
    inputs[:, 0] += 2 * np.sign(inputs[:, 0])
    return pblab.Data(inputs, inputs[:, 0] > 0)


@pytest.mark.parametrize("quantity", [None, "E_g", "E_t"])
def test_an_error_of_0_has_a_mark_on_a_logarithmic_axis(quantity):
    curves = simulate("perceptron", separable(), 100, runs=4)
    figure = curves.plot(quantity)
    axes = figure.axes[0]
    (marks,) = [line for line in axes.lines if line.get_marker() == "v"]
    assert axes.get_yscale() == "log" and any("exactly 0" in text for text in legend_of(figure))
    np.testing.assert_array_equal(marks.get_xdata(), curves.t[curves.mean("E_t") == 0])


def test_a_band_on_a_logarithmic_axis_ends_where_it_would_reach_0():
    study = sweep("perceptron", 100, problem=separable(), runs=4, theory=False)
    axes = study.plot().axes[0]
    (band,) = axes.collections
    assert axes.get_yscale() == "log" and (study.curves(0).mean("E_t") == 0).any()
    assert min(path.vertices[:, 1].min() for path in band.get_paths()) > 1e-6


def test_a_long_legend_stands_beside_the_curves():
    figure = sweep({f"a rule with the long name {k}": "hebb" for k in range(8)}, 1, N=20, theory=False).plot()
    figure.canvas.draw()
    legend, curves = figure.legends[0].get_window_extent(), figure.axes[0].get_window_extent()
    assert not legend.overlaps(curves) and legend.x1 <= figure.bbox.x1 and curves.width > 4 * figure.dpi


@pytest.mark.usefixtures("no_figure")
@pytest.mark.parametrize(
    "line",
    [
        "run logistic+centred --data iris --positive 1 --t-max 3 --runs 2",
        "run perceptron --data iris --positive 0 --t-max 300 --runs 2",
        "theory logistic+centred --N 20",
        "sweep logistic+centred --N 20 --t-max 1 --runs 2 --threads 1",
    ],
)
def test_no_table_has_nan_for_a_missing_theory_or_gap(line, cli):
    _, printed, _ = cli(line)
    assert "results are in" in printed and not re.search(r"\b(nan|inf)\b", printed)


@pytest.mark.parametrize("stores_times", [True, False])
def test_a_sweep_gives_its_own_times_though_its_folder_went_further(stores_times):
    options = {"N": 100, "runs": 4, "theory": False, "figures": False}
    sweep("perceptron", 100, out="o", **options)
    stored, held = (sweep("perceptron", [1, 10], out=out, **options) for out in ("o", None))
    assert_identical(stored.curves(0), held.curves(0), ["t", *QUANTITIES])
    assert stored.curves(0).student is None and stored.to_pandas(curves=True).equals(held.to_pandas(curves=True))
    if not stores_times:
        Path("o/sweep.json").write_text(json.dumps(json.loads(Path("o/sweep.json").read_text()) | {"times": None}))
    t = pblab.load("o").curves(0).t
    assert t[-1] == 10 and (t.size == 2) == stores_times


def test_a_setting_that_changes_nothing_is_named():
    def forgetful(J, u, T, unused=0, kappa=0):
        return u * T <= kappa

    parameters = {"unused": [1, 2], "kappa": [0, 1]}
    found = sweep([forgetful, "hebb"], 1, N=20, eta=[1, 2], parameters=parameters, theory=False)
    assert re.findall(r"(\w+) has no effect on (\w+)", str(found)) == [("unused", "forgetful")]
    assert "inputs has no effect" in str(
        sweep("hebb", 1, inputs=["binary", "gaussian"], engine="reduced", theory=False)
    )
    assert "no effect" not in str(sweep("hebb", 0, eta=[1, 2], theory=False))
