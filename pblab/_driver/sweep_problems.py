"""The problems of a sweep: every combination of its axes, and of the parameters of their targets."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pblab._core.data import Data, with_split
from pblab._core.problem import Problem, require_problem
from pblab._core.validation import as_list
from pblab._driver.cells import listed
from pblab._rule.loading import as_rule
from pblab._rule.parameters import MissingParameter, choices, settable
from pblab._rule.target import parameters_of_target, target_rule

_OF_TARGET = "target."

Axes = Mapping[str, list[Any]]


def split_parameters(parameters: Mapping[str, Any], rules: Any, targets: Sequence[Any]) -> tuple[dict[str, Any], Axes]:
    """Those of the rules, and those of the targets."""
    declared = {name: None for target in targets for name in _parameters_of(target)}
    of_rules = {}
    of_targets = {}
    for key, values in parameters.items():
        name = key.removeprefix(_OF_TARGET)
        if key != name and name not in declared:
            raise ValueError(f"No target has the parameter {name!r}. {choices(name, declared)}")
        if key != name or (name in declared and name not in _names_in(rules)):
            of_targets[name] = listed(key, values)
        else:
            of_rules[key] = values
    return of_rules, of_targets


def problems_of(
    problem: Problem | Data | None, axes: Axes, of_targets: Axes, has_teacher: bool
) -> list[Problem | Data]:
    """`has_teacher` is for one that is given, which has its own λ₂ also without bias."""
    if isinstance(problem, Data):
        for name in sorted(axes.keys() - {"split"}):
            raise ValueError(f"{name} is a setting of a Problem, but the problem is {problem!r}. Leave {name} out.")
        return [with_split(problem, split) for split in axes["split"]] if axes else [problem]
    if "split" in axes:
        raise ValueError("split is a setting of Data, but the problem is a Problem. Leave split out.")
    base = Problem() if problem is None else require_problem(problem)
    keeps_lambda2 = (problem is not None and not axes) or (
        has_teacher and axes.get("lambda2", [base.lambda2]) == [None]
    )
    problems: list[Problem] = []
    for settings in _combinations(axes):
        if not settings.get("bias", base.bias) and not keeps_lambda2:
            settings["lambda2"] = 0.0
        target = settings.get("target", base.target)
        own = _parameters_of(target)
        fixed = (base.target_parameters or {}) if target == base.target else {}
        for values in _combinations({name: each for name, each in of_targets.items() if name in own}):
            problems.append(dataclasses.replace(base, **settings, target_parameters={**fixed, **values}))
    return list(dict.fromkeys(problems))


def _combinations(axes: Axes) -> Iterator[dict[str, Any]]:
    return (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))


def _parameters_of(target: Any) -> dict[str, Any]:
    return {} if target is None else parameters_of_target(target_rule(target))


def _names_in(rules: Any) -> Iterator[str]:
    for rule in rules.values() if isinstance(rules, Mapping) else as_list(rules):
        try:
            yield from settable(as_rule(rule))
        except MissingParameter as missing:
            yield from missing.declared
