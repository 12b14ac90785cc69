"""The examples as tensors, on any device."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vecdot

from pblab._core.problem import Problem, sigma
from pblab._core.step import is_mistake
from pblab._core.validation import Floats, Integers
from pblab._sources.devices import widest_dtype
from pblab._sources.drift import Drift, drift_step
from pblab._sources.normals import normals
from pblab._sources.stream import BLOCK_BITS, WORD, Stream, example_at, flipped, words

# Drawing many examples at once spreads the cost of the generator's many small operations.
_MOST_STEPS = 256
_MOST_ENTRIES_ON_CPU = 2**21
_MOST_ENTRIES_ON_GPU = 2**26


def fields_of(weights: Tensor, inputs: Tensor) -> Callable[[], Tensor]:
    """Gives their products row by row, whatever they hold by then. Making views anew would slow each step."""
    if weights.dtype != torch.float64:  # a process-wide setting may coarsen a product of matrices in float32
        return lambda: vecdot(weights, inputs)
    rows, columns = weights.unsqueeze(1), inputs.unsqueeze(1).mT
    return lambda: torch.bmm(rows, columns).view(-1)


class Draws(ABC):
    """The examples of some runs.

    Attributes:
        inputs: Of shape [runs, N]. Each step's are put there.
        state: What it has to remember between steps, by name.
    """

    def __init__(self, stream: Stream, runs: Integers, like: Tensor) -> None:
        self.inputs = torch.empty_like(like)
        self.state: dict[str, Tensor] = {}
        self._stream = stream
        self._runs = runs
        most_entries = _MOST_ENTRIES_ON_CPU if like.is_cpu else _MOST_ENTRIES_ON_GPU
        self._block = max(1, min(_MOST_STEPS, most_entries // like.numel()))

    def steps(self, first: int, last: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Each step's inputs and labels. The next step overwrites the inputs."""
        for steps in self._blocks(first, last):
            yield from self._labelled(example_at(self._stream, self._runs, steps) if self._stream.size else steps)

    def after(self, step: int) -> None:  # noqa: B027 (most have nothing to do)
        """To be called once the step's example has been learned."""

    @abstractmethod
    def errors(self, vectors: Tensor) -> dict[str, Floats]:
        """Of vectors [runs, stops, N] on the examples that come again, and on any test part."""

    @abstractmethod
    def _labelled(self, examples: Integers) -> Iterator[tuple[Tensor, Tensor]]:
        """For indices [steps, runs], or [steps, 1] if all runs have the same."""

    def _blocks(self, first: int, last: int) -> Iterator[Integers]:
        for begin in range(first, last, self._block):
            yield np.arange(begin, min(begin + self._block, last))[:, None]

    def _tensor(self, array: Any) -> Tensor:
        tensor = torch.from_numpy(array)
        return tensor.to(self.inputs.device, self.inputs.dtype if tensor.is_floating_point() else None)


Errors = Callable[[Any], dict[str, Floats]]


class _Fetched(Draws):
    """From a source that gives arrays, and counts its errors itself."""

    def __init__(self, stream: Stream, runs: Integers, like: Tensor, errors: Errors) -> None:
        super().__init__(stream, runs, like)
        self._errors = errors

    def errors(self, vectors: Tensor) -> dict[str, Floats]:
        return self._errors(vectors.cpu().numpy())


class BlockDraws(_Fetched):
    """For any source. `block` gives a run's inputs and labels, from its first step and their number."""

    def __init__(
        self, block: Callable[[int, int, int], tuple[Floats, Floats]], runs: Integers, like: Tensor, errors: Errors
    ) -> None:
        super().__init__(Stream.of(0), runs, like, errors)
        self._fetch = block

    def _labelled(self, examples: Integers) -> Iterator[tuple[Tensor, Tensor]]:
        blocks = [self._fetch(run, int(examples[0, 0]), len(examples)) for run in self._runs.tolist()]
        inputs, labels = (self._tensor(np.stack(each, 1)) for each in zip(*blocks, strict=True))
        for rows, T in zip(inputs, labels, strict=True):
            yield self.inputs.copy_(rows), T


class RowDraws(_Fetched):
    def __init__(
        self, matrix: tuple[Floats, Floats], stream: Stream, runs: Integers, like: Tensor, errors: Errors
    ) -> None:
        super().__init__(stream, runs, like, errors)
        self._rows, self._labels = matrix

    def _labelled(self, examples: Integers) -> Iterator[tuple[Tensor, Tensor]]:
        for rows in examples:
            yield self.inputs.copy_(self._tensor(self._rows[rows])), self._tensor(self._labels[rows])


class TeacherDraws(Draws):
    """A drift changes the teacher in place. A finite set keeps the labels of the first teacher."""

    def __init__(
        self,
        problem: Problem,
        stream: Stream,
        runs: Integers,
        teacher: Tensor,
        lambda2: Floats,
        drift: Drift | None,
        tie: float,
    ) -> None:
        super().__init__(stream, runs, teacher)
        self._problem = problem
        self._teacher = teacher
        self._lambda2 = torch.from_numpy(lambda2).to(teacher.device, widest_dtype(teacher.device))
        self._drift = drift
        self._tie = tie
        labeller = teacher
        if drift and stream.size:
            labeller = self.state["first_teacher"] = teacher.clone()
        self._labellers_fields = fields_of(labeller, self.inputs)

    def after(self, step: int) -> None:
        if self._drift is None:
            return
        g = normals(self._stream.drift_key, self._runs, np.full((1, self._runs.size), step), self._problem.N)[0]
        B = self._teacher.to(self._lambda2.dtype)
        random = self._tensor(g).to(self._lambda2.dtype)
        sums = (B.sum(1), vecdot(B, B), random.sum(1), vecdot(random, random), vecdot(random, B))
        x, y, z = (value[:, None] for value in drift_step(self._drift, self._lambda2, *sums))
        self._teacher.copy_(x * B + y * random + z)

    def errors(self, vectors: Tensor) -> dict[str, Floats]:
        mistakes = torch.zeros(vectors.shape[:2], dtype=torch.int64, device=vectors.device)
        for examples in self._blocks(0, self._stream.size):
            for inputs, T in self._labelled(examples):
                mistakes += is_mistake(vecdot(vectors, inputs.unsqueeze(1)), T.unsqueeze(1))
        return {"E_t": mistakes.cpu().numpy() / self._stream.size}

    def _labelled(self, examples: Integers) -> Iterator[tuple[Tensor, Tensor]]:
        problem = self._problem
        stream = self._stream
        each = np.broadcast_to(examples, (len(examples), self._runs.size))
        if problem.inputs == "gaussian":
            scatter = normals(stream.normal_key, self._runs, each, problem.N).astype(np.float64)
            block = self._tensor(problem.bias + sigma(problem) * scatter)
        else:
            block = _signs(stream, problem.N, self._tensor(self._runs), self._tensor(examples))
        flips = flipped(stream, self._runs, each) if stream.flip_below else np.zeros(each.shape, bool)
        if_positive = self._tensor(np.where(flips, -1.0, 1.0))
        least = self.inputs.new_full((), -self._tie)
        for entries, above, below in zip(block, if_positive, -if_positive, strict=True):
            yield self.inputs.copy_(entries), torch.where(self._labellers_fields() >= least, above, below)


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
