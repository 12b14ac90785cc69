"""A row on which `update_weights` changes nothing needs no pass over the weights."""

import pytest
import torch
from support import assert_engines_agree

import pblab


class Sleepy(pblab.Rule):
    """It rests on a margin, but for the part that is named."""

    def __init__(self, awake=None):
        super().__init__()
        self.awake = awake
        self.register_memory("steps", 0.0)
        self.register_memory("speed", 0.0, per_weight=True)

    def forward(self, J, u, T):
        return torch.sigmoid(-u * T)

    def update_weights(self, student, example):
        rests = example.u * example.T > 0.2
        self.steps = torch.where(example.T > 0 if self.awake == "steps" else rests, self.steps, self.steps + 1)
        if self.awake == "some weights":
            rests = rests & (example.xi > 0)
        speed = self.speed / 2 + example.step * example.xi
        self.speed = speed if self.awake == "speed" else torch.where(rests, self.speed, speed)
        return torch.where(rests, student / 1.01 if self.awake == "student" else student, student + speed)


@pytest.mark.parametrize("awake", [None, "speed", "steps", "student", "some weights"])
def test_only_a_rule_that_rests_whole_returns_early(awake):
    rule = Sleepy(awake)
    assert (pblab.check_rule(rule).source.count("return squares") == 2) == (awake is None)
    assert_engines_agree(rule, pblab.Problem(N=37, bias=0.4, noise=0.1), 5, weight_decay=0.1, runs=2)
