import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone
from streams import assert_same_model, copy_by_pickle, stream
from support import ROOT

import pblab
from pblab import Classifier
from pblab._rule.earlier import make_earlier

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
    rules = ("pool+robust", "mine.py+averaged", "trained", trained)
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


def of_format_1():
    """Release 0.3 made them from the first 70 rows, with the labels a, b and c. The numbers below are its own."""
    return pickle.loads((ROOT / "tests/data/format3/classifier.pickle").read_bytes())


@pytest.mark.short
def test_format_1_carries_on():
    old = of_format_1()[1]
    new = Classifier("network+averaged").partial_fit(X[:70], old.classes_[Y[:70]], classes=old.classes_)
    for each in (old, new):
        each.partial_fit(X[70:], new.classes_[Y[70:]])
    np.testing.assert_allclose(old.coef_, new.coef_, rtol=1e-9)
    assert (old.seen_, old.mistakes_) == (new.seen_, new.mistakes_)


@pytest.mark.short
def test_the_earlier_default_keeps_its_answers_and_its_rule():
    old = of_format_1()[0]
    labels = old.classes_[Y]
    np.testing.assert_allclose(old.decision_function(X[-1:]), [[1.036061474, -1.6231678048, -0.9776911624]])
    old = copy_by_pickle(old.partial_fit(X[70:100], labels[70:100]))
    old = copy_by_pickle(old.set_params(parameters__forget=0.5).partial_fit(X[100:], labels[100:]))
    np.testing.assert_allclose(old.decision_function(X[-1:]), [[1.0881400815, -1.9566664114, -2.0319327135]])
    assert old.mistakes_ == 33
    assert_same_model(old.fit(X, Y), clone(old).fit(X, Y))


def test_format_2_carries_on():
    """Release 0.4 made it from the first 70 rows."""
    old = pickle.loads((ROOT / "tests/data/format4/classifier.pickle").read_bytes()).partial_fit(X[70:], Y[70:])
    new = Classifier(shuffle=False).fit(X, Y)
    np.testing.assert_allclose(old.predict_proba(X), new.predict_proba(X), rtol=1e-8)
    assert (old.seen_, old.mistakes_) == (new.seen_, new.mistakes_)


def test_format_1_has_the_probabilities_of_its_mistakes():
    old = of_format_1()[0]
    found = old.predict_proba(X)
    np.testing.assert_allclose(found.max(1), 1 - (old.mistakes_ + 1) / 72)
    np.testing.assert_array_equal(old.classes_[found.argmax(1)], old.predict(X))


def test_a_rule_that_was_pickled_whole_keeps_its_earlier_form():
    earlier = make_earlier(pblab.load_rule("pa+standardised"))
    named_as_then = pickle.dumps(earlier, protocol=0).replace(b"pblab._rule.earlier", b"pblab.remedies.standardised")
    assert_same_model(*(Classifier(rule).fit(X, Y) for rule in (pickle.loads(named_as_then), earlier)))


def test_a_later_format_is_refused():
    with pytest.raises(ValueError, match="Upgrade pblab"):
        Classifier().__setstate__({"format": 3})
