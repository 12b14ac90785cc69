"""A step for stiff equations, in torch: the method ROS34PW2 of Rang and Angermann (BIT 45, 761, 2005).

It has the order 3 with any matrix in place of the Jacobian. So that may be rough, and needs no gradient. It iterates
nothing, and so does not chase a slope that is rough itself.
"""

from collections.abc import Callable

import torch
from torch import Tensor

_GAMMA = 0.435866521508459
_STAGES = ((), (0.87173304301691801,), (0.84457060015369423, -0.11299064236484185), (0.0, 0.0, 1.0))
_COUPLING = (
    (),
    (-0.87173304301691801,),
    (-0.90338057013044082, 0.054180672388095326),
    (0.24212380706095346, -1.2232505839045147, 0.54526025533510214),
)
_THIRD_ORDER = (0.24212380706095346, -1.2232505839045147, 1.545260255335102, _GAMMA)
_SECOND_ORDER = (0.37810903145369372, -0.096042292212423178, 0.5, 0.2179332607542295)


def rosenbrock_step(
    slope: Callable[[float, Tensor], Tensor],
    t: float,
    y: Tensor,
    h: float,
    first: Tensor,
    jacobian: Tensor,
    in_time: Tensor,
) -> tuple[Tensor, Tensor]:
    """The new states [replicas, D] to the third and to the second order.

    `first` is the slope at the start, and `in_time` its derivative in t.
    """
    factors, pivots, _ = torch.linalg.lu_factor_ex(torch.eye(y.shape[1], dtype=y.dtype) - h * _GAMMA * jacobian)
    parts: list[Tensor] = []
    for stage, coupling in zip(_STAGES, _COUPLING, strict=True):
        own = slope(t + h * sum(stage), _sum(y, stage, parts)) if stage else first
        # (1 − γhW)k = hf + hWc is solved as (1 − γhW)(k + c/γ) = hf + c/γ, which needs no product with W.
        carried = _sum(torch.zeros_like(y), coupling, parts) / _GAMMA
        known = h * own + carried + h * h * (_GAMMA + sum(coupling)) * in_time
        parts.append(torch.linalg.lu_solve(factors, pivots, known[..., None])[..., 0] - carried)
    return _sum(y, _THIRD_ORDER, parts), _sum(y, _SECOND_ORDER, parts)


def _sum(y: Tensor, weights: tuple[float, ...], parts: list[Tensor]) -> Tensor:
    for weight, part in zip(weights, parts, strict=True):
        y = torch.add(y, part, alpha=weight)
    return y
