"""Inputs as packed bits, for the CPU's `fused` loop: drawing many at once, their fields, and adding them."""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from pblab._core.validation import Floats, Integers
from pblab._engines.batch import MAX_LANES, Weights
from pblab._engines.cpu.loops import apart, array_at, inlined
from pblab._engines.cpu.vectors import (
    add_product,
    add_where,
    any_set,
    filled,
    gather,
    lanes,
    load,
    pointer_to,
    scatter,
    signed,
    store,
    store_pairs,
    total,
)
from pblab._sources.stream import BLOCK_BITS, Stream, example_at, words

Bits = Any  # a pointer to one input

AT_ONCE = 4  # the most inputs that one pass over some weights reads, so spare ones follow a page's last

_BLOCK_BYTES = BLOCK_BITS // 8
_BLOCKS = 1024  # 16 KiB, which stay in the nearest cache beside one student
_SURE_DIGITS = 8  # these decide three blocks in five


class Page(NamedTuple):
    """Room for the inputs of some examples. Each block of bits knows its example, and its place in that input."""

    bits: NDArray[np.uint8]
    example_of: Integers
    place_of: Integers
    chosen: Integers  # the example of each input
    labels: Floats
    fields: Floats  # rough ones, of AT_ONCE inputs
    examples: int
    blocks: int  # in one input
    undecided: Integers  # two words for each block
    stragglers: Integers  # the blocks that need further digits, and room for one vector of them


@register_jitable
def page_for(N: int) -> Page:
    blocks = (N + BLOCK_BITS - 1) // BLOCK_BITS
    examples = max(_BLOCKS // blocks // AT_ONCE, 1) * AT_ONCE
    size = (examples * blocks + MAX_LANES - 1) // MAX_LANES * MAX_LANES
    example_of = np.empty(size, np.int64)
    place_of = np.empty(size, np.int64)
    for block in range(size):
        example_of[block], place_of[block] = divmod(block, blocks)
    bits = np.zeros((size + AT_ONCE * blocks) * _BLOCK_BYTES, np.uint8)
    chosen = np.zeros(size // blocks + 1, np.int64)
    undecided = np.zeros(2 * size, np.int64)
    stragglers = np.zeros(size + MAX_LANES, np.int64)
    labels = np.empty(examples)
    fields = np.empty(AT_ONCE)
    return Page(bits, example_of, place_of, chosen, labels, fields, examples, blocks, undecided, stragglers)


@inlined
def choose(stream: Stream, run: int, first: int, count: int, page: Page) -> None:
    """The examples for the steps from `first` on."""
    for k in range(count):
        page.chosen[k] = example_at(stream, run, first + k) if stream.size else first + k


@inlined
def _digit(stream: Stream, run: int, examples: Any, places: Any, digit: int, state: Any) -> Any:
    """Decides the entries whose uniform number first differs from the threshold at this digit."""
    low, high, open_low, open_high = state
    w0, w1, w2, w3 = words(stream.inputs_key, (places & 0) + run, examples, places, digit)
    ones_low, ones_high = w0 | w1 << 32, w2 | w3 << 32
    if stream.threshold >> (stream.digits - 1 - digit) & 1:
        low, high = low | open_low & (ones_low ^ -1), high | open_high & (ones_high ^ -1)
        return low, high, open_low & ones_low, open_high & ones_high
    return low, high, open_low & (ones_low ^ -1), open_high & (ones_high ^ -1)


@apart
def draw(stream: Stream, run: int, count: int, page: Page) -> None:
    """The chosen inputs. Uniform numbers are compared with the threshold from the leading digit down."""
    width = lanes(page.place_of)
    blocks = count * page.blocks
    half = page.place_of.size
    for block in range(0, blocks, width):
        which = load(page.example_of, block)
        places = load(page.place_of, block)
        examples = gather(page.chosen, which) if stream.size else page.chosen[0] + which
        state = (places & 0, places & 0, places | -1, places | -1)
        for digit in range(min(stream.digits, _SURE_DIGITS)):
            state = _digit(stream, run, examples, places, digit, state)
        store_pairs(page.bits, block * _BLOCK_BYTES, state[0], state[1])
        if stream.digits > _SURE_DIGITS:
            store(page.undecided, block, state[2])
            store(page.undecided, half + block, state[3])
    if stream.digits > _SURE_DIGITS:
        _finish(stream, run, blocks, page)


@inlined
def _finish(stream: Stream, run: int, blocks: int, page: Page) -> None:
    """Gathers the blocks that still have an undecided entry, so that further digits are drawn for those alone."""
    width = lanes(page.place_of)
    half = page.place_of.size
    count = 0
    result = array_at(page.bits.ctypes.data, page.chosen, 2 * half)
    undecided = page.undecided
    for block in range(blocks):
        page.stragglers[np.uint64(count)] = block
        count += (undecided[block] | undecided[np.uint64(half + block)]) != 0
    for k in range(count, count + width):
        page.stragglers[k] = page.stragglers[max(count - 1, 0)]
    for first in range(0, count, width):
        at = load(page.stragglers, first)
        examples = gather(page.chosen, gather(page.example_of, at))
        places = gather(page.place_of, at)
        state = (
            gather(result, at + at),
            gather(result, at + at + 1),
            gather(undecided, at),
            gather(undecided, at + half),
        )
        for digit in range(_SURE_DIGITS, stream.digits):
            state = _digit(stream, run, examples, places, digit, state)
            if not any_set(state[2] | state[3]):
                break
        scatter(result, at + at, state[0])
        scatter(result, at + at + 1, state[1])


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
def masked_sums(weights: Weights, page: Page, index: int) -> tuple[Any, Any]:
    """For this input and the next. Loading the weights is the main cost, so two take little longer than one."""
    bits = input_on(page, index)
    next_bits = input_on(page, index + 1)
    sums = next_sums = filled(weights, 0)
    for k in range(weights.size // lanes(weights)):
        some = load(weights, k * lanes(weights))
        sums = add_where(bits, k, sums, some)
        next_sums = add_where(next_bits, k, next_sums, some)
    return total(sums), total(next_sums)


@register_jitable
def padding_of(N: int, like: Weights) -> Weights:
    padding = np.zeros(MAX_LANES, like.dtype)
    for i in range(N, like.size):
        padding[i - like.size] = 1
    return padding


@inlined
def offset_padding(weights: Weights, bits: Bits, step: float, padding: Weights) -> None:
    """So that the weights past N are 0 again once step·ξ has been added. `padding` marks them among the last."""
    width = lanes(weights)
    first = weights.size - MAX_LANES
    for i in range(0, MAX_LANES, width):
        offset = signed(bits, (first + i) // width, filled(weights, -step)) * load(padding, i)
        store(weights, first + i, load(weights, first + i) + offset)


@inlined
def add_input(weights: Weights, page: Page, index: int, step: float) -> tuple[float, float, float]:
    """Adds step·ξ. Returns the sums of the squares and of the weights, and the next input's `masked_sum`."""
    bits = input_on(page, index)
    next_bits = input_on(page, index + 1)
    size = filled(weights, step)
    squares = plain = masked = filled(weights, 0)
    for k in range(weights.size // lanes(weights)):
        new = load(weights, k * lanes(weights)) + signed(bits, k, size)
        store(weights, k * lanes(weights), new)
        squares = add_product(squares, new, new)
        plain = plain + new
        masked = add_where(next_bits, k, masked, new)
    return np.float64(total(squares)), np.float64(total(plain)), total(masked)
