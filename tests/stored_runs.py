"""The calls that made the folders in `data/format2` and `data/format3`, for each engine, source and kind of rule."""

import dataclasses

import numpy as np
from support import small_data, through_numpy

import pblab
from pblab import Problem, simulate
from pblab.remedies import Averaged, Centred

BIASED = Problem(N=12, bias=0.3, noise=0.2)
FURTHER = dataclasses.replace(BIASED, inputs="gaussian", training_set=20, drift=0.1)
GIVEN = {"teacher": np.cos(np.arange(12)), "student": np.sin(np.arange(24)).reshape(2, 12)}
SAMPLED = small_data(test=0.2, order="random")  # the default order of those releases
QUIET = {"runs": 2, "theory": False}

STORED = {
    "memory": lambda t, **out: simulate("bayes+centred+averaged", FURTHER, t, runs=2, **out),
    "decay": lambda t, **out: simulate("bayes", Problem(N=12), t, weight_decay=0.1, runs=2, **out),
    "data": lambda t, **out: simulate("logistic", small_data(order="shuffled", test=0.2), t, runs=2, **out),
    "sweep": lambda t, **out: pblab.sweep("margin", t, N=12, eta=[1, 2], theory=False, figures=False, **out).curves(1),
    "given": lambda t, **out: simulate("network", BIASED, t, **GIVEN, **QUIET, **out),
    "reduced": lambda t, **out: simulate("bayes", Problem(N=12, drift=0.1), t, engine="reduced", **QUIET, **out),
    "torch": lambda t, **out: simulate("bayes+momentum", FURTHER, t, engine="torch", **QUIET, **out),
    "uncompiled": lambda t, **out: simulate(
        Averaged(Centred(through_numpy)), BIASED, t, engine="torch", **QUIET, **out
    ),
    "torch_on_data": lambda t, **out: simulate(through_numpy, SAMPLED, t, engine="torch", **QUIET, **out),
}

STORED_WITH_MISTAKES = {
    "transform": lambda t, **out: simulate("probit+standardised", SAMPLED, t, **QUIET, **out),
    "packed": lambda t, **out: simulate("perceptron", BIASED, t, **QUIET, **out),
    "reduced": lambda t, **out: simulate("bayes", BIASED, t, engine="reduced", **QUIET, **out),
    "torch": lambda t, **out: simulate("arow+standardised+averaged", FURTHER, t, engine="torch", **QUIET, **out),
    "settled": lambda t, **out: simulate(
        "logistic+centred", small_data(test=0.2, split=3, order="random"), t, runs=2, **out
    ),
    "finite": lambda t, **out: simulate("hebb", Problem(N=12, training_set=24), t, runs=2, **out),
    "sweep": lambda t, **out: pblab.sweep(
        ["pa", "logistic+adagrad"], t, problem=SAMPLED, figures=False, **QUIET, **out
    ).curves(1),
}
