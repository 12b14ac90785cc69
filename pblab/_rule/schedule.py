"""The learning rate: a number, or a function of t."""

import functools
import hashlib
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from pblab._core.validation import Floats, positive, real
from pblab._rule.rule import FunctionRule, Rule, RuleError, name_of
from pblab._rule.validated import ValidatedRule

EtaLike = float | torch.Tensor | Callable[[torch.Tensor], Any]

_BLOCK = 4096
_MARKED = np.geomspace(1e-3, 1e6, 901)  # times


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


def schedules_of(etas: Sequence[EtaLike]) -> list[Schedule]:
    """Functions of one name are told apart by the numbers that they hold, or else by a digest of their values."""
    schedules = [Schedule(eta) for eta in etas]
    labels = [schedule.label for schedule in schedules]
    for label in {label for label in labels if isinstance(label, str) and labels.count(label) > 1}:
        alike = [(schedule, eta) for schedule, eta in zip(schedules, etas, strict=True) if schedule.label == label]
        marks = [_numbers_held(eta) for _, eta in alike]
        if len(set(marks)) < len(marks):
            marks = [hashlib.sha256(each.at(_MARKED).astype(np.float32).tobytes()).hexdigest()[:6] for each, _ in alike]
        for (schedule, _), mark in zip(alike, marks, strict=True):
            schedule.label = f"{label} with {mark}"
    return schedules


def _numbers_held(eta: Any) -> str:
    held: dict[Any, Any] = {}
    if isinstance(eta, functools.partial):
        held = dict(enumerate(eta.args)) | eta.keywords
    elif inspect.isfunction(eta):
        defaults = {name: each.default for name, each in inspect.signature(eta).parameters.items()}
        held = {**inspect.getclosurevars(eta).nonlocals, **defaults}
    return ", ".join(f"{name}={value:g}" for name, value in held.items() if isinstance(value, int | float))
