"""The equations of the theory on data, in torch for both the curve and its gradient. See docs/equations.md.

The student is normal over runs, so each row's field is normal too. The system is stiff, and each mode steps
exponentially.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pblab._core.host import raise_if_stopped
from pblab._core.validation import Floats, Integers
from pblab._rule.setup import LearningSetup
from pblab._rule.stepping import CallableRule
from pblab.theory._common.examples import Inputs, State, broadcast_inputs, memory_changes
from pblab.theory._common.no_theory import NoTheory
from pblab.theory._common.slow_memory import require_slow_at
from pblab.theory._data.basis import Student
from pblab.theory._data.field_table import FieldTable
from pblab.theory._data.implicit_step import implicit_step, share_implicit
from pblab.theory._data.rows import Rows

STEP = 0.05  # of the examples so far. Halving it moves an error by under 1%
_RATES_A_STEP = 16  # times at which η is taken
_SHIFT = 0.05  # of a memory, by which it is moved to see how fast it relaxes
_LIMITS_OF_Q = (1e-250, 1e250)

Context = Callable[[], AbstractContextManager[Any]]


class Strain(NamedTuple):
    """What makes the student's law other than normal, in one step."""

    noisy_rows: float = math.inf  # how many rows in effect carry its noise
    giving_up: float = 0.0  # the share of F's slope that is of the wrong sign, so that a worse mistake pulls less
    forgetting: float = 0.0  # the rate for each example at which its fastest mode forgets the steps' noise


class Stage(NamedTuple):
    """Before one step, or after the last."""

    seen: int
    student: Student
    J: Tensor
    E_t: Tensor
    strain: Strain  # of the step before

    def state(self, N: int) -> State:
        return State(self.seen / N, self.J.item(), math.nan, self.student.memory.numpy(force=True))


def step_ends(last: int, step: float) -> Integers:
    """Numbers of examples from 0 to `last`."""
    ends = [0]
    while ends[-1] < last:
        ends.append(min(ends[-1] + max(1, int(step * ends[-1])), last))
    return np.array(ends)


def times_of_eta(ends: Integers, N: int) -> Floats:
    """Those of examples that stand for each step's, as [steps, examples]."""
    shares = (np.arange(_RATES_A_STEP) + 0.5) / _RATES_A_STEP
    return np.asarray((ends[:-1, None] + np.floor(np.diff(ends)[:, None] * shares)) / N)


def chances_of_error(means: Tensor, variances: Tensor, labels: Tensor) -> Tensor:
    """From the law of uT. A field of exactly 0 answers +1."""
    return torch.erfc((means + 1e-140 * labels) / (2 * variances + 1e-290).sqrt()) / 2


class RowsFlow:
    """`rule` is the setup's own or its original, and is called inside `context`."""

    def __init__(
        self,
        setup: LearningSetup,
        rows: Rows,
        rule: CallableRule,
        context: Context = contextlib.nullcontext,
    ) -> None:
        self._setup = setup
        self._rows = rows
        self._rule = rule
        self._context = context
        self._N = setup.N

    def stages(self, ends: Integers, etas: Tensor) -> Iterator[Stage]:
        """At each of the `step_ends`, with η at the `times_of_eta`."""
        rows = self._rows
        student = self._first_student()
        means = rows.signed.times(student.mean)
        strain = Strain()
        for k, seen in enumerate(ends.tolist()):
            raise_if_stopped()
            J = self._length(student)
            variances = rows.squares.times(student.variance)
            yield Stage(seen, student, J, chances_of_error(means, variances, rows.labels).mean(), strain)
            if k < len(etas):
                table = FieldTable(means, variances, rows.labels, J)
                student, means, strain = self._advanced(student, J, table, seen, int(ends[k + 1]) - seen, etas[k])

    def _first_student(self) -> Student:
        setup = self._setup
        basis = self._rows.basis
        zeros = torch.zeros_like(basis.first_variances)
        memory = zeros.new_tensor([entry.initial for entry in self._rule.numbers])
        if setup.student is not None:
            return Student(basis.from_student @ zeros.new_tensor(setup.student[0]), zeros, zeros, memory)
        return Student(zeros, setup.start.Q * basis.first_variances, zeros + math.sqrt(setup.start.Q), memory)

    def _length(self, student: Student) -> Tensor:
        square = self._rows.basis.students_square(student)
        least, most = _LIMITS_OF_Q
        if not (square + student.memory.abs().sum()).item() < most:
            raise NoTheory("the student diverges")
        if 0 < square.item() < least:
            raise NoTheory("Q underflows")
        return square.sqrt() if square.item() else square.detach()  # the root has no slope at 0

    def _advanced(
        self, student: Student, J: Tensor, table: FieldTable, seen: int, size: int, etas: Tensor
    ) -> tuple[Student, Tensor, Strain]:
        """The student after `size` examples, with its mean for each row's uT."""
        rows = self._rows
        t = (seen + (size - 1) / 2) / self._N
        inputs = broadcast_inputs(self._rule, State(t, J, math.nan, student.memory), table.u, table.T)
        with self._context():
            F = self._rule(inputs)
        if not F.isfinite().all():
            raise NoTheory("F is not finite for some fields")

        # What one example does.
        h = etas.mean() / self._N
        decay = self._setup.weight_decay
        squared_F = table.averages(F * F)
        pull = rows.signed.mean_weighted_by(table.averages(F))
        slopes = table.average_slopes(F)
        drift = h * (pull - decay * student.mean)
        rate = h * (rows.squares.mean_weighted_by(slopes) - decay)
        noise = etas.square().mean() / self._N**2 * (rows.squares.mean_weighted_by(squared_F) - pull**2).clamp(min=0)

        examples = _effective_examples(rate, size)
        step = examples * drift
        means = rows.signed.times(student.mean + step)
        stiffness = -h * slopes.clamp(max=0)
        if size > 1 and (share := share_implicit(step, drift, means - table.means, stiffness)) > 0:
            step = step.lerp(implicit_step(rows, drift, stiffness, 1 / size + h * decay, examples), share)
            means = rows.signed.times(student.mean + step)

        variance = student.variance + _effective_examples(2 * rate, size) * (2 * rate * student.variance + noise)
        new = Student(
            mean=student.mean + step,
            variance=variance.clamp(min=0),
            start=student.start * (1 + examples * rate),
            memory=self._advanced_memory(student.memory, table, inputs, F, etas.mean(), size),
        )
        with torch.no_grad():
            rounding = 1e-6 * squared_F.sqrt().sum() / table.u.abs().max()  # all the slope that a constant F has
            giving_up = slopes.clamp(min=0).sum() / (slopes.abs().sum() + rounding)
            strain = Strain(_effective_count(squared_F * rows.lengths), giving_up.item(), -rate.min().item())
            return new, means, strain

    def _advanced_memory(
        self, memory: Tensor, table: FieldTable, inputs: Inputs, F: Tensor, eta: Tensor, size: int
    ) -> Tensor:
        rule = self._rule
        N = self._N

        def changes_at(values: Inputs) -> list[Tensor]:
            with self._context():
                return memory_changes(rule, rule.apply, values, F, eta, N)

        new = []
        for k, (entry, changes) in enumerate(zip(rule.numbers, changes_at(inputs), strict=True)):
            change = table.averages(changes).mean()
            mean_square = table.averages(changes.detach() ** 2).mean().item()
            t = inputs["t"][0, 0, 0].item()
            require_slow_at(self._setup, t, k, memory[k].item(), N * change.item(), N * N * mean_square)
            shift = _SHIFT * memory[k] if memory[k].item() else _SHIFT
            shifted = changes_at(inputs | {entry.symbol: inputs[entry.symbol] + shift})[k]
            rate = (table.averages(shifted).mean() - change) / shift
            new.append(memory[k] + _effective_examples(rate.nan_to_num(), size) * change)
        return torch.stack(new) if new else memory


def _effective_examples(rate: Tensor, size: int) -> Tensor:
    """How many first steps `size` examples come to, for a mode that relaxes at this rate. One example is exact."""
    if size == 1:
        return torch.ones_like(rate)
    falling = (size * rate).clamp(max=-1e-6)  # nearer to 0 the gradient of this ratio would be rounding
    return size * torch.expm1(falling) / falling


def _effective_count(shares: Tensor) -> float:
    largest = shares.max().item()
    if not largest > 0:
        return math.inf
    relative = shares / largest
    return (relative.sum() ** 2 / relative.square().sum()).item()
