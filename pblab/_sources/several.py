"""Each run's vectors where there are several: teachers, hidden units and the centres of clusters.

Every array here has the axes of runs and of vectors, even for one. Sums are NumPy's own, as in `weights.py`.
"""

import math

import numpy as np

from pblab._core.frame import start_coordinates, start_matrices
from pblab._core.problem import Problem, Start, bias_length
from pblab._core.validation import Floats, Integers
from pblab._sources.stream import Purpose
from pblab._sources.weights import cosines, directions, teacher_overlaps, teachers_and_students

_DEPENDENT = 1e-9  # a vector of length 1 with less than this beside the others lies among them


def overlaps_with_bias(problem: Problem, seed: int, runs: Integers) -> Floats:
    """The λ₂ of drawn teachers, at a cost that does not depend on N."""
    if (problem.teachers or 1) == 1:
        return teacher_overlaps(problem, seed, runs)[:, None]
    if problem.lambda2 is not None:
        return np.full((runs.size, problem.teachers or 1), problem.lambda2)
    return problem.bias * math.sqrt(problem.N) * _random_cosines(problem, seed, runs) + 0.0


def drawn_teachers(problem: Problem, seed: int, runs: Integers) -> Floats:
    """B = bâ + (1 − bbᵀ)^½ X, for the cosines b with â = A/|A|, and orthonormal X across it."""
    if (problem.teachers or 1) == 1:
        return teachers_and_students(problem, Start(Q=0), seed, runs)[0][:, None]
    along = _bias_directions(problem, runs)
    b = overlaps_with_bias(problem, seed, runs) / bias_length(problem) if problem.bias else None
    b = (_random_cosines(problem, seed, runs) if b is None else b)[..., None]
    across = _frame(Purpose.TEACHER, seed, runs, b.shape[1], along)
    rest = np.sqrt(np.maximum(1 - (b * b).sum(1, keepdims=True), 0))
    return np.asarray(b * along + across - b * (b * across).sum(1, keepdims=True) / (1 + rest))


def first_units(
    problem: Problem, start: Start, units: int | None, teachers: Floats, seed: int, runs: Integers
) -> Floats:
    overlaps = np.einsum("rai,rbi->rab", teachers, teachers)
    matrices = start_matrices(start, units, problem.teachers)
    multiples, rest = start_coordinates(matrices, overlaps, problem.bias * teachers.sum(2), bias_length(problem))
    known = np.concatenate([teachers, _bias_directions(problem, runs) * bool(problem.bias)], 1)
    free = _frame(Purpose.START, seed, runs, units or 1, _orthonormal(known))
    return np.asarray(np.einsum("rka,rai->rki", multiples, known) + np.einsum("rka,rai->rki", rest, free))


def units_on_data(start: Start, units: int, seed: int, runs: Integers, N: int) -> Floats:
    """With more units than inputs only the diagonal of Q can be met, and the directions are independent."""
    Q, R, S = start_matrices(start, units, None)
    if units > N:
        if np.ndim(start.Q):
            raise ValueError(f"{units} units on {N} inputs cannot start at a given matrix Q. Give a number.")
        return math.sqrt(start.Q) * np.stack(
            [directions(Purpose.START, seed, runs, N, index=k) for k in range(units)], 1
        )
    _, (root,) = start_coordinates((Q, R, S), np.ones((1, 1, 1)), np.zeros((1, 1)), 0.0)
    frame = _frame(Purpose.START, seed, runs, units, np.zeros((runs.size, 0, N)))
    return np.asarray(np.einsum("ka,rai->rki", root, frame))


def placed_centres(problem: Problem, coordinates: Floats, teachers: Floats, seed: int, runs: Integers) -> Floats:
    """In a frame across the bias and the teachers."""
    known = _orthonormal(np.concatenate([_bias_directions(problem, runs), teachers], 1))
    return np.asarray(
        np.einsum("cd,rdi->rci", coordinates, _frame(Purpose.CENTRES, seed, runs, coordinates.shape[1], known))
    )


def _bias_directions(problem: Problem, runs: Integers) -> Floats:
    return np.full((runs.size, 1, problem.N), math.copysign(problem.N**-0.5, problem.bias or 1))


def _random_cosines(problem: Problem, seed: int, runs: Integers) -> Floats:
    """Between (1, …, 1) and random orthonormal teachers. They are the first entries of a random unit vector."""
    found = np.empty((runs.size, problem.teachers or 1))
    for m in range(found.shape[1]):
        found[:, m] = np.sqrt(1 - (found[:, :m] ** 2).sum(1)) * cosines(problem.N - m, seed, runs, index=m)
    return found


def _frame(purpose: Purpose, seed: int, runs: Integers, count: int, others: Floats) -> Floats:
    """Random orthonormal vectors, across the orthonormal `others`."""
    drawn = np.stack([directions(purpose, seed, runs, others.shape[2], index=k) for k in range(count)], 1)
    return _orthonormal(np.concatenate([others, drawn], 1), others.shape[1])[:, others.shape[1] :]


def _orthonormal(vectors: Floats, first: int = 0) -> Floats:
    """Gram and Schmidt's, from the `first` on. A vector that depends on the earlier ones becomes 0."""
    basis = vectors.copy()
    for k in range(first, basis.shape[1]):
        vector = basis[:, k]
        for _ in range(2):  # the second pass removes the rounding of the first
            vector -= np.einsum("ra,rai->ri", np.einsum("rai,ri->ra", basis[:, :k], vector), basis[:, :k])
        length = np.sqrt((vector**2).sum(1, keepdims=True))
        vector /= np.where(length > _DEPENDENT, length, np.inf)
    return basis
