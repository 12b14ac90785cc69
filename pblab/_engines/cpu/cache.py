"""Compiled kernels on disk.

Numba writes and reads the files. It trusts them blindly, though, and damaged machine code could give wrong numbers.
So each kernel has a folder of its own, named by all that went into it, used under a lock and only while its
checksum holds.
"""

import contextlib
import functools
import hashlib
import os
import shutil
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import filelock
import llvmlite
import numba
import numpy as np
import platformdirs
from numba.core.registry import cpu_target

_OF_CLASSIFIER = ("_classifier/calibration.py", "_classifier/compiled_units.py", "_classifier/units.py")
_compiling = threading.RLock()
_loaded: dict[str, Any] = {}


def cache_root() -> Path:
    return Path(os.environ.get("PBLAB_CACHE") or platformdirs.user_cache_dir("pblab")).expanduser()


def target() -> tuple[str, str, str]:
    """The triple, processor and features that Numba compiles for."""
    triple, processor, features = cpu_target.target_context.codegen().magic_tuple()
    return triple, processor, features


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


@functools.cache
def _makers() -> str:
    """All that shapes a kernel besides its own source."""
    package = Path(__file__).parents[2]
    others = ("_core/step.py", "_sources/*.py", "_compiler/for_numba.py", "_engines/*.py", *_OF_CLASSIFIER)
    files = [*Path(__file__).parent.glob("*.py"), *(path for pattern in others for path in package.glob(pattern))]
    engines = "".join(path.read_text(encoding="utf-8") for path in sorted(files))
    variables = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
    return digest(
        repr(
            (
                __name__,
                engines,
                variables,
                sys.version,
                numba.__version__,
                llvmlite.__version__,
                np.__version__,
                target(),
            )
        )
    )


def cached(source: str, build: Callable[[Path | None], Any]) -> Any:
    """What `build(folder)` compiles with Numba. It is to pass `cache=True` unless the folder is None."""
    key = digest(_makers() + source)
    with _compiling:
        if key not in _loaded:
            try:
                _loaded[key] = _in_folder(cache_root() / key, build)
            except (OSError, RuntimeError):  # Numba's RuntimeError says that it cannot write
                _loaded[key] = build(None)
        return _loaded[key]


def _in_folder(folder: Path, build: Callable[[Path | None], Any]) -> Any:
    folder.parent.mkdir(parents=True, exist_ok=True)
    seal = folder / "checksum"
    with filelock.FileLock(folder.with_suffix(".lock"), timeout=120):
        sealed = b""
        with contextlib.suppress(OSError):
            sealed = seal.read_bytes()
        if sealed != _checksum(folder):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
        previous = numba.config.CACHE_DIR
        numba.config.CACHE_DIR = str(folder)
        try:
            kernel = build(folder)
        finally:
            numba.config.CACHE_DIR = previous
        checksum = _checksum(folder)
        if sealed != checksum:
            seal.write_bytes(checksum)
        return kernel


def _checksum(folder: Path) -> bytes:
    total = hashlib.sha256()
    for path in sorted(folder.rglob("*.*")):
        if path.is_file():
            total.update(os.fsencode(path.name) + path.read_bytes())
    return total.hexdigest().encode()


def compiled(loop: Callable[..., None], arguments: tuple[Any, ...]) -> Any:
    signature = tuple(map(numba.typeof, arguments))
    return cached(
        f"{loop.__module__}.{loop.__name__}{signature}",
        lambda folder: numba.njit([signature], nogil=True, cache=bool(folder), error_model="numpy")(loop),
    )
