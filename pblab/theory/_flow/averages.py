"""What the rule does on average, in each cluster, where the fields have a given normal law."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from pblab._core.step import loss_of, step_of
from pblab._rule.setup import LearningSetup
from pblab._rule.stepping import CallableRule
from pblab.theory._common.examples import memory_changes
from pblab.theory._common.slow_memory import memory_N
from pblab.theory._flow.packing import Packing
from pblab.theory._flow.quadrature import Law, Quadrature


class Code(NamedTuple):
    """The user's, frozen or under autograd."""

    rule: CallableRule
    eta: Callable[[float], Tensor]


class Averages:
    """Takes packed `moments` to packed `results`, both as [..., replicas, clusters, size].

    The moments are a `Law`, the units' lengths, the angle to a single teacher, and the memory. The results are ⟨δ⟩,
    H = ⟨δδᵀ⟩, δ's mean slope G, two moments of N times each memory's change, and the loss on noisy and on clean labels.
    """

    def __init__(self, setup: LearningSetup, code: Code, quadrature: Quadrature, lambda2: Tensor) -> None:
        K, M = setup.K, setup.M
        self.code = code
        self.memory_sizes = [K if memory.per_unit else 1 for memory in code.rule.numbers]
        count = (sum(self.memory_sizes),)
        self.moments = Packing(mean=(K,), along=(K, M), across=(K, K), J=(K,), theta=(), memory=count)
        self.results = Packing(delta=(K,), H=(K, K), G=(K, M + K), change=count, square=count, loss=(), error=())
        self.quadrature = quadrature
        self._regression = setup.source.regression
        self._lambda2 = lambda2
        self._N = memory_N(setup)

    def __call__(self, moments: Tensor, t: float, anchor: Tensor | None = None) -> Tensor:
        rule = self.code.rule
        given = self.moments.unpack(moments)
        near = None if anchor is None else _law_in(self.moments.unpack(anchor))
        examples = self.quadrature.examples(_law_in(given), t, near, lambda u, T: rule(self._inputs(given, u, T, t)))
        shape = examples.u.shape
        inputs = self._inputs(given, examples.u, examples.T, t)
        F = rule(inputs)
        delta = step_of(1, examples.T[..., None], F.reshape(shape), rule.is_delta)
        weighted = examples.weights[..., None] * delta
        inputs["output"] = rule.output(inputs)
        output = inputs["output"].reshape(shape[:-1])
        found = {
            "delta": weighted.sum(-2),
            "H": weighted.mT @ delta,
            "G": examples.slope(delta),
            "loss": (examples.weights * loss_of(output, examples.T, self._regression)).sum(-1),
            "error": (examples.clean_weights * loss_of(output, examples.clean, self._regression)).sum(-1),
        }
        changes = memory_changes(rule, rule.apply, inputs, F, self.code.eta(t), self._N)
        each = self._N * torch.cat([delta[..., :0], *(change.reshape(*shape[:-1], -1) for change in changes)], -1)
        found["change"] = (examples.weights[..., None] * each).sum(-2)
        found["square"] = (examples.weights[..., None] * each * each).sum(-2)
        return self.results.pack(moments.shape[:-1], found)

    def _inputs(self, given: dict[str, Tensor], u: Tensor, T: Tensor, t: float) -> dict[str, Tensor]:
        """With the examples on one axis."""
        rule = self.code.rule

        def flat(values: Tensor, of_units: bool = False) -> Tensor:
            """From [..., examples or 1, K or 1]."""
            return (
                values.expand(u.shape).flatten(0, -2)
                if of_units and rule.units
                else values[..., 0].expand(u.shape[:-1]).flatten()
            )

        theta = given["theta"][..., None, None]
        inputs = {"J": flat(given["J"][..., None, :], True), "u": flat(u, True), "T": flat(T[..., None])}
        inputs["t"] = u.new_full((), t).expand_as(inputs["T"])
        further = {"theta": theta, "omega": theta.cos(), "lambda2": self._lambda2[: u.shape[-4], None, None, :1]}
        inputs |= {name: flat(values) for name, values in further.items() if name in rule.inputs}
        memory = given["memory"][..., None, :].split(self.memory_sizes, -1) if rule.numbers else ()
        return inputs | {
            each.symbol: flat(values, each.per_unit) for each, values in zip(rule.numbers, memory, strict=True)
        }


def _law_in(moments: Mapping[str, Tensor]) -> Law:
    return Law(moments["mean"], moments["along"], moments["across"])
