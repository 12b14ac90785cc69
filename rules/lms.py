import torch

import pblab


class LeastMeanSquares(pblab.DeltaRule):
    """δ = T − u

    Widrow and Hoff's rule (1960): gradient descent on ½(T − u)². It diverges for η > 2.
    """

    def __init__(self) -> None:
        super().__init__()

    def forward(self, J: torch.Tensor, u: torch.Tensor, T: torch.Tensor) -> torch.Tensor:
        return T - u
