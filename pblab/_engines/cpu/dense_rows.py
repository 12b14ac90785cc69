"""All learners of a run on some rows of reals, wherever those come from."""

import math

from pblab._engines.base import ALIVE
from pblab._engines.batch import Weights
from pblab._engines.cpu.dense_step import begin_batch, call_on_vectors, learn_row, measure_field, transform, used_width
from pblab._engines.cpu.loops import (
    Learner,
    Settings,
    apart,
    array_at,
    begins_batch,
    inlined,
    keep_snapshot,
    offer_geometry,
    record,
)
from pblab._engines.cpu.matrices import catch_up_all
from pblab._engines.cpu.overlaps import order_parameters
from pblab._engines.cpu.rows import IN_PLACE, Rows, address_of, ask_for_part
from pblab._engines.cpu.vectors import prefer_wide_vectors


@inlined
def _parameters(
    settings: Settings, vector: Weights, teacher: Weights, mean_input: Weights
) -> tuple[float, float, float, float]:
    """Q, R, S and the length across the teacher. Without a teacher there are only Q and S."""
    if settings.is_drawn:
        found: tuple[float, float, float, float] = order_parameters(vector, teacher, settings.bias)
        return found
    Q, S, _, _ = order_parameters(vector, mean_input, 0.0)
    if settings.has_teacher:
        _, R, _, across = order_parameters(vector, teacher, 0.0)
        return Q, R, S, across
    return Q, math.nan, S, math.nan


@inlined
def _prepare(settings: Settings, unit: Learner, teacher: Weights, mean_input: Weights, row: int, example: int) -> None:
    """All that comes before a transform."""
    if settings.batch > 1 and begins_batch(settings, example):
        begin_batch(settings, unit, mean_input)
    if unit.reads_geometry and begins_batch(settings, example):
        student = array_at(unit.student, mean_input, used_width(settings, mean_input))
        offer_geometry(unit, *_parameters(settings, student, teacher, mean_input))
    if unit.measured_field:
        measure_field(settings, unit, mean_input, row)


@apart
def _learn_transformed(
    settings: Settings, learners: Learner, like: Weights, rows: Rows, first: int, begin: int, count: int
) -> None:
    """For all that have a transform. They keep in step, since they may share its memory."""
    prefer_wide_vectors()
    parts = 3 + len(learners)
    for k in range(count):
        ask_for_part(rows, count + k, 0, parts, settings.N)
        for unit in learners:
            if unit.transformed:
                _prepare(settings, unit, like, like, rows.starts[k], begin + k)
        ask_for_part(rows, count + k, 1, parts, settings.N)
        for unit in learners:
            if unit.transformed:
                transform(settings, unit, rows.starts[k], begin + k, like.size)
        for column, lead in enumerate(learners):
            ask_for_part(rows, count + k, 2 + column, parts, settings.N)
            if lead.transformed and lead.units and lead.failed_at == ALIVE:
                learn_row(settings, learners, column, like, rows, k, begin + k - first, begin + k, False)
        ask_for_part(rows, count + k, parts - 1, parts, settings.N)


@inlined
def learn_rows(
    settings: Settings,
    learners: Learner,
    teacher: Weights,
    mean_input: Weights,
    rows: Rows,
    first: int,
    begin: int,
    count: int,
) -> None:
    """From `count` rows, of which the first is example `begin`. The slice began at `first`."""
    transforms = False
    for column, lead in enumerate(learners):
        transforms |= lead.transformed != 0
        for k in range(0 if lead.transformed else count):
            ask_for_part(rows, count + k, column, len(learners), settings.N)
            if lead.units and lead.failed_at == ALIVE:
                for own in range(column, column + lead.units):
                    _prepare(settings, learners[own], teacher, mean_input, rows.starts[k], begin + k)
                goes_on = k + 1 < count and settings.batch == 1 and rows.origin != IN_PLACE and not lead.shared_input
                learn_row(settings, learners, column, mean_input, rows, k, begin + k - first, begin + k, goes_on)
    if transforms:
        _learn_transformed(settings, learners, mean_input, rows, first, begin, count)


@inlined
def record_all(
    settings: Settings, learners: Learner, teacher: Weights, mean_input: Weights, rows: Rows, stop: int
) -> None:
    """A measured vector is made in the room of the first row. A slice ends here, so no update may wait any longer."""
    for unit in learners:
        catch_up_all(unit, mean_input, settings.N)
        address = unit.student
        if unit.measured_weights:
            address = address_of(rows, 0)
            call_on_vectors(unit.measured_weights, settings, unit, unit.student, address, rows.width)
        measured = array_at(address, mean_input, rows.width)
        record(unit, stop, *_parameters(settings, measured, teacher, mean_input))
        keep_snapshot(settings, unit, stop, measured)
