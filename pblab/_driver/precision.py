"""Noticing when float32 has grown too coarse for a run's updates."""

import numpy as np

from pblab._core.validation import Floats
from pblab._rule.setup import LearningSetup

_EPS = float(np.finfo(np.float32).eps)
_COARSE = 3e-3  # a number's rounding over its update's size. At 0.1 Hebb's E_g is off by a quarter
_RUNNING_MEAN_SLACK = 30  # a running mean's roundings mostly cancel, so it may go on this much longer


def is_too_coarse(setup: LearningSetup, seen: int, now: dict[str, Floats], lambda2: Floats, has_weights: bool) -> bool:
    """After `seen` examples. `now` has each run's quantities and memory."""
    rule = setup.rule
    N = setup.N
    if rule.memory and max(seen / _RUNNING_MEAN_SLACK, N) * _EPS > _COARSE:  # it moves by 1/N or 1/seen
        return True
    if not has_weights:
        return False
    rate = setup.eta.for_examples(max(seen - 1, 0), seen, N).sum() / N
    if 0 < rate * setup.weight_decay < _EPS / (10 * _COARSE):  # the torch engine rounds the factor 1 − ηγ/N itself
        return True

    # A typical weight's rounding, against the update for a typical mistake.
    J = now["J"]
    runs = len(J)
    inputs = {**now, "t": np.full(runs, seen / N), "lambda2": lambda2, "T": np.ones(runs)}
    inputs |= {memory.symbol: now[memory.record] for memory in rule.numbers}
    field = J / 2 if setup.has_axes else J * np.fmin(now["theta"], 1) / 2
    update = rate * np.max([np.abs(rule.on_arrays({**inputs, "u": u})) for u in (field, -field)], axis=0)
    rounding = J / N**0.5 * _EPS
    return bool(((update > 0) & (rounding > _COARSE * update)).any())
