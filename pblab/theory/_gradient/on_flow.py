"""The flow's error as a tensor with a gradient, for problems beyond the paper's model."""

import math

import numpy as np
import torch
from torch import Tensor

from pblab._core.record import validity_of
from pblab._rule.rule import Rule
from pblab._rule.schedule import EtaLike
from pblab.theory._common.examples import State, broadcast_inputs
from pblab.theory._common.no_theory import NoTheory
from pblab.theory._flow.averages import Code
from pblab.theory._flow.flow import Ensemble, Flow, Point
from pblab.theory._flow.limits import require_in_scope
from pblab.theory._flow.panels import quadrature_for
from pblab.theory._flow.quadrature import Points
from pblab.theory._gradient.differentiable import PICTURED_FIELDS, DifferentiableTheory, Goal, Modulations
from pblab.theory._gradient.live_rule import UNSEEN, LiveRule
from pblab.theory._solve import solve_setup

_CLOSING = (0.98, 0.996)  # of t. The gradient of a fast S lags by a step, so the last ones are short
_VALUE_AGREEMENT = 0.02  # with the flow that estimates its own errors
_NUDGES = (1e-2, 2e-3, 3e-2)  # a wide difference is misled by curvature, and a narrow one by the choice of steps
_SLOPE_AGREEMENT = 0.1
_SLOPE_FLOOR = 0.01  # of ln E


class DifferentiableOnFlow(DifferentiableTheory):
    def __init__(self, goal: Goal, rule: Rule, eta: EtaLike) -> None:
        self.goal = goal
        ensemble = Ensemble.of(goal.setup, variant=0, refinement=0, last=goal.t)
        require_in_scope(ensemble, is_asked_for=False)
        if quadrature_for(ensemble.setup) is Points and not goal.setup.source.regression:
            raise NoTheory("With so many fields the share of mistakes is too rough to have a gradient. Use tune.")
        self.rule = LiveRule(goal.setup.rule, ensemble.setup.rule, rule, eta)
        self._flow = Flow(ensemble, None, Code(self.rule.called, self.rule.eta))
        self._shown: list[Point] = []

    def error(self) -> Tensor:
        equations = self._flow.equations
        with self.rule.explaining(), np.errstate(all="ignore"):
            points = list(self._flow.points(self.goal.t, self.goal.t, np.multiply(self.goal.t, _CLOSING)))
        self._shown = [each._replace(moments=each.moments.detach()) for each in (points[len(points) // 2], points[-1])]
        last = points[-1]
        if self.goal.objective == "E_online" and self.goal.t:
            errors = equations.state.unpack(last.y)["losses"] / self.goal.t
        else:
            errors = equations.averages.results.unpack(last.results)["error"] @ equations.shares
        return errors @ torch.from_numpy(self._flow.weights[0])

    def require_right_gradient(self) -> None:
        """The value is held against the whole theory, and the gradient against a finite difference."""
        goal = self.goal
        solved = solve_setup(goal.setup, np.array([goal.t]), "flow")
        expected = solved.mean(goal.objective if goal.t else "E_g")[0]
        with torch.enable_grad():
            nudge = torch.zeros((), dtype=torch.float64, requires_grad=True)
            with self.rule.nudged(nudge):
                error = self.error()
            found = torch.autograd.grad(error.log(), nudge)[0].item() if error.requires_grad else 0.0
        if not abs(error.item() / expected - 1) <= _VALUE_AGREEMENT:
            rough = f"The gradient's flow gives {error.item():.4g}, but a finer one {expected:.4g}. Use tune."
            raise NoTheory(validity_of(solved).no_theory or rough)
        for by in _NUDGES if self.rule.parameters else ():
            slope = (self._log_error(by) - self._log_error(-by)) / (2 * by)
            if abs(found - slope) <= _SLOPE_AGREEMENT * abs(slope) + _SLOPE_FLOOR:
                return
        if self.rule.parameters:
            raise NoTheory(
                f"Autograd gives ln {goal.objective} a slope of {found:.3g}, but a finite difference {slope:.3g}. The "
                f"rule has a jump that moves, which a sigmoid can smooth, or hides a part from autograd. {UNSEEN}"
            )

    def modulations(self) -> Modulations:
        """A `DeltaRule` has none."""
        curves = {}
        for point in [] if self.rule.called.is_delta else self._shown:
            known = self._flow.equations.averages.moments.unpack(point.moments[0, 0])
            state = State(point.t, known["J"], known["theta"], known["memory"])
            geometry = {"omega": known["theta"].cos(), "lambda2": self._flow.equations.lambda2[0]}
            u = known["across"][0] * PICTURED_FIELDS
            T = u.new_tensor([[1], [-1]])
            F = self.rule.forward(broadcast_inputs(self.rule.called, state, u, T, **geometry))
            curves[point.t] = ((u * T / known["J"]).numpy(force=True), (F / known["J"]).numpy(force=True))
        return curves

    @torch.no_grad()
    def _log_error(self, by: float) -> float:
        with self.rule.nudged(by):
            return math.log(self.error().item())
