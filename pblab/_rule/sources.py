"""Getting the rule out of a file or a module."""

import hashlib
import importlib.metadata
import importlib.util
import inspect
import linecache
import sys
import types
from pathlib import Path
from typing import Any

from pblab._compiler.calling import describe_exception
from pblab._core.validation import suggestion
from pblab._rule.rule import (
    POSITIONAL_INPUTS,
    Rule,
    RuleError,
    build,
    with_parameters,
)


def plugin_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.py") if not path.name.startswith(("_", ".")))


def from_file(path: Path, member: str | None, parameters: dict[str, Any]) -> Rule:
    try:
        text = importlib.util.decode_source(path.read_bytes())
    except OSError as error:
        siblings = [str(sibling) for sibling in plugin_files(path.parent)]
        raise RuleError(f"{path} cannot be read: {error.strerror}.{suggestion(str(path), siblings)}") from None
    except (SyntaxError, UnicodeError):
        raise RuleError(f"{path} is not UTF-8 text. Save it with the encoding UTF-8.") from None
    module = _execute(text, path)
    if member is not None and not callable(getattr(module, member, None)):
        names = [candidate.__name__ for candidate in _rules_in(module)]
        raise RuleError(f"{path} does not define {member!r}. Its rules are: {', '.join(names) or 'none'}.")
    rule = built(getattr(module, member) if member else only_rule(module, str(path)), parameters, path.stem)
    rule._name, rule._text = None if member else path.stem, text
    return rule


def _execute(text: str, path: Path) -> types.ModuleType:
    """Runs the text itself, so that no stale bytecode can stand in for an edited file."""
    module = types.ModuleType("pblab_plugin_" + hashlib.sha256(text.encode()).hexdigest()[:12])
    module.__file__ = str(path.absolute())
    linecache.checkcache(module.__file__)
    sys.modules[module.__name__] = module  # dataclasses look their module up
    sys.path.append(folder := str(path.absolute().parent))  # so that it can import its neighbours
    try:
        exec(compile(text, module.__file__, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise RuleError(f"{path} cannot be loaded: {describe_exception(error)}") from error
    finally:
        sys.path.pop(len(sys.path) - 1 - sys.path[::-1].index(folder))
        sys.modules.pop(module.__name__, None)  # so that its classes are pickled by value
    return module


def _rules_in(module: types.ModuleType) -> list[Any]:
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
    named = [value for value in functions if tuple(inspect.signature(value).parameters)[:3] == POSITIONAL_INPUTS]
    return [value for value in classes if issubclass(value, Rule)] or named or classes or functions


def only_rule(module: types.ModuleType, place: str) -> Any:
    found = _rules_in(module)
    if not found:
        raise RuleError(f"{place} defines no rule. Write a subclass of pblab.Rule, or a function of (J, u, T).")
    if len(found) > 1:
        raise RuleError(f"{place} defines several rules. Choose {' or '.join(f'{place}:{r.__name__}' for r in found)}.")
    return found[0]


def built(found: Any, parameters: dict[str, Any], name: str) -> Rule:
    try:
        return with_parameters(found, parameters) if isinstance(found, Rule) else build(found, parameters, name)
    except RuleError:
        raise
    except Exception as error:
        raise RuleError(f"{name} cannot be built: {describe_exception(error)}") from error
