"""The mean student's step where its modes cannot step one by one.

Late in learning only the rows near the boundary pull, and their second moment is not diagonal in the basis. Modes that
each went to their own rest would then overshoot together, and swing ever wider.
"""

import torch
from torch import Tensor

from pblab.theory._data.rows import Rows

# Of a step, over the one that comes to rest along its direction. At 2 it is unstable. The implicit step takes over
# gradually, so that the result has a gradient.
_OVERSHOOTS = (1.0, 1.3)
_RESIDUAL = 0.01
_MOST_ITERATIONS = 16


def share_implicit(step: Tensor, drift: Tensor, change_of_fields: Tensor, stiffness: Tensor) -> Tensor:
    """From 0 to 1. `stiffness` is how fast each row's pull falls with its field, and `drift` one example's step."""
    overshoot = (stiffness * change_of_fields**2).mean() / (step @ drift).clamp(min=1e-300)
    least, most = _OVERSHOOTS
    return ((overshoot - least) / (most - least)).clamp(0, 1)


def implicit_step(rows: Rows, drift: Tensor, stiffness: Tensor, own_rate: Tensor, examples: Tensor) -> Tensor:
    """Backward Euler, by conjugate gradients. `own_rate` is 1/(its examples) + the decay's; `examples` preconditions.

    A library's solver would not carry the gradient.
    """
    step = torch.zeros_like(drift)
    residual = drift
    direction = examples * residual
    first = square = residual @ direction
    for _ in range(_MOST_ITERATIONS):
        if not square > _RESIDUAL**2 * first:
            break
        response = own_rate * direction + rows.signed.mean_weighted_by(stiffness * rows.signed.times(direction))
        length = square / (direction @ response)
        step = step + length * direction
        residual = residual - length * response
        square, before = residual @ (examples * residual), square
        direction = examples * residual + square / before * direction
    return step
