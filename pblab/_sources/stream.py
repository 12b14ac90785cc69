"""The one source of randomness: every bit is a pure function of (seed, purpose, run, example, position).

The generator is Philox-4x32-10 (Salmon, Moraes, Dror and Shaw 2011). Each purpose has its own key, the first two
words for the counter (purpose, 0, 0, 0) under the seed. The counter of a draw is

    (block, run, example mod 2³², example // 2³² + 2¹⁶·digit)

Entry i of an input is bit i mod 32 of word i // 32 mod 4 in block i // 128. Its bits over the digits 0, 1, … spell
a uniform number, and the entry is +1 if that is below (1 + a)/2. A label is flipped if the first word of block 0
is below noise·2³². That word, under other keys, also decides an example's cluster, and with the next one a real
label's noise. Where a run has several random vectors of one purpose, the digit counts them.

On a finite set each step takes one of the first p examples. `normals.py` makes normal numbers of the words.

Words are 32 bits held in int64, and the functions use only operators. So the same code runs on Python integers,
NumPy arrays and tensors on any device, and Numba compiles it for scalars and vectors.
"""

import math
from enum import IntEnum
from typing import Any, NamedTuple, Self

import numpy as np

from pblab._core.data import ORDERS

WORD = 0xFFFFFFFF
DIGITS = 33  # of (1 + a)/2, which meets any bias to 2⁻³²
BLOCK_BITS = 128
MAX_SEED = 2**64 - 1
MAX_RUNS = 2**32
MAX_EXAMPLES = 2**48


class Purpose(IntEnum):
    INPUTS = 0
    NOISE = 1
    OVERLAP = 2
    TEACHER = 3
    START = 4
    FIELDS = 5
    ORDER = 6
    NORMAL_INPUTS = 7
    DRIFT = 8
    COUNTING = 9
    LABEL_NOISE = 10
    CLUSTER = 11
    CENTRES = 12
    COUNTING_CLUSTER = 13
    UNITS_FIELDS = 14


RANDOM, SHUFFLED, GIVEN = range(len(ORDERS))
_FEISTEL_ROUNDS = 6


def five_rounds(c0: Any, c1: Any, c2: Any, c3: Any, k0: Any, k1: Any) -> tuple[Any, ...]:
    # Only the low 32 bits count. They are cut out just before each product, which is then one vector instruction.
    for _ in range(5):
        first, second = (c0 & WORD) * 0xD2511F53, (c2 & WORD) * 0xCD9E8D57
        c0, c1, c2, c3 = (second >> 32) ^ (c1 ^ k0), second, (first >> 32) ^ (c3 ^ k1), first
        k0, k1 = k0 + 0x9E3779B9, k1 + 0xBB67AE85
    return c0, c1, c2, c3, k0, k1


def philox(c0: Any, c1: Any, c2: Any, c3: Any, k0: Any, k1: Any) -> tuple[Any, Any, Any, Any]:
    c0, c1, c2, c3, _, _ = five_rounds(*five_rounds(c0, c1, c2, c3, k0, k1))  # LLVM unrolls five rounds, not ten
    return c0 & WORD, c1 & WORD, c2 & WORD, c3 & WORD


def words(key: Any, run: Any, example: Any, block: Any, digit: Any) -> tuple[Any, Any, Any, Any]:
    return philox(block, run, example, (example >> 32) + (digit << 16), key[0], key[1])


def key_for(seed: int, purpose: Purpose) -> tuple[int, int]:
    return philox(int(purpose), 0, 0, 0, seed & WORD, seed >> 32)[:2]


class Stream(NamedTuple):
    """What defines the examples, as plain numbers that a kernel takes."""

    inputs_key: tuple[int, int]
    noise_key: tuple[int, int]
    fields_key: tuple[int, int]
    order_key: tuple[int, int]
    normal_key: tuple[int, int]
    drift_key: tuple[int, int]
    label_key: tuple[int, int]
    cluster_key: tuple[int, int]
    threshold: int  # (1 + a)/2 in binary, without its trailing zeros
    digits: int
    flip_below: int
    regression: bool
    deviation: float  # of a real label's noise
    size: int  # of the training set, or 0 for fresh examples
    side: int  # of the least square that holds it
    order: int

    @classmethod
    def of(
        cls,
        seed: int,
        *,
        bias: float = 0.0,
        noise: float = 0.0,
        size: int = 0,
        order: int = RANDOM,
        regression: bool = False,
    ) -> Self:
        threshold = min(max(round((1 + bias) * 2 ** (DIGITS - 1)), 1), 2**DIGITS - 1)
        zeros = (threshold & -threshold).bit_length() - 1
        return cls(
            inputs_key=key_for(seed, Purpose.INPUTS),
            noise_key=key_for(seed, Purpose.NOISE),
            fields_key=key_for(seed, Purpose.FIELDS),
            order_key=key_for(seed, Purpose.ORDER),
            normal_key=key_for(seed, Purpose.NORMAL_INPUTS),
            drift_key=key_for(seed, Purpose.DRIFT),
            label_key=key_for(seed, Purpose.LABEL_NOISE),
            cluster_key=key_for(seed, Purpose.CLUSTER),
            threshold=threshold >> zeros,
            digits=DIGITS - zeros,
            flip_below=0 if regression else round(noise * 2**32),
            regression=regression,
            deviation=noise if regression else 0.0,
            size=size,
            side=math.isqrt(max(size - 1, 0)) + 1,
            order=order,
        )

    def for_counting(self, seed: int, size: int) -> Self:
        """A set of inputs that no run learns from, with clean labels."""
        key = key_for(seed, Purpose.COUNTING)
        fresh = self._replace(inputs_key=key, normal_key=key, cluster_key=key_for(seed, Purpose.COUNTING_CLUSTER))
        return fresh._replace(flip_below=0, deviation=0.0, size=size)


def flipped(stream: Stream, run: Any, example: Any) -> Any:
    return words(stream.noise_key, run, example, 0, 0)[0] < stream.flip_below


def cluster_of(stream: Stream, run: Any, example: Any, limits: Any) -> Any:
    return np.searchsorted(limits, words(stream.cluster_key, run, example, 0, 0)[0], "right")


def permuted(side: int, keys: Any, place: Any) -> Any:
    """A Feistel network: a random permutation of the numbers below side², which needs no table.

    Its rounds use Wellons's integer hash lowbias32, since Philox there would cost as much as learning from the row.
    """
    k0, k1, k2, k3 = keys
    left, right = place // side, place % side
    for _ in range(_FEISTEL_ROUNDS):
        x = (right + k0) & WORD
        x = (x ^ x >> 16) * 0x7FEB352D & WORD
        moved = left + (((x ^ x >> 15) * 0x846CA68B & WORD) * side >> 32)
        left, right = right, moved - only_where(moved >= side, side)
        k0, k1, k2, k3 = k1, k2, k3, k0 + 0x9E3779B9
    return left * side + right


def only_where(condition: Any, value: Any) -> Any:
    """The value or 0, by operators alone."""
    return condition * value


def any_of(flags: Any) -> bool:
    """Numba has its own, for one flag."""
    return bool(flags.any())


def example_at(stream: Stream, run: Any, step: Any) -> Any:
    """Which example a run learns from at this step."""
    if not stream.size:
        return step + 0 * run
    if stream.order == GIVEN:
        return step % stream.size + 0 * run
    if stream.order == RANDOM:
        high, low, _, _ = words(stream.order_key, run, step, 0, 0)
        return high * stream.size + (low * stream.size >> 32) >> 32
    keys = words(stream.order_key, run, step // stream.size, 0, 0)
    place = permuted(stream.side, keys, step % stream.size)
    while any_of(place >= stream.size):  # following its cycle back into the set keeps it a permutation
        place = place + only_where(place >= stream.size, permuted(stream.side, keys, place) - place)
    return place
