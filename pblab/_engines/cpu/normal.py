"""Standard normal numbers from random bits, by the inverse distribution function.

The inverse is a table of quintics, 16 for each binary order of magnitude of the tail probability. It is within
1e-10 of scipy's, and several times quicker than a logarithm and a cosine.
"""

import functools
from typing import Any

import numpy as np
from scipy import special

from pblab._core.validation import Floats
from pblab._engines.batch import aligned
from pblab._engines.cpu.loops import inlined
from pblab._engines.cpu.vectors import ROW_LENGTH, gather_rows, reinterpreted

TAIL_BITS = 41  # and one for the sign: three numbers fit in a block of 128, and reach 7.2 standard deviations
_PIECE_BITS = 4
_DEGREE = 5
_FRACTION_BITS = 52 - _PIECE_BITS
_EXPONENT_OF_ONE = 1023  # as a float64 stores it


@functools.cache
def quantile_table() -> Floats:
    nodes = (np.polynomial.chebyshev.chebpts1(_DEGREE + 1) + 1) / 2
    order, piece = np.divmod(np.arange((TAIL_BITS + 1) << _PIECE_BITS), 1 << _PIECE_BITS)
    odd_number = 2.0**order * (1 + (piece + nodes[:, None]) / 2**_PIECE_BITS)
    quantiles = -special.ndtri(odd_number / 2 ** (TAIL_BITS + 2))
    table = np.asarray(aligned((order.size, ROW_LENGTH), np.float64), np.float64)
    table[:, : _DEGREE + 1] = np.polynomial.polynomial.polyfit(nodes, quantiles, _DEGREE).T
    return table


@inlined
def normals(table: Floats, bits: Any) -> Any:
    """From a vector with TAIL_BITS + 1 bits in each lane. The lowest is the sign; the rest are the tail probability."""
    odd_number = reinterpreted(bits | 1 | (_EXPONENT_OF_ONE + 52) << 52) - 2.0**52  # AVX2 cannot convert from int64
    pattern = reinterpreted(odd_number)  # its exponent and leading digits choose the piece, and the others are x
    c = gather_rows(table, ((pattern >> _FRACTION_BITS) - (_EXPONENT_OF_ONE << _PIECE_BITS)) * ROW_LENGTH)
    x = reinterpreted((pattern & (2**_FRACTION_BITS - 1)) << _PIECE_BITS | _EXPONENT_OF_ONE << 52) - 1.0
    size = c[0] + x * c[1] + x * x * (c[2] + x * c[3] + x * x * (c[4] + x * c[5]))
    return reinterpreted(reinterpreted(size) ^ bits << 63)
