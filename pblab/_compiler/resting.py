"""Finding the rows on which `update_weights` changes nothing, so that its passes over the weights can be left out.

That is so if the student and every memory are chosen by `where(rests, old, new)`, with one number `rests`.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from pblab._compiler.matrices import UPDATE
from pblab._compiler.program import Program, Step


class Resting(NamedTuple):
    """`test` gives `rests`. `otherwise` is the rest of the method where that is 0, and reads the test's numbers."""

    test: Program
    otherwise: Program


def resting_of(program: Program, vectors: Collection[str]) -> Resting | None:
    """`vectors` are its inputs that are no numbers."""
    steps = {step.target: step for step in program.steps}
    last = steps.get(program.result)
    if not last or last.operator != "where":
        return None
    rests = last.operands[0]
    constants = {f"c{k}": value for k, value in enumerate(program.constants)}

    def at_rest(name: str) -> str | float | None:
        step = steps.get(name)
        is_choice = step and step.operator == "where" and step.operands[0] == rests
        return constants.get(step.operands[1], step.operands[1]) if step and is_choice else None

    def is_kept(name: str, value: str) -> bool:
        if value in steps and steps[value].operator == UPDATE:
            _, factor, *outers = steps[value].operands
            return at_rest(factor) == 1 and all(at_rest(vector) == 0 for vector in outers)
        return at_rest(value) == name

    test = _leading_to(program.steps, rests)
    over_weights = set(vectors)
    for step in test:
        if step.operator != "sum" and not over_weights.isdisjoint(step.operands):
            over_weights.add(step.target)
    if rests in over_weights or not all(is_kept(*pair) for pair in (("student", program.result), *program.assignments)):
        return None
    chosen: dict[str, str] = {}
    for target in filter(lambda name: at_rest(name) is not None, steps):
        chosen[target] = chosen.get(steps[target].operands[2], steps[target].operands[2])
    known = {step.target for step in test} - over_weights
    left = tuple(step for step in program.steps if step.target not in (*chosen, *known))
    return Resting(Program(test, (), rests), replace(program, steps=left).renamed(chosen))


def _leading_to(steps: tuple[Step, ...], result: str) -> tuple[Step, ...]:
    needed = {result}
    for step in reversed(steps):
        if step.target in needed:
            needed.update(step.operands)
    return tuple(step for step in steps if step.target in needed)
