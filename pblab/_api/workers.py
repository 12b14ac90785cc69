"""Calling functions on any `concurrent.futures` executor."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, CancelledError, Executor, wait
from typing import Any, Self

import cloudpickle
import loky

one_at_a_time = threading.Lock()


def _execute(payload: bytes) -> Any:
    function, arguments = cloudpickle.loads(payload)
    return function(*arguments)


def _alone(function: Callable[..., Any], *arguments: Any) -> Any:
    """For matplotlib and scipy's integrators, which two threads of a worker may not use at once."""
    with one_at_a_time:
        return function(*arguments)


class Workers:
    """`count` tasks can run at once. Those left waiting are withdrawn, unless the executor is to be killed anyway."""

    def __init__(self, executor: Executor, count: int, withdraw: bool) -> None:
        self._executor, self._withdraw = executor, withdraw
        self.count, self.stopping = count, threading.Event()

    @classmethod
    @contextlib.contextmanager
    def of(cls, executor: Executor | None, count: int) -> Iterator[Self]:
        """Those of the executor, or else local processes that end with the block."""
        if executor:
            yield cls(executor, count, withdraw=True)
            return
        one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
        # Ctrl-C reaches the whole process group, and only this process should answer it. The timeout ends the
        # workers if this process is killed.
        local = loky.ProcessPoolExecutor(
            count, timeout=30, env=one_thread, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_IGN)
        )
        try:
            yield cls(local, count, withdraw=False)
        finally:
            local.shutdown(kill_workers=True)

    def map(self, function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> list[Any]:
        # cloudpickle sends a class from a file or a notebook by value, which an executor's own pickler may not.
        futures = [self._executor.submit(_execute, cloudpickle.dumps((function, call))) for call in calls]
        try:
            while not self.stopping.is_set():
                done, waiting = wait(futures, 0.2, FIRST_EXCEPTION)
                for future in done:
                    future.result()
                if not waiting:
                    return [future.result() for future in futures]
            raise CancelledError
        finally:
            for future in futures if self._withdraw else ():  # loky trips over a cancelled task when it is killed
                future.cancel()

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self.map(_alone, [(function, *arguments)])[0]
