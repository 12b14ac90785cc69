"""The cells of a sweep: every combination of its settings, each checked and named."""

import dataclasses
import enum
import hashlib
import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import torch
from numpy.typing import ArrayLike

from pblab._api.job import Job
from pblab._core.data import Data
from pblab._core.problem import Problem, require_problem
from pblab._core.settings import PROBLEM_FIELDS, unusual
from pblab._engines.devices import dtype_from
from pblab._rule.loading import variants
from pblab._rule.schedule import Schedule
from pblab._rule.validated import ValidatedRule
from pblab._views.text import folder_name

MAX_CELLS = 100_000


class Marker(enum.Enum):
    NOT_GIVEN = enum.auto()

    def __repr__(self) -> str:
        return "<not given>"


NOT_GIVEN: Any = Marker.NOT_GIVEN


class Planned(NamedTuple):
    label: str  # of its rule
    job: Job


def listed(name: str, values: Any) -> list[Any]:
    """One value or several, as a list without repeats."""
    several = values.tolist() if hasattr(values, "tolist") else values
    single = isinstance(several, str | bytes | Mapping) or callable(several) or not isinstance(several, Iterable)
    given = [several] if single else list(itertools.islice(several, MAX_CELLS + 1))
    items = [item.item() if getattr(item, "ndim", None) == 0 else item for item in given]
    if not 0 < len(items) <= MAX_CELLS:
        raise ValueError(f"{name} has {'too many' if items else 'no'} values. Give from 1 to {MAX_CELLS:,}.")
    return [item for k, item in enumerate(items) if isinstance(item, torch.Tensor) or item not in items[:k]]


def _problems(problem: Problem | Data | None, axes: Mapping[str, list[Any]]) -> list[Problem | Data]:
    if isinstance(problem, Data):
        for name in axes:
            raise ValueError(f"{name} is a setting of a Problem, but the problem is {problem!r}. Leave {name} out.")
        return [problem]
    if problem is not None and not axes:
        return [require_problem(problem)]
    base, found = dataclasses.asdict(Problem() if problem is None else require_problem(problem)), []
    for combination in itertools.product(*axes.values()):
        settings = base | dict(zip(axes, combination, strict=True))
        settings["lambda2"] = settings["lambda2"] if settings["bias"] else 0.0
        found.append(Problem(**settings))
    return list(dict.fromkeys(found))


def cells(
    rules: Any,
    times: ArrayLike,
    problem: Problem | Data | None,
    axes: Mapping[str, Any],
    parameters: Mapping[str, Any],
    options: Mapping[str, Any],
    by_rule: bool,
) -> dict[str, Planned]:
    """Each cell, under its folder's name. The name depends on no other cell, so the grid may grow."""
    values = {name: listed(name, given) for name, given in axes.items() if given is not NOT_GIVEN}
    given = (
        list(rules.values())
        if isinstance(rules, Mapping) and rules
        else listed("rules", [] if isinstance(rules, Mapping) else rules)
    )
    labels = [str(label) for label in rules] if isinstance(rules, Mapping) else [None] * len(given)
    families = variants(given, {name: listed(name, each) for name, each in parameters.items()})
    if (count := sum(map(len, families)) * math.prod(map(len, values.values()))) > MAX_CELLS:
        raise ValueError(f"The grid has {count:,} cells, but a sweep takes at most {MAX_CELLS:,}. Split it.")
    problems = _problems(problem, {name: values[name] for name in PROBLEM_FIELDS if name in values})
    if options["teacher"] is not None and values.get("lambda2", [getattr(problem, "lambda2", None)]) == [None]:
        problems = [each if isinstance(each, Data) else dataclasses.replace(each, lambda2=None) for each in problems]
    schedules, found, taken = [Schedule(eta) for eta in values["eta"]], dict[str, Planned](), set[str]()
    for label, rule in ((label, rule) for label, family in zip(labels, families, strict=True) for rule in family):
        checked, shared = ValidatedRule(rule, dtype_from(options["dtype"])), dict(options)
        for each, eta, decay in itertools.product(problems, schedules, values["weight_decay"]):
            job = Job.of(checked, each, times, eta=eta, weight_decay=decay, **shared)
            if not checked.program:  # it has said once that it falls back
                shared["engine"] = job.engine
            own = checked.description["rule"] if label is None else label
            name = folder_name(own) if by_rule else _name(own, job.batch.setup.settings())
            if name.lower() in taken:  # some file systems ignore case
                clash = f"Two rules are called {own}, and" if by_rule else f"Two cells of {own}"
                raise ValueError(
                    f"{clash} would share the folder {name}. Give a rule once, rename it or its schedule, "
                    "or label the rules with a mapping."
                )
            found[name] = Planned(own, job)
            taken.add(name.lower())
    return found


def _name(label: str, settings: dict[str, Any]) -> str:
    if settings["data"]:
        problem = {"N": settings["N"], "data": settings["data"][:8], "order": settings["order"]}
        others = {key: value for key, value in unusual(settings).items() if key in ("weight_decay", "student")}
    else:
        problem, others = {key: settings[key] for key in ("N", "bias", "lambda2", "noise")}, unusual(settings)
    pairs = [*settings["parameters"].items(), *problem.items(), ("eta", settings["eta"]), *others.items()]
    words = (f"{key}={'random' if value is None else value}".removesuffix(".0") for key, value in pairs)
    name = ",".join([label, *words])
    safe = folder_name(name)
    return name if safe == name else f"{safe}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
