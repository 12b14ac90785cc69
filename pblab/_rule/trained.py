"""A trained rule in a folder: where its code is, its parameters, and its weights as plain arrays."""

import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pblab._compiler.calling import RuleError
from pblab._core.data import Data
from pblab._core.problem import Start
from pblab._core.validation import Arrays, as_array
from pblab._rule.earlier import make_earlier
from pblab._rule.rule import Rule, layers
from pblab._rule.validated import ValidatedRule

TRAINED = "trained.npz"
_FORMAT = 1
_SAME_VALUES = 1e-9  # processors round differently


def note_training(rule: Rule, data: list[Data], start: Start) -> None:
    """Its weights suit inputs and a student of those sizes, which a classifier must give it too."""
    for layer in layers(rule):
        layer._provenance.trained_on = None
    if data:
        rule._provenance.trained_on = {"units": sorted({each.unit for each in data}), "Q": float(start.Q)}


def trained_on(rule: Rule) -> dict[str, Any] | None:
    return next(filter(None, (layer._provenance.trained_on for layer in layers(rule))), None)


def as_arrays(rule: Rule, folder: Path) -> Arrays:
    """The contents of the folder's file. A rule that was not loaded by a name or a path has no place."""
    places = [layer._provenance.place or "" for layer in layers(rule)]
    fingerprint = ValidatedRule(rule).fingerprint
    about = {
        "rule": "+".join(places) if all(places) else None,
        "relative": [_relative(place, folder) for place in places],
        "parameters": fingerprint["given"],
        "probes": fingerprint["probes"],
        "trained_on": trained_on(rule),
    }
    weights = {f"rule/{name}": as_array(value) for name, value in rule.state_dict().items()}
    return {"format": np.array(_FORMAT), "meta": np.array(json.dumps(about)), **weights}


def tensors_under(prefix: str, arrays: Arrays) -> dict[str, torch.Tensor]:
    return {name.removeprefix(prefix): torch.from_numpy(x) for name, x in arrays.items() if name.startswith(prefix)}


def read_trained(folder: Path) -> tuple[dict[str, Any], Arrays]:
    """What the file says about its rule, and all its arrays."""
    try:
        with (folder / TRAINED).open("rb") as file, np.load(file, allow_pickle=False) as archive:
            arrays = dict(archive)
        about = json.loads(arrays["meta"].item())
        version = int(arrays["format"])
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
    errors = []
    for place in dict.fromkeys(_places(about, folder.resolve())):
        try:
            rule = load_rule(place, **about["parameters"])
            take_weights(rule, about, arrays, f"{place} was edited after its training in {folder}")
        except RuleError as error:
            errors.append(error)
        else:
            rule._provenance.trained_on = about.get("trained_on")
            return rule
    raise errors[0]


def take_weights(rule: Rule, about: dict[str, Any], arrays: Arrays, fault: str) -> None:
    """Gives the rule the best weights, and refuses it with the words of `fault` unless it is then the trained one."""
    try:
        rule.load_state_dict(tensors_under("rule/", arrays), assign=True)
    except RuntimeError as error:
        raise RuleError(f"{fault}: the weights do not fit it. Undo the edit, or train again.") from error
    if not (_has_values(rule, about["probes"]) or _has_values(make_earlier(rule), about["probes"])):
        raise RuleError(f"{fault}: with the same weights it has other values. Undo the edit, or train again.")


def _has_values(rule: Rule, probes: Any) -> bool:
    then = np.array(probes, float)
    now = np.array(ValidatedRule(rule).fingerprint["probes"], float)
    return then.shape == now.shape and np.allclose(then, now, rtol=_SAME_VALUES, atol=_SAME_VALUES, equal_nan=True)


def _relative(place: str, folder: Path) -> str:
    """A file's path from the folder, which a project keeps when it is moved. Any other place stays as it is."""
    if not Path(place).is_absolute() or Path(place).anchor != folder.resolve().anchor:
        return place
    return "./" + Path(os.path.relpath(Path(place).resolve(), folder.resolve())).as_posix()


def _places(about: dict[str, Any], folder: Path) -> Iterator[str]:
    """Where the rule's code may be now: in the same place beside the folder, or else where it was."""
    if "relative" in about:
        places = [os.path.normpath(folder / place) if place.startswith("./") else place for place in about["relative"]]
    else:
        places = [_found_again(place, folder) for place in about["rule"].split("+")]
    if all(_exists(place) for place in places):
        yield "+".join(places)
    yield about["rule"]


def _exists(place: str) -> bool:
    """Of a name, or of a path that may end in `:Class`."""
    return not Path(place).is_absolute() or Path(place).exists() or Path(place.rpartition(":")[0]).is_file()


def _found_again(place: str, folder: Path) -> str:
    """For a folder that has the absolute path alone: the same path, but for one folder above both that is renamed."""
    if _exists(place):
        return place
    old = Path(place).parts
    for project in folder.parents:
        depth = len(project.parts)
        renamed = project.joinpath(*old[depth:])
        if old[: depth - 1] == project.parts[:-1] and len(old) > depth and _exists(str(renamed)):
            return str(renamed)
    return place
