from typing import Any

import torch
from torch import Tensor

from pblab._rule.remedy import Remedy
from pblab._rule.rule import Example


class Momentum(Remedy):
    """v ← βv + the rule's step, J += v

    Polyak's heavy ball (1964). In the long run each step counts 1/(1 − β) times.

    Args:
        rule: The rule to wrap.
        beta: The share of the velocity that remains after an example.
    """

    def __init__(self, rule: Any, beta: float = 0.9) -> None:
        super().__init__(rule)
        if not 0 <= beta < 1:
            raise ValueError(f"beta is {beta}, but must be from 0 to below 1")
        self.beta = beta
        self.register_memory("velocity", 0.0, per_weight=True)

    def update_weights(self, student: Tensor, example: Example) -> Tensor:
        velocity = self.beta * self.velocity + (self.rule.update_weights(student, example) - student)
        # Left to die away, it would reach the denormal numbers, on which a processor is a hundred times slower.
        self.velocity: Tensor = torch.where(velocity.abs() > 1e-25 * example.J, velocity, 0)
        return student + self.velocity
