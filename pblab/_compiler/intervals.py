"""A rule on a whole interval of fields, so that a rough field will do where F does not depend on the rest.

Each value v that depends on u is computed at both ends, as v and v_end. Rounding is monotone, so if every step on the
way is monotone in u, the value stays between its ends. v_sure says whether that is certain.
"""

from collections.abc import Mapping

from pblab._compiler.program import COMPARISONS, Program, Step

_ARITHMETIC = ("add", "sub", "mul", "div")


def constant_lines(program: Program) -> list[str]:
    """Source that sets F if it is the same from `u` to `u_end`, and else to NaN. Empty if it could never tell."""
    ends = {"u": "u_end"}
    unknown = set[str]()
    lines = ["u_sure = True"]
    zeros = {f"c{k}" for k, value in enumerate(program.constants) if value == 0}
    truths = {step.target for step in program.steps if step.operator in COMPARISONS}
    for step in program.steps:
        v = step.target
        if ends.keys().isdisjoint(step.operands):
            lines.append(step.line("numba"))
            continue
        ends[v] = f"{v}_end"
        if _is_unknown(step, unknown):
            unknown.add(v)
            lines.append(f"{v}, {v}_end, {v}_sure = real(0), real(0), False")
        elif step.operator == "ne" and step.operands[0] in truths and step.operands[1] in zeros:
            x = step.operands[0]
            lines.append(f"{v}, {v}_end, {v}_sure = {x}, {x}_end, {x}_sure")  # a capture casts each truth again
        else:
            other = Step(ends[v], step.operator, tuple(ends.get(name, name) for name in step.operands))
            sure = " & ".join(f"({condition})" for condition in _conditions(step, ends))
            lines += [step.line("numba"), other.line("numba"), f"{v}_sure = {sure}"]
    F = program.result
    return [*lines, f"F = {F} if {F}_sure & ({F} == {F}_end) else math.nan"] if F in ends.keys() - unknown else []


def _is_unknown(step: Step, unknown: set[str]) -> bool:
    if step.operator == "where":
        return step.operands[0] in unknown or unknown.issuperset(step.operands[1:])
    return step.operator not in (*_ARITHMETIC, *COMPARISONS, "neg", "abs") or not unknown.isdisjoint(step.operands)


def _conditions(step: Step, ends: Mapping[str, str]) -> list[str]:
    """Together they make the step monotone."""
    v = step.target
    operator = step.operator
    x = step.operands[0]
    y = step.operands[-1]
    X = ends.get(x, x)
    Y = ends.get(y, y)
    if operator == "where":
        first, second = (f"{name}_sure" if name in ends else "True" for name in step.operands[1:])
        one_branch = [f"{x} == {X}", f"({first}) if {x} != 0 else ({second})"]
        return [f"{x}_sure", *one_branch] if x in ends else one_branch
    conditions = [f"{name}_sure" for name in step.operands if name in ends]
    if operator in COMPARISONS and x == y:
        return conditions
    if len(conditions) == 2:
        conditions.append(f"({x} == {X}) | ({y} == {Y})")
    if operator in _ARITHMETIC and not (operator == "mul" and "T" in step.operands):
        conditions.append(f"abs({v} - {v}_end) < math.inf")  # or 0·∞ could lie between
    if operator == "div":
        conditions.append(f"{y} == {Y}")
    if operator == "abs":
        conditions.append(f"({x} < 0) == ({X} < 0)")
    if operator in ("eq", "ne"):
        conditions.append(f"({x} < {y}) == ({X} < {Y})")
    return conditions
