"""`standardised` as release 0.3 had it. What was stored with that rule carries on with it, and nothing else uses it."""

from pathlib import Path

import torch
from torch import Tensor

from pblab._core.validation import warn
from pblab._rule.rule import Example, Remedy, Rule, layers


def has_earlier_form(rule: Rule) -> bool:
    return any(map(_is_todays, layers(rule)))


def is_earlier(formula: str | None) -> bool:
    """From a rule's formula, which folders keep."""
    return "s = (v + 10⁻⁴μ²)^−½" in (formula or "")


def make_earlier(rule: Rule) -> Rule:
    """In place, so that it keeps its name and parameters."""
    for layer in filter(_is_todays, layers(rule)):
        blank = Standardised(layer.rule)
        layer.__class__ = Standardised
        vars(layer).update(_memory=blank._memory, _per_weight=blank._per_weight)
    return rule


def warn_of_earlier(folder: Path) -> None:
    warn(
        f"{folder} was begun with standardised as release 0.3 had it, which hardly uses an input far from 0, and "
        "carries on with that. For today's, run again with overwrite."
    )


def _is_todays(layer: Rule) -> bool:
    return type(layer).__module__ == "pblab.remedies.standardised"


class Standardised(Remedy):
    """ξ → M(sξ),  s = (v + 10⁻⁴μ²)^−½,  M shrinks the mean sμ to |sμ|² ≤ keep·N"""

    def __init__(self, rule: Rule, keep: float = 0.05) -> None:
        super().__init__(rule)
        if not 0 <= keep <= 1:
            raise ValueError(f"keep is {keep}, but must be from 0 to 1")
        self.keep = keep
        self.register_memory("input_mean", 0.0, per_weight=True)
        self.register_memory("input_variance", 0.0, per_weight=True)
        self.register_memory("input_scale", 0.0, per_weight=True)
        self.register_memory("shrinkage", 0.0)  # M y = y − shrinkage·e (e·y), with e = sμ

    def transform_input(self, example: Example) -> Tensor:
        share = 1 / (example.seen + 1)
        deviation = example.xi - self.input_mean
        self.input_mean: Tensor = self.input_mean + share * deviation
        self.input_variance: Tensor = (1 - share) * (self.input_variance + share * deviation * deviation)
        floored = self.input_variance + 1e-4 * self.input_mean * self.input_mean
        self.input_scale = torch.where(floored > 0, floored.rsqrt(), 0)

        mean = self.input_scale * self.input_mean
        square = (mean * mean).sum(-1, keepdim=True)
        allowed = self.keep * example.N
        self.shrinkage = torch.where(square > allowed, (1 - (allowed / square).sqrt()) / square, 0)
        standardised = self._shrunk(self.input_scale * example.xi)
        transformed: Tensor = self.rule.transform_input(example._replace(xi=standardised))
        return transformed

    def measured_weights(self, student: Tensor) -> Tensor:
        return self.input_scale * self._shrunk(self.rule.measured_weights(student))

    def settle(self, mean: Tensor, variance: Tensor) -> None:
        self.input_mean = mean
        self.input_variance = variance

    def _shrunk(self, vector: Tensor) -> Tensor:
        mean = self.input_scale * self.input_mean
        return vector - self.shrinkage * (mean * vector).sum(-1, keepdim=True) * mean
