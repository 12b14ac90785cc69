"""Phase II in time: the law of S after some examples, at fixed Q and R."""

import math

import numpy as np

from pblab._compiler.calling import default_modes
from pblab._core.host import raise_if_stopped
from pblab._core.problem import Problem
from pblab._core.validation import Floats, real, whole
from pblab._rule.loading import RuleLike
from pblab._rule.schedule import EtaLike
from pblab.theory._common.examples import State
from pblab.theory._common.fast_S import common_size
from pblab.theory._common.no_theory import NoTheory
from pblab.theory._perceptron.chain import jump_rates
from pblab.theory._perceptron.equations import jump_per_F
from pblab.theory._perceptron.fields import FieldQuadrature
from pblab.theory._perceptron.law import MAX_SITES, Law, law_on, model_at
from pblab.theory._perceptron.model import Model

_NODES = 1000  # of a continuous law
_TRIAL_NODES = 120  # while its range is sought
_PARTS = 12  # of each panel of the quadrature, so that one example's jumps are dense on the grid
_LOST = 1e-7  # the chance of reaching an end of the grid
_WATCHED = 10_000  # examples, over which that chance is summed. In a stationary law it would grow without bound
_WIDENING = 1.5
_MOST_WIDENINGS = 60
_LEAST_WIDTH = 2  # nodes to the law's standard deviation


@default_modes()
def relaxation(
    rule: RuleLike, problem: Problem, *, Q: float, R: float, S: float, examples: int, eta: EtaLike = 1.0, t: float = 0.0
) -> Law:
    """The law of S in phase II, so many examples after it had a given value. It tends to `stationary_law`.

    Args:
        rule, problem, Q, R, eta, t: As in `stationary_law`. At large N they stand still meanwhile.
        S: The first value, which is one of the law's own. It keeps the chance that no example has moved S.
        examples: How many the student has seen since.
    """
    model, state = model_at(rule, problem, eta, Q, R, t)
    start = real("S", S) / (model.sigma * state.J)
    examples = whole("examples", examples, 0, 10**12)
    with np.errstate(all="ignore"):
        first = FieldQuadrature(model, state, np.array([start]))
        per_F = jump_per_F(model, model.eta(t), state.J)
        spacing = per_F * common_size(first.TF)
        reach = np.full(2, 2 * (spacing or per_F * math.sqrt(first.averages().FF[0]) or 1))
        for _ in range(_MOST_WIDENINGS):
            raise_if_stopped()
            alpha = _grid(start, reach, spacing or reach.sum() / _TRIAL_NODES)
            too_short = _lost_at_ends(_transitions(model, state, alpha, 1), alpha == start, examples) > _LOST
            if not too_short.any():
                break
            reach[too_short] *= _WIDENING
        else:
            raise NoTheory(f"S spreads too far in {examples:,} examples: it diverges.")
        if not spacing:
            alpha = _grid(start, reach, reach.sum() / _NODES)
        transitions = _transitions(model, state, alpha, 1 if spacing else _PARTS)
    law = law_on(model, state, alpha, np.linalg.matrix_power(transitions, examples) @ (alpha == start), bool(spacing))
    has_left = law.probability[alpha == start].item() < 0.5
    if has_left and not spacing and law.std() < _LEAST_WIDTH * (law.S[1] - law.S[0]):
        raise NoTheory(f"S is {S:g}, too far from where it goes for one grid to resolve the law. Start nearer.")
    return law


def _grid(start: float, reach: Floats, spacing: float) -> Floats:
    """With the start as a node, and two more than the reach on either side."""
    below, above = np.ceil(reach / spacing) + 2
    if below + above > MAX_SITES:
        raise NoTheory(f"S spreads over more than {MAX_SITES:,} sites of its lattice. Take fewer examples.")
    return start + spacing * np.arange(-below, above + 1)


def _transitions(model: Model, state: State, alpha: Floats, parts: int) -> Floats:
    """The chances [to, from] in one example."""
    rates = jump_rates(model, state, model.eta(state.t), alpha, FieldQuadrature(model, state, alpha, parts=parts), 0)
    return np.asarray(rates + np.diag(1 - rates.sum(0)))


def _lost_at_ends(transitions: Floats, start: Floats, examples: int) -> Floats:
    """The chance of reaching each end early on, and that of lying there at last."""
    absorbing = transitions.copy()
    absorbing[:, [0, -1]] = np.eye(len(start))[:, [0, -1]]
    early = np.linalg.matrix_power(absorbing, min(examples, _WATCHED)) @ start
    last = np.linalg.matrix_power(transitions, examples) @ start
    return np.asarray(np.nan_to_num(np.maximum(np.abs(early), np.abs(last))[[0, -1]], nan=1))
