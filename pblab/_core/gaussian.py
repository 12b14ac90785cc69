"""Normal inputs with a spectrum, or in clusters."""

import dataclasses
import hashlib
from collections.abc import Hashable
from typing import Any, Self

import numpy as np

from pblab._core.validation import Floats, real, real_array

MAX_CLUSTERS = 10_000
_SUM_ROUNDING = 1e-6


@dataclasses.dataclass(frozen=True)
class PowerLaw:
    """The spectrum k^−exponent."""

    exponent: float

    def __call__(self, k: Any) -> Any:
        return k ** -real("The spectrum's exponent", self.exponent)

    def __str__(self) -> str:
        return f"k^{-self.exponent:.12g}"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Gaussian:
    """Inputs A + a centre + σ√spectrum·z, with z standard normal. A and σ follow from the problem's bias.

    Attributes:
        spectrum: N positive numbers, or a function of a tensor k = 1 … N. It is scaled to the mean 1.
        centres: Of the clusters, as [C, d]. With d = N these are the vectors. With a smaller d they are coordinates
            in a random orthonormal frame that lies across the bias and the teachers.
        shares: The clusters' chances, by default equal.
    """

    spectrum: Any = None
    centres: Any = None
    shares: Any = None
    _words = None  # for a spectrum that has a name

    def __post_init__(self) -> None:
        if self.spectrum is not None and not callable(self.spectrum):
            object.__setattr__(self, "spectrum", _checked_spectrum(self.spectrum))
        if self.centres is None and self.shares is not None:
            raise ValueError("shares is given, but there are no centres. Give a centre for each share.")
        if self.centres is not None:
            object.__setattr__(self, "centres", _checked_centres(self.centres))
            object.__setattr__(self, "shares", _checked_shares(self.shares, len(self.centres)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Gaussian) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        words = {"spectrum": self.spectrum if callable(self.spectrum) else spectrum_label(self)}
        words["centres"] = clusters_label(self)
        return f"Gaussian({', '.join(f'{name}=<{text}>' for name, text in words.items() if text)})"

    def _key(self) -> Hashable:
        parts = (self.spectrum, self.centres, self.shares)
        return tuple((part.shape, part.tobytes()) if isinstance(part, np.ndarray) else part for part in parts)

    def _with_values(self, spectrum: Any) -> Self:
        """In place of its function."""
        evaluated = dataclasses.replace(self, spectrum=spectrum)
        if isinstance(self.spectrum, PowerLaw):
            object.__setattr__(evaluated, "_words", str(self.spectrum))
        return evaluated


def require_fit(inputs: Gaussian, N: int, teachers: int) -> None:
    if isinstance(inputs.spectrum, np.ndarray) and inputs.spectrum.size != N:
        raise ValueError(
            f"The spectrum has {inputs.spectrum.size:,} numbers, but N is {N:,}. Give N numbers, or a function of k."
        )
    room = N - 1 - teachers
    if inputs.centres is not None and room < inputs.centres.shape[1] != N:
        raise ValueError(
            f"Each centre has {inputs.centres.shape[1]:,} numbers, but must have N = {N:,}, or at most {room:,} "
            "coordinates across the bias and the teachers."
        )


def variances_of(inputs: Gaussian) -> Floats:
    """The spectrum's values, with the mean 1."""
    scaled = inputs.spectrum / inputs.spectrum.max()
    return np.asarray(scaled / scaled.mean())


def effective_rank(variances: Floats) -> float:
    return float(variances.sum() ** 2 / (variances**2).sum())


def spectrum_label(inputs: Gaussian) -> str | None:
    """A few words for tables, by which a folder also knows it."""
    if inputs.spectrum is None:
        return None
    variances = variances_of(inputs)
    return inputs._words or f"rank {effective_rank(variances):.3g} #{short_digest(variances)}"


def clusters_label(inputs: Gaussian) -> str | None:
    if inputs.centres is None:
        return None
    longest = np.sqrt((inputs.centres**2).sum(1).max())
    return f"{len(inputs.centres)} within {longest:.3g} #{short_digest(np.c_[inputs.centres, inputs.shares])}"


def short_digest(values: Floats) -> str:
    """Of their leading digits, since processors round the last ones differently."""
    fractions, exponents = np.frexp(values)
    return hashlib.sha256(fractions.astype(np.float32).tobytes() + exponents.tobytes()).hexdigest()[:8]


def _checked_spectrum(given: Any) -> Floats:
    values = real_array("The spectrum", given)
    if values.ndim != 1:
        raise ValueError(f"The spectrum has the shape {values.shape}, but must be N numbers, or a function of k.")
    if (values <= 0).any():
        place = int((values <= 0).argmax())
        raise ValueError(f"The spectrum is {values[place]:g} at k = {place + 1}, but each variance must be positive.")
    return values


def _checked_centres(given: Any) -> Floats:
    centres = real_array("centres", given)
    if centres.ndim != 2 or len(centres) > MAX_CLUSTERS:
        raise ValueError(
            f"centres has the shape {centres.shape}, but must have a row for each of up to {MAX_CLUSTERS:,} clusters, "
            "as [[1.2], [-1.2]] has."
        )
    return centres


def _checked_shares(given: Any, clusters: int) -> Floats:
    shares = real_array("shares", np.full(clusters, 1 / clusters) if given is None else given)
    if shares.shape != (clusters,):
        raise ValueError(f"shares has the shape {shares.shape}, but there are {clusters} centres. Give one for each.")
    if (shares < 0).any() or abs(shares.sum() - 1) > _SUM_ROUNDING:
        raise ValueError(f"shares is {given!r:.80}, but they are chances: none is negative, and their sum is 1.")
    return shares
