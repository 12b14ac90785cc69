"""The cells of a sweep: every combination of its settings, each checked and named, and their groups."""

import enum
import hashlib
import itertools
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import torch

from pblab._core.host import free_memory
from pblab._core.spec import RunSpec
from pblab._driver.driver import Cell
from pblab._driver.job import Job
from pblab._rule.loading import variants
from pblab._rule.rule import Rule, name_of
from pblab._rule.schedule import Schedule, schedules_of
from pblab._rule.setup import LearningSetup
from pblab._sources.devices import free_on_gpu
from pblab._views.text import folder_name

Item = TypeVar("Item")
MAX_CELLS = 100_000
_LARGEST_GROUP = 32  # cells that draw their examples once. More would save little, and hold more files open
_MOST_OPEN = 200  # cells under way, each with three open files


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


def labelled_rules(rules: Any, parameters: Mapping[str, Any]) -> list[tuple[str, Rule]]:
    """Each rule with every combination of the parameters that it has."""
    has_labels = isinstance(rules, Mapping)
    given = list(rules.values()) if has_labels else listed("rules", rules)
    if not given:
        raise ValueError(f"rules has no values. Give from 1 to {MAX_CELLS:,}.")
    families = variants(given, {name: listed(name, values) for name, values in parameters.items()})
    if has_labels:
        return [(str(label), rule) for label, family in zip(rules, families, strict=True) for rule in family]
    return [(name_of(rule), rule) for family in families for rule in family]


def require_few_enough(*axes: Sequence[Any]) -> None:
    count = math.prod(map(len, axes))
    if count > MAX_CELLS:
        raise ValueError(f"The grid has {count:,} cells, but a sweep takes at most {MAX_CELLS:,}. Split it.")


def rates_by_rule(eta: Any, labels: Iterable[str]) -> dict[str, list[Schedule]]:
    """`eta` has values for all rules, or is a mapping with those of each."""
    names = list(dict.fromkeys(labels))
    if not isinstance(eta, Mapping):
        return dict.fromkeys(names, schedules_of(listed("eta", eta)))
    if set(eta) != set(names):
        raise ValueError(f"eta has values for {', '.join(map(str, eta))}, but the rules are {', '.join(names)}.")
    return {name: schedules_of(listed(f"eta of {name}", eta[name])) for name in names}


def by_folder(cells: Iterable[tuple[str, LearningSetup, Item]], by_rule: bool) -> dict[str, Item]:
    """From each one's label and setup. A folder's name depends on no other cell, so a sweep may grow."""
    found = {}
    taken = set()
    for label, setup, item in cells:
        name = folder_name(label) if by_rule else _name(label, setup.spec())
        if name.lower() in taken:  # some file systems ignore case
            clash = f"Two rules are called {label}, and" if by_rule else f"Two cells of {label}"
            raise ValueError(
                f"{clash} would both have the name {name}. Give a rule or a value once, rename it, "
                "or label the rules with a mapping."
            )
        found[name] = item
        taken.add(name.lower())
    return found


def grouped(cells: list[Cell], workers: int, on_workers: bool) -> tuple[list[list[Cell]], int]:
    """Cells with the same examples go together, unless that would leave cores idle. Also the number of threads."""
    device = cells[0].job.batch.device
    by_examples: dict[Hashable, list[Cell]] = {}
    for cell in cells:
        shares_examples = cell.job.engine.kind.is_compiled and device.type == "cpu"
        key = cell.job.batch.examples_key if shares_examples else id(cell)
        by_examples.setdefault(key, []).append(cell)
    largest = max(cell.job.memory() for cell in cells)
    free = free_memory()
    if device.type == "cuda" and not on_workers:
        free = min(free, free_on_gpu(device))
    most_at_once = int(max(1, min(free // (2 * largest), _MOST_OPEN)))
    for_all_cores = math.ceil(workers / (len(by_examples) * len(cells[0].job.batch.runs)))
    groups = []
    for alike in by_examples.values():
        parts = max(for_all_cores, math.ceil(len(alike) / min(_LARGEST_GROUP, most_at_once)))
        size = math.ceil(len(alike) / parts)
        groups += [alike[first : first + size] for first in range(0, len(alike), size)]
    wanted = 2 * workers if on_workers else workers  # a thread then mostly waits
    return groups, max(1, min(wanted, most_at_once // max(map(len, groups))))


def _name(label: str, spec: RunSpec) -> str:
    others = spec.unusual()
    problem: dict[str, Any]
    if spec.data:
        problem = {"N": spec.N, "data": spec.data[:8], "order": spec.order}
        others = {
            key: value for key, value in others.items() if key not in ("inputs", "training_set", "split", *problem)
        }
    else:
        problem = {"N": spec.N, "bias": spec.bias, "lambda2": spec.lambda2, "noise": spec.noise}
    pairs = [*spec.all_parameters.items(), *problem.items(), ("eta", spec.eta), *others.items()]
    words = (f"{key}={'random' if value is None else value}".removesuffix(".0") for key, value in pairs)
    name = ",".join([label, *words])
    safe = folder_name(name)
    return name if safe == name else f"{safe}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
