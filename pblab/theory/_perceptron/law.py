"""The stationary law of S at given Q and R, for any rule."""

import math
from dataclasses import dataclass

import numpy as np

from pblab._compiler.calling import default_modes
from pblab._core.problem import Problem, Start, require_problem, start_angle
from pblab._core.validation import Floats, real
from pblab._rule.loading import RuleLike
from pblab._rule.schedule import EtaLike
from pblab._rule.setup import LearningSetup
from pblab.theory._common.examples import State
from pblab.theory._common.fast_S import common_size
from pblab.theory._common.scope import STATIONARY_LAW, require_theory
from pblab.theory._perceptron.chain import StationaryLawSolver, on_grid
from pblab.theory._perceptron.equations import jump_per_F
from pblab.theory._perceptron.fields import FieldQuadrature
from pblab.theory._perceptron.model import Model
from pblab.theory._settling.gains import settled_on_model

MAX_SITES = 2001


@dataclass(frozen=True, eq=False)
class Law:
    """A law of S on evenly spaced values.

    Attributes:
        S, lambda1: The values, and the same divided by J.
        probability: The weight of each. They sum to 1.
        discrete: Whether the values are the sites of a lattice. If not, they sample a density.
    """

    S: Floats
    lambda1: Floats
    probability: Floats
    discrete: bool

    def mean(self) -> float:
        """Of S."""
        return float(self.probability @ self.S)

    def std(self) -> float:
        """Of S."""
        return math.sqrt(self.probability @ (self.S - self.mean()) ** 2)

    def density(self) -> Floats:
        """The probability per unit of λ₁."""
        return self.probability / float(self.lambda1[1] - self.lambda1[0])


def fixed_teacher(problem: Problem) -> float:
    if require_problem(problem).lambda2 is None and problem.bias:
        raise ValueError("This result depends on the teacher, but lambda2 is None. Give the Problem a lambda2.")
    return problem.lambda2 or 0.0


def length_and_angle(problem: Problem, Q: float, R: float) -> tuple[float, float]:
    state = Start(Q=Q, R=R)
    if not problem.bias:
        raise ValueError("bias is 0, so S is always 0. A law of S needs a bias.")
    if state.Q <= state.R**2:
        raise ValueError(f"Q is {Q} and R is {R}, but a law of S needs Q > R².")
    return math.sqrt(state.Q), start_angle(state)


@default_modes()
def stationary_law(
    rule: RuleLike,
    problem: Problem,
    *,
    Q: float,
    R: float,
    eta: EtaLike = 1.0,
    through: float | None = 0.0,
    t: float = 0.0,
) -> Law:
    """P(S | Q, R), to which S relaxes in phase II. Raises `NoTheory` if there is none, as for Hebb's rule.

    Args:
        rule, problem, eta: As in `simulate`. A memory has its first value.
        Q, R: The measured vector's squared length, and its overlap with the teacher.
        through: A rule whose updates all have one size keeps S on a lattice, here the one through this value.
            None averages over the lattice's offset, as phase III does. Other rules have a continuous law.
        t: The time, for a rule or an η that depends on it.
    """
    model, state = model_at(rule, problem, eta, Q, R, t)
    with np.errstate(all="ignore"):
        law = StationaryLawSolver(model, state.theta, model.beta, state.theta * model.width_per_angle)(state)
        spacing = jump_per_F(model, model.eta(t), state.J) * common_size(FieldQuadrature(model, state, law.alpha).TF)
        discrete = through is not None and bool(spacing)
        if discrete:
            site = real("through", through) / (model.sigma * state.J)
            first, last = (law.alpha[[0, -1]] - site) / spacing
            if last - first > MAX_SITES:
                raise ValueError(f"The lattice has over {MAX_SITES} sites. Use through=None for its density.")
            sites = site + spacing * np.arange(math.floor(first), math.ceil(last) + 1)
            law = on_grid(model, state, model.eta(t), sites, jitter=0)
    return law_on(model, state, law.alpha, law.weights, discrete)


def model_at(rule: RuleLike, problem: Problem, eta: EtaLike, Q: float, R: float, t: float) -> tuple[Model, State]:
    setup = LearningSetup.of(rule, require_problem(problem), eta, Start())
    require_theory(STATIONARY_LAW, settled_on_model(setup)[0], real("t", t))
    model = Model(setup, fixed_teacher(problem), real("t", t))
    return model, State(t, *length_and_angle(problem, Q, R), model.first_memory)


def law_on(model: Model, state: State, alpha: Floats, weights: Floats, discrete: bool) -> Law:
    weights = np.maximum(weights, 0)
    return Law(model.sigma * state.J * alpha, model.sigma * alpha, weights / weights.sum(), discrete)
