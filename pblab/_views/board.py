"""TensorBoard's event files. They are a view: float32, thinned, and written afresh from the record on a resume.

Events are written directly, because SummaryWriter's background thread turns a full disk into stray tracebacks.
"""

import contextlib
import json
import math
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.tensorboard import summary as summaries

from pblab._core.curves import NEED_A_TEACHER, Curves, at_columns, series
from pblab._core.settings import COLUMNS, unusual
from pblab._core.times import thinned
from pblab._core.validation import Floats
from pblab._store.files import writing
from pblab._views.text import fenced

_EVENTS = "events.out.tfevents.*.pblab"
_BANDS = ("E_g", "J", "omega", "lambda1")
_BEFORE_ALL_STEPS = -(2**53)
MAX_POINTS = 2000


class Board:
    """One TensorBoard run, for the given times. It replaces any earlier one in its folder."""

    def __init__(self, folder: Path, t: Floats) -> None:
        self._shown, self._logged = np.flatnonzero(thinned(t, MAX_POINTS)), 0
        self._last_log_step = -math.inf
        self._path = folder / _EVENTS.replace("*", f"{time.time():.6f}")
        with writing(self._path):
            folder.mkdir(exist_ok=True)
            # A server would wait for ever on a file that was deleted under it, so that comes an hour after emptying.
            for old, found in [(old, old.stat()) for old in folder.glob(_EVENTS)]:
                if found.st_size:
                    old.write_bytes(b"")
                elif found.st_mtime < time.time() - 3600:
                    old.unlink()
            self._records = RecordWriter(self._path.open("wb"))
        self._write(Event(wall_time=time.time(), file_version="brain.Event:2"))
        for _ in range(2):  # a server forgets its points at each start but the first that it sees
            start = SessionLog(status=SessionLog.START)
            self._write(Event(wall_time=time.time(), step=_BEFORE_ALL_STEPS, session_log=start))

    def log(self, curves: Curves) -> None:
        """Adds the times that the curves have reached since the last call."""
        columns = self._shown[(self._shown >= self._logged) & (self._shown < curves.t.size)]
        self._logged, new = curves.t.size, at_columns(curves, columns)
        if not columns.size:
            self.flush()
            return
        hidden = NEED_A_TEACHER if new.meta["data"] else ("theta",)
        means = {name: new.mean(name) for name in series(new) if name not in hidden}
        for name in (name for name in _BANDS if name in means and (len(new.Q) > 1 or new._spread)):
            means[f"band/{name}_low"], means[f"band/{name}_high"] = means[name] + np.outer([-1, 1], new.std(name))
        for k, t in enumerate(new.t):
            if (step := round(t * new.meta["N"])) >= 2**63 or (new._spread and np.isnan(means["E_g"][k])):
                break
            self.scalars(step, {tag: values[k] for tag, values in means.items()})
            if t > 0 and means["E_g"][k] > 0 and (log_step := round(1000 * math.log10(t))) > self._last_log_step:
                self.scalars(log_step, {"loglog/log10_E_g": math.log10(means["E_g"][k])})
                self._last_log_step = log_step
            if len(new.Q) > 1 and not new._spread and np.isfinite(means["lambda1"][k]):
                self._add(step, _histogram("over_runs/lambda1", new.lambda1[:, k]))
        self.flush()

    def scalars(self, step: int, values: dict[str, float]) -> None:
        self._add(step, Summary(value=[Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()]))

    def image(self, step: int, tag: str, picture: NDArray[np.uint8]) -> None:
        self._add(step, summaries.image(tag, picture, dataformats="HWC"))

    def describe(self, meta: dict[str, Any]) -> None:
        """The rule, the settings, and the layout of the bands."""
        settings = json.dumps({"parameters": meta["parameters"], **_settings(meta)}, ensure_ascii=False)
        blocks = (f"{meta['rule']}: {meta['formula']}", meta["source"], settings.replace(', "', ',\n "'))
        self._add(0, summaries.text("rule", "\n\n".join(fenced(block) for block in blocks if block)))
        bands = {name: ["Margin", [name, f"band/{name}_low", f"band/{name}_high"]] for name in _BANDS}
        self._add(0, summaries.custom_scalars({"Mean and standard deviation over runs": bands}))

    def conclude(self, curves: Curves, picture: NDArray[np.uint8] | None) -> None:
        """The figure, and a row of the hparams table."""
        meta, step = curves.meta, min(round(curves.t[-1] * curves.meta["N"]), 2**63 - 1)
        if picture is not None:
            self.image(step, "figure", picture)
        if "seed" in meta:
            self._add_hparams(meta, step, float(curves.mean("E_g")[-1]))
        self.flush()

    def _add_hparams(self, meta: dict[str, Any], step: int, E_g: float) -> None:
        values = {**meta["parameters"], **_settings(meta), "seed": str(meta["seed"])}
        values["lambda2"] = "random" if meta["lambda2"] is None else meta["lambda2"]
        plain = {name: value if isinstance(value, int | float) else str(value) for name, value in values.items()}
        final = {"final/E_g": E_g}
        # The first of the three would fix the table's columns for every run; TensorBoard infers them without it.
        for summary in summaries.hparams(plain, final)[1:]:
            self._add(0, summary)
        self.scalars(step, final)

    def flush(self) -> None:
        with writing(self._path):
            self._records.flush()

    def close(self) -> None:
        with contextlib.suppress(OSError):  # `flush` has reported it
            self._records.close()

    def _add(self, step: int, summary: Any) -> None:
        self._write(Event(wall_time=time.time(), step=step, summary=summary))

    def _write(self, event: Any) -> None:
        with writing(self._path):
            self._records.write(event.SerializeToString())


def _settings(meta: dict[str, Any]) -> dict[str, Any]:
    return {name: meta[name] for name in ("rule", *COLUMNS) if name in meta} | unusual(meta)


def _histogram(tag: str, values: Floats) -> Any:
    margin = 1e-6 * (1 + np.abs(values).max())
    counts, edges = np.histogram(values, 30, (values.min() - margin, values.max() + margin))
    moments = (values.min(), values.max(), values.size, values.sum(), (values**2).sum())
    return summaries.histogram_raw(tag, *moments, edges.tolist(), [0, *counts.tolist()])
