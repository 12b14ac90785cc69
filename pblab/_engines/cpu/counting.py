"""Counting mistakes on drawn inputs: on a finite training set, and on fresh ones where the formula of E_g fails."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pblab._core.normality import COUNTED_INPUTS
from pblab._core.step import is_mistake
from pblab._core.validation import Floats, Integers
from pblab._engines.base import Records
from pblab._engines.batch import Batch, Weights, aligned
from pblab._engines.cpu.cache import compiled
from pblab._engines.cpu.dense_inputs import address_of, draw_rows, rows_for
from pblab._engines.cpu.loops import Settings, array_at, settings_of
from pblab._engines.cpu.overlaps import dot
from pblab._engines.cpu.vectors import MAX_LANES
from pblab._sources.stream import Stream

_AT_ONCE = 2**16  # weights that are tested for normality together, in the cache
_SHARE_WORK = 10**8  # weights × inputs that a thread takes at once, a fraction of a second


def training_errors(batch: Batch, teachers: Weights, vectors: Weights) -> Floats:
    """Of vectors [runs, …, width] on a finite set, whose examples are drawn again."""
    flat = vectors.reshape(len(vectors), -1, vectors.shape[-1])
    errors = _errors(batch, batch.stream, teachers, flat, np.ones(flat.shape[:2], bool), tie=0.0)
    return errors.reshape(vectors.shape[:-1])


def counted_records(batch: Batch, teachers: Weights, vectors: Weights, stops: Integers) -> Records:
    """For the measured vectors [runs, first stops, N or more]: `non_normal`, and where that is not 0, `counted`."""
    source = batch.setup.source
    N = source.N
    runs, recorded, _ = vectors.shape
    t = stops[:recorded] / N
    causes = np.zeros((runs, stops.size))
    counted = np.full(causes.shape, np.nan)
    size = max(_AT_ONCE // (N * recorded), 1)
    for first in range(0, runs, size):
        rows = slice(first, first + size)
        causes[rows, :recorded] = source.non_normal(rows, vectors[rows, :, :N], teachers[rows, :N], t)
    if causes.any():
        stream = batch.stream.for_counting(batch.seed, COUNTED_INPUTS)
        tie = 4 * math.sqrt(N) * float(np.finfo(batch.real).eps)
        counted[:, :recorded] = _errors(batch, stream, teachers, vectors, causes[:, :recorded] > 0, tie)
    return {"non_normal": causes, "counted": counted}


def _errors(
    batch: Batch, stream: Stream, teachers: Weights, vectors: Weights, wanted: NDArray[np.bool_], tie: float
) -> Floats:
    """On the stream's whole set, and NaN where not `wanted`. A field within `tie` lengths of 0 answers +1."""
    settings = settings_of(batch)
    indices = batch.indices
    errors = np.full(wanted.shape, np.nan)

    def arguments(rows: slice) -> tuple[Any, ...]:
        own_teachers, own_vectors = (_padded(each[rows], settings.N) for each in (teachers, vectors))
        return settings, stream, indices[rows], own_teachers, own_vectors, wanted[rows], tie, errors[rows]

    loop = compiled(_count, arguments(slice(1)))
    most = _SHARE_WORK // (stream.size * max(settings.N, MAX_LANES) * wanted.shape[1])
    size = max(min(most, len(indices) // (batch.threads or 1)), 1)
    shares = (slice(first, first + size) for first in range(0, len(indices), size))
    batch.each(lambda rows: loop(*arguments(rows)), (rows for rows in shares if wanted[rows].any()))
    return errors


def _padded(vectors: Weights, N: int) -> Weights:
    padded = aligned((*vectors.shape[:-1], math.ceil(N / MAX_LANES) * MAX_LANES), vectors.dtype.type)
    padded[..., :N] = vectors[..., :N]
    return padded


def _count(
    settings: Settings,
    stream: Stream,
    runs: Integers,
    teachers: Weights,
    vectors: Weights,
    wanted: NDArray[np.bool_],
    tie: float,
    errors: Floats,
) -> None:
    rows = rows_for(settings.N, teachers[0], 64)
    least = np.empty(vectors.shape[1])
    for place in range(runs.size):
        for which in range(least.size):
            least[which] = -tie * math.sqrt(dot(vectors[place, which], vectors[place, which]))
        mistakes = np.zeros(least.size, np.int64)
        for first in range(0, stream.size, rows.labels.size):
            count = min(rows.labels.size, stream.size - first)
            for k in range(count):
                rows.page.chosen[k] = first + k
            draw_rows(settings, stream, runs[place], count, teachers[place], rows)
            for which in range(least.size):
                vector = vectors[place, which]
                for k in range(count if wanted[place, which] else 0):
                    field = dot(vector, array_at(address_of(rows, k), teachers, rows.width))
                    mistakes[which] += is_mistake(field - least[which], rows.labels[k])
        for which in range(least.size):
            if wanted[place, which]:
                errors[place, which] = mistakes[which] / stream.size
