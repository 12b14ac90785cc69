"""The one result of a simulation or of the theory."""

from __future__ import annotations

import dataclasses
import math
import os
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from pblab._core.generalization import error_at_angle
from pblab._core.validation import Floats, Integers, one_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

QUANTITIES = ("Q", "R", "S", "E_g", "J", "omega", "theta", "lambda1")


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class Curves:
    """Learning curves, as NumPy arrays.

    Attributes:
        t: Examples / N, of shape [times].
        Q, R, S, E_g, J, omega, theta, lambda1: Of shape [runs, times]. The theory gives one row of means.
            A run that failed is NaN from its failure on, and so is the theory where none applies.
        lambda2: Each run's B·A, of shape [runs].
        student, teacher: The final weights, of shape [runs, N], where there are any.
        meta: The settings, and what there is to say about the result.
        theory: The theory for these runs' teachers, if a run folder holds it.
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
    _spread: dict[str, Floats] | None = None  # the theory's standard deviation about each row
    _setup: Any = None  # the rule and schedule that ran, for `compare`

    def mean(self, name: str) -> Floats:
        """The mean over runs. It is NaN once any run has failed: no run is dropped."""
        return np.asarray(self._rows(name).mean(axis=0))

    def std(self, name: str) -> Floats:
        """The spread between runs, measured or predicted. It is NaN for one simulated run."""
        rows = self._rows(name)
        if self._spread is not None:
            return np.hypot(root_mean_square(self._spread[name]), root_mean_square(rows - rows.mean(axis=0)))
        if len(rows) == 1:
            return np.full(self.t.shape, np.nan)
        return root_mean_square(rows - rows.mean(axis=0)) * math.sqrt(len(rows) / (len(rows) - 1))

    def sem(self, name: str) -> Floats:
        """The standard error of the mean. It is NaN for one run, and for the theory."""
        return self.std(name) * (len(self.Q) ** -0.5 if self._spread is None else np.nan)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write everything to a `.npz` file that `load` reads, or a row for each run and time to a `.csv` file."""
        from pblab._store.files import save

        save(self, path)

    def plot(self) -> Figure:
        """A matplotlib figure of E_g, J, θ and λ₁, with the stored theory if there is one."""
        from pblab._views.plots import overview

        return overview(self)

    def _rows(self, name: str) -> Floats:
        rows: Floats = getattr(self, one_of("The quantity", name, QUANTITIES))
        return rows

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_setup": None}  # a rule from a file or a lambda does not pickle

    def __repr__(self) -> str:
        source = f"{self.meta['method']} theory" if self._spread else f"{len(self.Q)} runs"
        return f"<Curves of {self.meta['rule']}: {source}, {self.t.size} times up to t = {self.t.max(initial=0):g}>"


def root_mean_square(rows: Floats) -> Floats:
    """Over the first axis. Scaled, because Q may be too large or too small to square."""
    scale = np.abs(rows).max(axis=0)
    return np.asarray(scale * np.sqrt(((rows / np.where(scale > 0, scale, 1)) ** 2).mean(axis=0)))


def quantities(bias: float, lambda2: ArrayLike, Q: Floats, R: Floats, S: Floats, across: Floats) -> dict[str, Floats]:
    """Every quantity, from the order parameters and the student's length across the teacher, |J − RB|."""
    J = np.sqrt(Q)
    theta = np.where(Q == 0, np.pi / 2, np.arctan2(across, R))
    length = np.where(Q == 0, np.inf, J)  # ω = λ₁ = 0 at Q = 0
    omega, lambda1 = np.clip(R / length, -1, 1), S / length
    E_g = error_at_angle(bias, lambda1, lambda2, theta)
    return dict(zip(QUANTITIES, (Q, R, S, E_g, J, omega, theta, lambda1), strict=True))


def at_columns(curves: Curves, columns: Integers | slice) -> Curves:
    """The same curves at some of their times."""
    rows: dict[str, Any] = {name: getattr(curves, name)[:, columns] for name in QUANTITIES}
    spread = curves._spread and {name: values[:, columns] for name, values in curves._spread.items()}
    theory = curves.theory and at_columns(curves.theory, columns)
    return dataclasses.replace(curves, t=curves.t[columns], theory=theory, _spread=spread, **rows)
