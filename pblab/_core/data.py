"""A user's own examples."""

from __future__ import annotations

import copy
import hashlib
import math
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pblab._core.labels import listing, positive_classes
from pblab._core.problem import MAX_TRAINING_SET
from pblab._core.table import Table
from pblab._core.validation import Floats, Integers, as_list, one_of, real, require_memory, warn, whole

ORDERS = ("random", "shuffled", "given")
MAX_THEORY_N = 5000  # the eigenvectors then take about half a minute, and the matrices 1.6 GB
_TITLES = ("training", "test")
_DOMINANT = 0.99  # a column's share of the inputs' square. The wine data's largest true input has 0.98
_BLOCK = 2**20  # numbers that are handled at once, so that no step needs another copy of the matrix
_ROWS_AT_ONCE = 4096  # likewise for a covariance, whose products need many rows to be fast


class Data:
    """Labelled examples, which take the place of a `Problem`. They are copied, and never centred.

    Args:
        inputs: A matrix with a row for each example: an array, a tensor, a DataFrame or a sparse matrix.
        labels: A number or a text for each row. Letter case and surrounding spaces do not count. If both come from
            pandas, their indices must say which belong together.
        test: The share of the rows to set aside, or a pair (inputs, labels). Named columns are matched by name.
        positive: The label or labels that are +1. With exactly two labels it is by default the greater.
        scale: Divide all inputs by the one number that gives the training inputs a mean square of 1.
        intercept: Append an input that is always 1, after the scaling.
        order: "shuffled" goes through a new permutation in each epoch, "given" goes through the rows as they are, and
            "random" draws with replacement.
        split: The seed of the shuffle that sets the share `test` aside.
        keep: Columns, by name or index, that are inputs although they number the rows. Any other such is refused.
        regression: The labels are real numbers, and are taken as they are. An error is then half the mean square.

    Attributes:
        inputs, labels, test_inputs, test_labels: Read-only float64 arrays, as the rules see them.
        N: The number of inputs.
        mean: The mean training input, and `bias` its length over the inputs' root mean square length.
        unit: The number by which the inputs were divided.
        epoch: The t of one pass over the training rows.

    Printing it says what was read, and what was decided about it.
    """

    _notes: tuple[str, ...] = ()
    regression = False
    split = 0
    _is_test: NDArray[np.bool_] | None = None  # for each row as given, where a share is set aside

    def __init__(
        self,
        inputs: Any,
        labels: Any,
        *,
        test: float | tuple[Any, Any] | None = None,
        positive: Any = None,
        scale: bool = True,
        intercept: bool = False,
        order: str = "shuffled",
        split: int = 0,
        keep: Any = (),
        regression: bool = False,
    ) -> None:
        self.order = one_of("order", order, ORDERS)
        self.name = "data"
        self.regression = bool(regression)
        self._intercept = bool(intercept)
        kept = as_list(keep)
        table = _as_table("The inputs", inputs, labels, kept)
        table.require_no_row_numbers(kept)
        self.split = whole("split", split, 0, 2**32 - 1)
        training, *held = parts = _parts(table, test, self.split, kept)
        if held and held[0].table is table and not isinstance(test, tuple | list):
            self._is_test = _test_rows(len(table.inputs), held[0].rows.size, self.split)
        self._count = training.rows.size
        self._signs, about_labels = _real_labels(parts, positive) if regression else _two_classes(parts, positive)
        width = table.inputs.shape[1]
        self._matrix = np.empty((self._signs.size, width + 1 if intercept else width))
        self._matrix[:, width:] = 1
        training.copy_to(self._features[: self._count])
        for part in held:
            part.copy_to(self._features[self._count :])
        self._finish(scale)
        self._notes = (*_decisions(parts), *about_labels, *self._dominant_column(table))

    @classmethod
    def read(
        cls,
        path: str | os.PathLike[str],
        *,
        label: str | int | None = None,
        drop: Any = (),
        header: bool | None = None,
        decimal: str | None = None,
        **options: Any,
    ) -> Data:
        """The data in a CSV, TSV, ARFF, `.npz` or LIBSVM file or pipe, or a set of scikit-learn, such as "digits".

        Args:
            label: The name of the labels' column, or its index from 0. By default it is the last.
            drop: Columns to leave out, by name or index.
            header: Whether the table begins with its columns' names, for a file that leaves doubt.
            decimal: Its decimal mark, "." or ",", likewise. The other mark then groups digits.
            options: Those of `Data`. `test` may also be the path of a second file.
        """
        from pblab._core.reading.formats import read_tables  # pandas takes a while to import

        test_file = options.pop("test") if isinstance(options.get("test"), str | os.PathLike) else None
        keep = as_list(options.get("keep"))
        choices = {"label": label, "drop": as_list(drop), "header": header, "keep": keep, "decimal": decimal}
        table, *others = read_tables(path, test_file, **choices, regression=bool(options.get("regression")))
        if others:
            options["test"] = (others[0], others[0].labels)
        data = cls(table, table.labels, **options)
        data.name = os.path.basename(path)  # noqa: PTH119
        return data

    def gaussian_twin(self, count: int, *, seed: int = 0) -> Data:
        """`count` normal examples with the shares, means and covariances of the two training classes.

        If these data have a test part, the twin has one of `count` examples with that part's moments.
        """
        if self.regression:
            raise ValueError("A twin has the moments of two classes, and these data have real labels.")
        count = whole("count", count, 2, MAX_TRAINING_SET)
        require_memory(48.0 * count * self.N, f"A twin of {count:,} examples", "Lower the count.")
        generator = np.random.default_rng(whole("seed", seed, 0, 2**64 - 1))
        parts = [class_moments(self), class_moments(self, test=True)]
        inputs, labels = zip(*(_normal_rows(classes, count, generator) for classes in parts if classes), strict=True)
        twin = copy.copy(self)
        twin._matrix = np.concatenate(inputs)
        twin._signs = np.concatenate(labels)
        twin._count = count
        twin.name = f"the normal twin of {self.name}"
        twin._notes = ()
        twin._is_test = None
        twin._finish(scale=False)
        return twin

    def _finish(self, scale: bool) -> None:
        training = self._features[: self._count]
        size = max(_BLOCK // self.N, 1)
        blocks = [training[first : first + size] for first in range(0, self._count, size)]
        if all((block == training[0]).all() for block in blocks):
            raise ValueError("Every training input is the same, so the labels cannot be told apart.")
        # Before the scaling, whose rounding may differ between processors.
        digest = hashlib.sha256(repr((self._matrix.shape, self._count, bool(scale), self._intercept)).encode())
        digest.update(self._matrix.data)
        digest.update(self._signs.data)
        largest = max(-training.min(), training.max())
        squares = sum(float(((block / largest) ** 2).sum()) for block in blocks)
        typical = float(largest) * math.sqrt(squares / training.size)
        self._is_scaled = bool(scale)
        self.digest = digest.hexdigest()[:24]
        self.unit = typical if scale else 1.0
        np.divide(self._features, self.unit, out=self._features)
        self.mean: Floats = self.inputs.mean(0)
        self.length = math.hypot(typical / self.unit * math.sqrt(training.shape[1]), 1 if self._intercept else 0)
        self.bias = float(np.linalg.norm(self.mean / self.length))

    @property
    def N(self) -> int:
        return int(self._matrix.shape[1])

    @property
    def epoch(self) -> float:
        return self._count / self.N

    @property
    def _features(self) -> Floats:
        return self._matrix[:, :-1] if self._intercept else self._matrix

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
        lines = [repr(self).removeprefix("<Data ").removesuffix(">"), *self._notes, f"bias: {self.bias:.3f}"]
        if min(self.inputs.shape) <= MAX_THEORY_N:
            lines.append(f"effective rank: {self._effective_rank():.1f}, which is (tr Σ)²/tr Σ² for the covariance Σ")
        return "\n".join(lines)

    def _effective_rank(self) -> float:
        if self._count < self.N:  # the products of the rows have the same spectrum, and are fewer
            centred = self.inputs - self.mean
            products = centred @ centred.T
        else:
            _, products = _moments(self.inputs, np.ones(self._count, bool))
        return float(np.trace(products) ** 2 / (products**2).sum())

    def _dominant_column(self, table: Table) -> Iterator[str]:
        """A rule would see hardly anything else."""
        training = self._features[: self._count]
        with np.errstate(over="ignore", under="ignore", invalid="ignore"):
            squares = np.einsum("ij,ij->j", training, training)
            shares = squares / squares.sum()
        if shares.size > 1 and shares.max() > _DOMINANT:
            note = f"column {table.column_name(int(shares.argmax()))} holds {shares.max():.2%} of the inputs' square"
            warn(f"The {note}, as an identifier would. If it is one, leave it out with drop or --drop.")
            yield note


class _Part(NamedTuple):
    table: Table
    rows: Integers

    def copy_to(self, target: Floats) -> None:
        size = max(_BLOCK // target.shape[1], 1)
        for first in range(0, self.rows.size, size):
            target[first : first + size] = self.table.inputs[self.rows[first : first + size]]


def _as_table(title: str, inputs: Any, labels: Any, keep: list[str | int]) -> Table:
    table = inputs if isinstance(inputs, Table) else Table.of(title, inputs, labels)
    return table.without_index(keep)


def _parts(table: Table, test: Any, split: int, keep: list[str | int]) -> list[_Part]:
    """The training part, and any test part. Each keeps the given order of its rows."""
    rows = np.arange(len(table.inputs))
    if isinstance(test, str | os.PathLike):
        raise ValueError(f"test is {test!r}, but must be a share or a pair (inputs, labels). Data.read takes a file.")
    if split and (test is None or isinstance(test, tuple | list)):
        raise ValueError(f"split is {split}, but no share of the rows is set aside. Give one, as in test=0.25.")
    if test is None:
        return [_Part(table, rows)]
    if isinstance(test, tuple | list):
        if len(test) != 2:
            raise ValueError(f"test has {len(test)} items, but must be a share or a pair (inputs, labels).")
        other = _as_table("The test inputs", test[0], test[1], keep).matched_to(table)
        return [_Part(table, rows), _Part(other, np.arange(len(other.inputs)))]
    share = real("test", test)
    held = round(share * rows.size)
    if not (0 < share < 1 and 0 < held < rows.size):
        raise ValueError(f"test is {share}, but must be a share that leaves both parts some of the {rows.size:,} rows.")
    is_test = _test_rows(rows.size, held, split)
    return [_Part(table, rows[~is_test]), _Part(table, rows[is_test])]


def _test_rows(count: int, held: int, split: int) -> NDArray[np.bool_]:
    return np.random.RandomState(split).permutation(count) < held  # NumPy promises never to change this stream


def _two_classes(parts: list[_Part], positive: Any) -> tuple[Floats, list[str]]:
    """The labels of all parts, and what there is to say of them. So does the next."""
    for table, _ in parts[1:]:
        table.require_classes_of(parts[0].table)
    found = parts[0].table.labels.found()
    chosen = positive_classes(found, positive)
    if "none" in found - chosen and len(found) > 2:
        warn("The label 'none' counts as a class, and is −1. If it stands for a missing label, remove those rows.")
    signs = [table.labels.signs(chosen)[rows] for table, rows in parts]
    if abs(signs[0].sum()) == signs[0].size:
        raise ValueError("The training part has one class only. Give both classes, or a smaller test share.")
    notes = []
    for title, (table, rows), own in zip(_TITLES, parts, signs, strict=False):
        present = table.labels.found(rows)
        share = (own > 0).mean()
        plus, minus = (listing(each) or "no label" for each in (present & chosen, present - chosen))
        notes.append(f"{title} classes: {share:.1%} are +1 ({plus}) and {1 - share:.1%} are −1 ({minus})")
    return np.concatenate(signs), notes


def _real_labels(parts: list[_Part], positive: Any) -> tuple[Floats, list[str]]:
    if positive is not None:
        raise ValueError("positive chooses among classes, and regression takes real labels. Leave one of them out.")
    labels = [table.real_labels()[rows] for table, rows in parts]
    notes = [
        f"{title} labels: real, from {own.min():.6g} to {own.max():.6g}, with the mean {own.mean():.6g}"
        for title, own in zip(_TITLES, labels, strict=False)
    ]
    return np.concatenate(labels), notes


def _decisions(parts: list[_Part]) -> Iterator[str]:
    training = parts[0].table
    yield from training.notes
    if parts[-1].table is not training:
        yield from (f"test part, {note}" for note in parts[-1].table.notes)


def _normal_rows(
    classes: list[tuple[float, float, Floats, Floats]], count: int, generator: np.random.Generator
) -> tuple[Floats, Floats]:
    """Inputs and labels with these `class_moments`. Each class gets a row at least."""
    labels, shares, means, covariances = zip(*classes, strict=True)
    sizes = [count]
    if len(classes) > 1:
        first = min(max(round(shares[0] * count), 1), count - 1)
        sizes = [first, count - first]
    shuffle = generator.permutation(count)
    blocks = [
        generator.multivariate_normal(mean, covariance, size, check_valid="ignore", method="eigh")
        for mean, covariance, size in zip(means, covariances, sizes, strict=True)
    ]
    return np.concatenate(blocks)[shuffle], np.repeat(labels, sizes)[shuffle]


def without_test_part(data: Data, validation: float, seed: int) -> Data:
    """The training rows at their present scale, with the share `validation` of each class as a new test part."""
    shuffle = np.random.default_rng(seed).permutation(data._count)
    is_held = np.zeros(data._count, bool)
    classes = [shuffle] if data.regression else [shuffle[data.labels[shuffle] == label] for label in (-1, 1)]
    for rows in classes:
        is_held[rows[: min(round(validation * rows.size), rows.size - 1)]] = True
    if validation and not is_held.any():
        raise ValueError(f"validation is {validation}, which holds out none of the {data._count:,} training rows.")
    part = copy.copy(data)
    order = np.argsort(is_held, kind="stable")
    require_memory(8.0 * data.inputs.size, f"A copy of the training rows of {data!r}", "Use fewer rows.")
    part._matrix = data.inputs[order]
    part._signs = data.labels[order]
    part._count = int((~is_held).sum())
    part._notes = ()
    part._is_test = None
    part._finish(scale=False)
    return part


def with_split(data: Data, split: int) -> Data:
    """What `Data` would give with this `split`, but for rounding."""
    if data._is_test is None:
        raise ValueError(f"split is given, but no share of {data!r} is set aside. Give Data one, as in test=0.25.")
    if whole("split", split, 0, 2**32 - 1) == data.split:
        return data
    require_memory(8.0 * data._matrix.size, f"Another split of {data!r}", "Use fewer splits or rows.")
    other = copy.copy(data)
    other.split = int(split)
    other._is_test = _test_rows(data._is_test.size, data.test_labels.size, other.split)
    places = np.argsort(np.argsort(data._is_test, kind="stable"))  # of the given rows, in the matrix
    order = places[np.argsort(other._is_test, kind="stable")]
    other._matrix = data._matrix[order]
    other._signs = data._signs[order]
    other._notes = ()
    np.multiply(other._features, data.unit, out=other._features)
    other._finish(data._is_scaled)
    return other


def require_narrow(data: Data) -> None:
    if data.N > MAX_THEORY_N:
        raise ValueError(f"{data!r} is too wide for covariances: the theory and the twin stop at N = {MAX_THEORY_N:,}.")


def class_moments(data: Data, test: bool = False) -> list[tuple[float, float, Floats, Floats]]:
    """The label, share, mean and covariance of each class that the part has."""
    require_narrow(data)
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
