"""`start=curves`."""

import dataclasses
import pickle

import numpy as np
import pytest
from support import small_data

import pblab
from pblab import Gaussian, Problem, Start, load, load_rule, simulate, sweep

PLAIN = Problem(N=60, bias=0.4, noise=0.1)
COMMITTEE = dataclasses.replace(PLAIN, teachers=2, target="erf", regression=True)
TWO_LAYERS = load_rule("backprop", units=3, head=0.5)
TEACHER = np.cos(np.arange(60))
ANYWHERE = {
    "plain": ("perceptron", PLAIN, {}),
    "memory, decay, schedule": ("bayes", PLAIN, {"weight_decay": 0.3, "eta": lambda t: 1 / (1 + t)}),
    "drift": ("bayes", dataclasses.replace(PLAIN, drift=0.2, lambda2=0.3), {}),
    "units": (TWO_LAYERS, COMMITTEE, {"batch": 4}),
}
WITH_WEIGHTS = {
    "remedies": ("bayes+standardised+averaged", PLAIN, {}),
    "finite, drift": ("logistic", dataclasses.replace(PLAIN, drift=0.2, training_set=50), {}),
    "clusters": ("logistic", dataclasses.replace(PLAIN, inputs=Gaussian(centres=[[1], [-2]]), drift=0.1), {}),
    "given teacher": ("logistic", PLAIN, {"teacher": TEACHER}),
    "float32": ("bayes+centred", PLAIN, {"dtype": "float32"}),
    "data": ("probit", small_data(100, 60), {}),
}
CASES = [(engine, name) for engine in ("fused", "torch") for name in ANYWHERE | WITH_WEIGHTS]
CASES += [("reduced", name) for name in ANYWHERE]


@pytest.mark.parametrize(("engine", "name"), CASES)
def test_with_nothing_changed_it_is_the_unbroken_run(engine, name):
    rule, problem, options = (ANYWHERE | WITH_WEIGHTS)[name]
    first = {"runs": range(2, 5), "seed": 3, "engine": engine}
    whole = simulate(rule, problem, [1, 2, 3], **first, **options)
    simulate(rule, problem, [1], **first, **options).save("early.npz")
    later = simulate(rule, problem, [1, 2, 3], start=load("early.npz"), engine=engine, **options)
    for key, rows in whole.arrays.items():
        rounding = 1e-14 if key == "mistakes" else 0  # squared errors are added up slice by slice
        assert np.allclose(later.arrays[key], rows, rounding, 0, equal_nan=True), key
    assert np.array_equal(later.student, whole.student) and np.array_equal(later.teacher, whole.teacher)


def test_a_change_of_bias_keeps_teacher_student_memory_and_clock_and_takes_new_examples():
    before = simulate("bayes", dataclasses.replace(PLAIN, lambda2=0.3), 2, runs=3)
    problem = dataclasses.replace(PLAIN, lambda2=0.3, bias=-0.2, noise=0)
    after = simulate("bayes", problem, [2, 2 + 1 / 60], start=pickle.loads(pickle.dumps(before)))
    assert after.teacher == pytest.approx(before.teacher) and after.lambda2 == pytest.approx([-0.15] * 3)
    assert after.S[:, 0] == pytest.approx(-before.S[:, -1] / 2)
    assert all(np.array_equal(after.memory[key][:, 0], rows[:, -1]) for key, rows in before.memory.items())
    for run, step in enumerate(after.student - before.student):
        inputs, _ = pblab.examples(Problem(N=60, bias=-0.2), 121, run=run)
        assert abs(np.sign(step) @ inputs[120]) == 60
    assert "carry on from others" in pblab.compare(after).theory.meta["no_theory"]


def test_a_new_teacher_is_a_new_task_and_a_drift_can_stop():
    before = simulate("adatron", dataclasses.replace(PLAIN, drift=0.3), 10, runs=2)
    assert simulate("adatron", PLAIN, 11, start=before).R[:, 0] == pytest.approx(before.R[:, -1])
    switched = simulate("adatron", PLAIN, 11, start=before, teacher=TEACHER)
    assert switched.t[0] == 10 and switched.R[:, 0] == pytest.approx(before.student @ TEACHER / np.linalg.norm(TEACHER))


def test_a_simpler_rule_takes_the_measured_vector():
    before = simulate("perceptron+standardised", PLAIN, 5, runs=2)
    assert simulate("perceptron", PLAIN, [5], start=before).E_g[:, 0] == pytest.approx(before.E_g[:, -1])


@pytest.mark.filterwarnings("ignore:.*runs failed")
def test_failed_runs_stay_failed():
    before = simulate("adatron", PLAIN, 100, eta=50, runs=2)
    after = simulate("adatron", PLAIN, [101], start=before)
    assert len(before.meta["failures"]) == 2 and after.meta["failures"] == before.meta["failures"]
    assert np.isnan(after.E_g).all()


def test_folders_and_sweeps_take_it_and_know_their_origin(cli):
    assert cli("run bayes --N 60 --bias 0.4 --t-max 2 --runs 2 --no-theory --no-figures --out a")[0] == 0
    before = load("a/bayes")
    study = sweep("bayes", 4, N=60, bias=[0.4, 0.6], start=before, out="b", theory=False, figures=False, average=(3, 4))
    unbroken = simulate("bayes", Problem(N=60, bias=0.4), [4], runs=2)
    assert np.array_equal(load("b").curves(0).E_g[:, -1:], unbroken.E_g) and study.curves(1).t[0] == 2
    assert cli("run bayes --N 60 --bias 0.4 --t-max 4 --every 1 --start a/bayes --no-figures --out c")[0] == 0
    assert load("c/bayes").t.tolist() == [2, 3, 4]
    with pytest.raises(ValueError, match=r"another run.*carried"):
        simulate("bayes", Problem(N=60, bias=0.4), 4, start=simulate("bayes", PLAIN, 2, runs=2), out="c/bayes")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"times": [1, 3]}, "at t = 2 already"),
        ({"problem": Problem(N=61)}, "N = 60"),
        ({"problem": dataclasses.replace(PLAIN, lambda2=0.1)}, "Leave lambda2 out"),
        ({"problem": COMMITTEE}, "teachers=None"),
        ({"rule": "perceptron+centred"}, "did not keep"),
        ({"rule": "backprop"}, "units=None"),
        ({"runs": 5}, "Leave runs and seed out"),
        ({"seed": 1}, "Leave runs and seed out"),
        ({"batch": 7}, "no multiple"),
        ({"engine": "reduced"}, "Leave engine out"),
        ({"student": TEACHER}, "its own students"),
    ],
)
def test_what_does_not_fit_is_refused(changes, words):
    with pytest.raises(ValueError, match=words):
        simulate(
            **{"rule": "hebb", "problem": PLAIN, "times": 3, "start": simulate("hebb", PLAIN, 2, runs=2)} | changes
        )


def test_so_are_curves_without_students():
    reduced = simulate("hebb", PLAIN, 2, engine="reduced")
    for start, problem, words in [
        (pblab.theory.solve("hebb", Problem(N=60), 2, start=Start()), PLAIN, "no students"),
        (reduced, dataclasses.replace(PLAIN, bias=0.1), "no vectors"),
        (reduced, dataclasses.replace(PLAIN, target="wedge"), "cannot pass"),
    ]:
        with pytest.raises(ValueError, match=words):
            simulate("hebb", problem, 3, start=start)
