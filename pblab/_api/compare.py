"""The verdict: does a simulation agree with the theory?"""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import special

from pblab._api.gaps import gap_table, gaps_of, near_zero, twin_gaps
from pblab._api.prediction import theory_of
from pblab._api.progress import teachers_bar
from pblab._compiler.calling import default_modes
from pblab._core.curves import Curves, root_mean_square, series
from pblab._core.settings import OPTIONAL, problem_and_start
from pblab._core.times import in_spans
from pblab._core.validation import Floats
from pblab._engines.batch import Batch
from pblab._rule.loading import RuleLike
from pblab._rule.schedule import EtaLike
from pblab._rule.setup import LearningSetup
from pblab._views.text import table

_COMPARED = ("E_g", "J", "theta", "lambda1")
_FALSE_ALARMS = 1e-3  # the chance of rejecting a right simulation, over all comparisons
_FIRST_EXAMPLES = 30  # before these the fields of a short student are far from normal
_PAST_SIZE = 0.1  # the share of a memory's largest size so far that its scale keeps


class Deviation(NamedTuple):
    """One quantity at the time where it is furthest from the theory."""

    t: float
    simulation: float
    theory: float
    sem: float
    allowance: float  # for finite N
    standard_errors: float  # by which the difference exceeds the allowance, with its sign


@dataclasses.dataclass(frozen=True, repr=False)
class Agreement:
    """What `compare` found. It prints as a table.

    Attributes:
        agrees: None if there was nothing to compare.
        worst: For each quantity, its largest deviation.
        limit: The deviation in standard errors beyond which it disagrees.
        notes: What was skipped, and why.
        theory: The theory for each run's teacher.
        gaps: On data, by how many percent the theory lies above the simulation at each time: E_t, E_g, and with a
            twin also E_t_twin and E_g_twin.
    """

    agrees: bool | None
    worst: dict[str, Deviation]
    limit: float
    comparisons: int
    notes: tuple[str, ...]
    theory: Curves
    gaps: dict[str, Floats] = dataclasses.field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.agrees)

    def __repr__(self) -> str:
        if self.gaps:
            return "\n".join([gap_table(self.theory, self.gaps), *self.notes])
        verdict = {True: "agrees with", False: "DISAGREES with", None: "cannot be compared with"}[self.agrees]
        lines = [f"{self.theory.meta['rule']}: the simulation {verdict} the theory."]
        if self.worst:
            lines[0] += f" The limit is {self.limit:.1f} standard errors, for {self.comparisons} comparisons."
            rows = [("", "worst t", "simulation", "theory", "s.e.", "finite N", "s.e. beyond")]
            for name, row in self.worst.items():
                numbers = (f"{row.t:.4g}", f"{row.simulation:.5g}", f"{row.theory:.5g}", f"{row.sem:.1e}")
                rows.append((name, *numbers, f"±{row.allowance:.1e}", f"{row.standard_errors:+.1f}"))
            lines.append(table(rows))
        return "\n".join([*lines, *self.notes])


@default_modes()
def compare(
    curves: Curves, *, rule: RuleLike | None = None, eta: EtaLike | None = None, twin: bool | int = False
) -> Agreement:
    """Compare each run's E_g, J, θ, λ₁ and memory with the exact theory for its own teacher, at every recorded time.

    The mean difference, less an allowance for finite N, is measured in standard errors. The limit allows for the
    number of comparisons, and is set for one false alarm in a thousand at most.

    On data the theory is an approximation. There the result has the gaps in percent, and no verdict.

    Args:
        curves: From `simulate` or `load`. Loaded curves use their stored theory.
        rule, eta: Take the theory of these instead. Loaded curves without a stored theory need them.
        twin: On data, also simulate their normal twin, of this many examples or a number that suits N. The gap
            that remains there is the theory's own; the rest comes from the data's departure from normal.
    """
    if not isinstance(curves, Curves) or curves._spread is not None:
        raise ValueError(f"compare needs the Curves of a simulation, not {curves!r:.80}.")
    if twin and not curves.meta["data"]:
        raise ValueError("twin is for curves on data, but these are of a Problem. Leave it out.")
    theory = curves.theory
    if not theory or rule is not None or eta is not None:
        with teachers_bar(None) as bar:
            theory = theory_of(_batch(curves, rule, eta), curves.t, curves.lambda2, bar.update)
    if not np.array_equal(theory.t, curves.t):
        raise ValueError("The theory of these curves is for other times. Set their theory to None.")
    if curves.meta["data"]:
        gaps = gaps_of(curves, theory) | (twin_gaps(curves, _batch(curves, rule, eta), twin) if twin else {})
        notes = (theory.meta["no_theory"], *theory.meta.get("cautions", ()), *near_zero(curves))
        return Agreement(None, {}, math.nan, 0, tuple(dict.fromkeys(filter(None, notes))), theory, gaps)
    return _verdict(curves, theory)


def _verdict(curves: Curves, theory: Curves) -> Agreement:
    t, runs = curves.t, len(curves.Q)
    relaxing = (t * curves.meta["N"] < _FIRST_EXAMPLES) | in_spans(t, theory.meta["rough"])
    predicted, survived = np.isfinite(theory.J), np.isfinite(curves.J)
    # A run is left out for its teacher, never for its outcome: a time at which one has failed is skipped whole.
    usable = np.broadcast_to(~relaxing & predicted, survived.shape) & survived.all(0)
    usable = usable & (2 * usable.sum(0) > np.broadcast_to(predicted, survived.shape).sum(0))
    # Near the ends of a dtype's range a run fails by chance; anywhere else the theory should have foreseen it.
    unforeseen = bool((~survived & (theory.J > 1e-8) & (theory.J < 1e8)).any())
    notes = []
    if (early := relaxing.mean(0) >= 0.5).any() and predicted.any():
        skipped = f"{early.sum()} of {t.size} times, the last at t = {t[early].max():.3g}"
        notes.append(f"Skipped {skipped}: the first examples, and S relaxing (phase II).")
    if (relaxing.any(0) & ~early).any():
        notes.append("Where a teacher lets S relax more slowly, its run joins the comparison later.")
    if not predicted.all():
        notes.append(theory.meta["no_theory"])
        if predicted[:, -1].any():
            notes.append(f"{(~predicted[:, -1]).sum()} of {runs} runs are left out from where their theory ends.")
    if not survived.all():
        notes.append(f"Skipped the times from t = {t[~survived.all(0)].min():.4g}, by which some runs had failed.")
    if unforeseen:
        notes.append("The theory expects no such failure.")
    if not usable.any():
        return Agreement(False if unforeseen else None, {}, math.nan, 0, tuple(notes), theory)
    memories = [name for name in series(curves) if name.startswith("memory/") and name in series(theory)]
    names = (*_COMPARED, *memories)
    comparisons = int(usable.any(0).sum()) * len(names)
    limit = float(-special.stdtrit(max(runs - 1, 8), _FALSE_ALARMS / comparisons / 2))
    worst = {name: _worst(curves, theory, name, usable) for name in names}
    close = all(abs(row.standard_errors) <= limit for row in worst.values())
    if not close:
        notes.append(
            "If the difference shrinks at a larger N or on the reduced engine, it is an effect of finite size."
        )
    elif runs < 8:
        notes.append("With so few runs only a gross error would show. Use 16 or more.")
    return Agreement(close and not unforeseen, worst, limit, comparisons, tuple(notes), theory)


def _batch(curves: Curves, rule: RuleLike | None, eta: EtaLike | None) -> Batch:
    """The runs of these curves, with the rule and the schedule that ran unless others are given."""
    ran: LearningSetup | None = curves._setup
    meta = OPTIONAL | curves.meta
    if not ran and (meta["data"] or meta["student"]):
        raise ValueError(
            "A run folder does not hold the data or a given student. Repeat the call of simulate with the same out: "
            "it returns these curves with them."
        )
    if not ran and rule is None:
        raise ValueError("These curves were stored without a theory. Give their rule: compare(curves, rule=...).")
    rate = (ran.eta if ran and ran.eta.function else meta["eta"]) if eta is None else eta
    if isinstance(rate, str):
        raise ValueError(f"These curves used the schedule {rate}. Give it again: compare(curves, eta=...).")
    problem, start = (ran.problem, ran.start) if ran and meta["data"] else problem_and_start(meta)
    given: dict[str, Any] = {"student": ran.student, "teacher": ran.teacher} if ran and meta["student"] else {}
    judged = ran.rule if ran and rule is None else rule
    assert judged is not None
    setup = LearningSetup.of(judged, problem, rate, start, weight_decay=meta["weight_decay"], **given)
    return Batch(setup, meta["seed"], range(*meta["run_range"]), torch.device("cpu"))


def _worst(curves: Curves, theory: Curves, name: str, usable: NDArray[np.bool_]) -> Deviation:
    assert theory._spread is not None
    N, bias, used = curves.meta["N"], curves.meta["bias"], usable.any(0)
    mask, runs = usable[:, used], usable[:, used].sum(0)

    def mean(rows: Floats) -> Floats:
        return np.asarray(np.where(mask, rows, 0).sum(0) / runs)

    def size(rows: Floats) -> Floats:
        return np.asarray(root_mean_square(np.where(mask, rows, 0)) * np.sqrt(len(mask) / runs))

    measured, expected = series(curves)[name][:, used], series(theory)[name][:, used]
    if name == "lambda1" and curves.meta["lambda2"] is None:  # else an error in sign would cancel between teachers
        measured, expected = (np.copysign(1, curves.lambda2)[:, None] * rows for rows in (measured, expected))
    difference, spread = mean(measured - expected), size(theory._spread[name][:, used])
    scale = mean(np.abs(expected)) + (spread + abs(bias) / 4 if name == "lambda1" else 0)
    if name.startswith("memory/"):  # it may fall through 0, and its error then dates from when it was larger
        scale += _PAST_SIZE * np.fmax.accumulate(np.fmax.reduce(np.abs(series(theory)[name])))[used]
    # A few runs can lie close together by chance, so their spread is taken as no less than the theory's.
    seen = size(measured - expected - difference) * np.sqrt(runs / np.maximum(runs - 1, 1))
    sem = np.maximum(seen, np.hypot(spread, scale * np.maximum(0.2, 2 / runs**0.5) / N**0.5)) / runs**0.5 + 1e-300
    # The solver's error, the order of the corrections for entries ±1, and the square of those entries' skewness.
    allowance = scale * (0.002 + 0.2 / N**0.5 + 6 * bias**2 / (1 - bias**2) / N)
    beyond = np.sign(difference) * np.maximum(np.abs(difference) - allowance, 0) / sem
    k = np.argmax(np.abs(beyond)) if beyond.any() else np.argmax(np.abs(difference) / (allowance + 1e-300))
    columns = (curves.t[used], mean(measured), mean(expected), sem, allowance, beyond + 0.0)
    return Deviation(*(float(column[k]) for column in columns))
