"""The `torch` engine: batched tensors on any device, any valid rule."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.linalg import vecdot, vector_norm

from pblab._core.host import raise_if_stopped
from pblab._core.step import is_mistake
from pblab._core.support import Support
from pblab._core.validation import Arrays, Integers
from pblab._engines.base import ALIVE, Engine, Records
from pblab._engines.batch import Batch
from pblab._engines.cpu.counting import counted_records
from pblab._engines.torch_step import Tensors, TorchLearner
from pblab._rule.rule import GEOMETRY_INPUTS
from pblab._sources.devices import widest_dtype


class OnDevice(Engine):
    """An engine whose state is `tensors`."""

    def __init__(self, batch: Batch) -> None:
        teachers, students = batch.weights()
        self.batch = batch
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

    def counted(self, vectors: list[Tensor], stops: Integers) -> Records:
        """From the measured vectors at the first stops. They are counted on the CPU."""
        if not (vectors and self.setup.may_count):
            return {}
        assert self.teacher is not None
        return counted_records(self.batch, self.teacher.cpu().numpy(), torch.stack(vectors, 1).cpu().numpy(), stops)

    def restore(self, saved: Arrays) -> None:
        for name, tensor in self.tensors.items():
            tensor.copy_(torch.tensor(saved[name], device="cpu"))


class TorchEngine(OnDevice):
    name = "torch"
    support = Support.of(
        *("bias", "noise", "inputs=gaussian", "training_set", "drift", "teacher"),
        *("other_source", "data", "order=random", "order=shuffled", "order=given"),
        *("schedule", "weight_decay", "student", "several students", "dtype=float64", "dtype=float32"),
        *("t", "omega", "theta", "lambda1", "lambda2", "memory", "memory per weight"),
        *("transform_input", "update_memory", "update_weights", "measured_weights"),
        *("uncompiled", "cuda", "another device"),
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
        self.reads_geometry = not set(GEOMETRY_INPUTS).isdisjoint(self.rule.inputs)
        self.draws = source.draws(batch.seed, batch.indices, self.student, self.teacher)
        self.mean_input = self.to_device(source.mean_input().astype(batch.real)).to(self.widest)
        self.tensors |= self.draws.state
        self.memory: Tensors = {}  # by symbol
        if self.rule.numbers:
            first = self.student.new_tensor([memory.initial for memory in self.rule.numbers])
            numbers = self.tensors["numbers"] = first.repeat(len(self.runs), 1)
            self.memory |= {memory.symbol: numbers[:, k] for k, memory in enumerate(self.rule.numbers)}
        for memory in self.rule.vectors:
            self.memory[memory.symbol] = self.tensors[memory.record] = torch.full_like(self.student, memory.initial)
        self.learner = TorchLearner(self.rule, self.student, self.draws.inputs, self.memory, self.setup.weight_decay)

    def state(self) -> Arrays:
        state = super().state()
        if "measured_weights" in self.rule.methods:
            state["measured"] = self.learner.measured().cpu().numpy()
        return state

    def advance(self, first: int, stops: Integers, recorded: int | None = None) -> Records:
        self.setup.require_unchanged()
        # Quicker, but it has no autograd, which a rule without a program may use, and hides a memory's `+=`.
        with torch.inference_mode(bool(self.rule.programs) and not self.rule.memory):
            on_device, vectors = self.learn_through(first, stops)
        records = {name: values.cpu().double().numpy() for name, values in on_device.items()}
        wanted = vectors[:recorded]
        errors = self.draws.errors(torch.stack(wanted, 1)) if wanted and self.setup.source.error_names else {}
        for name in self.setup.source.error_names:
            records[name] = np.full((len(self.runs), len(stops)), np.nan)
            records[name][:, : len(wanted)] = errors.get(name, np.nan)
        return records | self.counted(wanted, stops)

    def learn_through(self, first: int, stops: Integers) -> tuple[Tensors, list[Tensor]]:
        """The records, and the measured vectors if there are errors to count. Nothing in it waits for the device."""
        last = int(stops[-1])
        wanted = set(stops.tolist())
        clock = self.learner.clock(np.arange(first, last), self.setup.eta.for_examples(first, last, self.setup.N))
        learned = torch.full_like(self.runs, first)
        mistakes = torch.zeros_like(self.runs)
        records = []
        vectors = []

        def record() -> None:
            measured = self.learner.measured()
            records.append(self.records_of(measured) | {"mistakes": mistakes.clone()})
            if self.setup.source.error_names or self.setup.may_count:
                vectors.append(measured.clone())

        if first in wanted:
            record()
        for step, ((_, T), now) in enumerate(zip(self.draws.steps(first, last), clock, strict=True), first):
            raise_if_stopped()
            field, sound = self.learner.learn(T, now, {"lambda2": self.lambda2, **self.geometry()})
            learned += sound
            mistakes += is_mistake(field, T) & sound
            self.draws.after(step)
            if step + 1 in wanted:
                record()
        unchanged = self.learner.is_sound(vector_norm(self.student, dim=1)) | (self.failed_at != ALIVE)
        self.failed_at.copy_(torch.where(unchanged, self.failed_at, learned))
        return {name: torch.stack([each[name] for each in records], -1) for name in records[0]}, vectors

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

    def records_of(self, measured: Tensor) -> Tensors:
        records = self.order_parameters(measured)
        for memory in self.rule.numbers:
            records[memory.record] = self.memory[memory.symbol].to(self.widest, copy=True)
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
