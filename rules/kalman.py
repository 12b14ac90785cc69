import math

import torch
from torch import Tensor

import pblab


class Kalman(pblab.Rule):
    """g = Cξ,  s = 1 + ξ·g,  z = uT/√s,  r = φ(z)/Φ(z),  J += ηTrg/√s,  C ← C − r(r + z)ggᵀ/s

    The rule `probit` with a full covariance, which also learns how the inputs are correlated. An example costs N²
    steps. The memory `covariance` is N·C.

    Args:
        prior: N·C at the start, which is the squared length that the student is expected to need.
    """

    def __init__(self, prior: float = 5.0) -> None:
        super().__init__()
        if not prior > 0:
            raise ValueError(f"prior is {prior}, but must be above 0")
        self.prior = prior
        self.register_memory("covariance", prior, matrix=True)

    def forward(self, J: Tensor, u: Tensor, T: Tensor) -> Tensor:
        return torch.ones_like(u)  # the step's size needs the input, which only update_weights has

    def update_weights(self, student: Tensor, example: pblab.Example) -> Tensor:
        direction = (self.covariance @ example.xi[..., None])[..., 0]
        s = 1 + (direction * example.xi).sum(-1, keepdim=True).clamp(min=0) / example.N
        z = example.u * example.T / s.sqrt()
        r = math.sqrt(2 / math.pi) / torch.special.erfcx(-z.clamp(max=9) / math.sqrt(2))
        r = torch.where(z < 9, r, 0)  # it is 1e-18 there
        information = (r * (r + z)).clamp(0, 1)  # for a gross mistake the sum cancels
        root = direction * torch.sqrt(information / (s * example.N))  # on both sides, so that C stays symmetric
        self.covariance: Tensor = self.covariance - root[:, :, None] * root[:, None, :]
        return student + example.step * r / s.sqrt() * direction
