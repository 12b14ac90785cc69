"""From an engine's name to an engine that is ready to run."""

import torch

from pblab._core.validation import one_of, warn
from pblab._engines.base import Engine, Unavailable, needs_dense_inputs, program_of
from pblab._engines.batch import Batch
from pblab._engines.cpu.dense import Dense
from pblab._engines.cpu.fused import Fused
from pblab._engines.cpu.reduced import Reduced
from pblab._engines.torch_engine import TorchEngine
from pblab._rule.setup import LearningSetup

ENGINES = ("auto", "torch", "fused", "reduced")


def engine_for(name: str, setup: LearningSetup, device: torch.device) -> str:
    """Settles what can be settled without compiling."""
    if one_of("engine", name, ENGINES) == "torch":
        return name
    try:
        program_of(setup.rule)
        if name == "reduced":
            Reduced.check(setup)
        if device.type != "cpu" and name == "reduced":
            raise Unavailable(f"it runs on the CPU, not on {device}")
        if device.type != "cpu" and (
            needs_dense_inputs(setup) or setup.is_finite or setup.rule.memory or setup.weight_decay
        ):
            raise Unavailable("on a GPU it takes only fresh inputs ±1, without memory, drift or weight decay")
    except Unavailable as reason:
        return _fall_back(name, reason)
    return name


def build_engine(name: str, batch: Batch, quietly: bool = False) -> Engine:
    """`quietly` leaves the warning of a fallback to the caller."""
    try:
        if name == "reduced":
            return Reduced(batch)
        if name != "torch" and batch.device.type != "cpu":
            return _fused_on_gpu(batch)
        if name != "torch":
            return Dense(batch) if needs_dense_inputs(batch.setup) else Fused(batch)
    except Unavailable as reason:
        if not (quietly and name == "auto"):
            _fall_back(name, reason)
    return TorchEngine(batch)


def _fused_on_gpu(batch: Batch) -> Engine:
    if batch.device.type != "cuda":
        raise Unavailable(f"it has no target for the device {batch.device}")
    try:
        from pblab._engines.cuda.gpu import proven
    except ImportError as error:
        raise Unavailable(f"on CUDA it needs Triton, which cannot be imported ({error})") from None
    return proven(batch)


def _fall_back(name: str, reason: Unavailable) -> str:
    if name != "auto":
        raise ValueError(f"The {name} engine is not available: {reason}. Use the engine auto or torch.") from None
    warn(f"Falling back to the torch engine, which is tens to hundreds of times slower: {reason}.")
    return "torch"
