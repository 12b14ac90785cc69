"""Counting errors on examples: on drawn ones, which are drawn again, and on the rows of data."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pblab._core.step import label_of, loss_of
from pblab._core.validation import Floats, Integers
from pblab._engines.batch import Batch, Weights, addresses
from pblab._engines.cpu.cache import compiled
from pblab._engines.cpu.drawing import Drawing, draw_rows, drawing_of, drawing_room, made_for
from pblab._engines.cpu.loops import Settings, array_at, settings_of
from pblab._engines.cpu.overlaps import dot
from pblab._engines.cpu.products import padded, products
from pblab._engines.cpu.rows import DRAWN, address_of, rows_for
from pblab._errors.judge import Judge
from pblab._sources.normals import label_noise
from pblab._sources.stream import GIVEN, Stream

_EXAMPLES = 1024  # whose losses are summed at once. The number is fixed, so that the rounding is
_MOST_MADE = 2**22  # numbers that a function makes at once
_MOST_FIELDS = 2**19  # of one share
_SHARE_WORK = 10**8  # weights × inputs that a thread takes at once, a fraction of a second
_CACHED_WEIGHTS = 2**15


class Counted(NamedTuple):
    """One learner's students. The judge has a case for each run and stop, in that order."""

    judge: Judge
    vectors: Weights  # as [runs, stops, K, N or more]
    wanted: NDArray[np.bool_]  # as [runs, stops]


def errors_on_drawn(
    batch: Batch, stream: Stream, teachers: Weights, learners: Sequence[Counted], tie: float
) -> list[Floats]:
    """On the stream's whole set, and NaN where not wanted. A field within `tie` lengths of 0 counts as positive."""
    setup = batch.setup
    runs = len(teachers)
    own = (each.vectors.reshape(runs, -1, each.vectors.shape[3]) for each in learners)
    vectors = padded(np.concatenate([each[..., : setup.N] for each in (teachers, *own)], 1), setup.N, batch.real)
    masks = (np.repeat(each.wanted, each.vectors.shape[2], 1) for each in learners)
    wanted = np.concatenate([np.ones((runs, setup.M), bool), *masks], 1)
    ends = np.cumsum([setup.M, *(math.prod(each.vectors.shape[1:3]) for each in learners)])
    sums = [np.where(each.wanted, 0.0, np.nan) for each in learners]
    size = min(_EXAMPLES, max(_MOST_MADE // setup.N, 1))

    def count(rows: slice) -> None:
        indices = batch.indices[rows]
        with np.errstate(all="ignore"):  # a run that has failed
            least = tie * np.linalg.norm(vectors[rows, setup.M :], axis=2, keepdims=True) if tie else 0.0
            for first in range(0, stream.size, size):
                examples = np.arange(first, min(first + size, stream.size))
                fields, clusters = _fields_on(batch, stream, rows, examples, vectors[rows], wanted[rows])
                fields[:, setup.M :] += least
                y, *of_learners = np.split(fields, ends[:-1], 1)
                y = np.where(np.abs(y) > batch.tie, y, 0).swapaxes(1, 2)
                noise = label_noise(stream, indices[:, None], examples) + np.zeros(clusters.shape)
                for learner, u, total in zip(learners, of_learners, sums, strict=True):
                    total[rows][learner.wanted[rows]] += _losses(learner, rows, y, clusters, noise, u)

    most = min(_SHARE_WORK // (stream.size * vectors[0].size), _MOST_FIELDS // (min(size, stream.size) * ends[-1]))
    share = 1 if setup.source.input_function else max(min(most, runs // (batch.threads or 1)), 1)
    shares = (slice(first, first + share) for first in range(0, runs, share))
    batch.each(count, (rows for rows in shares if wanted[rows, setup.M :].any()))
    return [total / stream.size for total in sums]


def _losses(learner: Counted, rows: slice, y: Floats, clusters: Integers, noise: Floats, fields: Floats) -> Floats:
    """Their sum for each wanted student of these runs."""
    _, stops, K, _ = learner.vectors.shape
    run, stop = np.nonzero(learner.wanted[rows])
    judge = learner.judge.at((rows.start + run) * stops + stop)
    setup = judge.setup
    regression = setup.source.regression
    if setup.target and "t" in setup.target.inputs:
        labels = label_of(judge.targets(y[run], clusters[run]), noise[run], regression)
    else:
        labels = label_of(learner.judge.at(slice(len(y))).targets(y, clusters), noise, regression)[run]
    u = fields.reshape(len(y), stops, K, -1)[run, stop].swapaxes(1, 2)
    return np.asarray(loss_of(judge.outputs(u), labels, regression).sum(1))


def _fields_on(
    batch: Batch, stream: Stream, rows: slice, examples: Integers, vectors: Weights, wanted: NDArray[np.bool_]
) -> tuple[Floats, Integers]:
    """As [runs, vectors, examples], and each example's cluster."""
    indices = batch.indices[rows]
    first = int(examples[0])
    made = None
    if batch.setup.source.input_function:
        made = made_for(batch, stream._replace(order=GIVEN), int(indices[0]), first, examples.size)
    fields = np.zeros((*wanted.shape, examples.size))
    clusters = np.zeros((len(wanted), examples.size), np.int64)
    given = (settings_of(batch), stream, drawing_of(batch, made), indices, addresses(batch.law.centres)[rows])
    arguments = (*given, first, vectors, wanted, fields, clusters)
    compiled(_fill_fields, arguments)(*arguments)
    return fields, clusters


def _fill_fields(
    settings: Settings,
    stream: Stream,
    drawing: Drawing,
    runs: Integers,
    centres: Integers,
    first: int,
    vectors: Weights,
    wanted: NDArray[np.bool_],
    fields: Floats,
    clusters: Integers,
) -> None:
    room = drawing_room(settings.N, vectors.shape[2])
    rows = rows_for(vectors[0, 0], min(room.page.examples, 64), DRAWN)
    for place in range(runs.size):
        for done in range(0, clusters.shape[1], rows.labels.size):
            count = min(rows.labels.size, clusters.shape[1] - done)
            for k in range(count):
                room.page.chosen[k] = first + done + k
            draw_rows(settings, stream, drawing, runs[place], centres[place], done, count, room, rows)
            for k in range(count):
                clusters[place, done + k] = room.clusters[k]
            for which in range(vectors.shape[1]):
                for k in range(count if wanted[place, which] else 0):
                    fields[place, which, done + k] = dot(
                        vectors[place, which], array_at(address_of(rows, k), rows.entries, rows.width)
                    )


def errors_on_rows(batch: Batch, learner: Counted, inputs: Floats, labels: Floats) -> tuple[Floats, Floats]:
    """The mean loss of each wanted student, and that mean's sampling error."""
    setup = batch.setup
    cases = np.flatnonzero(learner.wanted)
    vectors = padded(learner.vectors[learner.wanted], setup.N)
    sums = np.full((2, learner.wanted.size), np.nan)
    sums[:, cases] = 0

    def count(part: slice) -> None:
        judge = learner.judge.at(cases[part])
        for first in range(0, labels.size, _EXAMPLES):
            rows = slice(first, first + _EXAMPLES)
            fields = products(vectors[part].reshape(1, -1, vectors.shape[2]), inputs[None, rows])[0]
            u = np.ascontiguousarray(fields.reshape(len(fields), -1, setup.K).swapaxes(0, 1))
            with np.errstate(all="ignore"):
                losses = loss_of(judge.outputs(u), labels[rows], setup.source.regression)
                sums[:, cases[part]] += losses.sum(1), (losses * losses).sum(1)

    size = max(_CACHED_WEIGHTS // (setup.K * vectors.shape[2]), 1)
    batch.each(count, (slice(first, first + size) for first in range(0, cases.size if labels.size else 0, size)))
    with np.errstate(all="ignore"):
        mean, square = sums.reshape(2, *learner.wanted.shape) / labels.size
        return mean, np.sqrt(np.maximum(square - mean**2, 0) / labels.size)
