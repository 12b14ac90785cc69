from torch import Tensor


def wedge(y: Tensor, width: float = 0.5) -> Tensor:
    """y(y² − width²)

    Its sign is the reversed wedge of Watkin and Rau (Phys. Rev. A 45, 4102, 1992), which no perceptron can learn.
    """
    each = y * (y * y - width * width)
    return each.sum(-1) if y.ndim > 1 else each
