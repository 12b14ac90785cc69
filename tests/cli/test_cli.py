import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from support import SMALL, assert_identical, events

import pblab
from pblab import Problem, Start, simulate
from pblab._views.report import with_error


@pytest.mark.short
def test_run_with_several_rules(cli):
    line = "run Perceptron margin --N 1e2 --bias -0.5 --lambda2 0.3 --t-max 3 --runs 8 --seed 18446744073709551615"
    status, out, err = cli(
        f"{line} --set kappa=0.2 --eta 2 --eta-t0 3 --eta-power 0.5 --Q0 2 --R0 0.1 --S0 0.2 --threads 2"
    )
    (folder,) = Path("runs").iterdir()
    assert status == 0 and out.count("the simulation agrees") == 2 and str(folder) in out and "100%" in err
    options = {"runs": 8, "seed": 2**64 - 1, "eta": lambda t: 2 / (1 + t / 3) ** 0.5, "start": Start(Q=2, R=0.1, S=0.2)}
    expected = simulate(pblab.load_rule("margin", kappa=0.2), Problem(N=100, bias=-0.5, lambda2=0.3), 3, **options)
    np.testing.assert_allclose(pblab.load(folder / "margin").student, expected.student, atol=1e-12)
    assert events(folder / "perceptron/theory")["E_g"]


@pytest.mark.usefixtures("no_figure")
def test_rules_are_ranked_by_their_paired_difference(cli):
    out = cli("run hebb perceptron --N 100 --bias 0.7 --t-max 5 --runs 16 --no-theory --out o")[1]
    gaps = pblab.load("o/hebb").E_g[:, -1] - pblab.load("o/perceptron").E_g[:, -1]
    best, other = out.partition("run by run\n")[2].splitlines()[:2]
    assert best.startswith("perceptron") and other.startswith("hebb")
    assert other.endswith(with_error(gaps.mean(), stats.sem(gaps)))


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (0.41496, 0.0262, "0.415 ± 0.026"),
        (-0.9, 0.0008, "-0.90000 ± 0.00080"),
        (1234.5, 21.0, "1234 ± 21"),
        (3.14159e-200, 2e-203, "3.1416e-200 ± 2.0e-203"),
        (0.0, 0.1, "0.0 ± 0.10"),
        (0.123456, np.nan, "0.12346"),
        (np.nan, np.nan, "nan"),
    ],
)
def test_a_value_has_the_digits_that_its_error_allows(value, error, text):
    assert with_error(value, error) == text


def test_the_home_folder_and_no_theory(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    status, out, _ = cli("run hebb --N 20 --t-max 1 --runs 1 --no-theory --out ~/runs")
    assert status == 0 and "theory" not in out.partition("The results")[0]
    assert_identical(pblab.load("~/runs/hebb"), simulate("hebb", Problem(N=20), 1))


def test_divergence_exits_with_1_and_spares_the_other_rule(cli):
    status, out, err = cli("run adatron hebb --N 100 --bias 0.9 --lambda2 0.3 --eta 8 --t-max 30 --runs 4 --out o")
    assert status == 1 and "4 of 4 runs failed" in err and "diverged" in err and "no theory for adatron" in out
    assert np.isfinite(pblab.load("o/hebb").E_g).all()


def test_theory_alone(cli):
    status, out, _ = cli("theory hebb --N 51 --bias 0.5 --lambda2 0.287 --t-max 10 --out o")
    expected = pblab.theory.solve("hebb", SMALL, 10)
    assert status == 0 and f"{expected.J[0, -1]:.5g}" in out and Path("o/hebb/figure.png").exists()
    assert_identical(pblab.load("o/hebb"), expected)
    assert len(events("o/hebb/theory")["E_g"]) == expected.t.size
    assert "a theory alone" in cli("run hebb --out o")[2]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run hebb --bias 1", "bias is 1.0"),
        ("run hebb --bias nan", "bias is nan"),
        ("run hebb --eta 0,5", "'--eta': '0,5'"),
        ("run hebb --eta -1", "eta is -1"),
        ("run hebb --eta-power 2", "--eta-t0"),
        ("run hebb --N 2", "N is 2"),
        ("run hebb --N 10.5", "N is 10.5"),
        ("run hebb --noise 10", "give 0.1"),
        ("run hebb --lambda2 0.3", "at most |bias|·√N = 0"),
        ("run hebb --R0 2", "at most √Q"),
        ("run hebb --bias 0.5 --lambda2 0 --S0 16", "from -15.8114 to 15.8114"),
        ("run hebb --bias 0.5 --R0 1", "random teacher"),
        ("run hebb --Q0 1e-300", "Q is 1e-300"),
        ("run hebb --t-max -1", "time is -1"),
        ("run hebb --t-max 1e15", "2**48"),
        ("run hebb --runs 0", "runs is 0"),
        ("run hebb --seed -1", "seed is -1"),
        ("run hebb --threads 0", "--threads is 0"),
        ("run hebb --N 1e11 --t-max 1", "reduced engine"),
        ("run hebb --runs 4e9", "GiB"),
        ("run hebb --engine fuse", "Did you mean 'fused'"),
        ("run hebb --dtype half", "float64, float32"),
        ("run hebb --device cuda:99", "cuda:99"),
        ("run hebb --device gpu", "cpu, cuda"),
        ("run hebb --out file/x", "Cannot write to the folder"),
        ("run hebb hebb", "Two rules"),
        ("run percepton", "Did you mean 'perceptron'"),
        ("run hebb+centered", "no remedy 'centered'. Did you mean 'centred'?"),
        ("run nothing", "or one of adatron, arow, backprop"),
        ("run .", "Give the path of a .py file"),
        ("run hebb --bias 0.3 0.5", "this option takes only one"),
        ("sweep hebb --seed 1 2", "this option takes only one"),
        ("run missing.py", "missing.py cannot be read"),
        ("run margin --set kapa=1", "Did you mean 'kappa'"),
        ("run margin --set kappa=0,2", "kappa is '0,2'"),
        ("run margin --set kappa=nan", "kappa is nan"),
        ("run margin --set kappa", "NAME=VALUE"),
        ("run margin --set kappa=1 --set kappa=2", "sweep"),
        ("theory hebb --method exakt", "Did you mean 'exact'"),
        ("experiment dmo", "Did you mean 'demo'"),
        ("board nowhere", "no folder nowhere"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(cli, line, words):
    Path("file").touch()
    status, out, err = cli(line)
    assert (status, out, err.count("\n")) == (2, "", 1) and words in err
    assert [path.name for path in Path().iterdir()] == ["file"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"times": [2, 1]}, "1 follows 2"),
        ({"times": []}, "times is"),
        ({"times": [np.nan]}, "time is nan"),
        ({"times": "10"}, "times is '10'"),
        ({"runs": range(0)}, "at least one"),
        ({"problem": 1000}, "must be a Problem"),
        ({"rule": 3}, "rule is 3"),
        ({"eta": lambda t: 1 / t}, "eta is inf at t = 0"),
        ({"eta": lambda t: 0.5 - t}, "not negative"),
        ({"eta": lambda t: 1 if t < 1 else 0}, "torch.where"),
    ],
)
def test_bad_arguments_in_python(change, words):
    with pytest.raises(ValueError, match=words):
        simulate(**{"rule": "hebb", "problem": SMALL, "times": 1, **change}, out="run")
    assert not Path("run").exists()


def test_an_experiments_help_has_its_own_options(cli):
    status, out, _ = cli("experiment online --help")
    assert status == 0 and "--positive" in out and not Path("runs").exists()


@pytest.mark.usefixtures("no_figure")
@pytest.mark.parametrize("command", ["run", "sweep"])
@pytest.mark.parametrize(
    ("options", "has_no_test", "repeats"),
    [
        ("--test 0.2 --order shuffled --epochs 1", False, False),
        ("--test 0.2 --order given --epochs 1.1", False, True),
        ("--epochs 1", True, False),
        ("--epochs 1 --order random", True, True),
    ],
)
def test_an_error_on_rows_that_were_learned_is_named_as_such(cli, command, options, has_no_test, repeats):
    out = cli(f"{command} hebb --data iris --positive 0 --no-theory --runs 2 {options}")[1]
    assert ("no test part" in out, "more than once" in out) == (has_no_test, repeats)


def test_a_first_cell_that_fails_does_not_hide_those_caveats():
    def fails_while_learning(J, u, T):
        if J.numel() == 2 and 1.2 < J.max() < 1.9:
            raise RuntimeError("planted")
        return T * T

    data = pblab.Data.read("iris", positive=0)
    with pytest.warns(RuntimeWarning, match="failed"):
        study = pblab.sweep([fails_while_learning, "hebb"], [50], problem=data, runs=2, engine="torch", theory=False)
    assert [row["status"] for row in study.rows] == ["failed", "ok"]
    assert "no test part" in str(study) and "more than once" in str(study)


def test_help_does_not_import_torch():
    script = "import sys; from pblab._cli import main; main(['--help']); main(['run', '--help']); print(*sys.modules)"
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "--lambda2" in printed and "...\n" not in printed.partition("Commands:")[2].partition("Usage")[0]
    assert not {"torch", "numba"} & set(printed.splitlines()[-1].split())


def test_without_the_extras_the_rest_works_and_what_needs_one_names_it(cli, monkeypatch, no_figure):
    for name in ("sklearn", "sklearn.datasets", "sklearn.utils.validation", "distributed", "triton"):
        monkeypatch.setitem(sys.modules, name, None)
    Path("table.csv").write_text("1,2,0\n3,1,1\n0,5,0\n")
    assert cli("run hebb perceptron --data table.csv --t-max 1 --no-theory")[0] == 0
    for line, extra in (
        ("run hebb --data digits", 'extra "data"'),
        ("experiment classifier --quick", 'extra "data"'),
        ("sweep hebb --scheduler tcp://localhost:1", "[cluster]"),
    ):
        status, _, err = cli(line)
        assert status == 2 and extra in err
