"""The learning rate: a number, or a function of t."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from pblab._core.validation import Floats, positive, real
from pblab._rule.rule import FunctionRule, Rule, RuleError, name_of
from pblab._rule.validated import ValidatedRule

EtaLike = float | torch.Tensor | Callable[[torch.Tensor], Any]

_BLOCK = 4096


class PowerDecay:
    """The schedule η/(1 + t/t₀)^p."""

    def __init__(self, eta: float, t0: float, power: float) -> None:
        self.eta = positive("eta", eta)
        self.t0 = positive("The schedule's t0", t0)
        self.power = real("power", power)

    def __call__(self, t: torch.Tensor) -> torch.Tensor:
        return self.eta / torch.pow(1 + t / self.t0, self.power)

    def __repr__(self) -> str:
        return f"{self.eta}/(1 + t/{self.t0})^{self.power}"


class Schedule:
    """η, checked. It is evaluated in float64 on the CPU, so that every engine takes the same steps.

    Attributes:
        label: The number, or a few words for the function.
    """

    def __init__(self, eta: EtaLike) -> None:
        self.function: ValidatedRule | None = None
        self.label: float | str
        if callable(eta):
            rule = eta if isinstance(eta, Rule) else FunctionRule(eta)
            self.function = ValidatedRule(rule, positional=("t",))
            if self.function.memory:
                raise RuleError(f"The schedule {name_of(rule)} has a memory, but must depend on t alone.")
            self.label = repr(eta) if isinstance(eta, PowerDecay) else f"{name_of(rule)}(t)"
            self.at(np.zeros(1))
        else:
            self.label = positive("eta", eta)

    def at(self, t: Floats) -> Floats:
        return self._valid(t, self.function.on_arrays({"t": t})) if self.function else np.full(t.shape, self.label)

    def for_examples(self, first: int, last: int, N: int) -> Floats:
        """η for each example from `first` up to `last`."""
        if not self.function or first == last:
            return self.at(np.zeros(last - first))
        # torch's last bit can depend on an element's place in its tensor, so each example has a fixed place.
        starts = range(first - first % _BLOCK, last, _BLOCK)
        blocks = [self.function.on_arrays({"t": np.arange(start, start + _BLOCK) / N}) for start in starts]
        return self._valid(np.arange(first, last) / N, np.concatenate(blocks)[first % _BLOCK :][: last - first])

    @staticmethod
    def _valid(t: Floats, eta: Floats) -> Floats:
        if (bad := np.flatnonzero(~((eta >= 0) & np.isfinite(eta)))).size:
            raise RuleError(
                f"eta is {eta[bad[0]]:g} at t = {t[bad[0]]:g}, but must be finite and not negative. "
                "Shift or clamp the schedule, as in 1 / (1 + t)."
            )
        return eta
