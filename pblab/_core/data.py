"""A user's own examples."""

from __future__ import annotations

import copy
import hashlib
import math
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pblab._core.labels import signs_of
from pblab._core.problem import MAX_TRAINING_SET
from pblab._core.validation import Floats, as_array, one_of, real, require_memory, whole

ORDERS = ("random", "shuffled", "given")
MAX_THEORY_N = 5000  # the eigenvectors then take about half a minute, and the matrices 1.6 GB
FEW_MISTAKES = 20  # among the training rows. Below this a normal law cannot stand for the rows that are left
_BLOCK = 2**20  # numbers that are handled at once, so that no step needs another copy of the matrix
_ROWS_AT_ONCE = 4096  # likewise for a covariance, whose products need many rows to be fast


class Data:
    """Labelled examples, which take the place of a `Problem`. They are copied, and never centred.

    Args:
        inputs: A matrix with a row for each example: an array, a tensor, a DataFrame or a sparse matrix.
        labels: A number or a text for each row. Letter case and surrounding spaces do not count.
        test: The share of the rows to set aside, by a shuffle that is always the same; or a pair (inputs, labels).
        positive: The label or labels that are +1. With exactly two labels it is by default the greater.
        scale: Divide all inputs by the one number that gives the training inputs a mean square of 1.
        intercept: Append an input that is always 1, after the scaling.
        order: "random" draws with replacement, "shuffled" goes through a new permutation in each epoch, and "given"
            goes through the rows as they are.

    Attributes:
        inputs, labels, test_inputs, test_labels: Read-only float64 arrays, as the rules see them. Labels are ±1.
        N: The number of inputs.
        mean: The mean training input, and `bias` its length over the inputs' root mean square length.
        unit: The number by which the inputs were divided.
    """

    def __init__(
        self,
        inputs: Any,
        labels: Any,
        *,
        test: float | tuple[Any, Any] | None = None,
        positive: Any = None,
        scale: bool = True,
        intercept: bool = False,
        order: str = "random",
    ) -> None:
        self.order = one_of("order", order, ORDERS)
        self.name = "data"
        self._intercept = bool(intercept)
        parts = [_checked("inputs", inputs, labels)]
        if isinstance(test, tuple | list):
            if len(test) != 2:
                raise ValueError(f"test has {len(test)} items, but must be a share or a pair (inputs, labels).")
            parts.append(_checked("The test inputs", *test))
            if (width := parts[1][0].shape[1]) != parts[0][0].shape[1]:
                raise ValueError(f"The test inputs have {width} columns, and the inputs {parts[0][0].shape[1]}.")
        signs = signs_of([names for _, names in parts], positive)
        total = sum(len(matrix) for matrix, _ in parts)
        self._count = len(parts[0][0])
        rows = np.arange(total)
        if test is not None and len(parts) == 1:
            self._count, rows = _split(total, real("test", test))
        self._matrix = np.ones((total, parts[0][0].shape[1] + self._intercept))
        self._signs = signs[rows]
        places = np.argsort(rows)
        for first, (matrix, _) in zip((0, len(parts[0][0])), parts, strict=False):
            self._features[places[first : first + len(matrix)]] = matrix
        if abs(self.labels.sum()) == self._count:
            raise ValueError("The training part has one class only. Give both classes, or a smaller test share.")
        self._finish(scale)

    @classmethod
    def read(
        cls, path: str | os.PathLike[str], *, label: str | int | None = None, drop: Any = (), **options: Any
    ) -> Data:
        """The data in a CSV, TSV, `.npz` or LIBSVM file, or one of scikit-learn's bundled sets, such as "digits".

        Args:
            label: The name of the labels' column, or its index from 0. By default it is the last.
            drop: Columns to leave out, by name or index.
            options: Those of `Data`.
        """
        from pblab._store.datasets import read_dataset

        inputs, labels = read_dataset(path, label, drop)
        data = cls(inputs, labels, **options)
        data.name = os.path.basename(path)  # noqa: PTH119
        return data

    def gaussian_twin(self, count: int, *, seed: int = 0) -> Data:
        """`count` normal examples with the shares, means and covariances of the two training classes.

        If these data have a test part, the twin has one of `count` examples with that part's moments.
        """
        count = whole("count", count, 2, MAX_TRAINING_SET)
        require_memory(48.0 * count * self.N, f"A twin of {count:,} examples", "Lower the count.")
        generator = np.random.default_rng(whole("seed", seed, 0, 2**64 - 1))
        inputs = []
        labels = []
        for classes in filter(None, (class_moments(self), class_moments(self, test=True))):
            first = min(max(round(classes[0][1] * count), 1), count - (len(classes) > 1))
            sizes = (first, count - first)
            shuffle = generator.permutation(count)
            blocks = [
                generator.multivariate_normal(mean, covariance, size, check_valid="ignore", method="eigh")
                for (_, _, mean, covariance), size in zip(classes, sizes, strict=False)
            ]
            inputs.append(np.concatenate(blocks)[shuffle])
            labels.append(np.repeat([label for label, *_ in classes], sizes[: len(classes)])[shuffle])
        twin = copy.copy(self)
        twin._matrix = np.concatenate(inputs)
        twin._signs = np.concatenate(labels)
        twin._count = count
        twin.name = f"the normal twin of {self.name}"
        twin._finish(scale=False)
        return twin

    def _finish(self, scale: bool) -> None:
        training = self._features[: self._count]
        low, high = training.min(0), training.max(0)
        if (low == high).all():
            raise ValueError("Every training input is the same, so the labels cannot be told apart.")
        # Before the scaling, whose rounding may differ between processors.
        digest = hashlib.sha256(repr((self._matrix.shape, self._count, bool(scale), self._intercept)).encode())
        digest.update(self._matrix.data)
        digest.update(self._signs.data)
        largest = max(-low.min(), high.max())
        size = max(_BLOCK // self.N, 1)
        squares = sum(float(((training[k : k + size] / largest) ** 2).sum()) for k in range(0, self._count, size))
        typical = float(largest) * math.sqrt(squares / training.size)
        self.digest = digest.hexdigest()[:24]
        self.unit = typical if scale else 1.0
        np.divide(self._features, self.unit, out=self._features)
        self.mean: Floats = self.inputs.mean(0)
        self.length = math.hypot(typical / self.unit * math.sqrt(training.shape[1]), self._intercept)
        self.bias = float(np.linalg.norm(self.mean / self.length))

    @property
    def N(self) -> int:
        return int(self._matrix.shape[1])

    @property
    def _features(self) -> Floats:
        return self._matrix[:, : self.N - self._intercept]

    @property
    def inputs(self) -> Floats:
        return _read_only(self._matrix[: self._count])

    @property
    def labels(self) -> Floats:
        return _read_only(self._signs[: self._count])

    @property
    def test_inputs(self) -> Floats:
        return _read_only(self._matrix[self._count :])

    @property
    def test_labels(self) -> Floats:
        return _read_only(self._signs[self._count :])

    def __repr__(self) -> str:
        return (
            f"<Data {self.name}: {self._count:,} training and {self.test_labels.size:,} test examples, N = {self.N:,}>"
        )

    def __str__(self) -> str:
        share = (self.labels > 0).mean()
        inputs = self.inputs
        lines = [repr(self)[6:-1], f"classes: {share:.1%} are +1 and {1 - share:.1%} are −1", f"bias: {self.bias:.3f}"]
        if min(inputs.shape) <= MAX_THEORY_N:
            wide = self._count < self.N  # the products of the rows then have the same spectrum, and are fewer
            products = (centred := inputs - self.mean) @ centred.T if wide else _moments(inputs, self.labels != 0)[1]
            rank = np.trace(products) ** 2 / (products**2).sum()
            lines.append(f"effective rank: {rank:.1f}, which is (tr Σ)²/tr Σ² for the covariance Σ")
        return "\n".join(lines)


def class_moments(data: Data, test: bool = False) -> list[tuple[float, float, Floats, Floats]]:
    """The label, share, mean and covariance of each class that the part has."""
    if data.N > MAX_THEORY_N:
        raise ValueError(f"{data!r} is too wide for covariances: the theory and the twin stop at N = {MAX_THEORY_N:,}.")
    inputs, labels = (data.test_inputs, data.test_labels) if test else (data.inputs, data.labels)
    classes = ((label, labels == label) for label in np.unique(labels).tolist())
    return [(label, float(rows.mean()), *_moments(inputs, rows)) for label, rows in classes]


def _moments(inputs: Floats, chosen: NDArray[np.bool_]) -> tuple[Floats, Floats]:
    """The mean and the covariance of some rows."""
    mean = chosen @ inputs / chosen.sum()
    places = np.flatnonzero(chosen)
    blocks = (inputs[rows] - mean for rows in np.array_split(places, 1 + places.size // _ROWS_AT_ONCE))
    return mean, np.asarray(sum(block.T @ block for block in blocks) / places.size)


def _read_only(view: Floats) -> Floats:
    view.flags.writeable = False
    return view


def _split(total: int, share: float) -> tuple[int, NDArray[np.int64]]:
    """The number of training rows, and those rows followed by the test rows, each in the given order."""
    held = round(share * total)
    if not (0 < share < 1 and 0 < held < total):
        raise ValueError(f"test is {share}, but must be a share that leaves both parts some of the {total:,} rows.")
    is_test = np.random.RandomState(0).permutation(total) < held  # NumPy promises never to change this stream
    return total - held, np.argsort(is_test, kind="stable")


def _checked(title: str, inputs: Any, labels: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    if len(shape := list(getattr(inputs, "shape", ()))) == 2:
        require_memory(16.0 * shape[0] * shape[1], f"{shape[0]:,} × {shape[1]:,} inputs", "Use fewer rows or columns.")
    columns = [str(name) for name in getattr(inputs, "columns", ())]
    try:
        matrix = as_array(inputs)
        names = as_array(labels)
    except ValueError:
        raise ValueError(f"{title} or their labels have rows of different lengths.") from None
    if matrix.ndim != 2 or not matrix.size:
        raise ValueError(f"{title} have the shape {matrix.shape}, but must be a matrix with a row for each example.")
    if names.shape not in ((len(matrix),), (len(matrix), 1)):
        raise ValueError(f"{title} have {len(matrix):,} rows, but their labels have the shape {names.shape}.")
    columns = columns or [str(k) for k in range(matrix.shape[1])]
    if matrix.dtype.kind not in "biuf":
        numeric = np.frompyfunc(lambda cell: isinstance(cell, int | float | np.integer | np.floating | np.bool_), 1, 1)
        is_number = numeric(matrix).astype(bool) & (matrix.dtype.kind == "O")
        if not is_number.all():
            row, column = np.argwhere(~is_number)[0]
            found = ", ".join(columns[k] for k in np.flatnonzero(~is_number.all(0))[:10])
            raise ValueError(
                f"{title} must be real numbers, but row {row} has {matrix[row, column]!r:.40}. "
                f"Encode or leave out the columns {found}."
            )
        matrix = matrix.astype(np.float64)
    if not (finite := np.isfinite(matrix)).all():
        row, column = np.argwhere(~finite)[0]
        raise ValueError(f"{title} have {matrix[row, column]} in row {row}, column {columns[column]}. Fill it in.")
    return matrix, names.ravel()
