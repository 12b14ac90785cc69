from typing import Any

import torch
from torch import Tensor

from pblab._rule.remedy import Remedy
from pblab._rule.rule import Example


class Centred(Remedy):
    """ξ → [ξ − (1 − keep) μ (μ·ξ)/|μ|²] N/(P − |μ|²)

    Shrink each step along the running mean input μ, and restore its length elsewhere. P is the running mean of |ξ|².
    The field stays J·ξ. It answers the bias of Rae, Heimel and Coolen (2000) without knowing the mean in advance.

    Args:
        rule: The rule to wrap.
        keep: The share of the step along μ that remains.
    """

    def __init__(self, rule: Any, keep: float = 0.05) -> None:
        super().__init__(rule)
        if not 0 <= keep <= 1:
            raise ValueError(f"keep is {keep}, but must be from 0 to 1")
        self.keep = keep
        self.register_memory("mean_input", 0.0, per_weight=True)
        self.register_memory("mean_square", 0.0)

    def update_weights(self, student: Tensor, example: Example) -> Tensor:
        xi, m = example.xi, example.seen + 1
        self.mean_input: Tensor = self.mean_input + (xi - self.mean_input) * (1 / (m + 1))
        self.mean_square: Tensor = self.mean_square + ((xi * xi).sum(-1, keepdim=True) - self.mean_square) / m
        mu = self.mean_input
        square, overlap = (mu * mu).sum(-1, keepdim=True), (mu * xi).sum(-1, keepdim=True)
        usable = (square > 0) & (self.mean_square > square)
        removed = torch.where(usable, (1 - self.keep) * overlap / square, 0)
        stretch = torch.where(usable, example.N / (self.mean_square - square), 1)
        return self.rule.update_weights(student, example._replace(xi=(xi - removed * mu) * stretch))

    def settle(self, mean: Tensor, variance: Tensor) -> None:
        self.mean_input = mean
        self.mean_square = (mean * mean + variance).sum(-1, keepdim=True)
