"""What the two Numba loops share."""

import math
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, register_jitable

from pblab._core.validation import Floats
from pblab._sources import stream

# Inlined, without reference counts, and with IEEE's results in place of exceptions.
inlined = register_jitable(forceinline=True, _nrt=False, error_model="numpy")

for _function in (stream.five_rounds, stream.philox, stream.words, stream.flipped):
    inlined(_function)


@intrinsic
def _call(typing: Any, address: Any, values: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(values)(context, builder, args[1]).data
        function = builder.inttoptr(args[0], ir.FunctionType(ir.DoubleType(), [data.type]).as_pointer())
        return builder.call(function, [data])

    return types.float64(types.int64, values), code


class Settings(NamedTuple):
    """The scalars of a loop. They are arguments, so a change in them compiles nothing."""

    N: int
    bias: float
    rule: int  # the address of the compiled rule
    reads_geometry: bool  # whether it reads ω, θ or λ₁
    reads_theta: bool
    smallest_Q: float
    largest_Q: float
    tie: float


@inlined
def modulation(settings: Settings, values: Floats, J: float, u: float, T: float, example: int) -> float:
    """F. The order of `values` is that of INPUTS."""
    values[0], values[1], values[2], values[3] = J, u, T, example / settings.N
    F: float = _call(settings.rule, values)
    return F


@inlined
def offer_geometry(settings: Settings, values: Floats, Q: float, R: float, S: float, across: float) -> None:
    """Makes ω, θ and λ₁ known to the rule."""
    length = math.sqrt(Q) if Q != 0 else math.inf
    values[4], values[6] = min(max(R / length, -1.0), 1.0), S / length
    if settings.reads_theta:
        values[5] = math.atan2(across, R) if Q != 0 else math.pi / 2


@inlined
def is_sound(settings: Settings, Q: float) -> bool:
    return Q == 0 or settings.smallest_Q <= Q <= settings.largest_Q
