"""What a solver is asked for, and how it answers."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from pblab._core.outcome import Validity
from pblab._core.problem import Start
from pblab._core.validation import Arrays, Floats
from pblab._results.curves import Curves
from pblab._rule.setup import LearningSetup

Starmap = Callable[[Callable[..., Any], list[Any]], Iterable[Any]]


class Teachers(NamedTuple):
    """Those of some runs. With `starts`, each run has its own."""

    lambda2: Floats
    starts: Sequence[Start] | None = None


class Request(NamedTuple):
    """Without `teachers` the answer is one row, for the whole ensemble."""

    setup: LearningSetup
    t: Floats
    method: str
    teachers: Teachers | None
    starmap: Starmap  # how several teachers are solved, and where
    progress: bool | None  # whether the steps on data have a bar
    as_guide: bool = False  # for a search whose result runs will judge. On data it then goes on where it fails

    def answer(self, method: str, lambda2: Floats, means: Arrays, spreads: Arrays, validity: Validity) -> Curves:
        """The arrays go by the names of `series`, with a row for each λ₂."""
        meta = self.setup.spec().but(method=method).to_meta() | validity.to_meta()
        return Curves(t=self.t, lambda2=lambda2, meta=meta, arrays=means, is_theory=True, _spread=spreads)
