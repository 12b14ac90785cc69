"""The contract of `transform_input` and `measured_weights`, where it concerns several methods or several layers."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from pblab._rule.contract import breach, outputs, probes_for
from pblab._rule.rule import GEOMETRY_INPUTS, MemoryNotOffered, Remedy, Rule, RuleError, definers, title_of
from pblab._rule.stepping import CallableRule

TRANSFORM = "transform_input"
MEASURED = "measured_weights"


def memory_of_transform(rule: CallableRule) -> set[str]:
    """The symbols of what it assigns. If it fails, its own check will say why."""
    with contextlib.suppress(Exception):
        return outputs(rule, TRANSFORM, probes_for(rule, TRANSFORM)).keys() - {"xi"}
    return {memory.symbol for memory in rule.memory}


def require_own_memory(rule: CallableRule, assigns: dict[str, set[str]]) -> None:
    """`assigns` has the symbols that each other method assigns."""
    for method, symbols in assigns.items():
        if taken := [memory.key for memory in rule.transforms_memory if memory.symbol in symbols]:
            fault = f"assigns the memory {taken[0]}, which {TRANSFORM} assigns too"
            raise breach(definers(rule.rule, method)[-1], method, fault, "A transform's memory must be its alone.")


def foreign_memory(layer: Rule, refusal: MemoryNotOffered) -> RuleError:
    advice = "A transform may read only memory that it alone assigns, so that learners can share it."
    return breach(layer, TRANSFORM, f"reads the memory {refusal.name}, and does not assign it", advice, refusal.line)


def require_no_geometry(rule: CallableRule, transformer: Rule) -> None:
    if read := [name for name in GEOMETRY_INPUTS if name in rule.inputs]:
        fault = f"reads {' and '.join(read)} under {title_of(transformer, TRANSFORM)}"
        advice = "The student lives among the transformed inputs, where these mean nothing. Leave one of the two out."
        raise breach(definers(rule.rule, "forward")[0], "forward", fault, advice)


def require_nested(rule: CallableRule, method: str) -> None:
    """An outer layer that does not pass the call on would silently undo an inner one."""
    for inner, outer in reversed(list(zip(definers(rule.rule, method), definers(rule.rule, method)[1:], strict=False))):
        if not _calls(rule, method, inner, method):
            advice = f"Call self.rule.{method} in it."
            raise breach(outer, method, f"does not call {title_of(inner, method)}, which it wraps", advice)


def require_one_field(rule: CallableRule, layer: Rule) -> None:
    """The layer's measured vector must give the raw input the field that the student gives the transformed one."""
    alone = rule.of_layer(layer)
    with contextlib.ExitStack() as stack:
        if isinstance(layer, Remedy):
            stack.enter_context(replaced(layer.rule, TRANSFORM, lambda example: example.xi))
            stack.enter_context(replaced(layer.rule, MEASURED, lambda student: student))
        for vary in (False, True):
            before = probes_for(alone, TRANSFORM, vary=vary)
            after = before | outputs(alone, TRANSFORM, before)
            learned = after["student"] * after["xi"]
            measured = outputs(alone, MEASURED, after)["student"] * before["xi"]
            rounding = torch.finfo(rule.dtype).eps ** 0.6 * (np.abs(learned) + np.abs(measured)).sum(1)
            if (np.abs((learned - measured).sum(1)) > rounding).any():
                raise _two_fields(layer)


def _two_fields(layer: Rule) -> RuleError:
    advice = (
        "With the memory as the transform leaves it, measured_weights(student)·xi must be student·transform_input(xi), "
        "or E_g would be another learner's."
    )
    if layer in definers(layer, MEASURED):
        return breach(layer, MEASURED, f"gives another field than {title_of(layer, TRANSFORM)}", advice)
    return breach(layer, TRANSFORM, "changes the field, but has no measured_weights beside it", advice)


def _calls(rule: CallableRule, method: str, layer: Rule, called: str) -> bool:
    """Whether one of the rule's methods leads to a method of this layer."""
    original = getattr(layer, called)
    calls = []

    def watched(*args: Any, **kwargs: Any) -> Any:
        calls.append(args)
        return original(*args, **kwargs)

    # The method's own check will report a failure.
    with replaced(layer, called, watched), contextlib.suppress(Exception):
        outputs(rule, method, probes_for(rule, method))
    return bool(calls)


@contextlib.contextmanager
def replaced(layer: Rule, method: str, function: Callable[..., Any]) -> Iterator[None]:
    vars(layer)[method] = function
    try:
        yield
    finally:
        del vars(layer)[method]
