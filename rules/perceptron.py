import torch

import pblab


class Perceptron(pblab.Rule):
    """F = [uT ≤ 0]

    Rosenblatt's rule: learn from mistakes alone. A tie counts as a mistake, so that a student of length 0 moves.
    """

    def forward(self, J: torch.Tensor, u: torch.Tensor, T: torch.Tensor) -> torch.Tensor:
        return u * T <= 0
