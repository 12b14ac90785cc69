"""The process around pblab: how much of the machine it may use, and what its threads share."""

import contextlib
import contextvars
import math
import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError
from pathlib import Path

import psutil

_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_exclusive = threading.RLock()
_GRACE_SECONDS = 0.4  # two slices of a simulation, so that one under way can end and be saved


class Stop:
    """A request to stop, which a signal handler can make and any thread can see."""

    _since = math.inf

    def request(self) -> None:
        self._since = min(self._since, time.monotonic())

    @property
    def requested(self) -> bool:
        return self._since < math.inf

    @property
    def overdue(self) -> bool:
        """Work that is still going on must now be abandoned."""
        return time.monotonic() > self._since + _GRACE_SECONDS


stop_request: contextvars.ContextVar[Stop | None] = contextvars.ContextVar("stop_request", default=None)


def _renew_lock() -> None:
    """A forked child lacks the thread that may hold it."""
    global _exclusive
    _exclusive = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


@contextlib.contextmanager
def exclusive() -> Iterator[None]:
    """For work that borrows process-wide state: matplotlib's settings, warning filters, BLAS's threads and LSODA."""
    with _exclusive:
        yield


def raise_if_stopped() -> None:
    """Ctrl-C reaches the main thread alone, so long work on another thread asks."""
    if (request := stop_request.get()) and request.overdue:
        raise CancelledError


def usable_cores() -> int:
    """Within the process's affinity, its container's quota and its Slurm allocation."""
    import loky

    cores: int = loky.cpu_count()
    return min(cores, _slurm("CPUS_PER_TASK") or _slurm("CPUS_ON_NODE") or cores)


def free_memory() -> float:
    """Bytes, within the limits of a container and of a Slurm job."""
    slurm = _slurm("MEM_PER_NODE") or _slurm("MEM_PER_CPU") * (_slurm("CPUS_ON_NODE") or 1)
    limit = min([slurm * 2**20 or math.inf, *_cgroup_limits()])
    return max(min(psutil.virtual_memory().available, limit - psutil.Process().memory_info().rss), 0)


def _slurm(name: str) -> int:
    text = os.environ.get(f"SLURM_{name}", "")
    return int(text) if text.isdecimal() else 0


def _cgroup_limits() -> Iterator[int]:
    """Of the process's control group and of those above it, in both versions of the interface."""
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else ():
        _, controllers, group = line.split(":", 2)
        name, own = "memory.limit_in_bytes" if controllers else "memory.max", Path(group.lstrip("/"))
        for folder in (own, *own.parents) if controllers in ("", "memory") else ():
            with contextlib.suppress(OSError, ValueError):  # no file, or "max"
                yield int((_CGROUPS / controllers / folder / name).read_text())
