"""From the words that a user gives to a dtype and a device that work."""

from typing import Any

import numpy as np
import torch

from pblab._core.validation import one_of


def why_not(dtype: torch.dtype, device: torch.device) -> str | None:
    """torch's own reason if the device cannot compute in this dtype."""
    try:
        torch.ones(1, dtype=dtype, device=device).add_(1)
    except Exception as error:  # each backend refuses in its own way
        return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]:.300}"
    return None


def widest_dtype(device: torch.device) -> torch.dtype:
    return torch.float32 if why_not(torch.float64, device) else torch.float64


def dtype_from(dtype: Any) -> torch.dtype:
    name = dtype
    if isinstance(dtype, np.dtype) or dtype in (float, np.float64, np.float32):
        name = np.dtype(dtype).name
    elif isinstance(dtype, torch.dtype):
        name = str(dtype).removeprefix("torch.")
    return torch.float64 if one_of("dtype", name, ("float64", "float32")) == "float64" else torch.float32


def device_from(name: Any) -> torch.device:
    try:
        return torch.device(name)
    except (RuntimeError, TypeError):
        raise ValueError(f"device is {name!r}, but must be cpu, cuda or cuda:INDEX.") from None


def with_index(device: torch.device) -> torch.device:
    """Each thread has its own current GPU, so the caller's must be named."""
    return torch.device("cuda", torch.cuda.current_device()) if device == torch.device("cuda") else device


def free_on_gpu(device: torch.device) -> float:
    """Bytes. The driver counts torch's idle cache as used."""
    free, _ = torch.cuda.mem_get_info(device)
    return float(free + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device))


def require_usable(device: torch.device, dtype: torch.dtype) -> None:
    if device.type == "cpu":
        return
    given = f"device is {str(device)!r}"
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        count = torch.cuda.device_count()
        why = f"torch sees {count} GPUs" if torch.version.cuda else f"torch {torch.__version__} was built without CUDA"
        raise ValueError(f"{given}, but {why}. Use the CPU, or a GPU with a CUDA build of torch.")
    if reason := "it holds no values" if device.type == "meta" else why_not(torch.float32, device):
        raise ValueError(f"{given}, on which this torch cannot compute ({reason}). Mend that, or use the CPU.")
    if reason := why_not(dtype, device):
        raise ValueError(f"The device {str(device)!r} has no float64 ({reason}). Use dtype float32, or the CPU.")
