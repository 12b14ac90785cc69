"""The rule that runs is the rule that was given."""

import copy
import dataclasses
import functools
import importlib
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from support import QUANTITIES, SMALL, assert_identical
from torch.nn.utils import parametrize

import pblab
from pblab import simulate, sweep

pytestmark = pytest.mark.usefixtures("no_figure")
QUIET = {"theory": False, "figures": False}

DRAWN = """
import torch
import helpers
import pblab

def scaled_by(factor):
    return lambda x: factor * x

shrink = scaled_by({closure})

class Drawn(pblab.Rule):
    def __init__(self, kappa=0.1):
        super().__init__()
        self.kappa = 2 * kappa
        self.weight = torch.nn.Parameter(torch.tensor({weight}, dtype=torch.float64))
        self.register_buffer("offset", torch.tensor({buffer}, dtype=torch.float64))

    def forward(self, J, u, T):
        return self.weight * helpers.squash(shrink(self.kappa * J - u * T)) + self.offset
"""


def write_plugin(folder, seed):
    closure, weight, buffer, gain, kappa = np.random.default_rng(seed).uniform(0.1, 2, 5).round(3).tolist()
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "helpers.py").write_text(f"GAIN = {gain}\ndef squash(x):\n    return (GAIN * x).sigmoid()\n")
    Path(folder, "drawn.py").write_text(DRAWN.format(closure=closure, weight=weight, buffer=buffer / 20))

    def by_hand(J, u, T):
        return weight * torch.sigmoid(gain * closure * (2 * kappa * J - u * T)) + buffer / 20

    return f"{folder}/drawn.py", kappa, by_hand


def test_one_drawn_rule_gives_one_result_and_one_record_by_every_road(cli):
    drawn = [write_plugin(f"plugin{seed}", seed) for seed in range(3)]
    rules = {str(seed): pblab.load_rule(path, kappa=kappa) for seed, (path, kappa, _) in enumerate(drawn)}
    on_processes = sweep(rules, 4, problem=SMALL, runs=3, out="study", workers=2, theory=False)
    for seed, (path, kappa, by_hand) in enumerate(drawn):
        direct = simulate(rules[str(seed)], SMALL, 4, runs=3)
        np.testing.assert_allclose(direct.student, simulate(by_hand, SMALL, 4, runs=3).student, atol=1e-12)
        simulate(rules[str(seed)], SMALL, 1, runs=3, out=f"resumed{seed}", theory=False)
        line = f"run {path} --set kappa={kappa} --N 51 --bias 0.5 --lambda2 0.287 --t-max 4 --runs 3 --no-theory"
        assert cli(f"{line} --out typed{seed}")[0] == 0
        for other in (
            on_processes.curves(seed),
            sweep(path, 4, problem=SMALL, runs=3, parameters={"kappa": [9, kappa]}, **QUIET).curves(1),
            simulate(rules[str(seed)], SMALL, 4, runs=3, out=f"resumed{seed}", theory=False),
            pblab.load(f"typed{seed}/drawn"),
        ):
            assert_identical(other, direct)
            np.testing.assert_equal(other.state_dict, direct.state_dict)
            assert other.meta == direct.meta and other.meta["parameters"] == {"kappa": kappa}
        assert set(direct.state_dict) == {"weight", "offset"}
    assert "helpers" not in sys.modules


def test_an_edit_of_a_helper_is_seen_at_once_and_refuses_the_old_folder():
    path, _, _ = write_plugin("plugin", 0)
    first = simulate(path, SMALL, 1, out="run", theory=False)
    Path("plugin/helpers.py").write_text(Path("plugin/helpers.py").read_text().replace("GAIN * x", "GAIN + x"))
    assert not np.allclose(simulate(path, SMALL, 1).student, first.student)
    with pytest.raises(ValueError, match="was edited"):
        simulate(path, SMALL, 2, out="run", theory=False)


class Trainable(pblab.Rule):
    def __init__(self, kappa=0.1, width=2):
        super().__init__()
        self.kappa, self.layer = kappa, torch.nn.Linear(1, width)
        self.gain = torch.nn.Parameter(torch.tensor(1.0))
        self.register_buffer("floor", torch.tensor(0.0))

    def forward(self, J, u, T):
        return self.gain * torch.sigmoid(self.layer((u * T)[..., None]).sum(-1) + self.kappa) + self.floor


def trained():
    rule = Trainable()
    with torch.no_grad():
        rule.layer.weight.fill_(-2), rule.layer.bias.fill_(0.1), rule.gain.fill_(0.5), rule.floor.fill_(0.01)
    return rule


def test_setting_a_parameter_keeps_what_was_trained():
    rule, expected = trained(), trained()
    expected.kappa = 0.7
    study = sweep(rule, 2, problem=SMALL, parameters={"kappa": [0.1, 0.7]}, **QUIET)
    assert_identical(study.curves(0), simulate(rule, SMALL, 2))
    assert_identical(study.curves(1), simulate(expected, SMALL, 2))
    assert study.curves(1).meta["parameters"]["kappa"] == 0.7 and rule.kappa == 0.1


def test_a_parameter_that_would_discard_trained_weights_is_refused():
    with pytest.raises(ValueError, match=r"Setting width .* would discard its layer"):
        sweep(trained(), 1, problem=SMALL, parameters={"width": [3]}, **QUIET)


def test_random_weights_are_not_drawn_again_for_each_value():
    rule = Trainable()
    state = torch.get_rng_state()
    study = sweep(rule, 1, problem=SMALL, parameters={"kappa": [0.2, 0.3]}, **QUIET)
    for k in range(2):
        np.testing.assert_array_equal(study.curves(k).state_dict["layer.weight"], rule.layer.weight.detach())
    assert torch.equal(state, torch.get_rng_state())


def test_tune_reaches_a_scalar_parameter():
    class Scaled(pblab.Rule):
        def __init__(self):
            super().__init__()
            self.gain = torch.nn.Parameter(torch.tensor(1.0))

        def forward(self, J, u, T):
            return self.gain * torch.relu(-u * T)

    best = pblab.tune(Scaled(), pblab.Problem(), 1000, eta=1, parameters={"gain": (0.5, 2.5)})
    assert best.parameters["gain"] == pytest.approx(best.rule.gain.item())
    assert abs(best.parameters["gain"] - 1.5) < 0.05


HOLDERS = {
    "global": ("k = 1\nrule = lambda J, u, T: k * (u * T < 0)", "k = 3"),
    "list": ("k = [1]\nrule = lambda J, u, T: k[0] * (u * T < 0)", "k[0] = 3"),
    "tensor": ("k = torch.tensor(1.0)\nrule = lambda J, u, T: k * (u * T < 0)", "k *= 3"),
    "function": ("f = lambda: 1\nrule = lambda J, u, T: f() * (u * T < 0)", "f = lambda: 3"),
    "default": ("def f(k=[1]): return k[0]\nrule = lambda J, u, T: f() * (u * T < 0)", "f.__defaults__[0][0] = 3"),
    "class": (
        "class R(pblab.Rule):\n k = 1\n def forward(s, J, u, T): return s.k * (u * T < 0)\nrule = R()",
        "R.k = 3",
    ),
    "closure": (
        "def make(k):\n def change():\n  nonlocal k\n  k = 3\n return lambda J, u, T: k * (u * T < 0), change\n"
        "rule, change = make(1)",
        "change()",
    ),
    "schedule": ("k = 1\nrule, eta = 'perceptron', lambda t: k + 0 * t", "k = 3"),
}


@pytest.fixture(scope="module")
def perceptrons_theory():
    return pblab.theory.solve("perceptron", pblab.Problem(N=51), 3)


@pytest.mark.parametrize("holder", HOLDERS)
def test_what_changes_after_the_call_does_not_reach_its_theory(holder, perceptrons_theory):
    notebook = {"__name__": "__main__", "torch": torch, "pblab": pblab, "eta": 1.0}
    exec(HOLDERS[holder][0], notebook)
    curves = simulate(notebook["rule"], pblab.Problem(N=51), 3, eta=notebook["eta"])
    exec(HOLDERS[holder][1], notebook)
    np.testing.assert_allclose(pblab.compare(copy.deepcopy(curves)).theory.J, perceptrons_theory.J, rtol=1e-4)


def test_what_cannot_be_copied_is_watched(monkeypatch):
    monkeypatch.setenv("MARGIN", "0.1")
    curves = simulate(lambda J, u, T: u * T < float(os.environ["MARGIN"]), SMALL, 1)
    monkeypatch.setenv("MARGIN", "0.5")
    with pytest.raises(ValueError, match="has changed since it was given"):
        pblab.compare(curves)


def test_a_change_to_an_imported_module_goes_to_the_workers(monkeypatch, tmp_path):
    Path("my_settings.py").write_text("K = 0.1\ndef rule(J, u, T):\n    return u * T < K * J\n")
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        module = importlib.import_module("my_settings")
        module.K = 0.25
        with ThreadPoolExecutor(1) as executor:
            study = sweep(module.rule, 2, problem=SMALL, executor=executor, **QUIET)
        del sys.modules["my_settings"]
    assert_identical(study.curves(0), simulate("margin", SMALL, 2))


def test_an_uncompiled_edit_that_no_probe_meets_is_refused():
    def run(far):
        Path("mine.py").write_text(f"def rule(J, u, T):\n    return ((u * T).numpy() < 0) * (J.numpy() < {far})\n")
        return simulate("mine.py", SMALL, 1, out="run", engine="torch", theory=False)

    run(1e9)
    with pytest.raises(ValueError, match="was edited"):
        run(1e8)


def by_autograd(J, u, T):
    field = u.detach().requires_grad_()
    return -T * torch.autograd.grad(torch.nn.functional.softplus(-3 * field * T).sum() / 3, field)[0]


@dataclasses.dataclass
class AsDataclass(pblab.Rule):
    gain: float = 3.0

    def forward(self, J, u, T):
        return torch.sigmoid(-self.gain * u * T)


def plain(J, u, T):
    return torch.sigmoid(-3 * u * T)


@pytest.mark.filterwarnings("ignore:Falling back", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "make",
    [
        lambda: by_autograd,
        AsDataclass,
        lambda: torch.jit.script(plain),
        lambda: functools.partial(lambda J, u, T, gain: torch.sigmoid(-gain * u * T), gain=3),
        lambda: AsDataclass().forward,
        lambda: lambda J, u, T: -T * torch.func.grad(lambda x: (-3 * x * T).exp().log1p().sum() / 3)(u),
    ],
)
def test_ordinary_torch_runs(make):
    with torch.no_grad():
        found = simulate(make(), SMALL, 1)
    for name in QUANTITIES:
        np.testing.assert_allclose(getattr(found, name), getattr(simulate("logistic", SMALL, 1), name), atol=1e-7)


class Positive(torch.nn.Module):
    def forward(self, x):
        return x.exp()


class Constrained(pblab.Rule):
    """With a parametrization on a layer, and one on itself."""

    def __init__(self, width=2, shift=0.0):
        super().__init__()
        self.shift = shift
        self.layer = torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(2, width))
        self.gain = torch.nn.Parameter(torch.tensor(1.0))
        parametrize.register_parametrization(self, "gain", Positive())

    def forward(self, J, u, T):
        x = u * T / J
        return torch.sigmoid(self.layer(torch.stack([x, T], -1)).mean(-1) + self.shift - self.gain * x)


def test_a_parametrized_rule_is_copied_whole():
    torch.manual_seed(0)
    rule = Constrained()
    before = copy.deepcopy(rule.state_dict())
    curves = simulate(rule, SMALL, 1, engine="torch")
    trained = pblab.train(rule, pblab.Problem(), 1, steps=2).rule
    for name, weight in rule.named_parameters():
        assert weight.requires_grad and weight.dtype == torch.float32 and torch.equal(weight, before[name])
        assert not torch.equal(trained.get_parameter(name), weight)
    assert isinstance(trained, Constrained) and curves.meta["rule"] == "constrained"
    with ThreadPoolExecutor(1) as executor:
        study = sweep(rule, 1, problem=SMALL, parameters={"shift": [0, 1]}, engine="torch", executor=executor, **QUIET)
    assert_identical(study.curves(0), curves)
    expected = pblab.compare(curves).theory.J
    parametrize.remove_parametrizations(rule.layer, "weight")
    parametrize.remove_parametrizations(rule, "gain")
    np.testing.assert_array_equal(pblab.compare(curves).theory.J, expected)


def test_a_new_width_of_a_parametrized_layer_is_not_passed_over():
    study = sweep(Constrained(), 1, problem=SMALL, parameters={"width": [3]}, engine="torch", **QUIET)
    assert study.curves(0).state_dict["layer.bias"].shape == (3,)


class Unpicklable(torch.nn.Linear):
    def __getstate__(self):
        raise TypeError("no")


class Singleton(torch.nn.Linear):
    def __reduce_ex__(self, protocol):
        return "THE_ONE"


@pytest.mark.parametrize("part", [Unpicklable(1, 2), Singleton(1, 2), (k for k in range(3))])
@pytest.mark.parametrize("use", [simulate, pblab.train])
def test_what_cannot_be_copied_is_refused(part, use):
    rule = Trainable()
    rule.part = part
    with pytest.raises(ValueError, match=f"holds a {type(part).__name__}, which cannot be copied"):
        use(rule, SMALL, 1)
    assert all(weight.requires_grad for weight in rule.parameters())


def test_a_lock_a_stream_and_a_librarys_decorator_are_no_obstacle():
    rule = Trainable()
    rule.plumbing = (threading.Lock(), sys.__stdout__, np.errstate(all="ignore")(plain), np.frompyfunc(abs, 1, 1))
    assert np.isfinite(simulate(rule, SMALL, 1).E_g).all()


def test_training_refuses_a_weight_that_the_copy_would_share():
    weight = torch.nn.Parameter(torch.tensor(3.0))

    class Leaky(pblab.Rule):
        def __init__(self):
            super().__init__()
            self.gain = weight

        def forward(self, J, u, T):
            return self.gain * torch.sigmoid(-weight * u * T)

    with pytest.raises(ValueError, match="reaches its weight gain through a global or a closure"):
        pblab.train(Leaky(), pblab.Problem(), 1)
    assert weight.grad is None


def test_globals_by_a_computed_name_are_refused():
    with pytest.raises(ValueError, match=r"calls globals, so pblab cannot tell.*Write their names out"):
        simulate(lambda J, u, T: u * T < len(globals().get("QUIET", ())), SMALL, 1)


def test_weights_from_numpy_and_a_changed_derived_attribute_are_never_replaced():
    class Odd(pblab.Rule):
        def __init__(self, kappa=0.1, draws=False):
            super().__init__()
            self.kappa = 2 * kappa
            self.gain = np.random.default_rng().random() if draws else 1.0

        def forward(self, J, u, T):
            return self.gain * (u * T < self.kappa)

    changed = Odd()
    changed.kappa = 0.5
    for rule, lost in ((Odd(draws=True), "gain"), (changed, "kappa")):
        with pytest.raises(ValueError, match=f"would discard its {lost}.*Build a rule for each value"):
            sweep(rule, 1, problem=SMALL, parameters={"kappa": [0.3]}, **QUIET)


def test_a_rule_may_call_compiled_code_that_imports():
    def hebb(J, u, T):
        return time.strptime("1", "%d").tm_mday + 0 * u

    assert np.array_equal(simulate(hebb, SMALL, 1).Q, simulate("hebb", SMALL, 1).Q)
