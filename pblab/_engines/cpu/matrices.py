"""The compiled operations on a matrix memory, and where it lies among a unit's rows of memory.

A matrix is stored transposed, so that its product with a vector needs no sums across lanes. It is filled up with zeros.
Its last update waits in three further rows for the next product, so that both take one pass over it. `catch_up` makes
the same update at once, for whoever is to read the matrix.
"""

from typing import Any

from numpy.typing import NDArray

from pblab._compiler.passes import rooms_of
from pblab._engines.batch import Weights
from pblab._engines.cpu.loops import Learner, apart, array_at, array_on, inlined
from pblab._engines.cpu.vectors import add_product, filled, lanes, load, pointer_to, store
from pblab._rule.validated import ValidatedRule

_TOGETHER = 4  # columns that share a pass over the vector
_A, _B, _FACTOR = range(-3, 0)  # the rows of a waiting update, from the end. The last has its factor, and a flag


@inlined
def matrix_rows(N: int) -> int:
    return (N + _TOGETHER - 1) // _TOGETHER * _TOGETHER - _A


def memory_rows(rule: ValidatedRule, N: int) -> int:
    """That a unit needs for its own memory per weight."""
    return first_matrix(rule) + len(rule.matrices) * int(matrix_rows(N))


def first_matrix(rule: ValidatedRule) -> int:
    rooms = rooms_of(rule.programs["update_weights"]) if "update_weights" in rule.programs else []
    return len(rule.own_vectors) + len(rooms)


def memory_views(rule: ValidatedRule, rows: NDArray[Any], N: int) -> dict[str, NDArray[Any]]:
    """By symbol, of [..., memory_rows, width]."""
    views = {memory.symbol: rows[..., k, :N] for k, memory in enumerate(rule.own_vectors)}
    for k, memory in enumerate(rule.matrices):
        first = rows.shape[-2] - (len(rule.matrices) - k) * matrix_rows(N)
        views[memory.symbol] = rows[..., first : first + N, :N].swapaxes(-1, -2)
    return views


@inlined
def _column(rows: Any, at: int, factor: Any, a: Any, b: float, waits: bool) -> Any:
    """A part of one, with any waiting update made."""
    entries = load(rows, at)
    if waits:
        entries = add_product(factor * entries, a, filled(rows, b))
        store(rows, at, entries)
    return entries


@inlined
def _pass(memory: Any, N: int, width: int, matrix: int, vector: int, result: int, waits: bool) -> None:
    rows = array_on(memory)
    end = matrix + matrix_rows(N)
    factor = filled(rows, memory[(end + _FACTOR) * width])
    for j in range(0, N, _TOGETHER):
        x, b = vector * width + j, (end + _B) * width + j
        x0, x1, x2, x3 = memory[x], memory[x + 1], memory[x + 2], memory[x + 3]
        b0, b1, b2, b3 = memory[b], memory[b + 1], memory[b + 2], memory[b + 3]
        for block in range((N + lanes(rows) - 1) // lanes(rows)):
            i = block * lanes(rows)
            at = (matrix + j) * width + i
            a = load(rows, (end + _A) * width + i)
            total = load(rows, result * width + i)
            total = add_product(total, filled(rows, x0), _column(rows, at, factor, a, b0, waits))
            total = add_product(total, filled(rows, x1), _column(rows, at + width, factor, a, b1, waits))
            total = add_product(total, filled(rows, x2), _column(rows, at + 2 * width, factor, a, b2, waits))
            total = add_product(total, filled(rows, x3), _column(rows, at + 3 * width, factor, a, b3, waits))
            store(rows, result * width + i, total)


@inlined
def _flag_of(N: int, width: int, matrix: int) -> int:
    return int((matrix + matrix_rows(N) + _FACTOR) * width + 1)


@inlined
def multiply(memory: Any, N: int, width: int, matrix: int, vector: int, result: int) -> None:
    """Each is given by its first row."""
    rows = array_on(memory)
    for i in range(0, N, lanes(rows)):
        store(rows, result * width + i, filled(rows, 0))
    if memory[_flag_of(N, width, matrix)]:
        _pass(memory, N, width, matrix, vector, result, True)
    else:
        _pass(memory, N, width, matrix, vector, result, False)
    memory[_flag_of(N, width, matrix)] = 0


@inlined
def catch_up(memory: Any, N: int, width: int, matrix: int) -> None:
    rows = array_on(memory)
    end = matrix + matrix_rows(N)
    factor = filled(rows, memory[(end + _FACTOR) * width])
    for j in range(N if memory[_flag_of(N, width, matrix)] else 0):
        for i in range(0, N, lanes(rows)):
            a = load(rows, (end + _A) * width + i)
            _column(rows, (matrix + j) * width + i, factor, a, memory[(end + _B) * width + j], True)
    memory[_flag_of(N, width, matrix)] = 0


@inlined
def add_outer(memory: Any, N: int, width: int, matrix: int, a: int, b: int, factor: float, has_outer: bool) -> None:
    catch_up(memory, N, width, matrix)
    rows = array_on(memory)
    end = matrix + matrix_rows(N)
    for i in range(0, N, lanes(rows)):
        store(rows, (end + _A) * width + i, load(rows, a * width + i) if has_outer else filled(rows, 0))
        store(rows, (end + _B) * width + i, load(rows, b * width + i) if has_outer else filled(rows, 0))
    memory[(end + _FACTOR) * width] = factor
    memory[_flag_of(N, width, matrix)] = 1


@apart
def catch_up_all(unit: Learner, like: Weights, N: int) -> None:
    """`like` has the dtype and the width of its vectors."""
    memory = pointer_to(array_at(unit.vectors, like, 0), 0)
    for k in range(unit.matrices):
        catch_up(memory, N, like.size, unit.first_matrix + k * matrix_rows(N))


def catch_up_one(memory: Weights, first: int, N: int) -> None:
    """A unit's rows, whose matrices begin at the `first`."""
    for matrix in range(first, len(memory), matrix_rows(N)):
        catch_up(pointer_to(memory, 0), N, memory.shape[1], matrix)
