"""From the words that a user gives to an engine that is ready to run."""

import warnings
from typing import Any

import torch

from pblab._core.values import one_of
from pblab.engines.base import Batch, Engine, Unavailable
from pblab.engines.batched import Batched
from pblab.engines.fused import Fused
from pblab.engines.reduced import Reduced

ENGINES = ("auto", "torch", "fused", "reduced")


def dtype_from(dtype: Any) -> torch.dtype:
    name = str(dtype).removeprefix("torch.") if isinstance(dtype, torch.dtype) else dtype
    return torch.float64 if one_of("dtype", name, ("float64", "float32")) == "float64" else torch.float32


def device_from(name: Any, dtype: torch.dtype) -> torch.device:
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        raise ValueError(f"device is {name!r}, but must be cpu, cuda or cuda:INDEX.") from None
    if device.type == "cpu":
        return device
    if device.type == "cuda" and (device.index or 0) >= (count := torch.cuda.device_count()):
        why = f"torch sees {count} GPUs" if torch.version.cuda else f"torch {torch.__version__} was built without CUDA"
        raise ValueError(f"device is {name!r}, but {why}. Use the CPU, or a GPU with a CUDA build of torch.")
    for kind, remedy in ((torch.float32, "Use cpu or cuda."), (dtype, "Use dtype float32, or the CPU.")):
        try:
            torch.ones(1, dtype=kind, device=device).item()
        except Exception as error:
            raise ValueError(f"The device {name!r} cannot compute in {kind}. {remedy}") from error
    return device


def build_engine(name: str, batch: Batch) -> Engine:
    if name == "torch":
        return Batched(batch)
    try:
        return Reduced(batch) if name == "reduced" else Fused(batch)
    except Unavailable as reason:
        if name != "auto":
            raise ValueError(f"The {name} engine is not available: {reason}. Use the torch engine.") from None
        message = f"Falling back to the torch engine, which is tens to hundreds of times slower: {reason}."
        warnings.warn(message, RuntimeWarning, stacklevel=4)
        return Batched(batch)
