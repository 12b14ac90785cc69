"""Learning curves for large N, for any rule, and the paper's closed forms."""

from pblab._core.generalization import error_rates, generalization_error
from pblab.theory._common.no_theory import NoTheory
from pblab.theory._gradient.error_at import error_at
from pblab.theory._perceptron.law import Law, stationary_law
from pblab.theory._perceptron.paper import PhaseOne, asymptote, lattice_law, offset_variance, phase_one
from pblab.theory._perceptron.relaxation import relaxation
from pblab.theory._solve import solve

__all__ = [
    "Law",
    "NoTheory",
    "PhaseOne",
    "asymptote",
    "error_at",
    "error_rates",
    "generalization_error",
    "lattice_law",
    "offset_variance",
    "phase_one",
    "relaxation",
    "solve",
    "stationary_law",
]
