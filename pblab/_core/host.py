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
from typing import Any, NamedTuple

import psutil


class _CgroupFiles(NamedTuple):
    limit: str
    usage: str
    cache: tuple[str, ...]  # keys of memory.stat


_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_FILES = {  # by the controllers' name in the two versions of the interface
    "": _CgroupFiles("memory.max", "memory.current", ("inactive_file", "active_file")),
    "memory": _CgroupFiles(
        "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_inactive_file", "total_active_file")
    ),
}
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
    """Bytes, within the limits of the process, of its container and of a Slurm job."""
    own = psutil.Process().memory_info()
    free = [psutil.virtual_memory().available, *_free_by_ulimit(own), *_free_in_cgroups(own.rss)]
    if megabytes := _slurm("MEM_PER_NODE") or _slurm("MEM_PER_CPU") * (_slurm("CPUS_ON_NODE") or 1):
        free.append(megabytes * 2**20 - own.rss)
    return float(max(min(free), 0))


def _slurm(name: str) -> int:
    text = os.environ.get(f"SLURM_{name}", "")
    return int(text) if text.isdecimal() else 0


def _free_by_ulimit(own: Any) -> Iterator[int]:
    """Under `ulimit -v` and `ulimit -d`, on the systems that enforce them."""
    for name, used in (("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")):
        if hasattr(psutil, name):
            limit, _ = psutil.Process().rlimit(getattr(psutil, name))
            if limit != psutil.RLIM_INFINITY:
                yield limit - getattr(own, used)


def _free_in_cgroups(own: int) -> Iterator[int]:
    """In the process's control group and in those above it, which other processes share."""
    if not _OWN_CGROUPS.exists():
        return
    for line in _OWN_CGROUPS.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers not in _CGROUP_FILES:
            continue
        files = _CGROUP_FILES[controllers]
        group = Path(path.lstrip("/"))
        for each in (group, *group.parents):
            folder = _CGROUPS / controllers / each
            with contextlib.suppress(OSError, ValueError):  # no file, or "max"
                yield int((folder / files.limit).read_text()) - max(_used_in(folder, files), own)


def _used_in(folder: Path, files: _CgroupFiles) -> int:
    """Less the cache of files, which the system gives up when memory is short."""
    try:
        statistics = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
    except OSError:
        statistics = {}
    try:
        return int((folder / files.usage).read_text()) - sum(int(statistics.get(key, 0)) for key in files.cache)
    except OSError:
        return 0
