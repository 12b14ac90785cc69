"""The `reduced` engine: the student in three coordinates, at a cost that does not depend on N.

In the frame of `bias_direction`, J = RB + dD + pC. An input enters only through its components there, which for
large N are normal with means (λ₂, c|A|, 0) and variance σ², and through its squared length N. For entries ±1 this
is right up to O(N^−½). The coordinates are float64 whatever the rule's dtype, since a step is of order 1/N.
"""

import math
from typing import Any

import numpy as np

from pblab._core.problem import bias_direction, bias_length, start_in_frame
from pblab._core.validation import Floats, Integers
from pblab._engines.base import ALIVE, Unavailable
from pblab._engines.batch import Batch
from pblab._engines.cpu.loops import (
    Learner,
    Settings,
    apart,
    doubles_at,
    eta_of,
    inlined,
    is_sound,
    modulation,
    offer_geometry,
    record,
    update_memory,
)
from pblab._engines.cpu.native import Native
from pblab._engines.cpu.normal import normal, quantile_table
from pblab._engines.cpu.vectors import filled, lane_numbers, lanes, store
from pblab._rule.setup import LearningSetup
from pblab._sources.stream import Stream, words

_PAGE = 64  # examples that are drawn at once
_Y, _ALONG_D, _ALONG_C, _TURN, _LABEL = range(0, 5 * _PAGE, _PAGE)  # where a page has each


@apart
def _draw(
    settings: Settings,
    stream: Stream,
    run: int,
    first: int,
    count: int,
    mean: Floats,
    table: Floats,
    bits: Integers,
    page: Floats,
) -> None:
    for k in range(0, count, lanes(bits)):
        zero, examples = filled(bits, 0), lane_numbers(bits) + (first + k)
        w0, w1, w2, w3 = words(stream.fields_key, zero + run, examples, zero, 0)
        store(bits, _Y + k, w0 << 10 | w3 & 1023)
        store(bits, _ALONG_D + k, w1 << 10 | w3 >> 10 & 1023)
        store(bits, _ALONG_C + k, w2 << 10 | w3 >> 20 & 1023)
        if stream.flip_below:
            store(bits, _LABEL + k, words(stream.noise_key, zero + run, examples, zero, 0)[0])
        if settings.drift.sine:
            w0, w1, w2, w3 = words(stream.drift_key, zero + run, examples, zero, 0)
            store(bits, _TURN + k, w0 << 10 | w3 & 1023)
    for k in range(count):
        page[_Y + k] = y = mean[0] + settings.sigma * normal(table, bits[_Y + k])
        page[_LABEL + k] = math.copysign(1.0, y) * (1 - 2 * (bits[_LABEL + k] < stream.flip_below))
        page[_ALONG_D + k] = mean[1] + settings.sigma * normal(table, bits[_ALONG_D + k])
        page[_ALONG_C + k] = settings.sigma * normal(table, bits[_ALONG_C + k])
    for k in range(count if settings.drift.sine else 0):
        page[_TURN + k] = min(max(normal(table, bits[_TURN + k]) / math.sqrt(settings.N - 2), -1.0), 1.0)


@inlined
def _drifted(settings: Settings, lambda2: float, R: float, d: float, p: float, x: float) -> tuple[float, float, float]:
    """The same student in the frame of the next teacher. x is the cosine between C and where the teacher turns."""
    drift, b = settings.drift, lambda2 * settings.drift.per_lambda2
    c = math.sqrt(max(1 - b * b, 0.0))
    along_A, beside_A = b * R + c * d, c * R - b * d
    turned = drift.cosine * beside_A + drift.sine * p * x
    p = math.sqrt((drift.cosine * p * x - drift.sine * beside_A) ** 2 + p * p * (1 - x * x))
    return b * along_A + c * turned, c * along_A - b * turned, p


@apart
def _learn(
    settings: Settings, learner: Learner, mean: Floats, page: Floats, first: int, begin: int, count: int
) -> None:
    N, coordinates = settings.N, doubles_at(learner.student)
    R, d, p = coordinates[0], coordinates[1], coordinates[2]
    Q = R * R + d * d + p * p
    J, always = math.sqrt(Q), learner.decay != 0 or settings.drift.sine != 0
    for k in range(count):
        y, along_D, along_C, T = page[_Y + k], page[_ALONG_D + k], page[_ALONG_C + k], page[_LABEL + k]
        if learner.reads_geometry:
            offer_geometry(learner, Q, R, mean[0] * R + mean[1] * d, math.sqrt(d * d + p * p))
        F = modulation(settings, learner, J, R * y + d * along_D + p * along_C, T, begin + k)
        eta = eta_of(learner, begin + k - first)
        update_memory(settings, learner, T, F, eta, begin + k)
        if F != 0 or always:
            step, shrink = eta / N * T * F, 1 - eta * learner.decay
            elsewhere = max(N - y * y - along_D * along_D - along_C * along_C, 0.0)
            R, d = shrink * R + step * y, shrink * d + step * along_D
            p = math.sqrt((shrink * p + step * along_C) ** 2 + step * step * elsewhere)
            if settings.drift.sine:
                R, d, p = _drifted(settings, mean[0], R, d, p, page[_TURN + k])
            Q = R * R + d * d + p * p
            J = math.sqrt(Q)
            if not is_sound(settings, Q):
                learner.failed_at = begin + k + 1
                break
    coordinates[0], coordinates[1], coordinates[2] = R, d, p


def _loop(
    settings: Settings,
    stream: Stream,
    first: int,
    stops: Integers,
    runs: Integers,
    table: Any,
    means: Floats,
    quantiles: Floats,
) -> None:
    bits, page = np.zeros(5 * _PAGE, np.int64), np.zeros(5 * _PAGE)
    for row in range(runs.size):
        mean, example, learners = means[row], first, table[row]
        for stop in range(stops.size):
            while example < stops[stop]:
                count = min(_PAGE, stops[stop] - example)
                _draw(settings, stream, runs[row], example, count, mean, quantiles, bits, page)
                for learner in learners:
                    if learner.failed_at == ALIVE:
                        _learn(settings, learner, mean, page, first, example, count)
                example += count
            for learner in learners:
                coordinates = doubles_at(learner.student)
                R, d, p = coordinates[0], coordinates[1], coordinates[2]
                record(learner, stop, R * R + d * d + p * p, R, mean[0] * R + mean[1] * d, math.sqrt(d * d + p * p))


class Reduced(Native):
    name = "reduced"

    @staticmethod
    def check(setup: LearningSetup) -> None:
        """Raises Unavailable for what needs real weights or inputs."""
        if setup.is_finite:
            raise Unavailable("it draws a fresh input for each step, so it cannot take data or a training set")
        if setup.student is not None or setup.teacher is not None:
            raise Unavailable("it has no weights, so it cannot take a given student or teacher")
        for method in (method for method in setup.rule.methods if method.endswith("weights")):
            raise Unavailable(f"it has no weights, and {setup.rule.description['rule']} defines {method}")

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        problem, start, overlaps = batch.setup.synthetic, batch.setup.start, batch.lambda2().tolist()
        means = np.array([(value, bias_direction(problem, value)[1] * bias_length(problem)) for value in overlaps])
        self.arrays["coordinates"] = np.array([start_in_frame(problem, start, value) for value in overlaps])
        self.use(_loop, self.arrays["coordinates"], means, shared=(quantile_table(),))
