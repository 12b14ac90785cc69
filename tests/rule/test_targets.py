"""A target gets a rule's treatment, and so do a DeltaRule's `output` and its memory for each unit."""

import functools
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from support import assert_engines_agree, assert_identical, events

import pblab
from pblab import DeltaRule, Problem, simulate

THRESHOLD = 0.5


def shifted(y):
    return y - THRESHOLD


def on(target, rule="perceptron", **settings):
    return rule, Problem(N=60, bias=0.3, target=target, **settings), [0, 2]


def test_a_target_is_found_by_name_path_and_folder_and_takes_parameters():
    Path("targets").mkdir()
    Path("targets/mine.py").write_text(
        "def _cube(x):\n    return x**3\n\ndef own(y, w=0.5):\n    return _cube(y) - w * w * y\n"
    )
    expected = simulate(*on("wedge", target_parameters={"width": 0.8}))
    from pblab.targets.wedge import wedge

    assert expected.meta["target"] == "wedge" and expected.meta["target_parameters"] == {"width": 0.8}
    assert_identical(simulate(*on(functools.partial(wedge, width=0.8))), expected)
    for given in ("Mine", Path("targets/mine.py"), "targets/mine.py:own"):
        np.testing.assert_array_equal(simulate(*on(given, target_parameters={"w": 0.8})).student, expected.student)
    assert (simulate(*on("wedge")).student != expected.student).any()


def test_a_sweep_varies_targets_and_their_parameters_and_pairs_their_cells():
    parameters = {"width": [0.2, 1.0], "kappa": [0.1, 0.3]}
    study = pblab.sweep(["perceptron", "margin"], 2, N=60, target=[None, "wedge"], parameters=parameters, theory=False)
    assert [(row["target"], row["target.width"]) for row in study.rows[:3]] == [
        (None, None),
        ("wedge", 0.2),
        ("wedge", 1),
    ]
    assert len(study.rows) == 9 and len(study.paired("perceptron")) == 9
    alone = simulate("perceptron", Problem(N=60, lambda2=0, target="wedge", target_parameters={"width": 1.0}), 2)
    assert_identical(study.curves(2), alone)
    rows = pblab.sweep("network", 1, target="wedge", parameters={"width": 2, "target.width": 1}, dry_run=True).rows
    assert (rows[0]["width"], rows[0]["target.width"]) == (2, 1)
    assert len(pblab.sweep("hebb", 1, target=[lambda y: y - 1, lambda y: y + 1], dry_run=True).rows) == 2


def test_it_is_frozen_and_a_folder_knows_it(monkeypatch):
    first = simulate(*on(shifted), out="o", theory=False)
    monkeypatch.setattr(sys.modules[__name__], "THRESHOLD", -0.5)
    assert first._setup.target.on_arrays({"y": np.zeros(1)}) == -0.5
    assert pickle.loads(pickle.dumps(first))._setup.target.on_arrays({"y": np.zeros(1)}) == -0.5
    with pytest.raises(ValueError, match="the target shifted was edited, or reads other values"):
        simulate(*on(shifted), out="o", theory=False)
    with pytest.raises(ValueError, match="does not hold the code of a target"):
        pblab.compare(pblab.load("o"))


def test_a_folder_knows_its_inputs():
    kinds = [
        torch.sin,
        torch.tanh,
        *map(pblab.Gaussian, (lambda k: 1 / k, lambda k: k, None), (None, None, [[1], [2]])),
    ]
    for k, inputs in enumerate(kinds):
        for _ in range(2):
            pblab.sweep("hebb", [0], N=9, inputs=inputs, out=f"o{k}", folders="rules", theory=False, figures=False)
        with pytest.raises(ValueError, match="holds another run"):
            simulate("hebb", Problem(N=9, lambda2=0, inputs=kinds[k - 1]), [0], out=f"o{k}/hebb")


def test_one_that_does_not_compile_falls_back_with_its_line():
    def through_numpy(y):
        return torch.from_numpy(y.numpy() - 0.5)

    with pytest.warns(RuntimeWarning, match=r"Falling back.*through_numpy uses numpy \(test_targets.py:\d+\)"):
        slow = simulate(*on(through_numpy))
    np.testing.assert_allclose(slow.E_g, simulate(*on(shifted)).E_g, rtol=1e-6)


@pytest.mark.parametrize(
    ("target", "settings", "words"),
    [
        (lambda y: y, {"teachers": 2}, r"returns the shape \(96, 2\) in place of \(96,\) \(test_targets.py:\d+\)"),
        (lambda y: y[..., 2], {"teachers": 2}, r"IndexError.*y come as \[examples, 2\]"),
        (lambda y: y.sum(-1), {}, "is not elementwise"),
        (lambda y: y[..., 0], {}, "is not elementwise"),
        (lambda y: 1 if y > 0 else -1, {}, "branches on a tensor's value"),
        (lambda y: y + torch.randn_like(y), {}, "draws random numbers"),
        (lambda y: y.log(), {}, "gives nan at y = -"),
        (lambda y: (3.5 - y).sqrt(), {}, r"gives nan at y = \d"),
        (lambda y, t: y, {}, "For the input t, put . before it"),
        (lambda y, *, omega: y, {}, "It may add the keyword-only inputs t, cluster"),
        (lambda y, *, cluster: cluster, {}, "reads cluster, but there is only one"),
        ("wedg", {}, "There is no target 'wedg'. Did you mean 'wedge'"),
        ("wedge", {"target_parameters": {"with": 1}}, "Did you mean 'width'"),
        (3, {}, "must be a function of y"),
    ],
)
def test_a_breach_of_its_contract_is_named(target, settings, words):
    with pytest.raises(ValueError, match=words):
        simulate(*on(target, **settings))


class Gated(DeltaRule):
    """With a memory of each shape."""

    def __init__(self, units=3):
        super().__init__(units)
        self.register_memory("error", 1.0)
        self.register_memory("gate", 0.5, per_unit=True)
        self.register_memory("size", 1.0)
        self.register_memory("trace", 0.0, per_weight=True)

    def output(self, u):
        return (self.gate * torch.tanh(u)).amax(-1) + u.mean(-1)

    def forward(self, J, u, T):
        return ((T - self.output(u)) / (1 + self.error))[..., None] * self.size / (1 + J)

    def update_weights(self, student, example):
        self.trace = 0.5 * self.trace + example.step * example.xi * self.gate * self.error
        self.size = 1 / (1 + (self.trace * self.trace).sum(-1, keepdim=True))
        return student + self.trace

    def update_memory(self, example):
        self.error = self.error + ((example.T - example.output) ** 2 - self.error) / example.N
        self.gate = self.gate + example.step * example.u


@pytest.mark.parametrize("batch", [1, 4])
def test_a_users_rule_with_every_shape_of_memory_compiles(batch):
    curves = assert_engines_agree(*on("erf", Gated(), regression=True), runs=2, batch=batch)
    shapes = {name: rows.shape for name, rows in curves.memory.items()}
    assert shapes == {"error": (2, 2), "gate": (2, 2, 3), "size": (2, 2, 3), "trace": (2, 3, 60)}
    curves.save("gated.npz")
    assert_identical(pblab.load("gated.npz"), curves)


def test_one_unit_with_an_output_of_its_own():
    class Tanh(DeltaRule):
        def output(self, u):
            return torch.tanh(u - 0.3)

        def forward(self, J, u, T):
            return T - self.output(u)

    curves = assert_engines_agree(*on(lambda y: torch.tanh(y - 0.3), Tanh(), regression=True)[:2], [0, 40], runs=2)
    assert curves.Q.shape == (2, 2) and curves.E_g[:, -1].max() < 1e-5


@pytest.mark.parametrize(
    ("methods", "words"),
    [
        ({"forward": lambda self, J, u, T: T - u}, r"test_targets.py:\d+.*J, u come as \[examples, 2\], and T as"),
        (
            {"forward": lambda self, J, u, T: T - u.sum(-1)},
            r"shape \(96,\) in place of \(96, 2\) \(test_targets.py:\d+\)",
        ),
        ({"output": lambda self, u: u}, r"Broken.output returns the shape \(96, 2\) in place of \(96,\)"),
        ({"output": lambda self, u: u.sum()}, "Broken.output is not elementwise"),
        ({"units": 65}, "units is 65, but must be a whole number from 1 to 64"),
    ],
)
def test_a_breach_of_a_delta_rules_contract_names_its_line_and_the_shape(methods, words):
    broken = type("Broken", (DeltaRule,), {"forward": lambda self, J, u, T: T[..., None] - u, **methods})
    with pytest.raises(ValueError, match=words):
        pblab.check_rule(broken(methods.get("units", 2)))


def test_the_commands_write_check_and_run_both(cli):
    assert cli("new two --units 2")[0] == cli("new bent --target")[0] == 0
    status, out, _ = cli("check two.py --target bent.py --set threshold=1 --set units=3")
    assert status == 0 and out.count("Engine: fused") == 2
    problem = "--N 50 --bias 0.3 --t-max 2 --runs 2 --no-theory --threads 1"
    status, out, _ = cli(
        f"run two.py {problem} --regression --teachers 2 --target erf --lambda2 0.4,-0.2 --batch 5 --out a"
    )
    assert status == 0 and "in the first run:" in out
    assert {"first_run_R/1_0", "first_run_Q/0_1", "first_run_S/1", "E_g"} <= events("a/two/simulation").keys()
    assert pblab.load("a/two").lambda2.tolist() == [[0.4, -0.2]] * 2
    structure = "--spectrum 0.5 --centres 1/-1 --shares 0.3,0.7"
    assert cli(f"run hebb {problem} {structure} --target bent.py --set threshold=1 --out b")[0] == 0
    inputs = pblab.Gaussian(lambda k: k**-0.5, [[1], [-1]], [0.3, 0.7])
    same = simulate("hebb", Problem(N=50, bias=0.3, inputs=inputs, target=lambda y: y - 1), 2, runs=2)
    np.testing.assert_array_equal(pblab.load("b/hebb").student, same.student)
    status, out, _ = cli("sweep lms --spectrum 0.5 1 --batch 1 4 --target wedge erf --set width=1 2 --dry-run")
    assert status == 0 and "12 cells" in out and "k^-0.5" in out
