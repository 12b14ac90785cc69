"""Gauss–Legendre quadrature on panels, and a test of whether a function is smooth enough on each."""

import math

import numpy as np

from pblab._core.validation import Floats

ORDER = 5
_NODES, _WEIGHTS = (np.array(np.polynomial.legendre.leggauss(ORDER)) + np.array([[1], [0]])) / 2
_CHECKS = np.array([1e-5, 0.015, 0.1, 0.16, 0.3, 0.37, 0.44, 0.56, 0.63, 0.7, 0.84, 0.9, 0.985, 1 - 1e-5])
_PREDICT = np.linalg.solve(np.vander(_NODES).T, np.vander(_CHECKS, ORDER).T)
SAMPLES = np.concatenate([_NODES, _CHECKS])  # as shares of a panel's width


def density(x: Floats) -> Floats:
    """Of the standard normal law."""
    return np.exp(x * x * -0.5) / math.sqrt(2 * math.pi)


def panel_rule(edges: Floats) -> tuple[Floats, Floats]:
    """Nodes and weights for the panels between these edges, along the last axis."""
    width = np.diff(edges)[..., None]
    shape = (*edges.shape[:-1], -1)
    return (edges[..., :-1, None] + width * _NODES).reshape(shape), (width * _WEIGHTS).reshape(shape)


def misfit_of(samples: Floats) -> Floats:
    """How far values at the SAMPLES, along the last axis, lie from the polynomial through the nodes."""
    return np.asarray(np.abs(samples[..., :ORDER] @ _PREDICT - samples[..., ORDER:]).max(-1))
