"""A run's folder: who may write to it, and whether it holds the same run."""

import contextlib
import json
import os
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import filelock

from pblab._core.identity import differences
from pblab._core.spec import RunSpec
from pblab._store.files import CURVES, FORMAT, PARTIAL, THEORY, atomically, require_format

SETTINGS = "pblab.json"
FIGURE = "figure.png"
_FILES = (CURVES, THEORY, FIGURE)
_DAMAGE = (OSError, ValueError, LookupError, TypeError, AttributeError, AssertionError)


class StoredSettings(NamedTuple):
    spec: RunSpec
    finished: bool
    format: int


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

    def settings(self) -> StoredSettings:
        try:
            stored = json.loads((self.path / SETTINGS).read_bytes())
            version = int(stored["format"])
            spec = RunSpec.from_meta(stored) if version <= FORMAT else RunSpec()
        except _DAMAGE as error:
            raise self._damaged() from error
        require_format(version, self.path)
        return StoredSettings(spec, bool(stored.get("finished")), version)

    def holds(self, spec: RunSpec, overwrite: bool, engines: Collection[str] = ()) -> bool:
        """Whether it holds this run, which is to carry on. It refuses a folder that holds anything else.

        A run of one of the `engines` may go on with another.
        """
        if not (self.path / SETTINGS).exists():
            if clashes := [name for name in _FILES if (self.path / name).exists()]:
                raise ValueError(f"{self.path} is not a pblab run, but has a {clashes[0]}. Choose another out.")
            return False
        if overwrite:
            return False
        stored, _, version = self.settings()
        new = RunSpec.from_meta(json.loads(json.dumps(spec.to_meta())))  # as it would come back
        if stored.engine in engines:
            new = new.but(engine=stored.engine)
        if version == 1 and new.identity and stored.parameters == new.identity["rule"]["given"]:
            new = new.but(parameters=stored.parameters)  # it has the values that were given, not those that ran
        try:
            found = list(differences(stored, new))
        except _DAMAGE as error:
            raise self._damaged() from error
        if found:
            raise ValueError(
                f"{self.path} holds another run: {'; '.join(found)}. Choose another out, or replace it with overwrite."
            )
        return True

    def write_settings(self, spec: RunSpec, finished: bool) -> None:
        with atomically(self.path / SETTINGS) as file:
            file.write(json.dumps({"format": FORMAT, "finished": finished, **spec.to_meta()}, indent=1).encode())

    def _damaged(self) -> ValueError:
        return ValueError(f"{self.path / SETTINGS} is damaged. Restore it, or run again with overwrite.")

    def clear(self) -> None:
        """Removes what pblab wrote, but for the settings and the events, which new ones replace."""
        for name in (*_FILES, *(name + PARTIAL for name in _FILES)):
            (self.path / name).unlink(missing_ok=True)
