"""Fixed inputs on which rules are checked, and by which a stored run knows its rule. They never change."""

import itertools
import math
from collections.abc import Sequence
from typing import cast

import numpy as np

from pblab._core.step import step_of
from pblab._core.validation import Floats
from pblab._rule.rule import TARGET_INPUTS
from pblab._rule.stepping import CallableRule, Memory

_UNITS_APART = 7  # probes. It has no factor in common with their number, so all units differ


def evenly(count: int) -> list[Floats]:
    """Weyl sequences in (0, 1), which no library's generator can alter."""
    return [np.arange(1, count + 1, dtype=np.float64) * math.sqrt(prime) % 1 for prime in (2, 3, 5, 7, 11, 13, 17)]


def usual_inputs(count: int = 96) -> dict[str, Floats]:
    """Values that any run meets, so that every rule must be finite on them."""
    length, field, label, time, angle, first, second = evenly(count)
    J = 0.3 + 2.7 * length
    theta = 0.4 + angle
    values = {"J": J, "u": J * (5 * field - 2.5), "T": np.where(label < 0.5, -1.0, 1.0), "t": 0.01 + 30 * time**2}
    return {**values, "omega": np.cos(theta), "theta": theta, "lambda1": 2 * first - 1, "lambda2": 2 * second - 1}


def wide_inputs(count: int = 192) -> dict[str, Floats]:
    """Values over many decades, with the ties u = 0 and J = 0."""
    length, field, label, time, angle, first, second = evenly(count)
    J = 10 ** (4 * length - 2)
    theta = np.pi * angle**3
    J[::48] = 0
    u = J * (6 * field - 3) ** 3
    u[::7] = 0
    values = {"J": J, "u": u, "T": np.where(label < 0.5, -1.0, 1.0), "t": 10 ** (9 * time - 3)}
    return {**values, "omega": np.cos(theta), "theta": theta, "lambda1": 8 * first - 4, "lambda2": 4 * second - 2}


def all_inputs() -> dict[str, Floats]:
    usual = usual_inputs()
    wide = wide_inputs()
    return {name: np.concatenate([usual[name], wide[name]]) for name in usual}


def with_memory(
    inputs: dict[str, Floats], memory: Sequence[Memory], N: int = 7, vary: bool = True
) -> dict[str, Floats]:
    """Adds the rest of an example, and values of the memory round its first ones, or those themselves."""
    count = inputs["J"].size
    columns = (np.arange(1, count + 1) * math.sqrt(k + 0.3) % 1 for k in itertools.count(19))
    F = np.where(np.arange(count) % 4, next(columns), 0)
    eta = 0.5 + next(columns)
    example = {
        "F": F,
        "eta": eta,
        "step": step_of(eta / N, inputs["T"], F, is_delta=False),
        "N": np.full(count, float(N)),
    }
    example["seen"] = np.arange(count, dtype=np.float64) if vary else np.zeros(count)
    for entry, x in zip(memory, columns, strict=False):
        offset = entry.initial * (x - 0.5) if entry.initial else x
        example[entry.symbol] = entry.initial + offset if vary else np.full(count, entry.initial)
    return inputs | example


def with_weights(memory: Sequence[Memory], N: int = 7, vary: bool = True) -> dict[str, Floats]:
    """For `update_weights`: numbers as [runs, 1] and vectors as [runs, N]."""
    values = {name: column[:, None] for name, column in with_memory(usual_inputs(24), memory, N, vary).items()}
    student, xi, scatter, *_ = (column.reshape(24, N) for column in evenly(24 * N))
    factors = 1 + (scatter - 0.5) if vary else np.ones_like(scatter)
    vectors = {m.symbol: values[m.symbol] * factors for m in memory if m.per_weight}
    for m in memory:
        if m.matrix:  # positive, and not symmetric
            mixing = (scatter[:, :, None] - 0.5) * xi[:, None] / N if vary else 0
            vectors[m.symbol] = values[m.symbol][..., None] * (np.eye(N) + mixing)
    return values | vectors | {"student": 2 * student - 1, "xi": 3 * xi - 1}


def adapted(inputs: dict[str, Floats], rule: CallableRule, method: str) -> dict[str, Floats]:
    """With what a target or a `DeltaRule` has beyond a `Rule`'s inputs."""
    places = np.arange(len(inputs["J"])).reshape(inputs["J"].shape)
    if rule.inputs[0] in TARGET_INPUTS:
        y = inputs["u"] / np.where(inputs["J"] > 0, inputs["J"], 1)
        inputs = inputs | {"y": y, "cluster": np.asarray(places // 2 % cast(int, rule.rule.clusters), np.float64)}
    if rule.is_delta:
        real_labels = inputs["T"] * np.where(places % 3, 1, 3 * (places * math.sqrt(19) % 1))
        inputs = inputs | {"T": real_labels, "output": inputs["u"] / (1 + inputs["J"])}
    shifts = _UNITS_APART * np.arange(rule.width or 0)
    wide = rule.wide_names(method) & inputs.keys()
    return inputs | {name: inputs[name][(places[:, None] + shifts) % places.size] for name in wide}
