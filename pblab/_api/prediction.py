"""The theory for the runs of a simulation."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pblab._api.workers import Workers, can_go_to_processes
from pblab._compiler.calling import default_modes
from pblab._core.curves import Curves
from pblab._core.data import Data
from pblab._core.host import usable_cores
from pblab._core.problem import Start
from pblab._core.validation import Floats
from pblab._engines.batch import Batch

_ALONE_SECONDS = 5.0  # twice what worker processes take to start, so that a short theory never waits for them


@contextlib.contextmanager
def over_cores(cores: int, solved: Callable[[], object]) -> Iterator[Callable[..., Iterator[Any]]]:
    """A starmap for teachers, which moves to worker processes once it has taken long. It calls `solved` after each."""
    with contextlib.ExitStack() as stack:
        began, cores = time.monotonic(), min(cores, usable_cores()) if cores > 1 else 1
        workers = functools.cache(lambda: stack.enter_context(Workers.of(None, cores)))

        def starmap(function: Callable[..., Any], calls: list[Any]) -> Iterator[Any]:
            while calls:
                long = time.monotonic() - began > _ALONE_SECONDS
                apart = long and min(cores, len(calls)) > 1 and can_go_to_processes(calls[0])
                results = workers().map(function, calls) if apart else [function(*calls[0])]
                calls = calls[len(results) :]
                for result in results:
                    solved()
                    yield result

        yield starmap


@default_modes()
def theory_of(batch: Batch, t: Floats, lambda2: Floats, solved: Callable[[], object] = bool) -> Curves:
    from pblab.theory._solve import averaged, for_teachers  # scipy's solvers take a while to import

    setup = dataclasses.replace(batch.setup, rule=batch.setup.rule.in_float64())
    setup.require_unchanged()
    if isinstance(setup.problem, Data):
        return averaged(setup, t, "exact")
    starts = None
    if setup.student is not None:
        teachers, students = dataclasses.replace(batch, setup=setup, threads=0).weights()
        overlaps = np.transpose([(students * other).sum(1) for other in (students, teachers, setup.problem.bias)])
        starts = [Start(Q=Q, R=R, S=S) for Q, R, S in overlaps]
    with over_cores(batch.threads, solved) as starmap:
        return for_teachers(setup, t, lambda2, starts=starts, starmap=starmap)
