"""What is recorded beyond an engine's own sums. It comes from snapshots of the measured vectors, on the CPU."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from pblab._core.normality import COUNTED_INPUTS
from pblab._core.record import SAMPLING
from pblab._core.validation import Floats, Integers
from pblab._engines.base import Records
from pblab._engines.batch import Batch, Weights
from pblab._engines.cpu.counting import Counted, errors_on_drawn, errors_on_rows
from pblab._engines.cpu.products import padded, products
from pblab._errors.judge import Judge
from pblab._errors.on_normal_fields import generalization_errors
from pblab._rule.setup import LearningSetup
from pblab._sources.law import Law

_AT_ONCE = 2**16  # weights that are tested for normality together, in the cache
_LARGEST_WEIGHT = 1e150  # beyond which a student has diverged, and its squares would overflow


class Space(NamedTuple):
    """Where the students live: among the inputs, or in a few coordinates.

    Attributes:
        teachers: At the last stop, as [runs, M, size or more]. None where there are none.
        labellers: Those of a finite set.
        law: Of the inputs there. None is for the batch's own.
    """

    size: int
    teachers: Weights | None
    labellers: Weights | None
    law: Law | None = None

    @classmethod
    def of(cls, batch: Batch, teachers: Weights | None, labellers: Weights | None = None) -> Self:
        if teachers is None or not teachers.size:
            return cls(batch.setup.N, None, None)
        shape = (len(teachers), batch.setup.M, -1)
        return cls(
            batch.setup.N, teachers.reshape(shape), (teachers if labellers is None else labellers).reshape(shape)
        )


class Snapshots(NamedTuple):
    """One learner's vectors [runs, stops, K, size or more], and its records, to which `measure` adds."""

    batch: Batch
    vectors: Weights
    records: Records


def needs_snapshots(setup: LearningSetup, has_weights: bool) -> bool:
    return not setup.is_plain or bool(setup.source.error_names) or (has_weights and setup.may_count)


def empty_records(setup: LearningSetup, runs: int) -> Records:
    """Those that have further axes, or that `measure` may add, at no stop."""
    units = (setup.K,) if setup.rule.units else ()
    teachers = (setup.M,) if setup.source.teachers else ()
    shapes = {"Q": units * 2, "R": units + teachers, "S": units} | dict.fromkeys(_error_names(setup), ())
    shapes |= {memory.record: units if memory.per_unit else () for memory in setup.rule.numbers}
    return {name: np.empty((runs, 0, *shape)) for name, shape in shapes.items()}


def measure(learners: Sequence[Snapshots], space: Space, stops: Integers, recorded: int | None) -> None:
    """For learners that see the same examples. Errors are costly, and NaN after the first `recorded` stops."""
    for batch, vectors, records in learners:
        records |= {name: np.full(vectors.shape[:2], np.nan) for name in _error_names(batch.setup)}
        if batch.setup.has_axes:
            records |= _order_parameters(batch, space, vectors)
    if recorded == 0:
        return
    first = np.s_[:, :recorded]
    students = [_students(learner, stops[:recorded]) for learner in learners]
    for learner, own, errors in zip(learners, students, _on_own_examples(learners, space, students), strict=True):
        setup = learner.batch.setup
        if space.law is None and setup.may_count:
            learner.records.update(_counted(learner.batch, space, own, stops))
            own = own._replace(wanted=own.wanted & (learner.records["non_normal"][first] == 0))
        if setup.source.entries and not setup.is_plain:
            errors["E_g"] = _on_normal_fields(learner.batch, space, own)
        for name, values in errors.items():
            learner.records[name][first] = values


def _error_names(setup: LearningSetup) -> tuple[str, ...]:
    return setup.source.error_names if setup.is_plain else (*setup.source.error_names, "E_g")


def _students(learner: Snapshots, stops: Integers) -> Counted:
    """At the first stops. A target that changes in time is taken as it was for the last example."""
    setup = learner.batch.setup
    vectors = learner.vectors[:, : stops.size]
    memory = {each.symbol: learner.records[each.record][:, : stops.size] for each in setup.rule.numbers}
    t = np.tile(np.maximum(stops - 1, 0) / setup.N, len(vectors))
    judge = Judge(setup, t, {symbol: rows.reshape(t.size, *rows.shape[2:]) for symbol, rows in memory.items()})
    squares = learner.records["Q"][:, : stops.size].reshape(len(vectors), stops.size, -1)
    return Counted(judge, vectors, np.abs(squares).max(2) < _LARGEST_WEIGHT**2)


def _on_own_examples(learners: Sequence[Snapshots], space: Space, students: Sequence[Counted]) -> list[Records]:
    """The source's errors. A set is drawn once for all learners, and one product serves all perceptrons on data."""
    batch = learners[0].batch
    source = batch.setup.source
    if not source.error_names:
        return [{} for _ in learners]
    if source.entries:
        assert space.labellers is not None
        return [{"E_t": E_t} for E_t in errors_on_drawn(batch, batch.stream, space.labellers, students, tie=0.0)]
    plain = [each.vectors[:, :, 0, : source.N] for each in students if each.judge.setup.is_plain]
    together = source.errors(np.stack(plain)) if plain else {}
    of_plain = ({name: rows[k] for name, rows in together.items()} for k in range(len(plain)))
    pairs = zip(learners, students, strict=True)
    return [next(of_plain) if each.batch.setup.is_plain else _on_data(each.batch, own) for each, own in pairs]


def _on_data(batch: Batch, students: Counted) -> Records:
    source = batch.setup.source
    assert source.matrix and source.test_matrix
    E_t, _ = errors_on_rows(batch, students, *source.matrix)
    E_g, sampling = errors_on_rows(batch, students, *source.test_matrix)
    return {
        name: rows for name, rows in (("E_t", E_t), ("E_g", E_g), (SAMPLING, sampling)) if name in source.error_names
    }


def _counted(batch: Batch, space: Space, students: Counted, stops: Integers) -> Records:
    """`non_normal`, and where that is not 0, E_g as it is `counted` on fresh inputs."""
    setup = batch.setup
    N = setup.N
    assert space.teachers is not None
    runs, recorded, K, _ = students.vectors.shape
    causes = np.zeros((runs, stops.size))
    counted = np.full(causes.shape, np.nan)
    size = max(_AT_ONCE // (N * K * recorded), 1)
    for rows in (slice(first, first + size) for first in range(0, runs, size)):
        vectors, teachers = students.vectors[rows, ..., :N], space.teachers[rows, :, :N]
        causes[rows, :recorded] = setup.source.non_normal(rows, vectors, teachers, stops[:recorded] / N, setup.is_plain)
    if causes.any():
        stream = batch.stream.for_counting(batch.seed, COUNTED_INPUTS)
        tie = 0.0 if setup.source.regression else 4 * math.sqrt(N) * float(np.finfo(batch.real).eps)
        wanted = students._replace(wanted=students.wanted & (causes[:, :recorded] > 0))
        (counted[:, :recorded],) = errors_on_drawn(batch, stream, space.teachers, [wanted], tie)
    return {"non_normal": causes, "counted": counted}


def _order_parameters(batch: Batch, space: Space, vectors: Weights) -> Records:
    """Q and R, with the axes that the setup has."""
    shapes = {name: (*vectors.shape[:2], *rows.shape[2:]) for name, rows in empty_records(batch.setup, 0).items()}
    if space.teachers is None:
        return {"Q": _overlaps(vectors[:, 0, :0], vectors, space.size).reshape(shapes["Q"])}
    M = batch.setup.M
    overlaps = _overlaps(space.teachers, vectors, space.size)
    return {"Q": overlaps[..., M:, M:].reshape(shapes["Q"]), "R": overlaps[..., M:, :M].reshape(shapes["R"])}


def _on_normal_fields(batch: Batch, space: Space, students: Counted) -> Floats:
    assert space.teachers is not None
    law = space.law or batch.law
    runs, stops, K, _ = students.vectors.shape
    errors = np.full((runs, stops), np.nan)
    if not students.wanted.any():
        return errors
    with np.errstate(all="ignore"):  # a run that has failed
        teachers, vectors = (each[..., : space.size] for each in (space.teachers, students.vectors))
        covariance = _overlaps(teachers * law.scales, vectors * law.scales, space.size)[students.wanted]
    every = padded(np.concatenate([teachers, vectors.reshape(runs, stops * K, -1)], 1), space.size)
    means = np.concatenate([products(every[run, None], law.centres[run, None]) for run in range(runs)])
    of_teachers, of_units = np.split(means, [batch.setup.M], 2)
    run, stop = np.nonzero(students.wanted)
    means = np.concatenate([of_teachers[run], of_units.reshape(runs, -1, stops, K)[run, :, stop]], 2)
    judge = students.judge.at(run * stops + stop)
    errors[students.wanted] = generalization_errors(judge, means, covariance, law.shares, batch.indices[run])
    return errors


def _overlaps(teachers: Weights, vectors: Weights, size: int) -> Floats:
    """Among a run's teachers and its units at each stop, in that order, as [runs, stops, M + K, M + K]."""
    runs, stops, K, _ = vectors.shape
    M = teachers.shape[1]
    B, J = padded(teachers, size), padded(vectors, size).reshape(runs * stops, K, -1)
    overlaps = np.empty((runs, stops, M + K, M + K))
    overlaps[..., :M, :M] = products(B, B)[:, None]
    overlaps[..., M:, :M] = products(B, J.reshape(runs, stops * K, -1)).reshape(runs, stops, K, M)
    overlaps[..., :M, M:] = overlaps[..., M:, :M].swapaxes(2, 3)
    overlaps[..., M:, M:] = products(J, J).reshape(runs, stops, K, K)
    return overlaps
