"""The plugin type, and what can be read off one."""

import contextlib
import functools
import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any, Self

import torch

from pblab._compiler.calling import RuleError as RuleError
from pblab._core.validation import suggestion

POSITIONAL_INPUTS = ("J", "u", "T")
GEOMETRY_INPUTS = ("omega", "theta", "lambda1")  # these cost a pass over the weights
KEYWORD_INPUTS = ("t", *GEOMETRY_INPUTS, "lambda2")
INPUTS = POSITIONAL_INPUTS + KEYWORD_INPUTS


class MissingParameter(RuleError):
    declared: tuple[str, ...] = ()


class Rule(torch.nn.Module):
    """A learning rule F[J, u, T]. Each example ξ moves the student by (η/N) ξ T F.

    Define `forward(self, J, u, T)`, where J is the student's length, u its field J·ξ (not normalised) and T the
    label ±1. They are floating tensors of one shape. `forward` must be elementwise and pure, and may return
    bools or a plain number. It may also declare the keyword-only inputs t, omega, theta, lambda1 and lambda2.

    The arguments of `__init__` are the rule's parameters, and the docstring's first line is its formula.
    """

    _given: tuple[tuple[Any, ...], dict[str, Any]]
    _reassigned: dict[str, Any]
    _name: str | None = None  # these two are set by `load_rule`
    _text: str | None = None

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        rule = super().__new__(cls)
        torch.nn.Module.__init__(rule)  # so that a plugin may forget super().__init__()
        rule._given, rule._reassigned = (args, kwargs), {}
        return rule

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):  # `rule.kappa = 0.5` must show in the stored settings
            self._reassigned[name] = value
        super().__setattr__(name, value)


class FunctionRule(Rule):
    """A plain function or module as a rule. Its arguments with defaults are its parameters."""

    def __init__(self, function: Callable[..., Any], /, **values: Any) -> None:
        super().__init__()
        if isinstance(function, functools.partial) and not function.args:
            values = {**function.keywords, **values}
            function = function.func
        self.function = function
        self.values = values

    def forward(self, *inputs: torch.Tensor, **keywords: torch.Tensor) -> Any:
        return self.function(*inputs, **keywords, **self.values)


def definition(rule: Rule) -> Any:
    """The class or function that the user wrote."""
    written = rule.function if isinstance(rule, FunctionRule) else rule
    return written if inspect.isroutine(written) else type(written)


def forward_of(rule: Rule) -> Callable[..., Any]:
    written = rule.function if isinstance(rule, FunctionRule) else rule
    return written.forward if isinstance(written, torch.nn.Module) else written


def signature_of(function: Callable[..., Any]) -> inspect.Signature | None:
    try:
        return inspect.signature(function)
    except ValueError:  # a built-in, such as torch.exp
        return None


def name_of(rule: Rule) -> str:
    """`SoftMargin` is `soft_margin`. A rule that is alone in its file has the file's name."""
    written = rule._name or re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", definition(rule).__name__).lower()
    return "anonymous" if written == "<lambda>" else written


def formula_of(rule: Rule) -> str:
    return (definition(rule).__doc__ or "").strip().split("\n")[0]


def source_of(rule: Rule) -> str:
    for written in (definition(rule), forward_of(rule)):  # a notebook keeps the text of functions alone
        with contextlib.suppress(OSError, TypeError):
            return rule._text or inspect.getsource(written)
    return ""


def _declared(factory: Callable[..., Any]) -> dict[str, Any]:
    """The parameters that a Rule class or a function takes, with their defaults."""
    if inspect.isclass(factory):
        arguments = list(inspect.signature(factory.__init__).parameters.values())[1:]
    else:
        signature = signature_of(factory)
        arguments = list(signature.parameters.values())[len(POSITIONAL_INPUTS) :] if signature else []
        arguments = [argument for argument in arguments if argument.name not in KEYWORD_INPUTS]
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return {argument.name: argument.default for argument in arguments if argument.kind not in variadic}


def parameters_of(rule: Rule) -> dict[str, Any]:
    """The rule's parameters with their present values."""
    if isinstance(rule, FunctionRule):
        return {**_declared(forward_of(rule)), **rule.values}
    declared = _declared(type(rule))
    args, kwargs = rule._given
    values = {**declared, **dict(zip(declared, args, strict=False)), **kwargs}
    return {**values, **{name: value for name, value in rule._reassigned.items() if name in values}}


def build(factory: Callable[..., Any], parameters: Mapping[str, Any], name: str) -> Rule:
    """A rule from a class or a function, with these parameters."""
    declared = _declared(factory)
    for unknown in parameters.keys() - declared.keys():
        has = f"Its parameters are {', '.join(declared)}." if declared else "It has no parameters."
        raise RuleError(f"{name} has no parameter {unknown!r}. {has}{suggestion(unknown, declared)}")
    for key, default in declared.items():
        if default is inspect.Parameter.empty and key not in parameters and inspect.isclass(factory):
            error = MissingParameter(f"{name} needs its parameter {key}. Give it a default, or --set {key}=VALUE.")
            error.declared = tuple(declared)
            raise error
        value = parameters.get(key)
        if isinstance(default, int | float) and (
            isinstance(value, str) or (isinstance(value, float) and value != value)
        ):
            raise RuleError(f"{name}'s {key} is {value!r}, but must be a value like its default, {default!r}.")
    if not inspect.isclass(factory):
        return FunctionRule(factory, **parameters)
    rule: Any = factory(**parameters)
    return rule if isinstance(rule, Rule) else FunctionRule(rule)


def with_parameters(rule: Rule, changes: Mapping[str, Any]) -> Rule:
    """A new rule like this one, but for some parameters."""
    if not changes:
        return rule
    factory = rule.function if isinstance(rule, FunctionRule) else type(rule)
    changed = build(factory, {**parameters_of(rule), **changes}, name_of(rule))
    vars(changed).update({key: vars(rule)[key] for key in ("_name", "_text") if key in vars(rule)})
    return changed
