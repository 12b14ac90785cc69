"""A remedy whose memory has settled. What is left of it is two linear maps: one of the input, and one of the step."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from pblab._compiler.calling import describe_exception
from pblab._compiler.program import VECTOR_METHODS
from pblab._core.host import raise_if_stopped
from pblab._core.validation import Floats
from pblab._rule.frozen import copied
from pblab._rule.rule import Example, Remedy, Rule, definers, title_of
from pblab._rule.stepping import CallableRule
from pblab._rule.transforms import TRANSFORM, replaced
from pblab.theory._common.no_theory import NoTheory

UPDATE = "update_weights"
LONG_AFTER = 1e30  # examples, by when one more changes no running mean
_NUMBERS_AT_ONCE = 2**17
# Of an input's spread. A running mean is never exactly 0, where a remedy may switch itself off.
_LEAST_MEAN = 1e-9

Values = dict[str, Tensor]


def can_settle(rule: CallableRule) -> bool:
    """Whether it handles the weights. If a layer that does has no `settle`, there is no theory."""
    settling = definers(rule.rule, "settle")
    if not rule.handles_weights:
        return False
    if rule.matrices:
        raise NoTheory(f"its memory {rule.matrices[0].key} is a matrix, which the theory does not follow")
    methods = filter(VECTOR_METHODS.__contains__, rule.methods)
    unsettled = [
        (layer, method) for method in methods for layer in definers(rule.rule, method) if layer not in settling
    ]
    if unsettled:
        raise NoTheory(
            f"there is no settle beside {' and '.join(title_of(*each) for each in unsettled)}. The theory follows "
            "such a method only if it settles to a linear map, and a settle gives its memory by then"
        )
    return bool(settling)


class SettledRemedy:
    """A rule after very many inputs like the given rows.

    Attributes:
        memory: By symbol, each with one row.
        assigned: The symbols of the memory that its methods over the weights assign.
    """

    def __init__(self, rule: CallableRule, rows: Floats) -> None:
        self.rule = copy.copy(rule)
        self.rule.rule = copied(rule.rule)  # `settle` writes to it
        self.N = rows.shape[1]
        self.assigned = set[str]()
        self.memory = self._stored_memory()
        for layer, method in self._in_order_of_the_input():
            self._settle(layer, *_moments(self._reaching(layer, method, rows)))
        # One more example fills in whatever follows from the moments.
        after = self.step(self.example(torch.tensor(rows[:1])))
        self.memory = {symbol: after[symbol] for symbol in self.memory}

    def example(self, inputs: Tensor, seen: float = LONG_AFTER) -> Values:
        """What the methods take for these rows, with a student at 0 and η = F = T = 1."""
        ones = inputs.new_ones(len(inputs), 1)
        numbers = {"J": 1, "u": 0, "output": 0, "T": 1, "F": 1, "eta": 1, "step": 1 / self.N, "seen": seen, "N": self.N}
        values = {name: value * ones for name, value in numbers.items()}
        values |= {symbol: value.expand(len(inputs), -1) for symbol, value in self.memory.items()}
        return values | {"xi": inputs, "student": torch.zeros_like(inputs)}

    def transform(self, values: Values) -> Values:
        return self._applied(TRANSFORM, values) if self.rule.transforms else values

    def update(self, values: Values) -> Values:
        return self._applied(UPDATE, values)

    def step(self, values: Values) -> Values:
        return self.update(self.transform(values))

    def transformed(self, inputs: Tensor) -> Tensor:
        """The input's map, of each row."""
        return torch.cat([self.transform(self.example(block))["xi"] for block in self._blocks(inputs)])

    def input_map(self) -> Tensor:
        """As a matrix. It is read from the measured vector, since a probe would wake an input that is always 0."""
        blocks = self._blocks(torch.eye(self.N, dtype=torch.float64))
        examples = (self.example(block) | {"student": block} for block in blocks)
        return torch.cat([self.rule.apply("measured_weights", example)["student"] for example in examples]).T

    def directions(self, transformed: Tensor) -> Tensor:
        """The step's map, of each row."""
        return torch.cat([self.N * self.update(self.example(block))["student"] for block in self._blocks(transformed)])

    def held_numbers(self) -> dict[str, float]:
        """The memory of one number that is now constant."""
        symbols = [entry.symbol for entry in self.rule.numbers if entry.symbol in self.assigned]
        return {symbol: self.memory[symbol].item() for symbol in symbols}

    def _applied(self, method: str, values: Values) -> Values:
        new = self.rule.apply(method, values)
        self.assigned |= new.keys() & self.memory.keys()
        return values | new

    def _blocks(self, inputs: Tensor) -> tuple[Tensor, ...]:
        return torch.split(inputs, max(_NUMBERS_AT_ONCE // self.N, 1))

    def _in_order_of_the_input(self) -> list[tuple[Rule, str]]:
        """It passes inwards through the transforms, and then inwards through the updates."""
        rule = self.rule.rule
        inwards = definers(rule, "settle")[::-1]
        transforming = definers(rule, TRANSFORM) if self.rule.transforms else []
        first = [(layer, TRANSFORM) for layer in inwards if layer in transforming]
        return first + [(layer, UPDATE) for layer in inwards if layer not in transforming]

    def _reaching(self, layer: Rule, method: str, rows: Floats) -> Iterator[Tensor]:
        """The rows as this method of the layer is given them, in blocks."""
        arrived = []

        def intercept(*arguments: Any) -> Tensor:
            example: Example = arguments[-1]
            arrived.append(example.xi)
            return example.xi

        size = max(_NUMBERS_AT_ONCE // self.N, 1)
        for first in range(0, len(rows), size):
            raise_if_stopped()
            with replaced(layer, method, intercept):
                values = self.transform(self.example(torch.tensor(rows[first : first + size])))
                if method == UPDATE:
                    self.update(values)
            yield arrived[0] if arrived else values["xi"]
            arrived.clear()

    def _settle(self, layer: Rule, mean: Tensor, variance: Tensor) -> None:
        with contextlib.ExitStack() as stack:
            if isinstance(layer, Remedy):  # the wrapped rule gets the moments of its own inputs
                stack.enter_context(replaced(layer.rule, "settle", lambda *_, **__: None))
            try:
                layer.settle(mean + _LEAST_MEAN * variance.sqrt(), variance)
                self.memory = self._stored_memory()
            except Exception as error:
                reason = f"{title_of(layer, 'settle')} fails: {describe_exception(error)}"
                raise NoTheory(reason.removesuffix(".")) from error

    def _stored_memory(self) -> Values:
        found = {}
        for entry in self.rule.memory:
            value = torch.as_tensor(getattr(self.rule.rule.get_submodule(entry.path), entry.name), dtype=torch.float64)
            found[entry.symbol] = value.expand(1, self.N if entry.per_weight else 1)
        return found


def _moments(blocks: Iterator[Tensor]) -> tuple[Tensor, Tensor]:
    """Each column's mean and variance, as rows."""
    parts = [(len(block), *torch.var_mean(block, 0, correction=0)) for block in blocks]
    counts, variances, means = zip(*parts, strict=True)
    shares = torch.tensor([counts], dtype=torch.float64) / sum(counts)
    mean = shares @ torch.stack(means)
    return mean, shares @ (torch.stack(variances) + (torch.stack(means) - mean) ** 2)
