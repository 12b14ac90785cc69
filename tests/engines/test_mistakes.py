"""The count of on-line mistakes: in each engine, in the theory, and wherever results go."""

import csv
import shutil

import numpy as np
import pytest
from stored_runs import STORED
from support import DEVICES, ROOT, events, ignores_gross_mistakes, small_data, standardise

import pblab
from pblab import Problem, Start, simulate

SOURCES = {
    "packed": Problem(N=300, bias=0.5, noise=0.1),
    "gaussian": Problem(N=40, bias=0.5, noise=0.1, inputs="gaussian"),
    "finite": Problem(N=41, bias=0.3, training_set=70),
    "data": small_data(),
}
NOISY = Problem(N=500, bias=0.5, lambda2=0.287, noise=0.05)


def counted(kind, student, inputs, labels):
    """After each example, by a plain loop."""
    N = student.size
    measured = 0 * student if kind == "standardised" else student
    maps = standardise(inputs) if kind == "standardised" else [np.eye(N)] * len(inputs)
    wrong = []
    for m, (raw, T, matrix) in enumerate(zip(inputs, labels, maps, strict=True), 1):
        wrong.append((measured @ raw >= 0) != (T > 0))
        xi = matrix @ raw
        student = student + xi * T / N * ignores_gross_mistakes(np.linalg.norm(student), student @ xi, T)
        measured = measured + (student - measured) * 4 / (m + 3) if kind == "averaged" else student @ matrix
    return np.cumsum([0, *wrong])


@pytest.mark.filterwarnings("ignore:Falling back.*GPU")
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("engine", ["auto", "torch"])
@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("kind", ["alone", "averaged", "standardised"])
def test_the_counts_are_those_of_a_plain_loop(kind, source, engine, device):
    problem = SOURCES[source]
    remedies = {
        "alone": lambda rule: rule,
        "averaged": pblab.remedies.Averaged,
        "standardised": pblab.remedies.Standardised,
    }
    rule = remedies[kind](ignores_gross_mistakes)
    counts = np.array([0, 1, 2, 77, 300])
    start = simulate(rule, problem, [0], runs=2).student[1]
    curves = simulate(rule, problem, counts / problem.N, runs=2, engine=engine, device=device)
    expected = counted(kind, start, *pblab.examples(problem, 300, run=1))[counts]
    np.testing.assert_array_equal(curves.mistakes[1], expected)
    np.testing.assert_array_equal(curves.E_online[1], [np.nan, *expected[1:] / counts[1:]])


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("rule", ["perceptron", "margin", ignores_gross_mistakes, lambda J, u, T: u * T < -J])
def test_rough_fields_do_not_change_the_count(rule, dtype, monkeypatch):
    """The last rule and `margin` are flat where the field changes its sign."""
    options = {"runs": 4, "dtype": dtype, "start": Start(R=0.9, S=0.25)}
    rough = simulate(rule, NOISY, 200, **options)
    monkeypatch.setattr("pblab._engines.cpu.fused.interval_address", lambda rule: 0)
    np.testing.assert_array_equal(rough.mistakes, simulate(rule, NOISY, 200, **options).mistakes)


@pytest.mark.parametrize("engine", ["fused", "torch"])
def test_a_field_of_0_answers_plus(engine):
    curves = simulate(lambda J, u, T: 0, Problem(N=300), [1], start=Start(Q=0), engine=engine)
    assert curves.mistakes[0, 0] == (pblab.examples(Problem(N=300), 300)[1] < 0).sum()


@pytest.mark.parametrize("rule", ["hebb", "bayes", ignores_gross_mistakes])
def test_reduced_and_the_theory_agree_with_fused(rule):
    def distance(first, second):
        errors = np.hypot(first.sem("mistakes"), np.nan_to_num(second.sem("mistakes")))
        return np.abs((first.mean("mistakes") - second.mean("mistakes")) / errors).max()

    t, start = [0.1, 1, 10], Start(R=0.3, S=0.1)
    fused, reduced = (simulate(rule, NOISY, t, start=start, runs=100, engine=e) for e in ("fused", "reduced"))
    theory = pblab.theory.solve(rule, NOISY, t, start=start)
    assert distance(fused, reduced) < 4 and distance(fused, theory) < 4
    theory.mistakes *= 1.04
    assert distance(fused, theory) > 4


@pytest.mark.parametrize("problem", [Problem(noise=0.2), Problem(N=200, bias=0.5), small_data(2000, order="random")])
def test_the_theorys_count_is_the_sum_of_its_errors_whatever_the_times(problem):
    noise = getattr(problem, "noise", 0)
    every = pblab.theory.solve("logistic", problem, np.arange(20 * problem.N + 1) / problem.N)
    last = pblab.theory.solve("logistic", problem, [20])
    errors = every.E_g if every.E_t is None else every.E_t
    assert last.mistakes[0, 0] == pytest.approx((noise + (1 - 2 * noise) * errors[0, :-1]).sum(), rel=2e-3)
    assert every.mistakes[0, 0] == 0 and np.isnan(every.E_online[0, 0]) and np.isnan(last.std("mistakes")).all()


def test_a_run_that_fails_has_no_count_from_there_on():
    with pytest.warns(RuntimeWarning, match="failed"):
        curves = simulate(lambda J, u, T: 1e60 * J, Problem(N=10), [0.1, 5])
    assert np.isnan(curves.mistakes[0]).tolist() == [False, True]


@pytest.mark.usefixtures("no_figure")
def test_the_count_goes_wherever_e_g_goes(cli):
    out = cli("run hebb perceptron --N 50 --t-max 4 --runs 5 --out o")[1]
    study = pblab.load("o")
    hebb, perceptron = study.curves(0), study.curves(1)
    assert out.count("E_online") == 3 and f"{hebb.theory.mean('E_online')[-1]:.5g}" in out
    assert study.rows[0]["E_online"] == hebb.mean("E_online")[-1]
    assert study.rows[0]["mistakes_theory"] == hebb.theory.mean("mistakes")[-1]
    gaps = perceptron.mistakes[:, -1] - hebb.mistakes[:, -1]
    assert study.paired("hebb", quantity="mistakes")[1]["difference"] == gaps.mean() != 0
    for run in ("simulation", "theory"):
        shown = events(f"o/hebb/{run}")
        assert shown["mistakes"][0] == (0, 0) and shown["E_online"][0][0] == 1
    assert events("o/hebb/simulation")["mistakes"][-1][1] == pytest.approx(hebb.mean("mistakes")[-1])
    assert {"E_online_sem", "mistakes_theory"} < set(study.to_pandas(curves=True))
    hebb.save("hebb.csv")
    with open("hebb.csv") as file:  # noqa: PTH123
        assert set(next(csv.reader(file))) > {"mistakes", "E_online", "mistakes_theory", "E_online_theory"}
    np.testing.assert_allclose(study.plot("E_online").axes[0].lines[1].get_ydata(), hebb.mean("E_online")[1:])
    with pytest.raises(ValueError, match="E_online"):
        study.paired("hebb", quantity="online")


class Counting(pblab.Rule):
    def __init__(self):
        super().__init__()
        self.register_memory("mistakes", 7.0)

    def forward(self, J, u, T):
        return u * T <= 0

    def update_memory(self, example):
        self.mistakes = self.mistakes + example.F / example.N


@pytest.mark.parametrize("rule", [Counting(), lambda J, u, T, E_online=3: u * T <= 0])
def test_a_memory_or_a_parameter_may_not_take_their_names(rule):
    with pytest.raises(ValueError, match=r"has (mistakes in its memory|E_online in its parameters).*Rename"):
        pblab.sweep(rule, 1, N=20)


@pytest.mark.usefixtures("no_figure")
@pytest.mark.filterwarnings("ignore:.*an earlier release stored")
def test_a_run_that_was_begun_without_counting_never_gets_a_count():
    shutil.copytree(ROOT / "tests/data/format2/decay", "run")
    assert np.isnan(pblab.load("run").theory.mean("E_online")).all()
    for times in ([0, 1, 5], [0, 1, 5, 9], [0, 1, 5, 9, 11]):
        curves = STORED["decay"](times, out="run")
        assert curves.mistakes.shape == curves.E_g.shape and np.isnan(curves.mistakes).all()
    assert "mistakes" not in events("run/simulation")
