"""A settled remedy in the flow. Its step is a factor in each group of inputs, less a part along the mean input."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from pblab._core.validation import Floats, Integers
from pblab._rule.validated import ValidatedRule
from pblab.theory._common.fast_S import FAST_S
from pblab.theory._common.no_theory import NoTheory
from pblab.theory._flow.ensemble import Member
from pblab.theory._settling.gains import settling_examples
from pblab.theory._settling.linearity import require_linear
from pblab.theory._settling.settled_remedy import SettledRemedy

_LARGEST_N = 10**6  # at which the maps are read
_UNEVEN = 0.05  # of the least variance: clusters that add more give each input a variance of its own
_NO_MEAN = 1e-3  # a squared length
_ROUNDING = 1e-5


class Maps(NamedTuple):
    """In each group. The measured vector's step is gain·ξ − vvᵀξ, where v is `along` times the mean input.

    Attributes:
        scales: From the student to its measured vector.
        settling: The examples for which the theory is rough.
    """

    gains: Floats
    along: Floats
    scales: Floats
    settling: float = 0.0


def without_remedy(member: Member) -> Maps:
    return Maps(np.ones_like(member.shares), np.zeros_like(member.shares), np.ones_like(member.shares))


def settled(rule: ValidatedRule, member: Member, cluster_shares: Floats, N: int) -> tuple[ValidatedRule, Maps]:
    """The rule that is left, and the maps, from two rows with the inputs' mean and variance."""
    require_linear(rule)
    mean = cluster_shares @ member.centres
    of_clusters = cluster_shares @ ((member.centres - mean) ** 2).sum(1)
    _require_plain_moments(rule, float(mean @ mean), float(of_clusters), N * member.variances.min())
    counts = np.rint(member.shares * min(N, _LARGEST_N if member.shares.size > 1 else _LARGEST_N // 100)).astype(
        np.int64
    )
    if member.shares.size > 1 and N > _LARGEST_N:
        raise NoTheory(f"with a spectrum it reads a remedy only up to N = {_LARGEST_N:,}")

    # Each input stands twice, so that every group has a direction across the mean.
    groups = np.repeat(np.arange(counts.size), 2 * counts)
    basis = slice(member.overlaps.shape[1] - mean.size, None)
    squares = np.maximum(member.overlaps[:, basis, basis] @ mean @ mean, 0)
    entries = np.sqrt(squares / (member.shares * N))[groups]
    across = np.tile([1.0, -1.0], counts.sum())
    spread = np.sqrt(member.traces / member.shares + of_clusters / N)[groups] * across
    remedy = SettledRemedy(rule, np.array([entries + spread, entries - spread]))
    probes = [across, entries, entries * np.cos(groups)]
    inputs = remedy.transformed(torch.from_numpy(np.array(probes)))
    example = remedy.example(inputs) | {"student": remedy.directions(inputs)}
    steps = remedy.rule.apply("measured_weights", example)["student"].numpy()

    def by_group(values: Floats) -> Floats:
        return np.asarray(np.bincount(groups, values) / (2 * counts))

    gains = by_group(steps[0] * across)
    maps = Maps(
        gains,
        np.zeros_like(gains),
        by_group(inputs[0].numpy() * across),
        settling_examples(member.traces.sum(), np.inf),
    )
    if mean @ mean > _NO_MEAN:
        maps = _with_part_along(maps, groups, probes, steps, squares)
    return rule.holding(remedy.held_numbers()), maps


def _require_plain_moments(rule: ValidatedRule, mean_square: float, of_clusters: float, least_variance: float) -> None:
    if mean_square < FAST_S and (mean_square > _NO_MEAN or of_clusters > FAST_S):
        raise NoTheory("the mean input is too short for its remedy to find it before the student has learned")
    if rule.transforms and of_clusters > _UNEVEN * least_variance:
        raise NoTheory("its transform scales each input by its own spread, to which these clusters add unevenly")


def _with_part_along(maps: Maps, groups: Integers, probes: Sequence[Floats], steps: Floats, squares: Floats) -> Maps:
    _, entries, other = probes
    removed = maps.gains[groups] * entries - steps[1]  # v(v·μ)
    v = removed / np.sqrt(max(removed @ entries, np.finfo(float).tiny))
    if (
        np.abs(maps.gains[groups] * other - v * (v @ other) - steps[2]).max()
        > _ROUNDING * np.abs(maps.gains[groups] * entries).max()
    ):
        raise NoTheory("its remedy does more than scale each input and shrink the step along the mean")
    kept = (steps[1] @ entries) / (maps.gains[groups] * entries @ entries)
    if not kept > _ROUNDING:
        raise NoTheory("its remedy leaves no step along the mean input, so S never settles")
    lengths = np.bincount(groups, entries**2)
    along = np.bincount(groups, v * entries) / np.where(lengths > 0, lengths, np.inf)
    along *= np.sqrt(lengths.sum() / squares.sum())  # the two rows have their own N
    return maps._replace(along=along, settling=settling_examples(np.inf, kept) + maps.settling)
