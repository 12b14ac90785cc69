"""E_g along the flow, from the exact law of the fields."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from pblab._core.validation import Floats
from pblab._errors.judge import Judge
from pblab._errors.on_normal_fields import generalization_errors
from pblab._rule.stepping import Memory
from pblab.theory._flow.equations import Equations


def errors_at(equations: Equations, packed: Tensor, t: float) -> Floats:
    """For each replica, from its moments."""
    moments = {name: values.numpy() for name, values in equations.averages.moments.unpack(packed).items()}
    replicas, clusters, _ = packed.shape
    of_teachers = np.pad(equations.teachers_roots.numpy(), ((0, 0), (0, 0), (0, equations.K)))
    of_units = np.concatenate([moments["along"], moments["across"]], -1)
    roots = np.concatenate([of_teachers[:, None].repeat(clusters, 1), of_units], -2)
    means = np.concatenate([equations.teachers_means.numpy(), moments["mean"]], -1)
    memory = {each.symbol: values for each, values in by_memory(equations, moments["memory"][:, 0])}
    judge = Judge(equations.setup, np.full(replicas, t), memory)
    return generalization_errors(judge, means, roots @ roots.mT, equations.shares.numpy(), np.zeros(replicas, np.int64))


def by_memory(equations: Equations, packed: Floats) -> Iterator[tuple[Memory, Floats]]:
    parts = np.split(packed, np.cumsum(equations.averages.memory_sizes), -1)
    for memory, part in zip(equations.setup.rule.numbers, parts, strict=False):
        yield memory, part if memory.per_unit else part[..., 0]
