"""The theory for the runs of a simulation."""

import contextlib
import contextvars
import dataclasses
import functools
import importlib
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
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

_ALONE_SECONDS = 1.0  # about three teachers. If that is all, the theory ends before a worker could help
_MOST_CORES = 8  # a round of teachers is seldom longer, and each worker takes the memory of a torch process


@contextlib.contextmanager
def over_cores(cores: int, solved: Callable[[], object]) -> Iterator[Callable[..., Iterator[Any]]]:
    """A starmap for teachers, which calls `solved` after each. Workers join in once they are ready, never awaited."""
    with ThreadPoolExecutor(1) as beside, contextlib.ExitStack() as stack:
        began, helpers = time.monotonic(), min(cores, usable_cores(), _MOST_CORES) - 1 if cores > 1 else 0
        workers = functools.cache(lambda: stack.enter_context(Workers.of(None, helpers)))

        def hand_over(function: Callable[..., Any], calls: list[Any]) -> Future[list[Any]]:
            return beside.submit(contextvars.copy_context().run, workers().map, function, calls)

        starting = functools.cache(lambda: hand_over(_import_theory, [()] * helpers))

        def starmap(function: Callable[..., Any], calls: list[Any]) -> Iterator[Any]:
            while calls:
                long, others = time.monotonic() - began > _ALONE_SECONDS, calls[1 : 1 + helpers]
                shared = long and others and can_go_to_processes(calls[0]) and starting().done()
                elsewhere = hand_over(function, others) if shared else None
                results = [function(*calls[0]), *(elsewhere.result() if elsewhere else ())]
                calls = calls[len(results) :]
                for result in results:
                    solved()
                    yield result

        yield starmap


def _import_theory() -> None:
    importlib.import_module("pblab.theory._solve")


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
