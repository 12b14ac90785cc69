"""The examples as tensors, on any device."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vecdot

from pblab._core.validation import Floats, Integers
from pblab._sources.devices import widest_dtype
from pblab._sources.stream import Stream, example_at

# Drawing many examples at once spreads the cost of the generator's many small operations.
_MOST_STEPS = 256
_MOST_ENTRIES_ON_CPU = 2**21
_MOST_ENTRIES_ON_GPU = 2**26


def product_of(first: Tensor, second: Tensor) -> Callable[[], Tensor]:
    """Gives first @ second for each run, whatever they hold by then. Making views anew would slow each step."""
    if first.dtype == torch.float64:
        return lambda: torch.bmm(first, second)
    # A process-wide setting may coarsen a product of matrices in float32.
    if first.shape[1] == 1 or second.shape[2] == 1:
        rows, columns = first.unsqueeze(2), second.mT.unsqueeze(1)
        return lambda: vecdot(rows, columns)
    widest = widest_dtype(first.device)
    return lambda: torch.bmm(first.to(widest), second.to(widest)).to(first.dtype)


class Draws(ABC):
    """The examples of some runs, a mini-batch at a time.

    Attributes:
        inputs: Of shape [runs, batch, N]. Each batch is put there.
        state: What it has to remember between batches, by name.
    """

    def __init__(self, stream: Stream, runs: Integers, inputs: Tensor) -> None:
        self.inputs = inputs
        self.state: dict[str, Tensor] = {}
        self._stream = stream
        self._runs = runs
        self._batch = inputs.shape[1]
        most_entries = _MOST_ENTRIES_ON_CPU if inputs.is_cpu else _MOST_ENTRIES_ON_GPU
        self._block = self._batch * max(1, min(_MOST_STEPS // self._batch, most_entries // inputs.numel()))

    def batches(self, first: int, last: int) -> Iterator[Tensor]:
        """Puts each in `inputs`, and gives its labels as [runs × batch]."""
        for begin in range(first, last, self._block):
            yield from self._labelled(np.arange(begin, min(begin + self._block, last)))

    def after(self, step: int) -> None:  # noqa: B027 (most have nothing to do)
        """To be called once the batch that ends with this step has been learned."""

    @abstractmethod
    def _labelled(self, steps: Integers) -> Iterator[Tensor]:
        """`batches`, for one block of steps."""

    def _examples_at(self, steps: Integers) -> Integers:
        """As [runs, steps]."""
        return np.asarray(example_at(self._stream, self._runs[:, None], steps))

    def _tensor(self, array: Any) -> Tensor:
        tensor = torch.from_numpy(array)
        return tensor.to(self.inputs.device, self.inputs.dtype if tensor.is_floating_point() else None)

    def _by_batch(self, values: Tensor) -> Tensor:
        """From [runs, steps] to [batches, runs × batch]."""
        return values.reshape(len(values), -1, self._batch).transpose(0, 1).flatten(1)

    def _each_batch(self, inputs: Floats, labels: Floats) -> Iterator[Tensor]:
        """From [runs, steps, N] and [runs, steps]."""
        for rows, T in zip(
            self._tensor(inputs).split(self._batch, 1), self._by_batch(self._tensor(labels)), strict=True
        ):
            self.inputs.copy_(rows)
            yield T


class BlockDraws(Draws):
    """For any source. `block` gives a run's inputs and labels, from its first step and their number."""

    def __init__(self, block: Callable[[int, int, int], tuple[Floats, Floats]], runs: Integers, inputs: Tensor) -> None:
        super().__init__(Stream.of(0), runs, inputs)
        self._fetch = block

    def _labelled(self, steps: Integers) -> Iterator[Tensor]:
        blocks = [self._fetch(run, int(steps[0]), steps.size) for run in self._runs.tolist()]
        return self._each_batch(*map(np.stack, zip(*blocks, strict=True)))


class RowDraws(Draws):
    def __init__(self, matrix: tuple[Floats, Floats], stream: Stream, runs: Integers, inputs: Tensor) -> None:
        super().__init__(stream, runs, inputs)
        self._rows, self._labels = matrix

    def _labelled(self, steps: Integers) -> Iterator[Tensor]:
        chosen = self._examples_at(steps)
        return self._each_batch(self._rows[chosen], self._labels[chosen])
