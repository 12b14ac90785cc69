"""The dense loop on the rows of a matrix: of data, or of the blocks that a source without a fast path gives."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pblab._core.support import DATA, Support
from pblab._core.validation import Floats, Integers
from pblab._engines.batch import Batch, Weights
from pblab._engines.cpu.dense import LEARNING, LIMIT, Dense
from pblab._engines.cpu.dense_rows import learn_rows, record_all
from pblab._engines.cpu.loops import Settings
from pblab._engines.cpu.rows import AHEAD, COPIED, IN_PLACE, IN_TURN, fetch_rows, rows_for
from pblab._engines.cpu.vectors import prefer_wide_vectors
from pblab._rule.setup import LearningSetup
from pblab._sources.stream import GIVEN, Stream, example_at

_ROWS_IN_PLACE = 64  # these need no room in the cache, and looking ahead is then a small part of the work
_MOST_NUMBERS = 2**21  # of one block


def _loop(
    settings: Settings,
    stream: Stream,
    first: int,
    stops: Integers,
    runs: Integers,
    table: Any,
    teachers: Weights,
    mean_input: Weights,
    matrix: Floats,
    labels: Floats,
) -> None:
    prefer_wide_vectors()
    in_place = table.shape[1] == 1 and not table[0, 0].transformed and mean_input.itemsize == matrix.itemsize
    rows = rows_for(mean_input, _ROWS_IN_PLACE if in_place else IN_TURN, IN_PLACE if in_place else COPIED)
    order = np.zeros(rows.labels.size + AHEAD, np.int64)
    for place in range(runs.size):
        example = first
        for stop in range(stops.size):
            while example < stops[stop]:
                count = min(rows.labels.size, stops[stop] - example)
                for k in range(count + AHEAD):
                    order[k] = example_at(stream, runs[place], example + k)
                for k in range(count):
                    rows.labels[k] = labels[order[k]]
                fetch_rows(matrix, order, 0, count, rows)
                learn_rows(settings, table[place], teachers[place, 0], mean_input, rows, first, example, count)
                example += count
            record_all(settings, table[place], teachers[place, 0], mean_input, rows, stop)


def _read_only(inputs: Floats, labels: Floats) -> tuple[Floats, Floats]:
    """As those of data are, so that one compiled loop serves both."""
    inputs.flags.writeable = labels.flags.writeable = False
    return inputs, labels


class DenseOnData(Dense):
    support = Support.of(*LEARNING, *DATA, only_for=["data"], limit=LIMIT)

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        matrix = batch.setup.source.matrix or _read_only(np.zeros((0, 0)), np.zeros(0))
        self.use(_loop, self.teachers, shared=(self.mean_input, *matrix))


class DenseOnBlocks(DenseOnData):
    """Each run's slice is fetched in Python."""

    support = Support.of(*LEARNING, only_for=["other_source"], limit=LIMIT)

    @classmethod
    def longest_slice(cls, setup: LearningSetup) -> int:
        return min(max(_MOST_NUMBERS // setup.N, 1), super().longest_slice(setup))

    def learn_share(self, first: int, stops: Integers, table: NDArray[Any], share: slice) -> None:
        batch = self.batch
        count = max(int(stops[-1]) - first, 1)
        stream = Stream.of(batch.seed, size=count, order=GIVEN)
        for place in range(len(table))[share]:
            block = batch.setup.source.block(batch.seed, batch.runs[place], first, count)
            rolled = (np.roll(each, first, axis=0) for each in block)  # step m takes the row m mod count
            settings, _, *others, _, _ = self.arguments(first, stops, table, slice(place, place + 1))
            self.loop(settings, stream, *others, *_read_only(*rolled))
