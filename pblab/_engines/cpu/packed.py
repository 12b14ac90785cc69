"""Inputs as packed bits, for the CPU's `fused` loop: drawing many at once, and summing weights under them."""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from pblab._core.validation import Integers
from pblab._engines.batch import Weights
from pblab._engines.cpu.loops import inlined
from pblab._engines.cpu.vectors import add_where, any_set, filled, lanes, load, pointer_to, store_pairs, total
from pblab._sources.stream import BLOCK_BITS, Stream, words

Bits = Any  # a pointer to one input

_BLOCK_BYTES = BLOCK_BITS // 8
_BLOCKS = 256  # 4 KiB, which stay in the nearest cache
_SURE_DIGITS = 7  # fewer almost never decide a whole vector of entries


class Page(NamedTuple):
    """Room for the inputs of some examples. Each block of bits knows its example, and its place in that input."""

    bits: NDArray[np.uint8]
    example_of: Integers
    place_of: Integers
    examples: int
    blocks: int  # in one input


@register_jitable
def page_for(N: int) -> Page:
    blocks = (N + BLOCK_BITS - 1) // BLOCK_BITS
    size = (blocks + _BLOCKS - 1) // _BLOCKS * _BLOCKS
    example_of, place_of = np.empty(size, np.int64), np.empty(size, np.int64)
    for block in range(size):
        example_of[block], place_of[block] = divmod(block, blocks)
    # Inputs are read in pairs, so a spare one follows the last.
    return Page(np.zeros((size + blocks) * _BLOCK_BYTES, np.uint8), example_of, place_of, size // blocks, blocks)


@inlined
def draw(stream: Stream, run: int, first: int, count: int, page: Page) -> None:
    """Compares uniform numbers with the threshold from the leading digit down, until every entry is decided."""
    for block in range(0, count * page.blocks, lanes(page.place_of)):
        examples, places = first + load(page.example_of, block), load(page.place_of, block)
        low = high = zero = places & 0
        open_low = open_high = zero | -1
        for digit in range(stream.digits):
            if digit > _SURE_DIGITS and not any_set(open_low | open_high):
                break
            w0, w1, w2, w3 = words(stream.inputs_key, zero + run, examples, places, digit)
            ones_low, ones_high = w0 | w1 * 2**32, w2 | w3 * 2**32
            if stream.threshold >> (stream.digits - 1 - digit) & 1:
                low, high = low | open_low & (ones_low ^ -1), high | open_high & (ones_high ^ -1)
                open_low, open_high = open_low & ones_low, open_high & ones_high
            else:
                open_low, open_high = open_low & (ones_low ^ -1), open_high & (ones_high ^ -1)
        store_pairs(page.bits, block * _BLOCK_BYTES, low, high)


@inlined
def input_on(page: Page, index: int) -> Bits:
    return pointer_to(page.bits, index * page.blocks * _BLOCK_BYTES)


@inlined
def masked_sum(weights: Weights, bits: Bits) -> Any:
    """Of the weights whose entries are +1. A field is twice this, less the sum of all."""
    sums = filled(weights, 0)
    for k in range(weights.size // lanes(weights)):
        sums = add_where(bits, k, sums, load(weights, k * lanes(weights)))
    return total(sums)


@inlined
def masked_lanes(weights: NDArray[Any], page: Page, index: int, first: int, last: int) -> tuple[Any, Any]:
    """`masked_sum` before its total, for this input and the next, over the vectors from `first` up to `last`.

    Loading the weights is the main cost, so two inputs take little longer than one.
    """
    bits, next_bits = input_on(page, index), input_on(page, index + 1)
    sums = next_sums = filled(weights, 0)
    for k in range(first, last):
        some = load(weights, k * lanes(weights))
        sums, next_sums = add_where(bits, k, sums, some), add_where(next_bits, k, next_sums, some)
    return sums, next_sums
