"""Rules that between them use every operator, in awkward ways. Every target must give their modules' values."""

import math
import random

import torch
import torch.nn.functional as nn
from torch import special


def _masked(J, u, T):
    F = torch.zeros_like(u)
    F[u * T < 0] = 0.1
    alias = F.detach()
    alias += J
    return F.clamp_(max=2)


AWKWARD = {
    "arithmetic": lambda J, u, T: (1 - u) * T / (J + 2) + 3 / (1 + J) - torch.add(-u, J, alpha=0.3).abs(),
    "powers": lambda J, u, T: u**2 + u**3 + J**0.5 + (J + 1) ** -1.5 + 2**T + J.sqrt() + (1 + J).rsqrt() + u.square(),
    "negative base": lambda J, u, T: torch.where(u.abs() < 9, 0, u ** (T + 1.5)) + T**3 + (0 * u) ** 0,
    "comparisons": lambda J, u, T: (
        (u < 0) * 1 + (u <= 0) * 2 + (u > J) * 4 + (u >= 0) * 8 + (u == 0) * 16 + (T != 1) * 32
    ),
    "logic": lambda J, u, T: ((u > 0) & (T > 0) | ~(J > 1)) ^ torch.logical_and(u, T + 1) ^ torch.logical_not(u),
    "bool sums": lambda J, u, T: ((u > 0) + (T > 0)) * 0.1 + (u > 0).float() * 0.3 + (T > 0).int() / 3,
    "casts": lambda J, u, T: u.float() + u.half() + u.to(torch.float32) + J.long() + (-J).int() + u.bool().type_as(u),
    "where": lambda J, u, T: torch.where(u * T < 0, 0.1, 0.0) + u.where(T > 0, J) + u.masked_fill(u > 1, 0.7),
    "constants": lambda J, u, T: torch.tensor(0.1) * u + torch.full_like(u, 0.3) + torch.ones(u.shape) / 7,
    "in place": _masked,
    "clamps": lambda J, u, T: u.clamp(-1, 2) + u.clip(min=-J) + torch.max(u, T) + torch.minimum(u, J) + nn.hardtanh(u),
    "NaN": lambda J, u, T: torch.where(J > 0, 0, (u / J).relu().isnan() + 2 * (u / J).sign() + (1 / J).isinf() * 4.0),
    "steps": lambda J, u, T: (
        torch.heaviside(u, torch.tensor(0.5)) + u.sign() + u.floor() + u.ceil() + (T * 2.5).round()
    ),
    "division": lambda J, u, T: (
        u % 0.75 + torch.fmod(u, -0.75) + u // 0.75 + u.div(2, rounding_mode="trunc") + u.frac()
    ),
    "exp": lambda J, u, T: (-u.abs()).exp() + (-J).expm1() + (J + 1).log() + J.log1p() + (J + 1).log2() + T.exp2(),
    "tiny": lambda J, u, T: (J * 1e-12).expm1() * 1e12 + (J * 1e-12).log1p() * 1e12 + (J * 1e-12).tanh() * 1e12,
    "erf": lambda J, u, T: u.erf() + u.erfc() + special.ndtr(u) + special.erfcx(u.abs()) + special.erfcx(-T),
    "tails": lambda J, u, T: special.log_ndtr(u) + torch.erfc(J.clamp(max=8)).log(),
    "sigmoids": lambda J, u, T: u.sigmoid() + u.tanh() + nn.softplus(u, beta=2) + nn.logsigmoid(u) + nn.softsign(u),
    "activations": lambda J, u, T: nn.leaky_relu(u, 0.2) + nn.elu(u) + nn.silu(u) + nn.gelu(u) + nn.relu(-u),
    "circular": lambda J, u, T: (
        J.sin() + J.cos() + (T / 2).tan() + u.atan() + torch.atan2(u, T) + (T / 3).asin() + (T / 4).acos()
    ),
    "hyperbolic": lambda J, u, T: T.sinh() + (T / 2).cosh() + u.asinh() + (J + 1.5).acosh() + (T / 3).atanh(),
    "more activations": lambda J, u, T: (
        nn.threshold(u, 0.3, 2.0) + nn.hardsigmoid(u) + nn.mish(u) + (0.5 + T / 4).logit()
    ),
    "a distribution": lambda J, u, T: torch.distributions.Normal(0.1, 2.0).cdf(u),
    "pairs": lambda J, u, T: torch.logaddexp(u, T) + torch.hypot(u, J) + torch.lerp(u, J, 0.3),
    "keywords": lambda J, u, T, *, t, omega, theta, lambda1, lambda2: t + 2 * omega + 3 * theta + lambda1 * lambda2,
    "a number": lambda J, u, T: math.pi,
    "an input": lambda J, u, T: u,
}

_UNARY = [
    *(torch.neg, torch.abs, torch.sign, torch.relu, torch.tanh, torch.sigmoid, torch.erf, torch.erfc, torch.atan),
    *(
        nn.softplus,
        nn.logsigmoid,
        nn.elu,
        torch.asinh,
        special.ndtr,
        lambda x: x.abs().sqrt(),
        lambda x: x.abs().log1p(),
    ),
    *(lambda x: (-x.abs()).exp(), lambda x: x.clamp(-0.3, 1.7) ** 3, lambda x: (x > 0.21).float(), lambda x: 0.1 - x),
]
_BINARY = [
    *(torch.add, torch.sub, torch.mul, torch.maximum, torch.minimum, torch.logaddexp),
    *(
        lambda x, y: x / (1 + y * y),
        lambda x, y: torch.where(x < 0.37, y, 0.1),
        lambda x, y: ((x > 0.1) ^ (y < 0.3)) * 0.7,
    ),
]


def random_rule(seed):
    def forward(J, u, T):
        chooser, values = random.Random(seed), [J, u, T, u * T]
        for _ in range(12):
            if chooser.random() < 0.5:
                values.append(chooser.choice(_UNARY)(values[-1]))
            else:
                values.append(chooser.choice(_BINARY)(values[-1], chooser.choice(values[:-1])))
        return values[-1]

    return forward
