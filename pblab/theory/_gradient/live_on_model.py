"""The user's own rule at the states of phase III's flow."""

from typing import Any

import torch
from torch import Tensor

from pblab._rule.rule import Rule
from pblab._rule.schedule import EtaLike
from pblab._rule.validated import ValidatedRule
from pblab.theory._common.examples import Inputs, State, broadcast_inputs
from pblab.theory._gradient.live_rule import LiveRule
from pblab.theory._perceptron.model import Model


class LiveOnModel(LiveRule):
    """A state y of the flow has the rows ln J, ln tan(θ/2) and the memory. They broadcast with t and the fields z."""

    def __init__(self, model: Model, given: ValidatedRule, rule: Rule, eta: EtaLike) -> None:
        super().__init__(given, model.setup.rule, rule, eta)
        self.model = model
        self._memory_sizes = [abs(value) or 1.0 for value in model.first_memory]

    def F(self, t: Any, y: Tensor, z: Tensor, alpha: Any = None) -> tuple[Tensor, Inputs]:
        """F at u = σJz for T = ±1 along the first of three axes, and the inputs."""
        model = self.model
        J = y[0].exp()
        theta = 2 * torch.atan(y[1].exp())
        inputs = broadcast_inputs(
            self.called,
            State(t, J / model.gains.input_across, theta, y[2:]),
            u=model.sigma * J * z,
            T=z.new_tensor([1, -1]).view(2, 1, 1),
            omega=theta.cos(),
            lambda1=model.sigma * alpha if alpha is not None and model.reads_lambda1 else model.lambda2,
            lambda2=model.lambda2,
        )
        return self.forward(inputs), inputs

    def memory_slopes(self, inputs: Inputs, F: Tensor, eta: Tensor) -> list[Tensor]:
        """N times each memory's change in one example."""
        N = self.model.memory_N
        return [N * change for change in self.memory_changes(inputs, F, eta, N)]

    def responses(self, t: Any, y: Tensor, z: Tensor, alpha: Any = None) -> Tensor:
        """All that the user's code adds to the flow, without units, along a new first axis. `name_of` says which."""
        F, inputs = self.F(t, y, z, alpha)
        eta = self.eta(t)
        slopes = zip(self.memory_slopes(inputs, F, eta), y[2:], self._memory_sizes, strict=True)
        relative = [slope / (value**2 + size**2).sqrt() for slope, value, size in slopes]
        return torch.stack([eta.expand_as(F), eta * F / inputs["J"], *relative])

    def name_of(self, response: int) -> str:
        memories = (f"The update of the memory {memory.key}" for memory in self.called.numbers)
        return ("The schedule", "F", *memories)[response]
