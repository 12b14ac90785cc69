import os
import subprocess
import sys
import warnings

import numpy as np
import pytest
import rehearsal
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats
from support import (
    BIASED,
    DEVICES,
    ENSEMBLES,
    GPU,
    PLAIN,
    QUANTITIES,
    SMALL,
    assert_identical,
    batch_of,
    engine_for,
    ensemble_arguments,
    knows_everything,
)

import pblab
from pblab import Problem, Start, simulate
from pblab._engines.cpu import native

AWKWARD = Problem(N=77, bias=-0.3, lambda2=0.4, noise=0.1)
START = Start(Q=2, R=0.5, S=-0.7)


def numpy_loop(rule, problem, count, run, eta, start):
    """The model's definition, on the examples that the run is said to see."""
    first = simulate(rule, problem, [0], start=start, runs=range(run, run + 1), seed=5, engine="torch")
    student, teacher = first.student[0].copy(), first.teacher[0]
    loaded = pblab.load_rule(rule) if isinstance(rule, str) else None
    module = loaded.forward if loaded else rule
    wanted = module.__code__.co_varnames[module.__code__.co_argcount :][: module.__code__.co_kwonlyargcount]
    for m, (xi, T) in enumerate(zip(*pblab.examples(problem, count, seed=5, run=run), strict=True)):
        J = np.linalg.norm(student)
        omega, t = student @ teacher / J, m / problem.N
        known = {"t": t, "omega": omega, "theta": np.arccos(omega), "lambda1": problem.bias * student.sum() / J}
        known["lambda2"] = problem.bias * teacher.sum()
        tensors = [torch.tensor(value, dtype=torch.float64) for value in (J, student @ xi, T, *map(known.get, wanted))]
        F = module(*tensors[:3], **dict(zip(wanted, tensors[3:], strict=True))).item()
        if loaded:
            loaded.update_memory(pblab.Example(*tensors[:3], F, None, None, m, problem.N, None))
        student += (eta(t) if callable(eta) else eta) / problem.N * xi * T * F
    return student


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("engine", ["torch", "fused"])
@pytest.mark.parametrize("rule", [*PLAIN, knows_everything])
def test_engines_end_on_the_weights_of_a_plain_loop(rule, engine, device):
    eta = (lambda t: 0.7 / (1 + t)) if rule is knows_everything else 0.7
    count = rehearsal.size(231, 12)
    options = {"eta": eta, "start": START, "runs": 3, "seed": 5, "engine": engine, "device": device}
    if (rule, engine, device) == ("bayes", "fused", GPU):
        with pytest.raises(ValueError, match="a rule with a memory"):
            simulate(rule, AWKWARD, [count / AWKWARD.N], **options)
        return
    curves = simulate(rule, AWKWARD, [count / AWKWARD.N], **options)
    assert curves.meta["engine"] == engine
    np.testing.assert_allclose(curves.student[2], numpy_loop(rule, AWKWARD, count, 2, eta, START), rtol=0, atol=1e-9)
    overlaps = [(curves.student * other).sum(1) for other in (curves.student, curves.teacher, AWKWARD.bias)]
    np.testing.assert_allclose([curves.Q[:, 0], curves.R[:, 0], curves.S[:, 0]], overlaps, atol=1e-12)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", ["float64", torch.float32])
@pytest.mark.parametrize("N", [3, 4, 31, 64, 65, 128, 1023, 1024, 1025, 2500])
def test_fused_is_torch_at_any_size(N, dtype, device):
    options = {"runs": 2, "dtype": dtype, "device": device}
    arguments = ("logistic", Problem(N=N, bias=0.3), [rehearsal.size(20, 3) / N])
    fused, plain = (simulate(*arguments, engine=engine, **options) for engine in ("fused", "torch"))
    assert fused.student.dtype == (np.float64 if dtype == "float64" else np.float32)
    np.testing.assert_allclose(fused.student, plain.student, atol=1e-12 if dtype == "float64" else 1e-5)


@pytest.mark.parametrize("N", [50, 300, 1100, 33_000])
def test_fused_is_torch_over_many_pages_of_inputs(N):
    """The perceptron often rests, so that fields are also taken in pairs."""
    arguments = ("perceptron", Problem(N=N, bias=0.3, noise=0.1), np.array([1, 258, 601]) / N)
    fused, plain = (simulate(*arguments, start=Start(R=0.7, S=0.1), engine=engine) for engine in ("fused", "torch"))
    np.testing.assert_allclose(fused.student, plain.student, rtol=0, atol=1e-12)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("engine", ["fused", "reduced", "torch"])
def test_a_run_does_not_depend_on_batch_threads_or_times(engine, device):
    problem = Problem(N=100, bias=0.3, noise=0.1)
    options = {"eta": lambda t: torch.sigmoid(1 - t) ** 0.7, "engine": engine}
    options["device"] = "cpu" if engine == "reduced" else device
    stops = np.array(rehearsal.size([100, 300], [3, 9]))
    alone = simulate(knows_everything, problem, stops / 100, runs=range(4, 5), **options)
    torch.set_num_threads(2)
    among = simulate(knows_everything, problem, np.arange(stops[-1] + 1) / 100, runs=9, **options)
    for name in QUANTITIES:
        np.testing.assert_allclose(
            getattr(among, name)[4, stops], getattr(alone, name)[0], rtol=0, atol=1e-9 * (engine == "torch")
        )


class Fickle(pblab.Rule):
    """Reads the geometry and a memory, often rests, and ends some runs early."""

    def __init__(self):
        super().__init__()
        self.register_memory("count", 0.0)

    def forward(self, J, u, T, *, omega, lambda1):
        return torch.where(u * T < 0, 1 - omega / 2 + lambda1 / 9, 0) + torch.where(self.count > 85, torch.inf, 0)

    def update_memory(self, example):
        self.count = self.count + example.F


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("drift", [0, 0.05])
def test_reduced_runs_that_step_together_equal_those_alone(drift, threads):
    arguments = (Fickle(), Problem(N=100, bias=0.3, noise=0.1, drift=drift), [0.01, 0.63, 0.64, 0.65, 2.5])
    torch.set_num_threads(threads)
    with warnings.catch_warnings(action="ignore"):
        among = simulate(*arguments, runs=37, engine="reduced")
        alone = [simulate(*arguments, runs=range(run, run + 1), engine="reduced") for run in range(37)]
    assert 3 < np.isnan(among.Q[:, -1]).sum() < 34
    for name in QUANTITIES:
        np.testing.assert_array_equal(getattr(among, name), [getattr(curves, name)[0] for curves in alone])
    np.testing.assert_array_equal(among.memory["count"], [curves.memory["count"][0] for curves in alone])
    failures = [failure for curves in alone for failure in curves.meta["failures"]]
    assert sorted(among.meta["failures"], key=lambda failure: failure["run"]) == failures
    assert all(failure["t"] < 2.5 for failure in among.meta["failures"][:3])


@given(st.integers(1, 300), st.integers(1, 9), st.integers(1, 400), st.sampled_from([1, 16]))
def test_shares_cover_each_run_once(runs, threads, largest, together):
    shares = [range(runs)[share] for share in native._shares(runs, threads, largest, together)]
    assert [run for share in shares for run in share] == list(range(runs))
    assert all(0 < len(share) < largest + together for share in shares)


@given(
    st.integers(3, 70),
    st.floats(-0.99, 0.99),
    st.floats(-1, 1),
    st.floats(-1, 1),
    st.floats(-1, 1),
    st.sampled_from([0, 1, 9]),
)
def test_every_possible_start_is_met(N, bias, b, omega, share, Q):
    length, R = abs(bias) * N**0.5, omega * Q**0.5
    S = length * (b * R + share * (1 - b**2) ** 0.5 * max(Q - R**2, 0) ** 0.5)
    assume(abs(bias) > 1e-100 and (share == 0 or max(abs(b), abs(omega)) < 1 - 1e-6))
    curves = simulate("hebb", Problem(N=N, bias=bias, lambda2=b * length), 0, start=Start(Q=Q, R=R, S=S), runs=2)
    np.testing.assert_allclose([curves.Q, curves.R, curves.S], np.reshape([Q, Q, R, R, S, S], (3, 2, 1)), atol=1e-10)
    np.testing.assert_allclose((curves.teacher**2).sum(1), 1, atol=1e-13)
    np.testing.assert_allclose(bias * curves.teacher.sum(1), b * length, atol=1e-12)


def test_random_teachers_are_uniform_on_the_sphere():
    curves = simulate("hebb", Problem(N=3, bias=-0.5), 0, runs=4000)
    np.testing.assert_allclose(curves.lambda2, -0.5 * curves.teacher.sum(1), atol=1e-14)
    # Archimedes: in three dimensions every projection is uniform.
    for projection in (*curves.teacher.T, curves.lambda2 / (0.5 * 3**0.5)):
        assert stats.kstest(projection, "uniform", (-1, 2)).pvalue > 1e-4
        assert stats.kstest(0.9 * projection, "uniform", (-1, 2)).pvalue < 1e-4


@pytest.mark.parametrize("engine", ["fused", "reduced", "torch"])
def test_from_a_student_of_length_zero(engine):
    curves = simulate("perceptron", SMALL, [0, 1 / SMALL.N], start=Start(Q=0), engine=engine)
    assert (curves.omega[0, 0], curves.lambda1[0, 0], curves.E_g[0, 0]) == (0, 0, pytest.approx(0.37, abs=0.015))
    assert curves.Q[0, 1] == pytest.approx(1 / SMALL.N)
    still = simulate("adatron", SMALL, 1, start=Start(Q=0), engine=engine)
    assert not still.Q.any() and not still.meta["failures"]


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_teachers_tie_is_labelled_plus_one_whatever_the_rounding(dtype):
    problem = Problem(N=20, bias=1 - 1e-9, lambda2=0)
    assert all(pblab.examples(problem, 1, run=run)[1] == 1 for run in range(20))
    for engine in ("torch", "fused"):
        np.testing.assert_allclose(simulate("hebb", problem, [1], runs=20, engine=engine, dtype=dtype).S, 20, rtol=1e-5)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("N", [1100, 5001])
def test_a_teacher_along_the_bias_votes_by_majority(N, dtype):
    problem = Problem(N=N, bias=0.01, lambda2=0.01 * N**0.5)
    inputs, labels = pblab.examples(problem, 1000)
    assert (np.abs(inputs.sum(1)) == N % 2).sum() > 10
    np.testing.assert_array_equal(labels, np.where(inputs.sum(1) >= 0, 1, -1))
    for engine in ("torch", "fused"):
        curves = simulate("hebb", problem, [1000 / N], start=Start(Q=0), engine=engine, dtype=dtype)
        np.testing.assert_allclose(curves.student[0] * N, labels @ inputs, atol=0.01)


@pytest.mark.parametrize("engine", ["fused", "reduced"])
def test_a_batch_too_large_for_one_slice_is_not_stepped_example_by_example(engine, monkeypatch):
    sizes, advance = [], native.Native.advance_together
    expected = simulate("perceptron", SMALL, [10], runs=3, engine=engine)
    monkeypatch.setattr(native, "_SHARE_WORK", 64 * 200)
    monkeypatch.setattr(native.Native, "slice_seconds", 1e-9)
    spy = staticmethod(lambda *call: sizes.append(call[2][-1] - call[1]) or advance(*call))
    monkeypatch.setattr(native.Native, "advance_together", spy)
    assert_identical(simulate("perceptron", SMALL, [10], runs=3, engine=engine), expected)
    assert sizes == [64] * 7 + [62]


@given(
    st.sampled_from([5, 100, 1024, 1100, 40_000]),
    st.sampled_from([0, 0.999]),
    st.sampled_from([1, 1e-3, 1e-5, 1e-8]),
    st.sampled_from([1e-3, 1]),
    st.sampled_from([1, -1]),
)
def test_labels_are_exact_for_teachers_that_round_badly(N, bias, small, scatter, sign):
    """Two large weights cancel half the time and leave the label to the small ones. Like ones fill the integers."""
    teacher = sign * small * (1 + scatter * np.random.default_rng(N).normal(size=N))
    teacher[:2] = 1, -1
    students = []
    for name in ("fused", "torch"):
        engine = engine_for(name, batch_of("hebb", Problem(N=N, bias=bias, lambda2=0)))
        engine.restore({**engine.state(), "teacher": teacher / np.linalg.norm(teacher)})
        engine.advance(0, np.array([41]))
        students.append(engine.state()["student"])
    np.testing.assert_allclose(*students, rtol=0, atol=1e-12)


def test_E_g_is_the_share_of_mistakes_on_fresh_examples():
    curves, count = simulate("perceptron", BIASED, [2]), 30_000
    inputs, labels = pblab.examples(BIASED, count, first=10**6)
    mistakes = np.mean(np.sign(inputs @ curves.student[0]) != labels)
    bound = 4 * np.sqrt(mistakes * (1 - mistakes) / count) + 0.1 / BIASED.N**0.5
    assert abs(mistakes - curves.E_g[0, 0]) < bound
    flipped = pblab.theory.generalization_error(0.5, curves.lambda1[0, 0], -0.287, curves.omega[0, 0])
    assert abs(mistakes - flipped) > bound


def worst_standard_errors(curves, columns):
    rounding = {name: 0.5 * 10 ** (np.floor(np.log10(columns[name])) - 5) for name in ("J", "omega", "E_g")}
    excess = {name: np.abs(curves.mean(name) - columns[name]) - rounding[name] for name in rounding}
    return max((excess[name] / np.hypot(curves.sem(name), columns[f"{name}_sem"])).max() for name in rounding)


@pytest.mark.parametrize(("settings", "columns"), ENSEMBLES)
def test_fused_matches_an_independent_simulator(settings, columns):
    arguments, options = ensemble_arguments(settings, columns)
    assert worst_standard_errors(simulate(*arguments, runs=128, engine="fused", **options), columns) < 4.5
    early = {name: column[:2] for name, column in columns.items()}
    wrong = simulate(*arguments[:2], early["t"], runs=128, **{**options, "eta": 1.1})
    assert worst_standard_errors(wrong, early) > 4.5


@pytest.mark.parametrize("rule", ["perceptron", "adatron", "hebb", knows_everything])
def test_reduced_agrees_with_fused_in_distribution(rule):
    problem = Problem(N=500, bias=-0.5, noise=0.05)
    fused = simulate(rule, problem, [0.3, 2], runs=range(600, 1200))

    def smallest_p(eta):
        reduced = simulate(rule, problem, [0.3, 2], runs=600, engine="reduced", eta=eta)
        assert reduced.student is None
        return min(stats.ks_2samp(getattr(fused, name), getattr(reduced, name)).pvalue.min() for name in QUANTITIES)

    assert smallest_p(1.0) > 1e-4 > smallest_p(1.4)


def test_reduced_nears_the_theory_as_N_grows():
    expected = pblab.theory.solve("perceptron", Problem(N=10**12, bias=0.5, lambda2=0.287), [2]).omega
    problems = [Problem(N=N, bias=0.5, lambda2=0.287) for N in (10**2, 10**4, 10**6)]
    omegas = [simulate("perceptron", problem, [2], runs=16, engine="reduced").omega for problem in problems]
    distances = np.sqrt(np.mean((omegas - expected) ** 2, axis=(1, 2)))
    assert np.polyfit(np.log([1e2, 1e4, 1e6]), np.log(distances), 1)[0] == pytest.approx(-0.5, abs=0.1)


def test_reduced_keeps_its_digits_at_the_largest_N():
    problem = Problem(N=10**12, bias=0, lambda2=0)
    curves = simulate("hebb", problem, [1e-6], start=Start(R=0.5), runs=8, engine="reduced")
    assert abs(curves.mean("R")[0] - 0.5 - 1e-6 * (2 / np.pi) ** 0.5) < 4.5 * (1 - 2 / np.pi) ** 0.5 * 1e-9 / 8**0.5


FAILURES = [
    ("adatron", Problem(N=20, bias=0.9, lambda2=0), 8, 4, "diverged"),
    ("adatron", Problem(N=5, noise=0.5), 1, 100, "Q underflowed"),
    (lambda J, u, T: torch.sqrt(4 - J), Problem(N=20), 1, 3, "F was not finite"),
]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("rule", "problem", "eta", "t_max", "reason"), FAILURES)
def test_a_failed_run_is_reported_and_the_others_go_on(rule, problem, eta, t_max, reason, device):
    times, options = np.arange(2 * t_max * problem.N) / problem.N, {"eta": eta, "runs": 6, "dtype": "float32"}
    results = []
    for engine in ("fused", "torch", "reduced"):
        with pytest.warns(RuntimeWarning) as caught:
            curves = simulate(
                rule, problem, times, engine=engine, device="cpu" if engine == "reduced" else device, **options
            )
        message = str(caught.pop(RuntimeWarning).message)
        assert reason in message and "t = " in message
        failed = {failure["run"]: failure["t"] for failure in curves.meta["failures"]}
        assert len(set(failed.values())) > 1
        for run in range(6):
            for name in QUANTITIES:
                np.testing.assert_array_equal(np.isnan(getattr(curves, name)[run]), times >= failed.get(run, np.inf))
        np.testing.assert_array_equal(np.isnan(curves.mean("E_g")), times >= min(failed.values()))
        results.append(failed)
    assert results[0] == results[1]


def test_float32_warns_once_updates_drown_in_rounding():
    simulate("hebb", Problem(N=100), 100, dtype="float32")
    with pytest.warns(RuntimeWarning, match="too small for the precision") as caught:
        simulate("hebb", Problem(N=100), 1e4, dtype="float32")
    assert len(caught) == 1


def test_global_state_and_the_callers_rule_are_left_alone():
    class Scaled(pblab.Rule):
        def __init__(self):
            self.scale = torch.nn.Parameter(torch.tensor(0.5))

        def forward(self, J, u, T):
            return self.scale * (u * T < 0)

    def state():
        numpy_state = str(np.random.get_state())  # noqa: NPY002
        torch_state = (torch.get_rng_state().tolist(), torch.get_default_dtype(), torch.is_grad_enabled())
        return (
            numpy_state,
            np.geterr(),
            torch_state,
            torch.get_num_threads(),
            rule.scale.dtype,
            rule.scale.requires_grad,
        )

    rule = Scaled()
    before = state()
    for engine in ("torch", "fused"):
        pblab.compare(simulate(rule, SMALL, 0.1, engine=engine))
    assert state() == before


PORTABLE = """
import numpy as np, pblab
from pblab._engines.cpu import vectors
if {wide}:
    vectors.HAS_MASK_REGISTERS = True
arguments = ("adatron", pblab.Problem(N=1100, bias=0.3, noise=0.1), [0.05])
for dtype, tolerance in (("float64", 1e-12), ("float32", 1e-5)):
    fused, plain = (pblab.simulate(*arguments, engine=engine, dtype=dtype).student for engine in ("fused", "torch"))
    np.testing.assert_allclose(fused, plain, rtol=0, atol=tolerance)
np.testing.assert_allclose(pblab.simulate(*arguments, engine="reduced").Q, {reduced}, rtol=1e-12)
"""


@pytest.mark.parametrize("wide", [False, True], ids=["a generic processor", "the layout for AVX-512"])
@pytest.mark.slow
def test_the_kernel_is_portable(wide, tmp_path):
    environment = {**os.environ, "PBLAB_CACHE": str(tmp_path), "NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    reduced = simulate("adatron", Problem(N=1100, bias=0.3, noise=0.1), [0.05], engine="reduced").Q.tolist()
    subprocess.run([sys.executable, "-c", PORTABLE.format(wide=wide, reduced=reduced)], env=environment, check=True)


def test_times_keep_their_places_and_one_number_is_a_grid():
    assert simulate("hebb", Problem(N=10), [0, 0.01, 0.26, 0.3]).t.tolist() == [0, 0, 0.3, 0.3]
    grid = simulate("hebb", Problem(N=100), 2.5).t
    assert grid.tolist() == sorted({0, 2.5, *(round(100 * 10 ** (k / 20)) / 100 for k in range(-60, 8))})
    assert_identical(simulate("hebb", SMALL, 1), simulate("Hebb", SMALL, np.float64(1)))
