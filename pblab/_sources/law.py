"""The law of drawn inputs that are not ±1, and what a source needs of the user's code."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from pblab._core.validation import Floats, Integers


class Law(NamedTuple):
    """An input is its cluster's centre + scales·z, for normal z or a function of it.

    Attributes:
        centres: As [runs, C, N], with the bias. Their first axis is a broadcast one if all runs have the same.
        scales: For each entry.
        shares: The clusters' chances.
        limits: Each cluster but the last is drawn by the random words below its limit, as `cluster_of` does it.
    """

    centres: Floats
    scales: Floats
    shares: Floats
    limits: Integers


class Target(Protocol):
    description: dict[str, Any]

    @property
    def label(self) -> str: ...

    def labeller_on(self, device: torch.device) -> Callable[[Tensor, Tensor, Tensor], Tensor]: ...


class InputFunction(Protocol):
    rows: int

    @property
    def label(self) -> str: ...

    def __call__(self, z: Floats) -> Floats: ...

    def require_unchanged(self) -> None: ...


def made_inputs(
    function: InputFunction, normals_at: Callable[[int, int], Floats], first: int, count: int
) -> list[Floats]:
    """f(z) for some steps of one run, in pieces. `normals_at` gives z from a first step and a count."""
    starts = range(first - first % function.rows, first + count, function.rows)
    return [
        function(normals_at(start, function.rows))[max(first - start, 0) : first + count - start] for start in starts
    ]
