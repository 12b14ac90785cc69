"""Where one unit's δ jumps in u, as at a margin. Panels that straddled such a place would make the averages rough."""

import numpy as np
import torch
from torch import Tensor

from pblab._rule.contract import probes_for
from pblab._rule.validated import ValidatedRule
from pblab.theory._flow.nodes import is_smooth
from pblab.theory._flow.quadrature import Response

_PARTS = torch.linspace(0, 1, 33, dtype=torch.float64, device="cpu")
_ROUNDS = 3
_PROBES = 8
_SCAN = np.geomspace(1e-3, 30, 4096)
_ABRUPT = 0.02  # of the largest δ, between two neighbours of that scan


def jumps_away_from_zero(rule: ValidatedRule) -> bool:
    if is_smooth(rule):
        return False
    probes = {name: np.repeat(x[:_PROBES], 2 * _SCAN.size, 0) for name, x in probes_for(rule, "forward").items()}
    u = np.tile(np.append(-_SCAN, _SCAN), _PROBES).reshape(probes["u"].shape)
    found = rule.on_arrays(probes | {"u": u}).reshape(_PROBES, 2, -1)
    return bool((np.abs(np.diff(found, 2)).max((1, 2)) > _ABRUPT * np.abs(found).max((1, 2))).any())


def largest_jumps(grid: Tensor, delta_at: Response) -> Tensor:
    """For either label, from rising values of u whose spacing changes smoothly. A jump at 0 does not count."""
    grid = torch.stack([grid, grid], -2)
    for _ in range(1 + _ROUNDS):
        T = grid.new_tensor([1, -1]).repeat_interleave(grid.shape[-1])
        changes = delta_at(grid.flatten(-2)[..., None], T).reshape(grid.shape).diff()
        changes = torch.where(grid[..., :-1] * grid[..., 1:] > 0, changes, 0)
        beside = torch.nn.functional.pad(changes.abs(), (1, 1))
        cell = (changes.abs() - torch.maximum(beside[..., :-2], beside[..., 2:])).argmax(-1, keepdim=True)
        grid = torch.lerp(grid.gather(-1, cell), grid.gather(-1, cell + 1), _PARTS)
    return grid.mean(-1)
