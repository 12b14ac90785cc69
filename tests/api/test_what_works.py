"""Tries every cell of the manual's tables of what works with what."""

import itertools
import re

import numpy as np
import pytest
import torch
from support import ROOT, small_data, through_numpy

import pblab
from pblab import Problem
from pblab._core.record import has_curve
from pblab._engines.choice import EngineChoice
from pblab._engines.cuda.gpu import FusedOnGPU


def smooth_in_theta(J, u, T, *, theta):
    return theta * torch.sigmoid(-u * T)


def margin_in_theta(J, u, T, *, theta):
    return theta * (u * T < J / 2)


def with_a_bessel_function(J, u, T):
    return torch.special.i0e(torch.sigmoid(u * T))


class LastField(pblab.Rule):
    def __init__(self):
        super().__init__()
        self.register_memory("last", 0.0)

    def forward(self, J, u, T):
        return torch.sigmoid(self.last - u * T)

    def update_memory(self, example):
        self.last = example.u


def rules(*given):
    return [{"rule": rule} for rule in given]


# Under "yes" all of a row's cases must work, under "no" none, and under "if" the first but not the last.
CASES = {
    "a formula, or a small network": rules("logistic", "network", "margin"),
    "one that reads ω, θ, λ₁ or λ₂": rules(smooth_in_theta, margin_in_theta),
    "one that does not compile": rules(with_a_bessel_function, through_numpy),
    "with a memory of single numbers": rules("bayes", LastField()),
    "with `update_weights`, `measured_weights` or `transform_input`": rules(
        "logistic+centred", "probit+standardised", "bayes+averaged"
    ),
    "with a matrix memory": rules("kalman", "rls"),
    "a `DeltaRule` of one unit": rules("lms"),
    "with hidden units": [
        {"rule": "backprop", "problem": Problem(N=100, regression=True, teachers=2, target="erf", bias=bias)}
        for bias in (0, 0.5)
    ],
    "entries ±1, noise, schedules": [{"problem": Problem(N=100, noise=0.1), "eta": lambda t: 1 / (1 + t)}],
    "Gaussian inputs, drift, decay": [
        {"problem": Problem(N=100, inputs="gaussian")},
        {"problem": Problem(N=100, drift=0.1)},
        {"weight_decay": 0.1},
    ],
    "a spectrum or clusters": [
        {"problem": Problem(N=100, inputs=pblab.Gaussian(centres=[[1], [-1]]))},
        {"problem": Problem(N=100, inputs=pblab.Gaussian(spectrum=lambda k: 1 / k**2))},
    ],
    "inputs from a function": [{"problem": Problem(N=100, inputs=lambda z: torch.tanh(z))}],
    "a target, several teachers, real labels, batches": [
        {"problem": Problem(N=100, target="wedge")},
        {"problem": Problem(N=100, teachers=2)},
        {"problem": Problem(N=100, regression=True), "rule": "lms"},
        {"problem": Problem(N=1000), "batch": 2},
    ],
    "several teachers that drift": [{"problem": Problem(N=100, teachers=2, drift=0.1)}],
    "a given student or teacher": [{"student": np.cos(np.arange(100)) / 7}, {"teacher": np.sin(np.arange(100))}],
    "a finite training set": [
        {"problem": Problem(N=100, training_set=200)},
        {"problem": Problem(N=100, training_set=200, drift=0.1)},
    ],
    "data": [{"problem": small_data(500, 12)}, {"problem": small_data(500, 12), "rule": "lms"}],
}


def simulation(engine):
    return lambda **case: pblab.simulate(times=[1], engine=engine, **case).meta["engine"] == engine


def fused_on_a_gpu(**case):
    """Which engine takes a run is settled without a device."""
    choose = EngineChoice.of
    chosen = []

    def also_for_cuda(name, needs, device):
        chosen.append(choose("fused", needs, torch.device("cuda")).kind)
        return choose(name, needs, device)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(EngineChoice, "of", also_for_cuda)
        pblab.simulate(times=[0], engine="torch", **case)
    return chosen[0] is FusedOnGPU


def theory(**case):
    return has_curve(pblab.compare(pblab.simulate(times=[1], engine="torch", runs=2, **case)).theory)


def gradient(eta=1.0, **case):
    factor = torch.tensor(1.0, dtype=torch.float64, requires_grad=True)
    rate = (lambda t: factor * eta(t)) if callable(eta) else factor
    pblab.theory.error_at(t=1, eta=rate, **case).backward()
    return bool(factor.grad.abs() > 0)


def classifier(rule, problem):
    data = small_data()
    return pblab.Classifier(rule).fit(data.inputs, data.labels).seen_ == data.labels.size


USES = {
    "`fused`, CPU": simulation("fused"),
    "`fused`, GPU": fused_on_a_gpu,
    "`torch`": simulation("torch"),
    "`reduced`": simulation("reduced"),
    "Theory": theory,
    "Gradient, `train`": gradient,
    "Classifier": classifier,
}


def cells():
    part = (ROOT / "docs/problems.md").read_text(encoding="utf-8").partition("## What works with what")[2]
    plain = re.sub(r"\[(.*?)\]\(.*?\)", r"\1", part)
    for is_table, lines in itertools.groupby(plain.splitlines(), lambda line: line.startswith("|")):
        if is_table:
            head, _, *rows = (line.strip("| ").split(" | ") for line in lines)
            for title, *claims in rows:
                yield from ((title, use, claim) for use, claim in zip(head[1:], claims, strict=True))


def works(use, case):
    try:
        return USES[use](**{"rule": "logistic", "problem": Problem(N=100)} | case)
    except (ValueError, pblab.theory.NoTheory):
        return False
    except TypeError as error:
        assert "unexpected keyword" in str(error)
        return False


def test_the_tables_have_every_row_and_use():
    titles, uses, _ = zip(*cells(), strict=True)
    assert (set(titles), set(uses)) == (CASES.keys(), USES.keys())


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("title", "use", "claim"), list(cells()))
def test_a_cell(title, use, claim):
    found = [works(use, case) for case in CASES[title]]
    kind = re.match(r"(yes|no|if)\b", claim)[1]
    assert {"yes": all(found), "no": not any(found), "if": found[0] and not found[-1]}[kind], found
