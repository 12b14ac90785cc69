import torch

import pblab


class Logistic(pblab.Rule):
    """F = 1/(1 + exp(gain·uT))

    Gradient descent on the loss ln(1 + exp(−gain·uT))/gain.
    """

    def __init__(self, gain: float = 3.0) -> None:
        super().__init__()
        self.gain = gain

    def forward(self, J: torch.Tensor, u: torch.Tensor, T: torch.Tensor) -> torch.Tensor:
        return torch.sigmoid(-self.gain * u * T)
