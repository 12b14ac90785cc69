"""What `error_at` and `train` ask of a theory with a gradient."""

import abc
from typing import NamedTuple

import torch
from torch import Tensor

from pblab._core.validation import Floats
from pblab._rule.setup import LearningSetup
from pblab.theory._gradient.live_rule import LiveRule

PICTURED_FIELDS = torch.linspace(-3, 3, 201, dtype=torch.float64, device="cpu")  # in widths of the doubtful fields

Modulations = dict[float, tuple[Floats, Floats]]  # by t: uT/J and F/J, for each label


class Goal(NamedTuple):
    """The objective at time t."""

    setup: LearningSetup
    t: float
    objective: str

    @property
    def quantity(self) -> str:
        """Its name among the curves."""
        return "E_t" if self.objective == "E_g" and not self.setup.source.has_teacher else self.objective


class DifferentiableTheory(abc.ABC):
    """Calls the rule and η as they are at each call of `error`, not frozen copies."""

    goal: Goal
    rule: LiveRule

    @abc.abstractmethod
    def error(self) -> Tensor:
        """The objective's value."""

    @abc.abstractmethod
    def require_right_gradient(self) -> None:
        """The checks that cost too much for `error` to make at each step of a training."""

    @abc.abstractmethod
    def modulations(self) -> Modulations:
        """F early in the last solution, and at its end. It is empty before the first."""
