"""A run's folder: who may write to it, and whether it holds the same run."""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from pblab._store.differences import differences
from pblab._store.files import CURVES, FORMAT, PARTIAL, THEORY, atomically, require_format

SETTINGS, FIGURE = "pblab.json", "figure.png"
SWEEP = "sweep.json"
_FILES = (CURVES, THEORY, FIGURE)


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise ValueError(f"out is {path!r}, but must be the path of a folder.")
        self.path = Path(path).expanduser()

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The system drops the lock with its process, so a killed run leaves none behind."""
        lock = filelock.FileLock(self.path / ".pblab.lock", thread_local=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.path).close()
            lock.acquire(timeout=0)
        except filelock.Timeout:
            raise ValueError(
                f"Another run is writing to {self.path}. Wait for it, or choose another out. "
                f"If none is, a killed job has left its lock on a shared disk: delete {lock.lock_file}."
            ) from None
        except NotImplementedError:
            raise ValueError(
                f"Cannot lock {lock.lock_file}: its file system has no flock. Choose an out on another disk, "
                "or upgrade filelock."
            ) from None
        except OSError as error:
            raise ValueError(f"Cannot write to the folder {self.path}: {error.strerror}. Choose another out.") from None
        try:
            yield
        finally:
            lock.release()

    def check_resumable(
        self, settings: dict[str, Any], overwrite: bool, *, any_weights: bool = False
    ) -> dict[str, Any] | None:
        """Refuses a folder that holds anything else. Returns the stored settings if the run is to carry on.

        With `any_weights`, a run of the torch engine may go on with the fused one, and the reverse.
        """
        if not (self.path / SETTINGS).exists():
            if clashes := [name for name in _FILES if (self.path / name).exists()]:
                raise ValueError(f"{self.path} is not a pblab run, but has a {clashes[0]}. Choose another out.")
            return None
        if overwrite:
            return None
        try:
            stored: dict[str, Any] = json.loads((self.path / SETTINGS).read_bytes())
            version = int(stored["format"])
            if any_weights and stored.get("engine") in ("torch", "fused"):
                settings = {**settings, "engine": stored["engine"]}
            found = list(differences(stored, json.loads(json.dumps(settings)))) if version <= FORMAT else []
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise ValueError(f"{self.path / SETTINGS} is damaged. Restore it, or run again with overwrite.") from error
        require_format(version, self.path)
        if found:
            raise ValueError(
                f"{self.path} holds another run: {'; '.join(found)}. Choose another out, or replace it with overwrite."
            )
        return stored

    def write_settings(self, settings: dict[str, Any]) -> None:
        with atomically(self.path / SETTINGS) as file:
            file.write(json.dumps({"format": FORMAT, **settings}, indent=1).encode())

    def clear(self) -> None:
        """Removes what pblab wrote, but for the settings and the events, which new ones replace."""
        for name in (*_FILES, *(name + PARTIAL for name in _FILES)):
            (self.path / name).unlink(missing_ok=True)
