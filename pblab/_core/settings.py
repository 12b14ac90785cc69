"""The settings that decide a run's numbers, as the plain values of `Curves.meta` and of the command line."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from pblab._core.problem import Problem, Start

PROBLEM_FIELDS = tuple(field.name for field in dataclasses.fields(Problem))
# What a record means if it lacks these. `student`, `teacher` and `data` hold digests.
OPTIONAL: dict[str, Any] = {
    "inputs": "binary",
    "training_set": None,
    "drift": 0.0,
    "weight_decay": 0.0,
    "student": None,
    "teacher": None,
    "data": None,
    "order": None,
}
# The columns of a summary and of TensorBoard's table, which the optional settings follow.
COLUMNS = ("N", "bias", "lambda2", "noise", "eta", "Q0", "R0", "S0", "runs", "seed", "engine", "dtype")


def unusual(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The optional settings that are in use."""
    return {name: settings[name] for name, default in OPTIONAL.items() if settings.get(name, default) != default}


def problem_and_start(settings: Mapping[str, Any]) -> tuple[Problem, Start]:
    problem = Problem(**{name: settings[name] for name in PROBLEM_FIELDS})
    return problem, Start(Q=settings["Q0"], R=settings["R0"], S=settings["S0"])
