"""Where the flow must stop, because the schedule, the target or the rule changes with time."""

from typing import NamedTuple

import numpy as np

from pblab._core.validation import Floats
from pblab._rule.contract import probes_for
from pblab._rule.setup import LearningSetup
from pblab.theory._common.no_theory import NoTheory

_SAMPLES = 2**13  # even in t, and as many even in ln t
_PROBES = 8
_JUMP = 1e-3  # of the size, from one example to the next
_ABRUPT = 4  # times the changes of the examples beside it
_VARIATION = 0.5  # of the size, between two stops
_MOST_STOPS = 300


class Stops(NamedTuple):
    """Times, each of a whole example. At a jump the new values hold from that time on."""

    times: Floats
    jumps: Floats
    is_timed: bool


def stops_of(setup: LearningSetup, last: float) -> Stops:
    N = setup.N
    timed = [code for code in (setup.target, setup.rule) if code and "t" in code.inputs]
    count = max(round(last * N), 2)

    def values_at(seen: Floats) -> Floats:
        """As [probes, times]."""
        rows = [setup.eta.at(seen / N)[None]]
        for code in timed:
            probes = {name: np.repeat(x[:_PROBES], seen.size, 0) for name, x in probes_for(code, "forward").items()}
            found = code.on_arrays(probes | {"t": np.tile(seen / N, _PROBES)})
            rows.append(found.reshape(_PROBES, seen.size, -1)[..., 0])
        return np.nan_to_num(np.concatenate(rows))

    if not (timed or setup.eta.function):
        return Stops(np.array([last]), np.zeros(0), is_timed=False)
    seen = np.unique(np.rint(np.append(np.linspace(0, count - 1, _SAMPLES), np.geomspace(1, count - 1, _SAMPLES))))
    values = values_at(seen)
    changes = _changes(values[:, :-1], values[:, 1:])
    cells = np.flatnonzero(changes > _JUMP)
    low, high = seen[cells], seen[cells + 1]
    while (high - low > 1).any():  # towards the half with the larger change
        middle = np.floor((low + high) / 2)
        at_low, at_middle, at_high = map(values_at, (low, middle, high))
        is_early = _changes(at_low, at_middle) > _changes(at_middle, at_high)
        low, high = np.where(is_early, low, middle), np.where(is_early, middle, high)
    jumps = high
    if cells.size:
        around = [values_at(each) for each in (np.maximum(low - 1, 0), low, high, np.minimum(high + 1, count - 1))]
        before, own, after = (_changes(*around[k : k + 2]) for k in range(3))
        jumps = high[own > np.maximum(_JUMP, _ABRUPT * np.maximum(before, after))]
    passed = np.flatnonzero(np.diff(np.floor(changes.cumsum() / _VARIATION)))
    times = np.union1d(np.union1d(jumps, seen[passed + 2]) / N, last)
    if times.size > _MOST_STOPS:
        raise NoTheory(f"its schedule, target or rule changes with time more than {_MOST_STOPS} times")
    return Stops(times, jumps / N, is_timed=True)


def _changes(first: Floats, second: Floats) -> Floats:
    """As a share of the size. The first row is η's, and the others are measured together."""
    sizes = np.abs(first) + np.abs(second) + np.finfo(float).tiny
    distances = np.abs(second - first)
    return np.asarray(
        2 * np.maximum(distances[0] / sizes[0], distances[1:].sum(0) / (sizes[1:].sum(0) + np.finfo(float).tiny))
    )
