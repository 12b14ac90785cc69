import math

import torch

import pblab


class Optimal(pblab.Rule):
    """F = J tan θ (1 − 2ν) φ(v) / (ν + (1 − 2ν) Φ(v)),  v = uT / (J tan θ)

    Kinouchi and Caticha's rule (J. Phys. A 25, 6243, 1992). At η = 1 and without bias it lowers E_g fastest, to
    0.8834/t when there is no noise. It knows the angle θ to the teacher, and assumes the label noise ν = `noise`.

    The formula needs ω = cos θ > 0. Below ω = 0.05 that value stands in, so that a run can start from R = 0.
    """

    def __init__(self, noise: float = 0.0) -> None:
        super().__init__()
        if not 0 <= noise < 0.5:
            raise ValueError(f"noise is {noise}, but must be from 0 to below 0.5")
        self.noise = noise

    def forward(
        self, J: torch.Tensor, u: torch.Tensor, T: torch.Tensor, *, omega: torch.Tensor, theta: torch.Tensor
    ) -> torch.Tensor:
        width = J * torch.sin(theta) / omega.clamp(min=0.05)
        return width * self.surprise(torch.where(width > 0, u * T / width, 0))

    def surprise(self, v: torch.Tensor) -> torch.Tensor:
        """(1 − 2ν) φ(v) / (ν + (1 − 2ν) Φ(v)), divided through by φ, which underflows."""
        by_noise = self.noise / (1 - 2 * self.noise) * 2 * torch.exp((v * v / 2).clamp(max=80))
        F: torch.Tensor = math.sqrt(2 / math.pi) / (by_noise + torch.special.erfcx(-v / math.sqrt(2)))
        return F
