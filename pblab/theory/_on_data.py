"""An approximate theory for any data, from the mean and covariance of each class.

Each class is taken as normal. So is the student over runs, with the mean w and a covariance c that is diagonal in the
eigenbasis of ⟨ξξᵀ⟩. The field u is then normal in each class. docs/theory.md has the equations.
"""

import math
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from pblab._core.curves import Curves, as_fields, quantities_on_data
from pblab._core.data import Data, class_moments
from pblab._core.host import raise_if_stopped
from pblab._core.validation import Floats, require_memory
from pblab._rule.setup import LearningSetup
from pblab.theory._fields import density, panel_rule
from pblab.theory._scope import NoTheory, example_of, memory_N, require_theory

FEW_MISTAKES = 20  # among the training examples. Below this a normal law cannot stand for the rows that are left
_STEP = 0.02  # of the examples so far. Halving it moves an error by under 1%
_EDGES = np.linspace(-8, 8, 161)  # a jump of F inside one of these panels costs about 0.5% of its size


class Classes(NamedTuple):
    """In the eigenbasis, with a row for each class."""

    labels: Floats
    shares: Floats
    means: Floats
    covariances: Floats
    squares: Floats  # M, the mean square of each component

    def fields(self, w: Floats, c: Floats) -> tuple[Floats, Floats, Floats]:
        """The mean and the width of u, and Σw."""
        s = self.covariances @ w
        return self.means @ w, np.sqrt(np.maximum(s @ w + self.squares @ c, 1e-200)), s

    def error(self, w: Floats, c: Floats) -> float:
        mean, width, _ = self.fields(w, c)
        if not (w.any() or c.any()):  # sgn 0 = +1
            return float(self.shares @ (self.labels < 0))
        return float(self.shares @ special.ndtr(-self.labels * mean / width))


_rotated: weakref.WeakKeyDictionary[Data, tuple[Floats, list[Classes]]] = weakref.WeakKeyDictionary()


def _in_eigenbasis(data: Data) -> tuple[Floats, list[Classes]]:
    """The basis, and the classes of the training part and of any test part. This is the cost in N³."""
    if data not in _rotated:
        require_memory(100.0 * data.N**2, f"The theory at N = {data.N:,}", "Use fewer columns.")
        parts = [moments for moments in (class_moments(data), class_moments(data, test=True)) if moments]
        basis = np.linalg.eigh(sum(share * (cov + np.outer(mean, mean)) for _, share, mean, cov in parts[0]))[1]
        found = []
        for labels, shares, means, covariances in (map(np.array, zip(*part, strict=True)) for part in parts):
            means, covariances = means @ basis, basis.T @ covariances @ basis
            squares = np.maximum(covariances.diagonal(0, 1, 2), 0) + means**2
            found.append(Classes(labels, shares, means, covariances, squares))
        _rotated[data] = (basis, found)
    return _rotated[data]


def _path(
    setup: LearningSetup, classes: Classes, w: Floats, c: Floats, last: int
) -> Iterator[tuple[int, Floats, Floats, Floats]]:
    """The examples so far, w, c and the memory. The system is stiff, so each mode steps exponentially."""
    rule, N, count, N_of_memory = setup.rule, setup.problem.N, 0, memory_N(setup)
    memory, T = np.array([entry.initial for entry in rule.numbers]), classes.labels[:, None]
    while True:
        yield count, w, c, memory
        if count >= last:
            return
        raise_if_stopped()
        size = min(max(1, int(_STEP * count)), last - count)
        t, (mean, width, s) = (count + (size - 1) / 2) / N, classes.fields(w, c)
        at_zero = np.clip(-mean / width, _EDGES[0], _EDGES[-1])[:, None]
        g, weights = panel_rule(np.sort(np.hstack([np.tile(_EDGES, (len(T), 1)), at_zero])))
        weights, eta = classes.shares[:, None] * weights * density(g), setup.eta.at(np.array([t]))[0]
        given: dict[str, Any] = {
            "J": math.sqrt(w @ w + c.sum()),
            "u": mean[:, None] + width[:, None] * g,
            "T": T,
            "t": t,
        }
        given |= {entry.symbol: value for entry, value in zip(rule.numbers, memory, strict=True)}
        inputs = {name: value + 0 * g for name, value in given.items()}
        F, h = rule.on_arrays(inputs), eta / N
        f, slope = (weights * T * F).sum(1), (weights * T * F * g).sum(1) / width
        ff, ff_slope, ff_bend = ((weights * F * F * hermite).sum(1) for hermite in (1, g, g * g - 1))
        rate = h * (slope @ classes.squares - setup.weight_decay)
        dw = h * (f @ classes.means + slope @ s - setup.weight_decay * w)
        heating = ff @ classes.squares + 2 * (ff_slope / width) @ (classes.means * s) + (ff_bend / width**2) @ (s * s)
        w = w + dw * _steps(rate, size)
        c = np.maximum(c + (2 * rate * c + h * h * np.maximum(heating, 0)) * _steps(2 * rate, size), 0)
        if memory.size:
            new = rule.apply_to_arrays("update_memory", example_of(inputs, F, eta, N_of_memory))
            changes = [(weights * (new[entry.symbol] - inputs[entry.symbol])).sum() for entry in rule.numbers]
            memory = memory + size * N_of_memory / N * np.array(changes)
        if not w @ w + c.sum() + np.abs(memory).sum() < 1e290:
            raise NoTheory("the student diverges")
        count += size


def _steps(rate: Floats, size: int) -> Floats:
    """How many first steps `size` examples come to, for a mode that relaxes at this rate."""
    falling = np.minimum(rate, -1e-300)
    return np.asarray(np.expm1(size * falling) / np.expm1(falling))


def theory_on_data(setup: LearningSetup, data: Data, t: Floats) -> Curves:
    counts, names = np.rint(t * data.N), [f"memory/{memory.key}" for memory in setup.rule.numbers]
    meta = {**setup.settings(), "method": "approximate", "rough": [[0.0, 0.0]], "no_theory": None}
    rows: list[list[Any]] = []
    try:
        require_theory(setup)
        if "lambda1" in setup.rule.inputs or (setup.student is not None and len(setup.student) > 1):
            raise NoTheory("on data it is for one start, and for rules that do not read lambda1")
        basis, parts = _in_eigenbasis(data)
        drawn, mean = setup.student is None, data.mean @ basis
        w = np.zeros(data.N) if setup.student is None else setup.student[0] @ basis
        with np.errstate(all="ignore"):
            for count, *state, memory in _path(
                setup, parts[0], w, drawn * np.full(data.N, setup.start.Q / data.N), int(counts[-1])
            ):
                (w, c), errors = state, [part.error(*state) for part in parts]
                rows.append([count, w @ w + c.sum(), w @ mean, math.sqrt(c @ mean**2), errors[0], errors[-1], *memory])
    except NoTheory as reason:
        after = f" after t = {rows[-1][0] / data.N:.4g}" if rows else ""
        meta["no_theory"] = f"There is no theory for {meta['rule']}{after}: {reason}."
    known, *columns = np.transpose(rows or [[-1.0] * (6 + len(names))])
    Q, S, S_spread, E_t, E_g, *memories = (np.interp(counts, known, column, right=np.nan)[None] for column in columns)
    named = quantities_on_data(Q, S, E_g) | {"E_t": E_t} | dict(zip(names, memories, strict=True))
    spread = dict.fromkeys(named, Q * np.nan) | {
        "S": S_spread,
        "lambda1": S_spread / np.where(Q > 0, named["J"], np.inf),
    }
    meta["cautions"] = list(_cautions(data, t[E_t[0] * data.labels.size < FEW_MISTAKES])) if rows else []
    return Curves(t=t, lambda2=np.array([np.nan]), meta=meta, _spread=spread, **as_fields(named))


def _cautions(data: Data, nearly_right: Floats) -> Iterator[str]:
    if data.order != "random":
        yield f"The theory assumes the order random, not {data.order}: it may be far off once examples come again."
    if nearly_right.size:
        yield f"The theory's training error nears 0 by t = {nearly_right[0]:.3g}, and from there it is known to fail."
    elif data.labels.size < 2 * data.N:
        yield "With under two examples for each input a line fits almost any labels, and the theory is known to fail."
