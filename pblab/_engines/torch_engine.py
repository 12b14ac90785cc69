"""The `torch` engine: batched tensors on any device, any valid rule."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.linalg import vecdot, vector_norm

from pblab._core.host import raise_if_stopped
from pblab._core.step import loss_of
from pblab._core.support import DATA, GIVEN_STUDENTS, MODEL, SCALAR_RULES, STEPS, VECTOR_RULES, Support
from pblab._core.validation import Arrays, Integers
from pblab._engines.base import ALIVE, Engine, Records
from pblab._engines.batch import Batch
from pblab._engines.cpu.measuring import Snapshots, Space, measure, needs_snapshots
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

    def measure(self, records: Records, vectors: Tensor, stops: Integers, recorded: int | None) -> None:
        """From the measured vectors [runs, stops, K, N], on the CPU."""
        kept = (self.tensors[name].cpu().numpy() for name in ("teacher", "first_teacher") if name in self.tensors)
        space = Space.of(self.batch, next(kept, None), next(kept, None))
        measure([Snapshots(self.batch, vectors.cpu().numpy(), records)], space, stops, recorded)

    def restore(self, saved: Arrays) -> None:
        for name, tensor in self.tensors.items():
            tensor.copy_(torch.tensor(saved[name], device="cpu"))


class TorchEngine(OnDevice):
    name = "torch"
    support = Support.of(
        *(*MODEL, *DATA, *STEPS, *SCALAR_RULES, *VECTOR_RULES, *GIVEN_STUDENTS),
        *("other_source", "uncompiled", "cuda", "another device"),
        limit="it runs the model that the manual describes",
    )
    is_compiled = False
    weight_copies = 8
    copies_of_batch = 8
    work_per_weight = 8

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        setup = batch.setup
        runs = len(self.runs)
        self.rule = setup.rule.on_device(batch.device)
        self.widest = widest_dtype(self.device)
        self.reads_geometry = not set(GEOMETRY_INPUTS).isdisjoint(self.rule.inputs)
        inputs = self.student.new_empty((runs, setup.batch_size, setup.N))
        self.teachers = None if self.teacher is None else self.teacher.view(runs, setup.M, setup.N)
        self.draws = setup.source.draws(batch.seed, batch.indices, inputs, self.teachers)
        self.mean_input = self.to_device(setup.source.mean_input().astype(batch.real)).to(self.widest)
        self.tensors |= self.draws.state
        units = self.student.view(runs, setup.K, setup.N)
        self.learner = TorchLearner(self.rule, units, inputs, self._first_memory(), setup.weight_decay)

    def state(self) -> Arrays:
        state = super().state()
        if "measured_weights" in self.rule.methods:
            state["measured"] = self.learner.measured().cpu().numpy().reshape(self.student.shape)
        return state

    def advance(self, first: int, stops: Integers, recorded: int | None = None) -> Records:
        self.setup.require_unchanged()
        # Quicker, but it has no autograd, which code without a program may use, and hides a memory's `+=`.
        is_plain_code = self.rule.programs and not (self.setup.target and self.setup.target.obstacle)
        with torch.inference_mode(bool(is_plain_code) and not self.rule.memory):
            on_device, vectors = self.learn_through(first, stops)
        records = {name: values.cpu().double().numpy() for name, values in on_device.items()}
        if vectors:
            self.measure(records, torch.stack(vectors, 1), stops, recorded)
        return records

    def learn_through(self, first: int, stops: Integers) -> tuple[Tensors, list[Tensor]]:
        """The records, and the measured vectors if they are needed. Nothing in it waits for the device."""
        setup = self.setup
        last = int(stops[-1])
        wanted = set(stops.tolist())
        clock = self.learner.clock(np.arange(first, last), setup.eta.for_examples(first, last, setup.N))
        learned = torch.zeros_like(self.runs)  # batches
        losses = torch.zeros_like(self.runs, dtype=self.widest if setup.source.regression else torch.int64)
        records = []
        vectors = []

        def record() -> None:
            measured = self.learner.measured()
            records.append(self.records_of(measured) | {"mistakes": losses.clone()})
            if needs_snapshots(setup, has_weights=True):
                vectors.append(measured.clone())

        if first in wanted:
            record()
        batches = self.draws.batches(first, last)
        for end, now in zip(range(first + setup.batch_size, last + 1, setup.batch_size), clock, strict=True):
            raise_if_stopped()
            further = self.further_inputs()  # before the teacher drifts within the batch
            T = next(batches)
            output, sound = self.learner.learn(T, now, further)
            learned += sound
            losses += loss_of(output.detach(), T, setup.source.regression).view(len(sound), -1).sum(1) * sound
            self.draws.after(end - 1)
            if end in wanted:
                record()
        unchanged = self.learner.is_sound(vector_norm(self.learner.student, dim=2)) | (self.failed_at != ALIVE)
        self.failed_at.copy_(torch.where(unchanged, self.failed_at, first + setup.batch_size * learned))
        return {name: torch.stack([each[name] for each in records], 1) for name in records[0]}, vectors

    def further_inputs(self) -> Tensors:
        """Those that the rule declares, but t."""
        values = {"lambda2": self.lambda2} if "lambda2" in self.rule.inputs else {}
        if not self.reads_geometry:
            return values
        found = self.order_parameters(self.learner.student)
        is_zero = found["Q"] == 0
        length = torch.where(is_zero, torch.inf, found["Q"].sqrt())
        values["lambda1"] = found["S"] / length
        if self.teacher is not None:
            values["omega"] = (found["R"] / length).clamp(-1, 1)
            values["theta"] = torch.where(is_zero, torch.pi / 2, torch.atan2(found["across"], found["R"]))
        return {name: value.to(self.rule.dtype) for name, value in values.items()}

    def records_of(self, measured: Tensor) -> Tensors:
        records = self.order_parameters(measured)
        for memory in self.rule.numbers:
            of_units = self.learner.memory[memory.symbol].to(self.widest, copy=True)
            records[memory.record] = of_units if memory.per_unit else of_units[:, 0]
        return records

    def order_parameters(self, vectors: Tensor) -> Tensors:
        """S of each unit, and the others of the first unit and the first teacher."""
        units = vectors.to(self.widest)
        student = units[:, 0]
        entries = self.setup.source.entries
        S = entries.bias * units.sum(2) if entries else vecdot(units, self.mean_input)
        found = {"Q": vecdot(student, student), "S": S if self.rule.units else S[:, 0]}
        if self.teachers is not None:
            teacher = self.teachers[:, 0].to(self.widest)
            found["R"] = vecdot(student, teacher)
            found["across"] = vector_norm(student - found["R"][:, None] * teacher, dim=1)
        return found

    def _first_memory(self) -> Tensors:
        """By symbol, as the learner takes it. It also goes into the state."""
        runs, K, N = len(self.runs), self.setup.K, self.setup.N
        memory: Tensors = {}
        if self.rule.numbers:
            numbers = self.student.new_tensor([each.initial for each in self.rule.numbers]).repeat(runs, K, 1)
            self.tensors["numbers"] = numbers if self.rule.units else numbers[:, 0]
            memory |= {each.symbol: numbers[..., k] for k, each in enumerate(self.rule.numbers)}
        for each in self.rule.vectors:
            shape = (runs, N) if each in self.rule.shared_vectors else self.student.shape
            entries = (N, N) if each.matrix else (N,)
            first = self.student.new_tensor(each.first_value(N))
            self.tensors[each.record] = first.expand(*shape[:-1], *entries).clone()
            memory[each.symbol] = self.tensors[each.record].view(runs, -1, *entries)
        return memory
