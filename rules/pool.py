import math

import torch
from torch import Tensor

import pblab

DRIFTS = (0.0, 1e-4, 1e-2, 1.0)  # from a teacher that stays to one that is new within N examples
PENALTY = 0.45  # two mistakes more than a rival leave a learner a fifth of its trust
SHARED_TRUST = 1e-4  # so that one which has long been wrong leads again after about a dozen right answers
MOST_FULL = 64  # inputs, for which a full covariance costs about as much as all the rest
LIMIT = 5.0  # of an input's size, so that one wild cell does not make a learner sure of that weight


class Pool(pblab.Rule):
    """J = Σ trust·w/√s over four probit learners w, whose variances gain q/N in each step, q = 0, 10⁻⁴, 10⁻², 1

    Each learner is the rule `probit`, and expects another speed of drift. One that errs loses trust, and a little of
    the trust is shared out evenly (Littlestone and Warmuth, 1994; Herbster and Warmuth, 1998). They see each input cut
    to ±5, so raw inputs need `+robust`.

    Args:
        prior: N times each weight's variance at the start.
        full: Whether the learner with q = 0 has a full covariance, as `kalman` does. Unless that is said, it has one in
            a `Classifier` of up to 64 inputs.
    """

    def __init__(self, prior: float = 5.0, full: bool | None = None) -> None:
        super().__init__()
        if not prior > 0:
            raise ValueError(f"prior is {prior}, but must be above 0")
        self.prior = prior
        self.full = full
        for k in range(len(DRIFTS)):
            self.register_memory(f"weights{k}", 0.0, per_weight=True)
            self.register_memory(f"variance{k}", prior, per_weight=True, matrix=bool(full) and k == 0)
            self.register_memory(f"trust{k}", 1 / len(DRIFTS))

    def suited_to(self, inputs: int) -> dict[str, bool]:
        return {"full": True} if self.full is None and inputs <= MOST_FULL else {}

    def forward(self, J: Tensor, u: Tensor, T: Tensor) -> Tensor:
        return torch.ones_like(u)  # the step's size needs the input, which only update_weights has

    def update_weights(self, student: Tensor, example: pblab.Example) -> Tensor:
        example = example._replace(xi=example.xi.clamp(-LIMIT, LIMIT))
        answers, trusts = zip(*(self.learn(k, student, example) for k in range(len(DRIFTS))), strict=True)
        shares = [(1 - SHARED_TRUST) * trust / sum(trusts) + SHARED_TRUST / len(DRIFTS) for trust in trusts]
        for k, share in enumerate(shares):
            setattr(self, f"trust{k}", share)
        parts: list[Tensor] = [share * answer for share, answer in zip(shares, answers, strict=True)]
        return sum(parts[1:], parts[0])

    def learn(self, k: int, student: Tensor, example: pblab.Example) -> tuple[Tensor, Tensor]:
        """One learner's step. Returns its weights over √s, and its trust."""
        # It begins at the student's start, and shrinks as weight decay has shrunk the student.
        weights = torch.where(example.seen > 0, getattr(self, f"weights{k}"), student)
        has_length = (example.seen > 0) & (example.J > 0)
        shrink = torch.where(has_length, student.norm(dim=-1, keepdim=True) / example.J, 1)

        is_full = self.full and k == 0
        variance = getattr(self, f"variance{k}")
        if DRIFTS[k]:
            variance = variance + DRIFTS[k]
        direction = (variance @ example.xi[..., None])[..., 0] if is_full else variance * example.xi
        s = 1 + (direction * example.xi).sum(-1, keepdim=True).clamp(min=0) / example.N
        z = shrink * (weights * example.xi).sum(-1, keepdim=True) * example.T / s.sqrt()
        r = math.sqrt(2 / math.pi) / torch.special.erfcx(-z.clamp(max=9) / math.sqrt(2))
        information = (r * (r + z)).clamp(0, 1)  # for a gross mistake the sum cancels
        weights = shrink * weights + example.step * r / s.sqrt() * direction
        root = direction * torch.sqrt(information / (s * example.N))
        # Rounding could take a variance below 0.
        variance = variance - root[:, :, None] * root[:, None, :] if is_full else (variance - root * root).clamp(min=0)
        setattr(self, f"weights{k}", weights)
        setattr(self, f"variance{k}", variance)
        return weights * s.rsqrt(), getattr(self, f"trust{k}") * torch.where(z < 0, PENALTY, 1)
