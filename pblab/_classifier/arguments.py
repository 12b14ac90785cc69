"""The estimator's arguments, checked, and the rule that they give."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils.validation import check_random_state

from pblab._core.validation import not_negative, whole
from pblab._rule.digest import digest
from pblab._rule.earlier import make_earlier
from pblab._rule.frozen import copied
from pblab._rule.loading import RuleLike, as_rule, load_rule
from pblab._rule.parameters import parameters_of, with_parameters
from pblab._rule.rule import Rule, is_shipped, layers, name_of
from pblab._rule.schedule import Schedule
from pblab._rule.validated import ValidatedRule
from pblab._sources.stream import MAX_SEED

_checked_rules: dict[str, ValidatedRule] = {}
_MOST_KEPT = 64


class InUse(NamedTuple):
    """The arguments as they were when they were last checked, and what they came to."""

    arguments: tuple[Any, ...]
    parameters: dict[str, Any]
    eta: Schedule
    weight_decay: float

    @classmethod
    def of(cls, estimator: Any) -> Self:
        parameters = estimator.parameters
        if not isinstance(parameters, Mapping | None):
            raise ValueError(f"parameters is {parameters!r}, but must be a dict, such as {{'prior': 2.0}}.")
        weight_decay = not_negative("weight_decay", estimator.weight_decay)
        return cls(arguments_of(estimator), dict(parameters or {}), Schedule(estimator.eta), weight_decay)

    def has_rule(self, rule: RuleLike) -> bool:
        return bool(rule == self.arguments[0])


def arguments_of(estimator: Any) -> tuple[Any, ...]:
    """Those that `partial_fit` reads, with the rule first."""
    given = estimator.parameters
    pairs = given.items() if isinstance(given, Mapping) else [(None, given)]
    plain = (estimator.rule, estimator.intercept, estimator.eta, estimator.weight_decay)
    return (*plain, *(part for pair in pairs for part in pair))


def rule_for(given: RuleLike, parameters: dict[str, Any], inputs: int, earlier: bool) -> tuple[Rule, ValidatedRule]:
    """Checking a rule takes longer than fitting a small set. A shipped one without weights is always the same."""
    if isinstance(given, str | os.PathLike):
        rule = load_rule(given, **parameters)
    else:
        rule = with_parameters(copied(as_rule(given)), parameters)
    if suited := {name: value for layer in layers(rule) for name, value in layer.suited_to(inputs).items()}:
        rule = with_parameters(rule, suited)
    if earlier:
        return rule, ValidatedRule(make_earlier(rule))
    if not (isinstance(given, str) and all(map(is_shipped, layers(rule)))) or rule.state_dict():
        return rule, ValidatedRule(rule)
    key = f"{name_of(rule)} {digest(parameters_of(rule))}"
    if len(_checked_rules) > _MOST_KEPT:
        _checked_rules.clear()
    checked = _checked_rules.get(key) or ValidatedRule(rule)
    _checked_rules[key] = checked
    return rule, checked


def seed_from(random_state: Any) -> int:
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int(check_random_state(random_state).randint(2**31))
    return whole("random_state", random_state, 0, MAX_SEED)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} is {value!r}, but must be True or False.")
    return bool(value)
