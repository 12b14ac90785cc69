"""How the settings of a stored run differ from new ones, in words."""

import ast
import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np

from pblab._core.settings import OPTIONAL

# Every other setting must match, so that a new one cannot be forgotten here.
_OF_THE_RULE = ("rule", "parameters", "formula", "source", "memory", "identity")
_NOT_COMPARED = (*_OF_THE_RULE, "eta", "runs", "run_range", "device", "versions", "data_name")
_SAME_WEIGHTS = "To carry on, seed random ones as before, or load those of pblab.load(out).state_dict"


def differences(stored: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    if ("method" in stored) != ("method" in new):
        yield "a theory alone" if "method" in stored else "a simulation"
        return
    stored = OPTIONAL | stored
    pairs = {name: (stored.get(name), value) for name, value in new.items() if name not in _NOT_COMPARED}
    if new["data"]:
        del pairs["bias"]  # it follows from the data, up to rounding
    if "run_range" in new:
        pairs["runs"] = (range(*stored["run_range"]), range(*new["run_range"]))
    if not (stored["identity"]["eta"] and new["identity"]["eta"]):
        pairs["eta"] = (stored["eta"], new["eta"])
    yield from (f"{name} is {old} there and {now} here" for name, (old, now) in pairs.items() if old != now)
    old, now = stored["parameters"], new["parameters"]
    if stored["format"] == 1 and old == new["identity"]["rule"]["given"]:  # it has the values that were given
        now = old
    changed = [name for name in sorted(old.keys() | now.keys()) if old.get(name) != now.get(name)]
    if stored["rule"] == new["rule"] and changed:
        yield from (f"its {name} is {old.get(name)} there and {now.get(name)} here" for name in changed)
    elif changed or not _same("rule", stored, new) or list(stored.get("memory", ())) != list(new["memory"]):
        edited = stored["rule"] == new["rule"]
        if not edited:
            yield f"its rule is {stored['rule']}, not {new['rule']}"
        elif stored["source"] == new["source"]:
            yield f"the rule {new['rule']} was edited, or has other weights. {_SAME_WEIGHTS}"
        else:
            yield f"the rule {new['rule']} was edited"
    if "eta" not in pairs and not _same("eta", stored, new):
        yield f"the schedule of eta differs ({stored['eta']} there, {new['eta']} here)"


def _same(part: str, stored: dict[str, Any], new: dict[str, Any]) -> bool:
    """Values are compared up to rounding, which differs between processors."""
    old, now = stored["identity"][part], new["identity"][part]
    rounding = 1e-5 if part == "rule" and new.get("dtype") == "float32" else 1e-11

    def close(name: str, floor: float) -> bool:
        first, second = np.array(old[name], float), np.array(now[name], float)
        return first.shape == second.shape and np.allclose(first, second, rtol=rounding, atol=floor, equal_nan=True)

    if now["program"] and old["program"] == now["program"]:
        return close("constants", 0)
    # Other versions may capture the same rule as another program, or hold other bytecode. Then its text must do.
    if all(stored["versions"][name] == new["versions"][name] for name in ("pblab", "torch", "python")):
        return not now["program"] and old.get("code") == now["code"] and close("probes", rounding)
    return close("probes", rounding) and (part == "eta" or _statements(stored["source"]) == _statements(new["source"]))


def _statements(source: str) -> str:
    """Without comments, docstrings and layout."""
    try:
        tree = ast.parse(textwrap.dedent(source))
    except SyntaxError:  # a lambda, cut out of its line
        return ""
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
            del node.body[0]
    return ast.dump(tree)
