"""What a solver is asked for."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from pblab._core.problem import Start
from pblab._core.validation import Floats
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
