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

from pblab._core.record import NEED_A_TEACHER, ONLINE, SAMPLING, Record, at_columns, error_name, mean_of, spec_of
from pblab._core.spec import RunSpec
from pblab._core.times import thinned
from pblab._core.validation import Floats
from pblab._store.files import writing
from pblab._views.entries import has_axes, is_of_one_run, shown_entries
from pblab._views.text import fenced

_EVENTS = "events.out.tfevents.*.pblab"
_BANDS = ("J", "omega", "lambda1")  # and the error
_BEFORE_ALL_STEPS = -(2**53)
_LAST_STEP = 2**63 - 1
_STEPS_A_DECADE = 1000
MAX_POINTS = 2000


class Board:
    """One TensorBoard run, for the given times. It replaces any earlier one in its folder."""

    def __init__(self, folder: Path, t: Floats) -> None:
        self._shown = np.flatnonzero(thinned(t, MAX_POINTS))
        self._logged = 0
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

    def log(self, curves: Record) -> None:
        """Adds the times that the curves have reached since the last call."""
        columns = self._shown[(self._shown >= self._logged) & (self._shown < curves.t.size)]
        self._logged = curves.t.size
        if columns.size:
            self._log_all(at_columns(curves, columns), error_name(curves))
        self.flush()

    def _log_all(self, curves: Record, error: str) -> None:
        N = spec_of(curves).N
        means = _tagged_means(curves, error)
        has_runs = len(curves.Q) > 1 and not curves.is_theory
        for k, t in enumerate(curves.t):
            step = round(t * N)
            if step > _LAST_STEP:
                break
            shown = {tag: values[k] for tag, values in means.items() if _is_shown(tag, values[k], curves.is_theory)}
            self.scalars(step, shown)
            if t > 0 and means[error][k] > 0:
                self._log_logarithm(t, error, means[error][k])
            if has_runs and "lambda1" in means and np.isfinite(means["lambda1"][k]):
                self._add(step, _histogram("over_runs/lambda1", curves.lambda1[:, k]))

    def _log_logarithm(self, t: float, name: str, error: float) -> None:
        step = round(_STEPS_A_DECADE * math.log10(t))
        if step > self._last_log_step:
            self.scalars(step, {f"loglog/log10_{name}": math.log10(error)})
            self._last_log_step = step

    def scalars(self, step: int, values: dict[str, float]) -> None:
        self._add(step, Summary(value=[Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()]))

    def image(self, step: int, tag: str, picture: NDArray[np.uint8]) -> None:
        self._add(step, summaries.image(tag, picture, dataformats="HWC"))

    def describe(self, spec: RunSpec) -> None:
        """The rule, the settings, and the layout of the bands."""
        settings = json.dumps({"parameters": spec.all_parameters, **_settings(spec)}, ensure_ascii=False)
        blocks = (f"{spec.rule}: {spec.formula}", spec.source, spec.target_source, settings.replace(', "', ',\n "'))
        self._add(0, summaries.text("rule", "\n\n".join(fenced(block) for block in blocks if block)))
        names = ("E_t" if spec.on_data and not spec.test_set else "E_g", *(() if spec.units else _BANDS))
        bands = {name: ["Margin", [name, f"band/{name}_low", f"band/{name}_high"]] for name in names}
        self._add(0, summaries.custom_scalars({"Mean and standard deviation over runs": bands}))

    def conclude(self, curves: Record, picture: NDArray[np.uint8] | None) -> None:
        """The figure, and a row of the hparams table."""
        spec = spec_of(curves)
        step = min(round(curves.t[-1] * spec.N), _LAST_STEP)
        if picture is not None:
            self.image(step, "figure", picture)
        if not curves.is_theory:
            final = {f"final/{name}": float(mean_of(curves, name)[-1]) for name in (error_name(curves), "E_online")}
            self._add_hparams(spec, step, final)
        self.flush()

    def _add_hparams(self, spec: RunSpec, step: int, final: dict[str, float]) -> None:
        values = {**spec.all_parameters, **_settings(spec), "seed": str(spec.seed)}
        values["lambda2"] = "random" if spec.lambda2 is None else spec.lambda2
        plain = {name: value if isinstance(value, int | float) else str(value) for name, value in values.items()}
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


def _settings(spec: RunSpec) -> dict[str, Any]:
    return {"rule": spec.rule} | spec.columns() | spec.unusual()


def _tagged_means(curves: Record, error: str) -> dict[str, Floats]:
    hidden = {*(NEED_A_TEACHER if spec_of(curves).on_data else ["theta"]), "E_g", SAMPLING} - {error}
    if is_of_one_run(curves):
        hidden |= {*_BANDS}
    means: dict[str, Floats] = {}
    for name in [name for name in (*curves.arrays, "E_online") if name not in hidden]:
        if has_axes(curves, name):
            group = f"first_run_{name}" if is_of_one_run(curves) else name
            entries = shown_entries(curves, name).items()
            means |= {f"{group}/{'_'.join(map(str, index))}": values for index, values in entries}
        else:
            means[name] = mean_of(curves, name)
    if len(curves.Q) > 1 or curves.is_theory:
        for name in [name for name in (error, *_BANDS) if name in means]:
            spread = curves.std(name)
            means[f"band/{name}_low"] = means[name] - spread
            means[f"band/{name}_high"] = means[name] + spread
    return means


def _is_shown(tag: str, value: float, of_theory: bool) -> bool:
    """NaN shows that a run has failed. A theory or a count of mistakes may simply have no value."""
    return not (math.isnan(value) and (of_theory or tag in ONLINE))


def _histogram(tag: str, values: Floats) -> Any:
    margin = 1e-6 * (1 + np.abs(values).max())
    counts, edges = np.histogram(values, 30, (values.min() - margin, values.max() + margin))
    moments = (values.min(), values.max(), values.size, values.sum(), (values**2).sum())
    return summaries.histogram_raw(tag, *moments, edges.tolist(), [0, *counts.tolist()])
