"""From the words that a user gives to an engine that is ready to run."""

from typing import Any

import torch

from pblab._core.validation import one_of, warn
from pblab._engines.base import Engine, Unavailable, computes_in, program_of
from pblab._engines.batch import Batch
from pblab._engines.cpu.fused import Fused
from pblab._engines.cpu.reduced import Reduced
from pblab._engines.torch_engine import TorchEngine
from pblab._rule.contract import ValidatedRule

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
    if device.type == "meta" or not computes_in(torch.float32, device):
        raise ValueError(f"device is {name!r}, on which this torch cannot compute. Use cpu or cuda.")
    if not computes_in(dtype, device):
        raise ValueError(f"The device {name!r} has no float64. Use dtype float32, or the CPU.")
    return device


def engine_for(name: str, rule: ValidatedRule) -> str:
    """Settles what can be settled without compiling."""
    if one_of("engine", name, ENGINES) == "torch":
        return name
    try:
        program_of(rule)
    except Unavailable as reason:
        return _fall_back(name, reason)
    return name


def build_engine(name: str, batch: Batch) -> Engine:
    try:
        if name == "reduced":
            return Reduced(batch)
        if name != "torch":
            return Fused(batch) if batch.device.type == "cpu" else _fused_on_gpu(batch)
    except Unavailable as reason:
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
        raise ValueError(f"The {name} engine is not available: {reason}. Use the torch engine.") from None
    warn(f"Falling back to the torch engine, which is tens to hundreds of times slower: {reason}.")
    return "torch"
