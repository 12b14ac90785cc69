"""Finding a rule by its name or path."""

import functools
import importlib.metadata
import importlib.util
import inspect
import itertools
import os
import re
import types
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pblab._compiler.calling import describe_exception
from pblab._core.validation import suggestion
from pblab._rule.frozen import copied
from pblab._rule.parameters import MissingParameter, build, choices, declared_by, settable, with_parameters
from pblab._rule.plugin_files import Plugin, Wanted, from_file, only_rule, plugin_files
from pblab._rule.rule import FunctionRule, Remedy, Rule, RuleError, layers
from pblab._rule.trained import TRAINED, load_trained

_NUMBER = re.compile(r"-?(\d+\.?\d*|\.\d+)(e-?\d+)?")

RuleLike = Rule | Callable[..., Any] | str | os.PathLike[str]


@dataclass(frozen=True)
class Origin:
    """A place that offers a rule. Nothing has been imported yet."""

    name: str
    kind: str  # "local", "shipped" or "installed"
    place: str  # a file, or an entry point's "module:object"

    def __str__(self) -> str:
        return "shipped" if self.kind == "shipped" else f"{self.kind}: {self.place}"

    def plugin(self, wanted: Wanted = Wanted.RULE) -> Plugin:
        if self.kind == "local":
            return from_file(Path(self.place), None, wanted)
        try:
            found = importlib.metadata.EntryPoint(self.name, self.place, "pblab.rules").load()
        except Exception as error:
            raise RuleError(f"The plugin {self.place} cannot be imported: {describe_exception(error)}") from error
        found = only_rule(found, self.place, wanted) if isinstance(found, types.ModuleType) else found
        return Plugin(found, self.name, None, self.place)


def origins(group: str = "rules") -> list[Origin]:
    """Every rule and remedy that a name can stand for, or with the group "targets" every target."""
    kinds = ("rules", "remedies") if group == "rules" else (group,)
    folders = {kind: _shipped_folder(kind) for kind in kinds}
    files = ((kind, path) for kind, folder in folders.items() for path in plugin_files(folder))
    found = [Origin(path.stem, "shipped", f"pblab.{kind}.{path.stem}") for kind, path in files]
    local = plugin_files(Path(group))
    own = [path for path in local if not _same_text(path, folders[group] / path.name)]  # as in a checkout
    found += [Origin(path.stem, "local", str(path)) for path in own]
    entries = importlib.metadata.entry_points(group=f"pblab.{group}")
    return found + [Origin(entry.name, "installed", entry.value) for entry in entries]


def _shipped_folder(kind: str) -> Path:
    package = importlib.util.find_spec(f"pblab.{kind}")
    assert package and package.origin
    return Path(package.origin).parent.resolve()


def matching(text: str, known: Sequence[Origin]) -> list[Origin]:
    found = [origin for origin in known if text.lower() in (origin.name.lower(), origin.place.lower())]
    return [origin for origin in found if origin.kind != "shipped"] or found


def _same_text(first: Path, second: Path) -> bool:
    try:
        return first.read_bytes().splitlines() == second.read_bytes().splitlines()
    except OSError:
        return False


def load_rule(name_or_path: str | os.PathLike[str], /, **parameters: Any) -> Rule:
    """The rule of this name, in this `file.py` or `file.py:Class`, or in a folder that `train` wrote.

    A name is looked for, whatever its case, in the working folder's `rules/`, among the shipped rules and in the
    entry-point group `pblab.rules`. A plugin wins over a shipped rule, which is then `pblab.rules.NAME`. A name that
    two plugins offer is refused. Remedies follow with "+", as in "bayes+centred".

    Args:
        name_or_path: What to load, with any remedies.
        parameters: Values for the parameters of the rule and of its remedies.
    """
    known = functools.cache(origins)
    return _nested(_split(os.fspath(name_or_path), known), parameters, known)


def from_layers(parts: Sequence[Any], parameters: Mapping[str, Any]) -> Rule:
    """The innermost comes first. Each is a name or a path without remedies, a class or a function."""
    return _nested(parts, parameters, functools.cache(origins))


def _nested(parts: Sequence[Any], parameters: Mapping[str, Any], known: Callable[[], list[Origin]]) -> Rule:
    rule = None
    for part in parts:
        wanted = Wanted.RULE if rule is None else Wanted.REMEDY
        plugin = _find(part, known, wanted) if isinstance(part, str) else Plugin(part, None, None, "")
        rule = instance_of(plugin, _own(plugin, parameters) if len(parts) > 1 else parameters, rule)
    assert rule is not None
    return with_parameters(rule, parameters) if len(parts) > 1 else rule


def _file_and_member(text: str) -> tuple[Path, str | None] | None:
    file, colon, member = text.rpartition(":")
    if colon and file.lower().endswith(".py") and "+" not in member:
        return Path(file).expanduser(), member
    return (Path(text).expanduser(), None) if text.lower().endswith(".py") else None


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (Path raises on a long name)


def _split(text: str, known: Callable[[], list[Origin]]) -> list[str]:
    """A name or a path may have a "+" of its own, so the longest one that exists comes first."""
    words = text.split("+")
    if len(words) == 1:
        return [text] if _file_and_member(text) else [text.strip()]

    def exists(head: str) -> bool:
        file, _ = _file_and_member(head) or (Path(head).expanduser() / TRAINED, None)
        return _is_file(file) or bool(matching(head.strip(), known()))

    count = next((count for count in range(len(words), 1, -1) if exists("+".join(words[:count]))), 1)
    head = "+".join(words[:count]).strip()
    return [head] if count == len(words) else [head, *_split("+".join(words[count:]), known)]


def find_target(text: str) -> Plugin:
    return _find(text.strip(), functools.cache(lambda: origins("targets")), Wanted.TARGET)


def find_input_function(text: str) -> Plugin:
    """In `file.py` or `file.py:name`."""
    return from_file(*_file_and_member(text) or (Path(text), None), Wanted.INPUTS)


def _find(text: str, known: Callable[[], list[Origin]], wanted: Wanted) -> Plugin:
    if file := _file_and_member(text):
        return from_file(*file, wanted)
    matches = matching(text, known())
    if len(matches) > 1:
        places = " or ".join(origin.place for origin in matches)
        raise RuleError(f"The name {text!r} clashes: {len(matches)} plugins offer it. Ask for {places}, or rename one.")
    folder = Path(text).expanduser()
    if wanted != Wanted.TARGET and _is_file(folder / TRAINED):
        if matches:
            raise RuleError(f"{text!r} is both a rule and a trained folder. Ask for {matches[0].place} or ./{text}.")
        return Plugin(load_trained(folder, load_rule), folder.resolve().name, None, str(folder.absolute()))
    if not matches:
        raise _unknown(text, known(), wanted)
    return matches[0].plugin(wanted)


def _unknown(text: str, known: list[Origin], wanted: Wanted) -> RuleError:
    fault = f"There is no {wanted} {text!r}."
    if _NUMBER.fullmatch(text):
        return RuleError(f"{fault} If that is a further value for an option, this option takes only one here.")
    other_kind = "pblab.rules." if wanted == Wanted.REMEDY else "pblab.remedies."
    names = sorted({origin.name for origin in known if not origin.place.startswith(other_kind)})
    files = [f"{text}.py"] if _is_file(Path(f"{text}.py")) else []
    near = suggestion(text, files or names)
    return RuleError(f"{fault}{near} Give the path of a .py file, or one of {', '.join(names)}.")


def _own(plugin: Plugin, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Those that it needs in order to be built."""
    declared = {} if isinstance(plugin.definition, Rule) else declared_by(plugin.definition)
    needed = [name for name, default in declared.items() if default is inspect.Parameter.empty]
    return {name: parameters[key] for name in needed for key in (name, f"{plugin.name}.{name}") if key in parameters}


def is_remedy(plugin: Plugin) -> bool:
    return inspect.isclass(plugin.definition) and issubclass(plugin.definition, Remedy)


def instance_of(plugin: Plugin, parameters: Mapping[str, Any], wrapped: Rule | None = None) -> Rule:
    found = plugin.definition
    name = plugin.name or getattr(plugin.definition, "__name__", plugin.place)
    if wrapped is not None and not is_remedy(plugin):
        raise RuleError(f"{name} follows a +, but is no remedy. A remedy is a subclass of pblab.Remedy.")
    if isinstance(found, Rule):
        rule = with_parameters(copied(found), parameters)
        if len(layers(rule)) > 1:
            return rule
    else:
        rule = build(found, parameters, name, *([] if wrapped is None else [wrapped]))
    made = rule._provenance
    made.name = plugin.name
    made.text = plugin.text or made.text
    made.place = made.place or plugin.place
    return rule


def as_rule(rule: RuleLike) -> Rule:
    if isinstance(rule, Rule):
        return rule
    if isinstance(rule, str | os.PathLike):
        return load_rule(rule)
    if inspect.isclass(rule):
        return build(rule, {}, rule.__name__)
    if callable(rule):
        return FunctionRule(rule)
    raise RuleError(f"rule is {rule!r}, but must be a Rule, a function of (J, u, T), a name or a .py file.")


def variants(rules: Sequence[RuleLike], values: Mapping[str, Sequence[Any]]) -> list[list[Rule]]:
    """For each rule, one with every combination of the values of those parameters that it has."""
    found: list[list[Rule]] = []
    known: dict[str, Any] = {}
    for rule in rules:
        try:
            first = as_rule(rule)
        except MissingParameter as missing:
            given = {name: values[name][0] for name in missing.declared if name in values}
            first = load_rule(rule, **given) if isinstance(rule, str | os.PathLike) else build(rule, given, str(rule))
        own = settable(first)
        known |= own
        # A name that is ambiguous in this rule must be refused, not passed over.
        names = [name for name in values if name in own or any(key.endswith(f".{name}") for key in own)]
        combinations = itertools.product(*(values[name] for name in names))
        found.append([with_parameters(first, dict(zip(names, choice, strict=True))) for choice in combinations])
    if unknown := [name for name in values if name not in known]:
        raise RuleError(f"None of these rules has the parameter {unknown[0]!r}. {choices(unknown[0], known)}")
    return found
