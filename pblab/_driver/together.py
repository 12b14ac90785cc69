"""Simulating several setups on the same examples, so that their differences are not noise."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import torch

from pblab._core.host import usable_cores
from pblab._core.span import Span, run_values, standard_error
from pblab._driver.cells import grouped
from pblab._driver.driver import Cell, Driver
from pblab._driver.job import Job
from pblab._results.curves import Curves
from pblab._rule.setup import LearningSetup


class Estimate(NamedTuple):
    """A mean over runs, and its standard error. It is NaN if a run failed."""

    mean: float
    sem: float

    @classmethod
    def at_end(cls, curves: Curves, name: str, span: Span | None = None) -> Self:
        """Or over the span."""
        values = run_values(curves, name, span)
        return cls(float(values.mean()), math.nan if curves.is_theory else standard_error(values))

    def __str__(self) -> str:
        return f"{self.mean:.4g}" + ("" if math.isnan(self.sem) else f" ± {self.sem:.2g}")


def simulate_together(
    setups: Sequence[LearningSetup],
    t: float,
    runs: range,
    seed: int,
    engine: str = "auto",
    device: str | torch.device = "cpu",
    span: Span | None = None,
) -> list[Curves]:
    """Each with the one time t, and those of the span."""
    cells = [
        Cell(Job.of(setup, [t], runs=runs, seed=seed, engine=engine, device=device, span=span)) for setup in setups
    ]
    if cells:
        cores = min(torch.get_num_threads(), usable_cores()) if str(device) == "cpu" else 1
        Driver(overwrite=False, theory=False, progress=False).run(*grouped(cells, cores, on_workers=False))
    return [cell.result for cell in cells if cell.result]
