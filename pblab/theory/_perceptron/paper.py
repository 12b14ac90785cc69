"""Closed forms for the perceptron rule without noise. Equation numbers are Rae, Heimel and Coolen's (2000)."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import integrate, special

from pblab._core.generalization import error_rates
from pblab._core.problem import Problem, Start, bias_length, require_problem, sigma, start_in_frame
from pblab._core.spec import RunSpec, settings_of
from pblab._core.support import Unsupported
from pblab._core.validation import Floats, positive, real
from pblab.theory._common.scope import CLOSED_FORMS
from pblab.theory._perceptron.law import Law, fixed_teacher, length_and_angle


def _require_papers_model(problem: Problem, *also: str) -> None:
    """`also` are further needs that this one form meets."""
    needs = RunSpec(**settings_of(require_problem(problem))).needs()
    try:
        CLOSED_FORMS.require({name: words for name, words in needs.items() if name not in also})
    except Unsupported as reason:
        raise ValueError(f"Use theory.solve: {reason}.") from None


def _noiseless(problem: Problem) -> float:
    """The teacher's λ₂."""
    _require_papers_model(problem)
    return fixed_teacher(problem)


@dataclass(frozen=True)
class PhaseOne:
    """Phase I, in which S falls to 0 at a constant rate, R is constant and E_g is on a plateau.

    Attributes:
        duration: In units of t: 2|S₀| / (Nηa²(1 − K sgn S₀)), with K = 2Φ(λ₂/σ) − 1.
        E_g: ½(1 − K sgn S₀).
    """

    duration: float
    E_g: float
    problem: Problem
    start: Start

    def S(self, t: ArrayLike) -> Floats:
        """S₀(1 − t/duration), and NaN once the phase is over."""
        share = np.asarray(t, dtype=np.float64) / self.duration
        return np.where(share <= 1, self.start.S * (1 - share), np.nan)

    def Q(self, t: ArrayLike) -> Floats:
        """Q₀ + (S² − S₀²)/(a²N), and NaN once the phase is over."""
        return np.asarray(self.start.Q + (self.S(t) ** 2 - self.start.S**2) / bias_length(self.problem) ** 2)


def phase_one(problem: Problem, start: Start, *, eta: float = 1.0) -> PhaseOne:
    """Phase I from a start with S of order √N, up to O(N^−½) (section 4).

    Args:
        problem, start, eta: As in `simulate`. The problem needs a `lambda2`, and η is a number.
    """
    lambda2 = _noiseless(problem)
    start_in_frame(problem, start, lambda2)
    if not start.S:
        raise ValueError("The start's S is 0, so there is no phase I. It needs S of order √N.")
    E_g = float(special.ndtr(-lambda2 * math.copysign(1, start.S) / sigma(problem)))
    speed = positive("eta", eta) * bias_length(problem) ** 2 * E_g
    return PhaseOne(abs(start.S) / speed if speed else math.inf, E_g, problem, start)


def lattice_law(problem: Problem, *, Q: float, R: float, eta: float = 1.0, through: float = 0.0) -> Law:
    """Equation (13): on the sites Sₙ = through + nηa², w(Sₙ₊₁)/w(Sₙ) = p_up(Sₙ)/p_down(Sₙ₊₁).

    Args:
        problem, Q, R, eta, through: As in `stationary_law`. η is a number.
    """
    lambda2 = _noiseless(problem)
    J, theta = length_and_angle(problem, Q, R)
    spacing = positive("eta", eta) * problem.bias**2
    through = real("through", through)
    reach = math.ceil(10 * math.sqrt(J * theta / spacing)) + 2  # the law is narrower than √(Jθ·spacing)
    if reach > 10**6:
        raise ValueError(f"The lattice's spacing ηa² = {spacing:.3g} is too fine to list its sites. Raise eta or bias.")
    S = through + spacing * (round((lambda2 * J - through) / spacing) + np.arange(-reach, reach + 1))
    up, down = np.log(np.maximum(error_rates(problem.bias, S / J, lambda2, R / J), 1e-320))
    return Law(S, S / J, special.softmax(np.concatenate([[0], np.cumsum(up[:-1] - down[1:])])), discrete=True)


def offset_variance(problem: Problem, t: ArrayLike, E_g: ArrayLike, *, eta: float = 1.0) -> Floats:
    """Equation (14): the variance of the lattice's offset at each time, (ηaσ)² ∫E_g dt.

    Args:
        problem, eta: As in `simulate`. η is a number.
        t: Rising times.
        E_g: One number, or a value for each time. Before the first time it is taken as constant.
    """
    _require_papers_model(problem, "noise", "drift", "training_set")  # they enter through E_g
    times, errors = np.broadcast_arrays(np.atleast_1d(np.asarray(t, dtype=np.float64)), E_g)
    mistakes: Floats = times[0] * errors[0] + integrate.cumulative_trapezoid(errors, times, initial=0)
    return ((positive("eta", eta) * problem.bias * sigma(problem)) ** 2 * mistakes).reshape(np.shape(t))


def asymptote(problem: Problem, t: ArrayLike) -> Floats:
    """Equation (21): E_g → [2/(3π³σ²)]^⅓ exp(−λ₂²/3σ²) t^−⅓, whatever η is.

    Args:
        problem: Under bias it needs a `lambda2`.
        t: One time or several.
    """
    variance = sigma(require_problem(problem)) ** 2
    scale = (2 / (3 * math.pi**3 * variance)) ** (1 / 3) * math.exp(-(_noiseless(problem) ** 2) / (3 * variance))
    with np.errstate(divide="ignore"):
        return np.asarray(scale / np.cbrt(np.asarray(t, dtype=np.float64)))
