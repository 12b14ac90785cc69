"""A setup with one teacher, as the solvers see it."""

import numpy as np

from pblab._core.problem import bias_direction, bias_length, sigma
from pblab._core.validation import Floats
from pblab._rule.setup import LearningSetup
from pblab._sources.teacher_model import problem_of
from pblab.theory._common.examples import Inputs, State, memory_changes, rule_inputs
from pblab.theory._common.slow_memory import memory_N, reads_seen
from pblab.theory._settling.gains import settled_on_model

_LABELS = np.array([1.0, -1.0])
_LONGEST_STEP = 1.0  # in ln t
_LONGEST_TIMED_STEP = 0.1  # so as not to step over a brief change
_AGES = np.concatenate([[0], np.geomspace(1e-9, 1, 256)])  # shares of t, over which S's variance remembers η


class Model:
    """Past the time `last` the rule and η stay as they are: a solver may look ahead, where they need not be valid.

    The student that it follows is the measured vector.

    Attributes:
        setup: With the rule that is left once its remedies have settled, and `gains` for those.
        b, c: The components of A/|A|, as in `bias_direction`.
        first_memory: The values of the rule's memory at the start.
    """

    def __init__(self, setup: LearningSetup, lambda2: float, last: float) -> None:
        problem = problem_of(setup.source)
        setup, self.gains = settled_on_model(setup)
        self.setup = setup
        self.start = self.gains.measured_start(setup.start, problem, lambda2)
        self.lambda2 = lambda2
        self.last = last
        self.N = problem.N
        self.bias = problem.bias
        self.noise = problem.noise
        self.drift = problem.drift
        self.decay = setup.weight_decay
        self.sigma = sigma(problem)
        self.bias_length = bias_length(problem)
        self.speed_of_S = self.bias_length**2 * self.gains.share_along
        self.width_per_angle = abs(self.bias) / self.sigma * self.gains.share_along**0.5  # of α, as a first guess
        self.beta = lambda2 / self.sigma
        self.b, self.c = bias_direction(problem, lambda2)
        self.first_memory = np.array([memory.initial for memory in setup.rule.numbers])
        self.memory_N = memory_N(setup)
        self.depends_on_t = bool(setup.eta.function) or "t" in setup.rule.inputs or reads_seen(setup)
        self.longest_step = _LONGEST_TIMED_STEP if self.depends_on_t else _LONGEST_STEP
        self.reads_lambda1 = "lambda1" in setup.rule.inputs
        self._names = setup.rule.takes("forward")
        if setup.rule.numbers and "t" not in self._names:
            self._names += ("t",)

    def eta(self, t: float) -> float:
        return float(self.setup.eta.at(np.array([min(t, self.last)]))[0])

    def remembered_eta(self, t: float, stiffness: float) -> float:
        """The η that S's variance reflects. It forgets the past at the rate 2·stiffness·η, so never while η = 0."""
        if not self.setup.eta.function or not stiffness > 0:
            return self.eta(t)
        ages = t * _AGES
        eta = self.setup.eta.at(np.minimum(t - (ages[1:] + ages[:-1]) / 2, self.last))
        weights = -np.diff(np.exp(-2 * stiffness * np.cumsum(eta * np.diff(ages))), prepend=1)
        return float(weights @ eta / weights.sum()) if weights.any() else self.eta(t)

    def F(self, state: State, alpha: Floats, z: Floats) -> Floats:
        """F at the fields u = σJz, for T = +1 and T = −1 along a new first axis. Row k of z has J[k], and so on."""
        return self.setup.rule.on_arrays(self._inputs(state, alpha, z)).reshape(2, *z.shape)

    def memory_slope(self, k: int, state: State, alpha: Floats, z: Floats) -> Floats:
        """N times the change of memory k in one example, in the layout of F."""
        rule = self.setup.rule
        inputs = self._inputs(state, alpha, z)
        F = rule.on_arrays(inputs)
        change = memory_changes(rule, rule.apply_to_arrays, inputs, F, self.eta(state.t), self.memory_N)[k]
        return np.asarray(self.memory_N * change.reshape(2, *z.shape))

    def _inputs(self, state: State, alpha: Floats, z: Floats) -> Inputs:
        """Flat arrays of those inputs alone that the rule takes, since this is the solver's innermost call."""
        column = (-1,) + (1,) * (z.ndim - 1)
        J = state.J.reshape(column)
        theta = state.theta.reshape(column)
        lambda1 = self.sigma * alpha.reshape(column)
        cosine = (lambda1 / self.bias_length).clip(-1, 1) if self.bias else 0.0
        given = rule_inputs(
            self.setup.rule,
            State(min(state.t, self.last), self.gains.students_length(J, cosine), theta, state.memory),
            u=self.sigma * J * z,
            T=_LABELS.reshape(2, 1, *column[1:]),
            omega=np.cos(theta),
            lambda1=lambda1,
            lambda2=self.lambda2,
        )
        values = np.empty((len(self._names), 2, *z.shape))
        for row, name in enumerate(self._names):
            values[row] = given[name]
        return dict(zip(self._names, values.reshape(len(values), -1), strict=True))
