"""A caller's rows and labels, as the loops take them."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import column_or_1d

from pblab._core.validation import Floats, Integers, shortened

Matrix = Any  # an array of numbers of any dtype and layout, or a CSR matrix
BLOCK_NUMBERS = 2**16  # of the rows that are converted at once, so that they stay in the cache
_HUGE = 1e100  # beyond any measurement, and near where squares overflow
_MOST_LISTED = 8
_FEW_LABELS = 100  # up to which a dict finds them sooner than NumPy


class Classes:
    """The labels that a classifier knows, in their order."""

    def __init__(self, labels: Any) -> None:
        given = as_labels(labels)
        try:
            self.labels: NDArray[Any] = np.unique(given)
        except TypeError:
            raise ValueError(
                "The labels cannot be sorted: one is missing, or they are of several types. Mend them, or make them "
                "all text."
            ) from None
        self._places = {label: place for place, label in enumerate(self.labels.tolist())}
        if any(label is None or label != label for label in self._places):
            raise ValueError("A label is missing (None or NaN). Leave its row out.")
        if len(self._places) < 2:
            raise ValueError(f"There is only one class, {self}, but a classifier needs two or more.")

    @classmethod
    def checked(cls, labels: Any) -> Self:
        """It refuses the kinds of label that scikit-learn refuses."""
        classes = cls(labels)
        kind = type_of_target(classes.labels.repeat(2), input_name="y")  # it warns of a regression if most are distinct
        if kind == "continuous":
            raise ValueError("Unknown label type: continuous. y holds measurements, but must hold classes.")
        if kind not in ("binary", "multiclass"):
            raise ValueError(f"Unknown label type: y holds objects, {classes}. Convert them to int or str with astype.")
        return classes

    def places_of(self, labels: NDArray[Any]) -> Integers:
        if labels.size > _FEW_LABELS and labels.dtype == self.labels.dtype and labels.dtype.kind != "O":
            places = self.labels.searchsorted(labels)
            if (self.labels.take(places, mode="clip") == labels).all():
                return places
        try:
            return np.array([self._places[label] for label in labels.tolist()], np.int64)
        except (KeyError, TypeError):
            unknown = next(label for label in labels.tolist() if not self._has(label))
            raise ValueError(
                f"y has the label {unknown!r}, but the classes are {self}. Name every class in the first partial_fit."
            ) from None

    def require_same(self, labels: Any) -> None:
        if self._places.keys() != set(as_labels(labels).tolist()):
            raise ValueError(f"classes is {labels!r:.100}, but was {self} in the first call. Use fit to begin again.")

    def _has(self, label: Any) -> bool:
        return label.__hash__ is not None and label in self._places

    def __str__(self) -> str:
        return shortened([repr(label) for label in self._places], _MOST_LISTED)


def as_labels(y: Any) -> NDArray[Any]:
    if y is None:
        raise ValueError("Classifier requires y to be passed, but the target y is None.")
    if isinstance(y, np.ma.MaskedArray) and y.mask.any():
        raise ValueError("y has masked labels. Leave their rows out.")
    labels = np.asarray(list(y) if isinstance(y, set | frozenset | range) else y)
    if labels.dtype.kind == "U" and isinstance(y, list | tuple) and not all(isinstance(label, str) for label in y):
        labels = np.array(y, object)  # NumPy would make text of a number or a NaN among texts
    return labels if labels.ndim == 1 else np.asarray(column_or_1d(labels, warn=True))


def plain_matrix(X: Any, width: int, names: Any) -> NDArray[Any] | None:
    """X as an array, if it is plainly some rows of this many numbers, with any `names`. Only NaN is left to check."""
    is_frame = type(X).__module__.startswith("pandas") and X.ndim == 2
    if not (type(X) in (np.ndarray, list) if names is None else is_frame and X.columns.tolist() == names.tolist()):
        return None
    try:
        matrix = X.to_numpy() if is_frame else np.asarray(X)
    except ValueError:
        return None
    is_plain = matrix.dtype.kind in "fiub" and matrix.ndim == 2 and matrix.shape[1] == width
    return matrix if is_plain and len(matrix) else None


def is_empty(X: Any) -> bool:
    return X.shape[:1] == (0,) if hasattr(X, "shape") else isinstance(X, list | tuple) and not X


def require_numbers(X: Any) -> None:
    """Names a cell that is no number. NumPy would name none, or would count a date in some unit that may change."""
    if _has_dicts(X):
        raise ValueError(
            "X has dicts, but must be a matrix with a row for each example. Make a DataFrame of them, or wrap "
            "the classifier in river's compat.convert_sklearn_to_river."
        )
    if np.ma.is_masked(X):
        row, column = np.argwhere(np.atleast_2d(X.mask))[0][:2]
        raise ValueError(f"X is masked in row {row}, column {column}, but must be whole. Fill it in, or drop it.")
    for name, cells in _doubtful_columns(X):
        if cells.dtype.kind in "Mm":
            raise ValueError(
                f"X has dates or times in column {name!r}, but must have numbers. Turn them into a number of days, "
                "say, or drop the column."
            )
        for row, cell in enumerate(cells.tolist()):
            try:
                float(cell)
            except (TypeError, ValueError, OverflowError) as error:
                raise NotANumberError(
                    f"X has {cell!r:.40} in row {row}, column {name!r}, but must have numbers ({error!s:.100}). "
                    "Fill in what is missing, and give a category a 0/1 column for each of its values."
                ) from None


class NotANumberError(ValueError, TypeError):
    """scikit-learn expects the second."""


def _doubtful_columns(X: Any) -> list[tuple[Any, Any]]:
    """Those whose type is not a number's, with their names."""
    if hasattr(X, "iloc") and X.ndim == 2:
        return [(X.columns[k], X.iloc[:, k]) for k, dtype in enumerate(X.dtypes) if dtype.kind not in "fiubc"]
    if not isinstance(X, np.ndarray | list | tuple):
        return []
    cells = np.asarray(X)
    return list(enumerate(cells.T)) if cells.ndim == 2 and cells.dtype.kind not in "fiubc" else []


def _has_dicts(X: Any) -> bool:
    """As river's rows are. scipy's dok matrix is a subclass of dict, and is fine."""
    rows = X if isinstance(X, list) else [X]
    return any(type(row) is dict for row in rows)


def is_read_in_place(matrix: Matrix) -> bool:
    return isinstance(matrix, np.ndarray) and matrix.dtype == np.float64 and matrix.flags.c_contiguous


def dense_rows(matrix: Matrix, rows: Integers | slice) -> Floats:
    block = matrix[rows]
    return np.ascontiguousarray(block if isinstance(block, np.ndarray) else block.toarray(), np.float64)


def blocks(count: int, size: int) -> Iterable[slice]:
    if 0 < count <= size:  # as for a stream's single rows, where every microsecond shows
        return (slice(0, count),)
    return (slice(first, min(first + size, count)) for first in range(0, count, size))


def bad_cell(matrix: Matrix, rows: Integers, names: Any) -> ValueError | None:
    """For a block of rows that could not be used: a cell that is to blame, if one is. The columns may have names."""
    rows = np.sort(rows)
    block = dense_rows(matrix, rows)
    found = np.argwhere(~np.isfinite(block))
    if not len(found):
        found = np.argwhere(abs(block) > _HUGE)
    if not len(found):
        return None
    row, column = found[0]
    value = block[row, column]
    cell = f"in row {rows[row]}, column {column if names is None else repr(names[column])}"
    if np.isfinite(value):
        return ValueError(
            f"X has {value:.3g} {cell}, which is too large to calculate with. If it stands for no value, fill it in, "
            "or drop its row."
        )
    return ValueError(
        f"X has {'NaN' if np.isnan(value) else 'infinity'} {cell}, but must be finite. Fill it in, or drop it."
    )
