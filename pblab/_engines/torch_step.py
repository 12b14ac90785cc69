"""One step of learning on tensors. This is the model's definition, to which the compiled loops are held."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vector_norm

from pblab._core.step import step_of
from pblab._core.validation import Floats, Integers
from pblab._engines.batch import limits_of_Q
from pblab._rule.validated import ValidatedRule
from pblab._sources.draws import product_of

Tensors = dict[str, Tensor]


class _Seen(NamedTuple):
    """The student as all examples of a batch see it."""

    student: Tensor
    J: Tensor
    numbers: Tensors | None  # None where they need no copy
    sound: Tensor  # which runs can still take a step


class TorchLearner:
    """Some students of one rule, each with its own mini-batch. Values of examples come as [runs × batch].

    Attributes:
        student: Of shape [runs, K, N], also without hidden units.
        inputs: Of shape [runs, batch, N]. The caller puts each batch there.
        memory: By symbol. Each unit has a copy of every number, as [runs, K]. A vector is like the student, but a
            transform's has one row for all units.
    """

    def __init__(
        self, rule: ValidatedRule, student: Tensor, inputs: Tensor, memory: Tensors, weight_decay: float
    ) -> None:
        self.rule = rule
        self.student = student
        self.inputs = inputs
        self.memory = memory
        self._weight_decay = weight_decay
        self._runs, self._batch, _ = inputs.shape
        self._of_examples = (-1, rule.units) if rule.units else (-1,)
        self._raw_fields = product_of(inputs, student.mT)
        self._shortest, self._longest = (limit**0.5 for limit in limits_of_Q(rule.dtype))
        self._zero = student.new_zeros(())

    def clock(self, seen: Integers, etas: Floats) -> Iterator[Tensors]:
        """What each of some batches knows in advance. Each entry costs time in every step, so none is idle."""
        N = self.student.shape[2]
        clock = {"rate": etas / N}
        if "t" in self.rule.inputs:
            clock["t"] = seen / N
        if set(self.rule.methods) - {"output"}:
            clock |= {"seen": seen, "eta": etas, "N": np.full(seen.size, N)}
        if self._weight_decay:
            clock["shrink"] = np.repeat(1 - etas.reshape(-1, self._batch).sum(1) * self._weight_decay / N, self._batch)
        table = torch.from_numpy(np.stack(list(clock.values()))).to(self.student)
        shape = (len(clock), seen.size // self._batch, 1, self._batch)
        for now in table.view(shape).expand(-1, -1, self._runs, -1).unbind(1):
            yield dict(zip(clock, now.flatten(1), strict=True))

    def learn(self, T: Tensor, clock: Tensors, further: Tensors) -> tuple[Tensor, Tensor]:
        """J ← J + (η/N)(ξδ − γJ) summed over the batch, or the rule's own update for each example in turn.

        `further` has the rule's other keyword inputs for each run. Returns the measured student's outputs from before,
        and which runs could still take the step.
        """
        rule = self.rule
        is_batch = self._batch > 1
        u = self._raw_fields().view(self._of_examples)
        numbers = self._numbers()
        output = answered = rule.output({"u": u, **self._for_examples(numbers)})
        if "measured_weights" in rule.methods:
            answered = rule.output({"u": self._fields(self.inputs, self.measured()), **self._for_examples(numbers)})

        J = vector_norm(self.student, dim=2)
        example = {"u": u, "T": T, "output": output, **clock, **self._for_examples(further)}
        if not (is_batch and rule.handles_weights):
            seen = _Seen(self.student, J, None, self.is_sound(J))
            self._step(seen, self.inputs, example)
            return answered, seen.sound
        seen = _Seen(self.student.clone(), J, {name: x.clone() for name, x in numbers.items()}, self.is_sound(J))
        for k in range(self._batch):
            own = {name: x[k :: self._batch] for name, x in example.items() if name != "shrink" or k == 0}
            self._step(seen, self.inputs[:, k, None], own)
        return answered, seen.sound

    def measured(self) -> Tensor:
        if "measured_weights" not in self.rule.methods:
            return self.student
        given = self._by_unit({"student": self.student, **self.memory})
        return self.rule.apply("measured_weights", given)["student"].detach().reshape(self.student.shape)

    def is_sound(self, J: Tensor) -> Tensor:
        """For each run, from its units' lengths."""
        return ((J.clamp(self._shortest, self._longest) == J) | J.logical_not()).all(1)

    def _step(self, seen: _Seen, inputs: Tensor, example: Tensors) -> None:
        """On all examples of the batch, or on one of them."""
        rule = self.rule
        count = inputs.shape[1]
        if rule.transforms:
            inputs = self._transformed(inputs, example)
            example["u"] = self._fields(inputs, seen.student)
        numbers = self._for_examples(seen.numbers or self._numbers(), count)
        if rule.transforms:
            example["output"] = rule.output(example | numbers)
        example |= self._for_examples({"J": seen.J.view(self._of_examples)}, count)
        F = example["F"] = rule(example | numbers).detach()
        rate, T = (example[name].unsqueeze(1) if rule.units else example[name] for name in ("rate", "T"))
        sound = seen.sound.view(-1, 1, 1)
        steps = torch.where(sound, step_of(rate, T, F, rule.is_delta).reshape(self._runs, count, -1), self._zero).mT
        if "shrink" in example:
            self.student.mul_(torch.where(sound, example["shrink"][::count, None, None], 1))
        if "update_weights" in rule.methods:
            given = self._by_unit({**example, **self.memory, "step": steps, "student": self.student, "xi": inputs})
            found = rule.apply("update_weights", given)
            self.student.copy_(torch.where(sound, found.pop("student").detach().view_as(self.student), self.student))
            self._remember({symbol: x.reshape(self.memory[symbol].shape) for symbol, x in found.items()})
        elif count == 1:
            self.student.addcmul_(inputs, steps)
        else:
            self.student.add_(product_of(steps, inputs)())
        if "update_memory" in rule.methods:
            example["step"] = steps.mT.reshape(F.shape)
            for k in range(count):
                self._remember(
                    rule.apply("update_memory", {name: x[k::count] for name, x in example.items()} | self._numbers())
                )

    def _fields(self, inputs: Tensor, student: Tensor) -> Tensor:
        return product_of(inputs, student.mT)().view(self._of_examples)

    def _numbers(self) -> Tensors:
        """As `forward` has them."""
        return {
            each.symbol: self.memory[each.symbol][:, slice(None) if each.per_unit else 0] for each in self.rule.numbers
        }

    def _for_examples(self, of_runs: Tensors, count: int | None = None) -> Tensors:
        repeats = count or self._batch
        return of_runs if repeats == 1 else {name: x.repeat_interleave(repeats, 0) for name, x in of_runs.items()}

    def _by_unit(self, values: Tensors) -> Tensors:
        """With a row for each unit of each run, as a method over the weights has them."""
        runs, K, _ = self.student.shape
        cubes = {name: x if x.ndim >= 3 else x.reshape(runs, -1, 1) for name, x in values.items()}
        return {name: x.expand(-1, K, *x.shape[2:]).flatten(0, 1) for name, x in cubes.items()}

    def _transformed(self, inputs: Tensor, example: Tensors) -> Tensor:
        given = {name: example[name].unsqueeze(1) for name in ("seen", "N")} | {"xi": inputs[:, 0]}
        for each in self.rule.transforms_memory:
            own = self.memory[each.symbol][:, 0]
            given[each.symbol] = own if each.per_weight else own[:, None]
        found = self.rule.apply("transform_input", given)
        transformed = found.pop("xi").detach()
        self._remember(found)
        return transformed.unsqueeze(1)

    def _remember(self, assigned: Tensors) -> None:
        """What has no axis of units goes to all of them."""
        for symbol, value in assigned.items():
            kept = self.memory[symbol]
            kept.copy_(value.detach().unsqueeze(1) if value.ndim < kept.ndim else value.detach())
