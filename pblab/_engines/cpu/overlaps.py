"""Sums over vectors whose rows are filled up with zeros."""

import math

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
