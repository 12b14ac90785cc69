"""How the settings of a stored run differ from new ones, in words."""

from collections.abc import Iterator
from typing import Any

import numpy as np

_MUST_MATCH = ("N", "bias", "lambda2", "noise", "Q0", "R0", "S0", "seed", "dtype", "engine", "method")


def differences(stored: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    if ("method" in stored) != ("method" in new):
        yield "a theory alone" if "method" in stored else "a simulation"
        return
    pairs = {name: (stored.get(name), new.get(name)) for name in _MUST_MATCH}
    if "run_range" in new:
        pairs["runs"] = (range(*stored["run_range"]), range(*new["run_range"]))
    if not (stored["identity"]["eta"] and new["identity"]["eta"]):
        pairs["eta"] = (stored["eta"], new["eta"])
    names = sorted(stored["parameters"].keys() | new["parameters"].keys())
    parameters = {f"its {name}": (stored["parameters"].get(name), new["parameters"].get(name)) for name in names}
    yield from (f"{name} is {old} there and {now} here" for name, (old, now) in pairs.items() if old != now)
    changed = [f"{name} is {old} there and {now} here" for name, (old, now) in parameters.items() if old != now]
    # Another version of pblab or torch may capture the same rule as another program.
    by_program = all(stored["versions"][name] == new["versions"][name] for name in ("pblab", "torch"))
    if stored["rule"] == new["rule"] and changed:
        yield from changed
    elif changed or not _same(stored["identity"]["rule"], new["identity"]["rule"], by_program, new.get("dtype")):
        edited = stored["rule"] == new["rule"]
        yield f"the rule {new['rule']} was edited" if edited else f"its rule is {stored['rule']}, not {new['rule']}"
    if "eta" not in pairs and not _same(stored["identity"]["eta"], new["identity"]["eta"], by_program, "float64"):
        yield f"the schedule of eta differs ({stored['eta']} there, {new['eta']} here)"


def _same(stored: dict[str, Any], new: dict[str, Any], by_program: bool, dtype: str | None) -> bool:
    """Values are compared up to rounding, which differs between processors."""
    rounding = 1e-5 if dtype == "float32" else 1e-11

    def close(name: str, floor: float) -> bool:
        old, now = np.array(stored[name], float), np.array(new[name], float)
        return old.shape == now.shape and np.allclose(old, now, rtol=rounding, atol=floor, equal_nan=True)

    same_program = stored["program"] == new["program"] and close("constants", 0)
    return same_program if by_program and new["program"] else close("probes", rounding)
