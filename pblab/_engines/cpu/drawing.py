"""The teacher model's inputs as rows of reals, with their labels. For the dense loop, and for counting errors."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from pblab._core.step import label_of
from pblab._core.validation import Floats, Integers
from pblab._engines.batch import MAX_LANES, Batch, Weights, padded_width
from pblab._engines.cpu.cache import compiled
from pblab._engines.cpu.loops import CLUSTER, TIME, Settings, Y, apart, array_at, call, doubles_at, inlined
from pblab._engines.cpu.overlaps import dot
from pblab._engines.cpu.packed import Bits, Page, add_input, choose, draw, input_on, masked_sums, page_for
from pblab._engines.cpu.rows import Rows, address_of
from pblab._engines.cpu.vectors import add_where, filled, lane_numbers, lanes, prefer_wide_vectors, store
from pblab._sources.law import made_inputs
from pblab._sources.normals import label_noise, normal_pair
from pblab._sources.stream import Stream, cluster_of, example_at, words


class Drawing(NamedTuple):
    """What a kernel needs of a `Law`, beside the address of each run's centres."""

    scales: Floats
    limits: Integers
    made: Floats  # f(z) for each example of this call, where a function makes the inputs


class Normals(NamedTuple):
    """Room for a vector of normal numbers."""

    radial: Integers  # their words, two to an integer
    angular: Integers
    halves: NDArray[np.uint32]  # stands for the dtype of one word
    numbers: NDArray[np.float32]


class Room(NamedTuple):
    page: Page
    normals: Normals
    clusters: Integers  # of each row


class Labelling(NamedTuple):
    """One run's teachers and target, with room for a page of their fields."""

    teachers: Weights
    sums: Floats  # of each one's weights
    target: int
    values: Floats
    fields: Floats  # [teachers, examples]
    clusters: Integers


def drawing_of(batch: Batch, made: Floats | None = None) -> Drawing:
    return Drawing(batch.law.scales, batch.law.limits, np.zeros((0, 0)) if made is None else made)


def made_for(batch: Batch, stream: Stream, run: int, first: int, count: int) -> Floats:
    """f(z) for some steps of one run."""
    function = batch.setup.source.input_function
    assert function
    normals_at = functools.partial(_normals_at, stream, run, batch.setup.N)
    return np.concatenate(made_inputs(function, normals_at, first, max(count, 1)))


def _normals_at(stream: Stream, run: int, N: int, first: int, count: int) -> Floats:
    z = np.empty((count, N))
    arguments = (
        stream.normal_key,
        run,
        example_at(stream, np.array([run]), np.arange(first, first + count)),
        padded_width(N),
        z,
    )
    compiled(_fill_normals, arguments)(*arguments)
    return z


def _fill_normals(key: tuple[int, int], run: int, examples: Integers, width: int, z: Floats) -> None:
    normals = normals_for(width)
    for k, example in enumerate(examples):
        draw_normals(key, run, example, 0, z.shape[1], normals)
        for i in range(z.shape[1]):
            z[k, i] = normals.numbers[i]


@register_jitable
def normals_for(width: int) -> Normals:
    radial = np.zeros(width // 4 + MAX_LANES, np.int64)
    return Normals(radial, np.zeros_like(radial), np.zeros(0, np.uint32), np.zeros(width + 4 * MAX_LANES, np.float32))


@register_jitable
def drawing_room(N: int, width: int) -> Room:
    page = page_for(N)
    return Room(page, normals_for(width), np.zeros(page.examples, np.int64))


@apart
def draw_normals(key: tuple[int, int], run: int, example: int, digit: int, N: int, normals: Normals) -> None:
    """`normals.normals`, into `normals.numbers`."""
    prefer_wide_vectors()
    pairs = (N + 1) // 2
    width = lanes(normals.radial)
    zero = filled(normals.radial, 0)
    counting = lane_numbers(normals.radial)
    for block in range(0, (pairs + 1) // 2, width):
        w0, w1, w2, w3 = words(key, zero + run, zero + example, counting + block, digit)
        store(normals.radial, block, w0 | w2 << 32)
        store(normals.angular, block, w1 | w3 << 32)
    radial = array_at(normals.radial.ctypes.data, normals.halves, pairs)
    angular = array_at(normals.angular.ctypes.data, normals.halves, pairs)
    firsts = normals.numbers
    seconds = array_at(np.int64(firsts.ctypes.data) + 4 * pairs, firsts, pairs)
    for j in range(pairs):
        firsts[j], seconds[j] = normal_pair(radial[j], angular[j])


@inlined
def unpack(bits: Bits, N: int, row: Weights) -> None:
    down = filled(row, -1)
    across = filled(row, 2)
    for vector in range(row.size // lanes(row)):
        store(row, vector * lanes(row), add_where(bits, vector, down, across))
    for i in range(N, row.size):
        row[np.uint64(i)] = 0


@inlined
def _place(scatter: Any, scales: Floats, centre: Floats, row: Weights) -> None:
    for i in range(scales.size):
        row[i] = centre[i] + scales[i] * scatter[i]


@apart
def draw_rows(
    settings: Settings,
    stream: Stream,
    drawing: Drawing,
    run: int,
    centres: int,
    place: int,
    count: int,
    room: Room,
    rows: Rows,
) -> None:
    """The page's chosen examples, of which the first has this place in the call. `centres` is an address."""
    prefer_wide_vectors()
    N = settings.N
    if not settings.gaussian:
        draw(stream, run, count, room.page)
        for k in range(count):
            unpack(input_on(room.page, k), N, array_at(address_of(rows, k), rows.entries, rows.width))
        return
    for k in range(count):
        example = room.page.chosen[k]
        if drawing.limits.size:
            room.clusters[k] = cluster_of(stream, run, example, drawing.limits)
        centre = array_at(centres + 8 * N * room.clusters[k], drawing.scales, N)
        row = array_at(address_of(rows, k), rows.entries, rows.width)
        if drawing.made.size:
            _place(drawing.made[place + k], drawing.scales, centre, row)
        else:
            draw_normals(stream.normal_key, run, example, 0, N, room.normals)
            _place(room.normals.numbers, drawing.scales, centre, row)


@inlined
def target_of(target: int, values: Floats, t: float, cluster: int) -> float:
    """From the teachers' fields, which each have a row of the values. `target` is a compiled function, or 0."""
    if target:
        values[0, TIME] = t
        values[0, CLUSTER] = cluster
        result: float = call(target, (doubles_at(np.int64(values.ctypes.data)),))
        return result
    total = 0.0
    for m in range(len(values)):
        total += values[m, Y]
    return total


@register_jitable
def labelling_for(teachers: Weights, target: int, first_values: Floats, page: Page) -> Labelling:
    sums = np.array([add_input(teacher, page, 0, 0.0)[1] for teacher in teachers])
    fields = np.zeros((len(teachers), page.examples))
    return Labelling(teachers, sums, target, first_values.copy(), fields, np.zeros(page.examples, np.int64))


@inlined
def _label(
    settings: Settings, stream: Stream, run: int, step: int, page: Page, labelling: Labelling, labels: Floats
) -> None:
    """The page's first examples, from their fields."""
    values, fields = labelling.values, labelling.fields
    for k in range(labels.size):
        labels[k] = label_noise(stream, run, page.chosen[k])
    for k in range(labels.size):
        for m in range(len(values)):
            values[m, Y] = fields[m, k] if abs(fields[m, k]) > settings.tie else 0.0
        clean = target_of(labelling.target, values, (step + k) / settings.N, labelling.clusters[k])
        labels[k] = label_of(clean, labels[k], settings.regression)


@inlined
def label_rows(
    settings: Settings, stream: Stream, run: int, step: int, count: int, room: Room, labelling: Labelling, rows: Rows
) -> None:
    """Those that have just been drawn, from this step on."""
    for k in range(count):
        labelling.clusters[k] = room.clusters[k]
        for m, teacher in enumerate(labelling.teachers):
            labelling.fields[m, k] = dot(teacher, array_at(address_of(rows, k), rows.entries, rows.width))
    _label(settings, stream, run, step, room.page, labelling, rows.labels[:count])


@apart
def draw_and_label(
    settings: Settings, stream: Stream, run: int, first: int, last: int, page: Page, labelling: Labelling
) -> int:
    """As many inputs ±1 from `first` up to `last` as the page holds. Returns where they end."""
    count = min(page.examples, last - first)
    choose(stream, run, first, count, page)
    draw(stream, run, count, page)
    for m, teacher in enumerate(labelling.teachers):
        for k in range(0, count, 2):
            for n, masked in enumerate(masked_sums(teacher, page, k)):
                labelling.fields[m, k + n] = 2 * masked - labelling.sums[m]
    _label(settings, stream, run, first, page, labelling, page.labels[:count])
    return first + count
