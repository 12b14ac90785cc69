import gzip
import os
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pblab
from pblab import Data
from pblab._core.reading import lines

CLEAN = "a,b,kind\n1.5,2,yes\n-0.25,40,no\n3,1e-3,yes\n7,8,no\n"
INPUTS, LABELS = [[1.5, 2], [-0.25, 40], [3, 1e-3], [7, 8]], [1, -1, 1, -1]
ARFF = "% a note\n@RELATION r\n@attribute a real\n@attribute 'b c' numeric\n@attribute kind {yes, no}\n@data\n"
ARFF += CLEAN.partition("\n")[2]
MISSING = ("NA", "N/A", "nan", "NaN", "?", "null", "#N/A", "<NA>")


def read(text, name="data.csv", **options):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return Data.read(name, scale=False, **options)


SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "  "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "Windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n  \n,,\n"),
    "title": "Survey of 2024, final\n\n" + CLEAN,
    "no header": CLEAN.partition("\n")[2],
    "labels as typed": CLEAN.replace("yes", " YES ", 1).replace("no", "No", 1),
    "accents in two forms": CLEAN.replace("yes", "s\u00ed", 1).replace("yes", "si\u0301"),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "a pandas index": ",a,b,kind\n7,1.5,2,yes\n0,-0.25,40,no\n52,3,1e-3,yes\n1,7,8,no\n",
    "an index saved twice": ",Unnamed: 0,a,b,kind\n0,7,1.5,2,yes\n1,0,-0.25,40,no\n2,5,3,1e-3,yes\n3,1,7,8,no\n",
    "R's table": '"a" "b" "kind"\n"4" 1.5 2 "yes"\n"2" -0.25 40 "no"\n"9" 3 1e-3 "yes"\n"1" 7 8 "no"\n',
    "comments": "# a,b,kind\n" + CLEAN.partition("\n")[2].replace("\n", "\n# checked\n", 1),
    "a trailing minus and wide digits": CLEAN.replace("-0.25", "0.25-").replace("1.5", "１．５"),
    "Markdown's fence": f"```csv\n{CLEAN}```\n",
    "a dated title": "04.05.2021 09:30\n" + CLEAN,
    "a title like LIBSVM": "2021 09:30\n" + CLEAN,
    "a header without the labels' name": CLEAN.replace(",kind", ""),
    "ARFF": ARFF,
    "LIBSVM": "+1 1:1.5 2:2\n-1 1:-0.25 2:40\n+1 1:3 2:1e-3\n-1 1:7 2:8\n",
}


@pytest.mark.short
@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it(form):
    data = read(SAVED[form])
    assert (data.inputs.tolist(), data.labels.tolist()) == (INPUTS, LABELS)


def test_compressed_files_and_arrays():
    np.savez("data.npz", X=INPUTS, y=LABELS)
    for data in (read(gzip.compress(CLEAN.encode()), "data.CSV.gz"), Data.read("data.npz", scale=False)):
        assert data.digest == read(CLEAN).digest


@pytest.mark.parametrize("label", ["kind", " KIND", 0, "0"])
def test_the_label_by_name_or_index_and_a_column_left_out(label):
    text = "kind,town,a,b\nyes,Rome,1.5,2\nno,Oslo,-0.25,40\nyes,Bonn,3,1e-3\nno,Bern,7,8\n"
    assert read(text, label=label, drop="town").digest == read(CLEAN).digest
    with pytest.raises(ValueError, match=r"columns town hold text.*drop"):
        read(text, label=label)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (CLEAN.replace("40", ""), "line 3, column b, is empty"),
        (CLEAN.replace("1.5", "#DIV/0!"), "line 2, column a, has '#DIV/0!'"),
        (CLEAN.partition("\n")[2].replace("1.5", "#N/A"), "line 1, column 0"),
        (CLEAN.replace("40", "nan"), "line 3, column b"),
        (CLEAN.replace("40,no", "40,"), "line 3, has no label"),
        ("a,kind,note\n1.5,1,\n2.5,0,\n", "column note has no labels.*--label"),
        ("a,kind,note\n1.5,yes,seen\n2.5,no,seen\n", "columns kind hold text.*from column note.*--label"),
        (CLEAN.replace("40", "4,0"), "line 3, has 4 cells"),
        (CLEAN.replace("1.5", "1,5"), "line 2, has 4 cells"),
        (CLEAN + "1,2,3,no\n", "line 6, has 4 cells"),
        (
            CLEAN.replace(",", ";").replace("1.5", "1,5"),
            "line 3, column a, has '-0.25', which does not fit the decimal comma of line 2",
        ),
        ("a;kind\n1,234;0\n2;1\n", "decimals or thousands"),
        ("a;kind\n1.234;0\n2;1\n", "decimals or thousands"),
        ("3,5.5,1\n1,6,0\n2,7,1\n0,7,1\n", "numbers the rows.*drop=0"),
        (",a,kind\n0.5,5,1\n1.5,6,0\n", "may be an index or an input"),
        ("0,1,2\n0.5,5,1\n1.5,6,0\n", "line 1, may be the header or a row.*header=True"),
        ("x,2,yes\n0.5,5,yes\n1.5,6,no\n", "line 1, may be the header or a row"),
        ("400,450,kind\n1,2,yes\n3,4,no\n5,6,no\n", "line 1, may be the header or a row"),
        (CLEAN.replace("40,no", '40,"no'), "line 3: a quotation mark is left open"),
        (CLEAN.replace("40,no", '40,"n\no"'), "line 3: a quotation mark is left open"),
        (CLEAN + "Total of the above\n", "line 6.*If the line is no row"),
        ("red,round,yes\nblue,flat,no\n", "all its columns hold text"),
        (ARFF + "1,2,yes,{3}\n", "line 11, has more cells than the 3 attributes"),
        (ARFF + "{0 1, 2 yes}\n", "cannot be read as ARFF.*sparse"),
        (ARFF.replace("40", "?"), "row 1, column b c. It is missing"),
        (ARFF.replace("40,no", "40,?"), "label of row 1 is missing"),
        ("1 |m cost:0.5 load:2\n-1 |m cost:1 load:3\n", "Vowpal Wabbit"),
        ("1 | 0:0.5 1:2\n-1 | 0:1 1:3\n", "Vowpal Wabbit"),
        ('{"a": 1, "kind": 0}\n{"a": 2, "kind": 1}\n', "JSON"),
        ('<?xml version="1.0"?>\n<rows/>\n', "XML"),
        ("rent\tkind\n1.200\t0\n950\t1\n", "line 2 .1.200.*decimals or thousands.*--decimal"),
        ("rent,wage,kind\n86,957,53,096,1\n29,451,80,815,0\n", "3 names, but the rows have 5 cells.*Thousands"),
        ("wage,kind\n86,957,1\n29,451,0\n", "2 names, but the rows have 3 cells.*Thousands"),
        ("wage,kind\n2,957,1\n1,451,0\n3,451,0\n4,100,1\n", "2 names, but the rows have 3 cells.*Thousands"),
        ("cost,kind\n1,5,yes\n1,25,no\n", "2 names, but the rows have 3 cells.*decimal commas"),
        ("a;b;c\n1;2;3;4;0\n5;6;7;8;1\n", "3 names, but the rows have 5 cells"),
        ("86,957,1\n29,051,0\n", "29,051 may be one number or two"),
        ("a;kind\n0.5;0\n1.567;1\n1,234;0\n", "line 4, column a, has '1,234', which does not fit"),
        *((CLEAN.replace("40,no", f"40,{cell}"), "line 3, has no label") for cell in MISSING),
        *((CLEAN.replace("40", cell), "line 3, column b.*missing value") for cell in (*MISSING, "None", "-", ".")),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("", "no rows"),
    ],
)
@pytest.mark.short
def test_a_faulty_file_is_refused_with_its_cause(text, words):
    with pytest.raises(ValueError, match=words):
        read(text)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("data.npy", b"\x93NUMPY", "one NumPy array"),
        ("data.xlsx", b"PK", "a spreadsheet"),
        ("data.npz", b"PK\x03\x04 and no more", "damaged"),
        ("data.zip", b"PK\x03\x04 and no more", "damaged"),
        ("data.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-12], "damaged"),
        ("data.csv.bz2", CLEAN.encode(), "damaged"),
        ("data.csv.xz", CLEAN.encode(), "damaged"),
        ("data.txt", b"+1 1:1 2:2\n-1 2:1 1:3\n", "not in LIBSVM's format"),
    ],
)
def test_another_kind_of_file_is_refused_as_what_it_is(name, content, words):
    with pytest.raises(ValueError, match=words):
        read(content, name)


@pytest.mark.parametrize(("header", "rows"), [(True, 2), (False, 3)])
def test_header_settles_a_doubt(header, rows):
    assert len(read("0,1,1\n0.5,5,1\n1.5,6,0\n", header=header).labels) == rows


def test_print_says_what_was_decided():
    text = "Survey\n\n,kind,town,a,b\n3,yes,Rome,1.5,2\n# checked\n0,no,Oslo,-1,4\n1,maybe,Bonn,3,1\n"
    assert str(read(text, label="kind", drop="town", positive="yes")).splitlines()[1:7] == [
        "read: 3 rows, with commas and the header in line 3",
        "skipped lines: 1 title, 1 blank, 1 comment",
        "labels: column kind",
        "left out: column 0 (row names)",
        "left out: column town (not wanted)",
        "training classes: 33.3% are +1 ('yes') and 66.7% are −1 ('maybe', 'no')",
    ]


def test_an_identifier_is_named_in_a_warning():
    with pytest.warns(RuntimeWarning, match="column patient holds 100.00%"):
        read("patient,a,kind\n842302,1.5,yes\n842517,2,no\n843009,1,no\n")


@pytest.mark.parametrize("place", [0, 1, 2])
@pytest.mark.parametrize(
    "number",
    [lambda k: 7 * k % 30, lambda k: 500 + 7 * k % 30, lambda k: 900 - k * k],
    ids=["mixed", "offset", "sorted"],
)
def test_a_column_that_numbers_the_rows_must_be_dropped_or_kept(place, number):
    frame = pd.DataFrame({"a": 100 + np.arange(30) % 3, "b": 90 + np.arange(30) % 7})
    frame.insert(place, "id", number(np.arange(30)))
    text = frame.assign(kind=np.arange(30) // 15).to_csv(index=False)
    for call in (lambda: read(text), lambda: Data(frame, np.arange(30) % 2)):
        with pytest.raises(ValueError, match=r"column id numbers the rows.*drop.*keep"):
            call()
    assert (read(text, drop="id").N, read(text, keep="ID").N, read(text, keep=place).N) == (2, 3, 3)
    bare = text.partition("\n")[2]
    with pytest.raises(ValueError, match=f"column {place} .*numbers the rows"):
        read(bare)
    assert read(bare, keep=np.array([place])).N == 3
    with pytest.raises(ValueError, match="Did you mean 'id'"):
        read(text, keep="idd")


@pytest.mark.parametrize(
    ("separator", "cells", "options"),
    [
        (",", ['"1,200"', "950", '"1,234,567.5"'], {}),
        (",", ['"1.200"', "950", '"1.234.567,5"'], {"decimal": ","}),
        ("\t", ["1,200", "950", "12,34,567.5"], {}),
        (";", ["1.200", "950", "1.234.567,5"], {}),
        (";", ["1 200", "950", "1\u202f234\u202f567,5"], {}),
        (";", ["1'200", "950", "1'234'567.5"], {}),
    ],
)
@pytest.mark.short
def test_grouped_digits_with_one_meaning(separator, cells, options, monkeypatch):
    for name, size in (("_PIECE", 20), ("_BLOCK", 20), ("_FEWEST_LINES", 1)):  # the meaning comes in a later block
        monkeypatch.setattr(lines, name, size)
    rows = [f"{cell}{separator}{k % 2}" for k, cell in enumerate(cells[:2] * 10 + cells[2:])]
    data = read("\n".join([f"rent{separator}kind", *rows]), **options)
    assert data.inputs[:, 0].tolist() == [1200, 950] * 10 + [1234567.5]


@pytest.mark.parametrize(("decimal", "value"), [(".", 1.2), (",", 1200)])
def test_decimal_settles_a_doubt(decimal, value):
    assert read("rent\tkind\n1.200\t0\n950\t1\n", decimal=decimal).inputs[0, 0] == value


@pytest.mark.short
@pytest.mark.parametrize(("width", "count"), [(2, 100), (2, 200), (4, 1000)])
def test_only_the_first_rows_end_in_empty_cells(width, count):
    rows = [",".join([*(str((7 * k + 3 * j) % 10) for j in range(width)), str(k % 2)]) for k in range(count)]
    assert read("\n".join(row + "," * 10 * (k < 16) for k, row in enumerate(rows)), header=False).inputs.shape == (
        count,
        width,
    )


def test_arff_takes_a_label_a_drop_and_nominal_numbers():
    head = "@relation r\n@attribute kind {a,b}\n@attribute day {1,2}\n@attribute town {x,y}\n@attribute v real\n@data\n"
    text = head + "a,1,x,0.5\nb,2,y,3\n"
    assert read(text, "data.arff", label="kind", drop="town").inputs.tolist() == [[1, 0.5], [2, 3]]
    with pytest.raises(ValueError, match="leave out the columns town"):
        read(text, "data.arff", label="kind")


@pytest.mark.parametrize("form", ["clean", "ARFF", "LIBSVM"])
def test_a_pipe(form):
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_text, args=[SAVED[form]], daemon=True).start()
    assert Data.read("pipe", scale=False).inputs.tolist() == INPUTS


@pytest.mark.short
def test_every_bit_of_a_number_is_kept():
    """A run folder knows its data by a digest of their bits."""
    generator = np.random.default_rng(0)
    numbers = generator.normal(size=(3000, 2)) * 10.0 ** generator.integers(-30, 30, (3000, 1))
    whole = ["-0", "0", str(2**53 + 1)] * 1000
    rows = [f"{a!r},{b:.25e},{n},{k % 2}" for k, ((a, b), n) in enumerate(zip(numbers.tolist(), whole, strict=True))]
    expected = np.column_stack([numbers, [float(n) for n in whole]])
    assert read("\n".join(rows)).inputs.tobytes() == expected.tobytes()


@pytest.mark.short
def test_a_file_of_many_blocks_is_read_whole_and_a_late_fault_has_its_line(monkeypatch):
    for name, size in (("_PIECE", 100), ("_BLOCK", 100), ("_FEWEST_LINES", 1)):
        monkeypatch.setattr(lines, name, size)
    header, _, rows = CLEAN.partition("\n")
    text = f"{header}\n{rows * 100}"
    for saved in (text, text.replace(",", ";").replace(".", ",")):
        assert read(saved).inputs.tolist() == INPUTS * 100
    with pytest.raises(ValueError, match="line 402, column b, is empty"):
        read(text + "1,,no\n")


@pytest.mark.short
@pytest.mark.parametrize("other", ["", " ", "\xa0", ",,", '"",""', "# a note"])
def test_a_line_that_is_no_row_is_counted_in_any_block(other, monkeypatch):
    for name, size in (("_PIECE", 20), ("_BLOCK", 60), ("_FEWEST_LINES", 1)):
        monkeypatch.setattr(lines, name, size)
    header, *rows = CLEAN.splitlines()
    rows *= 4
    for place in range(len(rows) + 1):
        data = read("\n".join([header, *rows[:place], other, *rows[place:], ""]))
        assert data.inputs.tolist() == INPUTS * 4
        assert f"skipped lines: 1 {'comment' if '#' in other else 'blank'}" in str(data)


@pytest.mark.short
def test_lines_that_are_longer_than_pandas_reads_at_once():
    rows = [f"{a},{b},{'é' * 10**5}{'x' * 10**5},{label}" for (a, b), label in zip(INPUTS, LABELS, strict=True)]
    assert read("\n".join(["a,b,note,kind", *rows]), drop="note").inputs.tolist() == INPUTS


def test_a_test_file_is_matched_by_name():
    Path("test.csv").write_text("Kind;note;B;a\nNO;late;6;5\nyes;;2,5;1\n")
    data = read(CLEAN, test="test.csv")
    assert (data.test_inputs.tolist(), data.test_labels.tolist()) == ([[5, 6], [1, 2.5]], [-1, 1])
    assert data.digest == Data(INPUTS, LABELS, test=([[5, 6], [1, 2.5]], [-1, 1]), scale=False).digest


def test_two_libsvm_files_share_their_columns():
    Path("test.t").write_text("-1 3:5\n")
    data = read(SAVED["LIBSVM"], test="test.t")
    assert data.inputs[:, :2].tolist() == INPUTS and data.test_inputs.tolist() == [[0, 0, 5]]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a,b,kind\n1,2,yes.\n3,4,no.\n", "line 2: the test part has the labels 'no.', 'yes.', which the training"),
        ("a,c,kind\n1,2,yes\n3,4,no\n", "lacks the columns b"),
        ("1,2,3,yes\n3,4,5,no\n", "has 4 columns, and the training file 3"),
    ],
)
def test_a_test_file_that_does_not_fit_is_refused(text, words):
    Path("test.csv").write_text(text)
    with pytest.raises(ValueError, match=words):
        read(CLEAN, test="test.csv")


@pytest.mark.usefixtures("no_figure")
def test_the_command_line_takes_a_test_file_a_split_and_epochs(cli):
    Path("train.csv").write_text(CLEAN)
    Path("test.csv").write_text("b,a,kind\n1,2,yes\n3,4,no\n")
    status, out, _ = cli("run hebb --data train.csv --test test.csv --epochs 3 --runs 2 --no-theory --out a")
    assert status == 0 and "4 training and 2 test" in out and "sampling error" in out
    assert pblab.load("a/hebb").t[-1] * 2 == 3 * 4

    assert cli("run hebb --data wine --positive 1 --test 0.3 --split 5 --t-max 1 --no-theory --out b")[0] == 0
    assert pblab.load("b/hebb").meta["data"] == Data.read("wine", positive=1, test=0.3, split=5).digest


@pytest.mark.usefixtures("no_figure")
def test_the_command_line(cli):
    status, out, _ = cli("run logistic --data digits --positive 1,3 --test 0.2 --t-max 2 --runs 4 --out o")
    expected = pblab.simulate("logistic", Data.read("digits", positive=[1, 3], test=0.2), 2, runs=4)
    assert status == 0 and "approximation" in out and (pblab.load("o/logistic").E_g == expected.E_g).all()
    for line, words in {
        "--data digits": "10 labels",
        "--data digit": "Did you mean",
        "--label 1": "needs --data",
        "--epochs 1": "needs --data",
        "--data wine --positive 1 --epochs 1 --t-max 2": "does not go with --epochs",
        "--data wine --positive 1 --split 1": "no share of the rows",
    }.items():
        status, _, err = cli(f"run hebb {line}")
        assert status == 2 and words in err
