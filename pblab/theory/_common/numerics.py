"""Two drivers that spend few evaluations of an expensive function."""

import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from scipy import integrate

from pblab._core.host import raise_if_stopped
from pblab._core.validation import Floats
from pblab.theory._common.no_theory import NoTheory

LOG_J_LIMIT = 336.0  # where the engines report that Q has left float64
_BUDGET = 20_000  # evaluations of a slope


def tolerances(first_memory: Floats, rtol: float, atol: list[float]) -> dict[str, Any]:
    """LSODA's, with those of the memory last. It may fall through many decades, as a variance does."""
    floors = [1e-18 * abs(value) or 1e-9 for value in first_memory]
    return {"rtol": np.array([rtol] * len(atol) + [1e-5] * len(floors)), "atol": atol + floors}


def steps(
    slope: Callable[[float, Floats], Floats], x: float, y: Floats, end: float, max_step: float, **options: Any
) -> Iterator[Any]:
    """The accepted steps of LSODA, each as its interpolant.

    A trial step may reach a state that has no theory although the solution does not. It is tried again shorter.
    """
    calls = itertools.count()

    def checked(x: float, y: Floats) -> Floats:
        raise_if_stopped()
        result = slope(x, y)
        next(calls)
        if not np.isfinite(result).all():
            raise NoTheory("the flow is not finite")
        return result

    longest = max_step
    successes = 0
    solver = None
    while x < end:
        if next(calls) > _BUDGET:
            raise NoTheory("the solver does not converge")
        solver = solver or integrate.LSODA(checked, x, y.copy(), end, max_step=longest, **options)
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "lsoda")
                if solver.step():
                    raise NoTheory("the solver does not converge")
        except NoTheory:
            if longest < 1e-3:
                raise
            longest = longest / 8
            successes = 0
            solver = None
            continue
        x = solver.t
        y = solver.y
        successes = successes + 1
        yield solver.dense_output()
        if longest < max_step and successes > 50:
            longest = max_step
            solver = None


def joined(pieces: list[Any]) -> Callable[[Floats], Floats]:
    solution: Callable[[Floats], Floats] = integrate.OdeSolution([pieces[0].t_old, *(p.t for p in pieces)], pieces)
    return solution


def interpolate_adaptively(
    x: Floats, evaluate: Callable[[list[int]], Iterable[Floats]], tolerance: Callable[[int], Floats | float], parts: int
) -> Floats:
    """`evaluate` at every index of the rising x, as far as it can by interpolating a few.

    It starts with equal parts. A part is halved until its middle value is where its neighbours predict it. `evaluate`
    is given all the indices of one round of halving, so that it can work on them side by side.
    """
    first = np.unique(np.abs(x - np.linspace(x[0], x[-1], parts + 1)[:, None]).argmin(1)).tolist()
    known = dict(zip(first, evaluate(first), strict=True))

    def between(left: int, points: Floats) -> Floats:
        order = sorted(known)
        begin = max(min(order.index(left) - 1, len(order) - 4), 0)
        near = order[begin : begin + 4]
        basis = [np.prod([(points - x[j]) / (x[i] - x[j]) for j in near if j != i], axis=0) for i in near]
        return np.tensordot(np.array(basis).T, np.array([known[index] for index in near]), 1)

    pending = list(itertools.pairwise(first))
    while wide := [(left, right) for left, right in pending if right - left > 1]:
        middles = [a + 1 + int(np.abs(x[a + 1 : b] - (x[a] + x[b]) / 2).argmin()) for a, b in wide]
        pending = []
        for (left, right), middle, value in zip(wide, middles, evaluate(middles), strict=True):
            guess = between(left, x[middle : middle + 1])[0]
            known[middle] = value
            allowed = tolerance(middle)
            both_missing = np.isnan(value) & np.isnan(guess)
            as_guessed = (np.abs(value - guess) <= allowed) | both_missing | np.isinf(allowed)
            if not as_guessed.all():
                pending += [(left, middle), (middle, right)]
    result = np.empty((x.size, *known[0].shape))
    for index, value in known.items():
        result[index] = value
    for left, right in itertools.pairwise(sorted(known)):
        if right - left > 1:
            result[left + 1 : right] = between(left, x[left + 1 : right])
            if np.isnan(result[left + 1])[np.isfinite(known[left] + known[right])].any():
                result[left + 1 : right] = list(evaluate([*range(left + 1, right)]))  # a neighbour is NaN
    return result
