"""The training rows as the theory holds them: in its basis, times their labels, and past a size only a sample."""

import dataclasses
import hashlib
import weakref
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from pblab._core.data import Data, require_narrow
from pblab._core.host import free_memory, raise_if_stopped
from pblab._core.validation import Floats, Integers, require_memory
from pblab._rule.setup import LearningSetup
from pblab._sources.data_matrix import data_of
from pblab.theory._data.basis import Basis, MappedBasis, Student
from pblab.theory._settling.linearity import require_linear, require_symmetric
from pblab.theory._settling.settled_remedy import SettledRemedy, can_settle

_MOST_NUMBERS = 2**25  # rows × inputs. A curve then takes about ten seconds
_MOST_ROWS = 2**17  # however few the inputs, since each row has its averages too
_LEAST_ROWS_PER_INPUT = 16  # in a sample, which would otherwise be easier to fit than the data
_BYTES_A_NUMBER = 8  # the rows and their squares, in float32
_BYTES_A_SQUARE = 100.0  # times N², for the basis
_BYTES_A_MAPPED_SQUARE = 160.0
_NUMBERS_AT_ONCE = 2**20
_NOT_SUBNORMAL = 1e-18  # float32's subnormal numbers would slow a product down many times

Maps = tuple[Tensor, Tensor]  # of the input and of the step


class ScaledMatrix:
    """A matrix in float32, whose products cost half the memory traffic, with a float64 factor for each column.

    It is given and kept as its transpose, with which both products are faster.
    """

    def __init__(self, columns: Tensor, factors: Tensor) -> None:
        self._columns = columns
        self._factors = factors

    def times(self, vector: Tensor) -> Tensor:
        narrow, unit = _narrowed(vector * self._factors)
        return (narrow @ self._columns).double() * unit

    def mean_weighted_by(self, weights: Tensor) -> Tensor:
        """Of the rows."""
        narrow, unit = _narrowed(weights)
        return (self._columns @ narrow).double() * self._factors * (unit / len(weights))


def _narrowed(vector: Tensor) -> tuple[Tensor, float]:
    unit = vector.detach().abs().max().item() or 1.0
    return (vector / unit + _NOT_SUBNORMAL * vector.detach().sign()).float(), unit


class Rows:
    """The field of a row in `signed` is uT.

    Attributes:
        lengths: Each row's squared length.
    """

    def __init__(self, data: Data, maps: Maps | None) -> None:
        chosen = _sample(data)
        second_moment = sum(block.T @ block for _, block in blocks_of(data.inputs, chosen)) / chosen.size
        assert isinstance(second_moment, Tensor)
        self.basis = MappedBasis(second_moment, *maps) if maps else Basis(second_moment)
        self.labels = torch.from_numpy(data.labels[chosen])
        to_measured = self.basis.to_measured
        # No component of a row exceeds this bound by much, and the largest are far above float32's least number.
        sizes = second_moment.diagonal().sqrt() @ to_measured.abs()
        sizes = torch.where(sizes > 0, sizes, 1)
        scaled_basis = to_measured / sizes
        signed = torch.empty(data.N, chosen.size, dtype=torch.float32)
        for place, block in blocks_of(data.inputs, chosen):
            signed[:, place] = torch.nn.functional.hardshrink(scaled_basis.T @ block.T * self.labels[place], 1e-12)
        self.signed = ScaledMatrix(signed, sizes)
        self.squares = ScaledMatrix(signed**2, sizes**2)
        self.lengths = self.squares.times(torch.ones_like(sizes))

    def __len__(self) -> int:
        return len(self.labels)

    def typical_field(self, student: Student) -> float:
        """The root of the mean u²."""
        squares = self.signed.times(student.mean.detach()) ** 2 + self.squares.times(student.variance.detach())
        return squares.mean().sqrt().item()


def blocks_of(inputs: Floats, rows: Integers) -> Iterator[tuple[slice, Tensor]]:
    size = max(_NUMBERS_AT_ONCE // inputs.shape[1], 1024)  # a product with fewer rows is slow
    for first in range(0, rows.size, size):
        raise_if_stopped()
        place = slice(first, first + size)
        yield place, torch.from_numpy(inputs[rows[place]])


def _sample(data: Data) -> Integers:
    most = min(max(_MOST_NUMBERS // data.N, _LEAST_ROWS_PER_INPUT * data.N), _MOST_ROWS)
    room = (free_memory() - _BYTES_A_SQUARE * data.N**2) / 2
    most = min(most, max(int(room / (_BYTES_A_NUMBER * data.N)), data.N))
    return np.sort(np.random.RandomState(0).permutation(data.labels.size)[:most])


_latest: weakref.WeakKeyDictionary[Data, tuple[bytes, Rows]] = weakref.WeakKeyDictionary()


def settled_on_rows(setup: LearningSetup) -> tuple[LearningSetup, Maps | None]:
    """The setup with a rule that steps along its inputs, and the maps of its remedies."""
    if not can_settle(setup.rule):
        return setup, None
    require_linear(setup.rule)
    data = data_of(setup.source)
    _require_room(data, _BYTES_A_MAPPED_SQUARE)
    remedy = SettledRemedy(setup.rule, data.inputs)
    identity = torch.eye(data.N, dtype=torch.float64)
    step_map = remedy.directions(identity)
    require_symmetric(step_map)
    settled = dataclasses.replace(setup, rule=setup.rule.holding(remedy.held_numbers()))
    return settled, (remedy.input_map(), step_map)


def rows_of(data: Data, maps: Maps | None) -> Rows:
    """This is the cost in N³, so the latest are kept with their data."""
    key = b"".join(hashlib.sha256(matrix.contiguous().numpy().data).digest() for matrix in maps or ())
    kept = _latest.get(data)
    if kept and kept[0] == key:
        return kept[1]
    del kept
    _latest.pop(data, None)
    _require_room(data, _BYTES_A_SQUARE)
    with torch.inference_mode(False), torch.no_grad():  # a gradient may use them later
        rows = Rows(data, maps)
    _latest[data] = (key, rows)
    return rows


def _require_room(data: Data, bytes_a_square: float) -> None:
    require_narrow(data)
    require_memory(bytes_a_square * data.N**2, f"The theory at N = {data.N:,}", "Use fewer columns.")
