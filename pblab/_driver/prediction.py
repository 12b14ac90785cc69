"""The theory for the runs of a simulation."""

import contextlib
import contextvars
import dataclasses
import importlib
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from pblab._compiler.calling import default_modes
from pblab._core.host import usable_cores
from pblab._core.validation import Floats
from pblab._driver.workers import Workers, can_go_to_processes
from pblab._engines.batch import Batch
from pblab._results.curves import Curves

_ALONE_SECONDS = 1.0  # about three teachers. If that is all, the theory ends before a worker could help
_MOST_CORES = 8  # a round of teachers is seldom longer, and each worker takes the memory of a torch process


class _Helpers:
    """Solves teachers here, and on workers too once those are ready. They are started late, and never awaited."""

    def __init__(self, cores: int, solved: Callable[[], object], stack: contextlib.ExitStack) -> None:
        self._count = min(cores, usable_cores(), _MOST_CORES) - 1 if cores > 1 else 0
        self._solved = solved
        self._began = time.monotonic()
        self._stack = stack
        self._background = stack.enter_context(ThreadPoolExecutor(1))
        self._starting: Future[list[Any]] | None = None

    def starmap(self, function: Callable[..., Any], calls: list[Any]) -> Iterator[Any]:
        while calls:
            own, *others = calls[: 1 + self._count]
            elsewhere = self._hand_over(function, others) if others and self._can_take(own) else None
            results = [function(*own)]
            if elsewhere:
                results += elsewhere.result()
            calls = calls[len(results) :]
            for result in results:
                self._solved()
                yield result

    def _can_take(self, call: Any) -> bool:
        if time.monotonic() - self._began <= _ALONE_SECONDS or not can_go_to_processes(call):
            return False
        if self._starting is None:
            self._workers = self._stack.enter_context(Workers.of(None, self._count))
            self._starting = self._hand_over(_import_theory, [()] * self._count)
        return self._starting.done()

    def _hand_over(self, function: Callable[..., Any], calls: list[Any]) -> Future[list[Any]]:
        return self._background.submit(contextvars.copy_context().run, self._workers.map, function, calls)


@contextlib.contextmanager
def over_cores(cores: int, solved: Callable[[], object]) -> Iterator[Callable[..., Iterator[Any]]]:
    """A starmap for teachers, which calls `solved` after each."""
    with contextlib.ExitStack() as stack:
        yield _Helpers(cores, solved, stack).starmap


def _import_theory() -> None:
    importlib.import_module("pblab.theory._solve")


@default_modes()
def theory_of(
    batch: Batch, t: Floats, lambda2: Floats, solved: Callable[[], object] = lambda: None, progress: bool | None = False
) -> Curves:
    from pblab.theory._common.request import Teachers  # scipy's solvers take a while to import
    from pblab.theory._solve import solve_setup

    setup = dataclasses.replace(batch.setup, rule=batch.setup.rule.in_float64())
    setup.require_unchanged()
    teachers = None
    if setup.source.has_teacher and not setup.has_axes:
        teachers = Teachers(lambda2)
        if setup.student is not None:
            vectors, students = dataclasses.replace(batch, setup=setup, threads=0).weights()
            assert vectors is not None
            teachers = Teachers.with_students(vectors, students, setup.source.mean_input(), lambda2)
    with over_cores(batch.threads, solved) as starmap:
        return solve_setup(setup, t, teachers=teachers, starmap=starmap, progress=progress)
