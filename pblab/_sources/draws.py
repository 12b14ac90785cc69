"""The examples as tensors, on any device."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vecdot

from pblab._core.data import Data
from pblab._core.problem import Problem, bias_direction, sigma
from pblab._core.validation import Integers
from pblab._sources.drift import Drift, drift_step
from pblab._sources.normals import normals
from pblab._sources.stream import BLOCK_BITS, WORD, Stream, example_at, flipped, words


def tie_of(problem: Problem | Data, dtype: torch.dtype, given_teacher: bool = False) -> float:
    """A teacher's field this near 0 is 0 but for rounding, as for ξ = (1, …, 1) at λ₂ = 0. Its label is +1."""
    if isinstance(problem, Data) or problem.inputs == "gaussian":
        return 0.0
    if bias_direction(problem, problem.lambda2 or 0.0)[1] < 1e-6:
        return 0.5 / math.sqrt(problem.N)  # equal weights round badly, but their fields are multiples of N^−½
    return max(16, 4 * math.sqrt(problem.N) * given_teacher) * torch.finfo(dtype).eps


def drifts(problem: Problem | Data) -> bool:
    return (
        isinstance(problem, Problem) and problem.drift > 0 and bias_direction(problem, problem.lambda2 or 0)[1] > 1e-6
    )


def fields_of(weights: Tensor, inputs: Tensor) -> Callable[[], Tensor]:
    """Gives their products row by row, whatever they hold by then. Making views anew would slow each step."""
    if weights.dtype != torch.float64:  # a process-wide setting may coarsen a product of matrices in float32
        return lambda: vecdot(weights, inputs)
    rows, columns = weights.unsqueeze(1), inputs.unsqueeze(1).mT
    return lambda: torch.bmm(rows, columns).view(-1)


def _signs(stream: Stream, N: int, runs: Tensor, examples: Tensor) -> Tensor:
    """Inputs ±1 as int8."""
    blocks = torch.arange(-(-N // BLOCK_BITS), device=runs.device)
    below: Any = 0
    for place in range(stream.digits):  # compares a uniform number with the threshold, from the last digit up
        digit = stream.digits - 1 - place
        zeros = torch.stack(words(stream.inputs_key, runs[:, None], examples[..., None], blocks, digit), -1) ^ WORD
        below = zeros | below if stream.threshold >> place & 1 else zeros & below
    # The product copies a byte eight times, and the mask keeps another of its bits in each copy.
    spread = below.int().view(torch.uint8).long().mul_(0x0101010101010101).bitwise_and_(0x8040201008040201 - 2**64)
    inputs: Tensor = spread.view(torch.uint8).clamp_(max=1).view(torch.int8)
    return inputs.add_(inputs).sub_(1).view(len(examples), len(runs), -1)[..., :N]


class Source:
    """The examples of some runs.

    Attributes:
        teacher: Of shape [runs, N]. A drift changes it in place. Data take only its shape and dtype.
        labeller: The teacher that gives the labels. On a finite set it is the first.
        inputs: Where each step's inputs are put.
    """

    def __init__(
        self, problem: Problem | Data, seed: int, runs: Integers, teacher: Tensor, lambda2: Tensor, tie: float
    ) -> None:
        self._problem, self._stream, self._runs, self._tie = problem, Stream.of(problem, seed), runs, tie
        self._drift, self._lambda2 = Drift.of(problem) if drifts(problem) else None, lambda2
        self.teacher, self._device = teacher, teacher.device
        self.labeller = teacher.clone() if self._drift and self._stream.size else teacher
        self.inputs = torch.empty_like(teacher)
        self._labellers_fields = fields_of(self.labeller, self.inputs)
        # Drawing many examples at once spreads the cost of the generator's many small operations.
        self._block = max(1, min(256, (2**21 if teacher.is_cpu else 2**26) // teacher.numel()))

    def steps(self, first: int, last: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Each step's inputs [runs, N] and labels. The next step overwrites the inputs."""
        for begin in range(first, last, self._block):
            steps = np.arange(begin, min(begin + self._block, last))[:, None]
            yield from self._labelled(example_at(self._stream, self._runs, steps) if self._stream.size else steps)

    def training_set(self) -> Iterator[tuple[Tensor, Tensor]]:
        for begin in range(0, self._stream.size, self._block):
            yield from self._labelled(np.arange(begin, min(begin + self._block, self._stream.size))[:, None])

    def drift(self, step: int) -> None:
        """Moves the teacher, once the step's example has been learned."""
        if self._drift:
            g = normals(self._stream.drift_key, self._runs, np.full((1, self._runs.size), step), self._problem.N)[0]
            B, random = self.teacher.to(self._lambda2.dtype), self._tensor(g).to(self._lambda2.dtype)
            sums = (B.sum(1), vecdot(B, B), random.sum(1), vecdot(random, random), vecdot(random, B))
            x, y, z = (value[:, None] for value in drift_step(self._drift, self._lambda2, *sums))
            self.teacher.copy_(x * B + y * random + z)

    def _labelled(self, examples: Integers) -> Iterator[tuple[Tensor, Tensor]]:
        problem, stream, inputs = self._problem, self._stream, self.inputs
        each = np.broadcast_to(examples, (len(examples), self._runs.size))
        if isinstance(problem, Data):
            for rows in each:
                yield inputs.copy_(self._tensor(problem.inputs[rows])), self._tensor(problem.labels[rows]).to(inputs)
            return
        if problem.inputs == "gaussian":
            scatter = normals(stream.normal_key, self._runs, each, problem.N).astype(np.float64)
            block = self._tensor(problem.bias + sigma(problem) * scatter)
        else:
            block = _signs(stream, problem.N, self._tensor(self._runs), self._tensor(examples))
        flips = flipped(stream, self._runs, each) if stream.flip_below else np.zeros(each.shape)
        noise = self._tensor(1.0 - 2 * flips).to(inputs)
        least = inputs.new_full((), -self._tie)
        for entries, above, below in zip(block, noise, -noise, strict=True):
            yield inputs.copy_(entries), torch.where(self._labellers_fields() >= least, above, below)

    def _tensor(self, array: Any) -> Tensor:
        tensor = torch.from_numpy(array)
        return tensor.to(self._device, self.teacher.dtype if tensor.is_floating_point() else None)
