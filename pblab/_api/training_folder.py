"""Keeping a training in its folder: the best weights, what it needs to carry on, and TensorBoard."""

import contextlib
import dataclasses
import json
import math
import os
import time
from typing import Any

import numpy as np
import torch

from pblab._api.checkpointer import identity, only_a_view
from pblab._api.job import versions
from pblab._rule.frozen import copied
from pblab._rule.rule import Rule
from pblab._rule.trained import TRAINED, as_arrays, read_trained, weights_in
from pblab._store.differences import differences
from pblab._store.files import FORMAT, atomically
from pblab._store.folder import RunFolder
from pblab._views.board import Board
from pblab._views.plots import modulation_pixels
from pblab.theory._gradient import DifferentiableTheory

_SAVE_SECONDS = 5.0


@dataclasses.dataclass
class Progress:
    rule: Rule
    optimiser: torch.optim.Adam
    history: list[float] = dataclasses.field(default_factory=list)
    best: dict[str, torch.Tensor] = dataclasses.field(default_factory=dict)


class TrainingFolder:
    """Building one takes the folder's lock, and restores `state` from a training with the same settings."""

    def __init__(
        self,
        out: str | os.PathLike[str],
        theories: list[DifferentiableTheory],
        lr: float,
        state: Progress,
        overwrite: bool,
        stack: contextlib.ExitStack,
    ) -> None:
        folder, self._state, self._theory, self._stack = RunFolder(out), state, theories[0], stack
        stack.enter_context(folder.locked())
        self._path, self._due, self._logged, self._board = folder.path, 0.0, 0, list[Board]()
        setups, own = [theory.model.setup for theory in theories], {"t": self._theory.model.last, "lr": lr}
        settings = [each.settings() | own | {"identity": identity(each), "versions": versions()} for each in setups]
        self._settings = json.loads(json.dumps(settings))
        if (self._path / TRAINED).exists() and not overwrite:
            self._restore(read_trained(self._path)[1])

    def _restore(self, arrays: dict[str, Any]) -> None:
        stored, state = json.loads(arrays["training"].item()), self._state
        pairs = zip(stored["settings"], self._settings, strict=False)
        found = [text for old, new in pairs for text in differences(old | {"format": FORMAT}, new)]
        found += ["the number of problems differs"] * (len(stored["settings"]) != len(self._settings))
        if found:
            raise ValueError(
                f"{self._path} holds another training: {'; '.join(dict.fromkeys(found))}. "
                "Choose another out, or replace it with overwrite."
            )
        state.history, state.best = arrays["history"].tolist(), weights_in(arrays)
        state.rule.load_state_dict({name: torch.from_numpy(arrays[f"latest/{name}"]) for name in state.best})
        state.optimiser.param_groups[0]["lr"] = stored["lr"]
        for _, place, key in (name.split("/") for name in arrays if name.startswith("adam/")):
            weight = state.optimiser.param_groups[0]["params"][int(place)]
            state.optimiser.state[weight][key] = torch.from_numpy(arrays[f"adam/{place}/{key}"])

    def save(self) -> None:
        state = self._state
        if not state.history:
            return
        (best := copied(state.rule)).load_state_dict(state.best)
        about = {"settings": self._settings, "lr": state.optimiser.param_groups[0]["lr"]}
        arrays = as_arrays(best)
        arrays.update(training=np.array(json.dumps(about)), history=np.array(state.history))
        arrays |= {f"latest/{name}": value.numpy() for name, value in state.rule.state_dict().items()}
        for place, moments in state.optimiser.state_dict()["state"].items():
            arrays |= {f"adam/{place}/{key}": value.numpy() for key, value in moments.items()}
        with atomically(self._path / TRAINED) as file:
            np.savez(file, **arrays)

    def update(self, last: bool) -> None:
        history, due = self._state.history, last or time.perf_counter() > self._due
        if due:
            self.save()
            self._due = time.perf_counter() + _SAVE_SECONDS
        if self._logged and not self._board:  # it has failed
            return
        first, self._logged = self._logged, len(history)
        with only_a_view(f"TensorBoard's log in {self._path}"):
            board = (
                self._board.pop()
                if first
                else self._stack.enter_context(contextlib.closing(Board(self._path / "training", np.zeros(1))))
            )
            for step in range(first, len(history)):
                board.scalars(step, {"training/E_g": history[step], "training/loss": math.log(history[step])})
            if due:
                board.image(len(history) - 1, "training/F", self._picture())
            board.flush()
            self._board.append(board)

    def _picture(self) -> Any:
        z, curves = torch.linspace(-3, 3, 201, dtype=torch.float64), {}
        states = self._theory.visited
        for t, y in (states[len(states) // 3], states[-1]):
            with torch.no_grad():
                F, inputs = self._theory.F(t, y, z[None] / y[1].cosh())
            curves[t] = ((inputs["u"] * inputs["T"] / inputs["J"])[:, 0].numpy(), (F / inputs["J"])[:, 0].numpy())
        return modulation_pixels(curves)
