"""Curves as a table with a row for each run and time."""

from typing import Any

import numpy as np

from pblab._core.record import Record, entry_name, series, spec_of, spreads
from pblab._core.validation import Arrays


def columns_of(curves: Record) -> Arrays:
    runs = spec_of(curves).runs or range(len(curves.Q))
    columns = {"run": np.array(runs)[:, None], "t": curves.t}
    for index in np.ndindex(curves.lambda2.shape[1:]):
        columns[entry_name("lambda2", index)] = curves.lambda2[(slice(None), None, *index)]
    columns |= series(curves)
    columns |= {f"{name}_std": spread for name, spread in spreads(curves).items()}
    if curves.theory:
        if not np.array_equal(curves.theory.t, curves.t):
            raise ValueError("The theory of these curves is for other times. Solve it for curves.t.")
        columns |= {f"{name}_theory": rows for name, rows in series(curves.theory).items()}
    return {name: cells.ravel() for name, cells in zip(columns, np.broadcast_arrays(*columns.values()), strict=True)}


def data_frame(table: Any) -> Any:
    import pandas as pd  # it takes a while to import

    return pd.DataFrame(table)
