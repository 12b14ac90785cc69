"""Letting a plugin import the files beside it, as they are now, and without leaving them to the next plugin."""

import contextlib
import sys
import threading
import types
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from typing import Any

from pblab._rule.frozen import is_library

_importing = threading.RLock()


class _FromSource(SourceFileLoader):
    """Cached bytecode would hide an edit within the same second."""

    def get_code(self, fullname: str) -> types.CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


class _Finder:
    def __init__(self, folder: Path, names: set[str]) -> None:
        self._folder = folder
        self._names = names

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name.partition(".")[0] not in self._names:
            return None
        spec = PathFinder.find_spec(name, path or [str(self._folder)])
        if spec and spec.origin and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _FromSource(name, spec.origin)
        return spec if spec and (path or spec.origin) else None  # a bare folder gives way to an installed package


def _is_taken(name: str, folder: Path) -> bool:
    """By a library, or by the caller's own import of this very file, whose changes to it then count."""
    module = sys.modules.get(name)
    if name in sys.stdlib_module_names or name == "__main__":
        return True
    if module is None:
        return False
    places = getattr(module, "__path__", None) or [getattr(module, "__file__", None) or ""]
    return is_library(module) or any(Path(place).resolve().parent == folder for place in places)


@contextlib.contextmanager
def neighbours_importable(folder: Path) -> Iterator[None]:
    with _importing:
        folder = folder.resolve()
        found = {path.stem for path in (*folder.glob("*.py"), *folder.glob("*/")) if path.stem.isidentifier()}
        names = {name for name in found if not _is_taken(name, folder)}

        def withdraw() -> dict[str, types.ModuleType]:
            own = [name for name in list(sys.modules) if name.partition(".")[0] in names]
            own = [name for name in own if not is_library(sys.modules.get(name.partition(".")[0], sys))]
            return {name: sys.modules.pop(name) for name in own}

        hidden = withdraw()
        finder = _Finder(folder, names)
        sys.path_importer_cache.pop(str(folder), None)  # its listing may be older than a new file
        sys.meta_path.insert(0, finder)
        sys.path.append(str(folder))
        try:
            yield
        finally:
            sys.path.pop(len(sys.path) - 1 - sys.path[::-1].index(str(folder)))
            sys.meta_path.remove(finder)
            withdraw()
            sys.modules.update(hidden)
