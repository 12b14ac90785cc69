import itertools

import torch

import pblab


class Network(pblab.Rule):
    """F = ½Jw exp(o₂) softplus(o₁ − 2v),  w = 3/(2 + t),  v = uT/(Jw),  o a network of (v, T, w)

    A rule to train. w is roughly the angle that a good learner has reached by the time t, so the network works in
    units that stay the same. Untrained, it is near a smooth AdaTron with a margin.
    """

    def __init__(self, width: int = 8, seed: int = 0) -> None:
        super().__init__()
        sizes, generator = (3, width, width, 2), torch.Generator().manual_seed(seed)
        self.weights, self.offsets = torch.nn.ParameterList(), torch.nn.ParameterList()
        for inputs, outputs in itertools.pairwise(sizes):
            for kind, shape in ((self.weights, (outputs, inputs)), (self.offsets, (outputs,))):
                uniform = torch.rand(shape, generator=generator, dtype=torch.float64, device="cpu")
                kind.append((2 * uniform - 1) / inputs**0.5)

    def forward(self, J: torch.Tensor, u: torch.Tensor, T: torch.Tensor, *, t: torch.Tensor) -> torch.Tensor:
        linear, softplus = torch.nn.functional.linear, torch.nn.functional.softplus
        w = 3 / (2 + t)
        v = u * T / (J * w).clamp(min=1e-30)
        o = linear(torch.stack([(v / 2).clamp(-4, 4), T, w], -1), self.weights[0], self.offsets[0])
        for k in (1, 2):
            o = linear(softplus(o), self.weights[k], self.offsets[k])
        return J * w / 2 * o[..., 1].exp() * softplus(o[..., 0] - 2 * v)
