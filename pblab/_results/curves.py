"""The result as users get it."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import os
import pickle
from typing import TYPE_CHECKING, Any

import cloudpickle

from pblab._core.record import QUANTITIES, Record, series_name, spec_of
from pblab._store.files import save
from pblab._store.tables import columns_of, data_frame

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Curves(Record):
    """Learning curves, as NumPy arrays.

    Attributes:
        t: Examples / N, of shape [times].
        Q, R, S, E_g, J, omega, theta, lambda1: Of shape [runs, times]. The theory gives one row of means.
            With K units Q has the further axes [K, K], and S, J and lambda1 [K]. R, omega and theta have [K, M], where
            each axis is there only if `units` or `teachers` was given.
            A run that failed is NaN from its failure on, and so is the theory where none applies.
        arrays: Those, and whatever else was recorded, by name. Each is [runs, times], with any further axes.
        is_theory: Whether they are the theory's, and not a simulation's.
        lambda2: Each run's B·A, of shape [runs] or [runs, M].
        student, teacher: The final weights, of shape [runs, N] or with their axis [runs, K, N], where there are any.
        measured: The final vector that Q, R, S and E_g describe: the student, unless the rule measures another.
        E_t: The error on the training examples, of shape [runs, times], where those are finite.
        mistakes: How many examples the measured vector has answered wrongly just before it learned from them, against
            the label as given and with sgn 0 = +1. Of shape [runs, times], and NaN for a run that version 0.2 began.
            On real labels it is the sum of their ½(output − label)².
        memory: The rule's memory by name: [runs, times] for a number, and the final [runs, N] for a vector.
            What each unit has of its own has an axis of K too.
        state_dict: The rule's parameters and buffers as they ran.
        meta: The settings, and what there is to say about the result.
        theory: The theory for these runs' teachers, if a run folder or a sweep holds it.

    In the model E_g is against the target without noise: the share of wrong answers, or ½⟨(output − target)²⟩.
    On data E_g is the test error, and NaN without a test part, as is all that needs a teacher.
    """

    __module__ = "pblab"  # by which a pickle names it

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write everything to a `.npz` file that `load` reads, or a row for each run and time to a `.csv` file."""
        save(self, path)

    def plot(self, quantity: str | None = None, ax: Axes | None = None) -> Figure:
        """A matplotlib figure, with the theory if `theory` holds one.

        Args:
            quantity: What to draw against t, with a band for its standard error. By default E_g, J, ω and λ₁.
                On data without a test part E_t is drawn in place of E_g, under its own name.
                One with an axis of units or teachers gets a line for each entry, and an entry is named as in R[0,1].
            ax: Axes to draw in. Each call takes the next colour.
        """
        from pblab._views import comparison, entries, plots  # matplotlib takes a while to import

        if quantity is None and ax is None:
            return plots.overview(self)
        if quantity and entries.has_axes(self, series_name(self, quantity)):
            return plots.entries_figure(self, series_name(self, quantity), ax)
        return comparison.side_by_side([({"rule": spec_of(self).rule}, self)], quantity or "E_g", ax)

    def to_pandas(self) -> Any:
        """A DataFrame with a row for each run and time, as in the CSV file. The theory's columns are NAME_theory."""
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
        vars(self).update(vars(Curves(**state if "arrays" in state else _as_today(state))), _setup=None)
        with contextlib.suppress(Exception):
            self._setup = pickle.loads(state["_setup"])

    def __repr__(self) -> str:
        spec = spec_of(self)
        rows = f"{spec.method} theory" if self.is_theory else f"{len(self.Q)} runs"
        return f"<Curves of {spec.rule}: {rows}, {self.t.size} times up to t = {self.t.max(initial=0):g}>"


def as_curves(record: Record) -> Curves:
    fields: dict[str, Any] = vars(record) | {"theory": record.theory and as_curves(record.theory)}
    return Curves(**fields)


def _as_today(state: dict[str, Any]) -> dict[str, Any]:
    """A pickle of release 0.3 or earlier has a field for each quantity."""
    fields = dict(state)
    arrays = {name: rows for name in (*QUANTITIES, "E_t", "mistakes") if (rows := fields.pop(name, None)) is not None}
    vectors: dict[str, Any] = {}
    for key, rows in fields.pop("memory", {}).items():
        (arrays if state["meta"]["memory"][key] == "run" else vectors)[f"memory/{key}"] = rows
    spread = fields.get("_spread") or {}
    return fields | {"arrays": arrays, "is_theory": bool(spread), "_vectors": vectors, "_spread": spread}
