"""Lasting errors, best cells, plots against settings, the theory alone, and schedules and splits as axes."""

import functools
from pathlib import Path

import numpy as np
import pytest
from support import small_data

import pblab
from pblab import Data, Problem, load, simulate, sweep
from pblab._core.data import with_split

DRIFTING = Problem(N=100, lambda2=0.2, bias=0.3, noise=0.1, drift=0.05)
SPAN = np.linspace(20, 30, 41)


@pytest.fixture(scope="module")
def study():
    eta = {"perceptron": [0.1, 0.5, 3], "adatron": [0.2, 0.4]}
    options = {"average": (20, 30), "runs": 8, "weight_decay": 0.2, "engine": "reduced", "workers": 1}
    return sweep(list(eta), 30, problem=DRIFTING, bias=[0, 0.5], eta=eta, **options)


def test_a_row_has_each_runs_mean_over_the_span(study):
    row = study.rows[4]
    problem = Problem(N=100, lambda2=0.2, bias=0.5, noise=0.1, drift=0.05)
    alone = simulate("perceptron", problem, SPAN, eta=0.5, weight_decay=0.2, runs=8, engine="reduced")
    means = alone.E_g.mean(1)
    assert (row["bias"], row["eta"], row["average"]) == (0.5, 0.5, "20 to 30")
    assert (row["E_g"], row["E_g_sem"]) == pytest.approx((means.mean(), means.std(ddof=1) / 8**0.5))
    assert row["E_online"] == pytest.approx((alone.mistakes[:, -1] - alone.mistakes[:, 0]).mean() / 1000)
    assert row["E_g_theory"] == pytest.approx(pblab.compare(alone).theory.E_g.mean(), 1e-3)
    assert row["E_g_sem"] < alone.sem("E_g").mean() / 1.5 and "means over t = 20 to 30" in repr(study)


def test_a_transient_is_named_and_a_steady_state_is_not():
    options = {"problem": DRIFTING, "weight_decay": 0.5, "runs": 64, "theory": False, "engine": "reduced"}
    early, late = (sweep("perceptron", span[1], average=span, **options).rows[0] for span in ((0, 3), (60, 100)))
    assert "transient: E_g falls" in early["note"] and not late["note"]


def test_best_takes_the_least_and_names_an_edge(study):
    best = study.best("eta")
    assert [(row["rule"], row["bias"]) for row in best.rows] == [
        (r, a) for r in ("perceptron", "adatron") for a in (0, 0.5)
    ]
    for row in best.rows:
        rivals = [other for other in study.rows if (other["rule"], other["bias"]) == (row["rule"], row["bias"])]
        assert row["E_g"] == min(other["E_g"] for other in rivals)
        assert ("edge of its grid" in row["note"]) == (row["eta"] != 0.5)
    assert not any("edge" in row["note"] for row in study.rows)
    assert [row["bias"] for row in study.best("eta", "rule").rows] == [0, 0.5]
    assert best.best("rule").rows[0]["E_g"] == min(row["E_g"] for row in study.rows if not row["bias"])
    assert len(study.best("bias", "eta").rows) == 2


def test_the_best_cells_pair_although_their_rates_differ(study):
    best = study.best()
    gaps = best.paired("perceptron")
    assert [row["difference"] for row in gaps[2:]] == pytest.approx(
        [best.rows[k + 2]["E_g"] - best.rows[k]["E_g"] for k in (0, 1)]
    )


def test_a_diverged_cell_is_never_the_best():
    with pytest.warns(RuntimeWarning, match="diverged"):
        study = sweep("adatron", 2000, N=40, eta=[30, 1], runs=2, theory=False)
    assert study.best().rows[0]["eta"] == 1


def test_lines_against_a_setting_have_bars_and_the_theory(study, tmp_path):
    best = study.best("eta")
    figure = best.plot("E_g", x="bias")
    (axes,) = figure.axes
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["perceptron", "adatron"]
    dots, _, (bars,) = axes.containers[1]
    rows = best.rows[2:]
    assert dots.get_xydata().tolist() == [[row["bias"], row["E_g"]] for row in rows]
    assert [np.ptp(bar[:, 1]) / 2 for bar in bars.get_segments()] == pytest.approx([row["E_g_sem"] for row in rows])
    assert axes.lines[0].get_ydata().tolist() == [row["E_g_theory"] for row in best.rows[:2]]
    figure.savefig(tmp_path / "plot.pdf")
    assert b"/Type3" not in (tmp_path / "plot.pdf").read_bytes()


@pytest.mark.parametrize("options", [{}, {"x": "eta"}, {"x": "rule"}, {"x": "bias"}])
def test_no_legend_covers_a_curve(study, options):
    from matplotlib.figure import Figure

    axes = Figure(figsize=(4, 3)).subplots()
    study.best("bias" if options.get("x") == "eta" else "eta").plot(ax=axes, **options).draw_without_rendering()
    box = axes.get_legend().get_window_extent()
    assert not any(box.count_contains(axes.transData.transform(line.get_xydata())) for line in axes.lines)


def test_the_theory_alone_is_stored_drawn_as_an_image_and_not_solved_again(monkeypatch):
    options = {"bias": [0, 0.5], "lambda2": 0.3, "batch": [1, 8, 30], "regression": True, "noise": 0.5, "eta": 0.5}
    options |= {"runs": 0, "N": 10**9, "out": "grid", "figures": False, "workers": 1, "average": (20, 30)}
    study = sweep("lms", 30, **options)
    assert [row["E_g"] for row in study.rows] == [None] * 6 and "diverges" in study.rows[-1]["note"]
    assert study.rows[0]["E_g_theory"] == pytest.approx(0.125 / 3, 0.005)
    image = load("grid").plot(x="batch", y="bias").axes[0].images[0].get_array()
    assert np.array_equal(image.filled(np.nan).ravel(), [row["E_g_theory"] for row in study.rows], equal_nan=True)
    assert [row["batch"] for row in study.best("batch").rows][1] == 1 and Path("grid/summary.csv").exists()
    monkeypatch.setattr("pblab._driver.checkpointer.theory_in_folder", None)
    assert sweep("lms", 30, **options).rows[:5] == study.rows[:5]


@pytest.mark.slow
def test_workers_solve_the_same_theory():
    alone, shared = (sweep("perceptron", 3, eta=np.arange(1, 9), runs=0, workers=count) for count in (1, 2))
    assert alone.rows == shared.rows


def decay(t0):
    return lambda t: 1 / (1 + t / t0)


def steps(t, sizes):
    return sizes[0] + sizes[1] * (t > 1)


def test_schedules_of_one_name_are_an_axis():
    schedules = [decay(1), decay(5), functools.partial(steps, sizes=[1, 1]), functools.partial(steps, sizes=[1, 2])]
    study = sweep("perceptron", [2], N=50, eta=schedules, runs=2, theory=False, out="o", figures=False)
    assert [row["eta"][-4:] for row in study.rows[:2]] == ["t0=1", "t0=5"]
    for row, schedule in zip(study.rows, schedules, strict=True):
        assert row["E_g"] == simulate("perceptron", Problem(N=50), [2], eta=schedule, runs=2).mean("E_g")[0]


@pytest.mark.parametrize("options", [{}, {"scale": False, "intercept": True}])
def test_another_split_is_that_of_data(options):
    rows = small_data()
    first, second = (Data(3 * rows.inputs, rows.labels, test=0.3, split=split, **options) for split in (4, 7))
    found = with_split(first, 7)
    for name in ("inputs", "labels", "test_inputs", "test_labels", "unit", "bias"):
        assert getattr(found, name) == pytest.approx(getattr(second, name), 1e-12)


def test_paired_has_the_scatter_over_splits():
    rows = small_data(400)
    data = Data(rows.inputs, rows.labels, test=0.25)
    study = sweep(["perceptron", "hebb"], 5, problem=data, split=range(4), runs=4, theory=False)
    gaps = np.diff(np.reshape([row["E_g"] for row in study.rows], (2, 4)), axis=0)
    _, hebb = study.paired("perceptron")
    assert [row["split"] for row in study.rows[:4]] == [0, 1, 2, 3] and gaps.std() > 0
    assert (hebb["splits"], hebb["difference"], hebb["difference_std"]) == pytest.approx(
        (4, gaps.mean(), gaps.std(ddof=1))
    )
    assert hebb["difference_sem"] == pytest.approx(gaps.std(ddof=1) * (1 / 4 + 1 / 3) ** 0.5, 0.01)
    assert "chosen by its test error" in study.best("rule").rows[0]["note"]


@pytest.mark.parametrize("method", ["theory", "simulation"])
def test_tune_lowers_the_mean_over_the_span(method):
    """Early errors want a larger rate than the last one does."""
    problem = Problem(N=100, regression=True, noise=0.5)
    last, spanned = (pblab.tune("lms", problem, 30, method=method, average=span, runs=8) for span in (None, (0, 30)))
    assert spanned.eta > 1.5 * last.eta
    theory = pblab.theory.solve("lms", problem, np.linspace(0, 30, 41), eta=spanned.eta)
    assert spanned.value == pytest.approx(theory.E_g.mean(), abs=1e-4 + 4 * np.nan_to_num(spanned.sem))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"average": (3, 2)}, "an earlier and a later"),
        ({"average": 2}, "an earlier and a later"),
        ({"average": (1, 9)}, "from t = 0 to 5"),
        ({"average": (1, 1.0001)}, "no whole batch"),
        ({"eta": {"adatron": 1}}, "the rules are hebb"),
        ({"split": [0, 1]}, "setting of Data"),
        ({"split": [0, 1], "problem": Data(np.eye(4), [0, 1, 0, 1])}, "no share"),
        ({"runs": 0, "theory": False}, "theory alone"),
    ],
)
def test_bad_input_is_refused(options, words):
    with pytest.raises(ValueError, match=words):
        sweep("hebb", 5, **options)


def test_an_unknown_setting_is_refused(study):
    for call in (lambda: study.best("rate"), lambda: study.plot(x="rate"), lambda: study.plot(y="bias")):
        with pytest.raises(ValueError, match=r"rate|without x"):
            call()


def test_the_command_line_has_the_same_words(cli):
    line = "sweep perceptron --N 50 --bias 0 0.5 --lambda2 0.2 --eta 0.5 2 --eta-t0 1 5 --t-max 4 --every 0.5 --runs 2"
    status, out, _ = cli(f"{line} --average 2:4 --best eta --plot bias --no-theory --no-figures --out o")
    assert status == 0 and "2 cells" in out and "means over t = 2 to 4" in out and Path("o/plot.pdf").exists()
    study = load("o")
    assert len(study.rows) == 8 and set(np.arange(0, 4.1, 0.5)) < set(study.curves(0).t)
    assert "rate" in cli(f"{line} --best rate --out p")[2] and not Path("p").exists()
