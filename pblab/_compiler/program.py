"""A rule as a straight-line scalar program, and the one table of its operators.

Every value is a real of the run's dtype; truth is 1 or 0. Constants are read from an array, so the program's text,
and the kernel compiled from it, does not depend on a parameter's value.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

VECTOR_METHODS = ("transform_input", "update_weights", "measured_weights")


class Operator(NamedTuple):
    """An operator's text for each target."""

    numba: str
    triton: str


def _both(text: str) -> Operator:
    return Operator(text, text)


def _library(name: str) -> Operator:
    return Operator(f"math.{name}({{0}})", f"libdevice.{name}({{0}})")


def _comparison(symbol: str) -> Operator:
    return Operator(f"real({{0}} {symbol} {{1}})", f"({{0}} {symbol} {{1}}).to(real)")


COMPARISONS = ("lt", "le", "eq", "ne")
OPERATORS: dict[str, Operator] = {
    "add": _both("{0} + {1}"),
    "sub": _both("{0} - {1}"),
    "mul": _both("{0} * {1}"),
    "div": Operator("{0} / {1}", "divide({0}, {1})"),
    "neg": Operator("-{0}", "{0} * -1"),  # Triton's minus is 0 − x, which loses the sign of a zero
    "abs": Operator("abs({0})", "tl.abs({0})"),
    "pow": Operator("{0} * {0} if {1} == 2 else math.pow({0}, {1})", "libdevice.pow({0}, {1})"),
    "fmod": Operator("np.fmod({0}, {1})", "libdevice.fmod({0}, {1})"),
    "atan2": Operator("math.atan2({0}, {1})", "libdevice.atan2({0}, {1})"),
    "floor": Operator("np.floor({0})", "libdevice.floor({0})"),
    "round": Operator("np.rint({0})", "libdevice.rint({0})"),
    "where": Operator("{1} if {0} != 0 else {2}", "tl.where({0} != 0, {1}, {2})"),
    "sqrt": Operator("math.sqrt({0})", "root({0})"),
    "lt": _comparison("<"),
    "le": _comparison("<="),
    "eq": _comparison("=="),
    "ne": _comparison("!="),
    "erf": Operator("real(erf({0}))", "libdevice.erf({0})"),
    **{name: _library(name) for name in ("exp", "expm1", "log", "log1p", "erfc")},
    **{name: _library(name) for name in ("sin", "cos", "tan", "asin", "acos", "atan")},
    **{name: _library(name) for name in ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh")},
}


def entries_of(name: str, width: int | None) -> list[str]:
    """In a program, the names of a value that may have a last axis."""
    return [f"{name}_{k}" for k in range(width)] if width else [name]


class Step(NamedTuple):
    target: str
    operator: str  # of the table, "sum" over the weights, or one of a matrix
    operands: tuple[str, ...]

    def line(self, target: str) -> str:
        return f"{self.target} = {getattr(OPERATORS[self.operator], target).format(*self.operands)}"


@dataclass(frozen=True)
class Program:
    """Steps over the inputs, the constants c0, c1, … and earlier steps v0, v1, …

    Attributes:
        assignments: The memory that it sets, all at once at its end, as pairs of a name and a value.
    """

    steps: tuple[Step, ...]
    constants: tuple[float, ...]
    result: str
    assignments: tuple[tuple[str, str], ...] = ()

    @property
    def operands(self) -> set[str]:
        outputs = {self.result, *(value for _, value in self.assignments)}
        return outputs.union(*(step.operands for step in self.steps))

    def reads(self, *names: str) -> bool:
        """Whether it reads any of these."""
        return not self.operands.isdisjoint(names)

    def renamed(self, names: Mapping[str, str]) -> "Program":
        """With other names for some of its inputs."""

        def new(name: str) -> str:
            return names.get(name, name)

        steps = tuple(step._replace(operands=tuple(map(new, step.operands))) for step in self.steps)
        assignments = tuple((new(name), new(value)) for name, value in self.assignments)
        return Program(steps, self.constants, new(self.result), assignments)

    def without_tests_of_truth(self) -> "Program":
        """`(a < b) != 0` is a < b. A compiler cannot see that, since the 0 is read from an array."""
        truths = {step.target for step in self.steps if step.operator in COMPARISONS}
        zeros = {f"c{k}" for k, value in enumerate(self.constants) if value == 0}
        same: dict[str, str] = {}
        for target, operator, operands in self.steps:
            if operator == "ne" and operands[0] in truths and operands[1] in zeros:
                same[target] = same.get(operands[0], operands[0])
        kept = tuple(step for step in self.steps if step.target not in same)
        return replace(self, steps=kept).renamed(same)

    def lines(self, target: str) -> list[str]:
        """One assignment for each step."""
        return [step.line(target) for step in self.steps]
