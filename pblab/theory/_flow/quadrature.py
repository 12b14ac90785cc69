"""Examples that stand for a normal law of the fields, with their weights.

The laws come as [..., replicas, clusters], and the examples have one more axis.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pblab._core.step import label_of
from pblab._core.validation import Floats, Integers
from pblab._errors.judge import Judge
from pblab._rule.setup import LearningSetup
from pblab._sources.teacher_model import problem_of
from pblab.theory._flow.nodes import is_smooth, nodes_for
from pblab.theory._flow.packing import stacked

Response = Callable[[Tensor, Tensor], Tensor]  # δ, from u and T


class Law(NamedTuple):
    """u = mean + along·z + across·z′, where y = its mean + its root·z. z and z′ are standard normal."""

    mean: Tensor  # [K]
    along: Tensor  # [K, M]
    across: Tensor  # [K, K], a lower triangle


class Examples(NamedTuple):
    """`slope` takes δ to its mean slope [K, M + K] in the fields. The clean labels have weights of their own."""

    u: Tensor
    T: Tensor
    weights: Tensor
    clean: Tensor
    clean_weights: Tensor
    slope: Callable[[Tensor], Tensor]


class Quadrature(ABC):
    """For replicas whose teachers' fields have these `means` [replicas, C, M] and `roots` [replicas, M, M].

    A replica of the variant 1 gets other examples than one of the variant 0.

    Attributes:
        count: Of the examples for one law, roughly.
        keeps_nodes: Whether laws near an anchor get its values of u, so that none crosses a rule's jump.
    """

    count: int
    keeps_nodes = False

    def __init__(self, setup: LearningSetup, means: Floats, roots: Floats, variants: Integers, refinement: int) -> None:
        self._setup = setup
        self._means = means
        self._roots = roots
        self._variants = variants
        self._refinement = refinement
        self._noise = problem_of(setup.source).noise
        self._reads_t = bool(setup.target and "t" in setup.target.inputs)

    @abstractmethod
    def examples(self, law: Law, t: float, anchor: Law | None, delta_at: Response) -> Examples:
        """For the first replicas. Laws near the `anchor` get its nodes, if they are to differ smoothly from it."""

    def _targets(self, y: Floats, t: float) -> Floats:
        """Of y as [..., C, points, M]."""
        flat = y.reshape(-1, *y.shape[-2:])
        clusters = np.arange(len(flat)) % y.shape[-3]
        return Judge(self._setup, np.full(len(flat), t), {}).targets(flat, clusters[:, None]).reshape(y.shape[:-1])


class Points(Quadrature):
    """The same standard normal points for every law, so that the averages change smoothly with it."""

    def __init__(self, setup: LearningSetup, means: Floats, roots: Floats, variants: Integers, refinement: int) -> None:
        super().__init__(setup, means, roots, variants, refinement)
        regression = setup.source.regression
        nodes = [nodes_for(setup, regression and self._noise > 0, each, refinement) for each in variants.tolist()]
        z, weights = (stacked(parts).numpy()[:, None] for parts in zip(*nodes, strict=True))
        self._noises = self._noise * z[..., -1] if regression else np.ones(1)
        if self._noise and not regression:  # every point with either label
            self._noises = np.repeat([1.0, -1.0], z.shape[2])
            weights = np.concatenate([(1 - self._noise) * weights, self._noise * weights], 2)
            z = np.concatenate([z, z], 2)
        self._y = means[:, :, None] + z[..., : setup.M] @ roots[:, None].mT
        self._z = torch.from_numpy(np.ascontiguousarray(z[..., : setup.M + setup.K]))
        self._weights = torch.from_numpy(weights)
        self.count = z.shape[2]
        self._has_jumps = not (regression and is_smooth(setup.rule))
        self._scores = self._z * self._weights[..., None]
        self._of_teachers = torch.nn.functional.pad(torch.from_numpy(roots)[:, None], (0, setup.K))
        self._labels_at = functools.lru_cache(1)(self._labels)

    def examples(self, law: Law, t: float, anchor: Law | None, delta_at: Response) -> Examples:
        count = law.mean.shape[-3]
        of_units = torch.cat([law.along, law.across], -1)
        u = law.mean[..., None, :] + self._z[:count] @ of_units.mT
        clean, T = (labels[:count] for labels in self._labels_at(t if self._reads_t else 0.0))
        root = torch.cat([self._of_teachers[:count].expand(*of_units.shape[:-2], -1, -1), of_units], -2)

        weights, scores = self._weights[:count], self._scores[:count]
        if u.requires_grad and self._has_jumps:
            u = u.detach()
            weights, scores = self._reweighted(law, u)

        def slope(delta: Tensor) -> Tensor:
            found: Tensor = torch.linalg.solve_triangular(root, delta.mT @ scores, upper=False, left=False)
            return found

        return Examples(u, T, weights, clean, weights, slope)

    def _reweighted(self, law: Law, u: Tensor) -> tuple[Tensor, Tensor]:
        """The same weights and scores, with the law's gradient in them. Through u it would miss every jump."""
        of_teachers = self._z[: len(u), ..., : self._setup.M].expand(*u.shape[:-1], -1)
        rest = u - law.mean[..., None, :] - of_teachers @ law.along.mT
        z = torch.linalg.solve_triangular(law.across.mT, rest, upper=True, left=False)
        log_density = -(z * z).sum(-1) / 2 - law.across.diagonal(0, -2, -1).log().sum(-1, keepdim=True)
        weights = self._weights[: len(u)] * (log_density - log_density.detach()).exp()
        return weights, torch.cat([of_teachers, z], -1) * weights[..., None]

    def _labels(self, t: float) -> tuple[Tensor, Tensor]:
        regression = self._setup.source.regression
        targets = self._targets(self._y, t)
        clean, noisy = (label_of(targets, noise, regression) for noise in (0.0 if regression else 1.0, self._noises))
        return torch.from_numpy(clean), torch.from_numpy(noisy)
