"""Calling functions on any `concurrent.futures` executor, or on local processes that are replaced if they die."""

import contextlib
import io
import multiprocessing
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, wait
from typing import Any, Self

import cloudpickle

from pblab._compiler.calling import default_modes
from pblab._core.host import raise_if_stopped
from pblab._sources.source import Source

_ATTEMPTS = 3
_PATIENCE_SECONDS = 30.0
_held: dict[Hashable, Source] = {}  # in a worker: the last data sets that it was sent
_MOST_HELD = 2


class _NotHeld(Exception):
    """The worker has not been sent these data yet."""


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    """cloudpickle sends a class from a file or a notebook by value. A large source goes by its key."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.data: dict[Hashable, Source] = {}

    def persistent_id(self, value: Any) -> Any:
        if not (isinstance(value, Source) and value.is_large):
            return None
        key = (value.name, value.key)
        self.data[key] = value
        return key


def pack(call: Any) -> tuple[bytes, dict[Hashable, Source]]:
    file = io.BytesIO()
    packer = _Packer(file)
    packer.dump(call)
    return file.getvalue(), packer.data


def can_go_to_processes(value: Any) -> bool:
    """A pool's worker may start none, and a lock or an open file cannot be sent."""
    try:
        pack(value)
    except Exception:
        return False
    return not multiprocessing.current_process().daemon


def _execute(payload: bytes, data: dict[Hashable, Source]) -> Any:
    known = _held | data
    _held.update(data)
    for key in list(_held)[:-_MOST_HELD]:
        _held.pop(key, None)

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, key: Any) -> Source:
            if key not in known:
                raise _NotHeld
            return known[key]

    try:
        function, arguments = Unpacker(io.BytesIO(payload)).load()
    except _NotHeld:
        return _NotHeld
    with default_modes():
        return function(*arguments)


def _processes(count: int) -> Any:
    import loky

    one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    # Ctrl-C reaches the whole process group, and only this process should answer it. The timeout ends the
    # workers if this process is killed.
    return loky.ProcessPoolExecutor(
        count, timeout=30, env=one_thread, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_IGN)
    )


class Workers:
    """`count` tasks can run at once."""

    def __init__(self, executor: Executor | None, count: int) -> None:
        self._local = executor is None
        self._executor = executor or _processes(count)
        self.count = count
        self._lock = threading.Lock()
        self._waiting_since = time.monotonic()

    @classmethod
    @contextlib.contextmanager
    def of(cls, executor: Executor | None, count: int) -> Iterator[Self]:
        """Those of the executor, or else local processes that end with the block."""
        workers: Any = cls(executor, count)
        try:
            yield workers
        finally:
            if executor is None:
                workers._executor.shutdown(kill_workers=True)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self.map(function, [arguments])[0]

    def map(self, function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> list[Any]:
        tasks = [pack((function, call)) for call in calls]
        for _ in range(_ATTEMPTS - 1):
            executor = self._executor
            try:
                return self._map_on(executor, tasks)
            except (BrokenExecutor, RuntimeError) as error:
                has_died = isinstance(error, BrokenExecutor) or executor is not self._executor
                if not (self._local and has_died):
                    raise
                with self._lock:
                    if executor is self._executor:
                        self._executor = _processes(self.count)
        # In a process of its own, so that a task that kills its worker every time fails no other.
        alone = _processes(1)
        try:
            return self._map_on(alone, tasks)
        except BrokenExecutor as error:
            raise RuntimeError(f"Its worker died {_ATTEMPTS} times, perhaps for lack of memory.") from error
        finally:
            alone.shutdown(kill_workers=True)

    def _map_on(self, executor: Executor, tasks: list[tuple[bytes, Any]]) -> list[Any]:
        futures: list[Future[Any]] = [executor.submit(_execute, payload, {}) for payload, _ in tasks]
        try:
            while True:
                done, waiting = wait(futures, 0.1)
                lacking = [k for k, future in enumerate(futures) if future in done and future.result() is _NotHeld]
                for k in lacking:
                    futures[k] = executor.submit(_execute, *tasks[k])
                self._tell_of_waiting(bool(done))
                if not (waiting or lacking):
                    return [future.result() for future in futures]
                raise_if_stopped()
        finally:
            if not self._local:  # loky trips over a cancelled task when it is killed
                for future in futures:
                    future.cancel()

    def _tell_of_waiting(self, answered: bool) -> None:
        with self._lock:
            if answered:
                self._waiting_since = time.monotonic()
            elif not self._local and time.monotonic() > self._waiting_since + _PATIENCE_SECONDS:
                self._waiting_since = float("inf")
                print(f"No worker has answered for {_PATIENCE_SECONDS:g} seconds. Waiting for one.", file=sys.stderr)
