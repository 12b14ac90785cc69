"""Standard normal numbers from random bits, by the inverse distribution function.

The inverse is a table of quintics, 16 for each binary order of magnitude of the tail probability. It is within
1e-10 of scipy's, and several times quicker than a logarithm and a cosine.
"""

import functools

import numpy as np
from scipy import special

from pblab._core.validation import Floats
from pblab._engines.cpu.loops import inlined

TAIL_BITS = 41  # and one for the sign: three numbers fit in a block of 128, and reach 7.2 standard deviations
_PIECE_BITS, _DEGREE = 4, 5
_FRACTION_BITS = 52 - _PIECE_BITS


@functools.cache
def quantile_table() -> Floats:
    nodes = (np.polynomial.chebyshev.chebpts1(_DEGREE + 1) + 1) / 2
    order, piece = np.divmod(np.arange((TAIL_BITS + 1) << _PIECE_BITS), 1 << _PIECE_BITS)
    odd_number = 2.0**order * (1 + (piece + nodes[:, None]) / 2**_PIECE_BITS)
    quantiles = -special.ndtri(odd_number / 2 ** (TAIL_BITS + 2))
    return np.ascontiguousarray(np.polynomial.polynomial.polyfit(nodes, quantiles, _DEGREE).T)


@inlined
def normal(table: Floats, bits: int) -> float:
    """From TAIL_BITS + 1 bits. The lowest is the sign; the rest are the tail probability."""
    pattern = np.float64(bits | 1).view(np.int64)  # its exponent and leading digits choose the piece
    row = table[np.uint64((pattern >> _FRACTION_BITS) - (1023 << _PIECE_BITS))]
    x = (pattern & (2**_FRACTION_BITS - 1)) * 2.0**-_FRACTION_BITS
    size: float = row[0] + x * row[1] + x * x * (row[2] + x * row[3] + x * x * (row[4] + x * row[5]))
    return size * (1 - 2 * (bits & 1))
