"""A setup with one teacher, as the solvers see it."""

import numpy as np

from pblab._core.problem import bias_direction, bias_length, sigma
from pblab._core.validation import Floats
from pblab._rule.setup import LearningSetup
from pblab.theory._scope import example_of, memory_N

_LABELS = np.array([1.0, -1.0])


class Model:
    """Past the time `last` the rule and η stay as they are: a solver may look ahead, where they need not be valid.

    Attributes:
        memory: The rule's memory at the state that is being evaluated. A solver sets it.
    """

    def __init__(self, setup: LearningSetup, lambda2: float, last: float) -> None:
        self.last = last
        self.setup, self.lambda2, problem = setup, lambda2, setup.synthetic
        self.N, self.bias, self.noise = problem.N, problem.bias, problem.noise
        self.sigma, self.bias_length = sigma(problem), bias_length(problem)
        self.beta = lambda2 / self.sigma
        self.b, self.c = bias_direction(problem, lambda2)
        self.depends_on_t = bool(setup.eta.function) or "t" in setup.rule.inputs
        self.drift, self.decay = problem.drift, setup.weight_decay
        self.memory = np.array([memory.initial for memory in setup.rule.numbers])
        self.memory_N = memory_N(setup)
        self.longest_step = 0.1 if self.depends_on_t else 1.0  # in ln t, so as not to step over a brief change
        self.reads_lambda1 = "lambda1" in setup.rule.inputs
        self._names = tuple(dict.fromkeys((*setup.rule.takes("forward"), *["t"] * bool(setup.rule.numbers))))

    def eta(self, t: float) -> float:
        return float(self.setup.eta.at(np.array([min(t, self.last)]))[0])

    def remembered_eta(self, t: float, stiffness: float) -> float:
        """The η that S's variance reflects. It forgets the past at the rate 2·stiffness·η, so never while η = 0."""
        if not self.setup.eta.function or not stiffness > 0:
            return self.eta(t)
        ages = t * np.concatenate([[0], np.geomspace(1e-9, 1, 256)])
        eta = self.setup.eta.at(np.minimum(t - (ages[1:] + ages[:-1]) / 2, self.last))
        weights = -np.diff(np.exp(-2 * stiffness * np.cumsum(eta * np.diff(ages))), prepend=1)
        return float(weights @ eta / weights.sum()) if weights.any() else self.eta(t)

    def F(self, t: float, J: Floats, theta: Floats, alpha: Floats, z: Floats) -> Floats:
        """F at the fields u = σJz, for T = +1 and T = −1 along a new first axis. Row k of z has J[k], and so on."""
        return self.setup.rule.on_arrays(self._inputs(t, J, theta, alpha, z)).reshape(2, *z.shape)

    def memory_slope(self, k: int, t: float, J: Floats, theta: Floats, alpha: Floats, z: Floats) -> Floats:
        """N times the change of memory k in one example, in the layout of F."""
        rule, inputs = self.setup.rule, self._inputs(t, J, theta, alpha, z)
        example = example_of(inputs, rule.on_arrays(inputs), self.eta(t), self.memory_N)
        symbol = rule.numbers[k].symbol
        change = rule.apply_to_arrays("update_memory", example)[symbol] - self.memory[k]
        return np.asarray(self.memory_N * change.reshape(2, *z.shape))

    def _inputs(self, t: float, J: Floats, theta: Floats, alpha: Floats, z: Floats) -> dict[str, Floats]:
        column = (-1,) + (1,) * (z.ndim - 1)
        J, values = J.reshape(column), np.empty((len(self._names), 2, *z.shape))
        given: dict[str, Floats | float] = {"J": J, "u": self.sigma * J * z, "T": _LABELS.reshape(2, 1, *column[1:])}
        if len(self._names) > len(given):
            theta, numbers = theta.reshape(column), self.setup.rule.numbers
            given |= {"omega": np.cos(theta), "theta": theta, "lambda1": self.sigma * alpha.reshape(column)}
            given |= {"t": min(t, self.last), "lambda2": self.lambda2}
            given |= {memory.symbol: x for memory, x in zip(numbers, self.memory, strict=True)}
        for row, name in enumerate(self._names):
            values[row] = given[name]
        return dict(zip(self._names, values.reshape(len(values), -1), strict=True))
