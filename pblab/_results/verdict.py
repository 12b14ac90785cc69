"""Whether a simulation agrees with the theory of the model."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from pblab._core.outcome import RELATIVE_ERRORS
from pblab._core.record import has_curve, is_flow, outcome_of, root_mean_square, spec_of, spreads, validity_of
from pblab._core.times import in_spans
from pblab._core.validation import Arrays, Floats
from pblab._results.curves import Curves
from pblab._results.gaps import gap_notes, gap_table, gaps_of
from pblab._views.text import table

_COMPARED = ("E_g", "J", "theta", "lambda1")
_FALSE_ALARMS = 1e-3  # the chance of rejecting a right simulation, over all comparisons
_FIRST_EXAMPLES = 30  # before these the fields of a short student are far from normal
_FEW_RUNS = 8
_GROSS = 0.5  # of the scale. Runs that are off by more do not agree, however they scatter,
_OWN_SPREADS = 4  # unless the theory itself spreads them so far, in standard errors
_PAST_SIZE = 0.1  # the share of a memory's largest size so far that its scale keeps
_OWN_ERRORS = 3  # standard errors of a theory that is sampled,
_STEPS_ERROR = 0.005  # and what its steps add
_AT_THE_BOUNDARY = 0.75  # over √N: the share of a finite set that a rule may hold at u = 0, on either side by chance
_ROUNDING = 1e-7  # of an angle, in that theory's float32
_ORDINARY_J = (1e-8, 1e8)  # near the ends of a dtype's range a run fails by chance
_WORDS = {True: "agrees with", False: "DISAGREES with", None: "cannot be compared with"}

Mask = NDArray[np.bool_]


class Deviation(NamedTuple):
    """One quantity at the time where it is furthest from the theory."""

    t: float
    simulation: float
    theory: float
    sem: float
    allowance: float  # for finite N
    standard_errors: float  # by which the difference exceeds the allowance, with its sign


class _Comparison(NamedTuple):
    """One quantity at each time that is compared."""

    t: Floats
    simulation: Floats
    theory: Floats
    sem: Floats
    allowance: Floats
    scale: Floats
    theorys_sem: Floats

    def worst(self) -> Deviation:
        difference = self.simulation - self.theory
        beyond = np.sign(difference) * np.maximum(np.abs(difference) - self.allowance, 0) / self.sem
        k = np.argmax(np.abs(beyond) if beyond.any() else np.abs(difference) / (self.allowance + 1e-300))
        columns = (self.t, self.simulation, self.theory, self.sem, self.allowance, beyond + 0.0)
        return Deviation(*(float(column[k]) for column in columns))


@dataclasses.dataclass(frozen=True, repr=False)
class Agreement:
    """What `compare` found. It prints as a table.

    Attributes:
        agrees: None if there was nothing to compare, or if the runs are too few or too scattered to tell.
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
        if self.gaps and has_curve(self.theory):
            return "\n".join([gap_table(self.theory, self.gaps), *self.notes])
        heading = f"{spec_of(self.theory).rule}: the simulation {_WORDS[self.agrees]} the theory."
        if not self.worst:
            return "\n".join([heading, *self.notes])
        heading += f" The limit is {self.limit:.1f} standard errors, for {self.comparisons} comparisons."
        rows = [
            ("", "worst at t", "simulation", "theory", "standard error", "allowed gap", "standard errors beyond that")
        ]
        for name, row in self.worst.items():
            numbers = (f"{row.t:.4g}", f"{row.simulation:.5g}", f"{row.theory:.5g}", f"{row.sem:.1e}")
            rows.append((name, *numbers, f"±{row.allowance:.1e}", f"{row.standard_errors:+.1f}"))
        return "\n".join([heading, table(rows), *self.notes])


def agreement_of(curves: Curves, theory: Curves) -> Agreement:
    if not np.array_equal(theory.t, curves.t):
        raise ValueError("The theory of these curves is for other times. Set their theory to None.")
    if spec_of(curves).on_data:
        return Agreement(None, {}, math.nan, 0, gap_notes(theory), theory, gaps_of(curves, theory))
    if cautions := validity_of(theory).cautions if is_flow(theory) else []:
        return Agreement(None, {}, math.nan, 0, tuple(cautions), theory)
    found = outcome_of(curves).non_normal
    skipped_until = min(last if first == 0 else 0 for first, last in validity_of(theory).rough)
    # Too few inputs are a matter of finite N, which is the verdict's own business.
    if found and found["vector"] != "inputs" and found["until"] > skipped_until:
        note = (
            f"There is no verdict: from t = {found['t']:g} to {found['until']:g} the {found['vector']} is too "
            "concentrated, in a few weights or a few values, for its field to be normal, as the theory takes it. "
            "With gaussian inputs it would be."
        )
        return Agreement(None, {}, math.nan, 0, (note,), theory)
    return _verdict(curves, theory)


def _verdict(curves: Curves, theory: Curves) -> Agreement:
    runs = len(curves.Q)
    relaxing = (curves.t * spec_of(curves).N < _FIRST_EXAMPLES) | in_spans(curves.t, validity_of(theory).rough)
    measured, expected = _comparable(curves), _comparable(theory)
    survived = np.isfinite(measured["J"])
    predicted = np.broadcast_to(np.isfinite(expected["J"]), survived.shape)
    # A run is left out for its teacher, never for its outcome: a time at which one has failed is skipped whole.
    usable = ~relaxing & predicted & survived.all(0)
    usable &= 2 * usable.sum(0) > predicted.sum(0)
    shortest, longest = _ORDINARY_J
    unforeseen = bool((~survived & (shortest < expected["J"]) & (longest > expected["J"])).any())

    notes = _skipped(curves.t, relaxing, predicted, survived, validity_of(theory).no_theory)
    if unforeseen:
        notes.append("The theory expects no such failure.")
    if not usable.any():
        return Agreement(False if unforeseen else None, {}, math.nan, 0, tuple(notes), theory)

    names = [name for name in measured if name in expected and name != "E_t"]
    if "E_t" in validity_of(theory).errors:
        names.insert(len(_COMPARED), "E_t")
    if is_flow(theory) and np.isnan(theory.lambda2).any() and "lambda1" in names:
        names.remove("lambda1")  # it cancels between random teachers
    compared = {name: _compared(curves, theory, name, measured[name], expected[name], usable) for name in names}
    worst = {name: comparison.worst() for name, comparison in compared.items()}
    comparisons = int(usable.any(0).sum()) * len(worst)
    limit = float(-special.stdtrit(max(runs - 1, _FEW_RUNS), _FALSE_ALARMS / comparisons / 2))
    agrees: bool | None = not unforeseen
    if not all(abs(row.standard_errors) <= limit for row in worst.values()):
        agrees = False
        notes.append(
            "If the difference shrinks at a larger N or on the reduced engine, it is an effect of finite size."
        )
    elif agrees and (doubt := _why_blind(compared, limit)):
        agrees = None
        notes.append(f"There is no verdict: {doubt}")
    elif runs < _FEW_RUNS:
        notes.append("With so few runs only a gross error would show. Use 16 or more.")
    return Agreement(agrees, worst, limit, comparisons, tuple(notes), theory)


def _comparable(curves: Curves) -> Arrays:
    """With an axis of units or of teachers, sizes that do not depend on their order: root mean squares over units."""
    known = {name: rows for name, rows in curves.arrays.items() if name.startswith("memory/") or name == "E_t"}
    if curves.R.ndim == 2:
        return {name: curves.arrays[name] for name in _COMPARED} | known
    units = spec_of(curves).units or 1
    sizes = {name: rows.reshape(*rows.shape[:2], -1) for name, rows in {"J": curves.J, "R": curves.R, **known}.items()}
    sizes = {name: np.linalg.norm(rows, axis=2) / min(units, rows.shape[2]) ** 0.5 for name, rows in sizes.items()}
    return {"E_g": curves.E_g} | sizes


def _why_blind(compared: dict[str, _Comparison], limit: float) -> str | None:
    """Why it means nothing that these runs were not rejected."""
    positive = {name: compared[name] for name in ("E_g", "J", "theta") if name in compared}
    if all((each.allowance >= each.scale).all() for each in positive.values()):
        return "N is so small that the allowance would pass an error of a factor of two."
    if all((each.allowance + limit * each.sem >= each.scale).all() for each in positive.values()):
        return "the runs are too few to reject even an error of a factor of two. Use more, or a larger N."
    for name, each in positive.items():
        ordinary = each.allowance + _GROSS * each.scale + _OWN_SPREADS * each.theorys_sem
        excess = np.abs(each.simulation - each.theory) - ordinary
        if excess.max() > 0:
            k = int((excess / (each.scale + 1e-300)).argmax())
            return (
                f"at t = {each.t[k]:.4g} the runs' {name} is {each.simulation[k]:.3g} and the theory's "
                f"{each.theory[k]:.3g}, but they are too few or too scattered to reject it. Use more, or a larger N."
            )
    return None


def _skipped(t: Floats, relaxing: Mask, predicted: Mask, survived: Mask, no_theory: str | None) -> list[str]:
    notes = []
    early = relaxing.mean(0) >= 0.5
    if early.any() and predicted.any():
        skipped = f"{early.sum()} of {t.size} times, the last at t = {t[early].max():.3g}"
        notes.append(f"Skipped {skipped}: the first examples, and S relaxing (phase II) or a remedy settling.")
    if (relaxing.any(0) & ~early).any():
        notes.append("Where a teacher lets S relax more slowly, its run joins the comparison later.")
    if no_theory and not predicted.all():
        notes.append(no_theory)
        if predicted[:, -1].any():
            left_out = (~predicted[:, -1]).sum()
            notes.append(f"{left_out} of {len(predicted)} runs are left out from where their theory ends.")
    if not survived.all():
        notes.append(f"Skipped the times from t = {t[~survived.all(0)].min():.4g}, by which some runs had failed.")
    return notes


def _sampling_allowance(name: str, error: float, scale: Floats, N: int) -> Floats:
    """For the theory of a finite set, which has this standard error."""
    absolute = {"E_t": _AT_THE_BOUNDARY / N**0.5, "theta": _ROUNDING, "E_g": _ROUNDING}.get(name, 0)
    own = error * scale if name in RELATIVE_ERRORS else error
    return np.asarray(_OWN_ERRORS * own + _STEPS_ERROR * scale + absolute)


def _compared(curves: Curves, theory: Curves, name: str, measured: Floats, whole: Floats, usable: Mask) -> _Comparison:
    """`whole` is the theory at all times."""
    spec = spec_of(curves)
    N = spec.N
    used = usable.any(0)
    mask = usable[:, used]
    runs = mask.sum(0)

    def mean(rows: Floats) -> Floats:
        return np.asarray(np.where(mask, rows, 0).sum(0) / runs)

    def size(rows: Floats) -> Floats:
        return np.asarray(root_mean_square(np.where(mask, rows, 0)) * np.sqrt(len(mask) / runs))

    measured = measured[:, used]
    expected = whole[:, used]
    if (
        name == "lambda1" and spec.lambda2 is None and not is_flow(theory)
    ):  # else an error in sign would cancel between teachers
        signs = np.copysign(1, curves.lambda2)[:, None]
        measured = signs * measured
        expected = signs * expected
    difference = mean(measured - expected)
    spread = size(spreads(theory).get(name, 0 * whole)[:, used])

    scale = mean(np.abs(expected))
    if name == "lambda1":  # it may be 0
        scale += spread + abs(spec.bias) / 4
    elif name.startswith("memory/"):  # it may fall through 0, and its error then dates from when it was larger
        scale += _PAST_SIZE * np.fmax.accumulate(np.fmax.reduce(np.abs(whole)))[used]

    # A few runs can lie close together by chance, so their spread is taken as no less than the theory's.
    seen = size(measured - expected - difference) * np.sqrt(runs / np.maximum(runs - 1, 1))
    least = np.hypot(spread, scale * np.maximum(0.2, 2 / runs**0.5) / N**0.5)
    if name == "E_g" and (counted := outcome_of(curves).counted):
        least = np.hypot(least, np.sqrt(scale / counted["inputs"]))
    sem = np.maximum(seen, least) / runs**0.5 + 1e-300
    # The solver's error, the order of the corrections for entries ±1, and the square of those entries' skewness.
    validity = validity_of(theory)
    allowance = scale * (0.002 + 0.2 / (validity.modes or N) ** 0.5 + 6 * spec.bias**2 / (1 - spec.bias**2) / N)
    if name == "R":  # each overlap has a noise of this order, which a root mean square does not average away
        allowance += mean(_comparable(theory)["J"][:, used]) * 2 * ((spec.teachers or 1) / (validity.modes or N)) ** 0.5
    if is_flow(theory):
        allowance += scale * validity.errors["E_g" if name in ("E_g", "theta", "lambda1") else "J"]
    elif validity.errors:
        allowance += _sampling_allowance(name, validity.errors[name], scale, N)
    return _Comparison(curves.t[used], mean(measured), mean(expected), sem, allowance, scale, spread / runs**0.5)
