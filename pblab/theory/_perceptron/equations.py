"""Phase III's equations, as pure functions. They use operators alone, so that arrays and tensors share them."""

from collections.abc import Callable
from typing import Any, NamedTuple

from pblab.theory._perceptron.model import Model

# At finite N a jump varies by σ/|A| of its size. That lets a lattice's offset diffuse, and any small value gives
# the same law; without it a grid in step with the lattice would have many.
JITTER = 1e-4


class Averages(NamedTuple):
    """One value for each α. g is the student's field in standard units, and e the teacher's part that it lacks."""

    TF: Any
    gTF: Any
    eTF: Any
    FF: Any
    size: Any  # ⟨|F|⟩

    def share_moving(self, weights: Any) -> float:
        """⟨|F|⟩²/⟨F²⟩ over a law of α: for updates of one size, the share of examples that cause one."""
        FF = float(weights @ self.FF)
        return float(weights @ self.size) ** 2 / FF if FF > 0 else 0.0


def averages_of(model: Model, TF: Any, probability: Any, g: Any, at_boundary: Any) -> Averages:
    """Over one example.

    Args:
        TF, probability: Of the shape [2 labels, alphas, nodes].
        g: The nodes, in standard units from each α.
        at_boundary: Each node's weight, times the density of the teacher's field at 0 there.
    """
    weighted = probability * TF
    both_labels = weighted[0] + weighted[1]
    return Averages(
        TF=both_labels.sum(-1),
        gTF=(g * both_labels).sum(-1),
        eTF=(1 - 2 * model.noise) * (at_boundary * (TF[0] - TF[1])).sum(-1),
        FF=(weighted * TF).sum((0, 2)),
        size=abs(weighted).sum((0, 2)),
    )


def flow_slopes(
    model: Model, eta: Any, J: Any, sine: Any, omega: Any, alpha: Any, weights: Any, mean: Averages
) -> tuple[Any, Any]:
    """d ln J/dt and d ln tan(θ/2)/dt, over a law of α with the `Averages` at each value. Equations (15) and (16)."""
    step = eta * model.gains.across / J
    centre = weights @ alpha
    centred = (alpha - centre) * mean.TF  # ⟨TF⟩ vanishes over the law, so only its covariance counts
    outwards = step * model.sigma * (weights @ (mean.gTF + centred))
    towards_teacher = step * model.sigma * (weights @ (mean.eTF - omega / sine * centred))
    # The noise along A only makes up for `centred`, and a remedy shrinks both alike.
    share_of_noise = 1 - model.bias**2 * (1 - model.gains.share_along)
    diffusion = share_of_noise * step * (step * (weights @ mean.FF)) / 2
    # The part of ω that lies along A does not drift.
    drifting = omega - model.b * model.sigma * centre / model.bias_length if model.bias else omega
    turning = (diffusion * omega + model.drift * drifting) / sine - towards_teacher
    return outwards + diffusion - eta * model.decay, turning / sine


def jump_per_F(model: Model, eta: Any, J: Any) -> Any:
    """Of α."""
    return eta * model.gains.along * model.bias**2 / (model.sigma * J)


def rate_matrix(
    probability: Any, jumps: Any, whole: Any, origins: Any, totals: Callable[[Any, Any, int], Any], jitter: float
) -> Any:
    """The rates [to, from] among the nodes of an even grid. A jump is shared among four so as to keep three moments.

    Args:
        probability, jumps: Of each kind of example at each node. Jumps are in units of the grid's spacing.
        whole: Their floors, as integers.
        origins: The nodes' indices, along the axis that the nodes have there.
        totals: Adds up values by their cells, as `numpy.bincount` does.
        jitter: The variance to add to a jump, over its square.
    """
    size = len(origins)
    f = jumps - whole
    blur = jitter * jumps**2 / 2
    shares = (
        -f * (f - 1) * (f - 2) / 6 + blur * (1 - f),
        (f + 1) * (f - 1) * (f - 2) / 2 + blur * (3 * f - 2),
        -(f + 1) * f * (f - 2) / 2 + blur * (1 - 3 * f),
        (f + 1) * f * (f - 1) / 6 + blur * f,
    )
    lowest = origins + whole - 1
    rates: Any = 0
    for offset, share in enumerate(shares):
        cells = (lowest + offset).clip(0, size - 1) * size + origins
        rates = rates + totals(cells.ravel(), (probability * share).ravel(), size * size)
    return rates.reshape(size, size)
