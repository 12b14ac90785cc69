"""The one result of a simulation or of the theory, as plain arrays. `Curves` adds what saves and draws it."""

import dataclasses
import math
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from pblab._core.generalization import error_at_angle
from pblab._core.outcome import REVISION, Outcome, Validity
from pblab._core.spec import RunSpec
from pblab._core.validation import Arrays, Floats, Integers, one_of

OBJECTIVES = ("E_g", "E_online")  # what tuning and training can lower
QUANTITIES = ("Q", "R", "S", "E_g", "J", "omega", "theta", "lambda1")  # that every source gives
ONLINE = ("mistakes", "E_online")
SAMPLING = "E_g_sampling"  # recorded for real labels, where it does not follow from E_g
HIDDEN_STATE = ("coordinates", "unscaled", "scale", "first_teacher")  # what carrying on needs beside the vectors
NEED_A_TEACHER = ("R", "omega", "theta")

Kind = TypeVar("Kind", bound="Record")


class _Recorded:
    """An attribute for the array of its name."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, record: "Record | None", owner: type) -> Floats:
        return self if record is None else record.arrays[self._name]  # type: ignore[return-value]

    def __set__(self, record: "Record", rows: Floats) -> None:
        record.arrays[self._name] = rows


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class Record:
    """`Curves` describes the fields."""

    t: Floats
    lambda2: Floats
    meta: dict[str, Any]
    arrays: Arrays
    is_theory: bool = False
    student: Floats | None = None
    teacher: Floats | None = None
    measured: Floats | None = None
    theory: Self | None = None
    state_dict: Arrays = dataclasses.field(default_factory=dict)
    _vectors: Arrays = dataclasses.field(default_factory=dict)  # the final memory per weight, as memory/NAME
    _spread: Arrays = dataclasses.field(default_factory=dict)  # the theory's standard deviation about each row
    _state: Arrays = dataclasses.field(default_factory=dict)  # of its engine, by `HIDDEN_STATE`
    _setup: Any = None  # the rule and schedule that ran, for `compare`

    Q = _Recorded()
    R = _Recorded()
    S = _Recorded()
    E_g = _Recorded()
    J = _Recorded()
    omega = _Recorded()
    theta = _Recorded()
    lambda1 = _Recorded()
    mistakes = _Recorded()

    def __post_init__(self) -> None:
        self.measured = self.student if self.measured is None else self.measured
        self.arrays = {name: rows for name, rows in self.arrays.items() if name != "E_online"}  # it follows
        self.arrays.setdefault("mistakes", np.full(self.E_g.shape, np.nan))
        self._spread = {name: rows for name, rows in self._spread.items() if name not in ONLINE}

    @property
    def E_t(self) -> Floats | None:
        """The error on the training examples, where those are finite."""
        return self.arrays.get("E_t")

    @property
    def E_online(self) -> Floats:
        """The mistakes over the number of examples so far. It is NaN at t = 0."""
        examples = np.rint(self.t * spec_of(self).N)
        return self.mistakes / np.where(examples > 0, examples, np.nan)

    @property
    def memory(self) -> Arrays:
        """The rule's by name: [runs, times] for a number, and the final [runs, N] for a vector."""
        held = self.arrays | self._vectors
        return {key: held[f"memory/{key}"] for key in spec_of(self).memory if f"memory/{key}" in held}

    def mean(self, name: str) -> Floats:
        """The mean over runs of a quantity or a memory. It is NaN once any run has failed: no run is dropped."""
        return mean_of(self, series_name(self, name))

    def std(self, name: str) -> Floats:
        """The spread of this quantity between runs, measured or predicted. It is NaN for one simulated run."""
        return std_of(self, series_name(self, name))

    def sem(self, name: str) -> Floats:
        """The standard error of this quantity's mean. It is NaN for one run, and for the theory."""
        return sem_of(self, series_name(self, name))


def spec_of(curves: Record) -> RunSpec:
    return RunSpec.from_meta(curves.meta)


def outcome_of(simulation: Record) -> Outcome:
    return Outcome.from_meta(simulation.meta)


def validity_of(theory: Record) -> Validity:
    return Validity.from_meta(theory.meta)


def sampling_error(curves: Record) -> Floats | None:
    """Of the mean test error at each time: how far other test rows would move it. None without a test part.

    For labels ±1 it is the binomial one. An error of 0 or 1 counts as one row from there, since it is no more certain.
    """
    rows = spec_of(curves).test_set
    if not rows:
        return None
    if SAMPLING in curves.arrays:
        return curves.mean(SAMPLING)
    error = np.clip(curves.mean("E_g"), min(1 / rows, 0.5), max(1 - 1 / rows, 0.5))
    return np.asarray(np.sqrt(error * (1 - error) / rows))


def error_name(curves: Record) -> str:
    """By which curves are ranked and drawn: E_g, or E_t on data without a test part."""
    spec = spec_of(curves)
    if not spec.on_data or spec.test_set:
        return "E_g"
    # Earlier releases stored E_t as E_g there, and version 0.2 did not say whether there was a test part.
    has_own_E_g = (np.isfinite(curves.E_g) & (curves.E_g != curves.E_t)).any()
    return "E_g" if has_own_E_g else "E_t"


def is_flow(theory: Record) -> bool:
    return spec_of(theory).method == "flow"


def has_curve(theory: Record | None) -> bool:
    """Whether there is a theory for some time after the start."""
    return theory is not None and bool(np.isfinite(getattr(theory, error_name(theory))[:, theory.t > 0]).any())


def series(curves: Record) -> Arrays:
    """All that has a number for each run and time. An array with further axes gives one for each entry, as Q[0,1]."""
    return _by_entry(curves.arrays) | {"E_online": curves.E_online}


def spreads(theory: Record) -> Arrays:
    """By the keys of `series`, where the theory has one."""
    return _by_entry(theory._spread)


def _by_entry(arrays: Arrays) -> Arrays:
    found = {}
    for name, rows in arrays.items():
        for index in np.ndindex(rows.shape[2:]):
            found[entry_name(name, index)] = rows[(..., *index)]
    return found


def entry_name(name: str, index: tuple[int, ...]) -> str:
    return f"{name}[{','.join(map(str, index))}]" if index else name


def series_name(curves: Record, name: str) -> str:
    """A memory goes by its own name too, unless a quantity has it."""
    if isinstance(name, str) and name in curves.arrays:
        return name
    known = curves.arrays | series(curves)
    if isinstance(name, str) and name not in known and f"memory/{name}" in known:
        return f"memory/{name}"
    return one_of("The quantity", name, known)


def _rows_of(curves: Record, key: str) -> Floats:
    return curves.E_online if key == "E_online" else _entry(curves.arrays, key)


def _entry(arrays: Arrays, key: str) -> Floats:
    """By an array's name, or an `entry_name`."""
    if key in arrays:
        return arrays[key]
    name, _, index = key.removesuffix("]").rpartition("[")
    places: Any = (..., *map(int, index.split(",")))
    return np.asarray(arrays[name][places])


def mean_of(curves: Record, key: str) -> Floats:
    """`Record.mean` for a key of `series` or of the arrays. So are the next two."""
    return np.asarray(_rows_of(curves, key).mean(axis=0))


def std_of(curves: Record, key: str) -> Floats:
    rows = _rows_of(curves, key)
    if curves.is_theory:
        has_spread = key.partition("[")[0] in curves._spread
        within = _entry(curves._spread, key) if has_spread else np.nan * rows
        return np.hypot(root_mean_square(within), root_mean_square(rows - rows.mean(axis=0)))
    return deviation(rows)


def deviation(rows: Floats) -> Floats:
    """The standard deviation over the first axis, which is NaN for one row."""
    if len(rows) == 1:
        return np.full(rows.shape[1:], np.nan)
    return root_mean_square(rows - rows.mean(axis=0)) * math.sqrt(len(rows) / (len(rows) - 1))


def sem_of(curves: Record, key: str) -> Floats:
    return std_of(curves, key) * (np.nan if curves.is_theory else len(curves.Q) ** -0.5)


def root_mean_square(rows: Floats) -> Floats:
    """Over the first axis. Scaled, because Q may be too large or too small to square."""
    scale = np.abs(rows).max(axis=0)
    return np.asarray(scale * np.sqrt(((rows / np.where(scale > 0, scale, 1)) ** 2).mean(axis=0)))


def quantities(bias: float, lambda2: ArrayLike, Q: Floats, R: Floats, S: Floats, across: Floats) -> dict[str, Floats]:
    """Every quantity, from the order parameters and the student's length across the teacher, |J − RB|."""
    J = np.sqrt(Q)
    theta = np.where(Q == 0, np.pi / 2, np.arctan2(across, R))
    length = np.where(Q == 0, np.inf, J)  # ω = λ₁ = 0 at Q = 0
    omega = np.clip(R / length, -1, 1)
    lambda1 = S / length
    E_g = error_at_angle(bias, np.where(Q == 0, np.inf, lambda1), lambda2, theta)  # a field of 0 answers +1
    return dict(zip(QUANTITIES, (Q, R, S, E_g, J, omega, theta, lambda1), strict=True))


def is_outdated(theory: Record) -> bool:
    """Whether an earlier release stored it, and this one may give another curve."""
    validity = validity_of(theory)
    spec = spec_of(theory)
    return validity.revision < REVISION and bool(spec.on_data or validity.no_theory or "weight" in spec.memory.values())


def quantities_with(E_g: Floats, Q: Floats, S: Floats, R: Floats | None = None) -> dict[str, Floats]:
    """Every quantity, from overlaps that may have axes of units and of teachers. Data have no R."""
    squares = squared_lengths(Q)
    J = np.sqrt(squares)
    length = np.where(squares == 0, np.inf, J)
    known = {"Q": Q, "S": S, "E_g": E_g, "J": J, "lambda1": S / length}
    if R is not None:
        omega = np.clip(R / (length[..., None] if R.ndim > S.ndim else length), -1, 1)
        known |= {"R": R, "omega": omega, "theta": np.arccos(omega)}
    return {name: known.get(name, np.full(E_g.shape, np.nan)) for name in QUANTITIES}


def squared_lengths(Q: Floats) -> Floats:
    """Of each unit, from Q as [runs, times] or [runs, times, K, K]."""
    return np.diagonal(Q, 0, 2, 3) if Q.ndim == 4 else Q


def at_columns(curves: Kind, columns: Integers | slice) -> Kind:
    """The same curves at some of their times."""
    # In the same layout, so that a mean adds in the same order.
    arrays = {name: np.ascontiguousarray(rows[:, columns]) for name, rows in curves.arrays.items()}
    spread = {name: rows[:, columns] for name, rows in curves._spread.items()}
    theory = curves.theory and at_columns(curves.theory, columns)
    return dataclasses.replace(curves, t=curves.t[columns], arrays=arrays, theory=theory, _spread=spread)


def without_weights(curves: Kind) -> Kind:
    return dataclasses.replace(curves, student=None, teacher=None, measured=None, _vectors={}, _state={})


def at_counts(curves: Kind, counts: Integers | Floats) -> Kind:
    """A simulation at some numbers of examples that it has recorded. One that went further has no weights for them."""
    t = counts / spec_of(curves).N
    outcome = outcome_of(curves)
    if outcome.examples != counts[-1]:
        curves = dataclasses.replace(without_weights(curves), meta=curves.meta | outcome.up_to(t[-1]).to_meta())
    return curves if np.array_equal(curves.t, t) else at_columns(curves, np.searchsorted(curves.t, t))
