from typing import Any

import torch
from torch import Tensor

from pblab._rule.remedy import Remedy
from pblab._rule.rule import Example


class Adagrad(Remedy):
    """G += Δ², J += ηΔ/√(NG), with Δ the rule's step

    AdaGrad of Duchi, Hazan and Singer (JMLR 12, 2121, 2011). Each weight has its own rate, which falls as its steps
    add up. A weight that has had no step stays as it is.

    Args:
        rule: The rule to wrap.
    """

    def __init__(self, rule: Any) -> None:
        super().__init__(rule)
        self.register_memory("squared_steps", 0.0, per_weight=True)

    def update_weights(self, student: Tensor, example: Example) -> Tensor:
        step = self.rule.update_weights(student, example) - student
        self.squared_steps: Tensor = self.squared_steps + step * step
        adapted = torch.where(self.squared_steps > 0, step / self.squared_steps.sqrt(), 0)
        return student + example.eta / example.N.sqrt() * adapted
