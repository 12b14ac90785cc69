"""What a solver is asked for, and how it answers."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pblab._core.outcome import REVISION, Validity
from pblab._core.problem import Start
from pblab._core.record import quantities_with
from pblab._core.validation import Arrays, Floats
from pblab._results.curves import Curves
from pblab._rule.setup import LearningSetup

Starmap = Callable[[Callable[..., Any], list[Any]], Iterable[Any]]


class Teachers(NamedTuple):
    """Those of some runs. With `starts`, each run has its own."""

    lambda2: Floats
    starts: Sequence[Start] | None = None

    @classmethod
    def with_students(cls, teachers: ArrayLike, students: ArrayLike, mean_input: Floats, lambda2: Floats) -> "Teachers":
        teachers, students = np.broadcast_arrays(teachers, students)
        overlaps = [(students * other).sum(1) for other in (students, teachers, mean_input)]
        starts = [Start(Q=Q, R=R, S=S) for Q, R, S in zip(*overlaps, strict=True)]
        return cls(np.broadcast_to(lambda2, len(starts)).copy(), starts)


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

    def declined(self, method: str, reason: str) -> Curves:
        """Curves of NaN."""
        setup = self.setup
        units = (setup.K,) if setup.rule.units else ()
        teachers = (setup.M,) if setup.source.teachers else ()
        E_g, Q, S, R = (np.full((1, self.t.size, *axes), np.nan) for axes in ((), units * 2, units, units + teachers))
        unknown = quantities_with(E_g, Q, S, R) | dict.fromkeys(setup.source.error_names, E_g)
        validity = Validity(no_theory=f"There is no theory for {setup.rule.name}: {reason}.", revision=REVISION)
        return self.answer(method, np.full((1, *teachers), np.nan), unknown, unknown, validity)
