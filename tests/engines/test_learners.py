"""Against an independent simulator's ensembles of rules with a memory, and of the other problems."""

import csv
import itertools

import numpy as np
import pytest
from support import ROOT

import pblab
from pblab.remedies import Averaged, Centred, Momentum

RUNS = 100


def ensembles():
    with (ROOT / "tests/data/learners.csv").open() as file:
        for key, rows in itertools.groupby(csv.DictReader(file), lambda row: list(row.values())[:13]):
            yield pytest.param(list(rows), id="-".join(key))


def arguments(rows):
    row, rule = rows[0], rows[0]["rule"]
    rule = Centred(rule, float(row["keep"])) if row["keep"] else rule
    rule = Momentum(rule, float(row["beta"])) if row["beta"] else rule
    rule = Averaged(rule) if row["averaged"] == "1" else rule
    numbers = {name: float(row[name]) for name in ("N", "bias", "lambda2", "noise", "drift")}
    problem = pblab.Problem(inputs=row["inputs"], training_set=int(row["training_set"] or 0) or None, **numbers)
    return (rule, problem, column(rows, "t")), {name: float(row[name]) for name in ("eta", "weight_decay")}


def column(rows, name):
    return np.array([float(row[name]) for row in rows])


def standard_errors(curves, rows):
    errors = {
        name: np.hypot(np.nan_to_num(curves.sem(name)), column(rows, f"{name}_sem")) for name in ("J", "omega", "E_g")
    }
    return max(np.abs((curves.mean(name) - column(rows, name)) / error).max() for name, error in errors.items())


@pytest.mark.parametrize("rows", list(ensembles()))
def test_fused(rows):
    given, options = arguments(rows)
    assert standard_errors(pblab.simulate(*given, runs=RUNS, engine="fused", **options), rows) < 4
    planted = options | {"eta": 1.1 * options["eta"]}
    assert standard_errors(pblab.simulate(*given[:2], given[2][:2], runs=RUNS, **planted), rows[:2]) > 4


def has_theory(case):
    row = case.values[0][0]
    return not (row["keep"] or row["beta"] or row["training_set"] or row["averaged"] == "1")


@pytest.mark.parametrize("rows", list(filter(has_theory, ensembles())))
def test_the_theory(rows):
    given, options = arguments(rows)
    assert standard_errors(pblab.theory.solve(*given, **options), rows) < 4


def test_a_planted_error_in_the_memory_of_bayes_is_rejected():
    class Hasty(type(pblab.load_rule("bayes"))):
        def update_memory(self, example):
            super().update_memory(example._replace(N=0.9 * example.N))

    rows = next(ensembles()).values[0]
    assert standard_errors(pblab.theory.solve(Hasty(), *arguments(rows)[0][1:]), rows) > 8
