"""What a release has promised: the docstrings, the stream, and stored runs."""

import inspect
import pickle
import re
import shutil

import numpy as np
import pytest
import stored_runs
from stored_runs import STORED, STORED_WIDE, STORED_WITH_MISTAKES
from support import QUANTITIES, ROOT, small_data

import pblab
from pblab._cli import pblab as command_line
from pblab._rule.earlier import make_earlier
from pblab.experiments import Experiment


def public_names():
    public = {name: getattr(pblab, name) for name in pblab.__all__ if name not in ("theory", "remedies")}
    public |= {f"remedies.{name}": getattr(pblab.remedies, name) for name in pblab.remedies.__all__}
    public |= {f"theory.{name}": getattr(pblab.theory, name) for name in pblab.theory.__all__}
    verbs = (pblab.tune, pblab.check_rule, pblab.train)
    public |= {f"{verb.__name__}()": inspect.signature(verb).return_annotation for verb in verbs}
    return public | {"experiments.Experiment": Experiment, "Classifier": pblab.Classifier}


@pytest.mark.parametrize("name", public_names())
def test_a_docstring_names_every_argument(name):
    value = public_names()[name]
    methods = [getattr(value, key) for key in vars(value) if key[0] != "_"] if inspect.isclass(value) else []
    assert all(
        inspect.getdoc(method) for method in methods if inspect.isroutine(method) and method.__name__ != "forward"
    )
    arguments = inspect.signature(value).parameters if inspect.isfunction(value) else ()
    assert value.__doc__ and [key for key in arguments if not re.search(rf"\b{key}\b", value.__doc__)] == []


@pytest.mark.parametrize("name", command_line.commands)
def test_a_commands_help_has_an_example(name, cli):
    assert f"  pblab {name}" in cli(f"{name} --help")[1]


def signs(values):
    return "".join("+" if value > 0 else "-" for value in np.ravel(values))


PROBLEM = pblab.Problem(N=12, bias=0.3, noise=0.2)
FIRST_EXAMPLES = {
    0: ("+++-++-+++++-++--+-+++--++-+++++--++", "++--++--+++--++-", [0.059136591133, 0.263948295154, 2.670237306458]),
    1: ("+-++--+++-+--+--+-++--+++--+++--+-++", "+++--++-+-+---+-", [-0.085314138416, 0.298647973646, 3.226644527921]),
    18446744073709551615: (
        "+++-++-+-+++-+++++++++-+-++-+-++++++",
        "+--+++--+--++---",
        [0.07137347289, 0.048878930923, 1.335429286522],
    ),
}


@pytest.mark.short
@pytest.mark.parametrize("seed", FIRST_EXAMPLES)
def test_the_stream(seed):
    inputs, labels, numbers = FIRST_EXAMPLES[seed]
    found = pblab.examples(PROBLEM, 16, seed=seed, run=3)
    assert (signs(found[0][:3]), signs(found[1])) == (inputs, labels)
    start, reduced = (
        pblab.simulate("hebb", PROBLEM, [t], seed=seed, runs=range(3, 4), engine=e)
        for t, e in ((0, "fused"), (1, "reduced"))
    )
    np.testing.assert_allclose([start.teacher[0, 0], start.student[0, 0], reduced.Q[0, 0]], numbers, rtol=1e-9)


def assert_carried_on(stored, resumed, fresh):
    """What was stored stays, although E_g is now counted at so small an N, and has another value at Q = 0."""
    for name in (*QUANTITIES, *["E_t"] * (fresh.E_t is not None)):
        np.testing.assert_array_equal(getattr(resumed, name)[:, :3], getattr(stored, name))
        times = slice(3 if name == "E_g" and (fresh.meta["counted"] or not fresh.Q.all()) else 0, None)
        np.testing.assert_allclose(getattr(resumed, name)[:, times], getattr(fresh, name)[:, times], atol=1e-9)


def test_a_stored_formula_that_fails_is_named_as_such():
    shutil.copytree(ROOT / "tests/data/format3/packed", "run")
    with pytest.warns(RuntimeWarning, match="an earlier release stored this run.*overwrite"):
        STORED_WITH_MISTAKES["packed"]([0, 1, 5], out="run")


@pytest.mark.short
@pytest.mark.filterwarnings("ignore:.*an earlier release stored")
@pytest.mark.parametrize("engine", ["fused", "reduced"])
def test_a_folder_of_format_1_loads_and_resumes(engine):
    shutil.copytree(ROOT / "tests/data/format1" / engine, "run")
    options = {"eta": lambda t: 1 / (1 + t), "runs": 2, "seed": 7, "engine": engine}
    stored, fresh = pblab.load("run"), pblab.simulate("margin", PROBLEM, [0, 1, 5, 9], **options)
    assert stored.meta["parameters"] == {"kappa": 0.25} and stored.theory.E_g.shape == (2, 3)
    assert pblab.compare(stored).comparisons
    resumed = pblab.simulate("margin", PROBLEM, [0, 1, 5, 9], out="run", theory=False, **options)
    assert_carried_on(stored, resumed, fresh)


@pytest.mark.filterwarnings("ignore:The theory", "ignore:.*an earlier release stored")
@pytest.mark.usefixtures("no_figure")
@pytest.mark.parametrize("kind", STORED)
def test_a_folder_of_format_2_loads_and_resumes(kind):
    """Its numbers also pin the streams of Gaussian inputs, a finite set, a drift and a shuffle."""
    shutil.copytree(ROOT / "tests/data/format2" / kind, "run")
    stored = pblab.load("run").curves(1) if kind == "sweep" else pblab.load("run")
    fresh, resumed = STORED[kind]([0, 1, 5, 9]), STORED[kind]([0, 1, 5, 9], out="run")
    assert_carried_on(stored, resumed, fresh)
    for name, rows in fresh.memory.items():
        np.testing.assert_allclose(resumed.memory[name], rows, atol=1e-9)


@pytest.mark.filterwarnings("ignore:The theory", "ignore:.*an earlier release stored", "ignore:.*release 0.3")
@pytest.mark.usefixtures("no_figure")
@pytest.mark.parametrize("kind", STORED_WITH_MISTAKES)
def test_a_folder_of_format_3_loads_and_resumes(kind, monkeypatch):
    shutil.copytree(ROOT / "tests/data/format3" / kind, "run")
    stored = pblab.load("run").curves(1) if kind == "sweep" else pblab.load("run")
    with monkeypatch.context() as patch:
        patch.setattr(stored_runs, "simulate", simulate_as_release_3)
        fresh = STORED_WITH_MISTAKES[kind]([0, 1, 5, 9])
    resumed = STORED_WITH_MISTAKES[kind]([0, 1, 5, 9], out="run")
    assert (stored.mistakes[:, -1] > 0).all()
    np.testing.assert_array_equal(stored.mistakes, fresh.mistakes[:, :3])
    np.testing.assert_array_equal(resumed.mistakes, fresh.mistakes)
    assert_carried_on(stored, resumed, fresh)
    if kind == "finite":
        np.testing.assert_allclose(stored.theory.E_t, resumed.theory.E_t[:, :3], rtol=0.02)
    if kind in ("settled", "finite"):
        assert np.isfinite(stored.theory.E_t).all() and bool(stored.theory.meta.get("errors")) == (kind == "finite")


@pytest.mark.usefixtures("no_figure")
@pytest.mark.parametrize("kind", STORED_WIDE)
def test_a_folder_of_format_4_loads_and_resumes(kind):
    """Its numbers also pin the streams of clusters, real labels, units and several teachers."""
    shutil.copytree(ROOT / "tests/data/format4" / kind, "run")
    stored = pblab.load("run").curves(1) if kind == "sweep" else pblab.load("run")
    fresh, resumed = STORED_WIDE[kind]([0, 1, 5, 9]), STORED_WIDE[kind]([0, 1, 5, 9], out="run")
    assert stored.t[-1] == 5 and stored.arrays.keys() == fresh.arrays.keys() and bool(stored.theory) == (kind == "flow")
    for name, rows in stored.arrays.items():
        np.testing.assert_array_equal(resumed.arrays[name][:, :-1], rows)
        np.testing.assert_allclose(resumed.arrays[name], fresh.arrays[name], rtol=1e-6, atol=1e-9, err_msg=name)


def simulate_as_release_3(rule, *arguments, **options):
    return pblab.simulate(make_earlier(pblab.load_rule(rule)), *arguments, **options)


@pytest.mark.usefixtures("no_figure")
def test_the_earlier_standardised_is_named_and_overwrite_leaves_it():
    shutil.copytree(ROOT / "tests/data/format3/transform", "run")
    run = STORED_WITH_MISTAKES["transform"]
    with pytest.warns(RuntimeWarning, match="standardised as release 0.3 had it"):
        earlier = run([0, 1, 5], out="run")
    todays = run([0, 1, 5], out="run", overwrite=True)
    np.testing.assert_array_equal(todays.measured, run([0, 1, 5]).measured)
    assert not np.allclose(earlier.measured, todays.measured)


def test_a_training_of_the_earlier_standardised_opens_and_carries_on():
    """It was made by release 0.3, with the call below and steps=2."""
    shutil.copytree(ROOT / "tests/data/format3/trained_standardised", "trained")
    data = small_data()
    classifier = pblab.Classifier("trained", shuffle=False).fit(data.inputs, data.labels)
    np.testing.assert_allclose(classifier.coef_[0, :3], [0.3423940552, -0.3201359749, 0.2864906354], rtol=1e-7)
    with pytest.warns(RuntimeWarning, match="release 0.3"):
        trained = pblab.train("network+standardised", small_data(600, order="random"), 1, steps=3, out="trained")
    assert len(trained.history) == 4


@pytest.mark.filterwarnings("ignore:.*release 0.3")
def test_a_run_of_the_earlier_default_order_says_how_to_carry_on():
    shutil.copytree(ROOT / "tests/data/format3/transform", "run")
    with pytest.raises(ValueError, match="to carry on, give the order random"):
        pblab.simulate("probit+standardised", small_data(test=0.2), [0, 1, 5], runs=2, out="run")


def test_pickled_curves_open():
    """Release 0.3 pickled them with their theory."""
    old = pickle.loads((ROOT / "tests/data/format3/curves.pickle").read_bytes())
    problem = pblab.Problem(N=12, bias=0.3, lambda2=0.1, inputs="gaussian")
    new = pblab.simulate("bayes+centred", problem, [0, 1, 5], runs=2)
    assert isinstance(old.theory, pblab.Curves) and old.theory.is_theory and not old.is_theory
    assert old.arrays.keys() == new.arrays.keys() and old.memory.keys() == new.memory.keys()
    for name in new.memory:
        np.testing.assert_allclose(old.memory[name], new.memory[name], rtol=1e-6)
    np.testing.assert_allclose(old.E_online, new.E_online)
    np.testing.assert_allclose(old.theory.mean("E_g"), [0.5, 0.33349746, 0.1385914], rtol=1e-6)
    assert old.theory.std("S")[-1] > 0


def test_a_stored_trained_rule_opens():
    stored, again = (
        pblab.load_rule(ROOT / "tests/data/format2/trained"),
        pblab.train("network", pblab.Problem(), 1, steps=2),
    )
    for pair in zip(stored.parameters(), again.rule.parameters(), strict=True):
        np.testing.assert_allclose(*(weights.detach() for weights in pair), atol=1e-7)


def test_a_rule_that_was_trained_on_data_keeps_its_scale_and_start():
    """It was made by train("network", small_data(600, intercept=True), 1, steps=2, start=Start(Q=0.5))."""
    data = small_data()
    classifier = pblab.Classifier(ROOT / "tests/data/format3/trained", shuffle=False).fit(data.inputs, data.labels)
    np.testing.assert_allclose(classifier.coef_[0, :3], [0.0516119741, -0.2285932688, -0.0535940264], rtol=1e-7)
