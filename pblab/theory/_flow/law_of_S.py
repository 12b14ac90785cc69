"""The flow takes S as normal over runs. For one unit this tests that, along the way in which S scatters most.

On a grid of S it takes the mean and the variance of S's steps. Their stationary law, as that of a diffusion, has an
error of its own, to be held against the normal law's.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy import integrate, interpolate

from pblab._core.validation import Arrays, Floats
from pblab.theory._flow.equations import Equations
from pblab.theory._flow.flow import Point

_NODES = np.sinh(np.linspace(-1, 1, 21) * np.arcsinh(8 / 2)) * 2  # in standard deviations, up to 8
_FINE = np.linspace(-8, 8, 321)
_MISFITS = ("E_g", "heat", "pull")
_RELAXED = 5  # relaxation times since the start


class LawOfS(NamedTuple):
    """For each member of the ensemble.

    Attributes:
        spread: The standard deviation of E_g over runs, as a share of its mean.
        misfits: The shares by which E_g, δ's mean square and its mean slope may be off. They are 0 while S relaxes.
    """

    spread: Floats
    misfits: Arrays


def law_of_S(equations: Equations, point: Point, members: int) -> LawOfS:
    averages = equations.averages
    y = point.y.clone()
    V = equations.state.unpack(y)["V"]
    if equations.K > 1 or not V.numel():
        return LawOfS(np.zeros(members), dict.fromkeys(_MISFITS, np.zeros(members)))
    reach = (equations.shares[:, None] * equations.centres**2).sum(1).sqrt()
    widest = (torch.linalg.eigh(reach[..., None] * V * reach[:, None])[1][..., -1] * reach)[..., None]  # of the basis
    deviation = (widest.mT @ V @ widest).clamp(min=1e-300).sqrt()
    mode = V @ widest / deviation
    V -= mode @ mode.mT
    moments = equations.moments(y)[:members].repeat(_NODES.size, 1, 1, 1)
    averages.moments.unpack(moments)["mean"].add_(
        torch.from_numpy(_NODES)[:, None, None, None] * (equations.centres @ mode)[:members]
    )
    found = averages.results.unpack(averages(moments, point.t_of_code) * equations.shares[:, None])

    push = averages.code.eta(point.t_of_code) * (equations.pushes @ widest / deviation)[:members, :, 0]
    setup = equations.setup
    on_nodes = (
        (push * found["delta"][..., 0]).sum(-1),
        (push**2 * found["H"][..., 0, 0]).sum(-1),
        found["H"][..., 0, 0].sum(-1),
        found["G"][..., 0, -1].sum(-1),
        found["error"].sum(-1),
    )
    drift, square, heat, pull, error = (interpolate.PchipInterpolator(_NODES, each.numpy())(_FINE) for each in on_nodes)
    normal = np.exp(-(_FINE[:, None] ** 2) / 2)
    normal /= normal.sum()
    mean_error = (normal * error).sum(0)
    spread = np.sqrt((normal * (error - mean_error) ** 2).sum(0)) / mean_error
    drift -= (normal * drift).sum(0)
    diffusion = (square + (setup.batch_size - 1) * (normal * drift**2).sum(0)) / setup.N + 1e-300
    is_relaxed = -(normal * drift * _FINE[:, None]).sum(0) * point.t > _RELAXED
    potential = integrate.cumulative_trapezoid(2 * drift / diffusion, _FINE, axis=0, initial=0) - np.log(diffusion)
    law = np.exp(potential - potential.max(0))
    law /= law.sum(0)
    off = [np.abs((law * each).sum(0) / (normal * each).sum(0) - 1) for each in (error, heat, pull)]
    return LawOfS(spread, dict(zip(_MISFITS, np.where(is_relaxed, off, 0), strict=True)))
