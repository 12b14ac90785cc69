"""The one source of randomness: every bit is a pure function of (seed, purpose, run, example, position).

The generator is Philox-4x32-10 (Salmon, Moraes, Dror and Shaw 2011). Each purpose has its own key, the first two
words for the counter (purpose, 0, 0, 0) under the seed. The counter of a draw is

    (block, run, example mod 2³², example // 2³² + 2¹⁶·digit)

Entry i of an input is bit i mod 32 of word i // 32 mod 4 in block i // 128. Its bits over the digits 0, 1, … spell
a uniform number, and the entry is +1 if that is below (1 + a)/2. A label is flipped if the first word of block 0
is below noise·2³².

Words are 32 bits held in int64, and the functions use only operators. So the same code runs on Python integers,
NumPy arrays and tensors on any device, and Numba compiles it for scalars and vectors.
"""

from enum import IntEnum
from typing import Any, NamedTuple, Self

from pblab._core.problem import Problem

WORD = 0xFFFFFFFF
DIGITS = 33  # of (1 + a)/2, which meets any bias to 2⁻³²
BLOCK_BITS = 128
MAX_SEED, MAX_RUNS, MAX_EXAMPLES = 2**64 - 1, 2**32, 2**48


class Purpose(IntEnum):
    INPUTS = 0
    NOISE = 1
    OVERLAP = 2
    TEACHER = 3
    START = 4
    FIELDS = 5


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
    """What defines the examples, as plain integers that a kernel takes."""

    inputs_key: tuple[int, int]
    noise_key: tuple[int, int]
    fields_key: tuple[int, int]
    threshold: int  # (1 + a)/2 in binary, without its trailing zeros
    digits: int
    flip_below: int

    @classmethod
    def of(cls, problem: Problem, seed: int) -> Self:
        threshold = min(max(round((1 + problem.bias) * 2 ** (DIGITS - 1)), 1), 2**DIGITS - 1)
        zeros = (threshold & -threshold).bit_length() - 1
        inputs, noise, fields = (key_for(seed, purpose) for purpose in (Purpose.INPUTS, Purpose.NOISE, Purpose.FIELDS))
        return cls(inputs, noise, fields, threshold >> zeros, DIGITS - zeros, round(problem.noise * 2**32))


def flipped(stream: Stream, run: Any, example: Any) -> Any:
    return words(stream.noise_key, run, example, 0, 0)[0] < stream.flip_below
