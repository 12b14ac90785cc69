"""What can be compiled of a matrix memory: multiplying a vector by it, scaling it, and adding an outer product.

In a program `product` takes the memory and a vector. `update` takes the memory, a factor, and the pairs of vectors
whose outer products are added.
"""

from typing import Any, NamedTuple

from pblab._compiler.lowering import Term, term, where

PRODUCT = "product"
UPDATE = "update"


class Matrix(NamedTuple):
    """factor·memory + Σ abᵀ. It need have no part of a memory."""

    memory: Term | None
    factor: Term = term(1)
    outers: tuple[tuple[Term, Term], ...] = ()

    def scaled(self, by: Term) -> "Matrix":
        return Matrix(self.memory, self.factor * by, tuple((a * by, b) for a, b in self.outers))

    def plus(self, other: "Matrix") -> "Matrix":
        if self.memory and other.memory:
            raise TypeError
        return (other if other.memory else self)._replace(outers=self.outers + other.outers)

    def times(self, vector: Term) -> Term:
        parts = [a * Term("sum", b * vector) for a, b in self.outers]
        if self.memory:
            parts.append(self.factor * Term(PRODUCT, self.memory, vector))
        return sum(parts[1:], parts[0])

    def assigned_to(self, symbol: str) -> Term:
        if not self.memory or self.memory.operator != symbol:
            raise TypeError
        return Term(UPDATE, self.memory, self.factor, *(vector for pair in self.outers for vector in pair))


class Column(NamedTuple):
    """A vector of the shape [runs, N, 1]. So is the next of [runs, 1, N]."""

    entry: Term


class Row(NamedTuple):
    entry: Term


class Flat(NamedTuple):
    """One of the shape [runs, N]."""

    entry: Term


def result_of(name: str, operands: list[Any]) -> Matrix | Term:
    """Of one of torch's functions, on those kinds and on terms that are numbers. It raises TypeError for the rest."""
    match name.removeprefix("i"), operands:
        case "clone" | "contiguous" | "detach", [Matrix() as matrix]:
            return matrix
        case "neg", [Matrix() as matrix]:
            return matrix.scaled(term(-1))
        case "add", [Matrix() as first, Matrix() as second]:
            return first.plus(second)
        case "sub", [Matrix() as first, Matrix() as second]:
            return first.plus(second.scaled(term(-1)))
        case "mul" | "rmul", [Matrix() as matrix, Term() as number] | [Term() as number, Matrix() as matrix]:
            return matrix.scaled(number)
        case "where", [Term() as keeps, Matrix(outers=()) as old, Matrix() as new] if old.memory is new.memory:
            outers = tuple((where(keeps, 0, a), where(keeps, 0, b)) for a, b in new.outers)
            return Matrix(new.memory, where(keeps, old.factor, new.factor), outers)
        case "div" | "truediv", [Matrix() as matrix, Term() as number]:
            return matrix.scaled(term(1) / number)
        case ("mul", [Row(b), Column(a)]) | ("mul" | "matmul" | "bmm", [Column(a), Row(b)]):
            return Matrix(None, outers=((a, b),))
        case "matmul" | "bmm", [Matrix() as matrix, Column(vector)]:
            return matrix.times(vector)
        case "einsum", [str(equation), Matrix() as matrix, Flat(vector)] if _in_order(equation) == "abc,ac->ab":
            return matrix.times(vector)
        case "einsum", [str(equation), Flat(a), Flat(b)] if _in_order(equation) == "ab,ac->abc":
            return Matrix(None, outers=((a, b),))
    raise TypeError


def _in_order(equation: str) -> str:
    """With its letters named as they come."""
    plain = equation.replace(" ", "").replace("...", "?")
    letters = "".join(dict.fromkeys(plain.replace(",", "").replace("->", "")))
    return plain.translate(str.maketrans(letters, "abc")) if len(letters) == 3 else ""
