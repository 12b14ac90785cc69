"""A caller's rows and labels, as the loops take them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from pblab._core.validation import Floats, Integers, shortened

Matrix = Any  # an array of numbers of any dtype and layout, or a CSR matrix
_MOST_LISTED = 8
_FEW_LABELS = 100  # up to which a dict finds them sooner than NumPy


class Classes:
    """The labels that a classifier knows, in their order."""

    def __init__(self, labels: Any) -> None:
        given = as_labels(labels)
        if given.dtype.kind in "fc":
            check_classification_targets(given)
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
    labels = np.asarray(list(y) if isinstance(y, set | frozenset | range) else y)
    if labels.dtype.kind == "U" and isinstance(y, list | tuple) and not all(isinstance(label, str) for label in y):
        labels = np.array(y, object)  # NumPy would make text of a number or a NaN among texts
    return labels if labels.ndim == 1 else np.asarray(column_or_1d(labels, warn=True))


def plain_matrix(X: Any, width: int) -> NDArray[Any] | None:
    """X as an array, if it is plainly some rows of this many numbers. It then needs no other check but for NaN."""
    if type(X) not in (np.ndarray, list):
        return None
    try:
        matrix = np.asarray(X)
    except ValueError:
        return None
    is_plain = matrix.dtype.kind in "fiub" and matrix.ndim == 2 and matrix.shape[1] == width
    return matrix if is_plain and len(matrix) else None


def has_dicts(X: Any) -> bool:
    """As river's rows are. scipy's dok matrix is a subclass of dict, and is fine."""
    rows = X if isinstance(X, list) else [X]
    return any(type(row) is dict for row in rows)


def is_read_in_place(matrix: Matrix) -> bool:
    return isinstance(matrix, np.ndarray) and matrix.dtype == np.float64 and matrix.flags.c_contiguous


def dense_rows(matrix: Matrix, rows: Integers | slice) -> Floats:
    block = matrix[rows]
    return np.ascontiguousarray(block if isinstance(block, np.ndarray) else block.toarray(), np.float64)


def blocks(count: int, size: int) -> Iterator[slice]:
    return (slice(first, min(first + size, count)) for first in range(0, count, size))


def not_finite(matrix: Matrix, rows: Integers) -> ValueError:
    """For a block that has such a row."""
    block = dense_rows(matrix, rows)
    row, column = np.argwhere(~np.isfinite(block))[0]
    value = "NaN" if np.isnan(block[row, column]) else "infinity"
    return ValueError(f"X has {value} in row {rows[row]}, column {column}, but must be finite. Fill it in, or drop it.")
