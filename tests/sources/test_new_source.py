"""The general engines take any source, and all else refuses it by name."""

import pickle

import numpy as np
import pandas as pd
import pytest
from flipped import Flipped
from support import assert_engines_agree, assert_identical, events

import pblab
from pblab import Problem, Start, simulate
from pblab._engines.cpu import on_matrix
from pblab._sources.source import Source
from pblab._sources.teacher_model import TeacherModel

PROBLEM = Problem(N=37, bias=0.4, noise=0.1, inputs="gaussian")
FLIPPED = Flipped(PROBLEM)
TIMES = [0, 1, 2.5, 9]


@pytest.mark.parametrize("rule", ["perceptron", "optimal", "bayes+centred", "pool+robust"])
@pytest.mark.parametrize("eta", [0.5, lambda t: 1 / (1 + t)])
def test_auto_and_torch_give_the_same_run(rule, eta):
    curves = assert_engines_agree(rule, FLIPPED, TIMES, runs=range(2, 9, 3), eta=eta)
    assert_identical(simulate(rule, FLIPPED, TIMES, runs=range(2, 9, 3), eta=eta), curves)


@pytest.mark.parametrize("engine", ["auto", "torch"])
def test_it_is_the_mirror_of_the_models_run(engine):
    options = {"runs": 3, "start": Start(Q=0), "engine": engine}
    plain, mirrored = (simulate("logistic", source, TIMES, **options) for source in (PROBLEM, FLIPPED))
    for name in ("student", "R", "S"):
        np.testing.assert_allclose(getattr(mirrored, name), -getattr(plain, name), atol=1e-12)
    np.testing.assert_allclose(mirrored.E_g[:, 1:], plain.E_g[:, 1:])


def test_slices_and_a_resume_change_nothing(monkeypatch):
    whole = simulate("bayes", FLIPPED, TIMES, runs=3)
    monkeypatch.setattr(on_matrix, "_MOST_NUMBERS", 11 * PROBLEM.N)
    simulate("bayes", FLIPPED, TIMES[:2], runs=3, out="run")
    assert_identical(simulate("bayes", FLIPPED, TIMES, runs=3, out="run"), whole)
    assert "source flipped" in pblab.load("run").theory.meta["no_theory"]
    with pytest.raises(ValueError, match="other_source is flipped"):
        simulate("bayes", PROBLEM, TIMES, runs=3, out="run")


def test_the_theory_and_the_fast_paths_refuse_it_by_name():
    with pytest.warns(RuntimeWarning, match="no theory.*not the source flipped"):
        assert np.isnan(pblab.theory.solve("hebb", FLIPPED, [1]).E_g).all()
    for curves in (simulate("hebb", FLIPPED, 1, runs=4), simulate("hebb", FLIPPED, 1, runs=4, out="run")):
        assert pblab.compare(curves).agrees is None
    simulate("hebb", FLIPPED, 1, runs=4, out="bare", theory=False)
    with pytest.raises(ValueError, match="flipped"):
        pblab.compare(pblab.load("bare"), rule="hebb")
    with pytest.raises(ValueError, match="flipped"):
        pblab.theory.error_at("hebb", FLIPPED, 1)
    with pytest.raises(ValueError, match="the source flipped"):
        simulate("hebb", FLIPPED, 1, engine="reduced")


class Least(Source):
    """Every input is (1, 2), with the label −1."""

    N = 2
    name = "least"

    def examples(self, seed, run, first, count):
        return np.tile([1, 2], (count, 1)), -np.ones(count)


@pytest.mark.parametrize("engine", ["auto", "torch"])
def test_the_least_that_a_source_needs(engine, monkeypatch):
    curves = simulate("hebb", Least(), [0, 3], start=Start(Q=0), engine=engine, out="run")
    assert curves.student.tolist() == [[-3, -6]] and curves.mistakes[0, -1] == 1 and np.isnan(curves.E_g).all()
    monkeypatch.setattr(Least, "N", 3)
    with pytest.raises(ValueError, match="inputs of 3 numbers"):
        simulate("hebb", Least(), 3, engine=engine)


class WithMatrix(Flipped):
    def quantities(self, records, lambda2):
        return super().quantities(records, lambda2) | {"M": records["Q"][..., None, None] * np.arange(6).reshape(2, 3)}


def test_a_quantity_with_further_axes_reaches_every_view():
    source = WithMatrix(PROBLEM)
    simulate("hebb", source, TIMES[:2], runs=3, out="run")
    curves = simulate("hebb", source, TIMES, runs=3, out="run")
    curves.save("saved.npz")
    for each in (curves, pblab.load("run"), pblab.load("saved.npz"), pickle.loads(pickle.dumps(curves))):
        assert isinstance(each, pblab.Curves)
        np.testing.assert_array_equal(each.arrays["M"], curves.Q[..., None, None] * np.arange(6).reshape(2, 3))
    np.testing.assert_allclose(curves.sem("M")[:, 1, 2], 5 * curves.sem("Q"), atol=1e-12)
    np.testing.assert_array_equal(curves.to_pandas()["M[1,2]"], 5 * curves.Q.ravel())
    np.testing.assert_allclose(curves.plot("M[0,1]").axes[0].lines[0].get_ydata(), curves.mean("Q")[1:])
    assert events("run/simulation")["M/0_2"][-1][1] == pytest.approx(2 * curves.mean("Q")[-1])
    curves.save("saved.csv")
    assert list(pd.read_csv("saved.csv")) == list(curves.to_pandas())


def test_a_fast_path_is_not_inherited():
    with pytest.raises(TypeError, match="would ignore a subclass"):
        type("Subclass", (TeacherModel,), {})
