"""The cells of a sweep: every combination of its settings, each checked and named."""

import hashlib
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pblab._api.job import Job
from pblab._core.problem import Problem
from pblab._engines.choice import dtype_from, engine_for
from pblab._rule.contract import ValidatedRule
from pblab._rule.loading import variants
from pblab._rule.rule import name_of
from pblab._views.text import folder_name

MAX_CELLS = 100_000


def listed(name: str, values: Any) -> list[Any]:
    """One value or several, as a list without repeats."""
    several = values.tolist() if isinstance(values, np.ndarray) else values
    items = list(several) if isinstance(several, list | tuple | range) else [several]
    if not items:
        raise ValueError(f"{name} has no values. Give at least one.")
    return [item for k, item in enumerate(items) if item not in items[:k]]


def cells(
    rules: Any, times: ArrayLike, axes: Mapping[str, Any], parameters: Mapping[str, Any], options: Mapping[str, Any]
) -> dict[str, Job]:
    """Each cell's job, under its folder's name. The name depends on no other cell, so the grid may grow."""
    values = {name: listed(name, given) for name, given in axes.items()}
    learners = variants(listed("rules", rules), {name: listed(name, given) for name, given in parameters.items()})
    if (count := len(learners) * np.prod([float(len(given)) for given in values.values()])) > MAX_CELLS:
        raise ValueError(f"The grid has {count:,.0f} cells, but a sweep takes at most {MAX_CELLS:,}. Split it.")
    combinations = itertools.product(values["N"], values["bias"], values["lambda2"], values["noise"])
    problems = [
        Problem(N=N, bias=a, lambda2=lambda2 if a else 0.0, noise=noise) for N, a, lambda2, noise in combinations
    ]
    jobs: dict[str, Job] = {}
    taken: set[str] = set()  # some file systems ignore case
    for rule in learners:
        checked = ValidatedRule(rule, dtype_from(options["dtype"]))
        shared = {**options, "engine": engine_for(options["engine"], checked)}
        for problem, eta in itertools.product(dict.fromkeys(problems), values["eta"]):
            job = Job.of(checked, problem, times, eta=eta, **shared)
            if (name := _name(job.batch.setup.settings())).lower() in taken:
                raise ValueError(
                    f"Two cells would share the folder {name}. Rename one {name_of(rule)} or one schedule."
                )
            jobs[name] = job
            taken.add(name.lower())
    return jobs


def _name(settings: dict[str, Any]) -> str:
    pairs: Sequence[tuple[str, Any]] = [
        *settings["parameters"].items(),
        *((key, settings[key]) for key in ("N", "bias", "lambda2", "noise", "eta")),
    ]
    words = (f"{key}={'random' if value is None else value}".removesuffix(".0") for key, value in pairs)
    name = ",".join([settings["rule"], *words])
    safe = folder_name(name)
    return name if safe == name else f"{safe}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
