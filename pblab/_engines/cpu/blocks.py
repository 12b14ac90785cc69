"""The dense loop for a source without a fast path. Each run's slice is fetched in Python, and learned as a matrix."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pblab._core.support import Support
from pblab._core.validation import Integers
from pblab._engines.cpu.dense import Dense
from pblab._sources.stream import GIVEN, Stream

_MOST_NUMBERS = 2**21  # of one block


class DenseOnBlocks(Dense):
    support = Support.of(*Dense.support.needs, only_for=["other_source"], limit=Dense.support.limit)

    @classmethod
    def longest_slice(cls, N: int) -> int:
        return min(max(_MOST_NUMBERS // N, 1), super().longest_slice(N))

    def learn_share(self, first: int, stops: Integers, table: NDArray[Any], share: slice) -> None:
        batch = self.batch
        count = max(int(stops[-1]) - first, 1)
        stream = Stream.of(batch.seed, size=count, order=GIVEN)
        for place in range(len(table))[share]:
            block = batch.setup.source.block(batch.seed, batch.runs[place], first, count)
            inputs, labels = (np.roll(each, first, axis=0) for each in block)  # step m takes the row m mod count
            inputs.flags.writeable = labels.flags.writeable = False  # as the loop was compiled
            settings, _, *others, _, _ = self._arguments(first, stops, table, slice(place, place + 1))
            self._loop(settings, stream, *others, inputs, labels)
