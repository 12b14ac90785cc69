import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from streams import assert_same_model, copy_by_pickle, stream
from support import ROOT

import pblab
from pblab import Classifier

X, Y = stream(classes=3)
PLUGIN = """
import torch, pblab

class Mine(pblab.Rule):
    def forward(self, J, u, T):
        return torch.sigmoid(-2 * u * T)
"""
CARRY_ON = """
import pickle, sys
classifiers, X, y = pickle.load(sys.stdin.buffer)
pickle.dump([each.partial_fit(X, y) for each in classifiers], sys.stdout.buffer)
"""


@pytest.mark.slow
def test_pickles_carry_on_in_another_process(tmp_path):
    Path("mine.py").write_text(PLUGIN)
    trained = pblab.train("network", pblab.Problem(), 1, steps=2, out="trained", progress=False).rule
    rules = ("probit+standardised", "mine.py+averaged", "trained", trained)
    begun = [Classifier(rule).partial_fit(X[:70], Y[:70], classes=[0, 1, 2]) for rule in rules]
    sent = pickle.dumps((begun, X[70:], Y[70:]))
    whole = [Classifier(rule, shuffle=False).fit(X, Y) for rule in rules]
    Path("trained").rename("gone")
    Path("elsewhere").mkdir()
    done = subprocess.run([sys.executable, "-c", CARRY_ON], input=sent, capture_output=True, cwd="elsewhere")
    assert done.returncode == 0, done.stderr.decode()
    for pair in zip(pickle.loads(done.stdout), whole, strict=True):
        assert_same_model(*pair)


def test_an_edited_plugin_is_refused():
    Path("mine.py").write_text(PLUGIN)
    stored = pickle.dumps(Classifier("mine.py").fit(X, Y))
    Path("mine.py").write_text(PLUGIN.replace("-2", "-2.5"))
    with pytest.raises(ValueError, match="edited"):
        pickle.loads(stored)


def test_an_unfitted_one():
    assert copy_by_pickle(Classifier(eta=2)).get_params() == Classifier(eta=2).get_params()


def begun():
    """What `tests/data/format3/classifier.pickle` holds."""
    options = {"parameters": {"prior": 3.0}, "eta": 0.9}
    labels = np.array(["a", "b", "c"])
    return [
        Classifier(rule, **own).partial_fit(X[:70], labels[Y[:70]], classes=labels)
        for rule, own in (("probit+standardised", options), ("network+averaged", {}))
    ]


@pytest.mark.short
def test_format_1_carries_on():
    stored = pickle.loads((ROOT / "tests/data/format3/classifier.pickle").read_bytes())
    for old, new in zip(stored, begun(), strict=True):
        for each in (old, new):
            each.partial_fit(X[70:], new.classes_[Y[70:]])
        np.testing.assert_allclose(old.coef_, new.coef_, rtol=1e-9)
        assert (old.seen_, old.mistakes_) == (new.seen_, new.mistakes_)


def test_a_later_format_is_refused():
    with pytest.raises(ValueError, match="Upgrade pblab"):
        Classifier().__setstate__({"format": 2})
