"""How a program's result depends on some of its inputs. A simple form lets its average over normal inputs be exact."""

import enum
from collections.abc import Collection

from pblab._compiler.program import Program


class Form(enum.IntEnum):
    """Each includes those before it."""

    CONSTANT = 0
    AFFINE = 1
    ADDITIVE = 2  # a sum of functions of one input each
    GENERAL = 3


def form_of(program: Program, inputs: Collection[str]) -> Form:
    forms = dict.fromkeys(inputs, Form.AFFINE)
    reads = {name: {name} for name in inputs}
    for target, operator, operands in program.steps:
        own = [forms.get(name, Form.CONSTANT) for name in operands]
        reads[target] = set[str]().union(*(reads.get(name, ()) for name in operands))
        if not any(own) or _keeps_form(operator, own):
            forms[target] = max(own)
        else:
            forms[target] = Form.ADDITIVE if len(reads[target]) == 1 else Form.GENERAL
    return forms.get(program.result, Form.CONSTANT)


def _keeps_form(operator: str, operands: list[Form]) -> bool:
    if operator == "mul":
        return Form.CONSTANT in operands
    if operator in ("div", "where"):
        return operands[1 if operator == "div" else 0] == Form.CONSTANT
    return operator in ("add", "sub", "neg")
