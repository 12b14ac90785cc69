"""Whole learning curves: for one teacher, for given ones, and averaged over random ones."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pblab._compiler.calling import default_modes
from pblab._core.curves import QUANTITIES, Curves, as_fields, quantities, root_mean_square
from pblab._core.data import Data
from pblab._core.problem import Problem, Start, bias_length, start_in_frame
from pblab._core.times import example_counts, in_spans
from pblab._core.validation import Floats, one_of, warn
from pblab._rule.loading import RuleLike
from pblab._rule.schedule import EtaLike
from pblab._rule.setup import LearningSetup
from pblab.theory._no_theory import NoTheory
from pblab.theory._numerics import interpolate_adaptively
from pblab.theory._on_data import theory_on_data
from pblab.theory._one_teacher import solve_teacher
from pblab.theory._panels import panel_rule
from pblab.theory._scope import require_theory
from pblab.theory._symmetry import is_symmetric

Starmap = Callable[[Callable[..., Any], list[Any]], Iterable[Any]]  # how several teachers are solved, and where
METHODS = ("exact", "mean-field")
_J = QUANTITIES.index("J")


@default_modes()
def solve(
    rule: RuleLike,
    problem: Problem | Data,
    times: ArrayLike,
    *,
    eta: EtaLike = 1.0,
    start: Start = Start(),
    method: str = "exact",
    weight_decay: float = 0.0,
) -> Curves:
    """The learning curve that the theory predicts, as one row of means. `std(name)` is the spread between runs.

    With `lambda2=None` the curve is the average over random teachers. On `Data` it is an approximation, from the means
    and covariances of the two classes.

    Args:
        rule, problem, times, eta, start, weight_decay: As in `simulate`.
        method: "exact" averages over the stationary law of S. "mean-field" is the paper's closure, which puts S
            where ⟨TF⟩ = 0: it has E_g to about 3%, but not ω.

    Where no theory applies the curves are NaN, `meta["no_theory"]` says why, and so does a warning.
    `meta["rough"]` has, for each row, the span of t in which S is relaxing (phase II) and the curve is approximate.
    """
    setup = LearningSetup.of(rule, problem, eta, start, weight_decay=weight_decay)
    curves = averaged(setup, example_counts(times, problem.N) / problem.N, one_of("method", method, METHODS))
    for message in filter(None, (curves.meta["no_theory"], *curves.meta.get("cautions", ()))):
        warn(message)
    return curves


def averaged(setup: LearningSetup, t: Floats, method: str, starmap: Starmap = itertools.starmap) -> Curves:
    problem = setup.problem
    if isinstance(problem, Data):
        if method != "exact":
            raise ValueError(f"method is {method!r}, but data have one theory only. Leave method out.")
        return theory_on_data(setup, problem, t)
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
    solver = _Solver(setup, t, method, starmap)
    table = solver.table(lambda2, rarity)
    known = np.isfinite(table).all((1, 2), keepdims=True)
    share = weights[:, None, None, None] * known
    # The rarest teachers almost never err, and may have no theory. Up to 0.3% of them are left out.
    share = np.where(share.sum(0) > 0.997, share / np.maximum(share.sum(0), 0.5), np.nan)
    table = np.where(known, table, 0)
    mean = (share * table).sum(0)[0]
    within, between = root_mean_square(np.sqrt(share * len(share)) * (table - [mean, 0 * mean]))[::-1]
    return solver.curves(np.array([[mean, np.hypot(within, between)]]), np.array([np.nan]))


def for_teachers(
    setup: LearningSetup,
    t: Floats,
    lambda2: Floats,
    method: str = "exact",
    starts: Sequence[Start] | None = None,
    starmap: Starmap = itertools.starmap,
) -> Curves:
    """One row for each λ₂, or one for all if they are the same. With `starts`, each has its own."""
    solver = _Solver(setup, t, method, starmap)
    if starts:
        pairs, tables = list(zip(starts, lambda2, strict=True)), {}
        for start, value in dict.fromkeys(pairs):
            solver.setup = dataclasses.replace(setup, start=start)
            tables[start, value] = solver.table(np.array([value]), np.ones(1))[0]
        solver.setup = setup
        return solver.curves(np.array([tables[pair] for pair in pairs]), lambda2)
    distinct, rows = np.unique(lambda2, return_inverse=True)
    table = solver.table(distinct, np.ones(distinct.size))
    return solver.curves(table, distinct) if distinct.size == 1 else solver.curves(table[rows], lambda2)


@dataclasses.dataclass
class _Solver:
    """Makes tables of shape [teachers, mean and spread, quantities, times], and keeps what is to be said of them."""

    setup: LearningSetup
    t: Floats
    method: str
    starmap: Starmap
    rough: dict[float, list[float]] = dataclasses.field(default_factory=dict)
    symmetric: bool = False
    endings: list[tuple[float, float, str]] = dataclasses.field(default_factory=list)
    refusal: str | None = None

    @property
    def names(self) -> list[str]:
        return [*QUANTITIES, *(f"memory/{memory.key}" for memory in self.setup.rule.numbers)]

    def table(self, lambda2: Floats, rarity: Floats) -> Floats:
        problem, start = self.setup.synthetic, self.setup.start
        across = np.array([[math.hypot(*start_in_frame(problem, start, value)[1:])] for value in lambda2])
        try:
            require_theory(self.setup, self.t[-1])
        except NoTheory as reason:
            self.refusal = str(reason)
            return np.full((lambda2.size, 2, len(self.names), self.t.size), np.nan)
        table = np.array([*self._each(lambda2)]) if lambda2.size == 1 else self._several(lambda2, rarity)
        Q, R, S = (np.full(across.shape, value) for value in (start.Q, start.R, start.S))
        first = quantities(problem.bias, lambda2[:, None], Q, R, S, across)
        first |= {f"memory/{memory.key}": 0 * Q + memory.initial for memory in self.setup.rule.numbers}
        table[..., self.t == 0] = 0
        table[:, 0][..., self.t == 0] = np.stack([first[name] for name in self.names], axis=1)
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

        parts = 2 if self.symmetric else 4
        with np.errstate(all="ignore"):
            smooth = interpolate_adaptively(x, lambda ks: map(_smoothed, self._each(x[ks])), tolerance, parts)
            table = np.array([_restored(row) for row in smooth])[rows]
        table[:, 0, np.isin(self.names, ["S", "lambda1"])] *= np.where(lambda2 == x[rows], 1, -1)[:, None, None]
        return table

    def _each(self, overlaps: Floats) -> Iterator[Floats]:
        calls = [(self.setup, self.t, lambda2, self.method == "mean-field") for lambda2 in overlaps]
        for lambda2, (moments, rough, end, reason) in zip(overlaps, self.starmap(solve_teacher, calls), strict=True):
            spans = [span for span in (rough, self.rough.get(lambda2)) if span and span[1]] or [[0.0, 0.0]]
            self.rough[lambda2] = [min(first for first, _ in spans), max(last for _, last in spans)]
            self.endings += [(end, lambda2, reason)] if reason else []
            yield moments

    def curves(self, table: Floats, lambda2: Floats) -> Curves:
        rough = [self._rough_span(value) for value in np.nan_to_num(lambda2, nan=self.setup.problem.bias)]
        meta = {**self.setup.settings(), "method": self.method, "rough": rough, "no_theory": None}
        if self.refusal:
            meta["no_theory"] = f"There is no theory for {meta['rule']}: {self.refusal}."
        elif np.isnan(table).any():
            end, teacher, reason = min(self.endings, default=(0.0, math.nan, "the solver does not converge"))
            whose = f" That is for λ₂ = {teacher:.3g}; another teacher may have one." if len(self.rough) > 1 else ""
            if len(lacking := np.sort(lambda2[np.isnan(table).any((1, 2, 3))])) > 1:
                listed = ", ".join(f"{value:.3g}" for value in lacking[:8]) + ", …" * (lacking.size > 8)
                whose += f" It ends for {lacking.size} of {lambda2.size} teachers, with λ₂ = {listed}."
            meta["no_theory"] = f"There is no theory for {meta['rule']} after t = {end:.4g}: {reason}.{whose}"
        means = as_fields(dict(zip(self.names, table[:, 0].swapaxes(0, 1), strict=True)))
        spread = dict(zip(self.names, table[:, 1].swapaxes(0, 1), strict=True))
        return Curves(t=self.t, lambda2=lambda2, meta=meta, _spread=spread, **means)

    def _rough_span(self, lambda2: float) -> list[float]:
        """One that covers those of the nearest teachers that were solved."""
        lambda2 = abs(lambda2) if self.symmetric else lambda2
        below, above = [x for x in self.rough if x <= lambda2], [x for x in self.rough if x >= lambda2]
        nearest = [self.rough[x] for x in sorted(below)[-1:] + sorted(above)[:1] if self.rough[x][1]] or [[0.0, 0.0]]
        return [float(min(first for first, _ in nearest)), float(max(last for _, last in nearest))]


def _kinds(rows: int) -> tuple[Any, Any]:
    """Which rows are positive, and which are lengths. A memory is neither."""
    names = np.array([*QUANTITIES, *[""] * (rows - len(QUANTITIES))])[:, None]
    return np.isin(names, ["Q", "E_g", "J", "theta"]), np.isin(names, ["R", "S"])


def _smoothed(moments: Floats) -> Floats:
    """Without units, and nearly quadratic in λ₂."""
    positive, lengths = _kinds(moments.shape[1])
    mean = np.where(positive, np.maximum(moments[0], 1e-300), moments[0])
    unit = np.where(positive, mean, np.where(lengths, mean[_J], 1))
    return np.array([np.where(positive, np.log(mean), np.arcsinh(mean / unit)), moments[1] / unit])


def _restored(smooth: Floats) -> Floats:
    positive, lengths = _kinds(smooth.shape[1])
    unit = np.where(positive, np.exp(smooth[0]), np.where(lengths, np.exp(smooth[0, _J]), 1))
    return np.array([np.where(positive, unit, unit * np.sinh(smooth[0])), unit * np.maximum(smooth[1], 0)])
