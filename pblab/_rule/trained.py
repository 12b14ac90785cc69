"""A trained rule in a folder: where its code is, its parameters, and its weights as plain arrays."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pblab._compiler.calling import RuleError
from pblab._core.validation import as_array
from pblab._rule.rule import Rule, layers
from pblab._rule.validated import ValidatedRule

TRAINED = "trained.npz"
_FORMAT = 1


def as_arrays(rule: Rule) -> dict[str, Any]:
    """The contents of the file. A rule that was not loaded by a name or a path has no place."""
    places, checked = [layer._provenance.place for layer in layers(rule)], ValidatedRule(rule)
    about = {
        "rule": "+".join(map(str, places)) if all(places) else None,
        "parameters": checked.fingerprint["given"],
        "probes": checked.fingerprint["probes"],
    }
    weights = {f"rule/{name}": as_array(value) for name, value in rule.state_dict().items()}
    return {"format": np.array(_FORMAT), "meta": np.array(json.dumps(about)), **weights}


def weights_in(arrays: dict[str, Any]) -> dict[str, torch.Tensor]:
    return {name[5:]: torch.from_numpy(array) for name, array in arrays.items() if name.startswith("rule/")}


def read_trained(folder: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """What the file says about its rule, and all its arrays."""
    try:
        with (folder / TRAINED).open("rb") as file, np.load(file, allow_pickle=False) as archive:
            arrays = dict(archive)
        about, version = json.loads(arrays["meta"].item()), int(arrays["format"])
    except Exception as error:
        raise RuleError(f"{folder / TRAINED} is damaged. Restore it, or train again with overwrite.") from error
    if version > _FORMAT:
        raise RuleError(f"{folder / TRAINED} has format {version}, and this pblab reads {_FORMAT}. Upgrade pblab.")
    return about, arrays


def load_trained(folder: Path, load_rule: Callable[..., Rule]) -> Rule:
    about, arrays = read_trained(folder)
    if about["rule"] is None:
        raise RuleError(
            f"The rule in {folder} was trained as a Python object, so its code cannot be found. Build it, and give its "
            f"load_state_dict the arrays rule/NAME of {TRAINED}; or train it by its name or path."
        )
    rule, edited = load_rule(about["rule"], **about["parameters"]), f"{about['rule']} was edited after its training"
    try:
        rule.load_state_dict(weights_in(arrays), assign=True)
    except RuntimeError as error:
        raise RuleError(f"{edited}: the weights in {folder} do not fit it. Undo the edit, or train again.") from error
    then, now = (np.array(values, float) for values in (about["probes"], ValidatedRule(rule).fingerprint["probes"]))
    if then.shape != now.shape or not np.allclose(then, now, rtol=1e-9, atol=1e-9, equal_nan=True):
        raise RuleError(f"{edited}: with the weights in {folder} it has other values. Undo the edit, or train again.")
    return rule
