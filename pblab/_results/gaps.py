"""How far the approximate theory for data lies from a simulation."""

import math

import numpy as np

from pblab._core.record import Record, is_outdated, spec_of, validity_of
from pblab._core.times import last_and_earlier
from pblab._core.validation import Floats
from pblab._views.text import NO_VALUE, table


def gaps_of(curves: Record, theory: Record, suffix: str = "") -> dict[str, Floats]:
    with np.errstate(divide="ignore", invalid="ignore"):
        return {name + suffix: 100 * (theory.mean(name) / curves.mean(name) - 1) for name in ("E_t", "E_g")}


def gap_notes(theory: Record) -> tuple[str, ...]:
    notes = list(validity_of(theory).messages)
    if is_outdated(theory):
        notes.append("An earlier release stored this theory, and it may be far off. Repeat the run's call for today's.")
    return tuple(notes)


def gap_table(theory: Record, gaps: dict[str, Floats]) -> str:
    """At the last time, and at up to six half decades before it."""
    gaps = {name: gap for name, gap in gaps.items() if name.startswith("E_t") or np.isfinite(gap).any()}
    rows = [["t", *(name.replace("_twin", " on the twin") for name in gaps)]]
    for k in last_and_earlier(theory.t, per_decade=2, count=6):
        rows.append([f"{theory.t[k]:.3g}", *(_percent(gap[k]) for gap in gaps.values())])
    heading = "on data the theory is an approximation, and there is no verdict. It lies above the simulation by:"
    return f"{spec_of(theory).rule}: {heading}\n{table(rows)}"


def _percent(gap: float) -> str:
    """There is none where the theory has ended, or where the simulation's error is 0."""
    return f"{gap:+.1f}%" if math.isfinite(gap) else NO_VALUE
