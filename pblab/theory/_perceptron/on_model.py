"""Whole learning curves in the teacher model: for one teacher, for given ones, and averaged over random ones."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from pblab._core.outcome import REVISION, Validity
from pblab._core.problem import Problem, Start, bias_length, start_in_frame
from pblab._core.record import QUANTITIES, quantities, root_mean_square
from pblab._core.times import in_spans
from pblab._core.validation import Floats, shortened
from pblab._results.curves import Curves
from pblab._rule.setup import LearningSetup
from pblab._sources.teacher_model import problem_of
from pblab.theory._common.no_theory import NoTheory
from pblab.theory._common.numerics import interpolate_adaptively
from pblab.theory._common.panels import panel_rule
from pblab.theory._common.request import Request, Teachers
from pblab.theory._common.scope import ON_MODEL, require_theory
from pblab.theory._perceptron.one_teacher import solve_teacher
from pblab.theory._perceptron.symmetry import is_symmetric
from pblab.theory._settling.gains import Gains, settled_on_model

# In units of |a|. Panels are graded towards 0, where Hebb's curve turns within (Nt)^−½.
_LAMBDA2_EDGES = np.array([0.003, 0.03, 0.2, 0.8, 1.8, 3.0, 4.0])
_MOST_LEFT_OUT = 0.003  # of the teachers. The rarest almost never err, and may have no theory
_INTERPOLATION = 0.01  # by which a value may miss its neighbours' guess. The error that remains is about 0.1%
_MOST_LISTED = 8
_J = QUANTITIES.index("J")


def theory_on_model(request: Request) -> Curves:
    problem = problem_of(request.setup.source)
    tables = _Tables(request)
    if request.teachers:
        return _for_teachers(tables, request.teachers)
    if problem.lambda2 is not None or not problem.bias:
        return _for_teachers(tables, Teachers(np.array([problem.lambda2 or 0.0])))
    return _over_random_teachers(tables, problem)


def _for_teachers(tables: "_Tables", teachers: Teachers) -> Curves:
    """One row for each, or one for all if they are the same."""
    lambda2 = teachers.lambda2
    if teachers.starts:
        pairs = list(zip(teachers.starts, lambda2, strict=True))
        solved = {pair: tables.solve(np.array(pair[1:]), start=pair[0])[0] for pair in dict.fromkeys(pairs)}
        return tables.curves(np.array([solved[pair] for pair in pairs]), lambda2)
    distinct, rows = np.unique(lambda2, return_inverse=True)
    table = tables.solve(distinct)
    return tables.curves(table, distinct) if distinct.size == 1 else tables.curves(table[rows], lambda2)


def _over_random_teachers(tables: "_Tables", problem: Problem) -> Curves:
    lambda2, weights = _law_of_lambda2(problem)
    rarity = np.exp(np.maximum((lambda2 / problem.bias) ** 2 - 4, 0) / 2)
    table = tables.solve(lambda2, rarity)
    known = np.isfinite(table).all((1, 2), keepdims=True)
    share = np.where(known, weights[:, None, None, None], 0)
    share = np.where(share.sum(0) > 1 - _MOST_LEFT_OUT, share / np.maximum(share.sum(0), 0.5), np.nan)
    table = np.where(known, table, 0)
    mean = (share * table).sum(0)[0]
    between, within = root_mean_square(np.sqrt(share * len(share)) * (table - [mean, 0 * mean]))
    return tables.curves(np.array([[mean, np.hypot(within, between)]]), np.array([np.nan]))


def _law_of_lambda2(problem: Problem) -> tuple[Floats, Floats]:
    """Nodes and weights, for a teacher that is uniform on the sphere."""
    edges = np.unique(np.minimum(abs(problem.bias) * _LAMBDA2_EDGES, bias_length(problem)))
    positive, half = panel_rule(np.append(0, edges))
    lambda2 = np.append(-positive[::-1], positive)
    weights = np.append(half[::-1], half)
    weights *= np.exp((problem.N - 3) / 2 * np.log1p(-((lambda2 / bias_length(problem)) ** 2)))
    return lambda2, weights / weights.sum()


class _Tables:
    """Makes tables of shape [teachers, mean and spread, quantities, times], and keeps what is to be said of them."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._t = request.t
        self._rough: dict[float, list[float]] = {}  # by λ₂
        self._symmetric = False
        self._endings: list[tuple[float, float, str]] = []  # t, λ₂ and the reason
        self._refusal: str | None = None
        settled = request.setup
        self._gains = Gains()
        try:
            settled, self._gains = settled_on_model(request.setup)
            require_theory(ON_MODEL, settled, request.t[-1])
        except NoTheory as reason:
            self._refusal = str(reason)
        self._rule = settled.rule
        self._names = [*QUANTITIES, *(memory.record for memory in self._rule.numbers), "E_online"]

    def solve(self, lambda2: Floats, rarity: Floats | None = None, start: Start | None = None) -> Floats:
        """A teacher's `rarity` is the factor by which its curve may be less accurate."""
        setup = self._request.setup
        if start:
            setup = dataclasses.replace(setup, start=start)
        first = self._at_start(setup, lambda2)
        if self._refusal:
            return np.full((lambda2.size, 2, len(self._names), self._t.size), np.nan)
        if lambda2.size == 1:
            table = np.array(list(self._each(setup, lambda2)))
        else:
            table = self._interpolated(setup, lambda2, np.ones(lambda2.size) if rarity is None else rarity)
        table[..., self._t == 0] = 0
        table[:, 0][..., self._t == 0] = first
        return table

    def curves(self, table: Floats, lambda2: Floats) -> Curves:
        spec = self._request.setup.spec()
        rough = [self._rough_span(value) for value in np.nan_to_num(lambda2, nan=spec.bias)]
        validity = Validity(rough=rough, no_theory=self._why_not(spec.rule, table, lambda2), revision=REVISION)
        means, spreads = (dict(zip(self._names, rows, strict=True)) for rows in table.transpose(1, 2, 0, 3))
        means["mistakes"] = means["E_online"] * np.rint(self._t * spec.N)
        return self._request.answer(self._request.method, lambda2, means, spreads, validity)

    def _at_start(self, setup: LearningSetup, lambda2: Floats) -> Floats:
        problem = problem_of(setup.source)
        rows = []
        for value in lambda2:
            start = self._gains.measured_start(setup.start, problem, value)
            rows.append([start.Q, start.R, start.S, math.hypot(*start_in_frame(problem, start, value)[1:])])
        Q, R, S, across = np.array(rows).T[..., None]
        first = quantities(problem.bias, lambda2[:, None], Q, R, S, across)
        first |= {memory.record: np.full(across.shape, memory.initial) for memory in self._rule.numbers}
        first["E_online"] = first["E_g"]  # it counts no example yet
        return np.stack([first[name] for name in self._names], axis=1)

    def _interpolated(self, setup: LearningSetup, lambda2: Floats, rarity: Floats) -> Floats:
        """Between a few values of λ₂."""
        self._symmetric = is_symmetric(dataclasses.replace(setup, rule=self._rule))
        solved_for = np.abs(lambda2) if self._symmetric else lambda2
        x, origins, rows = np.unique(solved_for, return_index=True, return_inverse=True)

        def tolerance(k: int) -> Floats:
            """On the means alone, and not where they are rough anyway."""
            is_rough = in_spans(self._t, [self._rough[x[k]]])[0]
            by_time = np.where(is_rough, np.inf, _INTERPOLATION * rarity[origins[k]])
            return np.array([[by_time], [by_time * np.inf]])

        def evaluate(places: list[int]) -> Iterator[Floats]:
            return map(_smoothed, self._each(setup, x[places]))

        with np.errstate(all="ignore"):
            smooth = interpolate_adaptively(x, evaluate, tolerance, parts=2 if self._symmetric else 4)
            table = np.array([_restored(row) for row in smooth])[rows]
        table[:, 0, np.isin(self._names, ["S", "lambda1"])] *= np.where(lambda2 == x[rows], 1, -1)[:, None, None]
        return table

    def _each(self, setup: LearningSetup, overlaps: Floats) -> Iterator[Floats]:
        closure = self._request.method == "mean-field"
        solutions = self._request.starmap(solve_teacher, [(setup, self._t, lambda2, closure) for lambda2 in overlaps])
        for lambda2, solution in zip(overlaps, solutions, strict=True):
            self._rough[lambda2] = _covering([solution.rough, self._rough.get(lambda2)])
            if solution.reason:
                self._endings.append((solution.end, lambda2, solution.reason))
            yield solution.moments

    def _rough_span(self, lambda2: float) -> list[float]:
        """One that covers those of the nearest teachers that were solved."""
        if self._symmetric:
            lambda2 = abs(lambda2)
        below = sorted(x for x in self._rough if x <= lambda2)
        above = sorted(x for x in self._rough if x >= lambda2)
        return _covering([self._rough[x] for x in below[-1:] + above[:1]])

    def _why_not(self, rule: str, table: Floats, lambda2: Floats) -> str | None:
        if self._refusal:
            return f"There is no theory for {rule}: {self._refusal}."
        lacking = np.sort(lambda2[np.isnan(table).any((1, 2, 3))])
        if not lacking.size:
            return None
        end, teacher, reason = min(self._endings, default=(0.0, math.nan, "the solver does not converge"))
        message = f"There is no theory for {rule} after t = {end:.4g}: {reason}."
        if len(self._rough) > 1:
            message += f" That is for λ₂ = {teacher:.3g}; another teacher may have one."
        if lacking.size > 1:
            listed = shortened([f"{value:.3g}" for value in lacking], _MOST_LISTED)
            message += f" It ends for {lacking.size} of {lambda2.size} teachers, with λ₂ = {listed}."
        return message


def _covering(spans: list[list[float] | None]) -> list[float]:
    """A span that ends at 0 is none."""
    real = [span for span in spans if span and span[1]] or [[0.0, 0.0]]
    return [float(min(first for first, _ in real)), float(max(last for _, last in real))]


def _kinds(rows: int) -> tuple[Any, Any]:
    """Which rows are positive, and which are lengths. A memory is neither."""
    names = np.array([*QUANTITIES, *[""] * (rows - len(QUANTITIES) - 1), "E_online"])[:, None]
    return np.isin(names, ["Q", "E_g", "J", "theta", "E_online"]), np.isin(names, ["R", "S"])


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
