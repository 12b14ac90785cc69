"""A setup with one teacher, as the solvers see it."""

import numpy as np

from pblab._core.problem import bias_direction, bias_length, sigma
from pblab._core.validation import Floats
from pblab._rule.setup import LearningSetup


class NoTheory(ValueError):
    """No theory applies here. The message says why."""


class Model:
    """Past the time `last` the rule and η stay as they are: a solver may look ahead, where they need not be valid."""

    def __init__(self, setup: LearningSetup, lambda2: float, last: float) -> None:
        self.last = last
        self.setup, self.lambda2, problem = setup, lambda2, setup.problem
        self.N, self.bias, self.noise = problem.N, problem.bias, problem.noise
        self.sigma, self.bias_length = sigma(problem), bias_length(problem)
        self.beta = lambda2 / self.sigma
        self.b, self.c = bias_direction(problem, lambda2)
        self.depends_on_t = bool(setup.eta.function) or "t" in setup.rule.inputs
        self.longest_step = 0.1 if self.depends_on_t else 1.0  # in ln t, so as not to step over a brief change
        self.reads_lambda1 = "lambda1" in setup.rule.inputs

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
        column = (-1,) + (1,) * (z.ndim - 1)
        J, theta = J.reshape(column), theta.reshape(column)
        given = {
            "J": J,
            "u": self.sigma * J * z,
            "T": np.array([1.0, -1.0]).reshape(2, 1, *column[1:]),
            "t": min(t, self.last),
        }
        given |= {"omega": np.cos(theta), "theta": theta, "lambda1": self.sigma * alpha.reshape(column)}
        given["lambda2"] = self.lambda2
        values = np.empty((len(self.setup.rule.inputs), 2, *z.shape))
        for row, name in zip(values, self.setup.rule.inputs, strict=True):
            row[...] = given[name]
        flat = dict(zip(self.setup.rule.inputs, values.reshape(len(values), -1), strict=True))
        return self.setup.rule.on_arrays(flat).reshape(2, *z.shape)
