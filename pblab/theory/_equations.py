"""Phase III's equations, as pure functions. They use operators alone, so that arrays and tensors share them."""

from typing import Any

from pblab.theory._model import Model


def flow_slopes(
    model: Model, eta: Any, J: Any, sine: Any, omega: Any, alpha: Any, weights: Any, mean: Any
) -> tuple[Any, Any]:
    """d ln J/dt and d ln tan(θ/2)/dt, over a law of α with the `Averages` at each value. Equations (15) and (16)."""
    step, centre = eta / J, weights @ alpha
    centred = (alpha - centre) * mean.TF  # ⟨TF⟩ vanishes over the law, so only its covariance counts
    outwards = step * model.sigma * (weights @ (mean.gTF + centred))
    towards_teacher = step * model.sigma * (weights @ (mean.eTF - omega / sine * centred))
    diffusion = step * (step * (weights @ mean.FF)) / 2
    # The part of ω that lies along A does not drift.
    drifting = omega - model.b * model.sigma * centre / model.bias_length if model.bias else omega
    turning = (diffusion * omega + model.drift * drifting) / sine - towards_teacher
    return outwards + diffusion - eta * model.decay, turning / sine


def jump_shares(f: Any, blur: Any) -> tuple[Any, ...]:
    """A jump that ends at the fraction f between two nodes, shared among four so as to keep three moments.

    `blur` is half the variance to add.
    """
    return (
        -f * (f - 1) * (f - 2) / 6 + blur * (1 - f),
        (f + 1) * (f - 1) * (f - 2) / 2 + blur * (3 * f - 2),
        -(f + 1) * f * (f - 2) / 2 + blur * (1 - 3 * f),
        (f + 1) * f * (f - 1) / 6 + blur * f,
    )
