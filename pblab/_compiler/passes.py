"""A program over the weights as loops in Python. A sum or a matrix's product ends a loop.

Each loop computes anew what it needs.
"""

from collections.abc import Iterable, Iterator, Mapping

from pblab._compiler.matrices import PRODUCT, UPDATE
from pblab._compiler.program import Program, Step

_ENDS_A_LOOP = ("sum", PRODUCT)


def rooms_of(program: Program) -> list[str]:
    """Names for the vectors that pass to and from its matrices, through rows of the memory."""
    results = [step.target for step in program.steps if step.operator == PRODUCT]
    return results + [name for step in program.steps for name in _handed_over(step)]


def _handed_over(step: Step) -> dict[str, str]:
    vectors = {PRODUCT: step.operands[1:], UPDATE: step.operands[2:]}.get(step.operator, ())
    return {f"{step.target}_{k}": vector for k, vector in enumerate(vectors)}


class Passes:
    """Writes the lines for one program.

    A memory's new value is stored in the first loop that has it, if nothing later needs the old one. Later loops then
    read it, which spares them a root or a division.

    Args:
        loads: The text that reads element i of each vector that the method is given.
        cells: The text of element i of each memory per weight.
        rows: The text of the row of `memory` at which each matrix begins, and of each of the program's `rooms_of`.
    """

    def __init__(
        self, program: Program, loads: Mapping[str, str], cells: Mapping[str, str], rows: Mapping[str, str]
    ) -> None:
        self._steps = program.steps
        self._result = program.result
        self._rows = rows
        self._cells = {**cells, **{name: f"memory[{rows[name]} * width + i]" for name in rooms_of(program)}}
        products = {step.target: self._cells[step.target] for step in program.steps if step.operator == PRODUCT}
        self._loads = {**loads, **cells, **products}
        self._updates = [step for step in program.steps if step.operator == UPDATE]
        self._unstored = {name: value for name, value in program.assignments if name in cells}
        self._unstored |= {name: value for step in self._updates for name, value in _handed_over(step).items()}
        self._vectors = set(self._loads)
        self._level: dict[str, int] = {}  # a value's level is the number of loops before it is known
        for step in program.steps:
            self._level[step.target] = max(self._level.get(name, 0) for name in step.operands)
            if step.operator in _ENDS_A_LOOP:
                self._level[step.target] += 1
            elif not self._vectors.isdisjoint(step.operands):
                self._vectors.add(step.target)

    def sums(self) -> Iterator[str]:
        """Up to where every number and every product is known."""
        for level in range(max(self._level.values(), default=0) + 1):
            ready = [step for step in self._steps if self._level[step.target] == level and step.operator != UPDATE]
            sums = {step.target: step.operands[0] for step in ready if step.operator == "sum"}
            products = [step for step in ready if step.operator == PRODUCT]
            if sums or products:
                factors = {name: value for step in products for name, value in _handed_over(step).items()}
                yield from (f"{total} = real(0)" for total in sums)
                yield from self._loop(sums, self._storable(level) | factors)
            yield from (self._product(step) for step in products)
            numbers = (step for step in ready if step.target not in self._vectors and step.operator != "sum")
            yield from (step.line("numba") for step in numbers)

    def last_loop(self, cell: str, with_squares: bool) -> Iterator[str]:
        """Stores the rest of the memory, and the result in this cell. The sum of its squares is `squares`."""
        yield "squares = real(0)"
        yield from self._loop({}, self._unstored, self._result)
        yield f"    {cell} = {self._result}"
        if with_squares:
            yield f"    squares = accumulate(squares, {self._result} * {self._result})"
        for step in self._updates:
            memory, factor, *_ = step.operands
            rows = [self._rows[name] for name in _handed_over(step)] or [self._rows[memory]] * 2
            for k in range(0, len(rows), 2):
                factors = f"{factor if k == 0 else 'real(1)'}, {len(step.operands) > 2}"
                yield f"add_outer(memory, count, width, {self._rows[memory]}, {rows[k]}, {rows[k + 1]}, {factors})"

    def _product(self, step: Step) -> str:
        rows = (self._rows[name] for name in (step.operands[0], *_handed_over(step), step.target))
        return f"multiply(memory, count, width, {', '.join(rows)})"

    def _loop(self, sums: Mapping[str, str], stores: Mapping[str, str], *others: str) -> Iterator[str]:
        needed = self._needed([*sums.values(), *stores.values(), *others], self._loads)
        yield "for i in range(count):"
        yield from (f"    {name} = {text}" for name, text in self._loads.items() if name in needed)
        computed = needed - self._loads.keys()
        yield from (f"    {step.line('numba')}" for step in self._steps if step.target in computed)
        yield from (f"    {total} = accumulate({total}, {term})" for total, term in sums.items())
        yield from (f"    {self._cells[name]} = {value}" for name, value in stores.items())
        self._loads |= {value: self._cells[name] for name, value in stores.items() if value in self._vectors}
        self._unstored = {name: value for name, value in self._unstored.items() if name not in stores}

    def _needed(self, wanted: Iterable[str], known: Iterable[str]) -> set[str]:
        """The vectors from which these are computed, back to the known ones."""
        needed = set(wanted) & self._vectors
        for step in reversed(self._steps):
            if step.target in needed and step.target not in known:
                needed |= self._vectors.intersection(step.operands)
        return needed

    def _storable(self, level: int) -> dict[str, str]:
        """The memory that the loop of this level can store."""
        computed = self._vectors - self._loads.keys()
        stores = {name: new for name, new in self._unstored.items() if new in computed and self._level[new] < level}
        ends = [step for step in self._steps if step.operator in _ENDS_A_LOOP and self._level[step.target] > level]
        later = [self._result, *self._unstored.values(), *(step.operands[-1] for step in ends)]
        while old := stores.keys() & self._needed(later, {*self._loads, *stores.values()}):
            stores = {name: new for name, new in stores.items() if name not in old}
        return stores
