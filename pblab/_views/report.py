"""Results as tables for a terminal."""

import math
from collections.abc import Sequence

import numpy as np

from pblab._core.curves import Curves
from pblab._views.text import table


def heading(curves: Curves) -> str:
    return str(curves.meta["rule"]) + "".join(f" {name}={value}" for name, value in curves.meta["parameters"].items())


def summary(curves: Curves, theory: Curves | None) -> str:
    """The last time, and up to three decades before it."""
    names = ("E_g", "J", "omega")
    decades = 10.0 ** (np.ceil(np.log10(max(curves.t[-1], 1e-30))) - np.arange(1, 4))
    rows = [["t", *(label for name in names for label in ([name, "theory"] if theory else [name]))]]
    for k in sorted({*np.searchsorted(curves.t, decades * (1 - 1e-9)).tolist(), curves.t.size - 1} - {curves.t.size}):
        rows.append([f"{curves.t[k]:.4g}"])
        for name in names:
            rows[-1].append(with_error(curves.mean(name)[k], curves.sem(name)[k]))
            rows[-1] += [f"{theory.mean(name)[k]:.5g}"] if theory else []
    return table(rows)


def head_to_head(results: Sequence[Curves]) -> str:
    """Rules that saw the same examples, best first. Pairing their runs removes the spread between teachers."""
    ranked = sorted(results, key=lambda curves: np.nan_to_num(curves.mean("E_g")[-1], nan=math.inf))
    rows = [("rule", "E_g", "above the first, run by run")]
    for curves in ranked:
        gaps = curves.E_g[:, -1] - ranked[0].E_g[:, -1]
        gap = with_error(gaps.mean(), gaps.std(ddof=1) / math.sqrt(gaps.size) if gaps.size > 1 else math.nan)
        final = with_error(curves.mean("E_g")[-1], curves.sem("E_g")[-1])
        rows.append((heading(curves), final, "" if curves is ranked[0] else gap))
    return f"At t = {ranked[0].t[-1]:.4g}, with standard errors:\n{table(rows)}"


def with_error(value: float, error: float) -> str:
    """The error to two digits, and the value to the same place, or to ten digits."""
    if not (math.isfinite(value) and 0 < error < math.inf):
        return f"{value:.5g}"
    digits = math.floor(math.log10(abs(value) or error)) - math.floor(math.log10(error)) + 2
    return f"{value:#.{min(max(digits, 2), 10)}g} ± {error:#.2g}".replace(". ", " ").removesuffix(".")
