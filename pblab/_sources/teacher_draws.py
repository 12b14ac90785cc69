"""The teacher model's examples as tensors. This is their definition, to which the compiled loops are held."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vecdot

from pblab._core.step import label_of
from pblab._core.validation import Floats, Integers
from pblab._sources.devices import widest_dtype
from pblab._sources.draws import Draws, product_of
from pblab._sources.drift import drift_step
from pblab._sources.law import made_inputs
from pblab._sources.normals import label_noise, normals
from pblab._sources.source import Source
from pblab._sources.stream import BLOCK_BITS, WORD, Stream, cluster_of, example_at, words


class TeacherDraws(Draws):
    """A drift changes the teachers [runs, M, N] in place. A finite set keeps the labels of the first ones."""

    def __init__(self, source: Source, seed: int, runs: Integers, inputs: Tensor, teachers: Tensor) -> None:
        super().__init__(source.stream(seed), runs, inputs)
        self._source = source
        self._law = source.law(seed, runs)
        self._teachers = teachers
        self._widest = widest_dtype(inputs.device)
        self._lambda2 = torch.from_numpy(source.lambda2(seed, runs)).to(inputs.device, self._widest).view(len(runs), -1)
        self._tie = source.tie(inputs.dtype)
        self._target = source.target and source.target.labeller_on(inputs.device)
        self._labellers_move = source.drift is not None and not source.size
        if source.drift and source.size:
            teachers = teachers.clone()
            self.state["first_teacher"] = teachers if source.teachers else teachers[:, 0]
        self._fields = product_of(inputs, teachers.mT)

    def after(self, step: int) -> None:
        drift = self._source.drift
        if drift is None:
            return
        steps = np.full((self._runs.size, 1), step)
        each = [
            normals(self._stream.drift_key, self._runs, steps, self._source.N, m) for m in range(len(self._lambda2[0]))
        ]
        B = self._teachers.to(self._widest)
        g = self._tensor(np.concatenate(each, 1)).to(self._widest)
        sums = (B.sum(2), vecdot(B, B), g.sum(2), vecdot(g, g), vecdot(g, B))
        x, y, z = (value[..., None] for value in drift_step(drift, self._lambda2, *sums))
        self._teachers.copy_(x * B + y * g + z)

    def _labelled(self, steps: Integers) -> Iterator[Tensor]:
        stream = self._stream
        examples = self._examples_at(steps)
        runs = self._runs[:, None]
        clusters = np.zeros_like(examples)
        if self._law.limits.size:
            clusters = cluster_of(stream, runs, examples, self._law.limits)
        noise = self._by_batch(self._tensor(label_noise(stream, runs, examples) + np.zeros(examples.shape)))
        t = torch.from_numpy(steps / self._source.N).to(self.inputs.device, self._widest).expand(len(runs), -1)
        known = zip(self._by_batch(t), self._by_batch(self._tensor(clusters)), strict=True)
        block = self._inputs_at(steps, examples, clusters).split(self._batch, 1)
        for first, rows, own_noise, for_target in zip(steps[:: self._batch].tolist(), block, noise, known, strict=True):
            self.inputs.copy_(rows)
            y = self._teachers_fields(first)
            if self._tie:
                y = torch.nn.functional.hardshrink(y, self._tie)
            target = self._target(y, *for_target) if self._target else y.sum(1)
            yield label_of(target, own_noise, stream.regression).to(self.inputs.dtype)

    def _teachers_fields(self, first: int) -> Tensor:
        """As [runs × batch, M]. The teachers drift between the examples of a batch too."""
        if self._source.drift is None or self._batch == 1:
            return self._fields().flatten(0, 1)
        fields = []
        for k in range(self._batch):
            if k:
                self.after(first + k - 1)
            fields.append(vecdot(self._teachers, self.inputs[:, k, None]))
        return (torch.stack(fields, 1) if self._labellers_move else self._fields()).flatten(0, 1)

    def _inputs_at(self, steps: Integers, examples: Integers, clusters: Integers) -> Tensor:
        """As [runs, steps, N]."""
        source = self._source
        assert source.entries
        if not source.entries.gaussian:
            return _signs(self._stream, source.N, self._tensor(self._runs), self._tensor(examples))
        if function := source.input_function:
            of_runs = (functools.partial(self._normals_at, run) for run in self._runs[:, None])
            pieces = (made_inputs(function, normals_at, int(steps[0]), steps.size) for normals_at in of_runs)
            scatter = np.stack([np.concatenate(each) for each in pieces])
        else:
            scatter = normals(self._stream.normal_key, self._runs, examples, source.N).astype(np.float64)
        centres = self._law.centres
        scatter *= self._law.scales
        scatter += centres[np.arange(len(centres))[:, None], clusters] if self._law.limits.size else centres
        return self._tensor(scatter)

    def _normals_at(self, run: Integers, first: int, count: int) -> Floats:
        examples = example_at(self._stream, run[:, None], np.arange(first, first + count))
        return np.asarray(normals(self._stream.normal_key, run, examples, self._source.N)[0], np.float64)


def _signs(stream: Stream, N: int, runs: Tensor, examples: Tensor) -> Tensor:
    """Inputs ±1 as int8, for the examples [runs, steps]."""
    blocks = torch.arange(-(-N // BLOCK_BITS), device=runs.device)
    below: Any = 0
    for place in range(stream.digits):  # compares a uniform number with the threshold, from the last digit up
        digit = stream.digits - 1 - place
        drawn = words(stream.inputs_key, runs[:, None, None], examples[..., None], blocks, digit)
        zeros = torch.stack(drawn, -1) ^ WORD
        below = zeros | below if stream.threshold >> place & 1 else zeros & below
    # The product copies a byte eight times, and the mask keeps another of its bits in each copy.
    spread = below.int().view(torch.uint8).long().mul_(0x0101010101010101).bitwise_and_(0x8040201008040201 - 2**64)
    inputs: Tensor = spread.view(torch.uint8).clamp_(max=1).view(torch.int8)
    return inputs.add_(inputs).sub_(1).view(*examples.shape, -1)[..., :N]
