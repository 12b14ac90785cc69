"""Whether the gradient's grids resolve the rule, and whether autograd sees all that moves it.

A steep part adds little to a quadrature's error once it lies in a narrow panel. But the gradient for its position is
its whole height, however narrow the panel. So here a misfit is not weighted by the panel's width, and one that no
splitting removes is a jump. The derivative for the parameters is tested too, since it may have detail of its own.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import special
from torch import Tensor

from pblab._core.validation import Floats
from pblab.theory._common.no_theory import NoTheory
from pblab.theory._common.panels import ORDER, SAMPLES, density, misfit_of, panel_rule
from pblab.theory._gradient.live_on_model import LiveOnModel
from pblab.theory._gradient.live_rule import UNSEEN
from pblab.theory._perceptron.alpha_grid import AlphaGrid

_PANELS = 18  # on each side of u = 0, before any is split
_FIELD_REACH = 7  # standard deviations
_PARTS = 4  # of a panel that is split
_MOST_SPLITS = 10  # what is steep within 1e-6 of a first panel counts as a jump
_MOST_PANELS = 600

# Shares of a response's mean size. The tests hold the gradient within 5% with these.
_VALUE_MISFIT = 2e-3
_DERIVATIVE_MISFIT = 5e-3
_KINKS = 0.02  # of its rise in a step. A kink that crosses a few fields costs so much, but is smooth in the mean
_IDLE = 1e-3  # a response that would change the state by less than this share while t doubles is negligible
_NUDGE = 1e-6  # for a derivative
_SHOVE = 1e-4  # for moving a jump, if it can move
_MOVED = 0.02  # the change of a response, over its size, by which a jump has moved
_UNSEEN_SHARE = 1e-3  # of a derivative, that autograd may lack
_BESIDE_ZERO = 1e-12

_OFFSET = 1e-3  # of a step, for the slopes at its ends and middle
_EVEN = 17  # samples of a step, so a pulse is seen if it lasts 4% of 1 + t
_STEP_SAMPLES = np.append(np.linspace(0, 1, _EVEN), [_OFFSET, 0.5 - _OFFSET, 0.5 + _OFFSET, 1 - _OFFSET])
_SIMPSON = np.array([1, *[4, 2] * (_EVEN // 2 - 1), 4, 1]) / (3 * (_EVEN - 1))
COMFORTABLE = 0.5  # a step's misfit that leaves room for a slightly different path

_ADVICE = "Its gradient would miss that. Smooth the jump, as with a sigmoid, or use tune, which needs no gradient."

Path = Callable[[Floats], tuple[Floats, Floats]]  # from shares of a step to t, and to a column y for each


class Point(NamedTuple):
    """A time and a state of the flow, without a gradient, and the grid of α there."""

    t: float
    y: Tensor
    grid: AlphaGrid
    alpha: Floats

    @property
    def sine(self) -> float:
        return 1 / math.cosh(self.y[1].item())

    @property
    def scale(self) -> float:
        """Of the fields round u = 0 among which the mistakes lie."""
        return self.sine / 4


def first_edges(point: Point) -> Floats:
    """Of the panels in z. They crowd round u = 0, as the mistakes do."""
    far = np.abs(point.alpha).max() + _FIELD_REACH
    return np.asarray(point.scale * np.sinh(np.linspace(-1, 1, 2 * _PANELS + 1) * math.asinh(far / point.scale)))


def resolved_edges(rule: LiveOnModel, point: Point) -> Floats:
    """The first edges, with more wherever a response or its derivative is no polynomial."""
    edges = first_edges(point)
    left = edges[:-1]
    width = np.diff(edges)
    allowed: tuple[Floats, Floats] | None = None
    for _ in range(_MOST_SPLITS + 1):
        z = left[:, None] + width[:, None] * SAMPLES
        alpha = torch.from_numpy(point.alpha[:, None])
        both = _with_derivative(rule, point.t, point.y, torch.from_numpy(z.ravel()), alpha)
        values, derivatives = (each.reshape(*each.shape[:-1], *z.shape) for each in both)
        chance = _chance(rule, point, z)[:, None]
        if allowed is None:
            weights = panel_rule(edges)[1].reshape(-1, ORDER) * chance[..., :ORDER] / values.shape[2]
            size, derivative_size = (
                (np.abs(x[..., :ORDER]) * weights).sum((1, 2, 3, 4)) for x in (values, derivatives)
            )
            allowed = _allowed(rule, point, size, derivative_size)
        most = chance.max(-1)
        length = np.hypot(point.scale, left + width / 2)  # by which a steep part there might move
        value_cost = (misfit_of(values) * most * length).max(2).sum(1)
        derivative_cost = (misfit_of(derivatives) * most * width).max(2).sum(1)
        unresolved = (value_cost > allowed[0][:, None]) | (derivative_cost > allowed[1][:, None])
        split = unresolved.any(0)
        if not split.any():
            return edges
        width = np.repeat(width[split] / _PARTS, _PARTS)
        left = np.repeat(left[split], _PARTS) + width * (np.arange(width.size) % _PARTS)
        edges = np.union1d(edges, left)
        name = rule.name_of(int(unresolved.any(1).argmax()))
        if edges.size > _MOST_PANELS:
            raise NoTheory(f"{name} has finer detail in u than the gradient resolves. Smooth it, or use tune.")
    if np.abs(left).max() < _SHOVE:  # it is at u = 0, and the nudge has moved it
        raise _moving_jump(name)
    raise NoTheory(f"{name} jumps at a field other than u = 0. {_ADVICE}")


def step_misfit(rule: LiveOnModel, point: Point, path: Path, length: float, steep_in_u: bool) -> float:
    """How far a step of Runge and Kutta, which is Simpson's rule, is from resolving the responses. At most 1 will do.

    It must integrate each of them, its derivative for the parameters, and its slope along the path. The last is the
    gradient for the time of a steep part.
    """
    z, weights = _fields(rule, point, dense=steep_in_u)
    t, y = (torch.from_numpy(each[..., None]) for each in path(_STEP_SAMPLES))

    def misfit_at(fields: Tensor) -> float:
        both = _with_derivative(rule, t, y, fields, point.grid.mean)
        values, derivatives = (each.swapaxes(2, 3) for each in both)  # [responses, labels, fields, samples]
        size, derivative_size = (total(np.abs(each).max(-1)) for each in (values, derivatives))
        allowed_value, allowed_derivative = _allowed(rule, point, size, derivative_size)
        rise = total(np.abs(values[..., _EVEN - 1] - values[..., 0]))
        rise[0] = 0  # the schedule is the same at all fields
        of_values = total(_simpsons_error(values)) / allowed_value
        of_slopes = total(_simpsons_error_for_slope(values)) / (allowed_value + _KINKS * rise)
        of_derivatives = total(_simpsons_error(derivatives)) * length / allowed_derivative
        return float(max((of_values + of_slopes).max(), of_derivatives.max()))

    def total(at_fields: Floats) -> Floats:
        return np.asarray((at_fields * weights).sum((1, 2)))

    # A steep part that only moves across the fields is smooth in the mean. Most stand still in z or in u.
    at_fixed_z = misfit_at(torch.from_numpy(z))
    if at_fixed_z <= COMFORTABLE:
        return at_fixed_z
    return min(at_fixed_z, misfit_at(torch.from_numpy(z) * (point.y[0] - y[0]).exp()))


def require_fixed_jump(rule: LiveOnModel, point: Point, path: Path) -> None:
    """For a tiny step with a jump in it. Neither the parameters nor the state may move that out of the step."""
    z, weights = _fields(rule, point, dense=True)
    t, y = (torch.from_numpy(each[..., None]) for each in path(np.array([0.0, 1.0])))

    def at_ends(state: Tensor) -> Floats:
        return rule.responses(t, state, torch.from_numpy(z), point.grid.mean).numpy(force=True)

    def jump(ends: Floats) -> Floats:
        return np.asarray((np.abs(ends[:, :, 1] - ends[:, :, 0]) * weights).sum((1, 2)))

    height = jump(at_ends(y))
    noticeable = height > _VALUE_MISFIT * (np.abs(at_ends(y)).max(2) * weights).sum((1, 2)) / 10
    if (gone := noticeable & (jump(at_ends(_shifted(y, _SHOVE))) < height / 2)).any():
        raise NoTheory(f"{rule.name_of(int(gone.argmax()))} jumps as J, θ or the memory changes. {_ADVICE}")
    with rule.nudged(_SHOVE):
        gone = noticeable & (jump(at_ends(y)) < height / 2)
    if gone.any():
        raise NoTheory(f"{rule.name_of(int(gone.argmax()))} has a jump whose time may be a parameter. {_ADVICE}")


def require_smooth_in_lambda1(rule: LiveOnModel, point: Point) -> None:
    """The grid of α is even, so it cannot be refined."""
    if not (rule.model.reads_lambda1 and rule.model.bias):
        return
    z, weights = _fields(rule, point, dense=False)
    standard = np.arange(-4, 4)[:, None] + SAMPLES  # each panel has a few nodes of that grid
    alpha = torch.from_numpy(point.grid.mean + point.grid.width * standard.reshape(-1, 1))
    values = rule.responses(point.t, point.y, torch.from_numpy(z), alpha).numpy(force=True)
    values = values.swapaxes(2, 3).reshape(len(values), 2, z.size, *standard.shape)
    size = (np.abs(values).mean((3, 4)) * weights).sum((1, 2))
    cost = ((misfit_of(values) * density(standard).max(1)).sum(-1) * weights).sum((1, 2))
    if (steep := cost > _allowed(rule, point, size, size)[0]).any():
        name = rule.name_of(int(steep.argmax()))
        raise NoTheory(f"{name} is steeper in lambda1 than the gradient resolves. Smooth it, or use tune.")


def require_visible(rule: LiveOnModel, visited: Sequence[tuple[Point, Floats]]) -> None:
    """That autograd gives the responses' change with the state and the parameters, at these points and edges."""
    points = [point for point, _ in visited]
    nodes = [panel_rule(edges) for _, edges in visited]
    counts = torch.tensor([z.size for z, _ in nodes])
    t = torch.tensor([point.t for point in points], dtype=torch.float64)
    y = torch.stack([point.y for point in points], 1)
    alpha = torch.tensor([point.grid.mean for point in points], dtype=torch.float64)
    _require_fixed_at_zero(rule, points, t, y, alpha)

    t, y, alpha = (each.repeat_interleave(counts, -1) for each in (t, y, alpha))
    z = torch.from_numpy(np.concatenate([z for z, _ in nodes]))
    chances = [_chance(rule, point, z) * widths for point, (z, widths) in zip(points, nodes, strict=True)]
    weights = torch.from_numpy(np.concatenate(chances, 1))[:, None]

    def responses(by: float | Tensor) -> Tensor:
        with rule.nudged(by):
            return weights * rule.responses(t, _shifted(y, by), z, alpha)

    shift = torch.zeros((), dtype=torch.float64, requires_grad=True)
    here = responses(shift)
    expected = (responses(_NUDGE) - responses(-_NUDGE)).detach() / (2 * _NUDGE)
    noise = _rounding(rule) / _NUDGE * len(points)
    for k, (values, change) in enumerate(zip(here, expected, strict=True)):
        # With these signs the change itself does not cancel, so the tolerance has a scale.
        (found,) = torch.autograd.grad((change.sign() * values).sum(), shift, retain_graph=True, materialize_grads=True)
        if not found.isfinite():
            raise NoTheory("The rule's gradient is not finite. Guard its roots, exponentials and divisions with clamp.")
        size = change.abs().sum()
        if not abs(found - size) <= _UNSEEN_SHARE * (size + _IDLE * values.abs().sum()) + noise[k]:
            raise NoTheory(f"{rule.name_of(k)} depends on something in a way that autograd does not see. {UNSEEN}")


def _require_fixed_at_zero(rule: LiveOnModel, points: list[Point], t: Tensor, y: Tensor, alpha: Tensor) -> None:
    """A jump at u = 0 lies on an edge, where it does no harm unless a parameter moves it."""
    z = torch.tensor([[-_BESIDE_ZERO], [_BESIDE_ZERO]], dtype=torch.float64)
    here = rule.responses(t, y, z, alpha).detach()
    size = here.abs().amax((1, 2), keepdim=True) + torch.tensor([_IDLE * point.sine for point in points])
    for by in (-_SHOVE, _SHOVE):
        with rule.nudged(by):
            moved = (rule.responses(t, y, z, alpha) - here).abs() > _MOVED * size
        # A smooth response changes far less with a far smaller nudge.
        with rule.nudged(by / 100):
            moved &= (rule.responses(t, y, z, alpha) - here).abs() > _MOVED * size
        if moved.any():
            raise _moving_jump(rule.name_of(int(moved.flatten(1).any(1).int().argmax())))


def _moving_jump(name: str) -> NoTheory:
    return NoTheory(f"{name} has a jump whose position may be a parameter. {_ADVICE}")


def _shifted(y: Tensor, by: float | Tensor) -> Tensor:
    """The memory moves in proportion to itself, as J and θ do."""
    return y + by * torch.cat([torch.ones_like(y[:1]), -0.7 * torch.ones_like(y[:1]), 1.3 * y[2:]])


@torch.no_grad()
def _with_derivative(
    rule: LiveOnModel, t: float | Tensor, y: Tensor, z: Tensor, alpha: float | Tensor
) -> tuple[Floats, Floats]:
    """The responses, and their derivative along one direction of the parameters."""
    values = rule.responses(t, y, z, alpha).numpy(force=True)
    if not np.isfinite(values).all():
        raise NoTheory("F, η or the memory's update is not finite for some fields.")
    if not rule.parameters:
        return values, np.zeros_like(values)
    with rule.nudged(_NUDGE):
        return values, (rule.responses(t, y, z, alpha).numpy(force=True) - values) / _NUDGE


def _chance(rule: LiveOnModel, point: Point, z: Floats) -> Floats:
    """The density of the field together with each label, along a new first axis. It takes α as normal."""
    model = rule.model
    mean, width = (point.grid.mean, point.grid.width) if model.bias else (0.0, 0.0)
    variance = 1 + width**2
    omega = -math.tanh(point.y[1].item())
    doubt = math.hypot(point.sine, omega * width / math.sqrt(variance))
    v = (model.beta + omega * (z - mean) / variance) / doubt
    labels = model.noise + (1 - 2 * model.noise) * special.ndtr([v, -v])
    return np.asarray(labels * density((z - mean) / math.sqrt(variance)) / math.sqrt(variance))


def _fields(rule: LiveOnModel, point: Point, dense: bool) -> tuple[Floats, Floats]:
    """The nodes of the first panels, or only their middles, and the weights for each label."""
    edges = first_edges(point)
    z, widths = panel_rule(edges) if dense else ((edges[1:] + edges[:-1]) / 2, np.diff(edges))
    return z, _chance(rule, point, z) * widths


def _rounding(rule: LiveOnModel) -> Floats:
    """Of each response. A memory's slope is N times a difference."""
    memories = np.full(rule.model.first_memory.size, rule.model.memory_N)
    return np.asarray(4 * np.finfo(float).eps * np.append([1, 1], memories))


def _allowed(rule: LiveOnModel, point: Point, size: Floats, derivative_size: Floats) -> tuple[Floats, Floats]:
    """The misfits of responses with these mean sizes, and of their derivatives."""
    idle = np.full(size.shape, _IDLE / (1 + point.t))
    idle[1] *= point.sine  # a step must be small beside the student's part across the teacher
    size = size + idle
    rounding = _rounding(rule)
    return (
        _VALUE_MISFIT * size + rounding / _OFFSET,
        _DERIVATIVE_MISFIT * (derivative_size + size / 10) + rounding / _NUDGE,
    )


def _simpsons_error(samples: Floats) -> Floats:
    first, middle, last = (samples[..., k] for k in (0, _EVEN // 2, _EVEN - 1))
    return np.asarray(np.abs((first + 4 * middle + last) / 6 - samples[..., :_EVEN] @ _SIMPSON))


def _simpsons_error_for_slope(samples: Floats) -> Floats:
    first, last = samples[..., 0], samples[..., _EVEN - 1]
    after_first, before_middle, after_middle, before_last = np.moveaxis(samples[..., _EVEN:], -1, 0)
    rise = ((after_first - first) + 2 * (after_middle - before_middle) + (last - before_last)) / (6 * _OFFSET)
    return np.asarray(np.abs(rise - (last - first)))
