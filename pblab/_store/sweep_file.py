"""The list of a sweep's cells in its folder."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from pblab._store.files import FORMAT, atomically, require_format

SWEEP = "sweep.json"


class SweepFile(NamedTuple):
    rows: list[dict[str, Any]]
    examples: int
    times: float | list[float] | None  # as they were asked for. Version 0.2 did not store them
    average: Sequence[float] | None = None

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            stored = json.loads((folder / SWEEP).read_bytes())
            version = int(stored["format"])
            found = cls(stored["rows"], stored["examples"], stored.get("times"), stored.get("average"))
        except (ValueError, LookupError, TypeError):
            raise ValueError(f"{folder / SWEEP} is damaged. Repeat the sweep, which keeps its cells.") from None
        require_format(version, folder)
        return found

    def write(self, folder: Path) -> None:
        with atomically(folder / SWEEP) as file:
            file.write(json.dumps({"format": FORMAT, **self._asdict()}).encode())
