import math

import torch
from torch import Tensor

import pblab

DRIFTS = (0.0, 1e-4, 1e-2, 1.0)  # from a teacher that stays to one that is new within N examples
PENALTY = 0.45  # two mistakes more than a rival leave a learner a fifth of its trust
SHARED_TRUST = 1e-4  # so that one which has long been wrong leads again after about a dozen right answers
MOST_FULL = 64  # inputs, for which a full covariance costs about as much as all the rest
SURE = 2.0  # the uT beyond which a row is passed over. A learner would take a fourteenth of a doubtful row's step
ROUNDING = 1e-13  # a student that has shrunk by less has had no weight decay
LIMIT = 5.0  # of an input's size, so that one wild cell does not make a learner sure of that weight


class Pool(pblab.Rule):
    """J = Σ trust·w/√s over four probit learners w, whose variances gain q/N in each step, q = 0, 10⁻⁴, 10⁻², 1

    Each learner is the rule `probit`, and expects another speed of drift. One that errs loses trust, and a little of
    the trust is shared out evenly (Littlestone and Warmuth, 1994; Herbster and Warmuth, 1998). They see each input cut
    to ±5, so raw inputs need `+robust`. A row that the pool answers with confidence changes nothing.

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
        self.register_memory("learned", 0.0)  # the rows up to the last that was not passed over
        for k in range(len(DRIFTS)):
            self.register_memory(f"weights{k}", 0.0, per_weight=True)
            self.register_memory(f"variance{k}", prior, per_weight=True, matrix=bool(full) and k == 0)
            self.register_memory(f"trust{k}", 1 / len(DRIFTS))

    def suited_to(self, inputs: int) -> dict[str, bool]:
        return {"full": True} if self.full is None and inputs <= MOST_FULL else {}

    def forward(self, J: Tensor, u: Tensor, T: Tensor) -> Tensor:
        return torch.ones_like(u)  # the step's size needs the input, which only update_weights has

    def update_weights(self, student: Tensor, example: pblab.Example) -> Tensor:
        # The learners shrink as weight decay has shrunk the student.
        has_length = (example.seen > 0) & (example.J > 0)
        shrink = torch.where(has_length, student.norm(dim=-1, keepdim=True) / example.J, 1)
        rests = has_length & (example.u * example.T > SURE) & ((shrink - 1).abs() < ROUNDING)

        example = example._replace(xi=example.xi.clamp(-LIMIT, LIMIT))
        learners = [self.learn(k, student, shrink, example) for k in range(len(DRIFTS))]
        total = sum(each["trust"] for each in learners)
        parts = []
        for k, new in enumerate(learners):
            new["trust"] = (1 - SHARED_TRUST) * new["trust"] / total + SHARED_TRUST / len(DRIFTS)
            parts.append(new["trust"] * new.pop("s").rsqrt() * new["weights"])
            for name, value in new.items():
                self.assign(f"{name}{k}", value, rests)
        self.assign("learned", example.seen + 1, rests)
        return torch.where(rests, student, sum(parts[1:], parts[0]))

    def learn(self, k: int, student: Tensor, shrink: Tensor, example: pblab.Example) -> dict[str, Tensor]:
        """One learner's new memory, and its s. It begins at the student's start."""
        weights = shrink * torch.where(example.seen > 0, getattr(self, f"weights{k}"), student)
        is_full = self.full and k == 0
        variance = getattr(self, f"variance{k}")
        if DRIFTS[k]:
            variance = variance + DRIFTS[k] * (example.seen + 1 - self.learned)
        direction = (variance @ example.xi[..., None])[..., 0] if is_full else variance * example.xi
        s = 1 + (direction * example.xi).sum(-1, keepdim=True).clamp(min=0) / example.N
        z = (weights * example.xi).sum(-1, keepdim=True) * example.T / s.sqrt()
        r = math.sqrt(2 / math.pi) / torch.special.erfcx(-z.clamp(max=9) / math.sqrt(2))
        information = (r * (r + z)).clamp(0, 1)  # for a gross mistake the sum cancels
        root = direction * torch.sqrt(information / (s * example.N))
        # Rounding could take a variance below 0.
        variance = variance - root[:, :, None] * root[:, None, :] if is_full else (variance - root * root).clamp(min=0)
        trust = getattr(self, f"trust{k}") * torch.where(z < 0, PENALTY, 1)
        return {
            "weights": weights + example.step * r / s.sqrt() * direction,
            "variance": variance,
            "trust": trust,
            "s": s,
        }

    def assign(self, name: str, value: Tensor, rests: Tensor) -> None:
        setattr(self, name, torch.where(rests[..., None] if value.ndim == 3 else rests, getattr(self, name), value))
