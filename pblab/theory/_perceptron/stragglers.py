"""Noticing runs that cannot keep up with the law of S.

Where F dies away, a run far out hardly ever updates. It stays there when the law moves on, and it is as slow to get
there when the law expects it. Neither a normal law nor a stationary one then describes the ensemble.
"""

import math

import numpy as np

from pblab._core.validation import Floats
from pblab.theory._common.no_theory import NoTheory
from pblab.theory._perceptron.alpha_grid import mean_and_width
from pblab.theory._perceptron.equations import Averages
from pblab.theory._perceptron.model import Model

_TAIL = 0.019  # the share of runs on either side that may be ignored
_FAR = 4.0  # widths of the present law
_WALL = 4.0  # an inward drift this many times the diffusion keeps runs out. At the tail of a normal well it is 1.2
_DOUBT = 0.1  # the share of slow runs, integrated over the student's relative change
_REASON = "some runs get stuck at values of S where they hardly ever update"


class Stragglers:
    """Is shown the law at rising times. Its clock is ∫η dt, so that a pause in the schedule holds nobody back."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._t = 0.0
        self._clock = 0.0
        self._doubt = 0.0
        self._places = np.zeros(0)  # the values of S at past tails
        self._progress = np.zeros(0)  # the widths that a run there can have moved since

    def watch(self, t: float, S: Floats, weights: Floats, averages: Averages, J: float | None = None) -> None:
        """Raises NoTheory if runs are left behind. J is given with a stationary law, and not with a normal one."""
        model = self._model
        mean, width = mean_and_width(S, weights)
        elapsed = (t - self._t) * model.eta((t + self._t) / 2)
        self._t = t
        self._clock = self._clock + elapsed
        if not width:
            return
        step = model.gains.along * model.bias**2 / width
        diffusion = model.eta(t) * step * averages.FF
        speed = model.N * step * np.maximum(np.abs(averages.TF), diffusion) + 1e-300  # widths per unit of the clock
        self._progress += elapsed * np.exp(np.interp(self._places, S, np.log(speed)))
        self._places = self._places[self._progress < 1]
        self._progress = self._progress[self._progress < 1]
        if J is None:
            ends = np.searchsorted(np.cumsum(weights), [_TAIL, 1 - _TAIL])
            reached = ends[averages.TF[ends] * [1, -1] < _WALL * diffusion[ends]]
            self._places = np.append(self._places, S[reached])
            self._progress = np.append(self._progress, np.zeros(reached.size))
        else:
            change = elapsed * model.gains.across * math.sqrt(abs(weights @ averages.FF)) / J
            self._doubt += weights[speed * self._clock < 1].sum() * change
        if self._doubt > _DOUBT or (np.abs(self._places - mean) > _FAR * width).any():
            raise NoTheory(_REASON)
