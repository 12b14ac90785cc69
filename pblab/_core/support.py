"""A run lists what it needs, and an engine or a solver what it supports. What is not listed is refused by name."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

Needs = dict[str, str]  # by name, each in words for a message

# Groups of needs that several engines meet whole.
LABELS = ("noise", "target", "teachers", "regression")
MODEL = (
    *LABELS,
    *("bias", "inputs=gaussian", "inputs=function", "spectrum", "clusters", "training_set", "teacher"),
    *("drift", "several drifting teachers"),
)
DATA = ("data", "regression", "order=random", "order=shuffled", "order=given")
STEPS = ("schedule", "weight_decay", "batch", "dtype=float64", "dtype=float32")
SCALAR_RULES = ("t", "omega", "theta", "lambda1", "lambda2", "memory", "update_memory", "delta", "output", "units")
VECTOR_RULES = ("memory per weight", "transform_input", "update_weights", "measured_weights")
GIVEN_STUDENTS = ("student", "several students")


class Unsupported(ValueError):
    """The message completes a sentence about an engine or a solver."""


@dataclass(frozen=True)
class Support:
    """What one engine or solver can do.

    Attributes:
        needs: The names of the needs that it meets.
        limit: Why it meets no others, in words that can be followed by ", so it does not take …".
        only_for: The needs without which it does not apply at all.
    """

    needs: frozenset[str]
    limit: str
    only_for: frozenset[str] = frozenset()

    @classmethod
    def of(cls, *needs: str, limit: str, only_for: Iterable[str] = ()) -> "Support":
        return cls(frozenset({*needs, *only_for}), limit, frozenset(only_for))

    def lacks(self, needs: Needs) -> list[str]:
        return [words for name, words in needs.items() if name not in self.needs]

    def require(self, needs: Needs) -> None:
        if self.lacks(needs):
            raise Unsupported(self.objection(needs))

    def objection(self, needs: Needs) -> str:
        return f"{self.limit}, so it does not take {'; nor '.join(self.lacks(needs))}"


class _Declares(Protocol):
    @property
    def support(self) -> Support: ...


Candidate = TypeVar("Candidate", bound=_Declares)


def nearest_to(candidates: Sequence[Candidate], needs: Needs) -> Candidate:
    """Of those that apply, the most specialised, and of those the first that lacks the fewest needs."""
    applicable = [each for each in candidates if each.support.only_for <= needs.keys()]
    return min(applicable, key=lambda each: (-len(each.support.only_for), len(each.support.lacks(needs))))
