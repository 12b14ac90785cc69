"""Weka's ARFF files, by scipy."""

import dataclasses
import io
import re
from typing import Any

import pandas as pd
from scipy.io import arff

from pblab._core.reading.dialect import number_in
from pblab._core.reading.layout import Choices, chosen_columns
from pblab._core.table import Table

_QUOTED = re.compile(r"""'[^']*'|"[^"]*\"""")


def read_arff(text: str, name: str, choices: Choices) -> Table:
    try:
        records, meta = arff.loadarff(io.StringIO(text))
    except (arff.ArffError, ValueError, IndexError, NotImplementedError, StopIteration) as error:
        raise ValueError(
            f"{name} cannot be read as ARFF ({str(error).strip() or 'it has no @data'}). It must have a full row of "
            "numeric or nominal values on each line: no sparse rows, strings or letters outside ASCII."
        ) from None
    names = [each.strip("'\"") for each in meta.names()]
    _require_no_extra_cells(text, len(names), name)
    label, dropped = chosen_columns(names, True, name, choices, None)
    inputs = sorted(set(range(len(names))) - {label, *dropped})
    columns = [records[each] for each in meta.names()]
    frame = pd.DataFrame({names[place]: _as_numbers(columns[place]) for place in inputs})
    table = Table.of(f"The inputs of {name}", frame, columns[label])
    notes = (f"read: {len(records):,} rows, from the ARFF format", f"labels: column {names[label]}")
    return dataclasses.replace(table, indices=[names.index(each) for each in table.names or ()], notes=notes)


def _as_numbers(column: Any) -> Any:
    """A nominal value such as 1 is a number too."""
    if column.dtype.kind != "S":
        return column
    texts = pd.Series(column.astype(str), dtype=object)
    numbers = texts.map({text: number_in(text) for text in texts.unique()})
    return numbers if numbers.notna().all() else texts


def _require_no_extra_cells(text: str, width: int, name: str) -> None:
    """scipy would drop them."""
    for number, line in enumerate(text.split("\n"), 1):
        row = _QUOTED.sub("x", line).partition("%")[0].strip(" \t,")
        if not row.startswith("@") and row.count(",") >= width:
            raise ValueError(f"{name}, line {number}, has more cells than the {width} attributes.")
