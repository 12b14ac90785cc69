"""One learner's step on one row of reals. A row is given by its address."""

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
    doubles_at,
    inlined,
    is_sound,
    modulation,
    offer_example,
    update_memory,
)
from pblab._engines.cpu.vectors import add_product, filled, lanes, load, store, total


@inlined
def used_width(settings: Settings, like: Weights) -> int:
    """N, filled up to whole vectors. Here and below, `like` has the dtype and the width of the learner's vectors."""
    width: int = (settings.N + lanes(like) - 1) // lanes(like) * lanes(like)
    return width


@inlined
def call_on_vectors(method: int, settings: Settings, learner: Learner, weights: int, inputs: int, width: int) -> float:
    vectors = (doubles_at(weights), doubles_at(inputs), doubles_at(learner.vectors), doubles_at(learner.shared))
    result: float = call(method, (doubles_at(learner.values), *vectors, settings.N, width))
    return result


@inlined
def measured_field(settings: Settings, learner: Learner, row: int, width: int) -> float:
    """For a learner that has this function."""
    field: float = call_on_vectors(learner.measured_field, settings, learner, learner.student, row, width)
    return field


@inlined
def transform(settings: Settings, learners: Learner, row: int, example: int, width: int) -> None:
    """Gives each learner that has a transform its `transformed` input. Of those that share one, the first calls it."""
    for learner in learners:
        if learner.transform_input:
            doubles_at(learner.values)[SEEN] = example
            call_on_vectors(learner.transform_input, settings, learner, learner.transformed, row, width)
        elif learner.transformed:
            copy_numbers(learner.leaders_values, learner.values, learner.shared_numbers)


@inlined
def field_and_Q(student: Weights, row: int) -> tuple[float, float]:
    """The row must be filled up with finite numbers."""
    entries = array_at(row, student, student.size)
    fields = squares = filled(student, 0)
    for vector in range(student.size // lanes(student)):
        weights = load(student, vector * lanes(student))
        fields = add_product(fields, weights, load(entries, vector * lanes(student)))
        squares = add_product(squares, weights, weights)
    return total(fields), total(squares)


@inlined
def two_fields_and_Q(student: Weights, row: int, other_row: int) -> tuple[float, float, float]:
    """`field_and_Q`, with a second row's field from the same pass."""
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
    """Returns the new Q."""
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
def learn_row(
    settings: Settings,
    learner: Learner,
    like: Weights,
    row: int,
    row_end: int,
    u: float,
    Q: float,
    T: float,
    eta: float,
    example: int,
) -> None:
    """The row's last vector comes from `row_end`, which is filled up with zeros."""
    F = modulation(settings, learner, math.sqrt(Q), u, T, example)
    shrink = 1 - eta * learner.decay
    if learner.update_weights:
        offer_example(settings, learner, T, F, eta, example)
        doubles_at(learner.values)[SHRINK] = shrink
        Q = call_on_vectors(learner.update_weights, settings, learner, learner.student, row, like.size)
    elif F != 0 or learner.decay:
        student = array_at(learner.student, like, used_width(settings, like))
        rows = (array_at(row, like, like.size), array_at(row_end, like, like.size))
        Q = _add_input(settings.N, student, *rows, step_of(eta / settings.N, T, F), shrink)
    update_memory(settings, learner, T, F, eta, example)
    if not is_sound(settings, Q):
        learner.failed_at = example + 1
