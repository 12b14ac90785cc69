import math
from typing import Any

import torch
from torch import Tensor

from pblab._rule.rule import Example
from pblab.remedies._scaled import Scaled

_NORMAL = math.sqrt(2 / math.pi)  # makes the spread of a normal input its standard deviation
_LIMIT = 5  # spreads, which a normal input passes once in two million rows


class Robust(Scaled):
    """ξ → M(sξ) as in standardised,  1/s = 0.8⟨d²⟩/⟨|d|⟩ of the deviations d, each cut to 5/s

    Neither a wild cell nor a rare input misleads this spread. For a normal input it is the standard deviation, and for
    one of 0 and 1 it is about 0.4, however rare the 1 is.

    Args:
        rule: The rule to wrap.
        keep: The largest squared length that the mean input keeps, over N.
    """

    def __init__(self, rule: Any, keep: float = 0.05) -> None:
        super().__init__(rule, keep)
        self.register_memory("mean_deviation", 0.0, per_weight=True)
        self.register_memory("mean_square", 0.0, per_weight=True)

    def spread_after(self, example: Example) -> Tensor:
        deviation = example.xi - self.input_mean
        excess = deviation.abs() * self.input_scale * (1 / _LIMIT)
        deviation = torch.where((self.mean_deviation > 0) & (excess > 1), deviation / excess, deviation)
        self.input_mean = self.input_mean + deviation * (1 / (example.seen + 1))  # one division, and not N
        size = torch.where(example.seen > 0, deviation.abs(), 0)  # the first row only sets the mean
        # A row weighs as much as its number. That forgets a wild cell which came before there was a spread to cut it.
        share = 2 / (example.seen + 2)
        self.mean_deviation: Tensor = self.mean_deviation + share * (size - self.mean_deviation)
        self.mean_square: Tensor = self.mean_square + share * (size * size - self.mean_square)
        return torch.where(self.mean_deviation > 0, _NORMAL * self.mean_square / self.mean_deviation, 0)
