import numba
import numpy as np
import pytest
import randomgen
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import pblab
from pblab._engines.batch import MAX_LANES
from pblab._engines.cpu.normal import TAIL_BITS, normals, quantile_table
from pblab._engines.cpu.vectors import lanes, load, store
from pblab._sources.stream import Stream, philox

WORDS = st.integers(0, 2**32 - 1)


def independent_philox(counter, key):
    """randomgen's, which counts up before it draws."""
    number = (sum(word << 32 * k for k, word in enumerate(counter)) - 1) % 2**128
    generator = randomgen.Philox(counter=number, key=key[0] | key[1] << 32, number=4, width=32)
    return [int(word) for word in generator.random_raw(4)]


@given(st.lists(WORDS, min_size=6, max_size=6))
def test_the_generator_is_philox_on_integers_arrays_and_tensors(words):
    expected = independent_philox(words[:4], words[4:])
    for kind in (int, lambda word: np.array([word]), lambda word: torch.tensor([word])):
        assert [word if kind is int else word.item() for word in philox(*map(kind, words[:4]), *words[4:])] == expected


def test_an_input_is_what_the_documented_layout_says():
    seed, run, example, N, bias = 2**64 - 3, 2**32 - 1, 2**47 + 5, 150, -0.3
    key = independent_philox([0, 0, 0, 0], [seed % 2**32, seed >> 32])[:2]
    uniform = np.zeros(N)
    for digit in range(33):
        for block in range(2):
            words = independent_philox([block, run, example % 2**32, (example >> 32) + (digit << 16)], key)
            for i in range(128 * block, min(128 * block + 128, N)):
                uniform[i] += (words[i // 32 % 4] >> i % 32 & 1) / 2 ** (digit + 1)
    inputs, _ = pblab.examples(pblab.Problem(N=N, bias=bias), 1, seed=seed, run=run, first=example)
    np.testing.assert_array_equal(inputs[0], np.where(uniform < (1 + bias) / 2, 1, -1))


@given(st.floats(-1, 1, exclude_min=True, exclude_max=True))
def test_any_bias_is_met(bias):
    stream = Stream.of(0, bias=bias)
    assert abs(2 * stream.threshold / 2**stream.digits - 1 - bias) <= 2**-32


def largest_deviation(first, second, bias):
    """In standard errors: of the mean, of each position's, and of the correlations within and between two samples."""
    x, y = ((inputs - bias) / np.sqrt(1 - bias**2) for inputs in (first, second))
    pairs = np.triu(x.T @ x, 1) / np.sqrt(len(x))
    products = [x, x * y, x[1:] * x[:-1], x[2:] * x[:-2], *(x * np.roll(x, lag, 1) for lag in (1, 32, 64, 128))]
    by_position = [np.abs(product.sum(0)).max() / np.sqrt(len(product)) for product in products]
    return max(np.abs(pairs).max(), *by_position, *(abs(product.sum()) / np.sqrt(product.size) for product in products))


@pytest.mark.parametrize("bias", [0, 0.5, -0.3])
def test_bits_have_their_mean_and_are_independent(bias):
    problem = pblab.Problem(N=300, bias=bias)
    inputs = pblab.examples(problem, 4000)[0]
    for other in ({"run": 1}, {"seed": 1}, {"seed": 2**32}, {"first": 2**32}):
        others = pblab.examples(problem, 4000, **other)[0]
        assert largest_deviation(inputs, others, bias) < 5.5
    assert largest_deviation(inputs, others, bias + 0.01) > 5.5
    inputs[::5, 7] = inputs[::5, 200]
    assert largest_deviation(inputs, others, bias) > 5.5


def test_noise_flips_its_share_of_labels_and_leaves_the_inputs():
    (inputs, clean), (same, noisy) = (pblab.examples(pblab.Problem(N=9, noise=noise), 40_000) for noise in (0, 0.1))
    np.testing.assert_array_equal(inputs, same)
    flips = (clean != noisy) - 0.1
    assert np.abs([flips.mean(), *(flips @ inputs / len(flips))]).max() < 4.5 * 0.3 / 200


def test_examples_come_in_any_parts():
    problem = pblab.Problem(N=33, bias=0.2, noise=0.2)
    for whole, part in zip(pblab.examples(problem, 9), pblab.examples(problem, 4, first=5), strict=True):
        np.testing.assert_array_equal(whole[5:], part)


@numba.njit
def normals_of(table, bits):
    numbers = np.empty(bits.size)
    for k in range(0, bits.size, lanes(bits)):
        store(numbers, k, normals(table, load(bits, k)))
    return numbers


def test_normal_numbers_are_the_quantiles_of_their_bits():
    random, size = np.random.default_rng(0), 1000 * MAX_LANES
    bits = random.integers(2 ** (TAIL_BITS + 1), size=size) >> random.integers(TAIL_BITS + 1, size=size)
    bits[:4] = 0, 1, 2 ** (TAIL_BITS + 1) - 2, 2 ** (TAIL_BITS + 1) - 1
    expected = special.ndtri((bits | 1) / 2 ** (TAIL_BITS + 2)) * np.where(bits % 2, 1, -1)
    np.testing.assert_allclose(normals_of(quantile_table(), bits), expected, rtol=0, atol=1e-10)
