"""One step of learning on tensors. This is the model's definition, to which the compiled loops are held."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vecdot, vector_norm

from pblab._core.step import step_of
from pblab._core.validation import Floats, Integers
from pblab._engines.batch import limits_of_Q
from pblab._rule.validated import ValidatedRule
from pblab._sources.draws import fields_of

Tensors = dict[str, Tensor]


class TorchLearner:
    """Some students of one rule, each with its own input.

    Attributes:
        student, inputs: Of shape [runs, N]. The caller puts each example into `inputs`.
        memory: By symbol, with a number or a row for each run.
    """

    def __init__(
        self, rule: ValidatedRule, student: Tensor, inputs: Tensor, memory: Tensors, weight_decay: float
    ) -> None:
        self.rule = rule
        self.student = student
        self.inputs = inputs
        self.memory = memory
        self._weight_decay = weight_decay
        self._raw_fields = fields_of(student, inputs)
        self._shortest, self._longest = (limit**0.5 for limit in limits_of_Q(rule.dtype))
        self._zero = student.new_zeros(())

    def clock(self, seen: Integers, etas: Floats) -> Iterator[Tensors]:
        """What each of some steps knows in advance. Each entry costs time in every step, so none is idle."""
        runs, N = self.student.shape
        clock = {"rate": etas / N}
        if "t" in self.rule.inputs:
            clock["t"] = seen / N
        if self.rule.methods:
            clock |= {"seen": seen, "eta": etas, "N": np.full(seen.size, N)}
        if self._weight_decay:
            clock["shrink"] = 1 - etas * self._weight_decay / N
        table = torch.from_numpy(np.stack(list(clock.values()))).to(self.student)
        for now in zip(*table.unsqueeze(2).expand(-1, -1, runs), strict=True):
            yield dict(zip(clock, now, strict=True))

    def learn(self, T: Tensor, clock: Tensors, further: Tensors) -> tuple[Tensor, Tensor]:
        """J ← J + (η/N)(ξTF − γJ), or the rule's own update. `further` has the rule's other keyword inputs.

        Returns the measured vector's field from before, and which runs could still take the step.
        """
        inputs = self.inputs
        u = self._raw_fields()
        answered = vecdot(self.measured(), inputs) if "measured_weights" in self.rule.methods else u
        if self.rule.transforms:
            inputs = self._transformed(clock)
            u = vecdot(self.student, inputs)

        J = vector_norm(self.student, dim=1)
        example = {"J": J, "u": u, "T": T, **clock}
        F = self.rule({**example, **further, **self.memory}).detach()
        sound = self.is_sound(J)
        example |= {"F": F, "step": torch.where(sound, step_of(clock["rate"], T, F), self._zero)}
        if self._weight_decay:
            self.student.mul_(torch.where(sound, clock["shrink"], 1).unsqueeze(1))
        if "update_weights" in self.rule.methods:
            given = _as_columns({**example, **self.memory, "student": self.student, "xi": inputs})
            found = self.rule.apply("update_weights", given)
            self.student.copy_(torch.where(sound.unsqueeze(1), found.pop("student").detach(), self.student))
            self._remember(found)
        else:
            self.student.addcmul_(inputs, example["step"].unsqueeze(1))
        if "update_memory" in self.rule.methods:
            self._remember(self.rule.apply("update_memory", example | self.memory))
        return answered, sound

    def measured(self) -> Tensor:
        if "measured_weights" not in self.rule.methods:
            return self.student
        given = _as_columns({"student": self.student, **self.memory})
        return self.rule.apply("measured_weights", given)["student"].detach()

    def is_sound(self, J: Tensor) -> Tensor:
        return (J.clamp(self._shortest, self._longest) == J) | J.logical_not()

    def _transformed(self, clock: Tensors) -> Tensor:
        found = self.rule.apply("transform_input", _as_columns({**clock, **self.memory, "xi": self.inputs}))
        transformed = found.pop("xi").detach()
        self._remember(found)
        return transformed

    def _remember(self, assigned: Tensors) -> None:
        for symbol, value in assigned.items():
            self.memory[symbol].copy_(value.detach().view_as(self.memory[symbol]))


def _as_columns(values: Tensors) -> Tensors:
    return {name: value.unsqueeze(1) if value.ndim == 1 else value for name, value in values.items()}
