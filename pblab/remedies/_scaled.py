"""What `standardised` and `robust` share. They differ in how they measure an input's spread."""

from typing import Any

import torch
from torch import Tensor

from pblab._rule.remedy import Remedy
from pblab._rule.rule import Example

# An input's spread counts as at least this share of its mean, which is all that float32 resolves. A constant input is
# then by far the largest part of the mean input, and becomes the intercept.
_LEAST_SPREAD = 1e-7


class Scaled(Remedy):
    """ξ → M(sξ), where s is 1 over each input's spread, and M shrinks the mean e = sμ to |e|² ≤ keep·N."""

    def __init__(self, rule: Any, keep: float = 0.05) -> None:
        super().__init__(rule)
        if not 0 <= keep <= 1:
            raise ValueError(f"keep is {keep}, but must be from 0 to 1")
        self.keep = keep
        self.register_memory("input_mean", 0.0, per_weight=True)
        self.register_memory("input_scale", 0.0, per_weight=True)
        self.register_memory("kept", 1.0)  # M's factor along e
        self.register_memory("per_square", 0.0)  # 1/|e|²

    def spread_after(self, example: Example) -> Tensor:
        """Each input's. It also moves `input_mean` on."""
        raise NotImplementedError

    def transform_input(self, example: Example) -> Tensor:
        spread = self.spread_after(example)
        self.input_mean: Tensor
        size = spread + _LEAST_SPREAD * self.input_mean.abs()
        self.input_scale = torch.where(size > 0, 1 / size, 0)

        mean = self.input_scale * self.input_mean
        square = (mean * mean).sum(-1, keepdim=True)
        self.per_square = torch.where(square > 0, 1 / square, 0)
        allowed = (self.keep * example.N).clamp(min=1)  # with few inputs, less would leave the intercept too weak
        self.kept = torch.where(square > allowed, (allowed * self.per_square).sqrt(), 1)
        # M(sξ) is taken as M(sξ − e) + Me, since the large mean would otherwise cancel.
        deviation = self.input_scale * (example.xi - self.input_mean)
        along = self.kept - (1 - self.kept) * self._share_along(deviation)
        transformed: Tensor = self.rule.transform_input(example._replace(xi=deviation + along * mean))
        return transformed

    def measured_weights(self, student: Tensor) -> Tensor:
        inner = self.rule.measured_weights(student)
        mean = self.input_scale * self.input_mean
        along = self._share_along(inner)
        across = inner - along * mean
        # In float32 the rounding of that difference, times the large mean, would outweigh what is kept.
        left = self._share_along(across)
        return self.input_scale * (across + (self.kept * along - left) * mean)

    def _share_along(self, vector: Tensor) -> Tensor:
        """The multiple of e in it."""
        return self.per_square * (self.input_scale * self.input_mean * vector).sum(-1, keepdim=True)
