"""The dense loop on the teacher model: for all that the loop on bits does not take."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pblab._core.support import MODEL, Support
from pblab._core.validation import Floats, Integers
from pblab._engines.batch import Batch, Weights, addresses
from pblab._engines.cpu.dense import LEARNING, LIMIT, Dense
from pblab._engines.cpu.dense_rows import learn_rows, record_all
from pblab._engines.cpu.drawing import (
    Drawing,
    Normals,
    draw_and_label,
    draw_normals,
    draw_rows,
    drawing_of,
    drawing_room,
    label_rows,
    labelling_for,
    made_for,
    unpack,
)
from pblab._engines.cpu.loops import Settings, apart, array_at
from pblab._engines.cpu.native_rule import native_target
from pblab._engines.cpu.packed import choose, input_on
from pblab._engines.cpu.rows import DRAWN, IN_TURN, address_of, rows_for
from pblab._engines.cpu.sketch import Labeller, fill_page, first_sketch, room_for
from pblab._engines.cpu.vectors import accumulate, prefer_wide_vectors
from pblab._rule.setup import LearningSetup
from pblab._sources.drift import drift_step
from pblab._sources.stream import Stream

_MOST_MADE = 2**24  # numbers that a function makes for one run's slice


@apart
def _drift(settings: Settings, lambda2: float, teacher: Weights, normals: Normals) -> None:
    prefer_wide_vectors()
    B = BB = g = gg = gB = 0.0
    for i in range(settings.N):
        weight = np.float64(teacher[i])
        random = np.float64(normals.numbers[i])
        B = accumulate(B, weight)
        BB = accumulate(BB, weight * weight)
        g = accumulate(g, random)
        gg = accumulate(gg, random * random)
        gB = accumulate(gB, random * weight)
    x, y, z = drift_step(settings.drift, lambda2, B, BB, g, gg, gB)
    for i in range(settings.N):
        teacher[i] = x * teacher[i] + y * normals.numbers[i] + z


def _loop(
    settings: Settings,
    stream: Stream,
    first: int,
    stops: Integers,
    runs: Integers,
    table: Any,
    teachers: Weights,
    labellers: Weights,
    lambda2: Floats,
    centres: Integers,
    mean_input: Weights,
    target: int,
    first_values: Floats,
    drawing: Drawing,
) -> None:
    prefer_wide_vectors()
    drifts = settings.drift.sine != 0
    is_perceptron = teachers.shape[1] == 1 and not (target or settings.regression)
    # Inputs ±1 of fixed teachers are drawn and labelled a page at a time, as in the loops on bits.
    paged = not (settings.gaussian or drifts)
    one_at_a_time = drifts or (table.shape[1] == 1 and (is_perceptron or settings.gaussian))
    rows = rows_for(mean_input, 1 if one_at_a_time else IN_TURN, DRAWN)
    room = drawing_room(settings.N, rows.width)
    for_sketch = room_for(1, rows.width)[0]

    for place in range(runs.size):
        teacher = teachers[place, 0]
        run = runs[place]
        sketch = first_sketch(for_sketch, teacher if paged and is_perceptron else teacher[:0])
        labeller = Labeller(teacher, teacher.astype(np.float64).sum(), sketch, settings.tie)
        labelling = labelling_for(labellers[place], target, first_values, room.page)
        example = page_first = page_end = first
        for stop in range(stops.size):
            while example < stops[stop]:
                count = min(rows.labels.size, stops[stop] - example)
                if paged:
                    if example == page_end:
                        page_first = example
                        if is_perceptron:
                            page_end = fill_page(stream, run, example, stops[-1], room.page, labeller)
                        else:
                            page_end = draw_and_label(settings, stream, run, example, stops[-1], room.page, labelling)
                    count = min(count, page_end - example)
                    for k in range(count):
                        unpack(
                            input_on(room.page, example - page_first + k),
                            settings.N,
                            array_at(address_of(rows, k), rows.entries, rows.width),
                        )
                        rows.labels[k] = room.page.labels[example - page_first + k]
                else:
                    choose(stream, run, example, count, room.page)
                    draw_rows(settings, stream, drawing, run, centres[place], example - first, count, room, rows)
                    label_rows(settings, stream, run, example, count, room, labelling, rows)
                learn_rows(settings, table[place], teacher, mean_input, rows, first, example, count)
                for m in range(teachers.shape[1] if drifts else 0):
                    draw_normals(stream.drift_key, run, example, m, settings.N, room.normals)
                    _drift(settings, lambda2[place, m], teachers[place, m], room.normals)
                example += count
            record_all(settings, table[place], teacher, mean_input, rows, stop)


class DenseOnModel(Dense):
    support = Support.of(*LEARNING, *MODEL, limit=LIMIT)

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        source = batch.setup.source
        if source.drift and source.size:
            self.labellers = self.teachers.copy()
            self.arrays["first_teacher"] = self.labellers[..., : source.N].reshape(self.arrays["teacher"].shape)
        lambda2 = batch.lambda2().reshape(len(batch.runs), -1)
        shared = (self.mean_input, *native_target(batch.setup), drawing_of(batch))
        self.use(_loop, self.teachers, self.labellers, lambda2, addresses(batch.law.centres), shared=shared)

    @classmethod
    def longest_slice(cls, setup: LearningSetup) -> int:
        longest = super().longest_slice(setup)
        return min(max(_MOST_MADE // setup.N, 1), longest) if setup.source.input_function else longest

    def learn_share(self, first: int, stops: Integers, table: NDArray[Any], share: slice) -> None:
        batch = self.batch
        if not batch.setup.source.input_function:
            super().learn_share(first, stops, table, share)
            return
        for place in range(len(table))[share]:
            made = made_for(batch, self.stream, batch.runs[place], first, int(stops[-1]) - first)
            *arguments, _ = self.arguments(first, stops, table, slice(place, place + 1))
            self.loop(*arguments, drawing_of(batch, made))
