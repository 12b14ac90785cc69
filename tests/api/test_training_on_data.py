import pickle

import numpy as np
import pytest
import torch
from support import events, small_data

import pblab
from pblab import Data, Problem, Start, simulate, train
from pblab._driver import confirming

OPTIONS = {"steps": 4, "lr": 0.05}
BASE = small_data(600, test=0.3)


def raw(sign=1, unit=50):
    return Data(
        unit * BASE.inputs, BASE.labels, test=(unit * BASE.test_inputs, sign * BASE.test_labels), intercept=True
    )


def weights(rule):
    return torch.nn.utils.parameters_to_vector(rule.parameters()).tolist()


@pytest.mark.parametrize(("rule", "objective"), [("network", "E_g"), ("network+standardised", "E_online")])
def test_other_test_rows_change_only_the_test_error(rule, objective):
    right, flipped = (train(rule, raw(sign), 3, objective=objective, **OPTIONS) for sign in (1, -1))
    assert weights(right.rule) == weights(flipped.rule) and right.value == flipped.value
    assert min(right.history) < 0.99 * right.history[0]
    assert right.E_g == pytest.approx(1 - flipped.E_g)
    assert (right.value, right.E_g) == (right.simulated.value.mean, right.simulated.E_g.mean)
    curves = simulate(right.rule, raw(), [3], runs=64)
    assert right.simulated.E_g == (curves.mean("E_g")[0], curves.sem("E_g")[0])
    assert right.simulated.value.mean == curves.mean("E_t" if objective == "E_g" else objective)[0]


def test_one_rule_for_data_and_the_model():
    trained = train("network", [raw(), Problem()], 2, steps=1)
    assert trained.E_g[1] == trained.value[1] and trained.simulated[1] is None
    assert trained.simulated[0].value.mean == trained.value[0]


def test_without_a_test_part_there_is_no_test_error():
    trained = train("network", small_data(600), 1, steps=1)
    assert np.isnan(trained.E_g) and 0 < trained.value < 0.5


def test_a_gain_that_the_simulation_does_not_bear_out(monkeypatch):
    together = confirming.simulate_together
    monkeypatch.setattr(confirming, "simulate_together", lambda *arguments: together(*arguments)[::-1])
    with pytest.warns(RuntimeWarning, match="does not bear out"):
        train("network", raw(), 3, runs=500, **OPTIONS)


def test_a_folder_carries_on_and_refuses_another_training():
    train("network", raw(), 3, steps=2, lr=0.05, out="run")
    resumed = train("network", raw(), 3, out="run", **OPTIONS)
    assert weights(resumed.rule) == weights(train("network", raw(), 3, **OPTIONS).rule)
    assert weights(resumed.rule) == weights(pblab.load_rule("run"))
    assert {"training/E_t", "training/loss"} <= set(events("run/training"))
    with pytest.raises(ValueError, match="objective is E_g there"):
        train("network", raw(), 3, out="run", objective="E_online", **OPTIONS)
    with pytest.raises(ValueError, match="another training"):
        train("network", raw(unit=7), 3, out="run", **OPTIONS)


def test_the_classifier_gives_the_rule_its_scale_and_start():
    data = raw()
    start = Start(Q=4)
    trained = train("network", data, 3, start=start, out="run", **OPTIONS)
    curves = simulate(trained.rule, data, [3], start=start)
    inputs, labels = pblab.examples(data, 3 * data.N)
    rows = inputs[:, :-1] * data.unit
    for rule in ("run", trained.rule):
        model = pblab.Classifier(rule).partial_fit(rows[:10], labels[:10], classes=[-1, 1])
        model = pickle.loads(pickle.dumps(model)).partial_fit(rows[10:], labels[10:])
        np.testing.assert_allclose([*model.coef_[0] * data.unit, *model.intercept_], curves.measured[0], rtol=1e-6)
        np.testing.assert_allclose(model.decision_function(rows), rows @ model.coef_[0] + model.intercept_)
        assert 1 - model.score(50 * BASE.test_inputs, BASE.test_labels) == pytest.approx(curves.E_g[0, 0])


def test_the_classifier_says_when_it_cannot_know_the_scale():
    trained = train("network", [raw(), raw(unit=2)], 1, steps=0)
    with pytest.warns(RuntimeWarning, match="several data sets"):
        pblab.Classifier(trained.rule).fit(BASE.inputs, BASE.labels)


@pytest.mark.slow
def test_the_command(cli):
    status, out, _ = cli("train network --data breast_cancer --test 0.25 --t-max 5 --steps 2 --out run")
    trained = train("network", Data.read("breast_cancer", test=0.25), 5, steps=2)
    assert status == 0 and f"to {trained.simulated.value}." in out and f"to {trained.simulated.E_g}." in out
    assert weights(pblab.load_rule("run")) == weights(trained.rule)
