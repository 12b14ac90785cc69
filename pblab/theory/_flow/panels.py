"""Examples for one unit on labels ±1: Gauss points on panels that end where δ jumps."""

import functools
import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pblab._compiler.form import Form
from pblab._core.step import label_of
from pblab._core.validation import Floats, Integers
from pblab._errors.closed_forms import GRID
from pblab._errors.fields import roots_between
from pblab._rule.setup import LearningSetup
from pblab.theory._common.no_theory import NoTheory
from pblab.theory._flow.jumps import jumps_away_from_zero, largest_jumps
from pblab.theory._flow.quadrature import Examples, Law, Points, Quadrature, Response

_REACH = 8.0  # of the panels, in standard deviations
_EVEN_PANELS = 40
_NEAR_ZERO = 128  # panels round u = 0, where a rule has its jumps. They widen with the distance
_NEAR_ROOT = 12  # likewise round each place where the label turns
_FINEST = 0.3  # of the doubt in u that the teacher's field leaves
_GAUSS = torch.tensor([0.5 - 0.5 / 3**0.5, 0.5 + 0.5 / 3**0.5], dtype=torch.float64, device="cpu")
_MOST_ROOTS = 8


def quadrature_for(setup: LearningSetup) -> type[Quadrature]:
    has_one_field = setup.M == 1 or not setup.target or setup.target.form <= Form.AFFINE
    return Panels if setup.K == 1 and has_one_field and not setup.source.regression else Points


class _Steps(NamedTuple):
    """In each cluster the clean label is level + Σ signs·sgn(slopes·y − roots)."""

    slopes: Tensor
    level: Tensor
    signs: Tensor
    roots: Tensor


class Panels(Quadrature):
    """Over the one unit's field, with the chance of either label there in closed form."""

    def __init__(self, setup: LearningSetup, means: Floats, roots: Floats, variants: Integers, refinement: int) -> None:
        super().__init__(setup, means, roots, variants, refinement)

        def spread(panels: int) -> Tensor:
            """From −1 to 1. The variant 1 is shifted by half a panel."""
            count = panels * 4**refinement
            return torch.from_numpy((2 * np.arange(count + 1) + variants[:, None, None]) / count - 1)

        self._even, self._near_zero, self._near_root = map(spread, (_EVEN_PANELS, _NEAR_ZERO, _NEAR_ROOT))
        self.count = 4 * (self._even.shape[2] + self._near_zero.shape[2] + self._near_root.shape[2])
        self.keeps_nodes = True
        self._has_further_jump = jumps_away_from_zero(setup.rule)
        self._steps_at = functools.lru_cache(1)(self._steps)

    def examples(self, law: Law, t: float, anchor: Law | None, delta_at: Response) -> Examples:
        steps = self._steps_at(t if self._reads_t else 0.0)
        deviation, offsets, rise, doubt = self._given_u(law, steps)
        with torch.no_grad():
            edges = self._edges(anchor or law, steps, law.mean.shape, delta_at)
            widths = edges.diff()
            u = (edges[..., :-1, None] + widths[..., None] * _GAUSS).flatten(-2)
        z = (u - law.mean) / deviation
        mass = widths.repeat_interleave(2, -1) * torch.exp(z * z / -2) / (2 * math.sqrt(2 * math.pi) * deviation)
        v = (offsets[..., None] + (rise * z)[..., None, :]) / (math.sqrt(2) * doubt[..., None])
        label = steps.level[:, None] + (steps.signs[..., None] * torch.erf(v)).sum(-2)
        label_slope = (steps.signs[..., None] * torch.exp(-v * v)).sum(-2) * math.sqrt(2 / math.pi) / doubt

        kept = 1 - 2 * self._noise
        weights, clean_weights = (
            torch.cat([mass * (1 + share * label), mass * (1 - share * label)], -1) / 2 for share in (kept, 1)
        )

        def slope(delta: Tensor) -> Tensor:
            if_plus, if_minus = delta[..., 0].chunk(2, -1)
            in_y = (mass * label_slope * (if_plus - if_minus)).sum(-1, keepdim=True) * kept / 2
            in_z = (weights * delta[..., 0] * torch.cat([z, z], -1)).sum(-1, keepdim=True)
            return torch.cat([in_y * steps.slopes, (in_z - rise * in_y) / deviation], -1)[..., None, :]

        T = u.new_tensor([1, -1]).repeat_interleave(u.shape[-1])
        return Examples(torch.cat([u, u], -1).expand_as(weights)[..., None], T, weights, T, clean_weights, slope)

    def _given_u(self, law: Law, steps: _Steps) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """u's deviation. Then, for slopes·y, its mean less each root, its rise with u's z, and its doubt given u."""
        count = law.mean.shape[-3]
        of_label = steps.slopes @ torch.from_numpy(self._roots[:count])
        along = law.along[..., 0, :]
        deviation = ((along * along).sum(-1, keepdim=True) + law.across[..., 0] ** 2).sqrt()
        rise = (of_label * along).sum(-1, keepdim=True) / deviation
        doubt = torch.cat([of_label - rise * along / deviation, rise * law.across[..., 0] / deviation], -1).norm(
            dim=-1, keepdim=True
        )
        offsets = (steps.slopes * torch.from_numpy(self._means[:count])).sum(-1, keepdim=True) - steps.roots
        return deviation, offsets, rise, doubt

    def _edges(self, law: Law, steps: _Steps, shape: torch.Size, delta_at: Response) -> Tensor:
        count = law.mean.shape[-3]
        deviation, offsets, rise, doubt = self._given_u(law, steps)
        finest = _FINEST * deviation * doubt / torch.hypot(rise, doubt)
        growth = torch.asinh(_REACH * deviation / finest)
        turns = (law.mean - deviation * offsets / rise).nan_to_num()
        near_roots = (
            turns[..., None]
            + (finest * torch.sinh(math.asinh(_REACH / _FINEST) * self._near_root[:count]))[..., None, :]
        )
        even = law.mean + _REACH * deviation * self._even[:count]
        near_zero = finest * torch.sinh(growth * self._near_zero[:count])
        edges = torch.cat([even, near_zero, 0 * finest, near_roots.flatten(-2)], -1)
        if self._has_further_jump:
            jumps = largest_jumps(near_zero.expand(*shape[:-1], -1), delta_at)
            edges = torch.cat([edges.expand(*shape[:-1], -1), jumps], -1)
        return edges.clamp(even[..., :1], even[..., -1:]).sort().values

    def _steps(self, t: float) -> _Steps:
        _, clusters, M = self._means.shape
        target = self._setup.target
        if not target or target.form <= Form.AFFINE:
            values = self._targets(np.tile(np.eye(M + 1, M), (clusters, 1, 1)), t)
            slopes = values[:, :-1] - values[:, -1:]
            is_constant = np.abs(slopes).sum(1) == 0
            level = np.where(is_constant, label_of(values[:, -1], 1.0, False), 0)
            parts = (slopes + is_constant[:, None], level, 1.0 - is_constant[:, None], -values[:, -1:])
            return _Steps(*map(torch.from_numpy, parts))
        # One grid serves all replicas, so it is as wide as their means lie apart.
        width = self._roots.max() + self._means.std(0)
        grid = self._means.mean(0) + width * GRID
        values = self._targets(grid[..., None], t)
        labels = label_of(values, 1.0, False)
        count = int((np.diff(labels) != 0).sum(1).max())
        if count > _MOST_ROOTS:
            raise NoTheory(f"its target changes its sign {count} times, and the theory follows up to {_MOST_ROOTS}")
        cells = np.argsort(np.diff(labels) == 0, axis=1, kind="stable")[:, : max(count, 1)]
        low, high, at_low, at_high = (np.take_along_axis(each, cells + k, 1) for each in (grid, values) for k in (0, 1))
        signs = np.take_along_axis(np.diff(labels), cells, 1) / 2
        with np.errstate(all="ignore"):  # a cluster with fewer roots than the others
            roots = roots_between(lambda y: self._targets(y[..., None], t), low, high, at_low, at_high)
        parts = (np.ones((clusters, 1)), (labels[:, 0] + labels[:, -1]) / 2, signs, np.where(signs, roots, 0))
        return _Steps(*map(torch.from_numpy, parts))
