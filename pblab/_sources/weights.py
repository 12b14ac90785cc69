"""Each run's teacher and first student. Sums are NumPy's own, since BLAS may round by thread count and alignment."""

import hashlib
import math
from typing import Any

import numpy as np
from scipy import special

from pblab._core.problem import Problem, Start, bias_length, start_in_frame
from pblab._core.validation import Floats, Integers, real_array
from pblab._sources.stream import Purpose, key_for, words

_PARALLEL = 1e-9  # a teacher this near the bias direction has only rounding beside it
_FIRST = np.zeros(1, np.int64)  # as an array, so that products wrap as the other words do


def _uniform(high: Integers, low: Integers) -> Floats:
    return (((high << 20) | (low >> 12)) + 0.5) / 2.0**52


def cosines(N: int, seed: int, runs: Integers, index: int = 0) -> Floats:
    """The cosine between a uniformly random direction and (1, …, 1), which is a function of Student's t."""
    t: Floats = special.stdtrit(N - 1, _uniform(*words(key_for(seed, Purpose.OVERLAP), runs, _FIRST, 0, index)[:2]))
    return t / np.sqrt(t**2 + N - 1)


def teacher_overlaps(problem: Problem, seed: int, runs: Integers) -> Floats:
    """Each run's λ₂, at a cost that does not depend on N."""
    if problem.lambda2 is not None:
        return np.full(runs.shape, problem.lambda2)
    return problem.bias * math.sqrt(problem.N) * cosines(problem.N, seed, runs) + 0.0


def directions(purpose: Purpose, seed: int, runs: Integers, N: int, *others: Floats, index: int = 0) -> Floats:
    """For each run a uniformly random unit vector, perpendicular to the orthonormal `others`."""
    w0, w1, w2, w3 = words(key_for(seed, purpose), runs[:, None], _FIRST, np.arange((N + 1) // 2), index)
    uniform = np.stack([_uniform(w0, w1), _uniform(w2, w3)], axis=2).reshape(len(runs), -1)
    vectors: Floats = special.ndtri(uniform[:, :N])
    for other in others * 2:  # twice, to remove the rounding of the first pass
        vectors -= (vectors * other).sum(1, keepdims=True) * other
    vectors /= np.sqrt((vectors**2).sum(1, keepdims=True))
    return vectors


def teachers_and_students(
    problem: Problem, start: Start, seed: int, runs: Integers, given: Floats | None = None
) -> tuple[Floats, Floats]:
    """`given` teachers have length 1."""
    N = problem.N
    along = np.full(problem.N, math.copysign(problem.N**-0.5, problem.bias or 1))
    across = directions(Purpose.TEACHER, seed, runs, N, along)
    if given is None:
        overlaps = teacher_overlaps(problem, seed, runs)
        b = np.clip(overlaps / bias_length(problem), -1, 1) if problem.bias else cosines(N, seed, runs)
        b = b[:, None]
        c = np.sqrt((1 - b) * (1 + b))
        teachers = b * along + c * across
    else:
        teachers = given
        overlaps = problem.bias * given.sum(1)
        b = (given * along).sum(1, keepdims=True)
        c = np.sqrt(((given - b * along) ** 2).sum(1, keepdims=True))
        across = np.where(c > _PARALLEL, (given - b * along) / np.maximum(c, _PARALLEL), across)
    R, d, p = np.array([start_in_frame(problem, start, value) for value in overlaps.tolist()]).T[..., None]
    free = directions(Purpose.START, seed, runs, N, *((along, across) if problem.bias else (teachers,)))
    return teachers, R * teachers + d * (c * along - b * across) + p * free


def given_vectors(name: str, given: Any, N: int, count: int | None = None) -> Floats:
    """A user's vector or `count` of them, for all runs or for each, with an axis of runs."""
    rows = real_array(name, given).copy()
    shape = (count, N) if count else (N,)
    if count == 1 and rows.shape == (N,):
        rows = rows[None]
    if shape not in (rows.shape, rows.shape[1:]):
        sizes = ", ".join(map(str, shape))
        raise ValueError(f"{name} has the shape {rows.shape}, but must be {shape} or (runs, {sizes}).")
    return rows.reshape(-1, *shape)


def unit_teachers(given: Any, problem: Problem) -> Floats:
    rows = given_vectors("teacher", given, problem.N, problem.teachers)
    if problem.lambda2 is not None:
        raise ValueError("Both teacher and lambda2 are given, but a teacher has its own B·A. Leave lambda2 out.")
    largest = np.abs(rows).max(-1, keepdims=True)
    if not largest.all():
        raise ValueError("teacher has length 0, and so no direction. Give a vector with some entry that is not 0.")
    return np.asarray(rows / largest / np.sqrt(((rows / largest) ** 2).sum(-1, keepdims=True)))


def digest_of(rows: Floats | None) -> str | None:
    return None if rows is None else hashlib.sha256(rows.tobytes()).hexdigest()[:16]
