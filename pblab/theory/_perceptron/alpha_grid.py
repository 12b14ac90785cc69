"""An even grid of α = S/(σJ) that follows its stationary law."""

import math
from typing import NamedTuple, Self

import numpy as np

from pblab._core.validation import Floats

FIRST_REACH = 7.0  # standard deviations to either side
_OFF_CENTRE = 0.6  # standard deviations by which the law may lie off the grid's middle
_MOST_RESIZE = 4  # in one attempt
_REACH_GROWTH = 1.4


class GridAccuracy(NamedTuple):
    nodes_per_width: float
    leak: float  # the weight that the outermost nodes may have
    narrowest: float  # the law's width over the one that the grid was made for
    widest: float
    most_reach: float
    most_width: float
    attempts: int


FINE = GridAccuracy(6, 1e-6, narrowest=0.85, widest=1.2, most_reach=40, most_width=1e4, attempts=40)
# For the gradient, which keeps every grid for its backward pass. On the shipped rules E_g is within 0.5% of FINE's.
COARSE = GridAccuracy(3.5, 1e-4, narrowest=0.8, widest=1.25, most_reach=30, most_width=1e3, attempts=30)


def mean_and_width(values: Floats, weights: Floats) -> tuple[float, float]:
    mean = float(weights @ values)
    return mean, math.sqrt(max(float(weights @ (values - mean) ** 2), 0))


class AlphaGrid(NamedTuple):
    """Made for a law with this mean and standard deviation, of which it has `reach` to either side."""

    mean: float
    width: float
    reach: float
    accuracy: GridAccuracy

    def nodes(self) -> Floats:
        half = round(self.reach * self.accuracy.nodes_per_width)
        return self.mean + np.arange(-half, half + 1) * self.width / self.accuracy.nodes_per_width

    def improved(self, weights: Floats) -> Self | None:
        """A better grid for the law that was found on this one, or None if this one serves."""
        mean, width = mean_and_width(self.nodes(), weights)
        off_centre = abs(mean - self.mean) > _OFF_CENTRE * self.width
        fits = self.accuracy.narrowest * self.width < width < self.accuracy.widest * self.width
        if off_centre or not fits:
            shift = np.clip(mean - self.mean, -self.reach * self.width, self.reach * self.width)
            least = max(self.width, abs(shift)) / _MOST_RESIZE
            return self._replace(mean=self.mean + shift, width=min(max(width, least), _MOST_RESIZE * self.width))
        if np.abs(weights[[0, 1, -2, -1]]).sum() > self.accuracy.leak:
            return self._replace(reach=self.reach * _REACH_GROWTH)
        return None

    @property
    def is_hopeless(self) -> bool:
        """Whether the search has gone where no law is."""
        return self.reach > self.accuracy.most_reach or not 1e-14 < self.width < self.accuracy.most_width
