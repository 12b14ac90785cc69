"""The `fused` engine on bits for any labels and hidden units. No input is unpacked, and an update gives the next field.

It has no sketch, since rules for real labels move on every example.
"""

import math
from typing import Any

from pblab._core.step import step_of
from pblab._core.support import GIVEN_STUDENTS, LABELS, SCALAR_RULES, Support
from pblab._core.validation import Floats, Integers
from pblab._engines.base import ALIVE
from pblab._engines.batch import Batch, Weights
from pblab._engines.cpu.dense import LIMIT
from pblab._engines.cpu.drawing import draw_and_label, labelling_for
from pblab._engines.cpu.loops import (
    Learner,
    Settings,
    apart,
    array_at,
    call,
    count_loss,
    doubles_at,
    eta_of,
    is_sound,
    keep_snapshot,
    modulate_units,
    offer_example,
    offer_geometry,
    record,
)
from pblab._engines.cpu.measuring import Space
from pblab._engines.cpu.native import Native
from pblab._engines.cpu.native_rule import native_target
from pblab._engines.cpu.overlaps import order_parameters
from pblab._engines.cpu.packed import (
    Page,
    add_input,
    input_on,
    masked_sum,
    offset_padding,
    padding_of,
    page_for,
)
from pblab._sources.stream import Stream


@apart
def _learn(
    settings: Settings,
    units: Learner,
    teacher: Weights,
    page: Page,
    padding: Weights,
    page_first: int,
    first: int,
    begin: int,
    end: int,
) -> None:
    """One learner's units, from the example `begin` on. The slice began at `first`."""
    lead = units[0]
    for unit in units:
        unit.next_u = masked_sum(array_at(unit.student, teacher, teacher.size), input_on(page, begin - page_first))
    for example in range(begin, end):
        if lead.failed_at != ALIVE:
            return
        index = example - page_first
        T = page.labels[index]
        for unit in units:
            unit.u = 2 * unit.next_u - unit.sum
            unit.J = math.sqrt(unit.Q)
        if lead.reads_geometry:
            offer_geometry(
                lead, *order_parameters(array_at(lead.student, teacher, teacher.size), teacher, settings.bias)
            )
        output = modulate_units(settings, units, 0, T, example)
        count_loss(settings, lead, output, T)

        eta = eta_of(lead, example - first)
        for unit in units:
            student = array_at(unit.student, teacher, teacher.size)
            if unit.F == 0:
                unit.next_u = masked_sum(student, input_on(page, index + 1))
            else:
                step = step_of(eta / settings.N, T, unit.F, unit.is_delta != 0)
                offset_padding(student, input_on(page, index), step, padding)
                unit.Q, unit.sum, unit.next_u = add_input(student, page, index, step)
            if not is_sound(settings, unit.Q):
                lead.failed_at = example + 1
            if lead.update_memory:
                offer_example(settings, unit, unit.J, unit.u, T, unit.F, output, eta, example)
        if lead.update_memory:
            call(lead.update_memory, (doubles_at(lead.values),))


def _loop(
    settings: Settings,
    stream: Stream,
    first: int,
    stops: Integers,
    runs: Integers,
    table: Any,
    teachers: Weights,
    target: int,
    first_values: Floats,
) -> None:
    page = page_for(settings.N)
    padding = padding_of(settings.N, teachers[0, 0])

    for place, run in enumerate(runs):
        teacher = teachers[place, 0]
        labelling = labelling_for(teachers[place], target, first_values, page)
        units = table[place].copy()  # or two threads would write to one cache line on every example
        for unit in units:
            unit.Q, unit.sum, _ = add_input(array_at(unit.student, teacher, teacher.size), page, 0, 0.0)
        example = page_first = page_end = first
        for stop in range(stops.size):
            while example < stops[stop]:
                if example == page_end:
                    page_first = example
                    page_end = draw_and_label(settings, stream, run, example, stops[-1], page, labelling)
                end = min(page_end, stops[stop])
                for column, lead in enumerate(units):
                    if lead.units:
                        own = units[column : column + lead.units]
                        _learn(settings, own, teacher, page, padding, page_first, first, example, end)
                example = end
            for unit in units:
                student = array_at(unit.student, teacher, teacher.size)
                record(unit, stop, *order_parameters(student, teacher, settings.bias))
                keep_snapshot(settings, unit, stop, student)
        for column, unit in enumerate(units):
            table[place, column].failed_at = unit.failed_at


class PackedUnits(Native):
    name = "fused"
    support = Support.of(
        *(*LABELS, *SCALAR_RULES, *GIVEN_STUDENTS),
        *("bias", "training_set", "teacher", "schedule", "dtype=float64", "dtype=float32"),
        limit=LIMIT,
    )

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        setup = batch.setup
        teachers, students = batch.weights(padded=True)
        assert teachers is not None
        self._teachers = teachers.reshape(len(students), setup.M, -1)
        self.place_students(students.reshape(len(students), setup.K, -1))
        self.use(_loop, self._teachers, shared=native_target(setup))
        self.arrays |= {"student": students[..., : setup.N], "teacher": teachers[..., : setup.N]}

    def space(self) -> Space:
        return Space.of(self.batch, self._teachers)
