"""The `torch` engine, which is the model's definition: batched tensors on any device, any valid rule."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.linalg import vecdot, vector_norm

from pblab._core.host import raise_if_stopped
from pblab._core.normality import concentration
from pblab._core.support import Support
from pblab._core.validation import Arrays, Integers
from pblab._engines.base import ALIVE, Engine, Records
from pblab._engines.batch import Batch, limits_of_Q
from pblab._rule.rule import GEOMETRY_INPUTS
from pblab._sources.devices import widest_dtype
from pblab._sources.draws import fields_of

Tensors = dict[str, Tensor]


class OnDevice(Engine):
    """An engine whose state is `tensors`."""

    def __init__(self, batch: Batch) -> None:
        teachers, students = batch.weights()
        self.setup = batch.setup
        self.device = batch.device
        self.student = self.to_device(students)
        self.teacher = None if teachers is None else self.to_device(teachers)
        self.runs = self.to_device(batch.indices)
        self.lambda2 = self.to_device(batch.lambda2().astype(batch.real))
        self.failed_at = torch.full_like(self.runs, ALIVE)
        self.tensors = {"student": self.student, "failed_at": self.failed_at}
        if self.teacher is not None:
            self.tensors["teacher"] = self.teacher

    def to_device(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def state(self) -> Arrays:
        return {name: tensor.cpu().numpy() for name, tensor in self.tensors.items()}

    def failures(self) -> Integers:
        return self.failed_at.cpu().numpy()

    def restore(self, saved: Arrays) -> None:
        for name, tensor in self.tensors.items():
            tensor.copy_(torch.tensor(saved[name], device="cpu"))


class TorchEngine(OnDevice):
    name = "torch"
    support = Support.of(
        *("bias", "noise", "inputs=gaussian", "training_set", "drift", "teacher"),
        *("data", "order=random", "order=shuffled", "order=given"),
        *("schedule", "weight_decay", "student", "several students", "dtype=float64", "dtype=float32"),
        *("t", "omega", "theta", "lambda1", "lambda2", "memory", "memory per weight"),
        *("update_memory", "update_weights", "measured_weights", "uncompiled", "cuda", "another device"),
        limit="it runs the model that the manual describes",
    )
    is_compiled = False
    weight_copies = 8
    work_per_weight = 8

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        source = batch.setup.source
        self.rule = batch.setup.rule.on_device(batch.device)
        self.widest = widest_dtype(self.device)
        self.shortest, self.longest = (limit**0.5 for limit in limits_of_Q(self.rule.dtype))
        self.reads_geometry = not set(GEOMETRY_INPUTS).isdisjoint(self.rule.inputs)
        self.draws = source.draws(batch.seed, batch.indices, self.student, self.teacher)
        self.fields = fields_of(self.student, self.draws.inputs)
        self.mean_input = self.to_device(source.mean_input().astype(batch.real)).to(self.widest)
        self.zero = self.student.new_zeros(())
        self.tensors |= self.draws.state
        self.memory: Tensors = {}  # by symbol
        if self.rule.numbers:
            first = self.student.new_tensor([memory.initial for memory in self.rule.numbers])
            numbers = self.tensors["numbers"] = first.repeat(len(self.runs), 1)
            self.memory |= {memory.symbol: numbers[:, k] for k, memory in enumerate(self.rule.numbers)}
        for memory in self.rule.vectors:
            self.memory[memory.symbol] = self.tensors[memory.record] = torch.full_like(self.student, memory.initial)

    def state(self) -> Arrays:
        state = super().state()
        if "measured_weights" in self.rule.methods:
            state["measured"] = self.measured().cpu().numpy()
        return state

    def advance(self, first: int, stops: Integers, recorded: int | None = None) -> Records:
        self.setup.require_unchanged()
        # Quicker, but it has no autograd, which a rule without a program may use, and hides a memory's `+=`.
        with torch.inference_mode(bool(self.rule.programs) and not self.rule.memory):
            on_device, vectors = self.learn_through(first, stops)
        records = {name: values.cpu().double().numpy() for name, values in on_device.items()}
        wanted = vectors[:recorded]
        errors = self.draws.errors(torch.stack(wanted, 1)) if wanted else {}
        for name in self.setup.source.error_names:
            records[name] = np.full((len(self.runs), len(stops)), np.nan)
            records[name][:, : len(wanted)] = errors.get(name, np.nan)
        return records

    def learn_through(self, first: int, stops: Integers) -> tuple[Tensors, list[Tensor]]:
        """The records, and the measured vectors if there are errors to count. Nothing in it waits for the device."""
        last = int(stops[-1])
        wanted = set(stops.tolist())
        clock = self.clock(first, last)
        learned = torch.full_like(self.runs, first)
        records = []
        vectors = []

        def record() -> None:
            measured = self.measured()
            records.append(self.records_of(measured))
            if self.setup.source.error_names:
                vectors.append(measured.clone())

        if first in wanted:
            record()
        steps = zip(self.draws.steps(first, last), *clock.values(), strict=True)
        for step, ((inputs, T), *now) in enumerate(steps, first):
            raise_if_stopped()
            learned += self.learn(inputs, T, dict(zip(clock, now, strict=True)))
            self.draws.after(step)
            if step + 1 in wanted:
                record()
        unchanged = self.is_sound(vector_norm(self.student, dim=1)) | (self.failed_at != ALIVE)
        self.failed_at.copy_(torch.where(unchanged, self.failed_at, learned))
        return {name: torch.stack([each[name] for each in records], -1) for name in records[0]}, vectors

    def clock(self, first: int, last: int) -> Tensors:
        """What a step knows in advance, as [steps, runs]. Each entry costs time in every step, so none is idle."""
        N = self.setup.N
        seen = np.arange(first, last)
        etas = self.setup.eta.for_examples(first, last, N)
        clock = {"rate": etas / N}
        if "t" in self.rule.inputs:
            clock["t"] = seen / N
        if self.rule.methods:
            clock |= {"seen": seen, "eta": etas, "N": np.full(seen.size, N)}
        if self.setup.weight_decay:
            clock["shrink"] = 1 - etas * self.setup.weight_decay / N
        table = torch.from_numpy(np.stack(list(clock.values()))).to(self.student)
        return dict(zip(clock, table.unsqueeze(2).expand(-1, -1, len(self.runs)), strict=True))

    def learn(self, inputs: Tensor, T: Tensor, clock: Tensors) -> Tensor:
        """J ← J + (η/N)(ξTF − γJ), or the rule's own update. Returns which runs could still take the step."""
        J = vector_norm(self.student, dim=1)
        example = {"J": J, "u": self.fields(), "T": T, **clock}
        F = self.rule({**example, "lambda2": self.lambda2, **self.geometry(), **self.memory}).detach()
        sound = self.is_sound(J)
        example |= {"F": F, "step": torch.where(sound, clock["rate"] * T * F, self.zero)}
        if self.setup.weight_decay:
            self.student.mul_(torch.where(sound, clock["shrink"], 1).unsqueeze(1))
        if "update_weights" in self.rule.methods:
            given = _as_columns({**example, **self.memory, "student": self.student, "xi": inputs})
            found = self.rule.apply("update_weights", given)
            self.student.copy_(torch.where(sound.unsqueeze(1), found.pop("student").detach(), self.student))
            self.remember(found)
        else:
            self.student.addcmul_(inputs, example["step"].unsqueeze(1))
        if "update_memory" in self.rule.methods:
            self.remember(self.rule.apply("update_memory", example | self.memory))
        return sound

    def remember(self, assigned: Tensors) -> None:
        for symbol, value in assigned.items():
            self.memory[symbol].copy_(value.detach().view_as(self.memory[symbol]))

    def is_sound(self, J: Tensor) -> Tensor:
        return (J.clamp(self.shortest, self.longest) == J) | J.logical_not()

    def geometry(self) -> Tensors:
        if not self.reads_geometry:
            return {}
        found = self.order_parameters(self.student)
        is_zero = found["Q"] == 0
        length = torch.where(is_zero, torch.inf, found["Q"].sqrt())
        values = {"lambda1": found["S"] / length}
        if self.teacher is not None:
            values["omega"] = (found["R"] / length).clamp(-1, 1)
            values["theta"] = torch.where(is_zero, torch.pi / 2, torch.atan2(found["across"], found["R"]))
        return {name: value.to(self.rule.dtype) for name, value in values.items()}

    def measured(self) -> Tensor:
        if "measured_weights" not in self.rule.methods:
            return self.student
        given = _as_columns({"student": self.student, **self.memory})
        return self.rule.apply("measured_weights", given)["student"].detach()

    def records_of(self, measured: Tensor) -> Tensors:
        records = self.order_parameters(measured)
        for memory in self.rule.numbers:
            records[memory.record] = self.memory[memory.symbol].to(self.widest, copy=True)
        if self.setup.may_concentrate:
            records["concentration"] = concentration(measured, self.teacher)
        return records

    def order_parameters(self, vectors: Tensor) -> Tensors:
        student = vectors.to(self.widest)
        entries = self.setup.source.entries
        S = entries.bias * student.sum(1) if entries else vecdot(student, self.mean_input)
        found = {"Q": vecdot(student, student), "S": S}
        if self.teacher is not None:
            teacher = self.teacher.to(self.widest)
            found["R"] = vecdot(student, teacher)
            found["across"] = vector_norm(student - found["R"][:, None] * teacher, dim=1)
        return found


def _as_columns(values: Tensors) -> Tensors:
    return {name: value.unsqueeze(1) if value.ndim == 1 else value for name, value in values.items()}
