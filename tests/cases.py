"""Thirteen problems beyond one perceptron on even inputs. data/cases.csv has a brute-force simulator's curves."""

import csv
import math
from typing import NamedTuple

import numpy as np
import torch
from support import ROOT

import pblab
from pblab import Gaussian

N = 500
REFERENCE_RUNS = 256
# Cosines: orthonormal, across the bias, and spread over all inputs. Teacher m lies along the m-th.
FRAME = np.cos(np.pi * np.outer([101, 151, 211, 263, 317, 367, 421, 463], np.arange(N) + 0.5) / N) * (2 / N) ** 0.5


class Case(NamedTuple):
    rule: object
    problem: pblab.Problem
    options: dict
    reference: dict

    @property
    def arguments(self):
        return self.rule, self.problem, self.reference["t"]


def by_cluster(y, *, cluster):
    return 1 - 2 * cluster


def two_of_four(y, *, cluster):
    return cluster < 2


def switching(y, *, t):
    return torch.where(t < 10, y[..., 0], 0.6 * y[..., 0] + 0.8 * y[..., 1])


def _case(name, rule, student=FRAME[5], lambda2=(0.0,), eta=1.0, batch=1, bias=0.0, **settings):
    along = np.array(lambda2)[:, None] / (bias * math.sqrt(N) or 1)
    teacher = np.sqrt(1 - along**2) * FRAME[: len(along)] + along / math.sqrt(N)
    teachers = len(teacher) if len(teacher) > 1 else None
    problem = pblab.Problem(N=N, bias=bias, teachers=teachers, **{"inputs": "gaussian"} | settings)
    with (ROOT / "tests/data/cases.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["case"] == name]
    reference = {key: np.array([float(row[key]) for row in rows]) for key in rows[0] if key != "case"}
    options = {"eta": eta, "batch": batch, "student": student, "teacher": teacher.squeeze()}
    return name, Case(rule, problem, options, reference)


_POWER_LAW = Gaussian(spectrum=lambda k: 1 / (k + 9))
_LMS = {"eta": 0.5, "regression": True, "bias": 0.5, "lambda2": [0.5]}
_TWO = {
    "student": 0.2 * FRAME[:2] + 0.55 * FRAME[5:7],
    "regression": True,
    "noise": 0.1,
    "target": "erf",
    "rule": "backprop",
}
_CORNERS = Gaussian(centres=2 * np.array([FRAME[2], -FRAME[2], FRAME[3], -FRAME[3]]))
CASES = dict(
    [
        _case(
            "spectrum", "perceptron", bias=0.5, lambda2=[0.287], inputs=Gaussian(lambda k: torch.where(k <= 100, 10, 1))
        ),
        _case("power_law", "logistic", bias=0.7, lambda2=[0.5], noise=0.1, inputs=_POWER_LAW),
        _case(
            "clusters",
            "logistic",
            bias=0.5,
            target=by_cluster,
            inputs=Gaussian(None, [1.2 * FRAME[2], -1.2 * FRAME[2]], [0.3, 0.7]),
        ),
        _case("far_clusters", "logistic", inputs=Gaussian(None, N**0.5 / 2 * FRAME[2:5], [0.2, 0.3, 0.5])),
        _case("wedge", "perceptron", 0.3 * FRAME[0] + FRAME[5], bias=0.5, lambda2=[0.2], target="wedge"),
        _case("switch", "perceptron", bias=0.5, lambda2=[0.3, -0.3], target=switching),
        _case("batch", "adatron", bias=0.5, lambda2=[0.287], batch=10),
        _case("lms", "lms", noise=0.5, **_LMS),
        _case("lms_power_law", "lms", noise=0.2, inputs=_POWER_LAW, **_LMS),
        _case("lms_batch", "lms", noise=0.5, batch=10, **_LMS),
        _case("committee", lambda2=[0, 0], **_TWO),
        _case(
            "exclusive_or",
            pblab.load_rule("backprop", activation="relu"),
            np.outer([0.1, -0.1], FRAME[2]) + 0.3 * FRAME[5:7],
            eta=0.3,
            regression=True,
            noise=0.1,
            target=two_of_four,
            inputs=_CORNERS,
        ),
        _case("committee_bias", bias=0.5, lambda2=[0.4, -0.2], **_TWO),
    ]
)


def errors_and_traces(curves):
    return {"E_g": curves.E_g, "Q": curves.Q if curves.Q.ndim == 2 else np.trace(curves.Q, axis1=2, axis2=3)}
