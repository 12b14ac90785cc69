"""Results as tables for a terminal."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pblab._core.curves import Curves
from pblab._views.text import table


def heading(curves: Curves) -> str:
    return str(curves.meta["rule"]) + "".join(f" {name}={value}" for name, value in curves.meta["parameters"].items())


def summary(curves: Curves, theory: Curves | None) -> str:
    """The last time, and up to three decades before it."""
    names = ("E_g", *["E_t"] * (curves.E_t is not None), "J", *["omega"] * (not curves.meta["data"]))
    theory = theory if theory and np.isfinite(theory.E_g[:, 1:]).any() else None
    predicted = "approx. theory" if curves.meta["data"] else "theory"
    decades = 10.0 ** (np.ceil(np.log10(max(curves.t[-1], 1e-30))) - np.arange(1, 4))
    rows = [["t", *(label for name in names for label in ([name, predicted] if theory else [name]))]]
    for k in sorted({*np.searchsorted(curves.t, decades * (1 - 1e-9)).tolist(), curves.t.size - 1} - {curves.t.size}):
        rows.append([f"{curves.t[k]:.4g}"])
        for name in names:
            rows[-1].append(with_error(curves.mean(name)[k], curves.sem(name)[k]))
            rows[-1] += [f"{theory.mean(name)[k]:.5g}"] if theory else []
    return table(rows)


def head_to_head(rows: Sequence[dict[str, Any]], paired: Sequence[dict[str, Any]]) -> str:
    """A sweep's rows, best first, with their differences from the best."""
    ranked = sorted(zip(rows, paired, strict=True), key=lambda pair: np.nan_to_num(pair[0]["E_g"], nan=math.inf))
    lines = [("rule", "E_g", "above the first, run by run")]
    for row, gap in ranked:
        above = with_error(gap["difference"], gap["difference_sem"]) if len(lines) > 1 else ""
        lines.append((row["rule"], with_error(row["E_g"], row["E_g_sem"]), above))
    return f"At t = {rows[0]['t']:.4g}, with standard errors:\n{table(lines)}"


def with_error(value: float, error: float) -> str:
    """The error to two digits, and the value to the same place, or to ten digits."""
    if not (math.isfinite(value) and 0 < error < math.inf):
        return f"{value:.5g}"
    digits = math.floor(math.log10(abs(value) or error)) - math.floor(math.log10(error)) + 2
    return f"{value:#.{min(max(digits, 2), 10)}g} ± {error:#.2g}".replace(". ", " ").removesuffix(".")
