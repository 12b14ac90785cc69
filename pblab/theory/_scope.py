"""Which rules and problems have a theory at all."""

from pblab._core.problem import Problem
from pblab._rule.setup import LearningSetup
from pblab.theory._no_theory import NoTheory
from pblab.theory._slow_memory import require_slow_on_probes


def require_theory(setup: LearningSetup, last: float) -> None:
    problem = setup.problem
    if isinstance(problem, Problem) and problem.training_set:
        raise NoTheory("on a finite training set examples come again, and the theory is for fresh ones")
    if "measured_weights" in setup.rule.methods:
        raise NoTheory("it defines measured_weights, and the theory follows the student alone")
    if "update_weights" in setup.rule.methods:
        raise NoTheory("it defines update_weights, and the theory is for a step along the input")
    require_slow_on_probes(setup, last)
