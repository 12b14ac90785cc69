"""The calls that made the folders in `data/format2` to `data/format4`, for each engine, source and kind of rule."""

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

CLUSTERS = Problem(N=12, bias=0.3, inputs=pblab.Gaussian(lambda k: 1 / k, [[1], [-1]], [0.3, 0.7]), target="wedge")
SOFT = Problem(N=12, bias=0.3, teachers=2, target="erf", regression=True, noise=0.1)
REAL = pblab.Data(SAMPLED.inputs, SAMPLED.inputs[:, 0], regression=True, test=0.2)
TWO_LAYERS = pblab.load_rule("backprop", units=3, head=0.5)
SLOWLY = {"eta": 0.3, **QUIET}

STORED_WIDE = {
    "clusters": lambda t, **out: simulate("logistic", CLUSTERS, t, batch=3, **SLOWLY, **out),
    "function": lambda t, **out: simulate("hebb", Problem(N=12, inputs=lambda z: z.tanh()), t, **SLOWLY, **out),
    "units": lambda t, **out: simulate(TWO_LAYERS, SOFT, t, **SLOWLY, **out),
    "reduced": lambda t, **out: simulate(TWO_LAYERS, SOFT, t, batch=2, engine="reduced", **SLOWLY, **out),
    "drift": lambda t, **out: simulate("lms", dataclasses.replace(SOFT, drift=0.1), t, **SLOWLY, **out),
    "matrix": lambda t, **out: simulate("rls", REAL, t, **SLOWLY, **out),
    "flow": lambda t, **out: simulate("lms", Problem(N=36, regression=True, noise=0.1), t, eta=0.3, runs=2, **out),
    "sweep": lambda t, **out: pblab.sweep(
        "lms", t, problem=REAL, split=[0, 1], average=(1, 5), figures=False, **SLOWLY, **out
    ).curves(1),
}
