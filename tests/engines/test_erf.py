import math

import numba
import numpy as np

from pblab._engines.cpu.erf import erf


def test_it_is_as_exact_as_float64():
    between_nodes = (np.arange(400) + 0.5) / 64
    x = np.concatenate(
        [between_nodes, -between_nodes, np.geomspace(1e-300, 30, 400), [0, -0.0, np.inf, -np.inf, np.nan]]
    )
    found = np.array([*map(numba.njit(lambda x: erf(x)), x)])
    np.testing.assert_allclose(found, [*map(math.erf, x)], rtol=3 * np.finfo(float).eps)
