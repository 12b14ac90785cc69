"""What the solvers of the teacher model take for granted about S, and when it keeps to a lattice."""

import numpy as np

from pblab._core.validation import Floats

FAST_S = 20  # the least a²N, times a remedy's share along A, at which S is fast beside Q and R
PHASE_ONE = 0.01  # the share of Q that a start may have along A, for a solver that leaves out how it is shed


def common_size(TF: Floats) -> float:
    """Of all updates, or 0 if they have none."""
    sizes = np.abs(TF)
    return float(sizes.max()) if np.allclose(sizes[sizes > 0], sizes.max(), rtol=1e-12, atol=0) else 0.0
