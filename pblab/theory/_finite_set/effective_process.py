"""The process that one example of a finite set follows at infinite N, sampled. docs/equations.md describes it.

Arrays begin with the axes [2 copies, replicas]. Replicas are independent. The copies take the same visits, but the
second passes its kicks on to the other examples half as often, so that the error of the step can be removed.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import fft, special

from pblab._core.generalization import error_at_angle
from pblab._core.host import raise_if_stopped
from pblab._core.problem import sigma
from pblab._core.validation import Floats, Integers
from pblab._rule.setup import LearningSetup
from pblab._sources.teacher_model import problem_of
from pblab.theory._common.no_theory import NoTheory
from pblab.theory._finite_set.bath import Bath, Singles

FINE, COARSE = 0, 1
_WEIGHTS = 200_000  # over all replicas. The error is then a few tenths of a per cent
_EXAMPLES = (300_000, 1_000_000)  # the least and the most, likewise
_REPLICAS = (8, 64)  # the least and the most. Each has one offset of a step rule's lattice, so many are wanted,
_WEIGHTS_OF_REPLICA = 2000  # but with fewer weights its own size would show
_ROUNDS = 200  # the least in a unit of t, and in a pass over the examples, none of which comes twice in a round
_SPEED_OF_S = 60  # the least a² times the rounds in a unit of t, which stands for a²N. With less, S would lag
_FIRST_ROUNDS = 200  # phase II
_MEASURING = (32, 48, 1024)  # rounds that are dropped, rounds that are kept, and walkers of all replicas
_QUANTILES = 48  # that stand for the law of S
_PROBED = 16_384  # examples of all replicas, on which F's slope is taken
_WIDE = 0.2  # of J: a move in which many of them cross any jump of F, however small η is
_LIMITS_OF_Q = (1e-24, 1e24)  # float32 holds the weights' squares


class Response(NamedTuple):
    """How F answers a move of the fields."""

    slope: float  # the mean size of its slope, over a move as large as the last step's
    restoring: float  # the share of its slope that holds S back. It is 0 for a flat F
    sizes: Floats  # of the updates that are not 0


class EffectiveProcess:
    """Walkers sample the law of the fast S. In a round each visits one example, kicks it, and jumps.

    Attributes:
        round_time: The t of one round.
    """

    def __init__(self, setup: LearningSetup, lambda2: float) -> None:
        problem = problem_of(setup.source)
        self._setup = setup
        self._bias = problem.bias
        self._sigma = sigma(problem)
        self._lambda2 = lambda2
        self._generator = np.random.default_rng(0)
        ratio = setup.source.size / setup.N
        rounds = max(_ROUNDS, _ROUNDS / ratio, _SPEED_OF_S / self._bias**2 if self._bias else 0)
        examples = int(np.clip(_WEIGHTS * ratio, *_EXAMPLES))
        self._replicas = replicas = int(np.clip(examples / ratio / max(_WEIGHTS_OF_REPLICA, rounds), *_REPLICAS))
        side = fft.next_fast_len(math.isqrt(examples // replicas), real=True)
        self._count = side * side
        self._weights = self._count / ratio
        walkers = max(int(self._weights / rounds), 1)
        self.round_time = walkers / self._weights
        fields, self._labels = _labelled(self._count, lambda2 / self._sigma, problem.noise)
        self._teachers_fields, self._excess = self._split_along_bias(fields)
        self._bath = Bath(ratio, side, replicas, self._generator)

        start = setup.start
        across = max(start.Q - start.R**2, 0)
        self._across = np.stack(2 * [self._bath.random_student * np.float32(math.sqrt(across))])
        self._unseen = np.maximum(across - _squares(self._across), 0)
        self._R = np.full((2, replicas), float(start.R))
        self._J = np.empty_like(self._R)
        self._slow_fields = np.zeros_like(self._across)
        self._kicks = np.zeros_like(self._across)
        self._decayed = np.ones((2, 1, 1))  # since each copy last passed its kicks on
        self._move = 0.0
        self._S = np.full((2, replicas, walkers), float(start.S))
        self.pass_on(FINE)
        self.pass_on(COARSE)
        if self._bias:
            self._S = self._wandering(self._S, _FIRST_ROUNDS, 0.0)[-1]

    def _split_along_bias(self, fields: Singles) -> tuple[Singles, Singles]:
        """The teacher's fields across A, and each example's ξ·A/A² − 1.

        The second is of order N^−½, but its sum over the kicks moves the offset of S by order 1.
        """
        shape = (self._replicas, self._count)
        if not self._bias:
            return np.broadcast_to(fields, shape), np.zeros(shape, np.float32)
        length = self._bias * math.sqrt(self._weights)
        cosine = self._lambda2 / length
        along = cosine * fields + self._generator.standard_normal(shape, np.float32)
        return np.asarray(fields - cosine * along), np.asarray(self._sigma / length * along)

    def visit(self, times: Floats) -> None:
        """A round at each. An example feels its own kicks at once."""
        etas = self._setup.eta.at(times)
        places, labels, gains = self._visits(times.size, self._S.shape[-1])
        slow_fields = self._slow_fields.reshape(2, -1).take(places, axis=1)
        kicks = self._kicks.reshape(2, -1)
        shrinking = np.exp(-self._setup.weight_decay * self.round_time * etas)
        for k, visited in enumerate(places):
            raise_if_stopped()
            own = kicks.take(visited, axis=1)
            u = gains[k] * self._S + self._decayed * (slow_fields[:, k] + self._sigma**2 * own)
            step = etas[k] * self._TF(self._decayed * self._J[..., None], u, labels[k], times[k])
            self._decayed *= shrinking[k]
            kicks[:, visited] = own + step / self._decayed
            self._S += self._bias**2 * step

    def pass_on(self, copy: int) -> None:
        """Moves one copy's student by its kicks and its decay, and with it every example's field."""
        decayed = self._decayed[copy].item()
        kicks = self._kicks[copy]
        rate = self._sigma / self._weights
        expected = decayed * (self._slow_fields[copy, 0] + self._sigma**2 * kicks[0])
        self._across[copy] += rate * self._bath.steps(kicks)
        self._across[copy] *= decayed
        self._R[copy] += rate * np.vecdot(kicks, self._teachers_fields)
        self._R[copy] *= decayed
        # All walkers move alike, so that they keep to one lattice.
        offset = decayed * self._bias**2 * np.vecdot(kicks, self._excess) - (1 - decayed) * self._S[copy].mean(-1)
        self._S[copy] += offset[:, None]
        self._unseen[copy] *= decayed**2
        Q = _squares(self._across[copy]) + self._unseen[copy] + self._R[copy] ** 2
        least, most = _LIMITS_OF_Q
        if not ((Q == 0) | ((least < Q) & (most > Q))).all():
            raise NoTheory(f"Q leaves the range from {least:g} to {most:g}, or S diverges")
        self._J[copy] = np.sqrt(Q)
        along = self._R[copy, :, None].astype(np.float32) * self._teachers_fields
        self._slow_fields[copy] = self._sigma * (along + self._bath.fields(self._across[copy]))
        if copy == FINE:
            self._move = float(np.std(self._slow_fields[copy, 0] - expected))
        kicks[:] = 0
        self._decayed[copy] = 1

    def response(self, t: float) -> Response:
        probed = np.linspace(0, self._count - 1, _PROBED // self._replicas).astype(int)
        walkers = np.arange(probed.size) % self._S.shape[-1]
        u = self._slow_fields[FINE][:, probed] + self._S[FINE][:, walkers]
        J = self._J[FINE, :, None]
        T = self._labels[probed]

        def falls(width: float) -> Floats:
            return self._TF(J, u - width, T, t) - self._TF(J, u + width, T, t)

        narrow = self._move + 1e-6 * J.mean() + 1e-300
        wide_falls = falls(narrow + _WIDE * J.mean())
        sizes = np.abs(self._TF(J, u, T, t))
        slope = np.abs(falls(narrow)).mean() / (2 * narrow)
        restoring = wide_falls.sum() / (np.abs(wide_falls).sum() + 1e-300) if J.any() else 1.0  # Q = 0 has no width
        return Response(float(slope), float(restoring), sizes[sizes > 0])

    def measure(self, t: float) -> dict[str, Floats]:
        """Both copies must have passed their kicks on. Each value is [2, replicas, quantiles of S or 1]."""
        S = np.zeros((2, self._replicas, 1))
        if self._bias:
            dropped, kept, walkers = _MEASURING
            spread_out = self._S[..., np.arange(walkers // self._replicas) % self._S.shape[-1]]
            samples = np.moveaxis(self._wandering(spread_out, dropped + kept, t)[dropped:], 0, -1)
            S = np.sort(samples.reshape(2, self._replicas, -1)).reshape(2, self._replicas, _QUANTILES, -1).mean(-1)
        J = self._J[..., None]
        theta = np.arctan2(np.sqrt(_squares(self._across) + self._unseen), self._R)[..., None]
        theta = np.where(J > 0, theta, np.pi / 2)
        lambda1 = S / np.where(J > 0, J, np.inf)
        E_g = error_at_angle(self._bias, lambda1, self._lambda2, theta)
        return {"J": J, "theta": theta, "S": S, "lambda1": lambda1, "E_g": E_g, "E_t": self._training_errors(S)}

    def _training_errors(self, S: Floats) -> Floats:
        """A field of 0 answers +1."""
        positives = int((self._labels > 0).sum())
        fields = self._slow_fields + S.mean(-1, np.float32, keepdims=True) * self._excess
        of_positives = np.sort(fields[..., :positives])
        of_negatives = np.sort(fields[..., positives:])
        thresholds = -S.astype(np.float32)
        wrong = np.full(S.shape, self._count - positives)
        for place in np.ndindex(S.shape[:2]):
            wrong[place] += of_positives[place].searchsorted(thresholds[place])
            wrong[place] -= of_negatives[place].searchsorted(thresholds[place])
        return np.asarray(wrong / self._count)

    def _wandering(self, S: Floats, rounds: int, t: float) -> Floats:
        """S after each round, with all else held."""
        eta = self._setup.eta.at(np.array([t]))[0]
        places, labels, gains = self._visits(rounds, S.shape[-1])
        slow_fields = self._slow_fields.reshape(2, -1).take(places, axis=1)
        path = []
        for k in range(rounds):
            u = gains[k] * S + slow_fields[:, k]
            S = S + eta * self._bias**2 * self._TF(self._J[..., None], u, labels[k], t)
            path.append(S)
        if not np.abs(S).max() < math.sqrt(_LIMITS_OF_Q[1]):
            raise NoTheory("S diverges")
        return np.array(path)

    def _visits(self, rounds: int, walkers: int) -> tuple[Integers, Floats, Floats]:
        """The examples, their labels, and the factors of S in their fields, as [rounds, replicas, walkers]."""
        shape = (rounds, self._replicas, walkers)
        # Each walker draws from a stretch of its own, so that no two meet. The stretches turn at random.
        stretch = self._count // walkers
        turns = self._generator.integers(self._count, size=(rounds, self._replicas, 1))
        examples = (turns + stretch * np.arange(walkers) + self._generator.integers(stretch, size=shape)) % self._count
        places = examples + self._count * np.arange(self._replicas)[:, None]
        return places, self._labels[examples], 1 + self._excess.take(places)

    def _TF(self, J: Floats, u: Floats, T: Floats, t: float) -> Floats:
        rule = self._setup.rule
        given = {"J": J, "u": u, "T": T, "t": np.array(t)}
        return T * rule.on_arrays({name: np.broadcast_to(given[name], u.shape) for name in rule.inputs})


def _labelled(count: int, beta: float, noise: float) -> tuple[Singles, Floats]:
    """The teacher's fields as exact quantiles, and their labels with evenly spread flips. Those of +1 come first."""
    ranks = np.arange(count) + 0.5
    fields = special.ndtri(ranks / count)
    is_positive = (beta + fields >= 0) ^ (ranks * noise % 1 < noise)
    order = np.argsort(~is_positive, kind="stable")
    return fields[order].astype(np.float32), np.where(is_positive[order], 1.0, -1.0)


def _squares(vectors: Floats) -> Floats:
    return np.asarray(np.einsum("...i,...i->...", vectors, vectors, dtype=float))
