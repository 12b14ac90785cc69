import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from support import BIASED, SMALL, assert_engines_agree, assert_identical, events
from torch import nn
from torch.nn.functional import softplus

import pblab
from pblab import Problem, Start, theory, train
from pblab._driver import training
from pblab._engines.cpu import cache
from pblab.theory._gradient.on_model import DifferentiableOnModel

START, NOISY = Start(R=0.3), Problem(N=10**6, bias=0.5, lambda2=0.287, noise=0.05)


class Parametric(pblab.Rule):
    def __init__(self, formula, value):
        super().__init__()
        self.formula, self.p = formula, nn.Parameter(torch.tensor(value, dtype=torch.float64))

    def forward(self, J, u, T):
        return self.formula(self.p, J, u * T)


class Remembering(Parametric):
    def __init__(self, formula, value):
        super().__init__(formula, value)
        self.register_memory("recent", 0.5)

    def forward(self, J, u, T):
        return self.recent * torch.sigmoid(-5 * u * T)

    def update_memory(self, example):
        self.recent = self.recent + self.p * (torch.sigmoid(-5 * example.u * example.T) - self.recent) / example.N


def logistic(p, J, x):
    return torch.sigmoid(-p * x)


@pytest.mark.parametrize(
    ("kind", "formula", "value", "problem", "decay"),
    [
        (Parametric, logistic, 3.0, NOISY, 0),
        (Parametric, lambda p, J, x: p * J * softplus(-x / (p * J)), 0.2, NOISY, 0),
        (Parametric, lambda p, J, x: torch.exp(-(((x + 0.3) / p) ** 2)), 0.7, NOISY, 0),
        (Parametric, logistic, 3.0, Problem(N=10**6, bias=0.3, lambda2=-0.1, drift=0.01), 0.03),
        (Remembering, None, 1.0, Problem(noise=0.1), 0),
    ],
)
def test_gradients_match_finite_differences_of_solve(kind, formula, value, problem, decay):
    rule, options = kind(formula, value), {"start": START, "weight_decay": decay}
    E_g = theory.error_at(rule, problem, 10, **options)
    E_g.backward()
    low, high = (theory.solve(kind(formula, k * value), problem, [10], **options).E_g[0, 0] for k in (0.97, 1.03))
    assert rule.p.grad.item() == pytest.approx((high - low) / (0.06 * value), rel=0.02)
    assert E_g.item() == pytest.approx((low + high) / 2, rel=0.005)


@pytest.mark.parametrize("rule", ["adatron", "perceptron", "bayes"])
@pytest.mark.parametrize("schedule", [lambda eta: eta, lambda eta: lambda t: eta / (1 + t / 9)])
def test_the_gradient_for_eta_and_for_a_schedule(rule, schedule):
    """Well below the best η, where a relative error of the gradient has a meaning."""
    eta, problem = torch.tensor(0.3, requires_grad=True), Problem()
    theory.error_at(rule, problem, 10, eta=schedule(eta)).backward()
    low, high = (theory.solve(rule, problem, [10], eta=schedule(value)).E_g[0, 0] for value in (0.29, 0.31))
    assert eta.grad.item() == pytest.approx((high - low) / 0.02, rel=0.02)


@pytest.mark.parametrize(
    ("rule", "options", "words"),
    [
        (Parametric(lambda p, J, x: x < p * J, 0.2), {}, "jumps at a field"),
        (Parametric(lambda p, J, x: x < p * J, 0.0), {}, "may be a parameter"),
        (Parametric(lambda p, J, x: logistic(p, J, x.detach()), 3.0), {}, "detach"),
        ("hebb", {}, "run away"),
        ("adatron", {"eta": 9}, "run away"),
        ("adatron", {"start": Start(Q=10, S=30)}, "phase I"),
        ("adatron+momentum", {}, "update_weights"),
    ],
)
@pytest.mark.short
def test_no_gradient_where_it_would_be_wrong(rule, options, words):
    with pytest.raises(theory.NoTheory, match=words):
        theory.error_at(rule, BIASED, 10, **options)


class Net(nn.Module):
    def __init__(self, width=4, activation=nn.Tanh):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(3, width), activation(), nn.Linear(width, 2))

    def forward(self, J, u, T):
        o = self.net(torch.cat([J.unsqueeze(-1), torch.stack([u * T, T], -1)], -1))
        return torch.sigmoid(o[..., 0] - u * T) * o.sum(-1).cos()


def test_a_network_compiles_once_whatever_its_weights():
    torch.manual_seed(0)
    assert_engines_agree(Net(), SMALL, 2)
    before = set(cache._loaded)
    assert_engines_agree(Net(), SMALL, 2)
    assert set(cache._loaded) == before


def test_a_large_network_goes_to_the_torch_engine():
    assert pblab.check_rule(Net(500)).engine == "torch" and "weights" in pblab.check_rule(Net(500)).reason


@pytest.mark.slow
def test_training_finds_kinouchi_and_catichas_error_and_leaves_the_rule_alone():
    rule, problem = pblab.load_rule("network"), Problem()
    trained = train(rule, problem, 100, start=START, steps=20)
    assert 100 * trained.E_g < 0.88 < 100 * trained.history[0] and len(trained.history) == 21
    assert all(map(torch.equal, rule.parameters(), pblab.load_rule("network").parameters()))
    assert pblab.compare(pblab.simulate(trained.rule, problem, 100, start=START, runs=16)).agrees


def test_one_rule_for_several_problems():
    problems = [Problem(), Problem(noise=0.1)]
    trained = train(Parametric(logistic, 1.0), problems, 5, steps=3, lr=0.2)
    assert trained.E_g[0] < trained.E_g[1] and trained.history[-1] == pytest.approx(trained.E_g.prod() ** 0.5, rel=1e-3)
    assert trained.history[-1] < trained.history[0]


def test_a_result_that_solve_does_not_confirm_gets_a_warning(monkeypatch):
    error = DifferentiableOnModel.error
    monkeypatch.setattr(DifferentiableOnModel, "error", lambda self: 0.95 * error(self))
    with pytest.warns(RuntimeWarning, match=r"but theory\.solve gives"):
        train(Parametric(logistic, 1.0), Problem(), 2, steps=1)


@pytest.mark.usefixtures("no_figure")
@pytest.mark.slow
def test_the_command_survives_ctrl_c_and_its_folder_is_a_rule(cli, monkeypatch):
    line, step = "train network --R0 0.3 --t-max 3 --steps 4 --out learned", training._step

    def interrupted(state, *others):
        step(state, *others)
        if len(state.history) == 2:
            os.kill(os.getpid(), signal.SIGINT)

    with monkeypatch.context() as patch:
        patch.setattr(training, "_step", interrupted)
        assert cli(line)[0] == 130
    assert cli(line)[0] == 0 and "lr is 0.02 there" in cli(f"{line} --lr 0.1")[2]
    unbroken, logged = train("network", Problem(), 3, start=START, steps=4), events("learned/training")
    np.testing.assert_allclose([value for _, value in logged["training/E_g"]], unbroken.history, rtol=1e-6)
    assert "training/F" in logged and cli("run learned+centred --N 51 --t-max 1 --no-theory")[0] == 0
    assert_identical(pblab.simulate("learned", SMALL, 1), pblab.simulate(unbroken.rule, SMALL, 1))


def test_a_trained_folder_notices_an_edit_of_its_plugin():
    Path("mine.py").write_text(Path(pblab.__file__).with_name("rules").joinpath("network.py").read_text())
    train("mine.py", Problem(), 1, steps=0, out="learned")
    Path("mine.py").write_text(Path("mine.py").read_text().replace("- 2 * v", "- 3 * v"))
    with pytest.raises(ValueError, match="edited after its training"):
        pblab.load_rule("learned")


def test_a_rule_without_weights_is_sent_to_tune():
    with pytest.raises(ValueError, match="use tune"):
        train("logistic", Problem(), 1)


def test_a_gradient_that_solve_does_not_confirm_gets_a_warning(monkeypatch):
    error = DifferentiableOnModel.error
    monkeypatch.setattr(DifferentiableOnModel, "error", lambda self: (E_g := error(self)) / 2 + E_g.detach() / 2)
    with pytest.warns(RuntimeWarning, match="gives ln E_g a slope of"):
        train(Parametric(logistic, 1.0), Problem(), 5, steps=1)


def without_relative_paths(folder):
    """As version 0.2 stored it."""
    with np.load(folder / "trained.npz") as archive:
        arrays = dict(archive)
    about = json.loads(arrays["meta"].item())
    del about["relative"]
    np.savez(folder / "trained.npz", **arrays | {"meta": np.array(json.dumps(about))})


@pytest.mark.parametrize("member", ["", ":Network"])
def test_a_trained_rule_follows_its_project(member):
    Path("project/code").mkdir(parents=True)
    shutil.copy(Path(pblab.__file__).with_name("rules") / "network.py", "project/code/mine.py")
    trained = train(f"project/code/mine.py{member}", Problem(), 1, steps=1, out="project/runs/learned").rule

    def opens(folder):
        return all(map(torch.equal, pblab.load_rule(folder).parameters(), trained.parameters()))

    shutil.copytree("project/runs/learned", "the folder alone")
    assert opens("the folder alone")
    shutil.copytree("project", "elsewhere/a copy")
    Path("project").rename("renamed")
    assert opens("renamed/runs/learned") and opens("elsewhere/a copy/runs/learned")
    without_relative_paths(Path("renamed/runs/learned"))
    assert opens("renamed/runs/learned")
    with pytest.raises(ValueError, match=r"project/code/mine\.py cannot be read"):
        pblab.load_rule("the folder alone")
