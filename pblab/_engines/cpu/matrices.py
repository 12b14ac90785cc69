"""The compiled operations on a matrix memory, and where it lies among a unit's rows of memory.

A matrix is stored transposed, so that its product with a vector needs no sums across lanes. It is filled up with zeros.
"""

from typing import Any

from numpy.typing import NDArray

from pblab._compiler.passes import rooms_of
from pblab._engines.cpu.loops import array_on, inlined
from pblab._engines.cpu.vectors import add_product, filled, lanes, load, store
from pblab._rule.validated import ValidatedRule

_TOGETHER = 4  # columns that share a pass over the vector


@inlined
def matrix_rows(N: int) -> int:
    return (N + _TOGETHER - 1) // _TOGETHER * _TOGETHER


def memory_rows(rule: ValidatedRule, N: int) -> int:
    """That a unit needs for its own memory per weight."""
    rooms = rooms_of(rule.programs["update_weights"]) if "update_weights" in rule.programs else []
    return len(rule.own_vectors) + len(rooms) + len(rule.matrices) * int(matrix_rows(N))


def memory_views(rule: ValidatedRule, rows: NDArray[Any], N: int) -> dict[str, NDArray[Any]]:
    """By symbol, of [..., memory_rows, width]."""
    views = {memory.symbol: rows[..., k, :N] for k, memory in enumerate(rule.own_vectors)}
    for k, memory in enumerate(rule.matrices):
        first = rows.shape[-2] - (len(rule.matrices) - k) * matrix_rows(N)
        views[memory.symbol] = rows[..., first : first + N, :N].swapaxes(-1, -2)
    return views


@inlined
def multiply(memory: Any, N: int, width: int, matrix: int, vector: int, result: int) -> None:
    """Each is given by its first row."""
    rows = array_on(memory)
    for i in range(0, N, lanes(rows)):
        store(rows, result * width + i, filled(rows, 0))
    for j in range(0, N, _TOGETHER):
        x = vector * width + j
        x0, x1, x2, x3 = (
            filled(rows, memory[x]),
            filled(rows, memory[x + 1]),
            filled(rows, memory[x + 2]),
            filled(rows, memory[x + 3]),
        )
        for block in range((N + lanes(rows) - 1) // lanes(rows)):
            i = block * lanes(rows)
            at = (matrix + j) * width + i
            first = add_product(
                add_product(load(rows, result * width + i), x0, load(rows, at)), x1, load(rows, at + width)
            )
            second = add_product(x2 * load(rows, at + 2 * width), x3, load(rows, at + 3 * width))
            store(rows, result * width + i, first + second)


@inlined
def add_outer(memory: Any, N: int, width: int, matrix: int, a: int, b: int, factor: float, has_outer: bool) -> None:
    """It goes backwards, since a product has just left the last columns in the cache."""
    rows = array_on(memory)
    factors = filled(rows, factor)
    for j in range(matrix_rows(N) - _TOGETHER, -1, -_TOGETHER):
        x = b * width + j
        b0, b1, b2, b3 = (
            filled(rows, memory[x]),
            filled(rows, memory[x + 1]),
            filled(rows, memory[x + 2]),
            filled(rows, memory[x + 3]),
        )
        for block in range((N + lanes(rows) - 1) // lanes(rows)):
            i = block * lanes(rows)
            own = load(rows, a * width + i) if has_outer else filled(rows, 0)
            at = (matrix + j) * width + i
            store(rows, at, add_product(factors * load(rows, at), own, b0))
            store(rows, at + width, add_product(factors * load(rows, at + width), own, b1))
            store(rows, at + 2 * width, add_product(factors * load(rows, at + 2 * width), own, b2))
            store(rows, at + 3 * width, add_product(factors * load(rows, at + 3 * width), own, b3))
