from typing import Any

import torch
from torch import Tensor

from pblab._rule.remedy import Remedy
from pblab._rule.rule import Example


class Averaged(Remedy):
    """W += (J − W)(power + 1)/(m + power), and W is measured

    Polyak's averaging, with the weights of Shamir and Zhang (2013) that favour late students. m counts the examples.
    The student itself learns as before.

    Args:
        rule: The rule to wrap.
        power: The student after m examples counts about as m to this power.
    """

    def __init__(self, rule: Any, power: float = 3) -> None:
        super().__init__(rule)
        if not power >= 0:
            raise ValueError(f"power is {power}, but must be 0 or more")
        self.power = power
        self.register_memory("average", 0.0, per_weight=True)
        self.register_memory("begun", 0.0)

    def update_weights(self, student: Tensor, example: Example) -> Tensor:
        student = self.rule.update_weights(student, example)
        share = (self.power + 1) / (example.seen + 1 + self.power)
        self.average: Tensor = self.average + (student - self.average) * share
        self.begun = torch.ones_like(share)
        return student

    def measured_weights(self, student: Tensor) -> Tensor:
        return self.rule.measured_weights(torch.where(self.begun > 0, self.average, student))
