"""Laying the arrays of several replicas, and of several names, into one tensor."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor


class Packing:
    """Named tensors, side by side on one last axis."""

    def __init__(self, **shapes: tuple[int, ...]) -> None:
        self._shapes = shapes
        self._sizes = [math.prod(shape) for shape in shapes.values()]
        self.size = sum(self._sizes)

    def pack(self, leading: torch.Size, parts: Mapping[str, Tensor]) -> Tensor:
        shapes = zip(self._shapes.items(), self._sizes, strict=True)
        return torch.cat(
            [parts[name].expand(*leading, *shape).reshape(*leading, size) for (name, shape), size in shapes], -1
        )

    def unpack(self, packed: Tensor) -> dict[str, Tensor]:
        parts = zip(self._shapes.items(), packed.split(self._sizes, -1), strict=True)
        return {name: part.reshape(packed.shape[:-1] + shape) for (name, shape), part in parts}


def stacked(arrays: Sequence[Any]) -> Tensor:
    """Along a new first axis. The smaller ones are filled up with zeros."""
    shape = np.max([array.shape for array in arrays], axis=0)
    return torch.from_numpy(np.stack([np.pad(array, [(0, more) for more in shape - array.shape]) for array in arrays]))
