import torch

import pblab


class Margin(pblab.Rule):
    """F = [uT < κJ]

    The perceptron rule with a margin: it also learns from right answers whose normalised field is below κ.
    """

    def __init__(self, kappa: float = 0.25) -> None:
        super().__init__()
        self.kappa = kappa

    def forward(self, J: torch.Tensor, u: torch.Tensor, T: torch.Tensor) -> torch.Tensor:
        return u * T < self.kappa * J
