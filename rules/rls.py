import torch
from torch import Tensor

import pblab


class RecursiveLeastSquares(pblab.DeltaRule):
    """g = Cξ,  s = 1 + ξ·g,  J += η(T − u)g/s,  C ← C − ggᵀ/s

    From J = 0 and with η = 1 the student is the ridge regression of all examples so far, with the penalty N/prior. So
    it hardly feels a bias or a spectrum. An example costs N² steps. The memory `covariance` is N·C.

    Args:
        prior: N·C at the start, which is the squared length that the student is expected to need.
    """

    def __init__(self, prior: float = 100.0) -> None:
        super().__init__()
        if not prior > 0:
            raise ValueError(f"prior is {prior}, but must be above 0")
        self.prior = prior
        self.register_memory("covariance", prior, matrix=True)

    def forward(self, J: Tensor, u: Tensor, T: Tensor) -> Tensor:
        return T - u

    def update_weights(self, student: Tensor, example: pblab.Example) -> Tensor:
        direction = (self.covariance @ example.xi[..., None])[..., 0]
        s = 1 + (direction * example.xi).sum(-1, keepdim=True).clamp(min=0) / example.N
        root = direction * torch.rsqrt(s * example.N)  # on both sides, so that the matrix stays exactly symmetric
        self.covariance: Tensor = self.covariance - root[:, :, None] * root[:, None, :]
        return student + example.step / s * direction
