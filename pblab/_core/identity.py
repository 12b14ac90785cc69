"""Whether a folder holds the same run. Its rule and its schedule are known by their fingerprints."""

import ast
import textwrap
from collections.abc import Iterator
from typing import cast

import numpy as np

from pblab._core.spec import ROLES, Fingerprint, RunSpec

_SAME_WEIGHTS = "To carry on, seed random ones as before, or load those of pblab.load(out).state_dict"
_ROUNDING = {"float32": 1e-5, "float64": 1e-11}  # between processors
_CAPTURED_BY = ("pblab", "torch", "python")


def differences(stored: RunSpec, new: RunSpec) -> Iterator[str]:
    """In words, why a folder with the stored settings holds another run."""
    if (stored.method is None) != (new.method is None):
        yield "a simulation" if stored.method is None else "a theory alone"
        return
    for name in _compared_by_value(stored, new):
        there, here = getattr(stored, name), getattr(new, name)
        if there != here:
            advice = f" (to carry on, give the order {there})" if name == "order" and there and here else ""
            yield f"{name} is {there} there and {here} here{advice}"
    yield from _differences_of_rule(stored, new)
    if stored.target and stored.target == new.target and not _same_code("target", stored, new):
        yield f"the target {new.target} was edited, or reads other values"
    if stored.input_function and new.input_function and not _same_code("input_function", stored, new):
        yield "the function that makes the inputs was edited, or reads other values"
    if _both_have_schedules(stored, new) and not _same_code("eta", stored, new):
        yield f"the schedule of eta differs ({stored.eta} there, {new.eta} here)"


def _both_have_schedules(stored: RunSpec, new: RunSpec) -> bool:
    return isinstance(new.eta, str) and isinstance(stored.eta, str)


def _compared_by_value(stored: RunSpec, new: RunSpec) -> list[str]:
    otherwise = {"parameters", "memory", "identity"}
    if new.on_data:
        otherwise.add("bias")  # it follows from the data, up to rounding
    if _both_have_schedules(stored, new):
        otherwise.add("eta")  # which is then only a label
    return [name for name, role in ROLES.items() if role.blocks_resume and name not in otherwise]


def _differences_of_rule(stored: RunSpec, new: RunSpec) -> Iterator[str]:
    there, here = stored.parameters, new.parameters
    changed = [name for name in sorted({*there, *here}) if there.get(name) != here.get(name)]
    if not changed and list(stored.memory) == list(new.memory) and _same_rule(stored, new):
        return
    if stored.rule != new.rule:
        yield f"its rule is {stored.rule}, not {new.rule}"
    elif changed:
        yield from (f"its {name} is {there.get(name)} there and {here.get(name)} here" for name in changed)
    elif stored.source == new.source:
        yield f"the rule {new.rule} was edited, or has other weights. {_SAME_WEIGHTS}"
    else:
        yield f"the rule {new.rule} was edited"


def _same_rule(stored: RunSpec, new: RunSpec) -> bool:
    assert stored.identity and new.identity
    shipped = new.identity["rule"]["shipped"]  # a release may reword these, and the probes vouch for them
    same_text = _statements(stored.source, shipped) == _statements(new.source, shipped)
    rounding = _ROUNDING[new.dtype or "float64"]
    return _same(stored.identity["rule"], new.identity["rule"], rounding, _same_versions(stored, new), same_text)


def _same_code(name: str, stored: RunSpec, new: RunSpec) -> bool:
    """Of a function whose text is not compared."""
    old, now = (cast(dict[str, Fingerprint], spec.identity)[name] for spec in (stored, new))
    return _same(old, now, _ROUNDING["float64"], _same_versions(stored, new), same_text=True)


def _same_versions(stored: RunSpec, new: RunSpec) -> bool:
    assert stored.versions and new.versions
    return all(stored.versions[name] == new.versions[name] for name in _CAPTURED_BY)


def _same(old: Fingerprint, now: Fingerprint, rounding: float, same_versions: bool, same_text: bool) -> bool:
    def close(name: str, floor: float) -> bool:
        first, second = np.array(old[name], float), np.array(now[name], float)
        return first.shape == second.shape and np.allclose(first, second, rtol=rounding, atol=floor, equal_nan=True)

    if now["program"] and old["program"] == now["program"]:
        return close("constants", 0)
    if same_versions:
        return not now["program"] and old.get("code") == now["code"] and close("probes", rounding)
    # Other versions may capture the same rule as another program, or hold other bytecode. Then its text must do.
    return close("probes", rounding) and same_text


def _statements(source: str, shipped: list[str]) -> str:
    """Without comments, docstrings and layout, and without the bodies of the shipped classes."""
    try:
        tree = ast.parse(textwrap.dedent(source))
    except SyntaxError:  # a lambda, cut out of its line
        return ""
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
            del node.body[0]
        if isinstance(node, ast.ClassDef) and node.name in shipped:
            node.body.clear()
    return ast.dump(tree)
