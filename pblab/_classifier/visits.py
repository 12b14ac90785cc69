"""Which row of a batch each step takes, and with what share of the learning rate."""

from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils.validation import check_array

from pblab._classifier.batches import BLOCK_NUMBERS, Matrix, blocks, dense_rows
from pblab._core.validation import Floats, Integers
from pblab._sources.stream import SHUFFLED, Stream, example_at

MAX_WEIGHT = 10_000  # each unit of it is a step, so a weight in the wrong units would seem to hang
_WHOLE = np.ones(1)
_FIRST_RUN = np.zeros(1, np.int64)


class Visits(NamedTuple):
    """A row of weight w is visited ⌈w⌉ times in each epoch, with the share w/⌈w⌉.

    Attributes:
        epoch: The number of visits in one.
        rows: Those that are visited, or None for all in their order.
        ends: The number of visits up to each of them, or None if each has one.
        shares: One for each of them, or None if all are 1.
        stream: It shuffles each epoch.
    """

    epoch: int
    rows: Integers | None = None
    ends: Integers | None = None
    shares: Floats | None = None
    epochs: int = 1
    stream: Stream | None = None

    @classmethod
    def of(cls, count: int, weights: Floats | None, rows: Integers | None = None) -> Self:
        if weights is None:
            return cls(count, rows)
        rows = np.flatnonzero(weights) if rows is None else rows
        visits = np.ceil(weights[rows])
        return cls(int(visits.sum()), rows, visits.astype(np.int64).cumsum(), weights[rows] / visits)

    def shuffled(self, seed: int) -> Self:
        return self._replace(stream=Stream.of(seed, size=self.epoch, order=SHUFFLED))

    @property
    def steps(self) -> int:
        return self.epochs * self.epoch

    def at(self, steps: slice) -> tuple[Integers, Floats, Floats]:
        """The rows, their shares, and those shares for a calibration, to which only the first epoch is news."""
        numbers = places = np.arange(steps.start, steps.stop)
        if self.stream is not None:
            places = example_at(self.stream, _FIRST_RUN, numbers)
        elif self.epochs > 1:
            places = numbers % self.epoch
        if self.ends is not None:
            places = self.ends.searchsorted(places, side="right")
        shares = _WHOLE if self.shares is None else self.shares[places]
        news = shares if steps.stop <= self.epoch else shares * (numbers < self.epoch)
        return places if self.rows is None else self.rows[places], shares, news


def checked_weights(sample_weight: Any, count: int) -> Floats | None:
    if sample_weight is None:
        return None
    if np.ma.is_masked(sample_weight):
        raise ValueError("sample_weight has masked entries. Give those rows the weight 0.")
    given = np.full(count, sample_weight) if np.isscalar(sample_weight) else sample_weight
    options = {"ensure_2d": False, "ensure_all_finite": False, "ensure_min_samples": 0}
    weights: Floats = check_array(given, dtype=np.float64, input_name="sample_weight", **options)
    if weights.shape != (count,):
        raise ValueError(f"sample_weight has the shape {weights.shape}, but X has {count:,} rows. Give one for each.")
    if (bad := np.flatnonzero(~((weights >= 0) & (weights <= MAX_WEIGHT)))).size:
        raise ValueError(
            f"sample_weight is {weights[bad[0]]:g} in row {bad[0]}, but must be from 0 to {MAX_WEIGHT:,}. "
            "A weight of 1 is one row."
        )
    return weights


def sorted_rows(matrix: Matrix, rows: Integers, classes: Integers) -> Integers:
    """In an order that depends on what they hold, but not on their places or the inputs' units.

    Shuffled from there, a row that is repeated and one with a whole weight give the same steps.
    """
    width = matrix.shape[1]
    is_all = rows.size == matrix.shape[0]
    parts = [part if is_all else rows[part] for part in blocks(rows.size, max(BLOCK_NUMBERS // width, 1))]
    lowest = np.full(width, np.inf)
    highest = np.full(width, -np.inf)
    for part in parts:
        block = dense_rows(matrix, part)
        np.minimum(lowest, block.min(0), out=lowest)
        np.maximum(highest, block.max(0), out=highest)
    with np.errstate(all="ignore"):  # a cell that is not finite is refused when its row is learned
        direction = np.where(highest > lowest, (2 + np.sin(np.arange(width))) / (highest - lowest), 0)
        # BLAS could round equal rows differently by their places.
        keys = np.concatenate([np.einsum("ri,i->r", dense_rows(matrix, part), direction) for part in parts])
    return rows[np.lexsort((classes[rows], keys))]
