"""Whether a remedy really settles, and to two linear maps. It is tried on rows without any symmetry."""

import functools

import numpy as np
import torch
from torch import Tensor

from pblab._rule import probes
from pblab._rule.contract import outputs, probes_for
from pblab._rule.stepping import EXAMPLE_INPUTS, CallableRule
from pblab.theory._common.no_theory import NoTheory
from pblab.theory._settling.settled_remedy import SettledRemedy, Values

_ROWS = 64
_N = 16
_SIZES = (1.0, 1e-3, 1e3)  # a clip or a threshold may lie far from 1
_ROUNDING = 1e-8
_LATE = 1e9  # examples, at which float64 still shows what one does to a running mean
_DRIFT = 1e-3  # the mean change of a settled memory, over that of one example
_EARLY = (300, 1e4, 1e6)  # examples. The last of 300 moves the shipped maps by under 1%
_EARLY_CHANGE = 0.02


@functools.lru_cache(16)
def require_linear(rule: CallableRule) -> None:
    generator = np.random.default_rng(0)
    rows = 0.5 + generator.normal(size=(_ROWS, _N)) * generator.uniform(0.5, 1.5, _N)
    remedy = SettledRemedy(rule, rows)
    inputs = torch.from_numpy(rows)
    _require_settled_memory(remedy, inputs)
    identity = torch.eye(_N, dtype=torch.float64)
    input_map = remedy.transformed(identity)
    step_map = remedy.directions(identity)
    for size in _SIZES:
        if not _near(remedy.transformed(size * inputs), size * inputs @ input_map):
            raise NoTheory("its transform_input is not linear in the input")
        if not _near(remedy.directions(size * inputs), size * inputs @ step_map):
            raise NoTheory("its step is not linear in the input")
        _require_the_same_maps(remedy, _varied_example(remedy, inputs, size), input_map, step_map)
    _require_constant_in_time(remedy, inputs)
    require_symmetric(step_map)


def require_symmetric(step_map: Tensor) -> None:
    if not _near(step_map, step_map.T):
        raise NoTheory("the map of its step is not symmetric")
    values = torch.linalg.eigvalsh(step_map)
    if not (values[-1] > 0 and values[0] > -_ROUNDING * values[-1]):
        raise NoTheory("its step vanishes, or goes against the input")


def _near(found: Tensor, expected: Tensor, tolerance: float = _ROUNDING) -> bool:
    return bool((found - expected).norm() <= tolerance * expected.norm())


def _require_settled_memory(remedy: SettledRemedy, inputs: Tensor) -> None:
    rule = remedy.rule
    slow = outputs(rule, "update_memory", probes_for(rule, "update_memory")) if "update_memory" in rule.methods else {}
    at_last = remedy.step(remedy.example(inputs))
    late = remedy.step(remedy.example(inputs, _LATE))
    for entry in rule.memory:
        if entry.symbol not in remedy.assigned:
            continue
        if entry.symbol in slow:
            raise NoTheory(f"its memory {entry.key} is assigned both by update_memory and over the weights")
        settled = remedy.memory[entry.symbol].expand(len(inputs), -1)
        if not _near(at_last[entry.symbol], settled):
            raise NoTheory(f"its memory {entry.key} never settles: each example goes on changing it")
        changes = late[entry.symbol] - settled
        allowed = _DRIFT * changes.square().mean(0).sqrt() + 1e-14 * settled[0].abs()
        if not (changes.mean(0).abs() <= allowed).all():
            raise NoTheory(f"settle does not give its memory {entry.key} the value at which the inputs leave it")


def _varied_example(remedy: SettledRemedy, inputs: Tensor, size: float) -> Values:
    """With other labels, fields, steps, students and slow memory."""
    slow = [entry for entry in remedy.rule.numbers if entry.symbol not in remedy.assigned]
    columns = probes.with_memory(probes.usual_inputs(_ROWS), slow, _N)
    names = {*EXAMPLE_INPUTS, *(entry.symbol for entry in slow)} - {"seen"}
    varied = {name: torch.from_numpy(columns[name])[:, None] for name in names}
    varied |= {name: size * varied[name] for name in ("J", "u", "F", "step")}
    return remedy.example(inputs) | varied | {"student": size * inputs.flip(0, 1)}


def _require_the_same_maps(remedy: SettledRemedy, example: Values, input_map: Tensor, step_map: Tensor) -> None:
    student = example["student"]
    step = remedy.update(example)["student"] - student
    if not _near(step, example["step"] * example["xi"] @ step_map):
        raise NoTheory("its step is not ηTF/N times a fixed map of the input: it depends on the student or the label")
    if not _near(remedy.rule.apply("measured_weights", example)["student"], student @ input_map.T):
        raise NoTheory("its measured_weights does not give the raw input the student's field")


def _require_constant_in_time(remedy: SettledRemedy, inputs: Tensor) -> None:
    at_last = remedy.step(remedy.example(inputs))
    for seen in _EARLY:
        early = remedy.step(remedy.example(inputs, seen))
        if not all(_near(early[name], at_last[name], _EARLY_CHANGE) for name in ("xi", "student")):
            raise NoTheory("its maps change with the number of examples, even with its memory settled")
