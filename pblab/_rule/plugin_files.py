"""Getting the rule out of a file or a module."""

import enum
import hashlib
import importlib.metadata
import importlib.util
import inspect
import linecache
import sys
import types
from pathlib import Path
from typing import Any, NamedTuple

import torch

from pblab._compiler.calling import describe_exception
from pblab._core.validation import suggestion
from pblab._rule.neighbours import neighbours_importable
from pblab._rule.rule import POSITIONAL_INPUTS, TARGET_INPUTS, Remedy, Rule, RuleError


class Wanted(enum.StrEnum):
    """What a file that defines several things is searched for."""

    RULE = "rule"
    REMEDY = "remedy"
    TARGET = "target"
    INPUTS = "function"


_LEADING_INPUTS = {Wanted.TARGET: TARGET_INPUTS, Wanted.INPUTS: ("z",)}


class Plugin(NamedTuple):
    """A rule as it was found: a class, a function or an instance."""

    definition: Any
    name: str | None  # None where it keeps its own
    text: str | None
    place: str  # by which `load_rule` finds it again


def plugin_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.py") if not path.name.startswith(("_", ".")))


def from_file(path: Path, member: str | None, wanted: Wanted) -> Plugin:
    try:
        text = importlib.util.decode_source(path.read_bytes())
    except OSError as error:
        siblings = [str(sibling) for sibling in plugin_files(path.parent)]
        raise RuleError(f"{path} cannot be read: {error.strerror}.{suggestion(str(path), siblings)}") from None
    except (SyntaxError, UnicodeError):
        raise RuleError(f"{path} is not UTF-8 text. Save it with the encoding UTF-8.") from None
    module = _execute(text, path)
    if member is not None and not callable(getattr(module, member, None)):
        names = [candidate.__name__ for candidate in _rules_in(module, wanted)]
        raise RuleError(f"{path} does not define {member!r}. Its rules are: {', '.join(names) or 'none'}.")
    if member:
        return Plugin(getattr(module, member), None, text, f"{path.absolute()}:{member}")
    return Plugin(only_rule(module, str(path), wanted), path.stem, text, str(path.absolute()))


def _execute(text: str, path: Path) -> types.ModuleType:
    """Runs the text itself, so that no stale bytecode can stand in for an edited file."""
    module = types.ModuleType("pblab_plugin_" + hashlib.sha256(text.encode()).hexdigest()[:12])
    module.__file__ = str(path.absolute())
    linecache.checkcache(module.__file__)
    with neighbours_importable(path.absolute().parent):
        sys.modules[module.__name__] = module  # dataclasses look their module up
        try:
            exec(compile(text, module.__file__, "exec"), vars(module))
        except (Exception, SystemExit) as error:
            raise RuleError(f"{path} cannot be loaded: {describe_exception(error)}") from error
        finally:
            sys.modules.pop(module.__name__, None)  # so that its classes are pickled by value
    return module


def _rules_in(module: types.ModuleType, wanted: Wanted) -> list[Any]:
    """The module's own public Rule classes or, failing those, its functions of (J, u, T)."""
    own = dict.fromkeys(
        value
        for name, value in vars(module).items()
        if (inspect.isclass(value) or inspect.isfunction(value))
        and value.__module__ == module.__name__
        and not name.startswith("_")
    )
    classes = [value for value in own if inspect.isclass(value) and hasattr(value, "forward")]
    functions = [value for value in own if inspect.isfunction(value)]
    leading = _LEADING_INPUTS.get(wanted, POSITIONAL_INPUTS)
    named = [value for value in functions if tuple(inspect.signature(value).parameters)[: len(leading)] == leading]
    if wanted in _LEADING_INPUTS:
        return named or functions
    rules = [value for value in classes if issubclass(value, Rule)]
    if fitting := [value for value in rules if issubclass(value, Remedy) == (wanted == Wanted.REMEDY)]:
        return fitting
    scripted = [value for value in vars(module).values() if isinstance(value, torch.jit.ScriptFunction)]
    return named or rules or classes or functions or scripted


def only_rule(module: types.ModuleType, place: str, wanted: Wanted) -> Any:
    found = _rules_in(module, wanted)
    if wanted in _LEADING_INPUTS and len(found) != 1:
        choice = " or ".join(f"{place}:{function.__name__}" for function in found)
        advice = f"Choose {choice}." if found else f"Write a function of {_LEADING_INPUTS[wanted][0]}."
        raise RuleError(f"{place} defines {len(found)} {wanted}s. {advice}")
    if not found:
        raise RuleError(f"{place} defines no rule. Write a subclass of pblab.Rule, or a function of (J, u, T).")
    if len(found) > 1:
        raise RuleError(f"{place} defines several rules. Choose {' or '.join(f'{place}:{r.__name__}' for r in found)}.")
    return found[0]
