import torch

import pblab


class AdaTron(pblab.Rule):
    """F = max(−uT, 0)

    Learn from a mistake in proportion to its size (Rae, Heimel and Coolen 2000, section 8).
    It diverges for ηa² > 2, and a student of length 0 never moves.
    """

    def forward(self, J: torch.Tensor, u: torch.Tensor, T: torch.Tensor) -> torch.Tensor:
        return torch.relu(-u * T)
