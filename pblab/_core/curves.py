"""The one result of a simulation or of the theory."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import math
import os
import pickle
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import cloudpickle
import numpy as np
from numpy.typing import ArrayLike

from pblab._core.generalization import error_at_angle
from pblab._core.outcome import REVISION, Outcome, Validity
from pblab._core.spec import RunSpec
from pblab._core.validation import Arrays, Floats, Integers, one_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

OBJECTIVES = ("E_g", "E_online")  # what tuning and training can lower
QUANTITIES = ("Q", "R", "S", "E_g", "J", "omega", "theta", "lambda1")
ONLINE = ("mistakes", "E_online")
NEED_A_TEACHER = ("R", "omega", "theta")


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class Curves:
    """Learning curves, as NumPy arrays.

    Attributes:
        t: Examples / N, of shape [times].
        Q, R, S, E_g, J, omega, theta, lambda1: Of shape [runs, times]. The theory gives one row of means.
            A run that failed is NaN from its failure on, and so is the theory where none applies.
        lambda2: Each run's B·A, of shape [runs].
        student, teacher: The final weights, of shape [runs, N], where there are any.
        measured: The final vector that Q, R, S and E_g describe: the student, unless the rule measures another.
        E_t: The error on the training examples, of shape [runs, times], where those are finite.
        mistakes: How many examples the measured vector has answered wrongly just before it learned from them, against
            the label as given and with sgn 0 = +1. Of shape [runs, times], and NaN for a run that version 0.2 began.
        memory: The rule's memory by name: [runs, times] for a number, and the final [runs, N] for a vector.
        state_dict: The rule's parameters and buffers as they ran.
        meta: The settings, and what there is to say about the result.
        theory: The theory for these runs' teachers, if a run folder or a sweep holds it.

    In the model E_g is that of the answer sgn(measured·ξ). On data E_g is the test error, and NaN without a test
    part, as is all that needs a teacher.
    """

    t: Floats
    Q: Floats
    R: Floats
    S: Floats
    E_g: Floats
    J: Floats
    omega: Floats
    theta: Floats
    lambda1: Floats
    lambda2: Floats
    meta: dict[str, Any]
    student: Floats | None = None
    teacher: Floats | None = None
    theory: Curves | None = None
    measured: Floats | None = None
    E_t: Floats | None = None
    mistakes: Floats = dataclasses.field(default_factory=lambda: np.empty(0))
    memory: Arrays = dataclasses.field(default_factory=dict)
    state_dict: Arrays = dataclasses.field(default_factory=dict)
    _spread: dict[str, Floats] | None = None  # the theory's standard deviation about each row
    _setup: Any = None  # the rule and schedule that ran, for `compare`

    def __post_init__(self) -> None:
        self.measured = self.student if self.measured is None else self.measured
        unknown = np.full(np.shape(self.Q), np.nan)
        if not self.mistakes.size:
            self.mistakes = unknown
        if self._spread is not None:  # the theory has only their mean
            self._spread = self._spread | dict.fromkeys(ONLINE, unknown)

    @property
    def E_online(self) -> Floats:
        """The mistakes over the number of examples so far. It is NaN at t = 0."""
        examples = np.rint(self.t * spec_of(self).N)
        return self.mistakes / np.where(examples > 0, examples, np.nan)

    def mean(self, name: str) -> Floats:
        """The mean over runs of a quantity or a memory. It is NaN once any run has failed: no run is dropped."""
        return mean_of(self, series_name(self, name))

    def std(self, name: str) -> Floats:
        """The spread of this quantity between runs, measured or predicted. It is NaN for one simulated run."""
        return std_of(self, series_name(self, name))

    def sem(self, name: str) -> Floats:
        """The standard error of this quantity's mean. It is NaN for one run, and for the theory."""
        return sem_of(self, series_name(self, name))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write everything to a `.npz` file that `load` reads, or a row for each run and time to a `.csv` file."""
        from pblab._store.files import save

        save(self, path)

    def plot(self, quantity: str | None = None, ax: Axes | None = None) -> Figure:
        """A matplotlib figure, with the theory if `theory` holds one.

        Args:
            quantity: What to draw against t, with a band for its standard error. By default E_g, J, ω and λ₁.
                On data without a test part E_t is drawn in place of E_g, under its own name.
            ax: Axes to draw in. Each call takes the next colour.
        """
        from pblab._views import comparison, plots

        if quantity is None and ax is None:
            return plots.overview(self)
        return comparison.side_by_side([({"rule": spec_of(self).rule}, self)], quantity or "E_g", ax)

    def to_pandas(self) -> Any:
        """A DataFrame with a row for each run and time, as in the CSV file. The theory's columns are NAME_theory."""
        from pblab._store.tables import columns_of, data_frame

        return data_frame(columns_of(self))

    def __copy__(self) -> Curves:
        return dataclasses.replace(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Curves:
        fields: dict[str, Any] = copy.deepcopy({**vars(self), "_setup": None}, memo)
        return dataclasses.replace(Curves(**fields), _setup=self._setup)  # it is frozen

    def __getstate__(self) -> dict[str, Any]:
        """Only cloudpickle takes a rule from a file or a lambda. Without it, `compare` will ask for the rule."""
        with contextlib.suppress(Exception):
            return {**vars(self), "_setup": cloudpickle.dumps(self._setup)}
        return {**vars(self), "_setup": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(Curves(**state)), _setup=None)
        with contextlib.suppress(Exception):
            self._setup = pickle.loads(state["_setup"])

    def __repr__(self) -> str:
        spec = spec_of(self)
        rows = f"{spec.method} theory" if is_theory(self) else f"{len(self.Q)} runs"
        return f"<Curves of {spec.rule}: {rows}, {self.t.size} times up to t = {self.t.max(initial=0):g}>"


def spec_of(curves: Curves) -> RunSpec:
    return RunSpec.from_meta(curves.meta)


def outcome_of(simulation: Curves) -> Outcome:
    return Outcome.from_meta(simulation.meta)


def validity_of(theory: Curves) -> Validity:
    return Validity.from_meta(theory.meta)


def is_theory(curves: Curves) -> bool:
    return curves._spread is not None


def sampling_error(curves: Curves) -> Floats | None:
    """Of the mean test error at each time: how far other test rows would move it. None without a test part.

    It is the binomial one. An error of 0 or 1 counts as one row from there, since it is no more certain.
    """
    rows = spec_of(curves).test_set
    if not rows:
        return None
    error = np.clip(curves.mean("E_g"), min(1 / rows, 0.5), max(1 - 1 / rows, 0.5))
    return np.asarray(np.sqrt(error * (1 - error) / rows))


def error_name(curves: Curves) -> str:
    """By which curves are ranked and drawn: E_g, or E_t on data without a test part."""
    spec = spec_of(curves)
    if not spec.on_data or spec.test_set:
        return "E_g"
    # Earlier releases stored E_t as E_g there, and version 0.2 did not say whether there was a test part.
    has_own_E_g = (np.isfinite(curves.E_g) & (curves.E_g != curves.E_t)).any()
    return "E_g" if has_own_E_g else "E_t"


def has_curve(theory: Curves | None) -> bool:
    """Whether there is a theory for some time after the start."""
    return theory is not None and bool(np.isfinite(getattr(theory, error_name(theory))[:, theory.t > 0]).any())


def series(curves: Curves) -> dict[str, Floats]:
    """All that has a value for each run and time."""
    found = {name: getattr(curves, name) for name in (*QUANTITIES, "E_t") if getattr(curves, name) is not None}
    kinds = spec_of(curves).memory
    found |= {f"memory/{key}": rows for key, rows in curves.memory.items() if kinds[key] == "run"}
    return found | {name: getattr(curves, name) for name in ONLINE}


def series_name(curves: Curves, name: str) -> str:
    """A memory goes by its own name too, unless a quantity has it."""
    known = series(curves)
    if isinstance(name, str) and name not in known and f"memory/{name}" in known:
        return f"memory/{name}"
    return one_of("The quantity", name, known)


def mean_of(curves: Curves, key: str) -> Floats:
    """`Curves.mean` for a key of `series`. So are the next two."""
    return np.asarray(series(curves)[key].mean(axis=0))


def std_of(curves: Curves, key: str) -> Floats:
    rows = series(curves)[key]
    if curves._spread is not None:
        return np.hypot(root_mean_square(curves._spread[key]), root_mean_square(rows - rows.mean(axis=0)))
    if len(rows) == 1:
        return np.full(curves.t.shape, np.nan)
    return root_mean_square(rows - rows.mean(axis=0)) * math.sqrt(len(rows) / (len(rows) - 1))


def sem_of(curves: Curves, key: str) -> Floats:
    return std_of(curves, key) * (np.nan if is_theory(curves) else len(curves.Q) ** -0.5)


def as_fields(named: Mapping[str, Floats]) -> dict[str, Any]:
    """From arrays under the names of `series` to the arguments of `Curves`."""
    memory = {name.removeprefix("memory/"): rows for name, rows in named.items() if name.startswith("memory/")}
    return {name: named[name] for name in (*QUANTITIES, "E_t", "mistakes") if name in named} | {"memory": memory}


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


def is_outdated(theory: Curves) -> bool:
    """Whether an earlier release stored it, and this one may give another curve."""
    validity = validity_of(theory)
    spec = spec_of(theory)
    return validity.revision < REVISION and bool(spec.on_data or validity.no_theory or "weight" in spec.memory.values())


def quantities_on_data(Q: Floats, S: Floats, E_g: Floats) -> dict[str, Floats]:
    J = np.sqrt(Q)
    unknown = np.full(Q.shape, np.nan)
    known = {"Q": Q, "S": S, "E_g": E_g, "J": J, "lambda1": S / np.where(Q == 0, np.inf, J)}
    return {name: known.get(name, unknown) for name in QUANTITIES}


def at_columns(curves: Curves, columns: Integers | slice) -> Curves:
    """The same curves at some of their times."""
    # In the same layout, so that a mean adds in the same order.
    rows = as_fields({name: np.ascontiguousarray(values[:, columns]) for name, values in series(curves).items()})
    rows["memory"] = curves.memory | rows["memory"]
    spread = curves._spread and {name: values[:, columns] for name, values in curves._spread.items()}
    theory = curves.theory and at_columns(curves.theory, columns)
    return dataclasses.replace(curves, t=curves.t[columns], theory=theory, _spread=spread, **rows)


def without_weights(curves: Curves) -> Curves:
    numbers = as_fields(series(curves))["memory"]
    return dataclasses.replace(curves, student=None, teacher=None, measured=None, memory=numbers)


def at_counts(curves: Curves, counts: Integers | Floats) -> Curves:
    """A simulation at some numbers of examples that it has recorded. One that went further has no weights for them."""
    t = counts / spec_of(curves).N
    outcome = outcome_of(curves)
    if outcome.examples != counts[-1]:
        curves = dataclasses.replace(without_weights(curves), meta=curves.meta | outcome.up_to(t[-1]).to_meta())
    return curves if np.array_equal(curves.t, t) else at_columns(curves, np.searchsorted(curves.t, t))
