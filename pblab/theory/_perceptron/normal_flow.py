"""The flow at the problem's N, with a normal law for S.

The student is RB + dD + pC (see `bias_direction`) plus a normal part of variance v along A. This is exact where the
force on S is constant or linear across the law, as in phase I, for Hebb's rule and for small jumps.

Its variables are one array: R, d, p², v, and then the memory.
"""

import math
from typing import NamedTuple

import numpy as np

from pblab._core.record import QUANTITIES, quantities, root_mean_square
from pblab._core.validation import Floats
from pblab.theory._common.examples import State
from pblab.theory._common.panels import density, panel_rule
from pblab.theory._perceptron.equations import Averages
from pblab.theory._perceptron.fields import FieldQuadrature, memory_slopes
from pblab.theory._perceptron.model import Model

LENGTH_POWERS = (1, 1, 2, 2)  # of the student's length in R, d, p² and v
STUDENT = slice(len(LENGTH_POWERS))
MEMORY = slice(len(LENGTH_POWERS), None)

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(10)
_WEIGHTS = _WEIGHTS / _WEIGHTS.sum()
_REACH = 7  # standard deviations of S, for the moments


class Flow(NamedTuple):
    """The slope of the variables, and how the law of S stands."""

    slope: Floats
    rate: float  # at which S relaxes
    lag: float  # the distance from the relaxed law, in widths
    non_normality: float  # how far, in widths, what a normal law leaves out can have moved it
    change_rate: float  # at which the student changes
    updates: float  # the share of examples that move it
    law: tuple[Floats, Floats, Averages]  # values of S, their weights, and the averages at each


def squared_length(variables: Floats) -> float:
    """Q."""
    R, d, pp, v = variables[STUDENT]
    return float(R**2 + d**2 + pp + v)


def mean_state(t: float, variables: Floats) -> State:
    R, d, pp, v = variables[STUDENT]
    across = math.sqrt(max(d * d + pp + v, 0))
    return State(t, math.hypot(R, across), math.atan2(across, R), variables[MEMORY])


def flow(model: Model, t: float, variables: Floats) -> Flow:
    mean_R, mean_d, pp, v = variables[STUDENT]
    A = model.bias_length
    sigma = model.sigma
    eta = model.eta(t)
    width = math.sqrt(max(v, 0))
    nodes, weights = (_NODES, _WEIGHTS) if width else (np.zeros(1), np.ones(1))

    # The student at each node of the law, and its averages over an example.
    R = mean_R + model.b * width * nodes
    d = mean_d + model.c * width * nodes
    p = math.sqrt(max(pp, 0))
    across = np.hypot(d, p)
    J = np.hypot(R, across)
    theta = np.where(J == 0, np.pi / 2, np.arctan2(across, R))
    S = A * (model.b * R + model.c * d)
    alpha = S / (sigma * np.where(J == 0, 1, J))
    state = State(t, J, theta, variables[MEMORY])
    mean = FieldQuadrature(model, state, alpha).averages()

    # Its mean motion: by the updates, the decay and the teacher's drift, which turns the part beside A into p.
    towards_teacher = eta * sigma * (np.cos(theta) * mean.gTF + np.sin(theta) * mean.eTF)
    outwards = eta * sigma * (np.sin(theta) * mean.gTF - np.cos(theta) * mean.eTF) / np.where(across == 0, 1, across)
    shrinking = eta * model.decay
    beside_A = model.c * mean_R - model.b * mean_d
    gains = model.gains
    fields_part = model.b * towards_teacher + model.c * outwards * d
    towards_A = gains.along * eta * A * mean.TF + (gains.along - gains.across) * fields_part
    dR = gains.across * towards_teacher + model.b * towards_A - shrinking * R - model.drift * model.c * beside_A
    dd = gains.across * outwards * d + model.c * towards_A - shrinking * d + model.drift * model.b * beside_A

    # Its scatter, along A and elsewhere.
    force = model.b * dR + model.c * dd
    mean_force = float(weights @ force)
    tilt = float(weights @ (nodes * force))
    diffusion = float(weights @ (eta**2 * mean.FF))
    share = (A**2 + sigma**2) / model.N if A else 0.0  # of an input's squared length
    along_A = gains.along**2 * share
    elsewhere = gains.across**2 * (1 - share)
    dv = 2 * width * tilt + along_A * diffusion - mean_force**2 / model.N if A else 0.0
    dpp = (
        2 * p * p * (gains.across * (weights @ outwards) - shrinking)
        + elsewhere * diffusion
        + 2 * model.drift * beside_A**2
    )

    slope = np.array([weights @ dR, weights @ dd, dpp, dv, *memory_slopes(model, state, alpha, weights)])
    updates = mean.share_moving(weights)
    law = (S, weights, mean)
    if not width:
        return Flow(slope, rate=0.0, lag=math.inf, non_normality=0.0, change_rate=0.0, updates=updates, law=law)

    # What a normal law leaves out: a force that is not linear in S, and a diffusion that is not constant.
    rate = -tilt / width
    duration = min(t, 1 / rate) if rate > 0 else t
    nonlinear = math.sqrt(weights @ ((force - mean_force - tilt * nodes) * duration / width) ** 2)
    uneven = math.sqrt(weights @ (eta**2 * mean.FF / diffusion - 1) ** 2) if diffusion else 0.0
    non_normality = nonlinear + uneven * min(1, along_A * diffusion * duration / width**2) / 4
    lag = max(abs(mean_force) / width, abs(dv) / (2 * width**2)) / rate if rate > 0 else math.inf
    change_rate = math.sqrt((along_A + elsewhere) * diffusion) / (weights @ J)
    return Flow(slope, rate, lag, non_normality, change_rate, updates, law)


def normal_moments(model: Model, variables: Floats) -> Floats:
    """The QUANTITIES' means and standard deviations as [2, quantities, times], from a column for each time."""
    R, d, pp, v = variables[STUDENT, :, None]
    pp = np.maximum(pp, 0)
    width = np.sqrt(np.maximum(v, 0))
    x, weights = _law_of_S(model, R, d, pp, width)
    R = R + model.b * width * x
    d = d + model.c * width * x
    S = model.bias_length * (model.b * R + model.c * d)
    values = quantities(model.bias, model.lambda2, R * R + d * d + pp, R, S, np.sqrt(d * d + pp))
    stacked = np.array([values[name] for name in QUANTITIES])
    mean = np.where(width[:, 0] > 0, (stacked * weights).sum(2), stacked[..., 0])
    deviations = (stacked - mean[..., None]) * np.sqrt(weights * x.shape[1])
    return np.array([mean, root_mean_square(np.moveaxis(deviations, 2, 0))])


def _law_of_S(model: Model, R: Floats, d: Floats, pp: Floats, width: Floats) -> tuple[Floats, Floats]:
    """Nodes in standard units, and weights. E_g turns where α is of order 1, which may be a small part of the law."""
    along_A = model.b * R + model.c * d
    theta = np.arctan2(np.sqrt(d * d + pp), R)
    each = np.zeros_like(along_A)
    turns = model.beta + np.concatenate([theta * [-3, -1, 0, 1, 3], each + np.array([-8, -4, -2, 2, 4, 8])], axis=1)
    per_alpha = model.sigma * np.sqrt((model.c * R - model.b * d) ** 2 + pp) / (model.bias_length or 1)
    fine = np.clip((turns * per_alpha - along_A) / np.where(width > 0, width, 1), -_REACH, _REACH)
    coarse = each + np.linspace(-_REACH, _REACH, 11)
    x, weights = panel_rule(np.sort(np.concatenate([coarse, fine], axis=1)))
    weights = weights * density(x)
    return x, weights / weights.sum(1, keepdims=True)
