"""Keeping a training in its folder: the best weights, what it needs to carry on, and TensorBoard."""

import contextlib
import dataclasses
import json
import math
import os
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from pblab._core.identity import differences
from pblab._core.spec import RunSpec
from pblab._core.validation import Arrays
from pblab._driver.guarded_views import GuardedBoard
from pblab._driver.job import versions
from pblab._rule.earlier import has_earlier_form, is_earlier, make_earlier, warn_of_earlier
from pblab._rule.frozen import copied
from pblab._rule.rule import Rule
from pblab._rule.trained import TRAINED, as_arrays, read_trained, take_weights, tensors_under
from pblab._store.files import atomically
from pblab._store.folder import RunFolder
from pblab._views.board import Board
from pblab._views.plots import modulation_pixels
from pblab.theory._gradient.differentiable import DifferentiableTheory

_SAVE_SECONDS = 5.0


@dataclasses.dataclass
class TrainingState:
    """`history` has the error before each step, and `best` the weights for its least value."""

    rule: Rule
    optimiser: torch.optim.Adam
    history: list[float] = dataclasses.field(default_factory=list)
    best: dict[str, torch.Tensor] = dataclasses.field(default_factory=dict)

    @property
    def group(self) -> dict[str, Any]:
        """The optimiser's one group of weights, with its rate "lr"."""
        (group,) = self.optimiser.param_groups
        return group


class TrainingFolder:
    """Building one takes the folder's lock, and restores `state` from a training with the same settings."""

    def __init__(
        self,
        out: str | os.PathLike[str],
        theories: list[DifferentiableTheory],
        state: TrainingState,
        overwrite: bool,
        stack: contextlib.ExitStack,
    ) -> None:
        folder = RunFolder(out)
        stack.enter_context(folder.locked())
        self._path = folder.path
        self._state = state
        self._theory = theories[0]
        self._settings = [_settings_of(theory, state.group["lr"]) for theory in theories]
        self._board = GuardedBoard(folder.path / "training", np.zeros(1), stack)
        self._logged = 0
        self._next_save = 0.0
        if (self._path / TRAINED).exists() and not overwrite:
            about, arrays = read_trained(self._path)
            self._require_same_training(about, arrays)
            self._restore(arrays)

    def save(self) -> None:
        state = self._state
        if not state.history:
            return
        best = copied(state.rule)
        best.load_state_dict(state.best)
        arrays: dict[str, Any] = as_arrays(best, self._path)
        arrays["training"] = np.array(json.dumps({"settings": self._settings, "lr": state.group["lr"]}))
        arrays["history"] = np.array(state.history)
        for name, value in state.rule.state_dict().items():
            arrays[f"latest/{name}"] = value.numpy()
        for place, moments in state.optimiser.state_dict()["state"].items():
            for key, value in moments.items():
                arrays[f"adam/{place}/{key}"] = value.numpy()
        with atomically(self._path / TRAINED) as file:
            np.savez(file, **arrays)

    def update(self, last: bool) -> None:
        """After each step."""
        due = last or time.perf_counter() > self._next_save
        if due:
            self.save()
            self._next_save = time.perf_counter() + _SAVE_SECONDS
        self._board.show(lambda board: self._log(board, with_picture=due))

    def _require_same_training(self, about: dict[str, Any], arrays: Arrays) -> None:
        stored = json.loads(arrays["training"].item())["settings"]
        first_rule = stored[0]["identity"]["rule"]
        drawn = self._theory.goal.setup.rule.random_weights
        if drawn.may_borrow_from(first_rule.get("random_weights")):
            # Its first weights are gone for good, so the trained ones must show that the code is the same.
            take_weights(copied(self._state.rule), about, arrays, f"The rule differs from the one in {self._path}")
            for new in self._settings:
                new["identity"]["rule"] = first_rule
        found = [text for old, new in zip(stored, self._settings, strict=False) for text in _differences(old, new)]
        if len(stored) != len(self._settings):
            found.append("the number of problems differs")
        if found:
            raise ValueError(
                f"{self._path} holds another training: {'; '.join(dict.fromkeys(found))}. "
                "Choose another out, or replace it with overwrite."
            )

    def _restore(self, arrays: Arrays) -> None:
        state = self._state
        state.history = arrays["history"].tolist()
        state.best = tensors_under("rule/", arrays)
        state.rule.load_state_dict(tensors_under("latest/", arrays))
        state.group["lr"] = json.loads(arrays["training"].item())["lr"]
        for place, weight in enumerate(state.group["params"]):
            if moments := tensors_under(f"adam/{place}/", arrays):
                state.optimiser.state[weight] = moments

    def _log(self, board: Board, with_picture: bool) -> None:
        history = self._state.history
        tag = f"training/{self._theory.goal.quantity}"
        for step in range(self._logged, len(history)):
            board.scalars(step, {tag: history[step], "training/loss": math.log(history[step] or 1e-300)})
        self._logged = len(history)
        if with_picture and (curves := self._theory.modulations()):
            board.image(len(history) - 1, "training/F", modulation_pixels(curves))
        board.flush()


def take_stored_form(rule: Rule, out: str | os.PathLike[str]) -> None:
    """The rule becomes the one with which a training in this folder has begun, if a release has changed it since."""
    path = RunFolder(out).path
    if has_earlier_form(rule) and (path / TRAINED).exists():
        _, arrays = read_trained(path)
        if is_earlier(json.loads(arrays["training"].item())["settings"][0]["formula"]):
            warn_of_earlier(path)
            make_earlier(rule)


def _settings_of(theory: DifferentiableTheory, lr: float) -> dict[str, Any]:
    """As JSON gives them back."""
    setup, t, objective = theory.goal
    spec = setup.spec().but(identity=setup.identity(), versions=versions())
    plain: dict[str, Any] = json.loads(json.dumps(spec.to_meta() | {"t": t, "lr": lr, "objective": objective}))
    return plain


def _differences(stored: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    stored = {"objective": "E_g"} | stored  # which was once the only one
    for name in ("t", "lr", "objective"):
        if stored[name] != new[name]:
            yield f"{name} is {stored[name]} there and {new[name]} here"
    yield from differences(RunSpec.from_meta(stored), RunSpec.from_meta(new))
