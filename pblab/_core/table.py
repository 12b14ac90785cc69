"""One part of a user's data, checked: a matrix of finite numbers, its labels, and what there is to say of them."""

import dataclasses
import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pblab._core.labels import Labels, listing
from pblab._core.validation import Integers, as_array, require_memory, shortened, warn

_INDEX_NAME = re.compile(r"(Unnamed: \d+(\.\d+)*)?")  # pandas writes none, and gives it this one when it reads
# Under these names pandas and R keep an index as a column, but so might a user name an input.
_LIKELY_INDEX_NAME = re.compile(r"#|index|level_\d+|X(\.\d+)?|\.\.\.\d+|[Rr]ow[._]?names?")
_MOST_LISTED = 10


def names_an_index(name: str) -> bool:
    return bool(_INDEX_NAME.fullmatch(name))


def are_row_numbers(values: NDArray[Any]) -> bool:
    """Whether they are whole, and distinct although so close together that some inputs would have coincided."""
    count = values.size
    whole = count > 3 and bool((values == np.floor(values)).all()) and values.min() >= 0
    # Random values from so small a range would repeat in 99 cases of 100.
    return whole and values.max() <= count + count**2 / 10 and np.unique(values).size == count


@dataclass(frozen=True, eq=False)
class Table:
    """Its `title` names it in messages.

    Attributes:
        inputs: Finite numbers of any real dtype.
        names: Of the inputs' columns, if they have any.
        lines: Each row's line, if it comes from a text file.
        notes: What was decided in reading it, as lines for `print(data)`.
    """

    title: str
    inputs: NDArray[Any]
    labels: Labels
    names: list[str] | None = None
    lines: Integers | None = None
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, title: str, inputs: Any, labels: Any) -> Self:
        """From what a caller gives: an array, a tensor, a DataFrame or a sparse matrix."""
        shape = tuple(getattr(inputs, "shape", ()))
        if len(shape) == 2:
            size = f"{shape[0]:,} × {shape[1]:,} inputs"
            require_memory(16.0 * shape[0] * shape[1], size, "Use fewer rows or columns.")
        _warn_of_other_order(inputs, labels)
        names = [str(name) for name in getattr(inputs, "columns", ())]
        left_out = [name for name in names if name and names_an_index(name)]
        if left_out:
            inputs = inputs[[name for name in inputs.columns if str(name) not in left_out]]
            names = [name for name in names if name not in left_out]
        try:
            matrix = _as_matrix(inputs)
            written = _unmasked(labels, None)
        except ValueError:
            raise ValueError(f"{title} or their labels have rows of different lengths.") from None
        if matrix.ndim != 2 or not matrix.size:
            raise ValueError(
                f"{title} have the shape {matrix.shape}, but must be a matrix with a row for each example."
            )
        if written.shape not in ((len(matrix),), (len(matrix), 1)):
            raise ValueError(f"{title} have {len(matrix):,} rows, but their labels have the shape {written.shape}.")
        try:
            classes = Labels.of(written.ravel())
        except TypeError:
            raise ValueError(f"{title} have labels that are neither numbers nor texts.") from None
        notes = (f"left out: {', '.join(left_out)} (row names)",) if left_out else ()
        numbers = _finite_numbers(title, matrix, names or [str(k) for k in range(matrix.shape[1])])
        return cls(title, numbers, classes, names or None, notes=notes).checked()

    def checked(self) -> Self:
        """Refuses a missing label, and leaves out a column that its name and its values show to be an index."""
        missing = self.labels.first_row_of({None})
        if missing is not None and self.lines is not None:
            raise ValueError(f"{self.where(missing)}, has no label: it is missing. Give it, or remove the row.")
        if missing is not None:
            raise ValueError(f"{self.title}: the label of row {missing} is missing. Give it, or remove the row.")
        first = self.column_name(0)
        if self.inputs.shape[1] > 1 and _LIKELY_INDEX_NAME.fullmatch(first) and are_row_numbers(self.inputs[:, 0]):
            notes = (*self.notes, f"left out: {first} (row numbers; rename the column to keep it)")
            assert self.names
            return dataclasses.replace(self, inputs=self.inputs[:, 1:], names=self.names[1:], notes=notes).checked()
        return self

    def where(self, row: int) -> str:
        return f"{self.title}, row {row}" if self.lines is None else f"{self.title}, line {self.lines[row]}"

    def column_name(self, column: int) -> str:
        return self.names[column] if self.names else str(column)

    def matched_to(self, training: Self) -> Self:
        """As a test part: with the training part's columns, by name if both have names, and no label that is new."""
        known = training.labels.found()
        new = self.labels.first_row_of(set(self.labels.classes) - known)
        if new is not None:
            raise ValueError(
                f"{self.where(new)}: the test part has the labels {listing(self.labels.found() - known)}, which the "
                f"training part never has. That has {listing(known)}. Spell them alike, or remove those rows."
            )
        if self.names and training.names and _are_comparable(self.names, training.names):
            return self._with_columns(training.names)
        if self.inputs.shape[1] != training.inputs.shape[1]:
            widths = self.inputs.shape[1], training.inputs.shape[1]
            raise ValueError(f"The test inputs have {widths[0]} columns, and the inputs {widths[1]}.")
        return self

    def _with_columns(self, wanted: list[str]) -> Self:
        assert self.names
        if self.names == wanted:
            return self
        order = places_of(wanted, self.names, self.title)
        extra = [self.names[place] for place in sorted(set(range(len(self.names))) - set(order))]
        notes = (*self.notes, "columns matched by name")
        if extra:
            notes += (f"left out: {shortened(extra, _MOST_LISTED)} (not in the training part)",)
        return dataclasses.replace(self, inputs=self.inputs[:, order], names=wanted, notes=notes)


def places_of(wanted: list[str], names: list[str], title: str) -> list[int]:
    """Of the training part's columns among a test part's. Letter case counts only where two names need it."""
    exact: dict[str, list[int]] = {}
    folded: dict[str, list[int]] = {}
    for place, name in enumerate(names):
        exact.setdefault(name, []).append(place)
        folded.setdefault(name.strip().casefold(), []).append(place)
    found = [exact.get(name) or folded.get(name.strip().casefold(), []) for name in wanted]
    if lacking := [name for name, places in zip(wanted, found, strict=True) if not places]:
        raise ValueError(
            f"{title}: the test part lacks the columns {shortened(lacking, _MOST_LISTED)} of the training part. "
            f"It has {shortened(names, _MOST_LISTED)}. Name them alike."
        )
    places = [each[0] for each in found]
    if len(set(places)) < len(places) or any(len(each) > 1 for each in found):
        raise ValueError(f"{title}: two columns have one name, so the test part cannot be matched. Rename one.")
    return places


def _are_comparable(first: list[str], second: list[str]) -> bool:
    """A DataFrame that was given no names counts its columns, which says nothing about another's names."""
    counted = [str(k) for k in range(len(first))]
    return set(first) == set(second) or counted not in (first, second)


def _warn_of_other_order(inputs: Any, labels: Any) -> None:
    first: Any = getattr(inputs, "index", None)
    second: Any = getattr(labels, "index", None)
    are_from_pandas = hasattr(first, "equals") and hasattr(second, "equals")
    if not are_from_pandas or first.equals(second):
        return
    if len(first) == len(second) and first.is_unique and first.isin(second).all():
        warn("The inputs and the labels have the same index in different orders. They are paired by their places.")


def _as_matrix(inputs: Any) -> NDArray[Any]:
    """A DataFrame with a column of bools would otherwise become Python objects."""
    is_frame = hasattr(inputs, "iloc") and inputs.ndim == 2
    if is_frame and all(dtype.kind in "biuf" for dtype in inputs.dtypes):
        return np.asarray(inputs.to_numpy(dtype=np.float64, na_value=np.nan))
    return _unmasked(inputs, np.nan)


def _unmasked(values: Any, missing: Any) -> NDArray[Any]:
    if np.ma.is_masked(values):
        plain = values.data if missing is not None and values.dtype.kind in "biuf" else values.data.astype(object)
        return np.asarray(np.where(values.mask, missing, plain))
    return as_array(values)


def _finite_numbers(title: str, matrix: NDArray[Any], names: list[str]) -> NDArray[Any]:
    if matrix.dtype.kind not in "biuf":
        is_real = np.frompyfunc(lambda cell: isinstance(cell, int | float | np.integer | np.floating | np.bool_), 1, 1)
        is_number = is_real(matrix).astype(bool) & (matrix.dtype.kind == "O")
        if not is_number.all():
            row, column = np.argwhere(~is_number)[0]
            found = shortened([names[k] for k in np.flatnonzero(~is_number.all(0))], _MOST_LISTED)
            raise ValueError(
                f"{title} must be real numbers, but row {row} has {matrix[row, column]!r:.40}. "
                f"Fill in, encode or leave out the columns {found}."
            )
        matrix = matrix.astype(np.float64)
    finite = np.isfinite(matrix)
    if not finite.all():
        row, column = np.argwhere(~finite)[0]
        value = matrix[row, column]
        fault = "It is missing or masked: fill it in" if np.isnan(value) else "Give a finite number"
        raise ValueError(f"{title} have {value} in row {row}, column {names[column]}. {fault}, or remove the row.")
    return matrix
