"""One part of a user's data, checked: a matrix of finite numbers, its labels, and what there is to say of them."""

import dataclasses
import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pblab._core.labels import FOR_REAL_LABELS, Labels, listing
from pblab._core.validation import Floats, Integers, as_array, require_memory, shortened, suggestion

_INDEX_NAME = re.compile(r"(Unnamed: \d+(\.\d+)*)?")  # pandas writes none, and gives it this one when it reads
# Under these names pandas and R keep an index as a column, but so might a user name an input.
_LIKELY_INDEX_NAME = re.compile(r"#|index|level_\d+|X(\.\d+)?|\.\.\.\d+|[Rr]ow[._]?names?")
_MOST_LISTED = 10
_FEWEST_NUMBERED = 20  # rows. Fewer distinct whole numbers may well be measurements
_FIRST_ROWS = 200  # which rule out most columns cheaply


def names_an_index(name: str) -> bool:
    return bool(_INDEX_NAME.fullmatch(name))


def are_row_numbers(values: NDArray[Any]) -> bool:
    """Whether they are whole, and distinct although so close together that some inputs would have coincided."""
    count = values.size
    whole = count > 3 and bool((values == np.floor(values)).all()) and values.min() >= 0
    # Random values from so small a range would repeat in 99 cases of 100.
    return whole and values.max() <= count + count**2 / 10 and np.unique(values).size == count


def _number_the_rows(columns: NDArray[Any], count: int) -> NDArray[np.bool_]:
    """From some of `count` rows: whole numbers that rise or fall throughout, or lie close together and never repeat."""
    values = columns.astype(np.float64)
    steps = np.diff(values, axis=0)
    is_sorted = (steps > 0).all(0) | (steps < 0).all(0)
    # Measurements from so small a range would repeat in all but one case of a thousand, or far fewer.
    are_close = np.ptp(values, axis=0) <= count + count**2 / 30
    are_distinct = np.diff(np.sort(values, axis=0), axis=0).all(0)
    return np.asarray((values == np.floor(values)).all(0) & (is_sorted | are_close & are_distinct))


@dataclass(frozen=True, eq=False)
class Table:
    """Its `title` names it in messages.

    Attributes:
        inputs: Finite numbers of any real dtype.
        names: Of the inputs' columns, if they have any.
        indices: Their places in a file, which has other columns too.
        lines: Each row's line, if it comes from a text file.
        notes: What was decided in reading it, as lines for `print(data)`.
    """

    title: str
    inputs: NDArray[Any]
    labels: Labels
    names: list[str] | None = None
    indices: list[int] | None = None
    lines: Integers | None = None
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, title: str, inputs: Any, labels: Any) -> Self:
        """From what a caller gives: an array, a tensor, a DataFrame or a sparse matrix."""
        shape = tuple(getattr(inputs, "shape", ()))
        if len(shape) == 2:
            size = f"{shape[0]:,} × {shape[1]:,} inputs"
            require_memory(16.0 * shape[0] * shape[1], size, "Use fewer rows or columns.")
        labels = _paired_with(inputs, labels, title)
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
        """Refuses a missing label."""
        missing = self.labels.first_row_of({None})
        if missing is not None and self.lines is not None:
            raise ValueError(f"{self.where(missing)}, has no label: it is missing. Give it, or remove the row.")
        if missing is not None:
            raise ValueError(f"{self.title}: the label of row {missing} is missing. Give it, or remove the row.")
        return self

    def without_index(self, keep: list[str | int]) -> Self:
        """Leaves out a column that its name and its values show to be an index."""
        first = self.column_name(0)
        is_named_so = self.inputs.shape[1] > 1 and _LIKELY_INDEX_NAME.fullmatch(first)
        if not is_named_so or self._is_among(0, keep) or not are_row_numbers(self.inputs[:, 0]):
            return self
        assert self.names
        notes = (*self.notes, f"left out: {first} (row numbers; to keep it, name it in keep)")
        indices = [self._index(column) for column in range(1, len(self.names))]
        rest = dataclasses.replace(self, inputs=self.inputs[:, 1:], names=self.names[1:], indices=indices, notes=notes)
        return rest.without_index(keep)

    def require_no_row_numbers(self, keep: list[str | int]) -> None:
        """In a file that is sorted by its labels they would give those away."""
        count, width = self.inputs.shape
        for given in keep:
            if not any(self._is_among(column, [given]) for column in range(width)):
                nearest = suggestion(str(given), self.names or ())
                raise ValueError(f"keep has {given!r}, which is no column of the inputs.{nearest}")
        if count < _FEWEST_NUMBERED or width < 2:
            return
        candidates = np.flatnonzero((self.inputs[:2] % 1 == 0).all(0))
        for rows in (slice(_FIRST_ROWS), slice(None)):
            candidates = candidates[_number_the_rows(self.inputs[rows, candidates], count)]
        if found := [self.column_name(column) for column in candidates.tolist() if not self._is_among(column, keep)]:
            raise ValueError(
                f"{self.title}: column {shortened(found, _MOST_LISTED)} numbers the rows, as an identifier or a time "
                f"does, and may give the labels away. Leave it out (drop, --drop), or call it an input (keep, --keep)."
            )

    def _index(self, column: int) -> int:
        return self.indices[column] if self.indices else column

    def _is_among(self, column: int, given: list[str | int]) -> bool:
        """By its name or its index."""
        own = (self.column_name(column).strip().casefold(), str(self._index(column)))
        return any(str(each).strip().casefold() in own for each in given)

    def where(self, row: int) -> str:
        return f"{self.title}, row {row}" if self.lines is None else f"{self.title}, line {self.lines[row]}"

    def column_name(self, column: int) -> str:
        return self.names[column] if self.names else str(self._index(column))

    def real_labels(self) -> Floats:
        words = {name for name in self.labels.classes if not isinstance(name, float)}
        if (row := self.labels.first_row_of({*words})) is not None:
            label = self.labels.classes[self.labels.places[row]]
            raise ValueError(f"{self.where(row)}: the label is {label!r:.40}, but regression needs finite numbers.")
        return np.array(self.labels.classes, np.float64)[self.labels.places]

    def require_classes_of(self, training: Self) -> None:
        """As a test part, it may have no label that is new."""
        known = training.labels.found()
        new = self.labels.first_row_of(set(self.labels.classes) - known)
        if new is not None:
            raise ValueError(
                f"{self.where(new)}: the test part has the labels {listing(self.labels.found() - known)}, which the "
                f"training part never has. That has {listing(known)}. Spell them alike, or remove those rows. "
                f"{FOR_REAL_LABELS}"
            )

    def matched_to(self, training: Self) -> Self:
        """As a test part: with the training part's columns, by name if both have names."""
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
        return dataclasses.replace(self, inputs=self.inputs[:, order], names=wanted, indices=None, notes=notes)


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


def _paired_with(inputs: Any, labels: Any, title: str) -> Any:
    """The labels in the order of the inputs, if both have an index from pandas."""
    first: Any = getattr(inputs, "index", None)
    second: Any = getattr(labels, "index", None)
    are_from_pandas = hasattr(first, "equals") and hasattr(second, "equals")
    if not are_from_pandas or len(first) != len(second) or first.equals(second):
        return labels
    are_same_rows = first.is_unique and first.isin(second).all()
    # The index 0, 1, 2, … may be new, and then says nothing about which row is which.
    one_only_counts = any(index.tolist() == list(range(len(index))) for index in (first, second))
    if are_same_rows and not one_only_counts:
        return labels.loc[first]
    if one_only_counts and not are_same_rows:
        return labels
    raise ValueError(
        f"{title} and their labels have different indices, so it is not clear which belong together. "
        "Give labels.loc[inputs.index] to pair them by index, or labels.to_numpy() to pair them by place."
    )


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
