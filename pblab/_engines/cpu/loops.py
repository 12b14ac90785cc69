"""What the Numba loops share.

A loop draws a run's examples once, and lets several learners learn from them. It gets a table of LEARNER records,
with a row for each run and a column for each unit of each learner. They hold the addresses of the unit's own arrays and
compiled methods. A learner's first unit, its lead, stands for the whole.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload, register_jitable
from numba.np.arrayobj import populate_array

from pblab._compiler.for_numba import SLOTS, WITH_VECTORS
from pblab._core.step import is_mistake, label_of, loss_of, step_of
from pblab._engines.batch import Batch, limits_of_Q
from pblab._sources import drift, normals, stream
from pblab._sources.drift import NO_DRIFT, Drift

# Inlined, without reference counts, and with IEEE's results in place of exceptions.
inlined = register_jitable(forceinline=True, _nrt=False, error_model="numpy")
apart = register_jitable(_nrt=False, error_model="numpy")

for _function in (
    step_of,
    is_mistake,
    loss_of,
    label_of,
    stream.five_rounds,
    stream.philox,
    stream.words,
    stream.flipped,
    stream.only_where,
    normals.normal_pair,
    normals.label_noise,
):
    inlined(_function)
for _larger in (stream.permuted, stream.example_at, stream.cluster_of, drift.drift_step):
    apart(_larger)
overload(stream.any_of)(lambda flags: lambda flags: flags)

METHODS = ("forward", "on_interval", "output", "update_memory", *WITH_VECTORS)  # 0 for one that it lacks
_ARRAYS = ("student", "sketch", "values", "vectors", "etas", "records", "snapshots")
# A transform's vectors and its result, and for one that another learner computes, where its numbers are and how many.
_TRANSFORM = ("shared", "transformed", "leaders_values", "shared_numbers")
# As a mini-batch's examples see them. Without one the first two are the student and the values themselves.
_SEEN_ARRAYS = ("seen_student", "seen_values", "seen_measured")
_INTEGERS = (
    "failed_at",
    "numbers",
    "eta_stride",
    "reads_geometry",
    "reads_theta",
    "is_delta",
    "shared_input",
    "has_looked_ahead",
    "matrices",
    "first_matrix",
)
_OF_LEAD = ("units", "against_the_rest", "own_class")  # with the second, a label is a class, and its own is +1
# A loop's own, which last for one call.
_NOTES = (
    "Q",
    "sum",
    "unit",
    "finest",
    "sketch_sum",
    "moving",
    "R",
    "d",
    "p",
    "J",
    "u",
    "F",
    "field",
    "answer",
    "next_u",
)
LEARNER = np.dtype(
    [(name, np.int64) for name in (*METHODS, *_ARRAYS, *_TRANSFORM, *_SEEN_ARRAYS, *_INTEGERS, *_OF_LEAD)]
    + [(name, np.float64) for name in ("decay", *_NOTES)],  # decay is γ/N
    align=True,
)
Learner = Any

_J, _U, _T, TIME, _OMEGA, _THETA, _LAMBDA1 = map(SLOTS.index, ("J", "u", "T", "t", "omega", "theta", "lambda1"))
_F, _ETA, _STEP, SEEN = map(SLOTS.index, ("F", "eta", "step", "seen"))
_OUTPUT, Y, CLUSTER = map(SLOTS.index, ("output", "y", "cluster"))
_NUMBERS = len(SLOTS)  # where the memory begins
LAMBDA2, SHRINK, SCALE, MISTAKES = map(SLOTS.index, ("lambda2", "shrink", "scale", "mistakes"))

# What a learner writes at each stop. Its memory of one number follows.
RECORDS = ("Q", "R", "S", "across", "mistakes")
_Q, _R, _S, _ACROSS, _RECORDED_MISTAKES = map(RECORDS.index, ("Q", "R", "S", "across", "mistakes"))
_RECORDED_NUMBERS = len(RECORDS)


class Settings(NamedTuple):
    """The scalars that all learners share. They are arguments, so a change in them compiles nothing."""

    N: int
    has_teacher: bool
    is_drawn: bool  # by the loop, with this bias and σ
    bias: float
    sigma: float
    gaussian: bool
    drift: Drift
    smallest_Q: float
    largest_Q: float
    tie: float
    regression: bool
    batch: int


def settings_for_rows(N: int, dtype: torch.dtype) -> Settings:
    """For inputs that are given, and have no teacher."""
    smallest, largest = limits_of_Q(dtype)
    return Settings(N, False, False, 0.0, 0.0, False, NO_DRIFT, smallest, largest, tie=0.0, regression=False, batch=1)


def settings_of(batch: Batch) -> Settings:
    source = batch.setup.source
    settings = settings_for_rows(source.N, batch.setup.rule.dtype)
    settings = settings._replace(
        has_teacher=source.has_teacher, regression=source.regression, batch=batch.setup.batch_size
    )
    if source.entries is None:
        return settings
    drift = source.drift or NO_DRIFT
    return settings._replace(is_drawn=True, drift=drift, tie=batch.tie, **source.entries._asdict())


def _flat_array(context: Any, builder: Any, kind: Any, pointer: Any, size: Any) -> Any:
    array = context.make_array(kind)(context, builder)
    itemsize = ir.IntType(64)(kind.dtype.bitwidth // 8)
    populate_array(array, pointer, [size], [itemsize], itemsize, None)
    return array._getvalue()


@intrinsic
def array_at(typing: Any, address: Any, like: Any, size: Any) -> Any:
    """Someone else's memory, as a flat array of the same dtype as `like`."""
    kind = types.Array(like.dtype, 1, "C")

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = builder.inttoptr(args[0], context.get_data_type(like.dtype).as_pointer())
        return _flat_array(context, builder, kind, pointer, args[2])

    return kind(types.int64, like, types.int64), code


@intrinsic
def array_on(typing: Any, pointer: Any) -> Any:
    """For `load` and `store`, which need no size."""
    kind = types.Array(pointer.dtype, 1, "C")
    return kind(pointer), lambda context, builder, _, args: _flat_array(
        context, builder, kind, args[0], ir.IntType(64)(0)
    )


@intrinsic
def doubles_at(typing: Any, address: Any) -> Any:
    kind = types.CPointer(types.float64)
    return kind(types.int64), lambda context, builder, _, args: builder.inttoptr(args[0], context.get_value_type(kind))


@intrinsic
def call(typing: Any, address: Any, arguments: Any) -> Any:
    """A compiled method, on a tuple of addresses and counts."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        given = [builder.extract_value(args[1], k) for k in range(len(arguments))]
        kind = ir.FunctionType(ir.DoubleType(), [value.type for value in given])
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), given)

    return types.float64(types.int64, arguments), code


@inlined
def modulation(settings: Settings, learner: Learner, J: float, u: float, T: float, example: int) -> float:
    """F, or that of the first unit."""
    values = doubles_at(learner.seen_values)
    values[_J] = J
    values[_U] = u
    values[_T] = T
    values[TIME] = example / settings.N
    F: float = call(learner.forward, (values,))
    return F


@inlined
def modulate_units(settings: Settings, learners: Learner, first: int, T: float, example: int) -> float:
    """Gives each unit of a learner its F, from their J and u. Returns the output."""
    lead = learners[first]
    for column in range(first + 1, first + lead.units):
        values = doubles_at(learners[column].seen_values)
        values[_J] = learners[column].J
        values[_U] = learners[column].u
    lead.F = modulation(settings, lead, lead.J, lead.u, T, example)
    for column in range(first + 1, first + lead.units):
        learners[column].F = doubles_at(learners[column].seen_values)[_F]
    output: float = doubles_at(lead.seen_values)[_OUTPUT] if lead.output else lead.u
    return output


@inlined
def measured_output(learners: Learner, first: int) -> float:
    """From the `field` of each unit of a learner."""
    lead = learners[first]
    for column in range(first, first + lead.units):
        doubles_at(learners[column].seen_values)[_U] = learners[column].field
    output: float = call(lead.output, (doubles_at(lead.seen_values),)) if lead.output else lead.field
    return output


@inlined
def count_loss(settings: Settings, learner: Learner, output: float, T: float) -> None:
    """Of the measured student's output."""
    doubles_at(learner.values)[MISTAKES] += loss_of(output, T, settings.regression)


@inlined
def copy_numbers(source: int, target: int, count: int) -> None:
    """The first memories of one number, from the values at one address to those at another."""
    for place in range(_NUMBERS, _NUMBERS + count):
        doubles_at(target)[place] = doubles_at(source)[place]


@inlined
def count_rests(
    learner: Learner, J: float, fields: Any, labels: Any, doubt: float, example: int, count: int
) -> tuple[int, float]:
    """How many examples from this one on are certain to have F = 0. If not all, also the next one's F, or NaN.

    Their mistakes are counted, and the next one's unless its F is NaN.
    """
    values = doubles_at(learner.values)
    values[_J] = J
    rests = int(call(learner.on_interval, (values, fields, labels, doubt, example, count)))
    return rests, values[_F]


@inlined
def eta_of(learner: Learner, place: int) -> float:
    """For the example at this place in the slice."""
    eta: float = doubles_at(learner.etas)[place * learner.eta_stride]
    return eta


@inlined
def begins_batch(settings: Settings, example: int) -> bool:
    return settings.batch == 1 or example % settings.batch == 0


@inlined
def shrink_of(settings: Settings, learner: Learner, place: int, example: int) -> float:
    """Weight decay's factor. A mini-batch takes all its decay at its first example, from the student that it sees."""
    rates = 0.0
    if learner.decay and begins_batch(settings, example):
        for k in range(settings.batch):
            rates += eta_of(learner, place + k)
    shrink: float = 1 - rates * learner.decay
    return shrink


@inlined
def offer_example(
    settings: Settings, unit: Learner, J: float, u: float, T: float, F: float, output: float, eta: float, example: int
) -> None:
    """Makes it known to `update_weights` and `update_memory`."""
    values = doubles_at(unit.values)
    values[_J] = J
    values[_U] = u
    values[_T] = T
    values[_F] = F
    values[_OUTPUT] = output
    values[_ETA] = eta
    values[_STEP] = step_of(eta / settings.N, T, F, unit.is_delta != 0)
    values[SEEN] = example


@inlined
def update_memory(settings: Settings, learner: Learner, T: float, F: float, eta: float, example: int) -> None:
    """For a single unit, just after its `modulation`."""
    if learner.update_memory:
        values = doubles_at(learner.values)
        offer_example(settings, learner, values[_J], values[_U], T, F, values[_U], eta, example)
        call(learner.update_memory, (values,))


@inlined
def offer_geometry(learner: Learner, Q: float, R: float, S: float, across: float) -> None:
    """Makes ω, θ and λ₁ known to the rule."""
    values = doubles_at(learner.seen_values)
    length = math.sqrt(Q) if Q != 0 else math.inf
    values[_OMEGA] = min(max(R / length, -1.0), 1.0)
    values[_LAMBDA1] = S / length
    if learner.reads_theta:
        values[_THETA] = math.atan2(across, R) if Q != 0 else math.pi / 2


@inlined
def _records_at(learner: Learner, stop: int) -> Any:
    return doubles_at(learner.records + 8 * stop * (_RECORDED_NUMBERS + learner.numbers))


@inlined
def record(learner: Learner, stop: int, Q: float, R: float, S: float, across: float) -> None:
    row = _records_at(learner, stop)
    row[_Q] = Q
    row[_R] = R
    row[_S] = S
    row[_ACROSS] = across
    row[_RECORDED_MISTAKES] = doubles_at(learner.values)[MISTAKES]
    for k in range(learner.numbers):
        row[_RECORDED_NUMBERS + k] = doubles_at(learner.values)[_NUMBERS + k]


@inlined
def keep_snapshot(settings: Settings, learner: Learner, stop: int, vector: Any) -> None:
    """For counting its errors later."""
    if learner.snapshots:
        snapshot = array_at(learner.snapshots + stop * vector.size * vector.itemsize, vector, vector.size)
        for i in range(settings.N):
            snapshot[i] = vector[i]


@inlined
def is_sound(settings: Settings, Q: float) -> bool:
    return Q == 0 or settings.smallest_Q <= Q <= settings.largest_Q
