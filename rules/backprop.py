import math
from collections.abc import Callable

import torch
from torch import Tensor

import pblab

Function = Callable[[Tensor], Tensor]

# Each with its derivative.
ACTIVATIONS: dict[str, tuple[Function, Function]] = {
    "erf": (lambda u: torch.erf(u / math.sqrt(2)), lambda u: math.sqrt(2 / math.pi) * torch.exp(-u * u / 2)),
    "relu": (torch.relu, lambda u: u > 0),
    "identity": (lambda u: u, torch.ones_like),
}


class Backprop(pblab.DeltaRule):
    """δₖ = (T − output) vₖ g′(uₖ),  output = Σ vₖ g(uₖ),  vₖ += head·(η/N)(T − output) g(uₖ)

    Gradient descent on ½(T − output)² in a network of two layers. With head = 0 it is the soft committee of Saad and
    Solla (Phys. Rev. E 52, 4225, 1995).

    Args:
        units: The number of hidden units.
        activation: g, which is "erf" for erf(u/√2), "relu" or "identity".
        head: The output weights v start at 1, and learn at this multiple of the rate.
    """

    def __init__(self, units: int = 2, activation: str = "erf", head: float = 0.0) -> None:
        super().__init__(units)
        if units is None:
            raise ValueError("units is None, but must be a number")
        if activation not in ACTIVATIONS:
            raise ValueError(f"activation is {activation!r}, but must be one of {', '.join(ACTIVATIONS)}")
        if not head >= 0:
            raise ValueError(f"head is {head}, but must be 0 or more")
        self.activation = activation
        self.head = head
        if head:
            self.register_memory("v", 1.0, per_unit=True)
        else:
            self.v: Tensor | float = 1.0

    def output(self, u: Tensor) -> Tensor:
        g, _ = ACTIVATIONS[self.activation]
        return (self.v * g(u)).sum(-1)

    def forward(self, J: Tensor, u: Tensor, T: Tensor) -> Tensor:
        _, slope = ACTIVATIONS[self.activation]
        return (T - self.output(u))[..., None] * self.v * slope(u)

    def update_memory(self, example: pblab.Example) -> None:
        if self.head:
            g, _ = ACTIVATIONS[self.activation]
            rate = self.head * example.eta / example.N
            self.v = self.v + (rate * (example.T - example.output))[..., None] * g(example.u)
