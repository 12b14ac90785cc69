"""A rule with torch's default random weights carries its folder on."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from support import SMALL, assert_identical

import pblab
from pblab import Problem, simulate, sweep, train

pytestmark = pytest.mark.usefixtures("no_figure", "plugin")

TEXT = """
import torch, pblab

class Mine(BASE):
    def __init__(self, shift=0.0):
        super().__init__()
        self.shift = shift
        self.net = torch.nn.Linear(2, 3)
        self.gain = torch.nn.Parameter(torch.tensor(4.0))

    def forward(self, J, u, T):
        x = u * T / J
        return torch.sigmoid(self.net(torch.stack([x, T], -1)).sum(-1) - self.gain * x + self.shift)
"""


@pytest.fixture
def plugin():
    Path("mine.py").write_text(TEXT.replace("BASE", "pblab.Rule"))
    Path("plain.py").write_text(TEXT.replace("BASE", "torch.nn.Module"))
    torch.manual_seed(0)


def edit(old, new):
    Path("mine.py").write_text(Path("mine.py").read_text().replace(old, new))


def forget_what_was_drawn(folder):
    """As the folders of version 0.2 do not say."""
    settings = json.loads(Path(folder, "pblab.json").read_text())
    del settings["identity"]["rule"]["random_weights"]
    Path(folder, "pblab.json").write_text(json.dumps(settings))


@pytest.mark.parametrize("rule", ["mine.py", "plain.py", "mine.py+centred"])
@pytest.mark.parametrize(("dtype", "says"), [("float64", True), ("float32", False)])
def test_a_run_goes_on_with_the_weights_that_it_began_with(rule, dtype, says):
    first = pblab.load_rule(rule)
    simulate(first, SMALL, 1, dtype=dtype, out="run", theory=False)
    if not says:
        forget_what_was_drawn("run")
    resumed = simulate(rule, SMALL, 10, dtype=dtype, out="run", theory=False)
    assert_identical(resumed, simulate(first, SMALL, 10, dtype=dtype))
    assert not np.array_equal(
        simulate(rule, SMALL, 10, dtype=dtype, out="run", overwrite=True, theory=False).Q, resumed.Q
    )


def test_new_cells_of_a_sweep_get_the_weights_of_the_old_ones():
    options = {"problem": SMALL, "out": "study", "theory": False, "figures": False}
    first = sweep("mine.py", 1, **options).curves(0)
    grown = sweep("mine.py", 1, eta=[2, 1], parameters={"shift": [1, 0]}, **options)
    for k in range(4):
        np.testing.assert_equal(grown.curves(k).state_dict, first.state_dict)


def test_a_training_goes_on():
    first = pblab.load_rule("mine.py")
    train(first, Problem(), 1, steps=1, out="learned")
    train("mine.py", Problem(), 1, steps=2, out="learned")
    assert train("mine.py", Problem(), 1, steps=3, out="learned").history == train(first, Problem(), 1, steps=3).history
    edit("x + self.shift", "x - self.shift + 0.1")
    with pytest.raises(ValueError, match="differs from the one in learned"):
        train("mine.py", Problem(), 1, steps=4, out="learned")


def changed():
    rule = pblab.load_rule("mine.py")
    rule.net.bias.data += 1
    return rule


def seeded():
    torch.manual_seed(1)
    return "mine.py"


@pytest.mark.parametrize("other", [changed, seeded])
@pytest.mark.parametrize("first_is_other", [False, True])
def test_weights_that_the_user_chose_are_never_replaced(other, first_is_other):
    rules = [pblab.load_rule("mine.py"), other()][:: -1 if first_is_other else 1]
    simulate(rules[0], SMALL, 1, out="run", theory=False)
    train(rules[0], Problem(), 1, steps=0, out="learned")
    with pytest.raises(ValueError, match=r"has other weights\. To carry on, seed"):
        simulate(rules[1], SMALL, 1, out="run", theory=False)
    with pytest.raises(ValueError, match="has other weights"):
        train(rules[1], Problem(), 1, steps=0, out="learned")


def test_an_edit_of_a_weight_that_is_not_random_is_noticed():
    simulate("mine.py", SMALL, 1, out="run", theory=False)
    edit("4.0", "5.0")
    with pytest.raises(ValueError, match="was edited"):
        simulate("mine.py", SMALL, 1, out="run", theory=False)
