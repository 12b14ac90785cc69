"""Where several units start among several teachers. Every array here has the axes of both, even for one."""

import numpy as np

from pblab._core.problem import Start
from pblab._core.validation import Floats

_ROUNDING = 1e-9  # of Q
_DEPENDENT = 1e-12  # of an eigenvalue of the overlaps: a teacher that lies along the bias, or along the others


def start_matrices(start: Start, units: int | None, teachers: int | None) -> tuple[Floats, Floats, Floats]:
    """Q [K, K], R [K, M] and S [K]. A number stands for the diagonal."""
    K = units or 1
    M = teachers or 1
    unit_axis = (units,) if units else ()
    teacher_axis = (teachers,) if teachers else ()
    shapes = {"Q": unit_axis * 2, "R": unit_axis + teacher_axis, "S": unit_axis}
    found = []
    for (name, shape), diagonal in zip(shapes.items(), (np.eye(K), np.eye(K, M), np.ones(K)), strict=True):
        given = np.array(getattr(start, name))
        if given.ndim and given.shape != shape:
            allowed = f"a number, or have the shape {shape}" if shape else "a number"
            raise ValueError(
                f"The start's {name} has the shape {given.shape}, but with units = {units} and teachers = {teachers} "
                f"it must be {allowed}."
            )
        found.append(given.reshape(diagonal.shape) if given.ndim else given * diagonal)
    return found[0], found[1], found[2]


def start_coordinates(
    matrices: tuple[Floats, Floats, Floats], overlaps: Floats, lambda2: Floats, bias_length: float
) -> tuple[Floats, Floats]:
    """Each run's units as multiples [K, M + 1] of its teachers and of A/|A|, and a lower triangle for their rest.

    The teachers have the `overlaps` [runs, M, M] and `lambda2` [runs, M]. It refuses a start that no vectors have.
    """
    Q, R, S = matrices
    runs, M = lambda2.shape
    known = np.zeros((runs, M + 1, M + 1))
    known[:, :M, :M] = overlaps
    if bias_length:
        known[:, M, :M] = known[:, :M, M] = lambda2 / bias_length
        known[:, M, M] = 1
    wanted = np.c_[R, S / (bias_length or 1)]
    multiples = wanted @ np.linalg.pinv(known, _DEPENDENT, hermitian=True)
    sizes, axes = np.linalg.eigh(Q - multiples @ wanted.T)
    scale = np.trace(Q)
    is_met = np.abs(multiples @ known - wanted).max() <= _ROUNDING * scale**0.5
    if not is_met or sizes.min() < -_ROUNDING * scale:
        raise ValueError(
            f"No units start at these Q, R and S: with |A| = {bias_length:.6g} and these teachers, R and S would "
            "need longer vectors than Q allows. Raise Q's diagonal, or lower R and S."
        )
    root = axes * np.sqrt(np.maximum(sizes, 0))[:, None]
    triangle = np.linalg.qr(root.swapaxes(1, 2)).R.swapaxes(1, 2)
    return multiples, triangle * np.where(np.diagonal(triangle, 0, 1, 2) < 0, -1, 1)[:, None]
