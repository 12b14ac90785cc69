"""The theory's error as a tensor with a gradient."""

from torch import Tensor

from pblab._compiler.calling import default_modes
from pblab._core.data import Data
from pblab._core.problem import Problem, Start
from pblab._core.record import OBJECTIVES
from pblab._core.validation import not_negative, one_of
from pblab._rule.loading import RuleLike, as_rule
from pblab._rule.rule import Rule
from pblab._rule.schedule import EtaLike
from pblab._rule.setup import LearningSetup
from pblab.theory._common.no_theory import NoTheory
from pblab.theory._common.scope import ON_DATA, WIDER
from pblab.theory._gradient.differentiable import DifferentiableTheory, Goal
from pblab.theory._gradient.on_data import DifferentiableOnData
from pblab.theory._gradient.on_flow import DifferentiableOnFlow
from pblab.theory._gradient.on_model import DifferentiableOnModel


@default_modes()
def error_at(
    rule: RuleLike,
    problem: Problem | Data,
    t: float,
    *,
    eta: EtaLike = 1.0,
    start: Start = Start(),
    weight_decay: float = 0.0,
    objective: str = "E_g",
    batch: int = 1,
) -> Tensor:
    """The theory's E_g at time t, as a tensor with a gradient for the rule's parameters and for η.

    On the paper's model it is phase III at infinite N, and on a wider problem the flow. Where the theory does not hold,
    or the gradient would be wrong, it raises `NoTheory`: for a jump that can move, what autograd does not see, a start
    in phase I, or an S that does not settle or is too slow.

    On data it is the approximate error on the training rows, E_t, and never reads the test part. It goes on where
    `solve` ends, as a guide for a search. Simulate to learn the error of the result.

    Args:
        rule, problem, start, weight_decay, batch: As in `simulate`. Under bias the paper's model needs a `lambda2`.
        t: The time.
        eta: A number, a tensor, or a function or module of t.
        objective: "E_online" gives the share of mistakes among the examples up to t instead.
    """
    theory = differentiable(as_rule(rule), problem, t, eta, start, weight_decay, objective, batch)
    error = theory.error()
    theory.require_right_gradient()
    return error


def differentiable(
    rule: Rule,
    problem: Problem | Data,
    t: float,
    eta: EtaLike,
    start: Start,
    weight_decay: float,
    objective: str,
    batch: int = 1,
    coarse: bool = False,
) -> DifferentiableTheory:
    """A `coarse` one is faster on data, and its value is a per cent or two off that of `solve`."""
    if getattr(weight_decay, "requires_grad", False) or getattr(t, "requires_grad", False):
        raise ValueError("There is no gradient for t or weight_decay. Give numbers, or use tune for the decay.")
    setup = LearningSetup.of(rule, problem, eta, start, weight_decay=weight_decay, batch=batch)
    goal = Goal(setup, not_negative("t", t), one_of("objective", objective, OBJECTIVES))
    needs = setup.spec().needs()
    is_wider = not WIDER.isdisjoint(needs)
    if setup.source.has_teacher:
        return (DifferentiableOnFlow if is_wider else DifferentiableOnModel)(goal, rule, eta)
    if is_wider:
        raise NoTheory(ON_DATA.objection(needs))
    return DifferentiableOnData(goal, rule, eta, coarse)
