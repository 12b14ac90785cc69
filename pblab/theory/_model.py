"""A learner with one teacher, as the solvers see it."""

import numpy as np

from pblab._core.problem import bias_direction, bias_length, sigma
from pblab._core.values import Floats
from pblab._plugin.learner import Learner


class NoTheory(ValueError):
    """No theory applies here. The message says why."""


class Model:
    def __init__(self, learner: Learner, lambda2: float) -> None:
        self.learner, self.lambda2, problem = learner, lambda2, learner.problem
        self.N, self.bias, self.noise = problem.N, problem.bias, problem.noise
        self.sigma, self.bias_length = sigma(problem), bias_length(problem)
        self.beta = lambda2 / self.sigma
        self.b, self.c = bias_direction(problem, lambda2)
        self.reads_lambda1 = "lambda1" in learner.rule.inputs

    def eta(self, t: float) -> float:
        return float(self.learner.eta.at(np.array([t]))[0])

    def F(self, t: float, J: Floats, theta: Floats, alpha: Floats, z: Floats) -> Floats:
        """F at the fields u = σJz, for T = +1 and T = −1 along a new first axis. Row k of z has J[k], and so on."""
        column = (-1,) + (1,) * (z.ndim - 1)
        J, theta = J.reshape(column), theta.reshape(column)
        given = {"J": J, "u": self.sigma * J * z, "T": np.array([1.0, -1.0]).reshape(2, 1, *column[1:]), "t": t}
        given |= {"omega": np.cos(theta), "theta": theta, "lambda1": self.sigma * alpha.reshape(column)}
        given["lambda2"] = self.lambda2
        values = np.empty((len(self.learner.rule.inputs), 2, *z.shape))
        for row, name in zip(values, self.learner.rule.inputs, strict=True):
            row[...] = given[name]
        flat = dict(zip(self.learner.rule.inputs, values.reshape(len(values), -1), strict=True))
        return self.learner.rule.on_arrays(flat).reshape(2, *z.shape)
