"""Random tables, as other programs write them. Each is read exactly, or refused with its cause."""

import collections
import csv
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from pblab import Data

FILE = Path("table.csv")


class Table(NamedTuple):
    inputs: np.ndarray  # NaN where a cell is missing
    labels: list
    names: list | None  # None for no header
    index: np.ndarray | None


def random_table(generator, labels_may_be_words):
    rows = int(generator.choice([6, 30, 300]))
    columns = int(generator.integers(1, 7))
    makers = (
        lambda: generator.normal(size=rows) * 10.0 ** generator.integers(-3, 4),
        lambda: generator.normal(size=rows).round(1),
        lambda: generator.integers(-9, 10, rows),
        lambda: generator.permutation(np.arange(rows) % 2),
    )
    inputs = np.column_stack([makers[kind]() for kind in generator.integers(0, 4, columns)]).astype(float)
    if generator.random() < 0.3:
        inputs[generator.choice([0, 1, rows - 1]), generator.integers(columns)] = np.nan
    classes = [(0, 1), (-1, 1), (1, 2), ("no", "yes")][generator.integers(4 if labels_may_be_words else 3)]
    labels = [classes[k] for k in generator.permutation(np.arange(rows) % 2)]
    words = [*(f"x{k}" for k in range(columns)), "class"]
    counted = list(range(columns + 1)) if columns > 1 else words  # the line 0,1 is too likely a row to raise a doubt
    names = [words, counted, None][generator.integers(3)]
    index = [np.arange(rows), generator.permutation(rows), None, None][generator.integers(4)]
    return Table(inputs, labels, names, index)


def as_pandas(table, generator):
    frame = pd.DataFrame(table.inputs, index=table.index).assign(label=table.labels)
    separator, decimal = [(",", "."), ("\t", "."), (";", ",")][generator.integers(3)]
    header = [str(name) for name in table.names] if table.names else False
    frame.to_csv(FILE, sep=separator, decimal=decimal, header=header, index=table.index is not None)


def as_r(table, generator):
    """write.csv, write.csv2 and write.table. The last gives the row names no cell in the header."""
    separator, decimal = [(",", "."), (";", ","), (" ", ".")][generator.integers(3)]
    lines = []
    if table.names:
        corner = ['""'] if table.index is not None and separator != " " else []
        lines.append([*corner, *(f'"{name}"' if isinstance(name, str) else f'"X{name}"' for name in table.names)])
    for row, label in enumerate(table.labels):
        name = [] if table.index is None else [f'"{table.index[row] + 1}"']
        cells = [cell or "NA" for cell in cells_of(table.inputs[row], decimal)]
        lines.append([*name, *cells, f'"{label}"' if isinstance(label, str) else str(label)])
    with FILE.open("w") as file:
        file.writelines(separator.join(cells) + "\n" for cells in lines)


def as_numpy(table, generator):
    separator = [" ", ",", "\t"][generator.integers(3)]
    columns = [table.inputs, table.labels] if table.index is None else [table.index, table.inputs, table.labels]
    names = [*([] if table.index is None else ["index"]), *table.names] if table.names else []
    header = separator.join(map(str, names))
    np.savetxt(
        FILE, np.column_stack(columns), delimiter=separator, header=header, comments=["# ", ""][generator.integers(2)]
    )


def as_spreadsheet(table, generator):
    """With a byte order mark, and perhaps a title, empty rows and empty columns, all padded to one width."""
    separator, decimal = [(",", "."), (";", ",")][generator.integers(2)]
    lines = [[*cells_of(row, decimal), label] for row, label in zip(table.inputs, table.labels, strict=True)]
    if table.index is not None:
        lines = [[number, *cells] for number, cells in zip(table.index, lines, strict=True)]
    if table.names:
        lines.insert(0, table.names if table.index is None else ["", *table.names])
    if generator.random() < 0.5:
        lines = [["Measurements, spring"], [], *lines, []]
    width = max(map(len, lines)) + generator.integers(2)
    with FILE.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([*cells, *[""] * (width - len(cells))] for cells in lines)


def cells_of(numbers, decimal):
    return ["" if np.isnan(x) else repr(x).removesuffix(".0").replace(".", decimal) for x in numbers.tolist()]


def outcome_of(table):
    """A refusal's advice is followed, as a user would, and must lead to the table or to its missing cell."""
    options = {}
    while True:
        try:
            with warnings.catch_warnings(action="ignore"):
                data = Data.read(FILE, scale=False, **options)
        except ValueError as error:
            message = str(error)
            if "header=" in message and "header" not in options:
                options["header"] = table.names is not None
            elif "drop=0" in message and "drop" not in options and table.index is not None:
                options["drop"] = 0
            else:
                assert np.isnan(table.inputs).any(), message
                assert "is empty" in message or "missing value" in message, message
                return "missing"
        else:
            np.testing.assert_array_equal(data.inputs, table.inputs)
            np.testing.assert_array_equal(data.labels > 0, np.array(table.labels) == max(table.labels))
            return "asked" if options else "read"


@pytest.mark.parametrize("write", [as_pandas, as_r, as_numpy, as_spreadsheet])
def test_a_written_table_is_read_exactly_or_refused_with_its_cause(write):
    outcomes = collections.Counter()
    for seed in range(150):
        generator = np.random.default_rng(seed)
        table = random_table(generator, labels_may_be_words=write is not as_numpy)
        write(table, generator)
        outcome = outcome_of(table)
        outcomes[outcome] += 1
        has_words = table.names is not None and isinstance(table.names[0], str)
        assert not (has_words and outcome == "asked"), f"seed {seed}: a header of words leaves no doubt"
    assert outcomes.keys() == {"read", "asked", "missing"}
