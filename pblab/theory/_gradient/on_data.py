"""The training error on a data set's rows as a tensor with a gradient."""

import contextlib
import math

import numpy as np
import torch
from torch import Tensor

from pblab._core.validation import require_memory
from pblab._rule.rule import Rule
from pblab._rule.schedule import EtaLike
from pblab._sources.data_matrix import data_of
from pblab.theory._common.examples import State, broadcast_inputs
from pblab.theory._common.mistakes import mistakes_between
from pblab.theory._common.no_theory import NoTheory
from pblab.theory._common.scope import ON_DATA, require_theory
from pblab.theory._common.slow_memory import first_missed_change
from pblab.theory._data.rows import rows_of, settled_on_rows
from pblab.theory._data.rows_flow import STEP, Context, RowsFlow, Stage, step_ends, times_of_eta
from pblab.theory._gradient.differentiable import PICTURED_FIELDS, DifferentiableTheory, Goal, Modulations
from pblab.theory._gradient.live_rule import UNSEEN, LiveRule

_COARSE_STEP = 0.12
_BYTES_A_ROW = 500.0  # that autograd keeps in each step
# A nudge must carry a moving jump over some cells of the table. A smaller one is for a rule that it takes too far.
_NUDGES = (0.03, 0.003)
_MOST_RELATIVE = 10.0  # so that a small parameter keeps its sign
_AGREEMENT = 0.05  # of the slope of ln E along the nudge. For the shipped rules it is within 2%
_LEAST_SLOPE = 0.002


class DifferentiableOnData(DifferentiableTheory):
    def __init__(self, goal: Goal, rule: Rule, eta: EtaLike, coarse: bool) -> None:
        self.goal = goal
        self._settled, maps = settled_on_rows(goal.setup)
        require_theory(ON_DATA, self._settled, goal.t)
        self.rule = LiveRule(goal.setup.rule, self._settled.rule, rule, eta)
        self._rows = rows_of(data_of(goal.setup.source), maps)
        self._ends = step_ends(round(goal.t * goal.setup.N), _COARSE_STEP if coarse else STEP)
        self._visited: list[tuple[State, float]] = []  # with the width of the fields
        task = f"The gradient over {len(self._rows):,} rows and {self._ends.size} steps"
        require_memory(_BYTES_A_ROW * len(self._rows) * self._ends.size, task, "Use fewer rows or an earlier t.")

    def error(self) -> Tensor:
        stages = self._stages(contextlib.nullcontext)
        path = [stage.state(self._settled.N) for stage in stages]
        if missed := first_missed_change(self._settled, path, self.goal.t):
            raise NoTheory(missed.reason)
        self._visited = [
            (state, self._rows.typical_field(stage.student)) for state, stage in zip(path, stages, strict=True)
        ]
        return self._objective(stages)

    def require_right_gradient(self) -> None:
        """The table's cells are fixed, so autograd sees neither a jump that moves nor what is detached."""
        if not (self.rule.parameters and torch.is_grad_enabled() and self._ends.size > 1):
            return
        for nudge in _NUDGES:
            try:
                if self._slope_is_right(nudge):
                    return
                break
            except NoTheory:
                if nudge == _NUDGES[-1]:
                    raise
        raise NoTheory(
            "The gradient differs from a finite difference. The rule may have a jump that moves, which it should "
            f"smooth with a sigmoid, or depend on something in a way that autograd does not see. {UNSEEN}"
        )

    def modulations(self) -> Modulations:
        curves = {}
        T = PICTURED_FIELDS.new_tensor([[1], [-1]])
        for state, width in self._visited[2 * len(self._visited) // 3 :][:1] + self._visited[-1:]:
            if state.J:
                inputs = broadcast_inputs(self.rule.called, state, width * PICTURED_FIELDS, T)
                F = self.rule.forward(inputs)
                curves[state.t] = ((inputs["u"] * T / state.J).numpy(), (F / state.J).numpy(force=True))
        return curves

    def _stages(self, context: Context) -> list[Stage]:
        with context():
            etas = self.rule.eta(times_of_eta(self._ends, self._settled.N)) if self._ends.size > 1 else torch.zeros(0)
        flow = RowsFlow(self._settled, self._rows, self.rule.called, context)
        with self.rule.explaining():
            return list(flow.stages(self._ends, etas))

    def _objective(self, stages: list[Stage]) -> Tensor:
        if self.goal.objective == "E_g" or len(stages) == 1:
            return stages[-1].E_t
        chances = torch.stack([stage.E_t for stage in stages])
        mistakes: Tensor = mistakes_between(chances, torch.from_numpy(np.diff(self._ends))).sum()
        return mistakes / stages[-1].seen

    def _slope_is_right(self, nudge: float) -> bool:
        here = self._slope(0.0)
        if not math.isfinite(here):
            raise NoTheory("The rule's gradient is not finite. Guard its roots, exponentials and divisions with clamp.")
        with torch.no_grad():
            expected = (self._log_error(nudge) - self._log_error(-nudge)).item() / (2 * nudge)
        if abs(here - expected) <= _AGREEMENT * abs(expected) + _LEAST_SLOPE:
            return True
        # It may be curvature, for which Simpson's rule allows.
        slopes = np.array([self._slope(-nudge), here, self._slope(nudge)])
        allowed = _AGREEMENT * abs(expected) + _LEAST_SLOPE + abs(slopes @ [1, -2, 1]) / 6
        return bool(abs(slopes @ [1, 4, 1] / 6 - expected) <= allowed)

    def _slope(self, by: float) -> float:
        shift = torch.tensor(by, dtype=torch.float64, requires_grad=True)
        value = self._log_error(shift)
        if not value.requires_grad:
            return 0.0
        return torch.autograd.grad(value, shift, materialize_grads=True)[0].item()

    def _log_error(self, by: float | Tensor) -> Tensor:
        nudged = self.rule.nudged(by, _MOST_RELATIVE)
        return self._objective(self._stages(lambda: nudged)).clamp(min=1e-300).log()
