import math

import torch


def erf(y: torch.Tensor) -> torch.Tensor:
    """erf(y/√2)

    With several teachers it is the soft committee of Saad and Solla (Phys. Rev. E 52, 4225, 1995).
    """
    each = torch.erf(y / math.sqrt(2))
    return each.sum(-1) if y.ndim > 1 else each
