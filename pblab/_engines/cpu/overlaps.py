"""Sums over vectors whose rows are filled up with zeros."""

import math

from pblab._core.normality import ROUNDED_ACROSS
from pblab._engines.batch import Weights
from pblab._engines.cpu.loops import apart, inlined
from pblab._engines.cpu.vectors import add_product, filled, lanes, load, total, widened


@inlined
def dot(first: Weights, second: Weights) -> float:
    sums = filled(first, 0)
    for k in range(first.size // lanes(first)):
        sums = add_product(sums, load(first, k * lanes(first)), load(second, k * lanes(first)))
    result: float = total(sums)
    return result


@apart
def order_parameters(student: Weights, teacher: Weights, bias: float) -> tuple[float, float, float, float]:
    """Q, R, S and |J − RB|, in float64."""
    squares = overlaps = plain = rest = widened(filled(student, 0))
    for i in range(0, student.size, lanes(student)):
        weights = widened(load(student, i))
        squares = squares + weights * weights
        plain = plain + weights
        overlaps = overlaps + weights * widened(load(teacher, i))
    R = total(overlaps)
    for i in range(0, student.size, lanes(student)):
        across = widened(load(student, i)) - R * widened(load(teacher, i))
        rest = rest + across * across
    return total(squares), R, bias * total(plain), math.sqrt(total(rest))


@apart
def concentration(student: Weights, teacher: Weights, Q: float, R: float) -> float:
    """`normality.concentration`."""
    if Q == 0:
        return 0.0
    own = across_squares = across_fourths = widened(filled(student, 0))
    for i in range(0, student.size, lanes(student)):
        unit = (1 / math.sqrt(Q)) * widened(load(student, i))
        across = unit - (R / math.sqrt(Q)) * widened(load(teacher, i))
        own = own + unit * unit * unit * unit
        across_squares = across_squares + across * across
        across_fourths = across_fourths + across * across * across * across
    of_across: float = total(across_fourths) / (total(across_squares) + ROUNDED_ACROSS**2) ** 2
    return max(of_across, float(total(own)))
