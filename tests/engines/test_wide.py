"""Structured inputs, any labels, mini-batches and hidden units, on every engine."""

import dataclasses
import math

import numpy as np
import pytest
import torch
from cases import CASES, REFERENCE_RUNS, errors_and_traces, switching
from support import DEVICES, REMEDIES, assert_engines_agree, assert_identical, small_data

import pblab
from pblab import Gaussian, Problem, Start, load_rule, simulate

BASE = Problem(N=70, bias=0.4)
MIXING = torch.randn(70, 70, generator=torch.Generator().manual_seed(0)) / 70**0.5
CLUSTERS = Gaussian(spectrum=lambda k: 1 / (k + 5), centres=[[1.5, 0], [-1, 1], [0, -2]], shares=[0.2, 0.3, 0.5])
TIMES = [0, 0.6, 1.2, 3]


def by_cluster(y, *, cluster):
    return y + torch.tensor([1.0, -0.5, 0.2])[cluster]


def early_switch(y, *, t):
    return torch.where(t < 1, y[..., 0], y[..., 1] - y[..., 0] * y[..., 1])


def wide(**settings):
    return dataclasses.replace(BASE, **settings)


def two_layers(remedies="", units=3, **parameters):
    return load_rule(f"backprop{remedies}", units=units, **parameters)


def real_data(**options):
    inputs = small_data().inputs
    return pblab.Data(inputs, np.tanh(inputs[:, 0] - inputs[:, 1]), regression=True, **options)


SOFT = wide(teachers=2, target="erf", regression=True, noise=0.2)
SETTINGS = {
    "spectrum": ("logistic", wide(inputs=Gaussian(np.linspace(1, 9, 70)), noise=0.1), {}),
    "clusters": ("bayes+centred", wide(inputs=CLUSTERS, target=by_cluster), {}),
    "clusters, drift": ("logistic", wide(inputs=CLUSTERS, drift=0.3), {"batch": 3}),
    "clusters, finite": (
        "lms",
        wide(inputs=CLUSTERS, target=by_cluster, regression=True, noise=0.3, training_set=50),
        {},
    ),
    "function": ("logistic", wide(inputs=lambda z: torch.tanh(z @ MIXING)), {}),
    "function, finite": ("lms", wide(inputs=torch.sin, regression=True, training_set=90, drift=0.1), {"batch": 2}),
    "wedge": ("perceptron+averaged", wide(target="wedge", noise=0.1), {"weight_decay": 0.2}),
    "switch": ("logistic", wide(teachers=2, target=early_switch, training_set=100), {}),
    "teachers, drift": ("lms", wide(teachers=3, regression=True, drift=0.5, lambda2=(0.1, 0.2, -1)), {"batch": 7}),
    "batch": ("bayes", wide(), {"batch": 6, "eta": lambda t: 1 / (1 + t), "weight_decay": 0.3}),
    "batch, geometry": ("optimal", wide(drift=0.2), {"batch": 3, "start": Start(R=0.3)}),
    "few inputs": ("lms", wide(N=10, target="relu", regression=True), {}),
    "units": (two_layers(head=0.5), SOFT, {"weight_decay": 0.1}),
    "units, batch": (two_layers(head=0.5, activation="relu"), SOFT, {"batch": 3, "weight_decay": 0.1}),
    "units, signs": (two_layers(), wide(inputs=CLUSTERS, noise=0.1, training_set=40), {}),
    "matrix": ("rls", wide(regression=True, noise=0.1), {}),
    "units on bits": (two_layers(head=0.5, activation="relu"), wide(teachers=2, training_set=90, noise=0.1), {}),
    "wedge on bits": ("optimal", wide(target="wedge", noise=0.1), {"start": Start(R=0.3)}),
    "data": ("lms", real_data(test=0.25, intercept=True), {"batch": 3}),
    "units on data": (two_layers("+robust", head=1.0), real_data(test=0.25), {}),
    "units on classes": (two_layers("+momentum", units=12), small_data(test=0.25), {"batch": 2}),
}
each_setting = pytest.mark.parametrize(("rule", "problem", "options"), SETTINGS.values(), ids=SETTINGS)


@each_setting
def test_fused_and_torch_give_the_same_run(rule, problem, options):
    curves = assert_engines_agree(rule, problem, TIMES, runs=2, **{"eta": 0.3} | options)
    assert np.isfinite(curves.E_g).all() and (curves.Q[:, -1] != curves.Q[:, 0]).any()


@pytest.mark.parametrize("remedy", REMEDIES)
@pytest.mark.parametrize("batch", [1, 3])
def test_every_remedy_takes_units_and_batches(remedy, batch):
    assert_engines_agree(two_layers(f"+{remedy}", head=0.3), SOFT, TIMES, runs=2, eta=0.05, batch=batch)


@pytest.mark.parametrize("name", ["clusters", "units, batch", "function", "units on bits"])
def test_so_they_do_in_float32(name):
    rule, problem, options = SETTINGS[name]
    assert_engines_agree(rule, problem, TIMES, runs=2, eta=0.3, dtype="float32", **options)


@pytest.mark.parametrize("device", DEVICES[1:])
@each_setting
def test_a_gpu_gives_the_run_of_the_cpu(rule, problem, options, device):
    given = {"eta": 0.3, "runs": 2, "engine": "torch"} | options
    there, here = (simulate(rule, problem, TIMES, device=each, **given) for each in (device, "cpu"))
    np.testing.assert_allclose(there.student, here.student, rtol=1e-8, atol=1e-10)
    np.testing.assert_allclose(there.E_g, here.E_g, rtol=1e-6)


@each_setting
def test_a_run_resumes_exactly_and_does_not_depend_on_other_runs_or_times(rule, problem, options):
    options = {"eta": 0.3, "theory": False} | options
    whole = simulate(rule, problem, TIMES, runs=3, **options)
    for times in (TIMES[:2], TIMES):
        study = pblab.sweep(rule, times, problem=problem, runs=3, out="o", figures=False, workers=1, **options)
    assert_identical(whole, study.curves(0), ("t", "Q", "R", "S", "E_g", "E_t", "student", "teacher", "memory"))
    np.testing.assert_allclose(study.curves(0).mistakes, whole.mistakes, rtol=1e-13)
    alone = simulate(rule, problem, TIMES[-1:], runs=range(2, 3), **options)
    np.testing.assert_array_equal(alone.student[0], whole.student[2])
    assert alone.E_g[0, 0] == whole.E_g[2, -1]


def test_learners_of_all_kinds_share_their_examples():
    rules = {
        "a": "logistic+robust",
        "b": two_layers("+robust"),
        "c": "lms",
        "d": two_layers(units=2),
        "e": "perceptron",
    }
    for problem in (wide(training_set=60, drift=0.1), small_data(test=0.2)):
        study = pblab.sweep(rules, TIMES, problem=problem, eta=0.2, runs=2, batch=2, theory=False, workers=1)
        for label, rule in rules.items():
            assert_identical(study.curves(label), simulate(rule, problem, TIMES, eta=0.2, runs=2, batch=2))


def test_an_empty_gaussian_is_the_word():
    word, built = (simulate("perceptron", wide(inputs=inputs), 2, runs=2) for inputs in ("gaussian", Gaussian()))
    assert_identical(word, built)
    assert word.meta == built.meta
    for same in (Gaussian(np.full(70, 3.0)), Gaussian(centres=np.zeros((2, 70))), lambda z: z):
        np.testing.assert_array_equal(simulate("perceptron", wide(inputs=same), 2, runs=2).student, word.student)


def test_one_unit_with_the_identity_is_lms():
    problem = wide(regression=True, noise=0.3)
    lms, unit = (simulate(rule, problem, TIMES, runs=2) for rule in ("lms", two_layers(units=1, activation="identity")))
    assert unit.Q.shape == (2, 4, 1, 1) and unit.R.shape == unit.S.shape == (2, 4, 1)
    np.testing.assert_array_equal(unit.student[:, 0], lms.student)
    np.testing.assert_allclose(unit.E_g, lms.E_g, rtol=1e-12)


@pytest.mark.parametrize("engine", ["fused", "torch"])
@pytest.mark.parametrize("batch", [1, 5])
@pytest.mark.parametrize("activation", ["erf", "relu"])
def test_backprop_is_autograds_descent_on_summed_batches(activation, batch, engine):
    eta, decay, head, count = 0.4, 0.2, 0.7, 140
    rule = two_layers(activation=activation, head=head)
    first = simulate(rule, SOFT, [0]).student[0]
    curves = simulate(rule, SOFT, [count / 70], eta=eta, weight_decay=decay, batch=batch, engine=engine)

    g = torch.relu if activation == "relu" else lambda u: torch.erf(u / math.sqrt(2))
    W, v = torch.tensor(first, requires_grad=True), torch.ones(3, dtype=torch.float64, requires_grad=True)
    groups = [{"params": [W], "lr": eta / 70, "weight_decay": batch * decay}, {"params": [v], "lr": head * eta / 70}]
    descent = torch.optim.SGD(groups)
    losses = 0
    for inputs, labels in zip(*(torch.tensor(x).split(batch) for x in pblab.examples(SOFT, count)), strict=True):
        descent.zero_grad()
        loss = ((g(inputs @ W.T) @ v - labels) ** 2).sum() / 2
        loss.backward()
        descent.step()
        losses += loss.item()
    np.testing.assert_allclose(curves.student[0], W.detach(), rtol=1e-10, atol=1e-12)
    np.testing.assert_allclose(curves.memory["v"][0, -1], v.detach(), rtol=1e-10)
    assert curves.E_online[0, -1] == pytest.approx(losses / count, rel=1e-10)
    for name, other in (("Q", curves.student[0]), ("R", curves.teacher[0]), ("S", np.full(70, 0.4))):
        np.testing.assert_allclose(getattr(curves, name)[0, -1], curves.student[0] @ other.T, atol=1e-12)


def test_lms_on_data_ends_on_the_weights_of_scikit_learn():
    linear_model = pytest.importorskip("sklearn.linear_model")
    data = real_data(order="given", test=0.25)
    curves = simulate("lms", data, [3 * data.epoch], eta=0.2, student=np.zeros(data.N))
    options = {"penalty": None, "fit_intercept": False, "learning_rate": "constant", "shuffle": False, "tol": None}
    peer = linear_model.SGDRegressor(eta0=0.2 / data.N, max_iter=3, **options).fit(data.inputs, data.labels)
    np.testing.assert_allclose(curves.student[0], peer.coef_, rtol=1e-10)
    losses = (peer.predict(data.test_inputs) - data.test_labels) ** 2 / 2
    assert curves.E_g[0, 0] == pytest.approx(losses.mean())
    assert curves.mean("E_g_sampling")[0] == pytest.approx(losses.std() / losses.size**0.5)
    assert curves.E_t[0, 0] == pytest.approx(np.mean((peer.predict(data.inputs) - data.labels) ** 2) / 2)


def test_the_errors_on_a_finite_set_and_on_made_inputs_are_those_of_the_examples():
    rule = two_layers(activation="relu")
    problem = wide(inputs=torch.sin, target="relu", regression=True, training_set=3)
    curves = simulate(rule, problem, [0.1])

    def loss(inputs, labels):
        return (np.maximum(inputs @ curves.student[0].T, 0).sum(1) - labels) ** 2 / 2

    inputs, labels = pblab.examples(problem, 60)
    rows = np.unique(inputs, axis=0, return_index=True)[1]
    assert rows.size == 3 and curves.E_t[0, 0] == pytest.approx(loss(inputs[rows], labels[rows]).mean())
    fresh = loss(*pblab.examples(dataclasses.replace(problem, training_set=None), 2**14))
    assert curves.meta["counted"] and abs(curves.E_g[0, 0] - fresh.mean()) < 4 * fresh.std() * (2 / 2**14) ** 0.5


def test_no_time_falls_inside_a_batch():
    assert (np.rint(simulate("hebb", BASE, 5, batch=16).t * 70) % 16 == 0).all()
    assert (simulate("hebb", BASE, [0.5, 1], batch=16).t * 70).round().tolist() == [32, 64]
    with pytest.raises(ValueError, match="batch is 500, but t = 1 is only 70 examples"):
        simulate("hebb", BASE, 1, batch=500)


def test_a_batch_is_one_product_on_torch():
    def calls(batch):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            simulate("lms", wide(regression=True), [8 * batch / 70], batch=batch, engine="torch")
        return len(profile.events())

    assert calls(32) < 1.1 * calls(2)


@pytest.mark.parametrize("engine", ["fused", "torch", "reduced"])
def test_units_that_diverge_fail_at_the_end_of_a_batch(engine):
    with pytest.warns(RuntimeWarning, match="2 of 2 runs failed"):
        curves = simulate(two_layers(activation="identity"), SOFT, [0, 30], eta=50, batch=4, runs=2, engine=engine)
    assert np.isfinite(curves.E_g[:, 0]).all() and np.isnan(curves.E_g[:, 1]).all() and np.isnan(curves.Q[:, 1]).all()
    assert all(round(each["t"] * 70) % 4 == 0 and each["reason"] == "diverged" for each in curves.meta["failures"])


def standard_errors_off(curves, reference):
    """Its E_g is itself an average over 2¹⁴ points, good to 0.3%."""
    found = []
    for name, rows in errors_and_traces(curves).items():
        error = reference[f"{name}_sem"] * math.sqrt(1 + REFERENCE_RUNS / len(rows))
        found.append((np.abs(rows.mean(0) - reference[name]) - 0.003 * reference[name]) / error)
    return np.max(found)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_it_meets_a_brute_force_simulator_which_rejects_another_eta(case):
    options = case.options | {"eta": [case.options["eta"], 1.1 * case.options["eta"]]}
    study = pblab.sweep(case.rule, case.reference["t"], problem=case.problem, runs=32, theory=False, **options)
    assert (
        standard_errors_off(study.curves(0), case.reference) < 4 < standard_errors_off(study.curves(1), case.reference)
    )


LARGER = Problem(N=300, bias=0.5, inputs="gaussian", lambda2=0.3)
IN_LAW = {
    "wedge": ("logistic", {"target": "wedge", "noise": 0.1}, {"start": Start(R=0.4)}),
    "switch": ("bayes", {"teachers": 2, "target": switching, "lambda2": None}, {"batch": 4}),
    "batch, drift": ("lms", {"regression": True, "noise": 0.3, "drift": 0.1}, {"batch": 6, "weight_decay": 0.1}),
    "large batch": ("lms", {"regression": True, "bias": 0.0, "lambda2": None}, {"batch": 300}),
    "geometry": ("optimal", {}, {"batch": 2, "start": Start(R=0.3)}),
    "units": (two_layers(head=0.3), {"teachers": 2, "target": "erf", "regression": True, "lambda2": (0.4, -0.2)}, {}),
    "units, drift": (two_layers(activation="relu"), {"target": "relu", "regression": True, "drift": 0.2}, {"batch": 2}),
}


@pytest.mark.parametrize(("rule", "settings", "options"), IN_LAW.values(), ids=IN_LAW)
def test_reduced_agrees_in_law_and_not_at_another_eta(rule, settings, options):
    def run(engine, runs, eta):
        problem = dataclasses.replace(LARGER, **settings)
        curves = simulate(rule, problem, [0, 1, 4, 12], engine=engine, runs=runs, eta=eta, **options)
        by_run = [
            curves.E_g,
            curves.E_online,
            *(rows.reshape(runs, 4, -1).sum(2) for rows in (curves.Q, curves.R, curves.S)),
        ]
        return curves, np.stack(by_run)[..., 1:]

    def standard_errors(first, second):
        error = np.sqrt(sum(rows.var(1) / rows.shape[1] for rows in (first, second))) + 1e-12
        return (np.abs(first.mean(1) - second.mean(1)) / error).max()

    (fused, full), (reduced, few) = run("fused", 128, 0.5), run("reduced", 256, 0.5)
    np.testing.assert_array_equal(reduced.lambda2[:128], fused.lambda2)
    for name in ("Q", "R", "S", "E_g"):
        np.testing.assert_allclose(getattr(reduced, name)[:128, 0], getattr(fused, name)[:, 0], rtol=1e-6, atol=1e-12)
    assert standard_errors(full, few) < 4 < standard_errors(full, run("reduced", 256, 0.55)[1])


@pytest.mark.parametrize("units", [2, 4])
def test_reduced_stays_sound_where_the_overlaps_are_singular(units):
    problem = Problem(N=100, teachers=2, target="relu", regression=True)
    rule = two_layers(units=units, activation="relu")
    R = np.tile(np.eye(2), (units // 2, 1)) * 2 / units
    exact = simulate(rule, problem, [50], start=Start(Q=R @ R.T, R=R), engine="reduced", eta=0.3)
    np.testing.assert_allclose(exact.R[0, 0], R, atol=1e-7)
    learned = simulate(rule, problem, [3000], start=Start(Q=0.1), engine="reduced", eta=0.3, runs=2)
    assert exact.E_g.max() < 1e-13 and learned.E_g.max() < 1e-5
    assert np.linalg.eigvalsh(learned.Q - learned.R @ learned.R.mT).min() > -1e-12


def test_reduced_resumes_exactly_at_any_size():
    problem = dataclasses.replace(SOFT, N=10**9, teachers=64)
    options = {"engine": "reduced", "runs": 2, "batch": 2, "theory": False, "eta": 0.05}
    rule = two_layers(units=64)
    times = np.array([100, 330]) / 10**9
    for last in (1, 2):
        study = pblab.sweep(rule, times[:last], problem=problem, out="o", figures=False, workers=1, **options)
    assert study.curves(0).R.shape == (2, 2, 64, 64)
    assert_identical(study.curves(0), simulate(rule, problem, times, **options), ("Q", "R", "S", "E_g"))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"inputs": CLUSTERS}, "a spectrum .*; nor clusters"),
        ({"inputs": torch.sin}, "function inputs"),
        ({"teachers": 2, "drift": 0.1}, "a drift of several teachers"),
    ],
)
def test_reduced_refuses_the_rest_by_name(settings, words):
    with pytest.raises(ValueError, match=f"reduced engine is not available.*{words}"):
        simulate("lms", wide(**settings), 1, engine="reduced")
