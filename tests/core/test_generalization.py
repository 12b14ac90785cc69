import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT

from pblab._core import generalization as error
from pblab.theory import error_rates, generalization_error

FIELDS, COSINES, BIASES = st.floats(-6, 6), st.floats(-1, 1), st.floats(-0.95, 0.95)


def test_the_reference_to_a_relative_1e_9():
    table = np.loadtxt(ROOT / "tests/data/error_rates.csv", delimiter=",", skiprows=1).T
    np.testing.assert_allclose(
        [*error_rates(*table[:4]), generalization_error(*table[:4])], table[4:], rtol=1e-9, atol=0
    )


def test_the_quick_formula_and_the_integral_agree(monkeypatch):
    generator = np.random.default_rng(0)
    lambda2 = generator.normal(size=20_000) * 1.5
    lambda1 = lambda2 + generator.normal(size=20_000) * 10 ** generator.uniform(-8, 0.5, 20_000)
    arguments = (0.5, lambda1, lambda2, np.cos(np.pi * 10 ** generator.uniform(-6, 0, 20_000)))
    mixed = [*error_rates(*arguments), generalization_error(*arguments)]
    monkeypatch.setattr(error, "_OWEN_ABOVE", 2)
    np.testing.assert_allclose(mixed, [*error_rates(*arguments), generalization_error(*arguments)], rtol=2e-10)


@given(BIASES, FIELDS, FIELDS, COSINES)
def test_symmetries(bias, lambda1, lambda2, omega):
    up, down = error_rates(bias, lambda1, lambda2, omega)
    assert min(up, down) >= 0
    assert error_rates(bias, lambda2, lambda1, omega) == pytest.approx((down, up), rel=1e-9, abs=1e-300)
    assert error_rates(-bias, -lambda1, -lambda2, omega) == pytest.approx((down, up), rel=1e-9, abs=1e-300)
    assert up + down + generalization_error(bias, -lambda1, lambda2, -omega) == pytest.approx(1, abs=1e-9)


@given(COSINES)
def test_without_bias_it_is_the_angle(omega):
    assert generalization_error(0, 0, 0, omega) == pytest.approx(np.arccos(omega) / np.pi, rel=1e-9, abs=0)


def test_broadcasting_infinity_and_nan():
    errors = generalization_error(0.6, [[np.inf], [np.nan]], [0, 0.8], 0.3)
    np.testing.assert_allclose(errors, [[0.5, 0.15865525393145707], [np.nan, np.nan]])
    for arguments, word in (((1, 0, 0, 0), "bias"), ((0, 0, 0, 1.1), "omega")):
        with pytest.raises(ValueError, match=word):
            generalization_error(*arguments)
