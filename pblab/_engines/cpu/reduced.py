"""The `reduced` engine: the student in three coordinates, at a cost that does not depend on N.

In the frame of `bias_direction`, J = RB + dD + pC. An input enters only through its components there, which for
large N are normal with means (λ₂, c|A|, 0) and variance σ², and through its squared length N. For entries ±1 this
is right up to O(N^−½). The coordinates are float64 whatever the rule's dtype, since a step is of order 1/N.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pblab._core.problem import bias_direction, bias_length, start_in_frame
from pblab._core.validation import Floats, Integers
from pblab._engines.base import ALIVE
from pblab._engines.batch import Batch
from pblab._engines.cpu.loops import Settings, is_sound, modulation, offer_geometry
from pblab._engines.cpu.native import Native
from pblab._engines.cpu.normal import normal, quantile_table
from pblab._sources.stream import Stream, flipped, words


def _loop(
    settings: Settings,
    stream: Stream,
    first: int,
    stops: Integers,
    etas: Floats,
    runs: Integers,
    all_values: Floats,
    failed_at: Integers,
    records: Floats,
    means: Floats,
    coordinates: Floats,
    table: Floats,
) -> None:
    N, sigma = settings.N, math.sqrt((1 - settings.bias) * (1 + settings.bias))
    for row in range(runs.size):
        values, run, example = all_values[row].copy(), runs[row], first
        lambda2, mean_along_D = means[row, 0], means[row, 1]
        R, d, p = coordinates[row, 0], coordinates[row, 1], coordinates[row, 2]
        Q = R * R + d * d + p * p
        for stop in range(stops.size):
            while example < stops[stop] and failed_at[row] == ALIVE:
                w0, w1, w2, w3 = words(stream.fields_key, run, example, 0, 0)
                y = lambda2 + sigma * normal(table, w0 << 10 | w3 & 1023)
                along_D = mean_along_D + sigma * normal(table, w1 << 10 | w3 >> 10 & 1023)
                along_C = sigma * normal(table, w2 << 10 | w3 >> 20 & 1023)
                T = math.copysign(1.0, y)
                if stream.flip_below and flipped(stream, run, example):
                    T = -T
                if settings.reads_geometry:
                    offer_geometry(settings, values, Q, R, lambda2 * R + mean_along_D * d, math.sqrt(d * d + p * p))
                F = modulation(settings, values, math.sqrt(Q), R * y + d * along_D + p * along_C, T, example)
                if F != 0:
                    step = etas[example - first] / N * T * F
                    elsewhere = max(N - y * y - along_D * along_D - along_C * along_C, 0.0)
                    R, d = R + step * y, d + step * along_D
                    p = math.sqrt((p + step * along_C) ** 2 + step * step * elsewhere)
                    Q = R * R + d * d + p * p
                    if not is_sound(settings, Q):
                        failed_at[row] = example + 1
                example += 1
            record = records[row, stop]
            record[0], record[1], record[2], record[3] = Q, R, lambda2 * R + mean_along_D * d, math.sqrt(d * d + p * p)
        coordinates[row, 0], coordinates[row, 1], coordinates[row, 2] = R, d, p


class Reduced(Native):
    name = "reduced"

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        problem, start, overlaps = batch.setup.problem, batch.setup.start, batch.lambda2().tolist()
        means = np.array([(value, bias_direction(problem, value)[1] * bias_length(problem)) for value in overlaps])
        self._coordinates = np.array([start_in_frame(problem, start, value) for value in overlaps])
        self.use(_loop, means, self._coordinates, shared=(quantile_table(),))

    def state(self) -> dict[str, NDArray[Any]]:
        return {"coordinates": self._coordinates, "failed_at": self.failed_at}
