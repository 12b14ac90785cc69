from typing import Any

from torch import Tensor

from pblab._rule.earlier import make_earlier
from pblab._rule.rule import Example
from pblab.remedies._scaled import Scaled


class Standardised(Scaled):
    """ξ → M(sξ),  s = 1/(√v + 10⁻⁷|μ|),  M shrinks the mean sμ to |sμ|² ≤ max(keep·N, 1)

    μ and v are each input's running mean and variance (Welford, 1962). Every input gets the variance 1, and the mean
    input, which is the bias of Rae, Heimel and Coolen (2000), is shrunk by a linear map. So the answers do not depend
    on the inputs' units, nor with an intercept on their origins. The measured vector sMJ gives them from the raw input.

    Args:
        rule: The rule to wrap.
        keep: The largest squared length that the mean input keeps, over N.
    """

    def __init__(self, rule: Any, keep: float = 0.05) -> None:
        super().__init__(rule, keep)
        self.register_memory("input_variance", 0.0, per_weight=True)

    def spread_after(self, example: Example) -> Tensor:
        share = 1 / (example.seen + 1)
        deviation = example.xi - self.input_mean
        self.input_mean = self.input_mean + share * deviation
        self.input_variance: Tensor = (1 - share) * (self.input_variance + share * deviation * deviation)
        return self.input_variance.sqrt()

    def settle(self, mean: Tensor, variance: Tensor) -> None:
        self.input_mean = mean
        self.input_variance = variance

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if "shrinkage" in self._memory:  # pickled whole by release 0.3
            make_earlier(self)
