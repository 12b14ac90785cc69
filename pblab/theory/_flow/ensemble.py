"""The teachers, centres and first students of the flow, as overlaps within groups of inputs of nearly one variance.

The fixed vectors are the M teachers, and then an orthonormal basis of the bias and the centres. In each group a student
is a sum of their pieces there, plus a rest. A drawn vector has the same share of its overlaps in a group as that has of
the inputs, so it costs nothing that grows with N.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.stats import qmc

from pblab._core.frame import start_coordinates, start_matrices
from pblab._core.gaussian import Gaussian, variances_of
from pblab._core.problem import bias_length, sigma
from pblab._core.validation import Floats, Integers
from pblab._rule.setup import LearningSetup
from pblab._sources.teacher_model import problem_of
from pblab.theory._common.no_theory import NoTheory

_RATIO = 1.25  # of the variances at a group's two ends,
_FLOOR = 0.85  # less this share of the least: the last modes to be learned need finer groups
_DEPENDENT = 1e-10
_LONG = 1e-3  # the variance that a random teacher's overlap with a centre must have to count
_REACH = 3.6  # of the random teachers, in standard deviations. One in 3,000 lies beyond
_SPACING = 1.5  # of those teachers, where the labels' balance hardly changes between them
MOST_ROWS = 64


class Member(NamedTuple):
    """One of the ensemble. Every array but the last three begins with the groups.

    Attributes:
        shares: Of the inputs.
        variances: Of an input there, and `traces` the sum of those over N.
        overlaps: Of the fixed vectors.
        multiples, rest: Of the fixed vectors in each unit, and the overlaps of what is left of the units.
        centres: Their coordinates in the basis.
        scatter: The covariance over runs of the units' overlaps with the basis.
        weight: In the ensemble.
    """

    shares: Floats
    variances: Floats
    traces: Floats
    overlaps: Floats
    multiples: Floats
    rest: Floats
    centres: Floats
    scatter: Floats
    weight: float

    @property
    def share_of_modes(self) -> float:
        """The inputs' effective rank (Σd)²/Σd², over N."""
        return float(self.traces.sum() ** 2 / (self.traces @ (self.traces / self.shares)))


class _Explicit(NamedTuple):
    """The vectors that are given, and A/|A|, as coordinates in an orthonormal frame of their own."""

    frame: Floats | None  # as [coordinates, N]. None stands for A/|A| alone
    bias: Floats  # with a row for it, or without bias none
    teachers: Floats
    students: Floats
    centres: Floats


def structure_of(setup: LearningSetup) -> Gaussian:
    inputs = problem_of(setup.source).inputs
    return inputs if isinstance(inputs, Gaussian) else Gaussian()


def members_of(setup: LearningSetup, variant: int, refinement: int) -> list[Member]:
    """The likeliest comes first. The `variant` 1 has other groups and other random teachers than 0."""
    given = [rows for rows in (setup.source.given_teachers, setup.student) if rows is not None]
    rows = max(map(len, given), default=1)
    if rows > MOST_ROWS:
        raise NoTheory(f"it takes given vectors for up to {MOST_ROWS} runs, and here are {rows}")
    structure = structure_of(setup)
    variances = None if structure.spectrum is None else variances_of(structure)
    groups = None
    if variances is not None:
        heights = np.log(variances - _FLOOR * variances.min())
        places = np.floor(heights / math.log(_RATIO) * min(1 + refinement, 2) + variant / 2).astype(np.int64)
        places -= places.min()
        groups = (np.cumsum(np.bincount(places) > 0) - 1)[places]
    members = [each for row in range(rows) for each in _members(setup, row, variances, groups, variant, refinement)]
    return sorted((each._replace(weight=each.weight / rows) for each in members), key=lambda each: -each.weight)


def _members(
    setup: LearningSetup, row: int, variances: Floats | None, groups: Integers | None, variant: int, refinement: int
) -> list[Member]:
    problem = problem_of(setup.source)
    N, K, M = setup.N, setup.K, setup.M
    explicit = _explicit(setup, row)
    shares, in_groups, traces, of_frame = _grouped(explicit, variances, groups, N)
    coordinates = structure_of(setup).centres
    coordinates = (
        np.zeros((max(len(explicit.centres), 1), 0)) if coordinates is None or explicit.centres.size else coordinates
    )

    # The whole space: the explicit frame, that of the centres' coordinates, and the drawn teachers' own directions.
    known, own = of_frame.shape[1], coordinates.shape[1]
    size = known + own + M
    metric = shares[:, None, None] * np.eye(size)
    metric[:, :known, :known] = of_frame

    def placed(vectors: Floats) -> Floats:
        return np.pad(vectors, ((0, 0), (0, size - vectors.shape[1])))

    along_bias = placed(explicit.bias)
    of_clusters = placed(explicit.centres if explicit.centres.size else np.pad(coordinates, ((0, 0), (known, 0))))
    basis = np.vstack([along_bias, _frame_of(of_clusters - of_clusters @ along_bias.T @ along_bias)])
    centres = (of_clusters + bias_length(problem) * along_bias.sum(0)) @ basis.T

    members = []
    for teachers, weight in _teachers(setup, placed(explicit.teachers), basis, centres, known, variant, refinement):
        fixed = np.vstack([teachers, basis])
        overlaps = fixed @ metric @ fixed.T
        scatter = np.zeros((len(basis) * K,) * 2)
        if explicit.students.size:
            students = placed(explicit.students)
            with_fixed = students @ metric @ fixed.T
            multiples = with_fixed @ np.linalg.pinv(overlaps, _DEPENDENT, hermitian=True)
            rest = students @ metric @ students.T - multiples @ with_fixed.mT
        else:
            lambda2 = bias_length(problem) * teachers @ along_bias.sum(0)
            matrices = start_matrices(setup.start, setup.rule.units, problem.teachers)
            (whole,), (root,) = start_coordinates(matrices, teachers @ teachers.T, lambda2[None], bias_length(problem))
            multiples = np.zeros((shares.size, K, len(fixed)))
            multiples[..., : M + len(along_bias)] = whole[:, : M + len(along_bias)]
            rest = shares[:, None, None] * (root @ root.T)
            scatter = np.kron(np.diag(np.arange(len(basis)) >= len(along_bias)), root @ root.T / N)
        square = sigma(problem) ** 2
        members.append(
            Member(shares, square * in_groups, square * traces, overlaps, multiples, rest, centres, scatter, weight)
        )
    return members


def _explicit(setup: LearningSetup, row: int) -> _Explicit:
    N = setup.N
    bias = problem_of(setup.source).bias
    centres = structure_of(setup).centres
    given = [None if rows is None else rows[row % len(rows)] for rows in (setup.source.given_teachers, setup.student)]
    given.append(centres if centres is not None and centres.shape[1] == N else None)
    if all(vectors is None for vectors in given):
        return _Explicit(None, np.ones((1 if bias else 0, 1)), *np.zeros((3, 0, 1)))
    along = np.full((1 if bias else 0, N), math.copysign(N**-0.5, bias))
    parts = [along, *(np.zeros((0, N)) if vectors is None else vectors.reshape(-1, N) for vectors in given)]
    frame = np.linalg.qr(np.vstack(parts).T).Q.T
    return _Explicit(frame, *(part @ frame.T for part in parts))


def _grouped(explicit: _Explicit, variances: Floats | None, groups: Integers | None, N: int) -> tuple[Floats, ...]:
    """Each group's share, variance and trace, and the overlaps of the explicit frame in it."""
    size = explicit.bias.shape[1]
    if variances is None or groups is None:
        return np.ones(1), np.ones(1), np.ones(1), np.eye(size)[None]
    shares = np.bincount(groups) / N
    traces = np.bincount(groups, variances) / N
    if explicit.frame is None:
        return shares, traces / shares, traces, shares[:, None, None]
    pieces = np.split(explicit.frame[:, np.argsort(groups, kind="stable")], np.bincount(groups).cumsum()[:-1], axis=1)
    # A group's variance is that of the inputs on which the given vectors lie.
    emphasis = 1 / N + ((np.vstack([explicit.teachers, explicit.students]) @ explicit.frame) ** 2).sum(0)
    in_groups = np.bincount(groups, emphasis * variances) / np.bincount(groups, emphasis)
    return shares, in_groups, traces, np.stack([piece @ piece.T for piece in pieces])


def _frame_of(vectors: Floats) -> Floats:
    _, sizes, axes = np.linalg.svd(vectors, full_matrices=False)
    return np.asarray(axes[sizes > _DEPENDENT * max(sizes.max(), 1)])


def _teachers(
    setup: LearningSetup, given: Floats, basis: Floats, centres: Floats, known: int, variant: int, refinement: int
) -> list[tuple[Floats, float]]:
    """With their weights. A drawn one's overlap with a long centre differs from run to run at any N."""
    if given.size:
        return [(given, 1.0)]
    problem = problem_of(setup.source)
    N, M = setup.N, setup.M
    spreads = np.abs(centres).max(0, initial=0) / N**0.5
    is_random = (spreads**2 > _LONG) & ((basis[:, :known] ** 2).sum(1) > 0.5)
    cosines = np.zeros((M, len(basis)))
    if problem.bias and problem.lambda2 is not None:
        is_random[0] = False
        cosines[:, 0] = np.array(problem.lambda2) / bias_length(problem)
    nodes, weights = _normal_nodes(M * is_random.sum(), spreads.max(initial=0) / sigma(problem), variant, refinement)
    found = []
    for node, weight in zip(nodes, weights.tolist(), strict=True):
        cosines[:, is_random] = node.reshape(M, -1) / N**0.5
        sizes, axes = np.linalg.eigh(np.eye(M) - cosines @ cosines.T)
        teachers = cosines @ basis
        teachers[:, -M:] = axes * np.sqrt(np.maximum(sizes, 0)) @ axes.T
        found.append((teachers, weight))
    return found


def _normal_nodes(count: int, steepness: float, variant: int, refinement: int) -> tuple[Floats, Floats]:
    """For so many standard normal numbers. The labels' balance changes over 1/steepness of one."""
    if count == 0:
        return np.zeros((1, 0)), np.ones(1)
    if count == 1:
        spacing = _SPACING / (1 + steepness) / 2**refinement
        half = np.arange(variant / 2, _REACH / spacing) * spacing
        nodes = np.unique(np.append(-half, half))
        weights = np.exp(-(nodes**2) / 2)
        return nodes[:, None], weights / weights.sum()
    pairs = 2 ** (refinement + math.ceil(math.log2(2 * count * (1 + 4 * steepness**2))))
    if 2 * pairs > MOST_ROWS * 2**refinement:
        raise NoTheory("its random teachers vary in too many ways to average over. Give lambda2, or the teachers")
    half = special.ndtri(qmc.Sobol(count, seed=variant).random(pairs))
    half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / pairs)).T
    nodes = np.vstack([half, -half])
    return nodes[np.argsort((nodes**2).sum(1))], np.full(len(nodes), 1 / len(nodes))
