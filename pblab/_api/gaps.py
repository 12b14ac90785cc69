"""How far the approximate theory for data lies from a simulation."""

import dataclasses

import numpy as np

from pblab._api.driver import Cell, Driver
from pblab._api.job import Job
from pblab._core.curves import Curves
from pblab._core.data import Data
from pblab._core.validation import Floats
from pblab._engines.batch import Batch
from pblab._views.text import table
from pblab.theory._on_data import FEW_MISTAKES


def gaps_of(curves: Curves, theory: Curves, suffix: str = "") -> dict[str, Floats]:
    with np.errstate(divide="ignore", invalid="ignore"):
        return {name + suffix: 100 * (theory.mean(name) / curves.mean(name) - 1) for name in ("E_t", "E_g")}


def twin_gaps(curves: Curves, batch: Batch, count: bool | int) -> dict[str, Floats]:
    data = batch.setup.problem
    assert isinstance(data, Data)
    twin = data.gaussian_twin(max(20_000, 40 * data.N) if count is True else count)
    batch = dataclasses.replace(batch, setup=dataclasses.replace(batch.setup, problem=twin))
    engine = "auto" if batch.setup.rule.program else "torch"
    cell = Cell(Job(batch, np.rint(curves.t * data.N).astype(np.int64), engine))
    Driver(overwrite=False, theory=True, progress=None).run([[cell]])
    return gaps_of(cell.result, cell.result.theory, "_twin") if cell.result and cell.result.theory else {}


def near_zero(curves: Curves) -> list[str]:
    few = curves.mean("E_t") * curves.meta["training_set"] < FEW_MISTAKES
    if not few.any():
        return []
    return [f"The simulation's training error nears 0 by t = {curves.t[few][0]:.3g}, where the theory fails."]


def gap_table(theory: Curves, gaps: dict[str, Floats]) -> str:
    """At the last time, and at up to six half decades before it."""
    marks = 10 ** ((np.ceil(2 * np.log10(max(theory.t[-1], 1e-30))) - np.arange(1, 7)) / 2)
    shown = sorted({*np.searchsorted(theory.t, marks * (1 - 1e-3)).tolist(), theory.t.size - 1} - {theory.t.size})
    rows = [["t", *(name.replace("_twin", " on the twin") for name in gaps)]]
    rows += [[f"{theory.t[k]:.3g}", *(f"{gap[k]:+.1f}%" for gap in gaps.values())] for k in shown]
    heading = "on data the theory is an approximation, and there is no verdict. It lies above the simulation by:"
    return f"{theory.meta['rule']}: {heading}\n{table(rows)}"
