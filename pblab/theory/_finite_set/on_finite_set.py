"""The learning curve on a finite training set at infinite N: its steps, its own error, and where it ends."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import interpolate

from pblab._core.bars import theory_bar
from pblab._core.generalization import error_at_angle
from pblab._core.outcome import RELATIVE_ERRORS, REVISION, Validity
from pblab._core.problem import bias_length, sigma, start_angle
from pblab._core.record import QUANTITIES
from pblab._core.validation import Floats, Integers
from pblab._results.curves import Curves
from pblab._rule.setup import LearningSetup
from pblab._sources.teacher_model import problem_of
from pblab.theory._common.fast_S import FAST_S, PHASE_ONE, common_size
from pblab.theory._common.mistakes import mean_mistakes
from pblab.theory._common.no_theory import NoTheory
from pblab.theory._common.request import Request
from pblab.theory._common.scope import ON_FINITE_SET, require_theory
from pblab.theory._finite_set.effective_process import COARSE, FINE, EffectiveProcess, Response

_RATIOS = (0.05, 100)  # of p/N. Beyond them the sample would have too few examples or too few weights
_LEAST_BIAS = 0.15  # below it S is so slow that its walkers would take too many rounds
_CHANGE = 0.2  # of the fields, and of t, in one step
_TIMED_CHANGE = 0.05  # of t, where η or F depends on it
_FIRST_STEP = 0.02
_GROWTH = 1.5  # from one step to the next
_MEASURED_EVERY = 1.3  # factor of t, unless η or F depends on it
_MOST_STEPS = 700  # either of these takes about half a minute
_MOST_ROUNDS = 150_000
_RESTORING = 0.25  # the least share of F's slope that holds S back
_FEW_WRONG = 0.035  # examples for each weight. With fewer, the fields of a step rule open a gap round one site of S
_RELAXING = 30  # examples, over ηa², in which S leaves its start
_NAMES = (*QUANTITIES, "E_t")


class _Record(NamedTuple):
    """By name, for each replica: the mean over S, and the spread about it."""

    t: float
    means: dict[str, Floats]
    spreads: dict[str, Floats]


def theory_on_finite_set(request: Request) -> Curves:
    setup = request.setup
    last = float(request.t[-1])
    records: list[_Record] = []
    no_theory = None
    try:
        _require_scope(setup, last)
        bar = theory_bar(request.progress, total=last, bar_format="{l_bar}{bar}| {elapsed}")
        with bar, np.errstate(all="ignore"):
            for record in _records(setup, last):
                records.append(record)
                bar.update(min(record.t, last) - bar.n)
    except NoTheory as reason:
        after = f" after t = {records[-1].t:.4g}" if len(records) > 1 else ""
        no_theory = f"There is no theory for {setup.rule.name}{after}: {reason}."
    return _curves(request, records, no_theory)


def _require_scope(setup: LearningSetup, last: float) -> None:
    require_theory(ON_FINITE_SET, setup, last)
    problem = problem_of(setup.source)
    least, most = _RATIOS
    if not least <= setup.source.size / setup.N <= most:
        raise NoTheory(f"on a finite training set p/N must be from {least} to {most}")
    if not problem.bias:
        return
    if problem.lambda2 is None:
        raise NoTheory("a finite training set under bias is solved for one teacher. Give the Problem a lambda2")
    square = bias_length(problem) ** 2
    if abs(problem.bias) < _LEAST_BIAS or square < FAST_S or problem.lambda2**2 > PHASE_ONE * square:
        raise NoTheory(
            f"the bias is too weak for S to be fast. A finite training set needs no bias, or |a| ≥ {_LEAST_BIAS} and "
            f"a²N of at least {FAST_S} and {1 / PHASE_ONE:g}λ₂²"
        )
    if PHASE_ONE * square * setup.start.Q < setup.start.S**2:
        raise NoTheory(f"the start's S is {setup.start.S:g}, and on a finite training set phase I is left out")


def _records(setup: LearningSetup, last: float) -> Iterator[_Record]:
    """From t = 0 until one lies at or past `last`. The steps do not depend on the times that are asked for."""
    problem = problem_of(setup.source)
    process = EffectiveProcess(setup, problem.lambda2 or 0.0)
    is_timed = bool(setup.eta.function) or "t" in setup.rule.inputs
    rounds = 0
    length = _FIRST_STEP / _GROWTH
    measured = -1.0
    is_step_rule = True
    for _ in range(_MOST_STEPS):
        t = rounds * process.round_time
        response = process.response(min(t, last))
        is_step_rule = is_step_rule and (not response.sizes.size or bool(common_size(response.sizes)))
        if t >= last or is_timed or t >= _MEASURED_EVERY * measured:
            record = _extrapolated(t, process.measure(min(t, last)))
            if problem.bias:
                wrong_per_weight = record.means["E_t"].mean() * setup.source.size / setup.N
                _require_settled_S(response, is_step_rule, wrong_per_weight)
            measured = t
            yield record
        if t >= last:
            return
        if rounds > _MOST_ROUNDS:
            break
        by_time = _FIRST_STEP + (_TIMED_CHANGE if is_timed else _CHANGE) * t
        length = min(_GROWTH * length, by_time, setup.source.size / setup.N / 2)
        eta = setup.eta.at(np.linspace(t, min(t + length, last), 9)).max()
        length = min(length, _CHANGE / (eta * sigma(problem) ** 2 * response.slope + 1e-300))
        if not rounds:
            length = max(length, process.round_time)  # from Q = 0 the first slope is infinite
        if length < process.round_time:
            raise NoTheory("the fields move too fast for the solver's steps. Lower eta")
        half = math.ceil(min(length, last - t) / process.round_time / 2)
        for copies in ([FINE], [FINE, COARSE]):
            process.visit(np.minimum((rounds + np.arange(half) + 0.5) * process.round_time, last))
            rounds += half
            for copy in copies:
                process.pass_on(copy)
    raise NoTheory("on a finite training set it takes as long as a simulation, and stops after about half a minute")


def _require_settled_S(response: Response, is_step_rule: bool, wrong_per_weight: float) -> None:
    if is_step_rule and wrong_per_weight < _FEW_WRONG:
        raise NoTheory("under bias, a rule whose updates have one size has none as its training error nears 0")
    if response.sizes.size and response.restoring < _RESTORING:
        raise NoTheory("S does not settle, because the updates do not hold it back")


def _extrapolated(t: float, values: dict[str, Floats]) -> _Record:
    """Richardson's, to steps of length 0."""
    means = {name: 2 * value[FINE].mean(-1) - value[COARSE].mean(-1) for name, value in values.items()}
    fine, coarse = values["J"][..., 0]
    J = np.where(coarse > 0, fine**2 / coarse, fine)
    omega = np.cos(means["theta"])
    means |= {"J": J, "Q": J * J, "omega": omega, "R": omega * J, "E_t": means["E_t"].clip(0)}
    fast = {name: value[FINE] for name, value in values.items() if value.shape[-1] > 1}
    return _Record(t, means, {name: np.full_like(J, fast[name].std() if name in fast else 0) for name in _NAMES})


def _curves(request: Request, records: list[_Record], no_theory: str | None) -> Curves:
    setup = request.setup
    problem = problem_of(setup.source)
    t = request.t

    def over_time(values: list[Floats], times: Floats) -> Floats:
        if len(records) < 2:
            return np.where(times == 0, np.mean(values) if records else np.nan, np.nan)[None]
        curve = interpolate.PchipInterpolator([record.t for record in records], np.mean(values, 1), extrapolate=False)
        return np.asarray(curve(times))[None]

    means = {name: over_time([record.means[name] for record in records], t) for name in _NAMES}
    spreads = {name: over_time([record.spreads[name] for record in records], t) for name in _NAMES}
    means["J"] = np.sqrt(means["Q"])  # from Q = 0 it is the smoother
    errors = [record.means["E_t"] for record in records]
    mistakes = mean_mistakes(lambda seen: over_time(errors, seen / setup.N)[0], np.rint(t * setup.N))
    means["mistakes"] = np.where(np.isnan(means["Q"]), np.nan, mistakes)
    lambda2 = math.nan if problem.bias and problem.lambda2 is None else problem.lambda2 or 0.0
    rough = 0.0
    if records and problem.bias:
        rough = min(_RELAXING / (setup.eta.at(np.zeros(1))[0] * bias_length(problem) ** 2 + 1e-300), t[-1])
        _put_start(setup, means, spreads, np.flatnonzero(t == 0))
    validity = Validity(
        rough=[[0.0, float(rough)]], no_theory=no_theory, revision=REVISION, errors=_own_errors(records)
    )
    return request.answer("exact", np.array([lambda2]), means, spreads, validity)


def _put_start(setup: LearningSetup, means: dict[str, Floats], spreads: dict[str, Floats], first: Integers) -> None:
    """The first record is from after phase II, but at t = 0 S has not moved."""
    problem = problem_of(setup.source)
    start = setup.start
    lambda1 = start.S / math.sqrt(start.Q or math.inf)
    E_g = error_at_angle(problem.bias, lambda1 if start.Q else math.inf, problem.lambda2 or 0.0, start_angle(start))
    E_t = problem.noise + (1 - 2 * problem.noise) * E_g
    for name, value in {"S": start.S, "lambda1": lambda1, "E_g": float(E_g), "E_t": float(E_t)}.items():
        means[name][:, first] = value
        spreads[name][:, first] = 0


def _own_errors(records: list[_Record]) -> dict[str, float]:
    """The largest standard error over the replicas, at any time."""
    errors = {}
    for name in ("Q", "J", "theta", "E_g", "omega", "lambda1", "E_t") if records else ():
        values = np.array([record.means[name] for record in records])
        scale = np.abs(values.mean(1)) + 1e-300 if name in RELATIVE_ERRORS else 1
        errors[name] = float((values.std(1, ddof=1) / scale).max() / math.sqrt(values.shape[1]))
    return errors
