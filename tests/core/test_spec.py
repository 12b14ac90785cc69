"""One record holds the settings, and what no engine or solver lists is refused."""

import dataclasses
import json
import re

import numpy as np
import pytest
import torch
from support import ROOT, small_data

import pblab
from pblab import Problem, Start, simulate, theory
from pblab._core.identity import differences
from pblab._core.spec import AXES, PROBLEM_FIELDS, ROLES, RunSpec
from pblab._driver.job import Job
from pblab._engines.choice import ENGINES, NAMES, EngineChoice
from pblab._rule.setup import LearningSetup


@dataclasses.dataclass(frozen=True, kw_only=True)
class Wider(Problem):
    correlation: float = 0.0


NEW = Wider(N=100, bias=0.5, lambda2=0.2, correlation=0.3)
BY_NAME = r"the setting correlation = 0\.3"


@pytest.mark.parametrize("engine", NAMES)
@pytest.mark.parametrize("rule", ["perceptron", "perceptron+centred"])
def test_every_engine_refuses_a_new_setting_by_name(engine, rule):
    with pytest.raises(ValueError, match=BY_NAME):
        simulate(rule, NEW, 1, engine=engine)
    with pytest.raises(ValueError, match=BY_NAME):
        pblab.sweep(rule, 1, problem=NEW, noise=[0, 0.1], engine=engine)


def test_so_does_that_of_a_gpu():
    needs = LearningSetup.of("hebb", NEW, 1, Start()).spec().needs()
    assert all(re.search(BY_NAME, " ".join(engine.support.lacks(needs))) for engine in ENGINES)
    with pytest.raises(ValueError, match=f"on a GPU .* {BY_NAME}"):
        EngineChoice.of("fused", needs, torch.device("cuda"))


@pytest.mark.parametrize(
    "call",
    [
        lambda: theory.error_at("perceptron", NEW, 1),
        lambda: theory.stationary_law("perceptron", NEW, Q=1, R=0.5),
        lambda: theory.lattice_law(NEW, Q=1, R=0.5),
        lambda: theory.phase_one(NEW, Start(S=1)),
        lambda: theory.asymptote(NEW, 1),
        lambda: theory.offset_variance(NEW, 1, 0.1),
        lambda: pblab.tune("perceptron", NEW, 1),
        lambda: pblab.train("network", NEW, 1),
        lambda: pblab.examples(NEW, 1),
    ],
)
def test_every_solver_refuses_it_by_name(call):
    with pytest.raises(ValueError, match=BY_NAME):
        call()


@pytest.mark.parametrize("method", ["exact", "mean-field"])
def test_solve_declines_it_by_name(method):
    with pytest.warns(RuntimeWarning, match=BY_NAME):
        assert np.isnan(theory.solve("perceptron", NEW, [1], method=method).E_g).all()


def test_a_new_setting_at_its_default_is_no_obstacle():
    unused = dataclasses.replace(NEW, correlation=0.0)
    assert simulate("hebb", unused, 1).meta == simulate("hebb", Problem(N=100, bias=0.5, lambda2=0.2), 1).meta


def spec_on(problem, **options):
    setup = LearningSetup.of("margin", problem, 1.0, Start())
    return Job.of(setup, 1, engine="fused", **options).spec().but(identity=setup.identity())


def another(value):
    if isinstance(value, range):
        return range(len(value) + 1)
    if isinstance(value, dict) and "rule" in value:  # an identity
        return value | {"rule": value["rule"] | {"constants": ["7.0"]}}
    if isinstance(value, dict):
        return value | {"another": "run"}
    if value in ("float64", "float32"):
        return "float32" if value == "float64" else "float64"
    return f"{value}2" if isinstance(value, str) else (value or 0) + 1


@pytest.mark.parametrize("name", ROLES)
def test_each_setting_that_affects_numbers_blocks_a_resume(name):
    spec = spec_on(Problem())
    changed = spec.but(**{name: another(getattr(spec, name))})
    assert not list(differences(spec, spec))
    assert bool(list(differences(spec, changed))) == ROLES[name].blocks_resume


def test_only_descriptions_of_a_run_do_not():
    harmless = {name for name, role in ROLES.items() if not role.blocks_resume}
    in_the_datas_digest = {"test_set", "split"}
    assert harmless - in_the_datas_digest == {
        "rule",
        "formula",
        "source",
        "target_source",
        "data_name",
        "device",
        "versions",
    }
    assert {field.name for field in dataclasses.fields(RunSpec)} - ROLES.keys() == {"uses"}


@pytest.mark.parametrize("problem", [Problem(drift=0.1), small_data(order="given")])
def test_a_spec_comes_back_from_its_json(problem):
    spec = spec_on(problem, runs=range(3, 9, 2))
    assert RunSpec.from_meta(json.loads(json.dumps(spec.to_meta()))) == spec


def test_each_field_of_a_problem_is_declared_and_is_an_axis_of_sweep():
    assert set(PROBLEM_FIELDS) - {"target_parameters"} <= set(AXES)  # those go with `parameters`
    for name in set(AXES) - {"split"}:  # that is of data
        values = {"lambda2": 0.1, "inputs": "gaussian", "target": "wedge", "regression": True}
        value = values.get(name, 7 if name in ("N", "training_set", "teachers", "batch") else 0.25)
        assert pblab.sweep("lms", 1, **{"bias": 0.5, name: [value]}, dry_run=True).rows[0][name] == value


def lines_outside(layers, pattern):
    files = [path for path in (ROOT / "pblab").glob("_*/**/*.py") if path.relative_to(ROOT).parts[1] not in layers]
    files += (ROOT / "pblab/theory").glob("*.py")
    return [f"{path.name}: {line}" for path in files for line in re.findall(f".*{pattern}.*", path.read_text("utf-8"))]


def test_only_the_engines_know_their_names():
    assert not lines_outside({"_engines"}, r"""(?:[=!]=|\bin) [(\[{]?["'](?:auto|fused|torch|reduced)["'](?! or sys)""")


def test_only_the_door_and_the_sources_test_a_problems_type():
    found = lines_outside({"_api", "_sources"}, r"isinstance\(.*\b(?:Problem|Data)\b")
    assert {line.partition(":")[0] for line in found} == {"problem.py", "sourcing.py", "sweep_problems.py"}
