"""What `Curves.meta` says of a result, beside its settings."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self, TypedDict

REVISION = 3  # of the theory. Earlier ones went on where they fail, on data and for a remedy at a weak bias
RELATIVE_ERRORS = ("Q", "J", "theta", "E_g")


class Failure(TypedDict):
    run: int
    t: float
    reason: str


class NonNormal(TypedDict):
    """The first and the last recorded time at which some run's fields are not normal, and the first cause."""

    vector: str  # "inputs", "teacher" or "student"
    t: float
    until: float


class Counted(TypedDict):
    """On how many fresh inputs each run's E_g is counted where its fields are not normal, and from which time on."""

    inputs: int
    t: float


@dataclass(frozen=True, kw_only=True)
class _Record:
    @classmethod
    def from_meta(cls, meta: Mapping[str, Any]) -> Self:
        return cls(**{each.name: meta[each.name] for each in dataclasses.fields(cls) if each.name in meta})

    def to_meta(self) -> dict[str, Any]:
        return dict(vars(self))


@dataclass(frozen=True, kw_only=True)
class Outcome(_Record):
    """Of a simulation.

    Attributes:
        examples: How many each run has learned.
        imprecise_from: The time by which float32 had grown too coarse.
    """

    examples: int = 0
    failures: list[Failure] = field(default_factory=list)
    imprecise_from: float | None = None
    non_normal: NonNormal | None = None
    counted: Counted | None = None

    @property
    def has_wrong_formula(self) -> bool:
        """Whether version 0.3 or earlier stored the formula's E_g where it fails."""
        return self.non_normal is not None and (self.counted is None or self.counted["t"] > self.non_normal["t"])

    def with_count(self, found: NonNormal, inputs: int) -> Self:
        """Over some later times."""
        non_normal = (self.non_normal or found) | {"until": found["until"]}
        counted = self.counted or Counted(inputs=inputs, t=found["t"])
        return dataclasses.replace(self, non_normal=non_normal, counted=counted)

    def up_to(self, t: float) -> Self:
        """Without what happened later."""
        found = self.non_normal
        if found and found["t"] > t:
            found = None
        elif found:
            found = found | {"until": min(found["until"], t)}
        failures = [failure for failure in self.failures if failure["t"] <= t]
        counted = self.counted if self.counted and self.counted["t"] <= t else None
        return dataclasses.replace(self, failures=failures, non_normal=found, counted=counted)


@dataclass(frozen=True, kw_only=True)
class Validity(_Record):
    """Of a theory.

    Attributes:
        rough: For each row, the span of t in which it is approximate.
        no_theory: Why it is NaN, if it is anywhere.
        cautions: What else there is to know of an approximate theory.
        revision: That of the solver. A theory that was stored without one has the first.
        errors: The standard errors of a theory that is sampled. They are absolute, but for `RELATIVE_ERRORS`.
            The flow has its own estimates of its largest errors.
        modes: With a spectrum, the inputs' effective rank, which stands for N in the corrections of finite size.
    """

    rough: list[list[float]] = field(default_factory=lambda: [[0.0, 0.0]])
    no_theory: str | None = None
    cautions: list[str] = field(default_factory=list)
    revision: int = 1
    errors: dict[str, float] = field(default_factory=dict)
    modes: float | None = None

    @property
    def messages(self) -> list[str]:
        return [self.no_theory, *self.cautions] if self.no_theory else self.cautions
