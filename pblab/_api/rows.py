"""A sweep's rows: the settings of each cell, and what came of it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pblab._api.compare import compare
from pblab._api.simulation import concerns
from pblab._core.curves import Curves
from pblab._core.settings import COLUMNS, OPTIONAL, unusual
from pblab._views.summary import RESULTS, Row


def planned_rows(cells: Mapping[str, dict[str, Any]]) -> dict[str, Row]:
    """From each folder's settings and last time. Settings that no cell uses have no column."""
    parameters = dict.fromkeys(key for cell in cells.values() for key in cell["parameters"])
    used = {key for cell in cells.values() for key in unusual(cell)}
    taken = {"rule", *COLUMNS, *RESULTS, *used}
    return {
        name: {
            "rule": cell["rule"],
            **{f"rule_{key}" if key in taken else key: cell["parameters"].get(key) for key in parameters},
            **{key: cell[key] for key in COLUMNS},
            **dict.fromkeys(RESULTS if "training_set" in used else RESULTS[:-2]),
            "t": cell["t"],
            "status": "planned",
            "note": "",
            "folder": name,
            **{key: cell[key] for key in OPTIONAL if key in used},
        }
        for name, cell in cells.items()
    }


def results_of(curves: Curves, note: str) -> Row:
    t, E_g, theory = curves.t, curves.mean("E_g"), curves.theory
    decade = (t >= t[-1] / 10) & (t > 0)
    fits = np.unique(t[decade]).size > 1 and (E_g[decade] > 0).all()
    reasons = {failure["reason"] for failure in curves.meta["failures"]}
    notes = [
        note,
        *concerns(curves.meta),
        *([theory.meta["no_theory"], *theory.meta.get("cautions", ())] if theory else ()),
    ]
    if theory and curves.meta["data"]:
        notes.append("On data the theory is an approximation, and gives no verdict.")
    training = {} if curves.E_t is None else {"E_t": curves.mean("E_t")[-1], "E_t_sem": curves.sem("E_t")[-1]}
    return {
        "engine": curves.meta["engine"],
        "E_g": float(E_g[-1]),
        "E_g_sem": float(curves.sem("E_g")[-1]),
        "E_g_theory": theory and float(theory.mean("E_g")[-1]),
        "agrees": theory and compare(curves).agrees,
        "exponent": float(np.polyfit(np.log(t[decade]), np.log(E_g[decade]), 1)[0]) if fits else None,
        "status": "ok" if not reasons else "underflowed" if reasons == {"Q underflowed"} else "diverged",
        "note": " ".join(filter(None, notes)),
        **{name: float(value) for name, value in training.items()},
    }
