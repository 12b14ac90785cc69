"""The mean number of mistakes, as a sum over the examples of the chance that each is answered wrongly."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pblab._core.validation import Floats

_PER_DECADE = 30  # of the examples at which the chance is taken. For a chance that falls as 1/t the sum is 0.1% high


def mean_mistakes(chance: Callable[[Floats], Floats], counts: Floats) -> Floats:
    """After each of the rising `counts` of examples. `chance` is that of the example that follows so many."""
    decades = math.log10(max(counts[-1], 1))
    grid = np.rint(10.0 ** (np.arange(int(_PER_DECADE * decades) + 1) / _PER_DECADE))
    seen = np.union1d([0, *grid[grid < counts[-1]]], counts)
    parts = mistakes_between(chance(seen), np.diff(seen))
    return np.asarray(np.append(0, np.cumsum(parts))[np.searchsorted(seen, counts)])


def mistakes_between(chances: Any, examples: Any) -> Any:
    """The sum of a straight line over the examples from each chance up to the next, for arrays or tensors."""
    return chances[:-1] + (examples - 1) * (chances[:-1] + chances[1:]) / 2
