"""From an engine's name and a run's needs to an engine that is ready to run."""

from dataclasses import dataclass

import torch

from pblab._core.support import Needs, Unsupported, nearest_to
from pblab._core.validation import one_of, warn
from pblab._engines.base import Engine
from pblab._engines.batch import Batch
from pblab._engines.cpu.fused import Fused
from pblab._engines.cpu.on_matrix import DenseOnBlocks, DenseOnData
from pblab._engines.cpu.on_model import DenseOnModel
from pblab._engines.cpu.packed_units import PackedUnits
from pblab._engines.cpu.reduced import Reduced
from pblab._engines.cpu.reduced_units import ReducedUnits
from pblab._engines.cuda.gpu import FusedOnGPU
from pblab._engines.torch_engine import TorchEngine

AUTO = "auto"
# Of one name, the quickest comes first.
ENGINES: tuple[type[Engine], ...] = (
    FusedOnGPU,
    Fused,
    PackedUnits,
    DenseOnModel,
    DenseOnData,
    DenseOnBlocks,
    TorchEngine,
    Reduced,
    ReducedUnits,
)
NAMES = (AUTO, TorchEngine.name, Fused.name, Reduced.name)


@dataclass(frozen=True)
class EngineChoice:
    """What can be settled without compiling.

    Attributes:
        name: The one that was asked for, unless that has had to fall back already.
        kind: The engine to try.
    """

    name: str
    kind: type[Engine]

    @classmethod
    def of(cls, name: str, needs: Needs, device: torch.device) -> "EngineChoice":
        wanted = Fused.name if one_of("engine", name, NAMES) == AUTO else name
        if device.type != "cpu":
            needs = needs | {"cuda" if device.type == "cuda" else "another device": f"the device {device}"}
        named = [engine for engine in ENGINES if engine.name == wanted]
        on_gpu = [engine for engine in named if "cuda" in engine.support.needs & needs.keys()]
        kind = nearest_to(on_gpu or named, needs)
        try:
            kind.support.require(needs)
        except Unsupported as reason:
            if name != AUTO:
                raise _unavailable(name, reason, torch_would_do=not TorchEngine.support.lacks(needs)) from None
            fallback = cls.of(TorchEngine.name, needs, device)
            announce_fallback(reason)
            return fallback
        return cls(name, kind)

    @property
    def may_resume(self) -> set[str]:
        """The names of the engines whose runs it carries on."""
        return {engine.name for engine in ENGINES if engine.has_weights} if self.name == AUTO else {self.name}

    def build(self, batch: Batch, quietly: bool = False) -> Engine:
        """`quietly` leaves the warning of a fallback to the caller."""
        try:
            return self.kind.build(batch)
        except Unsupported as reason:
            if self.name != AUTO:
                raise _unavailable(self.name, reason, torch_would_do=True) from None
            if not quietly:
                announce_fallback(reason)
        return TorchEngine.build(batch)

    def note_on(self, ran: str | None) -> str:
        """For the row of a sweep, whose workers cannot warn."""
        if ran == TorchEngine.name and self.name == AUTO:
            return "It fell back to the slow torch engine; engine fused would say why."
        return ""


def quiet_name(compiles: bool) -> str:
    """The quickest engine that runs a rule without a warning."""
    return AUTO if compiles else TorchEngine.name


def name_to_carry_on(asked: str, ran: str | None) -> str:
    """Runs pass between the engines that have weights, and stay on the one that has none."""
    was_reduced = ran == Reduced.name
    if asked != AUTO and was_reduced != (asked == Reduced.name):
        raise ValueError(f"start ran on {ran}, and only the engine reduced has no weights. Leave engine out.")
    return Reduced.name if was_reduced else asked


def announce_fallback(reason: Unsupported) -> None:
    warn(f"Falling back to the torch engine, which is tens to hundreds of times slower: {reason}.")


def _unavailable(name: str, reason: Unsupported, torch_would_do: bool) -> ValueError:
    advice = " Use the engine auto or torch." if torch_would_do else ""
    return ValueError(f"The {name} engine is not available: {reason}.{advice}")
