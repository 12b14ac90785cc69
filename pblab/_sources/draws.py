"""The stream as tensors, on any device."""

from typing import Any

import torch
from torch import Tensor
from torch.linalg import vecdot

from pblab._sources.stream import BLOCK_BITS, WORD, Stream, flipped, words


def draw(stream: Stream, N: int, runs: Tensor, examples: Tensor) -> tuple[Tensor, Tensor]:
    """The inputs [examples, runs, N], and what noise multiplies each label by [examples, runs]. Both are int8 ±1."""
    blocks = torch.arange(-(-N // BLOCK_BITS), device=runs.device)
    below: Any = 0
    for place in range(stream.digits):  # compares a uniform number with the threshold, from the last digit up
        digit = stream.digits - 1 - place
        zeros = torch.stack(words(stream.inputs_key, runs[:, None], examples[:, None, None], blocks, digit), -1) ^ WORD
        below = zeros | below if stream.threshold >> place & 1 else zeros & below
    # The product copies a byte eight times, and the mask keeps another of its bits in each copy.
    spread = below.int().view(torch.uint8).long().mul_(0x0101010101010101).bitwise_and_(0x8040201008040201 - 2**64)
    inputs = spread.view(torch.uint8).clamp_(max=1).view(torch.int8)
    inputs.add_(inputs).sub_(1)
    noise = torch.ones(len(examples), len(runs), dtype=torch.int8, device=runs.device)
    if stream.flip_below:
        noise.masked_fill_(flipped(stream, runs, examples[:, None]), -1)
    return inputs.view(len(examples), len(runs), -1)[..., :N], noise


def labels(teacher: Tensor, inputs: Tensor, noise: Tensor, tie: float) -> Tensor:
    """sgn(B·ξ), with sgn 0 = +1, times the noise."""
    return torch.where(vecdot(teacher, inputs) >= -tie, noise, -noise)
