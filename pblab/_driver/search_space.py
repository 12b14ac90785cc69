"""The settings that `tune` varies, as coordinates for an optimiser."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from pblab._core.validation import Floats, not_negative, positive, real
from pblab._rule.parameters import choices, settable
from pblab._rule.rule import Rule, name_of

Bounds = tuple[float, float]

_FACTOR = 30.0  # either way from a parameter's value, where a search needs bounds and has none
_REACH = 3.0  # likewise for a parameter that is not positive, in units of its size


class Settings(NamedTuple):
    eta: float
    weight_decay: float
    parameters: dict[str, float]


@dataclass(frozen=True)
class Axis:
    """A coordinate of the search: a logarithm if the bounds are positive, else in units of the first value."""

    name: str
    unit: float | None
    origin: float
    bounds: Bounds

    @classmethod
    def of(cls, name: str, value: float, bounds: Sequence[float]) -> Self:
        if np.shape(bounds) != (2,) or not bounds[0] < bounds[1]:
            raise ValueError(f"The bounds of {name} are {bounds!r}, but must be (low, high) with low < high.")
        low, high = bounds
        value = min(max(value, low), high)
        if low > 0:
            return cls(name, None, math.log(value), (math.log(low), math.log(high)))
        unit = abs(value) or min(high - low, 1.0)
        return cls(name, unit, value / unit, (low / unit, high / unit))

    def value(self, x: float) -> float:
        return float(x * self.unit) if self.unit else math.exp(x)

    def finite_bounds(self) -> Bounds:
        """Those of `finite`, in this axis's own coordinate."""
        finite = self.finite()
        if not self.unit:
            return finite.bounds
        low, high = (finite.value(x) / self.unit for x in finite.bounds)
        return max(low, self.bounds[0]), min(high, self.bounds[1])

    def finite(self) -> "Axis":
        """With bounds of its own where it was given none."""
        value = self.value(self.origin)
        low, high = map(self.value, self.bounds)
        if value > 0:
            least, most = value / _FACTOR, value * _FACTOR
        else:
            least, most = (value + sign * _REACH * (abs(value) or 1) for sign in (-1, 1))
        return Axis.of(self.name, value, (low if low > -math.inf else least, high if high < math.inf else most))


@dataclass(frozen=True)
class SearchSpace:
    """Its axes are the parameters, and then whichever of η and the decay are not `fixed`."""

    axes: tuple[Axis, ...]
    parameters: tuple[str, ...]
    fixed: dict[str, float]

    @classmethod
    def of(cls, rule: Rule, eta: Any, weight_decay: Any, parameters: Mapping[str, Bounds] | Sequence[str]) -> Self:
        names = [parameters] if isinstance(parameters, str) else list(dict.fromkeys(parameters))
        limits = parameters if isinstance(parameters, Mapping) else dict.fromkeys(names, (-math.inf, math.inf))
        axes = [Axis.of(name, _present_value(rule, name), limits[name]) for name in names]
        fixed = {}
        if isinstance(eta, tuple | list):
            positive("The lower bound of eta", eta[0] if eta else 0)
            axes.append(Axis.of("eta", 1.0, eta))
        else:
            fixed["eta"] = positive("eta", eta)
        if isinstance(weight_decay, tuple | list):
            lowest = positive("The lower bound of weight_decay", weight_decay[0] if weight_decay else 0)
            axes.append(Axis.of("weight_decay", math.sqrt(lowest * abs(weight_decay[-1])), weight_decay))
        else:
            fixed["weight_decay"] = not_negative("weight_decay", weight_decay)
        if not axes:
            raise ValueError("There is nothing to tune. Give bounds for eta, or the names of parameters.")
        return cls(tuple(axes), tuple(names), fixed)

    @property
    def origin(self) -> Floats:
        return np.array([axis.origin for axis in self.axes])

    @property
    def bounds(self) -> list[Bounds]:
        return [axis.bounds for axis in self.axes]

    def finite(self) -> "SearchSpace":
        return SearchSpace(tuple(axis.finite() for axis in self.axes), self.parameters, self.fixed)

    def settings(self, point: Floats) -> Settings:
        values = [(axis.name, axis.value(x)) for axis, x in zip(self.axes, point, strict=True)]
        count = len(self.parameters)
        return Settings(**self.fixed, **dict(values[count:]), parameters=dict(values[:count]))


def _present_value(rule: Rule, name: str) -> float:
    values = settable(rule)
    if name not in values:
        raise ValueError(f"{name_of(rule)} has no parameter {name!r}. {choices(name, values)}")
    return real(name, values[name])
