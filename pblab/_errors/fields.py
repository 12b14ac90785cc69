"""The normal law of the teachers' and the units' fields in one cluster, for many cases at once."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from pblab._core.validation import Floats, Integers
from pblab._errors.judge import Judge

ACCURACY = 1e-3  # relative, that an estimate of the error must show. The errors themselves then stay within 0.3%
_SMALL_ERROR = 1e-3  # below this it may keep its absolute accuracy,
_MOST_SLACK = 10  # until that is so many times the relative one
_NUMBERS_AT_ONCE = 2**18  # whose temporaries stay in the cache
BISECTIONS = 16  # a jump or a multiple root is then good to 1e-5 of the bracket. The secant mends a simple one


class Fields(NamedTuple):
    """The teachers' come first.

    Attributes:
        mean, covariance: As [cases, M + K] and [cases, M + K, M + K].
        cluster, run: Of each case.
    """

    judge: Judge
    mean: Floats
    covariance: Floats
    cluster: Integers
    run: Integers

    @property
    def M(self) -> int:
        return self.judge.setup.M

    @property
    def deviations(self) -> Floats:
        return np.sqrt(np.diagonal(self.covariance, 0, 1, 2))

    def at(self, cases: Integers | slice) -> "Fields":
        return Fields(
            self.judge.at(cases), self.mean[cases], self.covariance[cases], self.cluster[cases], self.run[cases]
        )

    def targets(self, y: Floats) -> Floats:
        return self.judge.targets(y, self.cluster[:, None])

    def outputs(self, u: Floats) -> Floats:
        return self.judge.outputs(u)

    def in_parts(self, function: Callable[["Fields"], Floats], numbers_a_case: int) -> Floats:
        """The function's rows, from a few cases at a time."""
        return np.concatenate([function(self.at(part)) for part in parts_of(len(self.mean), numbers_a_case)])


def parts_of(count: int, numbers_each: int) -> Iterator[slice]:
    size = max(_NUMBERS_AT_ONCE // numbers_each, 1)
    return (slice(first, first + size) for first in range(0, count, size))


def allowed_for(errors: Floats) -> Floats:
    """How uncertain each may be."""
    return np.asarray(ACCURACY * np.clip(_SMALL_ERROR, errors, _MOST_SLACK * errors))


def roots_between(
    function: Callable[[Floats], Floats],
    low: Floats,
    high: Floats,
    at_low: Floats,
    at_high: Floats,
    bisections: int = BISECTIONS,
) -> Floats:
    """Where a function changes its sign in each bracket. It may have a jump there, and 0 counts as positive."""
    for _ in range(bisections):
        middle = (low + high) / 2
        value = function(middle)
        is_below = (value >= 0) == (at_low >= 0)
        low, at_low = np.where(is_below, middle, low), np.where(is_below, value, at_low)
        high, at_high = np.where(is_below, high, middle), np.where(is_below, at_high, value)
    return np.asarray(low + (high - low) * at_low / (at_low - at_high))
