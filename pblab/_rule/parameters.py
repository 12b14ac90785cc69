"""A rule's parameters: reading their live values, and setting some while the rest of the rule stays as it is.

`__init__` may derive anything from a parameter, and the rule may have been trained since. So the rule is built twice
more, from torch's random state at its first building: as it was given, and with the new values. Whatever the live rule
has that the first of these lacks is carried over to the second.
"""

import contextlib
import dataclasses
import inspect
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from pblab._compiler.calling import RuleError, describe_exception
from pblab._core.validation import real, suggestion
from pblab._rule.digest import digest
from pblab._rule.frozen import copied, written_class
from pblab._rule.rule import (
    KEYWORDS_WITH,
    POSITIONAL_INPUTS,
    FunctionRule,
    Remedy,
    Rule,
    definition,
    forward_of,
    layer_name,
    layers,
    name_of,
    qualified,
    signature_of,
)

_drawing = threading.RLock()
_ABSENT = object()


class MissingParameter(RuleError):
    declared: tuple[str, ...] = ()


def declared_by(factory: Callable[..., Any], positional: tuple[str, ...] = POSITIONAL_INPUTS) -> dict[str, Any]:
    """The parameters that a Rule class or a function takes, with their defaults. A remedy's rule is not one."""
    if inspect.isclass(factory):
        _, *arguments = inspect.signature(factory.__init__).parameters.values()
        if issubclass(factory, Remedy):
            arguments = arguments[1:]
    else:
        signature = signature_of(factory)
        arguments = list(signature.parameters.values())[len(positional) :] if signature else []
        arguments = [argument for argument in arguments if argument.name not in KEYWORDS_WITH[positional]]
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return {argument.name: argument.default for argument in arguments if argument.kind not in variadic}


def build(factory: Callable[..., Any], parameters: Mapping[str, Any], name: str, *wrapped: Rule) -> Rule:
    """A rule from a class or a function, with these parameters."""
    declared = declared_by(factory)
    known = {key: value for key, value in parameters.items() if key in declared}
    require_like(declared, known, name)
    if not inspect.isclass(factory):
        return with_parameters(FunctionRule(factory, **known), {k: v for k, v in parameters.items() if k not in known})
    if issubclass(factory, Remedy) and not wrapped:
        raise RuleError(f"{name} is a remedy, and needs a rule to wrap. Write it after one, as in perceptron+{name}.")
    if missing := [key for key, default in declared.items() if default is inspect.Parameter.empty and key not in known]:
        key = missing[0]
        error = MissingParameter(f"{name} needs its parameter {key}. Give it a default, or --set {key}=VALUE.")
        error.declared = tuple(declared)
        raise error
    before = torch.get_rng_state()
    rule: Any = _explained(name, lambda: factory(*wrapped, **known))
    if not isinstance(rule, Rule):
        rule = FunctionRule(rule)
        rule._provenance.random_state = before
        rule._provenance.module_kwargs = known
    return with_parameters(rule, {key: value for key, value in parameters.items() if key not in known})


def given_parameters(rule: Rule) -> dict[str, Any]:
    """The values with which the rule was built."""
    return _by_key(rule, _given)


def parameters_of(rule: Rule) -> dict[str, Any]:
    """The values that run: each as it was given, unless the attribute of its name has changed since."""
    return _by_key(rule, _live)


def settable(rule: Rule) -> dict[str, Any]:
    """The parameters, and every nn.Parameter that is one number."""
    return _by_key(rule, _settable)


def with_parameters(rule: Rule, changes: Mapping[str, Any]) -> Rule:
    """A copy of the rule, but for some parameters."""
    if not changes:
        return rule
    parts = layers(copied(rule))
    present = [_settable(layer) for layer in parts]
    keys = qualified(rule, present)
    if unknown := [key for key in changes if key not in keys]:
        raise RuleError(f"{name_of(rule)} has no parameter {unknown[0]!r}. {choices(unknown[0], keys)}")
    for place, layer in enumerate(parts):
        if place:
            layer.rule = parts[place - 1]
        if own := {keys[key][1]: value for key, value in changes.items() if keys[key][0] == place}:
            parts[place] = _changed(layer, own, present[place])
    return parts[-1]


def rebuilt_from(layer: Rule, random_state: torch.Tensor | None) -> Rule:
    """The layer as it would have been built, had torch's generator had this state."""
    if not isinstance(layer, FunctionRule):
        return _rebuilt(layer, {}, random_state)
    arguments = layer._provenance.module_kwargs
    if arguments is None:
        raise RuleError(f"{layer_name(layer)} was not built by pblab.")
    factory = definition(layer)
    with _drawing_from(random_state):
        return FunctionRule(_explained(layer_name(layer), lambda: factory(**arguments)))


def choices(key: str, known: Mapping[str, Any]) -> str:
    if meant := [name for name in known if name.endswith(f".{key}")]:
        return f"Say which: {' or '.join(meant)}."
    return f"The parameters are {', '.join(known)}.{suggestion(key, known)}" if known else "There are no parameters."


def _by_key(rule: Rule, read: Callable[[Rule], dict[str, Any]]) -> dict[str, Any]:
    values = [read(layer) for layer in layers(rule)]
    return {key: values[place][name] for key, (place, name) in qualified(rule, values).items()}


def require_like(defaults: Mapping[str, Any], values: Mapping[str, Any], name: str) -> None:
    for key, value in values.items():
        unusable = isinstance(value, str) or (isinstance(value, float) and value != value)
        if unusable and isinstance(defaults.get(key), int | float):
            raise RuleError(f"{name}'s {key} is {value!r}, but must be a value like its default, {defaults[key]!r}.")


def _explained(name: str, make: Callable[[], Any]) -> Any:
    try:
        return make()
    except RuleError:
        raise
    except Exception as error:
        raise RuleError(f"{name} cannot be built: {describe_exception(error)}") from error


def _given(layer: Rule) -> dict[str, Any]:
    if isinstance(layer, FunctionRule):
        return {**declared_by(forward_of(layer), layer.positional), **layer.values}
    declared = declared_by(type(layer))
    made = layer._provenance
    positional = dict(zip(declared, made.args[1:] if isinstance(layer, Remedy) else made.args, strict=False))
    keywords = {key: value for key, value in made.kwargs.items() if key in declared or not isinstance(layer, Remedy)}
    return {**declared, **positional, **keywords}


def _scalars(layer: Rule) -> dict[str, torch.nn.Parameter]:
    owner = layer.function if isinstance(layer, FunctionRule) else layer
    found = owner.named_parameters() if isinstance(owner, torch.nn.Module) else ()
    scalars = {name: value for name, value in found if value.numel() == 1}
    if isinstance(layer, Remedy):  # the wrapped rule's are its own
        return {name: value for name, value in scalars.items() if not name.startswith("rule.")}
    return scalars


def _settable(layer: Rule) -> dict[str, Any]:
    live = _live(layer)
    return live | {name: value.item() for name, value in _scalars(layer).items() if name not in live}


def _live(layer: Rule) -> dict[str, Any]:
    values = _given(layer)
    if not isinstance(layer, FunctionRule):
        members = _members(layer)
        if differing := [name for name in values if name in members and digest(members[name]) != digest(values[name])]:
            first = _members(_rebuilt(layer, {}))
            changed = (name for name in differing if digest(members[name]) != digest(first.get(name)))
            values |= {name: members[name] for name in changed}
    return values | {name: _scalars(layer)[name].item() for name in layer._provenance.exposed}


def _members(module: torch.nn.Module) -> dict[str, Any]:
    nested = ("_parameters", "_buffers", "_modules")
    plain = {name: value for name, value in vars(module).items() if name not in (*nested, "_provenance")}
    return {**plain, **module._parameters, **module._buffers, **module._modules}


@contextlib.contextmanager
def _drawing_from(random_state: torch.Tensor | None) -> Iterator[None]:
    with _drawing, torch.random.fork_rng(devices=[]):
        if random_state is not None:
            torch.set_rng_state(random_state)
        yield


def _rebuilt(layer: Rule, changes: Mapping[str, Any], random_state: torch.Tensor | None = None) -> Rule:
    made = layer._provenance
    factory: Any = written_class(layer)
    call = inspect.signature(factory.__init__).bind_partial(layer, *copied(made.args), **copied(made.kwargs))
    wrapped = {list(call.signature.parameters)[1]: layer.rule} if isinstance(layer, Remedy) else {}
    extra = {key: value for key, value in changes.items() if key not in call.signature.parameters}
    call.arguments.update({key: value for key, value in changes.items() if key not in extra} | wrapped)
    with _drawing_from(made.random_state if random_state is None else random_state):
        rule: Rule = _explained(layer_name(layer), lambda: factory(*call.args[1:], **call.kwargs | extra))
    new = rule._provenance
    vars(rule)["_provenance"] = dataclasses.replace(made, args=new.args, kwargs=new.kwargs)
    return rule


def _changed(layer: Rule, changes: Mapping[str, Any], present: Mapping[str, Any]) -> Rule:
    """The layer is a copy, and may be used up."""
    given = _given(layer)
    require_like(present, changes, layer_name(layer))
    arguments = {k: value for k, value in changes.items() if k in given and digest(value) != digest(present[k])}
    if isinstance(layer, FunctionRule):
        layer.values |= arguments
    elif arguments:
        layer = _with_arguments(layer, arguments, present)
    for name in changes.keys() - given.keys():
        _scalars(layer)[name].data.fill_(real(name, changes[name]))
        layer._provenance.exposed = tuple(sorted({*layer._provenance.exposed, name}))
    return layer


def _with_arguments(layer: Rule, changes: dict[str, Any], present: Mapping[str, Any]) -> Rule:
    first = _rebuilt(layer, {})
    result = _rebuilt(layer, changes)
    given = _given(layer)
    # Where `__init__` derives the attribute of a parameter's name and that has changed, a value could mean either.
    changed = (name for name in changes if digest(present[name]) != digest(given[name]))
    ambiguous = next((name for name in changed if not _is_near(_members(first).get(name), given[name])), "")
    if lost := ambiguous or _carry_over(layer, first, result, set(changes), (layer, first, result)):
        raise RuleError(
            f"Setting {', '.join(changes)} of {layer_name(layer)} would discard its {lost}, which depends on that but "
            "was trained, changed or drawn outside torch. Build a rule for each value, and give those."
        )
    return result


def _is_near(made: Any, given: Any) -> bool:
    """Up to a tensor's rounding."""
    numbers = isinstance(made, torch.Tensor) and made.numel() == 1 and isinstance(given, int | float)
    return abs(made.item() - given) <= 1e-6 * abs(given) if numbers else digest(made) == digest(given)


def _carry_over(live: torch.nn.Module, first: Any, result: Any, set_anew: set[str], owners: tuple[Any, ...]) -> str:
    """Gives the result what the live module has gained since it was built. Returns the name of what it cannot."""
    was = _members(first)
    new = _members(result)
    for name, value in _members(live).items():
        trio = (value, was.get(name, _ABSENT), new.get(name, _ABSENT))
        now, before, after = (digest(item, owners) for item in trio)
        if name in set_anew or now in (before, after):
            continue
        if before == after:
            store = next((kind for kind in ("_parameters", "_buffers", "_modules") if name in vars(live)[kind]), None)
            holder = vars(result)[store] if store else vars(result)
            holder[name] = value
        elif not all(isinstance(item, torch.nn.Module) for item in trio):
            return name
        elif lost := _carry_over(*trio, set(), owners):
            return f"{name}.{lost}"
    return ""
