"""Whether the teachers with λ₂ and −λ₂ have one curve, so that only one of them need be solved.

Reversing both student and teacher keeps Q and R, and reverses u, T, S, λ₁ and λ₂. If F does not notice, neither does
the curve. Values on probes cannot prove that, so it is read off the captured program too.
"""

import numpy as np

from pblab._compiler.program import Program
from pblab._rule import probes
from pblab._rule.setup import LearningSetup

_REVERSED = ("u", "T", "lambda1", "lambda2", "step")
_EVEN = 1
_ODD = -1
_UNKNOWN = 0


def is_symmetric(setup: LearningSetup) -> bool:
    rule = setup.rule
    if setup.start.S or not rule.programs or not all(map(_is_even, rule.programs.values())):
        return False
    inputs = probes.with_memory(probes.all_inputs(), rule.numbers)
    reversed_inputs = inputs | {name: -inputs[name] for name in _REVERSED}
    return np.array_equal(rule.on_arrays(inputs), rule.on_arrays(reversed_inputs), equal_nan=True)


def _is_even(program: Program) -> bool:
    parities = dict.fromkeys(_REVERSED, _ODD)
    even_powers = {f"c{k}" for k, value in enumerate(program.constants) if value % 2 == 0}
    for step in program.steps:
        given = [parities.get(operand, _EVEN) for operand in step.operands]
        if step.operator in ("mul", "div"):
            parities[step.target] = given[0] * given[1]
        elif step.operator == "abs" or (step.operator == "pow" and step.operands[1] in even_powers):
            parities[step.target] = abs(given[0])
        elif step.operator in ("add", "sub", "neg", "tanh", "erf"):
            parities[step.target] = given[0] if given[0] == given[-1] else _UNKNOWN
        else:
            parities[step.target] = _EVEN if set(given) == {_EVEN} else _UNKNOWN
    return all(parities.get(name, _EVEN) == _EVEN for name in (program.result, *dict(program.assignments).values()))
