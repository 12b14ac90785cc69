"""The `torch` engine, which is the model's definition: batched tensors on any device, any valid rule."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.linalg import vecdot, vector_norm

from pblab._core.data import Data
from pblab._core.host import raise_if_stopped
from pblab._core.validation import Arrays, Floats, Integers
from pblab._engines.base import ALIVE, Engine, errors_on
from pblab._engines.batch import Batch, limits_of_Q
from pblab._engines.devices import why_not
from pblab._rule.rule import GEOMETRY_INPUTS
from pblab._sources.draws import Source, fields_of


class OnDevice(Engine):
    """An engine whose state is tensors."""

    def __init__(self, batch: Batch) -> None:
        self.setup, self.problem, self.device = batch.setup, batch.setup.problem, batch.device
        self.teacher, self.student = map(self.to_device, batch.weights())
        self.runs, self.lambda2 = self.to_device(batch.indices), self.to_device(batch.lambda2().astype(batch.real))
        self.failed_at = torch.full_like(self.runs, ALIVE)
        self.tensors = {"student": self.student, "failed_at": self.failed_at}
        self.tensors |= {} if isinstance(self.problem, Data) else {"teacher": self.teacher}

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

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        self.rule = batch.setup.rule.on_device(batch.device)
        self.widest = torch.float32 if why_not(torch.float64, self.device) else torch.float64
        self.shortest, self.longest = (limit**0.5 for limit in limits_of_Q(self.rule.dtype))
        self.reads_geometry = not set(GEOMETRY_INPUTS).isdisjoint(self.rule.inputs)
        lambda2 = torch.from_numpy(batch.lambda2()).to(self.device, self.widest)
        self.source = Source(self.problem, batch.seed, batch.indices, self.teacher, lambda2, batch.tie)
        self.fields, self.zero = fields_of(self.student, self.source.inputs), self.student.new_zeros(())
        numbers = self.student.new_tensor([memory.initial for memory in self.rule.numbers]).repeat(len(self.runs), 1)
        self.memory = {memory.symbol: numbers[:, k] for k, memory in enumerate(self.rule.numbers)}
        self.tensors |= {"numbers": numbers} if self.memory else {}
        for memory in self.rule.vectors:
            self.memory[memory.symbol] = torch.full_like(self.student, memory.initial)
            self.tensors[f"memory/{memory.key}"] = self.memory[memory.symbol]
        if self.source.labeller is not self.teacher:
            self.tensors["first_teacher"] = self.source.labeller

    def state(self) -> Arrays:
        own = {"measured": self.measured().cpu().numpy()} if "measured_weights" in self.rule.methods else {}
        return super().state() | own

    def advance(self, first: int, stops: Integers, recorded: int | None = None) -> Floats:
        self.setup.require_unchanged()
        # Quicker, but it has no autograd, which a rule without a program may use, and hides a memory's `+=`.
        with torch.inference_mode(bool(self.rule.programs) and not self.rule.memory):
            records, vectors = self.walk(first, stops)
        found: Floats = records.cpu().double().numpy()
        if not vectors:
            return found
        errors = np.full((1 + isinstance(self.problem, Data), *found.shape[1:]), np.nan)
        if wanted := vectors[:recorded]:
            errors[..., : len(wanted)] = self.errors(torch.stack(wanted, 1))
        return np.concatenate([found, errors])

    def walk(self, first: int, stops: Integers) -> tuple[Tensor, list[Tensor]]:
        """The records, and the measured vectors if there is a training error. Nothing in it waits for the device."""
        last, N, wanted = int(stops[-1]), self.problem.N, set(stops.tolist())
        seen, etas = np.arange(first, last), self.setup.eta.for_examples(first, last, N)
        clock = {"rate": etas / N}  # each entry costs time in every step
        clock |= {"t": seen / N} if "t" in self.rule.inputs else {}
        clock |= {"seen": seen, "eta": etas, "N": np.full(seen.size, N)} if self.rule.methods else {}
        clock |= {"shrink": 1 - etas * self.setup.weight_decay / N} if self.setup.weight_decay else {}
        table = torch.from_numpy(np.stack(list(clock.values()))).to(self.student)
        columns = table.unsqueeze(2).expand(-1, -1, len(self.runs))
        records, vectors, learned = [], [], torch.full_like(self.runs, first)

        def record() -> None:
            measured = self.measured()
            numbers = (self.memory[memory.symbol].to(self.widest) for memory in self.rule.numbers)
            records.append(torch.stack([*self.order_parameters(measured), *numbers]))
            vectors.extend([measured.clone()] if self.setup.is_finite else [])

        if first in wanted:
            record()
        for step, ((inputs, T), *now) in enumerate(zip(self.source.steps(first, last), *columns, strict=True), first):
            raise_if_stopped()
            learned += self.learn(inputs, T, dict(zip(clock, now, strict=True)))
            self.source.drift(step)
            if step + 1 in wanted:
                record()
        unchanged = self.is_sound(vector_norm(self.student, dim=1)) | (self.failed_at != ALIVE)
        self.failed_at.copy_(torch.where(unchanged, self.failed_at, learned))
        return torch.stack(records, -1), vectors

    def learn(self, inputs: Tensor, T: Tensor, clock: dict[str, Tensor]) -> Tensor:
        """J ← J + (η/N)(ξTF − γJ), or the rule's own update. Returns which runs could still take the step."""
        J, u = vector_norm(self.student, dim=1), self.fields()
        example = {"J": J, "u": u, "T": T, **clock}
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

    def remember(self, assigned: dict[str, Tensor]) -> None:
        for symbol, value in assigned.items():
            self.memory[symbol].copy_(value.detach().view_as(self.memory[symbol]))

    def is_sound(self, J: Tensor) -> Tensor:
        return (J.clamp(self.shortest, self.longest) == J) | J.logical_not()

    def geometry(self) -> dict[str, Tensor]:
        if not self.reads_geometry:
            return {}
        Q, R, S, across = self.order_parameters(self.student)
        length = torch.where(Q == 0, torch.inf, Q.sqrt())
        theta = torch.where(Q == 0, torch.pi / 2, torch.atan2(across, R))
        values = {"omega": (R / length).clamp(-1, 1), "theta": theta, "lambda1": S / length}
        return {name: value.to(self.rule.dtype) for name, value in values.items()}

    def measured(self) -> Tensor:
        if "measured_weights" not in self.rule.methods:
            return self.student
        given = _as_columns({"student": self.student, **self.memory})
        return self.rule.apply("measured_weights", given)["student"].detach()

    def order_parameters(self, vectors: Tensor) -> tuple[Tensor, ...]:
        student, teacher = vectors.to(self.widest), self.teacher.to(self.widest)
        R = vecdot(student, teacher)
        S = R if isinstance(self.problem, Data) else self.problem.bias * student.sum(1)
        return vecdot(student, student), R, S, vector_norm(student - R[:, None] * teacher, dim=1)

    def errors(self, vectors: Tensor) -> Floats:
        """Of vectors [runs, stops, N] on the training set, and on any test part."""
        if isinstance(self.problem, Data):
            return errors_on(self.problem, vectors.cpu().numpy())
        mistakes = torch.zeros(vectors.shape[:2], dtype=torch.int64, device=self.device)
        for inputs, T in self.source.training_set():
            mistakes += (vecdot(vectors, inputs.unsqueeze(1)) >= 0) != (T > 0).unsqueeze(1)
        return np.asarray(mistakes.cpu().numpy()[None] / self.problem.training_set)


def _as_columns(values: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: value.unsqueeze(1) if value.ndim == 1 else value for name, value in values.items()}
