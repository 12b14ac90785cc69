"""The files that `pblab new` writes."""

RULE = '''import torch

import pblab


class {name}(pblab.Rule):
    """F = max(kappa − uT/J, 0)"""  # the formula that `pblab rules` and TensorBoard show

    # Each argument is a parameter, which --set kappa=0.2 changes.
    def __init__(self, kappa=0.1):
        super().__init__()
        self.kappa = kappa

    # Each example ξ moves the student by (η/N) ξ T F. J is the student's length, u its field J·ξ, and T the
    # label ±1, so uT < 0 is a mistake. They are tensors with an element for each run: use torch.where, not `if`.
    # To know more, add any of `*, t, omega, theta, lambda1, lambda2` to the arguments.
    def forward(self, J, u, T):
        stability = u * T / J.clamp(min=1e-12)
        return torch.relu(self.kappa - stability)
'''


WITH_MEMORY = '''import torch

import pblab


class {name}(pblab.Rule):
    """F = (errors + kappa)·[uT ≤ 0], where errors is the recent share of mistakes"""

    # Each argument is a parameter, which --set kappa=0.2 changes.
    def __init__(self, kappa=0.1):
        super().__init__()
        self.kappa = kappa
        self.register_memory("errors", 0.5)  # one number for each run, and its first value

    # Each example ξ moves the student by (η/N) ξ T F. J is the student's length, u its field J·ξ, and T the
    # label ±1, so uT < 0 is a mistake. forward may read the memory, but not assign it.
    def forward(self, J, u, T):
        return torch.where(u * T <= 0, self.errors + self.kappa, 0)

    # After each step. The example has J, u, T, F, eta, step, seen and N. A memory that changes by about 1/N has a
    # theory. To change the step itself, or to keep a number for each weight, define update_weights.
    def update_memory(self, example):
        mistake = (example.u * example.T <= 0).float()
        self.errors = self.errors + (mistake - self.errors) / example.N
'''


WITH_UNITS = '''import torch

import pblab


class {name}(pblab.DeltaRule):
    """δₖ = (T − output) gain (1 − tanh²(gain·uₖ)),  output = Σ tanh(gain·uₖ)"""

    # Each argument is a parameter, which --set gain=0.5 or --set units=4 changes.
    def __init__(self, units={units}, gain=0.8):
        super().__init__(units)
        self.gain = gain
        # For a second layer that learns: self.register_memory("v", 1.0, per_unit=True), and update_memory.

    # The student's answer. u has the units' fields on its last axis, and the result has no such axis.
    def output(self, u):
        return torch.tanh(self.gain * u).sum(-1)

    # Each example ξ moves unit k by (η/N) δₖ ξ. J, the units' lengths, and u are [examples, units], and so is δ. The
    # label T is [examples], a real number or ±1: x[..., None] gives such a tensor the last axis.
    def forward(self, J, u, T):
        error = T - self.output(u)
        return error[..., None] * self.gain * (1 - torch.tanh(self.gain * u) ** 2)
'''


TARGET = '''import torch


# Each argument with a default is a parameter, which --set threshold=1 changes. y is the teacher's field B·ξ, with an
# element for each example. With --teachers M it has a last axis of M, which the result must not have.
# To know more, add any of `*, t, cluster` to the arguments.
def {name}(y, threshold=0.5):
    """tanh(y − threshold)"""
    # The label is the sign of this, or with --regression this itself. Use torch.where, not `if`.
    return torch.tanh(y - threshold)
'''
