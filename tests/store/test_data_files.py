import gzip
from pathlib import Path

import numpy as np
import pytest

import pblab
from pblab import Data

CLEAN = "a,b,kind\n1.5,2,yes\n-0.25,40,no\n3,1e-3,yes\n7,8,no\n"
INPUTS, LABELS = [[1.5, 2], [-0.25, 40], [3, 1e-3], [7, 8]], [1, -1, 1, -1]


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
        (CLEAN.replace("40", "4,0"), "line 3, has 4 cells"),
        (CLEAN.replace(",", ";").replace("1.5", "1,5"), "decimal comma in line 2"),
        ("a;kind\n1,234;0\n2;1\n", "decimals or thousands"),
        ("a;kind\n1.234;0\n2;1\n", "decimals or thousands"),
        (",a,kind\n0,5,1\n1,6,0\n2,7,1\n", "numbers the rows"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("", "no rows"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(text, words):
    with pytest.raises(ValueError, match=words):
        read(text)


@pytest.mark.usefixtures("no_figure")
def test_the_command_line(cli):
    status, out, _ = cli("run logistic --data digits --positive 1,3 --test 0.2 --t-max 2 --runs 4 --out o")
    expected = pblab.simulate("logistic", Data.read("digits", positive=[1, 3], test=0.2), 2, runs=4)
    assert status == 0 and "approximation" in out and (pblab.load("o/logistic").E_g == expected.E_g).all()
    for line, words in {
        "--data digits": "10 labels",
        "--data digit": "Did you mean",
        "--label 1": "needs --data",
    }.items():
        status, _, err = cli(f"run hebb {line}")
        assert status == 2 and words in err
