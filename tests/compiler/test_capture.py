import numpy as np
import pytest
import torch
from expressions import AWKWARD, random_rule
from support import SMALL

import pblab
from pblab._compiler.program import OPERATORS
from pblab._engines.cpu.native_rule import native_outputs, native_rule
from pblab._rule.loading import as_rule
from pblab._rule.rule import INPUTS
from pblab._rule.validated import ValidatedRule


def assert_compiles_to_itself(function, dtype):
    """On inputs other than those of the library's own check."""
    rule, generator = ValidatedRule(as_rule(function), dtype), np.random.default_rng(0)
    rows = generator.normal(size=(200, len(INPUTS))) * 2
    rows[:, 0], rows[:, 2] = np.abs(rows[:, 0]), np.sign(rows[:, 2])
    expected = rule.on_arrays(inputs := dict(zip(INPUTS, rows.T, strict=True)))
    found = native_outputs(rule, "forward", native_rule(rule)["forward"], inputs)["F"]
    tolerance = 500 * torch.finfo(dtype).eps
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
@pytest.mark.parametrize("name", AWKWARD)
@pytest.mark.short
def test_awkward_expressions(name, dtype):
    assert_compiles_to_itself(AWKWARD[name], dtype)


def test_the_expressions_use_every_operator():
    used = {step.operator for rule in AWKWARD.values() for step in ValidatedRule(as_rule(rule)).program.steps}
    assert used == set(OPERATORS)


@pytest.mark.parametrize("seed", range(25))
def test_random_expressions(seed):
    assert_compiles_to_itself(random_rule(seed), torch.float64)


@pytest.mark.parametrize("engine", ["torch", "fused"])
@pytest.mark.parametrize(
    "rule",
    [
        lambda J, u, T: (u * T <= 0) * 0.1,
        lambda J, u, T: (u * T <= 0).float() / 10,
        lambda J, u, T: torch.where(u * T <= 0, 0.1, 0.0),
        lambda J, u, T: torch.tensor(0.1) * (u * T <= 0),
        lambda J, u, T: (u * T <= 0).long() / 10,
        lambda J, u, T: (u * T <= 0).type(torch.FloatTensor) * 0.1,
    ],
)
def test_every_float_in_a_rule_has_the_runs_dtype(rule, engine):
    found, expected = (
        pblab.simulate(r, SMALL, [1], eta=eta, engine=engine) for r, eta in ((rule, 1), ("perceptron", 0.1))
    )
    np.testing.assert_allclose(found.student, expected.student, rtol=0, atol=1e-14)


def test_a_rule_keeps_its_dtype_when_the_default_changes_after_its_check():
    torch.set_default_dtype(torch.float64)
    try:
        rule = ValidatedRule(as_rule(lambda J, u, T: (u * T <= 0) * 0.1))
    finally:
        torch.set_default_dtype(torch.float32)
    assert rule.on_arrays({"J": np.ones(1), "u": np.ones(1), "T": -np.ones(1)}) == 0.1


class WithTensors(pblab.Rule):
    def __init__(self, kappa=0.25):
        super().__init__()
        self.pair = torch.nn.Parameter(torch.tensor([kappa, 7.0]))
        self.register_buffer("one", torch.zeros(1))

    def forward(self, J, u, T):
        return (u * T < self.pair[0] * J) * self.one.exp()


def test_parameters_and_buffers_compile():
    found = pblab.simulate(WithTensors(), SMALL, [2], engine="fused")
    np.testing.assert_array_equal(found.student, pblab.simulate("margin", SMALL, [2]).student)


class Network(pblab.Rule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)
        self.layer.weight.data, self.layer.bias.data = torch.tensor([[0.0, -3.0]]), torch.zeros(1)

    def forward(self, J, u, T):
        return self.layer(torch.stack([J, u * T], -1)).squeeze(-1).sigmoid()


def through_numpy(J, u, T):
    return torch.from_numpy(1 / (1 + np.exp(3 * (u * T).numpy())))


@pytest.mark.parametrize(
    ("rule", "operator"),
    [(lambda J, u, T: (3 * u * T).neg().sigmoid() * J.mul(0).cos().lgamma().exp(), "lgamma"), (through_numpy, "numpy")],
)
def test_a_rule_that_cannot_be_compiled_runs_on_torch(rule, operator):
    with pytest.warns(RuntimeWarning, match=rf"slower.*{operator} \(test_capture.py:\d+\)") as caught:
        curves = pblab.simulate(rule, SMALL, [2])
    assert len(caught) == 1 and curves.meta["engine"] == pblab.check_rule(rule).engine == "torch"
    np.testing.assert_allclose(curves.student, pblab.simulate("logistic", SMALL, [2]).student, atol=1e-12)
    for engine in ("fused", "reduced"):
        with pytest.raises(ValueError, match=operator):
            pblab.simulate(rule, SMALL, [2], engine=engine)


def test_compiled_code_that_differs_from_its_module_is_not_used(monkeypatch):
    monkeypatch.setitem(OPERATORS, "le", OPERATORS["lt"])
    with pytest.raises(ValueError, match="does not give the same values"):
        pblab.simulate("perceptron", SMALL, 1, engine="fused")
