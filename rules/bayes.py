import math

import torch

import pblab


class Bayes(pblab.Rule):
    """F = √D r,  r = φ(z)/Φ(z),  z = uT/√D;  then D ← D(1 − r(r + z)/N)

    Opper's on-line Bayesian rule (Phys. Rev. Lett. 77, 4671, 1996), with an isotropic posterior whose variance is the
    memory D. It knows nothing of the teacher, and assumes that the labels have no noise.
    """

    def __init__(self) -> None:
        super().__init__()
        self.register_memory("D", 1.0)

    def forward(self, J: torch.Tensor, u: torch.Tensor, T: torch.Tensor) -> torch.Tensor:
        width = self.D.sqrt()
        z = u * T / width
        r = math.sqrt(2 / math.pi) / torch.special.erfcx(-z.clamp(max=9) / math.sqrt(2))
        return torch.where(z < 9, width * r, 0)  # r is 1e-18 there, and an example with F = 0 costs no update

    def update_memory(self, example: pblab.Example) -> None:
        # r(r + z)·D is F(F + uT).
        self.D: torch.Tensor = self.D - example.F * (example.F + example.u * example.T) / example.N
