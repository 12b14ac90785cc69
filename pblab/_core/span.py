"""A span of time over which errors are averaged. Under bias the error at one instant fluctuates at any N."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from pblab._core.record import ONLINE, Record, deviation, series, spec_of
from pblab._core.times import example_counts
from pblab._core.validation import Floats, as_list, not_negative

_TIMES = 41
_CHANGE = 0.02  # between the span's halves, as a share of the error, that makes it a transient
_DOUBT = 3  # standard errors


class Span(NamedTuple):
    first: float
    last: float

    @classmethod
    def of(cls, average: Any) -> Self | None:
        if average is None:
            return None
        ends = [not_negative("A time in average", each) for each in as_list(average)]
        if len(ends) != 2 or not ends[0] < ends[1]:
            raise ValueError(f"average is {average!r:.60}, but must be an earlier and a later time, as in (80, 100).")
        return cls(*ends)

    def __str__(self) -> str:
        return f"{self.first:g} to {self.last:g}"

    def counts(self, N: int, batch: int) -> Floats:
        counts = np.unique(example_counts(np.linspace(*self, _TIMES), N, batch))
        if counts.size < 2:
            raise ValueError(f"average is {self}, which holds no whole batch of examples at N = {N:,}. Widen it.")
        return counts

    def values(self, curves: Record, key: str) -> Floats:
        """Each run's mean of one of its `series`. The mistakes are those that were made in the span."""
        columns = self._columns(curves)
        if key not in ONLINE:
            return np.asarray(series(curves)[key][:, columns].mean(1))
        mistakes = curves.mistakes[:, columns[-1]] - curves.mistakes[:, columns[0]]
        return np.asarray(mistakes / (np.ptp(curves.t[columns]) * spec_of(curves).N if key == "E_online" else 1))

    def trend(self, curves: Record, key: str) -> float | None:
        """The relative change from its first half to its second, if that is both real and large."""
        rows = series(curves)[key][:, self._columns(curves)]
        half = rows.shape[1] // 2
        changes = rows[:, -half:].mean(1) - rows[:, :half].mean(1)
        noise = 0.0 if curves.is_theory else standard_error(changes)
        is_real = abs(changes.mean()) > max(_DOUBT * noise, _CHANGE * rows.mean())
        return float(changes.mean() / rows.mean()) if is_real else None

    def _columns(self, curves: Record) -> Any:
        spec = spec_of(curves)
        return np.searchsorted(curves.t, self.counts(spec.N, spec.batch) / spec.N)


def counts_with(times: ArrayLike, span: Span | None, N: int, batch: int, first: int = 0) -> Floats:
    """The examples at the times, and at those that the span needs. The runs have seen `first` already."""
    counts = example_counts(times, N, batch, first)
    if span is None:
        return counts
    needed = span.counts(N, batch)
    if not first <= needed[0] <= needed[-1] <= counts[-1]:
        raise ValueError(f"average is {span}, but the runs go from t = {first / N:g} to {counts[-1] / N:g}.")
    return np.union1d(counts, needed)


def run_values(curves: Record, key: str, span: Span | None) -> Floats:
    """By which each run is judged: its value at the last time, or its mean over the span."""
    return span.values(curves, key) if span else series(curves)[key][:, -1]


def standard_error(values: Floats) -> float:
    """Of their mean. It is NaN for one."""
    return float(deviation(values) * values.size**-0.5)
