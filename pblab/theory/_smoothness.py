"""Whether autograd sees all that moves F. It misses a jump whose position moves, and whatever is detached."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pblab.theory._scope import NoTheory

_STEPS = {"lt", "le", "gt", "ge", "less", "less_equal", "greater", "greater_equal", "heaviside", "sign", "sgn"}
_STEPS |= {"floor", "ceil", "round", "trunc", "floor_divide", "floordiv", "remainder", "mod", "fmod"}
_JUMP = 1e-2  # of the function's size
_ADVICE = "Its gradient would miss that. Smooth the jump, as with a sigmoid, or use tune, which needs no gradient."


class _Decisions(TorchFunctionMode):
    """Notes whether something with a gradient enters a step function."""

    seen = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "").strip("_") in _STEPS:
            self.seen |= any(getattr(value, "requires_grad", False) for value in args)
        return func(*args, **kwargs or {})


def _jumps(function: Callable[[Tensor], Tensor]) -> bool:
    """Between 0 and 1, found by zooming in on the largest second difference. Values run along the last axis."""
    left, width, size, grid = 0.0, 1.0, 0.0, torch.linspace(0, 1, 257, dtype=torch.float64)
    with torch.no_grad():
        for _ in range(4):
            values = function(left + width * grid).reshape(-1, grid.numel()).nan_to_num(0, 0, 0)
            size = size or 1e-2 * values.abs().max().item() + 1e-300
            bends = (values.diff(2).abs() / (values[:, 1:-1].abs() + size)).amax(0)
            left, width = left + width * grid[bends.argmax()].item(), width * grid[2].item()
    return bool(bends.max() > _JUMP)


def require_smooth(
    F: Callable[..., tuple[Tensor, Any]],
    eta: Callable[[Tensor], Tensor],
    visited: Sequence[tuple[float, Tensor]],
    last: float,
) -> None:
    """`F(t, y, z)` is the rule at a state y of the flow, which has `visited` some."""
    (_, first), (t, y) = visited[0], visited[-1]
    fields = torch.tensor([-1.1, -0.3, -0.02, 0.02, 0.3, 1.1], dtype=torch.float64)[:, None]
    with _Decisions() as in_rule:
        F(t, y, fields)
    with _Decisions() as in_schedule:
        eta(fields.abs()[:, 0].clamp(max=last))
    if _jumps(lambda s: F(t, y, 5 * torch.stack([-1e-12 - s**3, s**3 + 1e-12]))[0]):
        raise NoTheory(f"F jumps at a field other than u = 0. {_ADVICE}")
    if _jumps(lambda s: F(t, first[:, None] + s * (y - first)[:, None], fields)[0]):
        raise NoTheory(f"F jumps as J, θ or the memory changes. {_ADVICE}")
    if in_rule.seen and (
        _jumps(lambda s: F(t, y, (s - 0.501)[None])[0]) or _jumps(lambda s: F(last * s**3, y, fields)[0])
    ):
        raise NoTheory(f"F has a jump whose position may be a parameter. {_ADVICE}")
    if in_schedule.seen and _jumps(lambda s: eta(last * s**3)):
        raise NoTheory(f"The schedule has a jump whose position may be a parameter. {_ADVICE}")
    shift = torch.zeros((), dtype=torch.float64, requires_grad=True)
    mix = 1.5 ** torch.arange(12.0).double().view(2, 6, 1)  # uneven, so that no symmetry of F cancels

    def total(by: Any) -> Tensor:
        return (mix * F(t, y + by * torch.cat([y.new_ones(2), y[2:]]), fields)[0]).sum()

    here, expected = total(shift), (total(1e-6) - total(-1e-6)).item() / 2e-6
    found = torch.autograd.grad(here, shift, allow_unused=True)[0] if here.requires_grad else None
    if found is not None and not found.isfinite():
        raise NoTheory("F's gradient is not finite. Guard its roots, exponentials and divisions with clamp.")
    if not abs(float(found or 0) - expected) <= 1e-3 * (abs(expected) + abs(here.item())):
        raise NoTheory("autograd does not see how F depends on its inputs. Remove detach, no_grad and NumPy from it.")
