"""One learner's step on one row of reals, which is given by its address.

A learner's units are neighbours in a run's row of the table, from the place `first` on. In a mini-batch the fields
and F come from a copy of the student and its memory, the `seen` ones, while the steps are added to the originals.
"""

import math

from pblab._core.step import step_of
from pblab._engines.batch import Weights
from pblab._engines.cpu.loops import (
    SEEN,
    SHRINK,
    Learner,
    Settings,
    array_at,
    call,
    copy_numbers,
    count_loss,
    doubles_at,
    eta_of,
    inlined,
    is_sound,
    measured_output,
    modulate_units,
    offer_example,
    shrink_of,
)
from pblab._engines.cpu.overlaps import dot
from pblab._engines.cpu.rows import AHEAD, IN_PLACE, Rows, address_of
from pblab._engines.cpu.vectors import add_product, filled, lanes, load, prefetch, store, total


@inlined
def used_width(settings: Settings, like: Weights) -> int:
    """N, filled up to whole vectors. Here and below, `like` has the dtype and the width of the learner's vectors."""
    width: int = (settings.N + lanes(like) - 1) // lanes(like) * lanes(like)
    return width


@inlined
def call_on_vectors(method: int, settings: Settings, unit: Learner, weights: int, inputs: int, width: int) -> float:
    vectors = (doubles_at(weights), doubles_at(inputs), doubles_at(unit.vectors), doubles_at(unit.shared))
    result: float = call(method, (doubles_at(unit.values), *vectors, settings.N, width))
    return result


@inlined
def begin_batch(settings: Settings, unit: Learner, like: Weights) -> None:
    student = array_at(unit.student, like, like.size)
    seen = array_at(unit.seen_student, like, like.size)
    for i in range(like.size):
        seen[i] = student[i]
    copy_numbers(unit.values, unit.seen_values, unit.numbers)
    if unit.seen_measured:
        call_on_vectors(unit.measured_weights, settings, unit, unit.student, unit.seen_measured, like.size)


@inlined
def measure_field(settings: Settings, unit: Learner, like: Weights, row: int) -> None:
    """Before a transform has seen the row. For units that share an input, the first only prepares that."""
    if unit.seen_measured:
        width = used_width(settings, like)
        unit.field = dot(array_at(unit.seen_measured, like, width), array_at(row, like, width))
    elif unit.measured_input:
        call_on_vectors(unit.measured_input, settings, unit, unit.shared_input, row, like.size)
    elif unit.measured_field and not unit.shared_input:
        unit.field = call_on_vectors(unit.measured_field, settings, unit, unit.seen_student, row, like.size)


@inlined
def transform(settings: Settings, unit: Learner, row: int, example: int, width: int) -> None:
    """Gives it its `transformed` input. Of those that share one, the first calls the transform."""
    if unit.transform_input:
        doubles_at(unit.values)[SEEN] = example
        call_on_vectors(unit.transform_input, settings, unit, unit.transformed, row, width)
    else:
        copy_numbers(unit.leaders_values, unit.values, unit.shared_numbers)


@inlined
def _field_and_Q(student: Weights, row: int) -> tuple[float, float]:
    """The row must be filled up with finite numbers."""
    entries = array_at(row, student, student.size)
    fields = squares = filled(student, 0)
    for vector in range(student.size // lanes(student)):
        weights = load(student, vector * lanes(student))
        fields = add_product(fields, weights, load(entries, vector * lanes(student)))
        squares = add_product(squares, weights, weights)
    return total(fields), total(squares)


@inlined
def _field_and_Q_in_place(student: Weights, rows: Rows, k: int) -> tuple[float, float]:
    """For row k of a matrix. A quarter of each of the next four is fetched too: four streams come faster than one."""
    row = array_at(rows.starts[k], student, student.size)
    quarter = student.size // AHEAD
    fields = squares = filled(student, 0)
    for vector in range(student.size // lanes(row)):
        i = vector * lanes(row)
        for n in range(AHEAD):
            prefetch(array_at(rows.starts[k + AHEAD - n], student, 0), n * quarter + i // AHEAD)
        weights = load(student, i)
        fields = add_product(fields, weights, load(row, i))
        squares = add_product(squares, weights, weights)
    return total(fields), total(squares)


@inlined
def _two_fields_and_Q(student: Weights, row: int, other_row: int) -> tuple[float, float, float]:
    """`_field_and_Q`, with a second row's field from the same pass."""
    entries = array_at(row, student, student.size)
    other_entries = array_at(other_row, student, student.size)
    fields = other_fields = squares = filled(student, 0)
    for vector in range(student.size // lanes(student)):
        i = vector * lanes(student)
        weights = load(student, i)
        fields = add_product(fields, weights, load(entries, i))
        other_fields = add_product(other_fields, weights, load(other_entries, i))
        squares = add_product(squares, weights, weights)
    return total(fields), total(other_fields), total(squares)


@inlined
def _add_input(N: int, student: Weights, row: Weights, row_end: Weights, step: float, shrink: float) -> float:
    """Returns the new Q. The row's last vector comes from `row_end`, which is filled up with zeros."""
    steps = filled(row, step)
    shrinks = filled(row, shrink)
    squares = filled(row, 0)
    for vector in range(student.size // lanes(row)):
        i = vector * lanes(row)
        xi = load(row if i + lanes(row) <= N else row_end, i)
        new = add_product(shrinks * load(student, i), steps, xi)
        store(student, i, new)
        squares = add_product(squares, new, new)
    Q: float = total(squares)
    return Q


@inlined
def _add_input_and_look_ahead(
    student: Weights, row: Weights, next_row: Weights, step: float, shrink: float
) -> tuple[float, float]:
    """The next row's field and the new Q, to the bit as from two passes. Both rows are filled up with zeros."""
    steps = filled(row, step)
    shrinks = filled(row, shrink)
    fields = squares = filled(row, 0)
    for vector in range(student.size // lanes(row)):
        i = vector * lanes(row)
        new = add_product(shrinks * load(student, i), steps, load(row, i))
        store(student, i, new)
        fields = add_product(fields, new, load(next_row, i))
        squares = add_product(squares, new, new)
    return total(fields), total(squares)


@inlined
def _take_field(settings: Settings, unit: Learner, like: Weights, rows: Rows, k: int, row: int) -> None:
    student = array_at(unit.seen_student, like, used_width(settings, like))
    if unit.has_looked_ahead:
        unit.u = unit.next_u
        unit.has_looked_ahead = 0
    elif rows.origin == IN_PLACE:
        unit.u, unit.Q = _field_and_Q_in_place(student, rows, k)
    elif unit.shared_input:
        unit.u, unit.field, unit.Q = _two_fields_and_Q(student, row, unit.shared_input)
    else:
        unit.u, unit.Q = _field_and_Q(student, row)
    unit.J = math.sqrt(unit.Q)


@inlined
def learn_row(
    settings: Settings,
    learners: Learner,
    first: int,
    like: Weights,
    rows: Rows,
    k: int,
    place: int,
    example: int,
    goes_on: bool,
) -> None:
    """From row k, which has this place in the slice. If it `goes_on`, the next is in the room and comes at once."""
    lead = learners[first]
    row = lead.transformed or rows.starts[k]
    T = rows.labels[k]
    if lead.against_the_rest:
        T = 1.0 if lead.own_class == T else -1.0
    for column in range(first, first + lead.units):
        _take_field(settings, learners[column], like, rows, k, row)
    answer = measured_output(learners, first) if lead.measured_field else math.nan
    output = modulate_units(settings, learners, first, T, example)
    lead.answer = answer if lead.measured_field else output
    count_loss(settings, lead, lead.answer, T)

    eta = eta_of(lead, place)
    shrink = shrink_of(settings, lead, place, example)
    for column in range(first, first + lead.units):
        unit = learners[column]
        Q = unit.Q
        if unit.update_weights or unit.update_memory:
            offer_example(settings, unit, unit.J, unit.u, T, unit.F, output, eta, example)
        if unit.update_weights:
            doubles_at(unit.values)[SHRINK] = shrink
            Q = call_on_vectors(unit.update_weights, settings, unit, unit.student, row, like.size)
        elif unit.F != 0 or shrink != 1:
            student = array_at(unit.student, like, used_width(settings, like))
            row_end = array_at(lead.transformed or address_of(rows, k), like, like.size)
            step = step_of(eta / settings.N, T, unit.F, unit.is_delta != 0)
            if goes_on:
                next_row = array_at(rows.starts[k + 1], like, like.size)
                unit.next_u, Q = _add_input_and_look_ahead(student, row_end, next_row, step, shrink)
                unit.Q = Q
                unit.has_looked_ahead = 1
            else:
                Q = _add_input(settings.N, student, array_at(row, like, like.size), row_end, step, shrink)
        if not is_sound(settings, Q):
            lead.failed_at = (example // settings.batch + 1) * settings.batch
    if lead.update_memory:
        call(lead.update_memory, (doubles_at(lead.values),))
