"""Whole learning curves: for one teacher, for given ones, and averaged over random ones."""

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from pblab._core.curves import QUANTITIES, Curves, quantities, root_mean_square
from pblab._core.problem import Problem, Start, bias_length, start_in_frame
from pblab._core.times import example_counts, in_spans
from pblab._core.validation import Floats, one_of, warn
from pblab._rule.loading import RuleLike
from pblab._rule.schedule import EtaLike
from pblab._rule.setup import LearningSetup
from pblab.theory._fields import panel_rule
from pblab.theory._model import Model, NoTheory
from pblab.theory._numerics import interpolate_adaptively
from pblab.theory._stationary import Stationary
from pblab.theory._symmetry import is_symmetric
from pblab.theory._transient import Transient

METHODS = ("exact", "mean-field")
_POSITIVE = np.isin(QUANTITIES, ["Q", "E_g", "J", "theta"])[:, None]
_LENGTHS = np.isin(QUANTITIES, ["R", "S"])[:, None]
_ALONG_A = np.isin(QUANTITIES, ["S", "lambda1"])
_J = QUANTITIES.index("J")


def solve(
    rule: RuleLike,
    problem: Problem,
    times: ArrayLike,
    *,
    eta: EtaLike = 1.0,
    start: Start = Start(),
    method: str = "exact",
) -> Curves:
    """The learning curve that the theory predicts, as one row of means. `std(name)` is the spread between runs.

    The arguments are those of `simulate`. With `lambda2=None` the curve is the average over random teachers.

    Args:
        method: "exact" averages over the stationary law of S. "mean-field" is the paper's closure, which puts S
            where ⟨TF⟩ = 0: it has E_g to about 3%, but not ω.

    Where no theory applies the curves are NaN, `meta["no_theory"]` says why, and so does a warning.
    `meta["rough"]` has, for each row, the span of t in which S is relaxing (phase II) and the curve is approximate.
    """
    setup = LearningSetup.of(rule, problem, eta, start)
    curves = averaged(setup, example_counts(times, problem.N) / problem.N, one_of("method", method, METHODS))
    if curves.meta["no_theory"]:
        warn(curves.meta["no_theory"])
    return curves


def averaged(setup: LearningSetup, t: Floats, method: str) -> Curves:
    problem = setup.problem
    if problem.lambda2 is not None or not problem.bias:
        return for_teachers(setup, t, np.array([problem.lambda2 or 0.0]), method)
    # Panels are graded towards 0, where Hebb's curve turns within (Nt)^−½.
    half = abs(problem.bias) * np.array([0.003, 0.03, 0.2, 0.8, 1.8, 3.0, 4.0])
    half = np.unique(np.minimum(half, bias_length(problem)))
    lambda2, weights = panel_rule(np.append(0, half))
    lambda2, weights = np.append(-lambda2[::-1], lambda2), np.append(weights[::-1], weights)
    weights *= np.exp((problem.N - 3) / 2 * np.log1p(-((lambda2 / bias_length(problem)) ** 2)))
    weights /= weights.sum()
    rarity = np.exp(np.maximum((lambda2 / problem.bias) ** 2 - 4, 0) / 2)
    solver = _Solver(setup, t, method)
    table = solver.table(lambda2, rarity)
    known = np.isfinite(table).all((1, 2), keepdims=True)
    share = weights[:, None, None, None] * known
    # The rarest teachers almost never err, and may have no theory. Up to 0.3% of them are left out.
    share = np.where(share.sum(0) > 0.997, share / np.maximum(share.sum(0), 0.5), np.nan)
    table = np.where(known, table, 0)
    mean = (share * table).sum(0)[0]
    within, between = root_mean_square(np.sqrt(share * len(share)) * (table - [mean, 0 * mean]))[::-1]
    return solver.curves(np.array([[mean, np.hypot(within, between)]]), np.array([np.nan]))


def for_teachers(setup: LearningSetup, t: Floats, lambda2: Floats, method: str = "exact") -> Curves:
    """One row for each λ₂, or one for all if they are the same."""
    solver = _Solver(setup, t, method)
    distinct, rows = np.unique(lambda2, return_inverse=True)
    table = solver.table(distinct, np.ones(distinct.size))
    return solver.curves(table, distinct) if distinct.size == 1 else solver.curves(table[rows], lambda2)


@dataclasses.dataclass
class _Solver:
    """Makes tables of shape [teachers, mean and spread, quantities, times], and keeps what is to be said of them."""

    setup: LearningSetup
    t: Floats
    method: str
    rough: dict[float, list[float]] = dataclasses.field(default_factory=dict)
    symmetric: bool = False
    endings: list[tuple[float, float, str]] = dataclasses.field(default_factory=list)

    def table(self, lambda2: Floats, rarity: Floats) -> Floats:
        problem, start = self.setup.problem, self.setup.start
        across = np.array([[math.hypot(*start_in_frame(problem, start, value)[1:])] for value in lambda2])
        # The arrays are small: more threads gain nothing, and stall when the cores are busy.
        with threadpool_limits(1), np.errstate(all="ignore"):
            table = self._one(lambda2[0])[None] if lambda2.size == 1 else self._several(lambda2, rarity)
        Q, R, S = (np.full(across.shape, value) for value in (start.Q, start.R, start.S))
        first = quantities(problem.bias, lambda2[:, None], Q, R, S, across)
        table[..., self.t == 0] = 0
        table[:, 0][..., self.t == 0] = np.stack([first[name] for name in QUANTITIES], axis=1)
        return table

    def _several(self, lambda2: Floats, rarity: Floats) -> Floats:
        """Interpolates between a few values of λ₂, to about 0.1% times their rarity."""
        self.symmetric = is_symmetric(self.setup)
        x, sources, rows = np.unique(
            np.abs(lambda2) if self.symmetric else lambda2, return_index=True, return_inverse=True
        )

        def tolerance(k: int) -> Floats:
            """On the means alone, and not where they are rough anyway."""
            by_time = np.where(in_spans(self.t, [self.rough[x[k]]])[0], np.inf, 0.01 * rarity[sources[k]])
            return np.array([[by_time], [by_time * np.inf]])

        smooth = interpolate_adaptively(x, lambda k: _smoothed(self._one(x[k])), tolerance, 2 if self.symmetric else 4)
        table = np.array([_restored(row) for row in smooth])[rows]
        table[:, 0, _ALONG_A] *= np.where(lambda2 == x[rows], 1, -1)[:, None, None]
        return table

    def _one(self, lambda2: float) -> Floats:
        model, closure = Model(self.setup, lambda2, self.t[-1]), self.method == "mean-field"
        t, columns = np.unique(self.t, return_inverse=True)
        result = np.full((2, len(QUANTITIES), t.size), np.nan)
        stage: Transient | Stationary = (transient := Transient(model, closure))
        if (early := t <= transient.end).any():
            result[..., early] = transient.moments(t[early])
        rough = transient.rough
        if transient.settled:
            stage = Stationary(model, transient, closure)
            if model.bias:
                rough = [rough[0] if rough else transient.end, stage.relaxed]
            try:
                if (late := ~early & (t <= stage.end)).any():
                    result[..., late] = stage.moments(t[late])
            except NoTheory as error:
                stage.end, stage.reason = transient.end, str(error)
        self.rough[lambda2] = rough or [0.0, 0.0]
        if stage.reason and stage.end < t[-1]:
            self.endings.append((stage.end, lambda2, stage.reason))
        return result[..., columns]

    def curves(self, table: Floats, lambda2: Floats) -> Curves:
        rough = [self._rough_span(value) for value in np.nan_to_num(lambda2, nan=self.setup.problem.bias)]
        meta = {**self.setup.settings(), "method": self.method, "rough": rough, "no_theory": None}
        if np.isnan(table).any():
            end, teacher, reason = min(self.endings, default=(0.0, math.nan, "the solver does not converge"))
            whose = f" That is for λ₂ = {teacher:.3g}; another teacher may have one." if len(self.rough) > 1 else ""
            meta["no_theory"] = f"There is no theory for {meta['rule']} after t = {end:.4g}: {reason}.{whose}"
        means: dict[str, Any] = dict(zip(QUANTITIES, table[:, 0].swapaxes(0, 1), strict=True))
        spread = dict(zip(QUANTITIES, table[:, 1].swapaxes(0, 1), strict=True))
        return Curves(t=self.t, lambda2=lambda2, meta=meta, _spread=spread, **means)

    def _rough_span(self, lambda2: float) -> list[float]:
        """One that covers those of the nearest teachers that were solved."""
        lambda2 = abs(lambda2) if self.symmetric else lambda2
        below, above = [x for x in self.rough if x <= lambda2], [x for x in self.rough if x >= lambda2]
        nearest = [self.rough[x] for x in sorted(below)[-1:] + sorted(above)[:1] if self.rough[x][1]] or [[0.0, 0.0]]
        return [float(min(first for first, _ in nearest)), float(max(last for _, last in nearest))]


def _smoothed(moments: Floats) -> Floats:
    """Without units, and nearly quadratic in λ₂."""
    mean = np.where(_POSITIVE, np.maximum(moments[0], 1e-300), moments[0])
    unit = np.where(_POSITIVE, mean, np.where(_LENGTHS, mean[_J], 1))
    return np.array([np.where(_POSITIVE, np.log(mean), np.arcsinh(mean / unit)), moments[1] / unit])


def _restored(smooth: Floats) -> Floats:
    unit = np.where(_POSITIVE, np.exp(smooth[0]), np.where(_LENGTHS, np.exp(smooth[0, _J]), 1))
    return np.array([np.where(_POSITIVE, unit, unit * np.sinh(smooth[0])), unit * np.maximum(smooth[1], 0)])
