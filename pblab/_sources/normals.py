"""Vectors of normal numbers, for Gaussian inputs and a drifting teacher.

Pair j takes the words 2(j mod 2) and 2(j mod 2) + 1 of block j // 2, and gives the entries j and j + ⌈N/2⌉ by the
method of Box and Muller. The logarithm, sine and cosine are polynomials in float32. So NumPy and Numba get the same
bits on any processor, each number is right to 1e-6, and they reach 6.7 standard deviations.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pblab._core.validation import Integers
from pblab._sources.stream import Stream, flipped, words

f32 = np.float32
i32 = np.int32
_ROOT_OF_HALF = 0x3F3504F3  # as the bits of a float32


def normal_pair(radial: Any, angular: Any) -> tuple[Any, Any]:
    """From two words as uint32."""
    bits = f32((f32(radial) + f32(0.5)) * f32(2**-32)).view(np.int32)
    exponent = i32(i32(bits - _ROOT_OF_HALF) >> 23)
    mantissa = i32(bits - (exponent << 23)).view(np.float32)
    s = (mantissa - f32(1)) / (mantissa + f32(1))
    z = s * s
    half_log = s + s * z * (f32(1 / 3) + z * (f32(1 / 5) + z * f32(1 / 7))) + f32(exponent) * f32(math.log(2) / 2)
    radius = np.sqrt(f32(-4) * half_log)
    x = f32(i32(angular | 1)) * f32(math.pi * 2**-32)
    z = x * x
    late = f32(-1 / 5040) + z * (f32(1 / 362880) + z * f32(-1 / 39916800))
    sine = x + x * z * (f32(-1 / 6) + z * (f32(1 / 120) + z * late))
    late = f32(-1 / 720) + z * (f32(1 / 40320) + z * (f32(-1 / 3628800) + z * f32(1 / 479001600)))
    cosine = f32(1) + z * (f32(-1 / 2) + z * (f32(1 / 24) + z * late))
    return radius * cosine * (f32(1) - f32(2) * f32(i32(angular & 1))), radius * sine


def normals(key: tuple[int, int], runs: Integers, examples: Integers, N: int, digit: int = 0) -> NDArray[np.float32]:
    """A vector for each of the examples, which have the shape [runs, steps]."""
    pairs = (N + 1) // 2
    w0, w1, w2, w3 = words(key, runs[:, None, None], examples[..., None], np.arange((pairs + 1) // 2), digit)
    radial, angular = (
        np.stack(two, -1).astype(np.uint32).reshape(*examples.shape, -1)[..., :pairs] for two in ((w0, w2), (w1, w3))
    )
    return np.concatenate(normal_pair(radial, angular), -1)[..., :N]


def label_noise(stream: Stream, run: Any, example: Any) -> Any:
    """As `label_of` takes it."""
    if stream.deviation:
        radial, angular, _, _ = words(stream.label_key, run, example, 0, 0)
        return stream.deviation * np.float64(normal_pair(np.uint32(radial), np.uint32(angular))[0])
    if stream.flip_below:
        return 1.0 - 2.0 * flipped(stream, run, example)
    return 0.0 if stream.regression else 1.0
