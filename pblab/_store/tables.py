"""Curves as a table with a row for each run and time."""

import importlib
from typing import Any

import numpy as np

from pblab._core.curves import ONLINE, QUANTITIES, Curves, series, spec_of
from pblab._core.validation import Arrays


def columns_of(curves: Curves) -> Arrays:
    runs = spec_of(curves).runs or range(len(curves.Q))
    columns = {"run": np.array(runs)[:, None], "t": curves.t, "lambda2": curves.lambda2[:, None]}
    columns |= {name: getattr(curves, name) for name in QUANTITIES}
    columns |= {f"{name}_std": spread for name, spread in (curves._spread or {}).items() if name not in ONLINE}
    columns |= series(curves)
    if curves.theory:
        if not np.array_equal(curves.theory.t, curves.t):
            raise ValueError("The theory of these curves is for other times. Solve it for curves.t.")
        columns |= {f"{name}_theory": rows for name, rows in series(curves.theory).items()}
    return {name: cells.ravel() for name, cells in zip(columns, np.broadcast_arrays(*columns.values()), strict=True)}


def optional(module: str, purpose: str) -> Any:
    """A module of the extra `data`."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0].replace("sklearn", "scikit-learn")
        raise ImportError(
            f'{purpose} needs {package}: pip install {package}, or pblab with the extra "data".'
        ) from error


def data_frame(table: Any) -> Any:
    import pandas as pd  # it takes a while to import

    return pd.DataFrame(table)
