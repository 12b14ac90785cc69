"""Finding a rule by its name or path."""

import importlib.metadata
import importlib.util
import inspect
import itertools
import os
import types
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pblab._compiler.calling import describe_exception
from pblab._core.validation import suggestion
from pblab._rule.rule import (
    FunctionRule,
    MissingParameter,
    Rule,
    RuleError,
    name_of,
    parameters_of,
)
from pblab._rule.sources import built, from_file, only_rule, plugin_files

RuleLike = Rule | Callable[..., Any] | str | os.PathLike[str]


@dataclass(frozen=True)
class Origin:
    """A place that offers a rule. Nothing has been imported yet."""

    name: str
    kind: str  # "local", "shipped" or "installed"
    place: str  # a file, or an entry point's "module:object"

    def __str__(self) -> str:
        return "shipped" if self.kind == "shipped" else f"{self.kind}: {self.place}"

    def load(self, **parameters: Any) -> Rule:
        if self.kind == "local":
            return from_file(Path(self.place), None, parameters)
        try:
            found = importlib.metadata.EntryPoint(self.name, self.place, "pblab.rules").load()
        except Exception as error:
            raise RuleError(f"The plugin {self.place} cannot be imported: {describe_exception(error)}") from error
        if isinstance(found, types.ModuleType):
            found = only_rule(found, self.place)
        rule = built(found, parameters, self.name)
        rule._name = self.name
        return rule


def origins() -> list[Origin]:
    """Every rule that a name can stand for."""
    package = importlib.util.find_spec("pblab.rules")
    assert package and package.origin
    shipped, local = Path(package.origin).parent.resolve(), Path("rules")
    found = [Origin(path.stem, "shipped", f"pblab.rules.{path.stem}") for path in plugin_files(shipped)]
    own = [path for path in plugin_files(local) if not _same_text(path, shipped / path.name)]  # as in a checkout
    found += [Origin(path.stem, "local", str(path)) for path in own]
    entries = importlib.metadata.entry_points(group="pblab.rules")
    return found + [Origin(entry.name, "installed", entry.value) for entry in entries]


def _same_text(first: Path, second: Path) -> bool:
    try:
        return first.read_bytes().splitlines() == second.read_bytes().splitlines()
    except OSError:
        return False


def load_rule(name_or_path: str | os.PathLike[str], /, **parameters: Any) -> Rule:
    """The rule of this name, or in this `file.py` or `file.py:Class`, with the given parameters.

    A name is looked for, whatever its case, in the working folder's `rules/`, among the shipped rules and in the
    entry-point group `pblab.rules`. A name that two of them offer is refused; `pblab.rules.NAME` is the shipped one.
    """
    text = os.fspath(name_or_path)
    file, colon, member = text.rpartition(":")
    if colon and file.lower().endswith(".py"):
        return from_file(Path(file).expanduser(), member, parameters)
    if text.lower().endswith(".py"):
        return from_file(Path(text).expanduser(), None, parameters)
    known = origins()
    matches = [origin for origin in known if text.lower() in (origin.name.lower(), origin.place.lower())]
    if len(matches) > 1:
        places = " or ".join(origin.place for origin in matches)
        raise RuleError(f"The name {text!r} clashes: {len(matches)} plugins offer it. Ask for {places}, or rename one.")
    if not matches:
        names = sorted({origin.name for origin in known})
        files = [f"{text}.py"] if os.path.isfile(f"{text}.py") else []  # noqa: PTH113 (Path raises on a long name)
        raise RuleError(
            f"There is no rule {text!r}.{suggestion(text, files or names)} "
            f"Give the path of a .py file, or one of {', '.join(names)}."
        )
    return matches[0].load(**parameters)


def as_rule(rule: RuleLike) -> Rule:
    if isinstance(rule, Rule):
        return rule
    if isinstance(rule, str | os.PathLike):
        return load_rule(rule)
    if inspect.isclass(rule):
        return built(rule, {}, rule.__name__)
    if callable(rule):
        return FunctionRule(rule)
    raise RuleError(f"rule is {rule!r}, but must be a Rule, a function of (J, u, T), a name or a .py file.")


def variants(rules: Sequence[RuleLike], values: Mapping[str, Sequence[Any]]) -> list[Rule]:
    """Each rule with every combination of the values of those parameters that it has."""
    found: list[Rule] = []
    declared: set[str] = set()
    for rule in rules:
        try:
            first = as_rule(rule)
        except MissingParameter as missing:
            given = {name: values[name][0] for name in missing.declared if name in values}
            first = load_rule(rule, **given) if isinstance(rule, str | os.PathLike) else built(rule, given, str(rule))
        declared |= parameters_of(first).keys()
        names = [name for name in values if name in parameters_of(first)]
        for choice in itertools.product(*(values[name] for name in names)):
            found.append(built(first, dict(zip(names, choice, strict=True)), name_of(first)))
    for name in values.keys() - declared:
        has = f"They have {', '.join(sorted(declared))}." if declared else "They have none."
        raise RuleError(f"None of these rules has the parameter {name!r}. {has}{suggestion(name, declared)}")
    return found
