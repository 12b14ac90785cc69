"""Calling users' torch code in one floating dtype, and pointing at their line when it goes wrong."""

import contextlib
import traceback
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import special
from torch.overrides import TorchFunctionMode

_CASTS = {"float", "double", "half", "bfloat16", "type"}
_PRODUCTS = {"linear", "matmul", "__matmul__", "mm", "mv", "bmm", "addmm"}
_LIBRARIES = (
    *(Path(__file__).parents[1] / name for name in ("_compiler", "_rule")),
    Path(torch.__file__).parent,
    Path(np.__file__).parent,
)


class RuleError(ValueError):
    """A rule or a schedule cannot be found, or breaks the contract."""


class OneDtype(TorchFunctionMode):
    """Gives every floating value the run's dtype, where torch would make `(u < 0) * 0.1` or `.float()` float32.

    A mode belongs to its thread, unlike torch's default dtype.

    Attributes:
        intervened: Whether anything has gone otherwise than without it.
    """

    def __init__(self, dtype: torch.dtype, device: torch.device | None = None) -> None:
        super().__init__()
        self.dtype = dtype
        self.device = device
        self.intervened = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        keywords = {key: self.convert(value) for key, value in kwargs.items()} if kwargs else {}
        return self.call(func, [self.convert(value) for value in args], keywords)

    def convert(self, value: Any) -> Any:
        if isinstance(value, torch.dtype) and value.is_floating_point:
            self.intervened |= value != self.dtype
            return self.dtype
        if type(value) in (list, tuple):
            return type(value)(map(self.convert, value))
        if self.device and _is_array_on_cpu(value):
            value = value.to(self.device)  # as from torch.ones(u.shape)
        if not self._strays(value):
            return value
        self.intervened = True
        return value.to(self.dtype)

    def call(self, func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        if self.dtype == torch.float32 and getattr(func, "__name__", "") in _PRODUCTS and not args[0].is_mps:
            # A process-wide setting may let torch take float32 products in 8 or 11 bits.
            self.intervened = True
            return func(*map(_doubled, args), **{key: _doubled(value) for key, value in kwargs.items()}).float()
        result = func(*args, **kwargs)
        if not self._strays(result):
            return result
        self.intervened = True
        # Casting the result would keep its rounding, so it is computed again.
        if func.__name__ in _CASTS:
            return args[0].to(self.dtype)
        if func.__name__ == "where":
            return func(*map(self._floating_number, args), **{k: self._floating_number(v) for k, v in kwargs.items()})
        if not any(isinstance(value, torch.Tensor) for value in (*args, *kwargs.values())):
            return func(*args, **{**kwargs, "dtype": self.dtype})
        return func(*map(self._floating_tensor, args), **{k: self._floating_tensor(v) for k, v in kwargs.items()})

    def _strays(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor) and value.dtype != self.dtype and value.dtype.is_floating_point

    def _floating_number(self, value: Any) -> Any:
        return torch.full((), value, dtype=self.dtype, device=self.device) if isinstance(value, float) else value

    def _floating_tensor(self, value: Any) -> Any:
        return value.to(self.dtype) if isinstance(value, torch.Tensor) else value


def _is_array_on_cpu(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_cpu and value.ndim > 0


def _doubled(value: Any) -> Any:
    return value.double() if isinstance(value, torch.Tensor) else value


@contextlib.contextmanager
def default_modes() -> Iterator[None]:
    """Sets the caller's modes aside: autocast, inference, the default device, and what NumPy and scipy raise on."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())  # for an F that is the gradient of a loss
        stack.enter_context(np.errstate(all="warn", under="ignore"))
        stack.enter_context(special.errstate(all="ignore"))
        for device in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device):
                stack.enter_context(torch.autocast(device, enabled=False))
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        yield


def users_line(frames: Iterable[traceback.FrameSummary]) -> str | None:
    """The innermost frame that is neither pblab's nor torch's, as "file.py:14"."""
    for frame in reversed(list(frames)):
        path = Path(frame.filename)
        if not frame.filename.startswith("<frozen") and not any(map(path.is_relative_to, _LIBRARIES)):
            return f"{path.name}:{frame.lineno}"
    return None


def describe_exception(error: BaseException) -> str:
    if isinstance(error, SyntaxError) and error.lineno:
        return f"{error.msg} ({Path(error.filename or '').name}:{error.lineno})."
    line = users_line(traceback.extract_tb(error.__traceback__))
    return f"{type(error).__name__}: {str(error).rstrip('.')}" + (f" ({line})." if line else ".")
