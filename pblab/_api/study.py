"""What a sweep reports: a row for each cell."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pblab._api.compare import compare
from pblab._api.job import Job
from pblab._api.simulation import concerns
from pblab._core.curves import Curves
from pblab._store.files import load
from pblab._views.summary import summary_table

_RESULTS = ("t", "E_g", "E_g_sem", "E_g_theory", "agrees", "exponent", "status", "note")


@dataclass(frozen=True, repr=False)
class Sweep:
    """The result of `sweep`. It prints as a table.

    Attributes:
        rows: One for each cell, as in `summary.csv`.
        examples: The work of the whole grid.
    """

    out: Path
    rows: list[dict[str, Any]]
    examples: int

    @property
    def failed(self) -> list[dict[str, Any]]:
        return [row for row in self.rows if row["status"] in ("failed", "diverged", "underflowed")]

    def curves(self, index: int) -> Curves:
        """Those of `rows[index]`."""
        return load(self.out / self.rows[index]["folder"])

    def to_pandas(self) -> Any:
        try:
            import pandas
        except ImportError:
            raise ImportError("to_pandas needs pandas: pip install pandas. The same table is in `rows`.") from None
        return pandas.DataFrame(self.rows)

    def __repr__(self) -> str:
        return f"{summary_table(self.rows)}\n{len(self.rows):,} cells, {self.examples:.3g} examples in all."


def planned_rows(jobs: dict[str, Job], unbiased_note: bool) -> dict[str, dict[str, Any]]:
    settings = {name: job.settings() for name, job in jobs.items()}
    parameters = dict.fromkeys(key for cell in settings.values() for key in cell["parameters"])
    shared = ("N", "bias", "lambda2", "noise", "eta", "Q0", "R0", "S0", "runs", "seed", "engine", "dtype")
    taken = {"rule", "folder", *shared, *_RESULTS}
    return {
        name: {
            "rule": cell["rule"],
            **{f"rule_{key}" if key in taken else key: cell["parameters"].get(key) for key in parameters},
            **{key: cell[key] for key in shared},
            **dict.fromkeys(_RESULTS),
            "t": int(jobs[name].counts[-1]) / cell["N"],
            "status": "planned",
            "note": "lambda2 is 0 without bias." if unbiased_note and not cell["bias"] else "",
            "folder": name,
        }
        for name, cell in settings.items()
    }


def results_of(job: Job, curves: Curves, note: str) -> dict[str, Any]:
    t, E_g, theory = curves.t, curves.mean("E_g"), curves.theory
    decade = (t >= t[-1] / 10) & (t > 0)
    fits = np.unique(t[decade]).size > 1 and (E_g[decade] > 0).all()
    reasons = {failure["reason"] for failure in curves.meta["failures"]}
    notes = [note, *concerns(curves.meta), theory.meta["no_theory"] if theory else None]
    if job.engine == "auto" and curves.meta["engine"] == "torch":
        notes.append("It fell back to the slow torch engine; engine fused would say why.")
    return {
        "engine": curves.meta["engine"],
        "E_g": float(E_g[-1]),
        "E_g_sem": float(curves.sem("E_g")[-1]),
        "E_g_theory": theory and float(theory.mean("E_g")[-1]),
        "agrees": theory and compare(curves).agrees,
        "exponent": float(np.polyfit(np.log(t[decade]), np.log(E_g[decade]), 1)[0]) if fits else None,
        "status": "ok" if not reasons else "underflowed" if reasons == {"Q underflowed"} else "diverged",
        "note": " ".join(filter(None, notes)),
    }
