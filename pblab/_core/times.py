"""The times at which a curve is recorded."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pblab._core.validation import Floats, as_array

_PER_DECADE = 20


def example_counts(times: ArrayLike, N: int, batch: int = 1, first: int = 0) -> Floats:
    """The examples at each time, in whole batches. One number stands for a logarithmic grid that ends on it.

    The runs have seen the `first` examples already, and that grid begins there.
    """
    try:
        given = as_array(times)
        if given.dtype.kind not in "iuf" or given.ndim > 1 or given.size == 0:
            raise ValueError
    except (TypeError, ValueError):
        raise ValueError(f"times is {times!r:.60}, but must be a number or a flat sequence of numbers.") from None
    t = given.astype(np.float64)
    bad = t[~((t >= 0) & (t <= 1e100))]
    if bad.size:
        raise ValueError(f"A time is {bad[0]}, but t = examples / N must be from 0 to 1e100.")
    if batch > 1 and 0 < t.max() * N <= batch / 2:
        raise ValueError(
            f"batch is {batch:,}, but t = {t.max():g} is only {t.max() * N:,.0f} examples. Run for longer."
        )
    if np.rint(t.min() * N) < first:
        raise ValueError(f"A time is {t.min():g}, but the runs that are carried on are at t = {first / N:g} already.")
    if t.ndim == 0:
        return first + _grid(max(float(t) - first / N, 0), N / batch) * batch
    drops = np.flatnonzero(np.diff(t) < 0)
    if drops.size:
        raise ValueError(f"times must rise, but {t[drops[0] + 1]:g} follows {t[drops[0]]:g}. Sort them.")
    return np.rint(t * (N / batch)) * batch


def _grid(t_max: float, N: float) -> Floats:
    first, last = (math.floor(_PER_DECADE * math.log10(t)) for t in (0.5 / N, max(t_max, 0.5 / N)))
    # Python's power, because NumPy's may differ in the last bit between processors.
    below = [10 ** (k / _PER_DECADE) for k in range(first, last + 1)]
    return np.unique(np.rint(N * np.minimum([0.0, *below, t_max], t_max)))


def thinned(t: Floats, most: int) -> NDArray[np.bool_]:
    """Which of the rising times to show: all, or some that look even on both a linear and a logarithmic axis."""
    chosen = np.full(t.size, t.size <= most)
    if t.size > most:
        for places in (np.linspace(t[0], t[-1], most // 2), np.geomspace(t[t > 0][0], t[-1], most // 2)):
            chosen[np.minimum(np.searchsorted(t, places), t.size - 1)] = True
    return chosen


def last_and_earlier(t: Floats, per_decade: int, count: int) -> list[int]:
    """The places of the last time, and of the times at or just after some round ones before it, for a table."""
    top = np.ceil(per_decade * np.log10(max(t[-1], 1e-30)))
    round_times = 10.0 ** ((top - np.arange(1, count + 1)) / per_decade)
    places = np.searchsorted(t, round_times * (1 - 1e-3))  # a time is rounded to a whole example
    return sorted({*places[places < t.size].tolist(), t.size - 1})


def in_spans(t: Floats, spans: list[list[float]]) -> NDArray[np.bool_]:
    """Whether each time lies in each span, as [spans, times]."""
    first, last = np.array(spans).T[..., None]
    return np.asarray((t > first) & (t <= last))
