"""Problems drawn from all the settings beyond the paper's model."""

import math

import numpy as np
import torch

import pblab

N = 1000
TIMES = [1, 2, 5, 10, 20]


def by_cluster(y, *, cluster):
    return torch.where(cluster == 0, 1.0, -1.0)


def switch(y, *, t):
    return torch.where(t < 7, y[..., 0], 0.6 * y[..., 0] + 0.8 * y[..., 1])


def annealed(t):
    return 1 / (1 + t / 10)


def draw(seed):
    """The rule, the problem, the options, and a few words."""
    generator = np.random.default_rng(seed)

    def pick(*choices):
        return choices[generator.integers(len(choices))]

    kind = pick("signs", "signs", "real", "units")
    bias = pick(0, 0.3, 0.6) if kind != "units" else pick(0, 0, 0.1)
    spectrum = pick(None, None, "power", "levels")
    clusters = pick(None, None, None, "near", "far" if kind != "units" else "near")
    settings = {"bias": bias, "noise": pick(0, 0.1), "regression": kind != "signs"}
    options = {"batch": pick(1, 1, 4), "weight_decay": pick(0, 0, 0.05), "eta": pick(0.5, 1.0, annealed)}
    if kind == "signs":
        rule = pick("perceptron", "adatron", "logistic", "hebb", "margin", "lms", "perceptron+centred")
        settings |= pick({}, {"target": "wedge"}, {"target": switch, "teachers": 2})
        if clusters and generator.random() < 0.5:
            settings |= {"target": by_cluster, "teachers": None}
    elif kind == "real":
        rule = pick("lms", "lms", "lms+centred")
        settings |= pick({}, {"target": "erf"}, {"target": "relu"}, {"target": switch, "teachers": 2})
    else:
        activation = pick("erf", "relu")
        rule = pblab.load_rule("backprop", units=pick(1, 2, 3), activation=activation, head=pick(0, 0, 0.5))
        settings |= {"target": activation, "teachers": pick(1, 2)}
        options |= {"start": pblab.Start(Q=0.3), "eta": pick(0.3, 0.6)}
    if bias and generator.random() < 0.7:
        settings["lambda2"] = pick(0.2, 0.6) * bias
    if not (spectrum or clusters or settings.get("teachers")):
        settings["drift"] = pick(0, 0.01)
    if not (spectrum or clusters or settings.get("target") or kind != "signs"):
        options["batch"] = 4  # or it would be the paper's model
    size = {None: 0, "near": 1.5, "far": math.sqrt(N) / 3}[clusters]
    inputs = pblab.Gaussian(
        spectrum={None: None, "power": lambda k: 1 / (k + 10), "levels": lambda k: 1 + 9 * (k <= N // 5)}[spectrum],
        centres=size * np.array([[1, 0], [-0.6, 0.8]]) if clusters else None,
        shares=[0.4, 0.6] if clusters else None,
    )
    named = {"spectrum": spectrum, "clusters": clusters, **settings, **options}
    words = [f"{name}={getattr(value, '__name__', value)}" for name, value in named.items() if value]
    return rule, pblab.Problem(N=N, inputs=inputs, **settings), options, " ".join([str(rule), *words])
