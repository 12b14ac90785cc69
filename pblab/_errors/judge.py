"""What students answer, and what their labels are, on arrays of fields."""

from typing import NamedTuple

import numpy as np

from pblab._compiler.calling import RuleError
from pblab._compiler.form import Form
from pblab._core.validation import Arrays, Floats, Integers
from pblab._rule.setup import LearningSetup


class Judge(NamedTuple):
    """For some cases, each a student at some time. Fields come as [cases, points, K or M].

    Attributes:
        t: For each case, the time at which the target is taken.
        memory: Each case's memory of one number or of one for each unit, by symbol.
    """

    setup: LearningSetup
    t: Floats
    memory: Arrays

    @property
    def output_form(self) -> Form:
        rule = self.setup.rule
        return rule.form_in("output", "u") if "output" in rule.methods else Form.AFFINE

    @property
    def target_form(self) -> Form:
        return self.setup.target.form if self.setup.target else Form.AFFINE

    def at(self, cases: Integers | slice) -> "Judge":
        return Judge(self.setup, self.t[cases], {symbol: rows[cases] for symbol, rows in self.memory.items()})

    def outputs(self, u: Floats) -> Floats:
        rule = self.setup.rule
        if "output" not in rule.methods:
            return u[..., 0]
        cases, points, _ = u.shape
        given = {symbol: np.repeat(rows, points, axis=0) for symbol, rows in self.memory.items()}
        given["u"] = u.reshape(-1, rule.units) if rule.units else u.ravel()
        return rule.apply_to_arrays("output", given)["output"].reshape(cases, points)

    def targets(self, y: Floats, clusters: Integers) -> Floats:
        """`clusters` has one for each point, or a column with one for each case."""
        target = self.setup.target
        if not target:
            return np.asarray(y.sum(-1))
        cases, points, M = y.shape
        known = {"t": self.t[:, None], "cluster": clusters}
        given: Arrays = {
            name: np.broadcast_to(x, (cases, points)).ravel() for name, x in known.items() if name in target.inputs
        }
        given["y"] = y.reshape(-1, M) if target.width else y.ravel()
        values = target.on_arrays(given)
        if not np.isfinite(values).all():
            place = int(np.isfinite(values).argmin())
            where = ", ".join(f"{name} = {np.round(rows[place], 4)}" for name, rows in given.items())
            raise RuleError(f"{target.title} gives {values[place]} at {where}. Guard it with clamp or where.")
        return values.reshape(cases, points)
