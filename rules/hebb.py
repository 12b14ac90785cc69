import torch

import pblab


class Hebb(pblab.Rule):
    """F = 1

    Every example is added, right or wrong. Under bias the student turns towards the bias vector and stops learning
    (Rae, Heimel and Coolen 2000, section 3).
    """

    def forward(self, J: torch.Tensor, u: torch.Tensor, T: torch.Tensor) -> torch.Tensor:
        return torch.ones_like(u)
