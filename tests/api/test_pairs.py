"""Every kind of rule with every kind of problem: each use works, or is refused at once with the reason."""

import itertools

import numpy as np
import pytest
from support import assert_engines_agree, assert_identical, small_data, through_numpy

import pblab
from pblab import Problem, simulate
from pblab._engines.cpu.native import Native

# With the words by which `fused`, `reduced` and the theory refuse it.
RULES = {
    "logistic": {},
    "optimal": {},
    "network": {},
    "bayes": {},
    "logistic+centred": {"reduced": "weights"},
    "bayes+averaged": {"reduced": "weights", "theory": "measured_weights"},
    "probit+standardised": {"reduced": "weights", "theory": "update_weights"},
    through_numpy: {"fused": "cannot be compiled", "reduced": "cannot be compiled"},
}
PROBLEMS = {
    "binary": ({"problem": Problem(N=12, noise=0.1)}, {}),
    "gaussian": ({"problem": Problem(N=12, inputs="gaussian")}, {}),
    "decay": ({"problem": Problem(N=12), "weight_decay": 0.2}, {}),
    "drift": ({"problem": Problem(N=12, drift=0.1)}, {}),
    "finite": ({"problem": Problem(N=12, training_set=9)}, {"reduced": "fresh input"}),
    "given": (
        {"problem": Problem(N=12), "student": np.sqrt(np.arange(12) + 0.3) / 8, "teacher": np.ones(12)},
        {"reduced": "weights"},
    ),
    "data": ({"problem": small_data(1000, 12)}, {"reduced": "fresh input"}),
}
TIMES = [0.5, 1]


@pytest.mark.filterwarnings("ignore:Falling back")
@pytest.mark.usefixtures("no_figure")
@pytest.mark.parametrize(("rule", "kind"), list(itertools.product(RULES, PROBLEMS)))
def test_a_pair(rule, kind):
    options, refusals = PROBLEMS[kind][0] | {"runs": 2}, (RULES[rule], PROBLEMS[kind][1])
    words = {use: "|".join(each[use] for each in refusals if use in each) for use in ("fused", "reduced", "theory")}
    if (rule, kind) == ("optimal", "data"):
        with pytest.raises(ValueError, match="data have no teacher"):
            simulate(rule, times=TIMES, **options)
        return
    for engine in ("fused", "reduced", "torch"):
        if words.get(engine):
            with pytest.raises(ValueError, match=words[engine]):
                simulate(rule, times=TIMES, engine=engine, **options)
            continue
        simulate(rule, times=TIMES[:1], engine=engine, out=engine, theory=False, **options)
        resumed = simulate(rule, times=TIMES, engine=engine, out=engine, theory=False, **options)
        assert_identical(resumed, simulate(rule, times=TIMES, engine=engine, **options))
    if not words["fused"]:
        assert_engines_agree(rule, times=TIMES, **options)
    study = pblab.sweep([rule, "hebb+momentum"], TIMES, **options)
    assert_identical(study.curves(0), simulate(rule, times=TIMES, **options))
    reason = study.curves(0).theory.meta["no_theory"]
    if kind == "finite" and rule not in ("logistic", "network", through_numpy):
        words["theory"] = "finite training set"
    assert any(word in reason for word in words["theory"].split("|")) if words["theory"] else reason is None


@pytest.mark.parametrize("kind", PROBLEMS)
def test_cells_draw_their_examples_once_and_do_not_disturb_each_other(kind, monkeypatch):
    def diverges(J, u, T):
        return 1e60 * J

    companies, together = [], Native.advance_together.__func__
    counted = classmethod(lambda cls, engines, *rest: companies.append(len(engines)) or together(cls, engines, *rest))
    monkeypatch.setattr(Native, "advance_together", counted)
    options, rules = PROBLEMS[kind][0] | {"runs": 3, "theory": False}, [diverges, "perceptron", "bayes"]
    pblab.sweep("bayes", [2], out="study", figures=False, workers=1, **options)
    with pytest.warns(RuntimeWarning, match="2 of 6 cells"):
        study = pblab.sweep(rules, [2, 300], eta=[1, 2], out="study", figures=False, workers=1, **options)
    assert max(companies) == 5
    for k, (rule, eta) in enumerate(itertools.product(rules[1:], [1, 2]), 2):
        assert_identical(study.curves(k), simulate(rule, times=[2, 300], eta=eta, **options))
