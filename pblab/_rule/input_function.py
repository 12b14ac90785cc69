"""A function that makes an input from N standard normal numbers, frozen and checked."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy import special

from pblab._compiler.calling import OneDtype, RuleError, describe_exception
from pblab._core.gaussian import short_digest
from pblab._core.spec import Fingerprint
from pblab._core.validation import Floats, as_array
from pblab._rule.digest import digest
from pblab._rule.frozen import frozen
from pblab._rule.probes import evenly
from pblab._rule.rule import FunctionRule, name_of

_PROBE_ROWS = 4
_KEPT_VALUES = 256  # of the probes, for a folder
_BLOCK_NUMBERS = 2**17
_MOST_ROWS = 256
_ROUNDING = 1e-9


class InputFunction:
    """It is called on the CPU, in float64, on blocks of `rows` steps that begin at a multiple of that number.

    torch's last bit may depend on a row's place in its tensor, and so each step has a fixed one.
    """

    def __init__(self, function: Callable[..., Any], N: int) -> None:
        self._rule = frozen(FunctionRule(function)).to("cpu", torch.float64).requires_grad_(False)
        self._title = f"The function {name_of(self._rule)} that makes the inputs"
        self._probes: Floats = special.ndtri(evenly(_PROBE_ROWS * N)[0].reshape(_PROBE_ROWS, N))
        self._values = self(self._probes)
        self.rows = max(min(_BLOCK_NUMBERS // N, _MOST_ROWS), 1)
        if not self._agrees(self(self._probes)):
            raise RuleError(f"{self._title} gives two results for the same z. Take all randomness from z.")
        if not self._agrees(np.concatenate([self(row[None]) for row in self._probes])):
            raise RuleError(f"{self._title} mixes the rows of z, but each is another example. Work on the last axis.")

    def __call__(self, z: Floats) -> Floats:
        try:
            with torch.no_grad(), OneDtype(torch.float64):
                made = as_array(self._rule(torch.tensor(z, dtype=torch.float64))).astype(
                    np.float64, casting="same_kind"
                )
        except Exception as error:
            raise RuleError(f"{self._title} fails on z of the shape {z.shape}: {describe_exception(error)}") from error
        if made.shape != z.shape:
            raise RuleError(f"{self._title} returns the shape {made.shape} in place of {z.shape}. It must keep N.")
        if not np.isfinite(made).all():
            raise RuleError(f"{self._title} gives {made[~np.isfinite(made)][0]}, but must be finite for every z.")
        return made

    @property
    def label(self) -> str:
        return f"{name_of(self._rule)} #{short_digest(self._kept)}"

    @functools.cached_property
    def fingerprint(self) -> Fingerprint:
        return {"program": None, "probes": list(map(repr, self._kept.tolist())), "code": digest(self._rule)}

    def require_unchanged(self) -> None:
        if not self._agrees(self(self._probes)):
            raise RuleError(f"{self._title} has changed since it was given. It reads something that pblab cannot copy.")

    @property
    def _kept(self) -> Floats:
        return self._values.ravel()[:: 1 + self._values.size // _KEPT_VALUES]

    def _agrees(self, values: Floats) -> bool:
        return bool(np.abs(values - self._values).max() <= _ROUNDING * np.abs(self._values).max())
