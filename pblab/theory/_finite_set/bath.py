"""A stand-in for the matrix V of normal inputs. Only its spectrum matters, so a fast transform takes its place."""

import numpy as np
from numpy.typing import NDArray
from scipy import fft

Singles = NDArray[np.float32]

_ANGLES = 20_000  # over which the spectrum's distribution is summed


class Bath:
    """Several independent ones, each of side² examples and 1/ratio as many weights. Arrays are [replicas, side²].

    Attributes:
        random_student: Of length 1 among all weights. Its part that no example sees is left out.
    """

    def __init__(self, ratio: float, side: int, replicas: int, generator: np.random.Generator) -> None:
        examples = side * side
        weights = examples / ratio
        spectrum = np.zeros(examples)
        rank = min(examples, round(weights))
        spectrum[:rank] = _marchenko_pastur(ratio, rank)
        singular_values = np.sqrt(spectrum * (examples * weights / spectrum.sum())).astype(np.float32)
        self._shape = (replicas, side, side)
        self._singular_values = generator.permuted(np.tile(singular_values, (replicas, 1)), axis=1)
        self._signs, start = generator.choice(np.array([-1, 1], np.float32), (2, replicas, examples))
        self.random_student: Singles = start * (self._singular_values > 0) * np.float32(weights**-0.5)

    def fields(self, student: Singles) -> Singles:
        """V times the student."""
        modes = (self._singular_values * student).reshape(self._shape)
        return np.asarray(
            self._signs * fft.idctn(modes, axes=(1, 2), norm="ortho", overwrite_x=True).reshape(student.shape)
        )

    def steps(self, kicks: Singles) -> Singles:
        """The inputs, summed with these factors."""
        signed = (self._signs * kicks).reshape(self._shape)
        modes = fft.dctn(signed, axes=(1, 2), norm="ortho", overwrite_x=True)
        return np.asarray(self._singular_values * modes.reshape(kicks.shape))


def _marchenko_pastur(ratio: float, count: int) -> NDArray[np.float64]:
    """Evenly spaced quantiles of the eigenvalues above 0, up to a common factor."""
    angles = (np.arange(_ANGLES) + 0.5) * np.pi / _ANGLES
    values = 1 + ratio - 2 * np.sqrt(ratio) * np.cos(angles)
    chances = np.sin(angles) ** 2 / values
    below = (np.cumsum(chances) - chances / 2) / chances.sum()
    return np.asarray(np.interp((np.arange(count) + 0.5) / count, below, values))
