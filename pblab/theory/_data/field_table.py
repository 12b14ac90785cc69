"""Averages over each row's normal field, from one table of the rule. It is never called for a single row.

The table has a few widths, and for each of them cells of uT with an edge at 0. A row's law is the mixture of the two
nearest widths that has its own mean and variance. The grid is fixed in units of the student's length. For a rule
that ignores that length, its growth then leaves no ripple in the result or the gradient.
"""

import math

import numpy as np
import torch
from scipy import special
from torch import Tensor

_SPACING = 0.03  # a cell is twice this wide at 0, in widths, and far out this share of its field
_CELLS = 154  # on each side of 0, which reach to 100 widths
_LEAST_WIDTH = 1 / 80  # of a field's mean, so that it lies within the cells
_LOG_LEVEL = 2 * math.log(1.15)  # between two variances. A mixture then has an excess kurtosis under 0.06
_LEVELS = 300  # below the widest. The lowest has the width 0, for the tie u = 0
_REACH = 10  # widths. F is not asked beyond, where it might overflow

_EDGES = 2 * np.sinh(_SPACING * np.arange(-_CELLS, _CELLS + 1))
_MIDDLES = torch.from_numpy((_EDGES[1:] + _EDGES[:-1]) / 2)
# The chance of each cell, for a mean at each edge. The outermost cells have no end.
_CHANCES = np.diff(special.ndtr(np.array([-np.inf, *_EDGES[1:-1], np.inf])[:, None] - _EDGES), axis=0).round(16)
_AVERAGING = torch.from_numpy(_CHANCES)
_DIFFERENTIATING = torch.from_numpy(np.gradient(_CHANCES, _EDGES, axis=1))


class FieldTable:
    """For rows whose uT has these means and variances.

    Attributes:
        u, T: Where the rule is needed, as [2 labels, widths, cells].
    """

    def __init__(self, means: Tensor, variances: Tensor, labels: Tensor, J: Tensor) -> None:
        self.means = means
        unit = J if J.item() else 1.0
        means = means / unit
        variances = variances / unit**2 + (_LEAST_WIDTH * means) ** 2
        levels, lower = _levels(variances.detach())
        nearest = torch.stack([lower, lower + 1])
        upper_share = (variances - levels[lower]) / (levels[lower + 1] - levels[lower])
        shares = torch.stack([1 - upper_share, upper_share])

        per_width = torch.where(levels > 0, levels.rsqrt(), 0)
        self._per_width = per_width / unit
        z = means * per_width[nearest]
        cell = ((z.detach() / 2).asinh() / _SPACING + _CELLS).long().clamp(0, 2 * _CELLS - 1)
        edges = torch.from_numpy(_EDGES)
        beyond = shares * (z - edges[cell]) / edges.diff()[cell]
        first = ((labels < 0) * len(levels) + nearest) * _EDGES.size + cell
        self._places = torch.cat([first, first + 1])
        self._weights = torch.cat([shares - beyond, beyond])

        reach = _REACH * variances.detach().sqrt()
        lowest = (means.detach() - reach).min()
        highest = (means.detach() + reach).max()
        self.T = labels.new_tensor([1, -1]).view(2, 1, 1).expand(2, len(levels), len(_MIDDLES))
        self.u = unit * self.T * (levels.sqrt()[:, None] * _MIDDLES).clamp(lowest, highest)

    def averages(self, values: Tensor) -> Tensor:
        """For each row, of a function that has these values at `u` and `T`."""
        return self._for_rows(values @ _AVERAGING)

    def average_slopes(self, values: Tensor) -> Tensor:
        """Of its derivative by uT, which is moved onto the normal density."""
        return self._for_rows(values @ _DIFFERENTIATING * self._per_width[:, None])

    def _for_rows(self, table: Tensor) -> Tensor:
        return (table.reshape(-1).index_select(0, self._places.view(-1)).view_as(self._weights) * self._weights).sum(0)


def _levels(variances: Tensor) -> tuple[Tensor, Tensor]:
    """The table's variances, and for each row the place of the one below its own."""
    lowest = math.floor(math.log(max(variances.max().item(), 1e-260)) / _LOG_LEVEL) - _LEVELS
    below = (variances.log() / _LOG_LEVEL - lowest).clamp(0, _LEVELS).long()
    counts = torch.bincount(below, minlength=_LEVELS + 2)
    is_used = (counts + counts.roll(1)) > 0
    levels = torch.exp(_LOG_LEVEL * torch.arange(lowest, lowest + _LEVELS + 2, dtype=torch.float64))
    levels[0] = 0
    return levels[is_used], (is_used.cumsum(0) - 1)[below]
