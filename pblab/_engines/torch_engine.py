"""The `torch` engine, which is the model's definition: batched tensors on any device, any valid rule."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.linalg import vecdot, vector_norm

from pblab._core.validation import Floats, Integers
from pblab._engines.base import ALIVE, Engine, computes_in
from pblab._engines.batch import Batch, limits_of_Q, tie_of
from pblab._rule.rule import GEOMETRY_INPUTS
from pblab._sources.draws import draw, labels


class OnDevice(Engine):
    """An engine whose state is tensors."""

    def __init__(self, batch: Batch) -> None:
        self.problem, self.eta, self.device = batch.setup.problem, batch.setup.eta, batch.device
        self.teacher, self.student = map(self.to_device, batch.weights())
        self.runs, self.lambda2 = self.to_device(batch.indices), self.to_device(batch.lambda2().astype(batch.real))
        self.failed_at, self.tie = torch.full_like(self.runs, ALIVE), tie_of(self.problem, batch.setup.rule.dtype)

    def to_device(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def state(self) -> dict[str, NDArray[Any]]:
        return {name: getattr(self, name).cpu().numpy() for name in ("student", "teacher", "failed_at")}

    def failures(self) -> Integers:
        return self.failed_at.cpu().numpy()

    def restore(self, saved: dict[str, NDArray[Any]]) -> None:
        for name in ("student", "teacher", "failed_at"):
            getattr(self, name).copy_(torch.tensor(saved[name], device="cpu"))


class TorchEngine(OnDevice):
    name = "torch"

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        self.stream, self.rule = batch.stream, batch.setup.rule.on_device(batch.device)
        self.widest = torch.float64 if computes_in(torch.float64, self.device) else torch.float32
        self.shortest, self.longest = (limit**0.5 for limit in limits_of_Q(self.rule.dtype))
        self.reads_geometry = not set(GEOMETRY_INPUTS).isdisjoint(self.rule.inputs)

    def advance(self, first: int, stops: Integers) -> Floats:
        return self.walk(first, stops).cpu().double().numpy()

    @torch.inference_mode()
    def walk(self, first: int, stops: Integers) -> Tensor:
        """`advance`, left on the device. Nothing in it waits for the device."""
        last, N, wanted = int(stops[-1]), self.problem.N, set(stops.tolist())
        clock = np.stack([np.arange(first, last), self.eta.for_examples(first, last, N)]) / N
        times, rates = torch.from_numpy(clock).to(self.student)
        records = [self.measure()] if first in wanted else []
        inputs, learned = torch.empty_like(self.student), torch.full_like(self.runs, first)
        # Drawing many examples at once spreads the cost of the generator's many small operations.
        size = max(1, min(256, (2**21 if self.device.type == "cpu" else 2**28) // self.student.numel()))
        for begin in range(first, last, size):
            examples = torch.arange(begin, min(begin + size, last), device=self.device)
            signs, noise = draw(self.stream, N, self.runs, examples)
            part = slice(begin - first, begin - first + size)
            block = zip(
                signs, noise.to(inputs.dtype), times[part, None].repeat(1, len(self.runs)), rates[part], strict=True
            )
            for count, (entries, flips, t, rate) in enumerate(block, begin + 1):
                learned += self.learn(inputs.copy_(entries), flips, t, rate)
                if count in wanted:
                    records.append(self.measure())
        unchanged = self.is_sound(vector_norm(self.student, dim=1)) | (self.failed_at != ALIVE)
        self.failed_at.copy_(torch.where(unchanged, self.failed_at, learned))
        return torch.stack(records, -1)

    def learn(self, inputs: Tensor, noise: Tensor, t: Tensor, rate: Tensor) -> Tensor:
        """J ← J + (η/N) ξ T F[J, u, T]. Returns which runs could still take the step."""
        J, u = vector_norm(self.student, dim=1), vecdot(self.student, inputs)
        T = labels(self.teacher, inputs, noise, self.tie)
        F = self.rule({"J": J, "u": u, "T": T, "t": t, "lambda2": self.lambda2, **self.geometry()})
        sound = self.is_sound(J)
        self.student.addcmul_(inputs, torch.where(sound, rate * T * F, 0).unsqueeze(1))
        return sound

    def is_sound(self, J: Tensor) -> Tensor:
        return (J.clamp(self.shortest, self.longest) == J) | J.logical_not()

    def geometry(self) -> dict[str, Tensor]:
        if not self.reads_geometry:
            return {}
        Q, R, S, across = self.measure()
        length = torch.where(Q == 0, torch.inf, Q.sqrt())
        theta = torch.where(Q == 0, torch.pi / 2, torch.atan2(across, R))
        values = {"omega": (R / length).clamp(-1, 1), "theta": theta, "lambda1": S / length}
        return {name: value.to(self.rule.dtype) for name, value in values.items()}

    def measure(self) -> Tensor:
        student, teacher = self.student.to(self.widest), self.teacher.to(self.widest)
        R = vecdot(student, teacher)
        across = vector_norm(student - R[:, None] * teacher, dim=1)
        return torch.stack([vecdot(student, student), R, self.problem.bias * student.sum(1), across])
