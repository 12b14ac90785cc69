"""The rows of a matrix: the source of `Data`."""

from typing import Any, final

import numpy as np
import torch
from numpy.typing import NDArray

from pblab._core.data import ORDERS, Data
from pblab._core.record import SAMPLING
from pblab._core.step import is_mistake
from pblab._core.validation import Floats, Integers
from pblab._sources.draws import RowDraws
from pblab._sources.source import Source
from pblab._sources.stream import Stream, example_at

_FIELDS_AT_ONCE = 2**22


@final
class DataMatrix(Source):
    is_large = True
    error_names: tuple[str, ...] = ("E_t", "E_g")

    def __init__(self, data: Data) -> None:
        self._data = data
        self.N = data.N
        self.size = data.labels.size
        self.key = (data.digest, data.order, data.regression)
        self.name = data.name
        self.regression = data.regression
        self.is_plain = not data.regression
        if data.regression and data.test_labels.size:
            self.error_names = (*self.error_names, SAMPLING)

    @property
    def matrix(self) -> tuple[Floats, Floats]:  # type: ignore[override]
        return self._data.inputs, self._data.labels

    @property
    def test_matrix(self) -> tuple[Floats, Floats]:  # type: ignore[override]
        return self._data.test_inputs, self._data.test_labels

    def settings(self) -> dict[str, Any]:
        data = self._data
        return {
            "N": data.N,
            "bias": data.bias,
            "inputs": "data",
            "training_set": self.size,
            "data": data.digest,
            "data_name": data.name,
            "split": data.split,
            "order": data.order,
            "regression": data.regression,
            "test_set": data.test_labels.size or None,
        }

    def mean_input(self) -> Floats:
        return self._data.mean

    def stream(self, seed: int) -> Stream:
        return Stream.of(seed, size=self.size, order=ORDERS.index(self._data.order))

    def draws(self, seed: int, runs: Integers, inputs: torch.Tensor, teachers: torch.Tensor | None) -> RowDraws:
        return RowDraws(self.matrix, self.stream(seed), runs, inputs)

    def examples(self, seed: int, run: int, first: int, count: int) -> tuple[Floats, Floats]:
        rows = example_at(self.stream(seed), np.array([run]), np.arange(first, first + count))
        return self._data.inputs[rows], self._data.labels[rows]

    def errors(self, weights: NDArray[Any]) -> dict[str, Floats]:
        data = self._data
        vectors = weights.reshape(-1, data.N).astype(np.float64).T
        E_t = _error(data.inputs, data.labels, vectors)
        E_g = _error(data.test_inputs, data.test_labels, vectors) if data.test_labels.size else np.nan * E_t
        return {"E_t": E_t.reshape(weights.shape[:-1]), "E_g": E_g.reshape(weights.shape[:-1])}


def data_of(source: Source) -> Data:
    """For a solver that supports data alone."""
    if not isinstance(source, DataMatrix):
        raise ValueError(f"This needs Data, and does not take {source.name}.")
    return source._data


def _error(inputs: Floats, labels: Floats, vectors: Floats) -> Floats:
    """Of each column. One product serves them all."""
    size = max(1, _FIELDS_AT_ONCE // max(vectors.shape[1], 1))
    mistakes = np.zeros(vectors.shape[1], np.int64)
    with np.errstate(all="ignore"):  # a run that has failed
        for first in range(0, labels.size, size):
            rows = slice(first, first + size)
            mistakes += is_mistake(inputs[rows] @ vectors, labels[rows, None]).sum(0)
    return mistakes / labels.size
