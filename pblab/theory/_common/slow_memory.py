"""Whether a memory is slow, so that the theory may replace it by its mean and follow that in continuous time.

There are three tests, all at the run's own N. Probes reject what is plainly fast before anything is solved. Each
average over an example rejects a memory that has become fast. And a pass over the whole examples of a solution finds
what the solver has stepped over.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from pblab._core.validation import Floats, Integers
from pblab._rule import probes
from pblab._rule.setup import LearningSetup
from pblab._rule.stepping import Memory
from pblab.theory._common.examples import Inputs, State, memory_changes, rule_inputs
from pblab.theory._common.no_theory import NoTheory

_MOST_PER_UNIT_TIME = 10  # a slow memory changes by at most this many times its size in N examples,
_ALWAYS_SLOW = 1e-3  # or by this share in one, which leaves it a spread of 2% between runs
_LARGE_N = 10**6  # at a larger N a change of order 1/N would be lost in the memory's rounding
_SAME_SLOPE = 1e-6  # relative, between two values of N
_SHIFT = 0.1  # of a memory's size, by which it is moved to see how its change depends on itself
_EVERY_EXAMPLE = 2**18  # so many are tried one by one. Of later ones, those near round numbers are
_NEAR_ROUND = np.arange(-16, 17)
_MOST_MULTIPLES = 1000  # of N, that count as round
_FIRST_TRIED = 4  # the solver takes the examples before this one by one itself
_CELL_SHARE = 0.01  # of the time, between two samples that stand for the solver's,
_CELL_EXAMPLES = 8  # but at least so many examples
_OFF_WHOLE = 1 / math.pi  # no solver samples whole examples either
_MISSED_OF_SIZE = 0.01  # may pass between the samples,
_MISSED_OF_TOTAL = 0.02  # and this share of the recent change, as a smooth peak does
_STEEPEST_SETTLING = 8  # a running mean's change halves as the examples double, and this allows for its cube
_FIELDS = np.array([-0.4, 0.7, -1.3, 0.2])[:, None]  # u/J of a right and a wrong answer for each label
_LABELS = np.array([1.0, 1.0, -1.0, -1.0])[:, None]
_LAGS = np.array([0, 0.5, 0.5, 0])[:, None]  # in examples, or rounding could hide an event that lasts just one


class Ending(NamedTuple):
    t: float
    reason: str


def reads_seen(setup: LearningSetup) -> bool:
    """Whether the memory's update may depend on the number of examples."""
    rule = setup.rule
    if "update_memory" not in rule.methods:
        return False
    return not rule.programs or rule.programs["update_memory"].reads("seen")


def memory_N(setup: LearningSetup) -> int:
    """The N at which to take N times a memory's change: the run's own, unless a smaller one gives the same."""
    N = setup.N
    if N <= _LARGE_N or not setup.rule.numbers:
        return N
    inputs = _probes(setup)
    own = N * _changes(setup, inputs, N)
    smaller = _LARGE_N * _changes(setup, inputs, _LARGE_N)
    rounding = 8 * N * np.finfo(float).eps * _probed_sizes(setup, inputs)[:, None]
    return _LARGE_N if np.allclose(own, smaller, rtol=_SAME_SLOPE, atol=rounding, equal_nan=True) else N


def require_slow_on_probes(setup: LearningSetup, last: float) -> None:
    """The test before anything is solved, for a run up to the time `last`."""
    if not setup.rule.numbers:
        return
    N = setup.N
    inputs = _probes(setup)
    sizes = _probed_sizes(setup, inputs)
    changes = _changes(setup, inputs, N)
    at_larger_N = _changes(setup, inputs, 100 * N)
    limit = _slow_limit(inputs["t"] * N, N)
    for k, memory in enumerate(setup.rule.numbers):
        shifted = inputs | {memory.symbol: inputs[memory.symbol] + _SHIFT * sizes[k]}
        rate = np.abs(_changes(setup, shifted, N)[k] - changes[k]) / (_SHIFT * sizes[k])
        # A large change alone may only mean that the memory starts far below its later size.
        large = np.abs(changes[k]) > limit * sizes[k]
        forgets_quickly = (rate > limit) & (not setup.rule.is_delta)  # whose errors on the probes are far too large
        ignores_N = np.abs(at_larger_N[k]) > np.abs(changes[k]) / 2
        if (large & (forgets_quickly | ignores_N)).any():
            raise NoTheory(_fast(memory, np.nanmax(np.abs(changes[k])) / sizes[k], N))
    if reads_seen(setup):
        first = State(0.0, 1.0, 1.0, [memory.initial for memory in setup.rule.numbers])
        if ending := first_missed_change(setup, [first, first._replace(t=last)], last):
            raise NoTheory(ending.reason)


def require_slow_at(setup: LearningSetup, t: float, k: int, value: float, slope: float, mean_square: float) -> None:
    """The test of memory k during a solution, from the first two moments of N times its change."""
    N = setup.N
    memory = setup.rule.numbers[k]
    size = max(_first_size(memory), abs(value), abs(value + slope / N))
    share = math.sqrt(max(mean_square, 0)) / N / size
    if share > _slow_limit(t * N, N):
        raise NoTheory(_fast(memory, share, N))


def first_missed_change(
    setup: LearningSetup, path: Sequence[State], last: float, lambda2: float = 0.0
) -> Ending | None:
    """The test over whole examples, along a solution that is known at some rising times, up to the time `last`."""
    N = setup.N
    if not setup.rule.numbers or len(path) < 2:
        return None
    examples = _examples_to_try(N, int(min(path[-1].t * N, last * N, 2**53)))
    if examples.size <= _FIRST_TRIED:
        return None
    samples = _samples(float(examples[-1]))
    changes, sizes = _changes_along(setup, path, examples, lambda2)
    sampled, _ = _changes_along(setup, path, samples, lambda2)
    endings = []
    for k, memory in enumerate(setup.rule.numbers):
        if (at := _first_miss(examples, changes[k], sizes[k], samples, sampled[k], N)) is not None:
            reason = (
                f"its memory {memory.key} is not slow: it changes abruptly from one example to the next, by "
                f"t = {(at + 1) / N:.3g}. The theory needs a change that is smooth in time"
            )
            endings.append(Ending(max(at * (1 - _CELL_SHARE) - _CELL_EXAMPLES, 0) / N, reason))
        if (share := _early_jump(changes[k, :, :_EVERY_EXAMPLE], sizes[k], N)) is not None:
            endings.append(Ending(0.0, _fast(memory, share, N)))
    return min(endings, default=None)


def _slow_limit(seen: Floats | float, N: int) -> Floats:
    """The largest slow change as a share of the size. A running mean may begin with larger ones."""
    return np.asarray(np.maximum(_MOST_PER_UNIT_TIME / np.minimum(N, seen + 1), _ALWAYS_SLOW))


def _fast(memory: Memory, share: float, N: int) -> str:
    return (
        f"its memory {memory.key} is fast: one example changes it by {share:.2g} of its size, and at N = {N:,} the "
        f"theory allows {_slow_limit(N, N):.2g}. Divide its change by example.N, or raise N"
    )


def _first_size(memory: Memory) -> float:
    return abs(memory.initial) or 1.0


def _probes(setup: LearningSetup) -> Inputs:
    varied = probes.with_memory(probes.usual_inputs(), setup.rule.numbers)
    return {name: varied[name] for name in ("t", *setup.rule.takes("forward"))}


def _probed_sizes(setup: LearningSetup, inputs: Inputs) -> Floats:
    return np.array([np.abs(inputs[memory.symbol]).max() for memory in setup.rule.numbers])


def _changes(setup: LearningSetup, inputs: Inputs, N: int, eta: Floats | float = 1.0) -> Floats:
    """Hidden units are all given the same values, and the first stands for them."""
    rule = setup.rule
    shape = inputs["T"].shape
    wide = rule.wide_names("forward")
    flat = {name: np.broadcast_to(values, shape).ravel() for name, values in (inputs | {"eta": eta}).items()}
    flat |= {name: np.repeat(flat[name][:, None], setup.K, 1) for name in wide & flat.keys()}
    if rule.is_delta:
        flat["output"] = rule.output(rule.tensors(flat, "output")).double().numpy(force=True)
    changes = memory_changes(rule, rule.apply_to_arrays, flat, rule.on_arrays(flat), flat["eta"], N)
    return np.array([change.reshape(*shape, -1)[..., 0] for change in changes])


def _examples_to_try(N: int, count: int) -> Integers:
    first = np.arange(min(count, _EVERY_EXAMPLE))
    if count <= _EVERY_EXAMPLE:
        return first
    powers = [2**k for k in range(53)] + [digit * 10**k for k in range(15) for digit in range(1, 10)]
    round_numbers = np.append(powers, N * np.arange(_MOST_MULTIPLES))
    later = np.unique(round_numbers[:, None] + _NEAR_ROUND)
    return np.append(first, later[(later >= _EVERY_EXAMPLE) & (later < count)])


def _samples(last: float) -> Floats:
    """Numbers of examples that are not whole, from just below the first that is tried to just above the last."""
    samples = [_FIRST_TRIED - _OFF_WHOLE]
    while samples[-1] < last:
        samples.append(samples[-1] + max(_CELL_EXAMPLES + _OFF_WHOLE, _CELL_SHARE * samples[-1]))
    samples[-1] = last + _OFF_WHOLE
    return np.array(samples)


def _changes_along(
    setup: LearningSetup, path: Sequence[State], seen: Floats | Integers, lambda2: float
) -> tuple[Floats, Floats]:
    """Each memory's change as [memories, probes, seen], and its size as [memories, seen]."""
    N = setup.N
    t = np.minimum(seen / N, path[-1].t)
    known = np.array([[state.t, state.J, state.theta, *state.memory] for state in path]).T
    J, theta, *memory = (np.interp(t + _LAGS / N, known[0], values) for values in known[1:])
    geometry = {"omega": np.cos(theta), "lambda1": lambda2, "lambda2": lambda2}
    given = rule_inputs(setup.rule, State(t, J, theta, memory), J * _FIELDS, _LABELS, **geometry) | {"seen": seen}
    inputs = dict(zip(given, np.broadcast_arrays(*given.values()), strict=True))
    first_sizes = [[_first_size(entry)] for entry in setup.rule.numbers]
    return np.nan_to_num(_changes(setup, inputs, N, setup.eta.at(t))), np.maximum(np.abs(memory).max(1), first_sizes)


def _first_miss(
    examples: Integers, changes: Floats, sizes: Floats, samples: Floats, sampled: Floats, N: int
) -> int | None:
    """The example by which too much change has lain outside the range of the samples on either side of it."""
    sampled = ndimage.median_filter(sampled, (1, 3), mode="nearest")  # one sample that meets an event excuses none
    cell = np.maximum(np.searchsorted(samples, examples) - 1, 0)
    low = np.minimum(sampled[:, :-1], sampled[:, 1:])[:, cell]
    high = np.maximum(sampled[:, :-1], sampled[:, 1:])[:, cell]
    missed = np.abs(changes - np.clip(changes, low, high)).max(0)
    missed[:_FIRST_TRIED] = 0
    allowed = np.maximum(_MISSED_OF_SIZE, _slow_limit(N, N)) * sizes
    # Only recent change excuses a miss, or a long run would excuse any.
    total = np.cumsum(np.abs(changes).max(0))
    excess = np.cumsum(missed) - _MISSED_OF_TOTAL * total
    rise = excess - np.minimum(np.minimum.accumulate(excess), 0)
    beyond = np.flatnonzero(rise > allowed)
    return int(examples[beyond[0]]) if beyond.size else None


def _early_jump(changes: Floats, sizes: Floats, N: int) -> float | None:
    """A large early change that stops abruptly. Unlike a running mean's, its noise is not averaged away."""
    largest = np.abs(changes).max(0)
    early = np.arange(min(N // _MOST_PER_UNIT_TIME, largest.size // 2))
    shares = largest[early] / sizes[early]
    jumps = (shares > _slow_limit(N, N)) & (largest[early] > _STEEPEST_SETTLING * largest[2 * early + 1])
    return float(shares[jumps].max()) if jumps.any() else None
