"""One step of a drifting teacher, from sums over its weights. Tensors and Numba's scalars take the same code.

With â the bias direction, the teacher is βâ + cb for a unit vector b beside â. The step turns b towards a random unit
vector e beside both: b ← b cos + e sin, with cos = exp(−δ/N). Without bias there is no â, and all of it turns.
"""

import math
from typing import Any, NamedTuple, Self

from pblab._core.problem import Problem, bias_length

_TINY = 1e-30  # a teacher along â has no b, and stays


class Drift(NamedTuple):
    cosine: float
    sine: float
    entry: float  # of â
    per_lambda2: float  # β/λ₂

    @classmethod
    def of(cls, problem: Problem) -> Self:
        rate = problem.drift / problem.N
        entry = math.copysign(problem.N**-0.5, problem.bias) if problem.bias else 0.0
        per_lambda2 = 1 / bias_length(problem) if problem.bias else 0.0
        return cls(math.exp(-rate), math.sqrt(-math.expm1(-2 * rate)), entry, per_lambda2)


NO_DRIFT = Drift(cosine=1.0, sine=0.0, entry=0.0, per_lambda2=0.0)


def drift_step(drift: Drift, lambda2: Any, B: Any, BB: Any, g: Any, gg: Any, gB: Any) -> tuple[Any, Any, Any]:
    """(x, y, z) for B ← xB + yg + z, from the sums of B, B², g, g² and gB, where g is a normal vector.

    The length and λ₂ are restored at each step, so rounding does not build up.
    """
    beta = lambda2 * drift.per_lambda2
    B_along = B * drift.entry
    g_along = g * drift.entry
    c = abs(1 - beta * beta) ** 0.5
    rest = (abs(BB - B_along * B_along) + _TINY) ** 0.5
    g_on_b = (gB - g_along * B_along) / rest
    y = c * drift.sine / (abs(gg - g_along * g_along - g_on_b * g_on_b) + _TINY) ** 0.5
    x = (c * drift.cosine - y * g_on_b) / rest
    return x, y, (beta - x * B_along - y * g_along) * drift.entry
