"""What a classifier's pickle holds. docs/reference.md gives the format."""

import functools
from typing import Any

import numpy as np

from pblab._classifier.model import Model
from pblab._rule.recipe import Recipe, recipe_of, rule_from
from pblab._rule.rule import Rule, RuleError
from pblab._rule.validated import ValidatedRule

FORMAT = 2


def require_format(state: dict[str, Any]) -> None:
    if state["format"] > FORMAT:
        raise ValueError(f"This classifier has format {state['format']}, and this pblab reads {FORMAT}. Upgrade pblab.")


def model_to_state(model: Model) -> dict[str, Any]:
    arrays = {name: np.array(values) for name, values in model.students.arrays().items()}
    return {"rule": _recipe(model), "intercept": model.students.intercept, "arrays": arrays}


@functools.lru_cache(1)
def _recipe(model: Model) -> Recipe:
    """Checking it takes far longer than copying the arrays, and a stream may be stored again and again."""
    return recipe_of(model.rule)


def model_from_state(state: dict[str, Any], classes: int, inputs: int, names: Any, as_given: Any) -> Model:
    """`as_given` is the rule's name or path, by which it is looked for if it has moved."""
    rule = _rule(state["rule"], as_given)
    model = Model(rule, ValidatedRule(rule), classes, inputs, state["intercept"], names)
    take_arrays(model, {"calibration": model.students.calibration} | state["arrays"])  # format 1 has none
    return model


def take_arrays(model: Model, arrays: dict[str, Any]) -> None:
    own = model.students.arrays()
    if {name: values.shape for name, values in own.items()} != {name: values.shape for name, values in arrays.items()}:
        raise RuleError(f"{model.students.rule.name} has another memory than the classifier has learned. Use fit.")
    for name, values in own.items():
        values[...] = arrays[name]


def _rule(recipe: Recipe, as_given: Any) -> Rule:
    try:
        return rule_from(recipe)
    except RuleError as error:
        if isinstance(as_given, str) and as_given.count("+") + 1 == len(recipe["layers"]):
            try:
                return rule_from(recipe | {"layers": as_given.split("+")})
            except RuleError:
                pass
        raise RuleError(f"This classifier's rule cannot be built again. {error}") from error
