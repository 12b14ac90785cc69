"""Phase III in torch, on grids that are held fixed, so that E_g has a gradient."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pblab._compiler.calling import default_modes
from pblab._core.host import raise_if_stopped
from pblab._core.problem import Problem, Start, require_problem
from pblab._core.validation import not_negative, warn
from pblab._rule.loading import RuleLike, as_rule
from pblab._rule.rule import POSITIONAL_INPUTS, FunctionRule, Rule
from pblab._rule.schedule import EtaLike
from pblab._rule.setup import LearningSetup
from pblab._rule.stepping import CallableRule
from pblab.theory._chain import JITTER, jump_per_F
from pblab.theory._equations import flow_slopes, jump_shares
from pblab.theory._fields import Averages, panel_rule
from pblab.theory._law import fixed_teacher
from pblab.theory._model import Model
from pblab.theory._scope import NoTheory, example_of, require_theory
from pblab.theory._smoothness import require_smooth

_PANELS = 18  # on each side of u = 0
_NODES_PER_WIDTH, _LEAK = 3.5, 1e-4  # of the law of α
_TOLERANCE, _MOST_STEPS = 3e-4, 500  # of a step in ln J and ln tan(θ/2)
_PHASE_ONE = 0.01  # the share of Q that the start may have along A, since the flow leaves out how it is shed


@default_modes()
def error_at(
    rule: RuleLike, problem: Problem, t: float, *, eta: EtaLike = 1.0, start: Start = Start(), weight_decay: float = 0.0
) -> Tensor:
    """The theory's E_g at time t, as a tensor with a gradient for the rule's parameters and for η.

    It is phase III at infinite N. Where that does not hold, or the gradient would be wrong, it raises `NoTheory`:
    for a jump in F other than a fixed one at u = 0, a start in phase I, or an S that does not settle.

    Args:
        rule, problem, start, weight_decay: As in `simulate`. Under bias the problem needs a `lambda2`.
        t: The time.
        eta: A number, a tensor, or a function or module of t.
    """
    return DifferentiableTheory(as_rule(rule), problem, t, eta, start, weight_decay).error()


class DifferentiableTheory:
    """Calls the rule and η as they are at each call of `error`, not frozen copies.

    Attributes:
        visited: The times and states of the last solution.
    """

    def __init__(self, rule: Rule, problem: Problem, t: float, eta: EtaLike, start: Start, weight_decay: float) -> None:
        if getattr(weight_decay, "requires_grad", False) or getattr(t, "requires_grad", False):
            raise ValueError("There is no gradient for t or weight_decay. Give numbers, or use tune for the decay.")
        setup = LearningSetup.of(rule, require_problem(problem), eta, start, weight_decay=weight_decay)
        require_theory(setup)
        self.model = model = Model(setup, fixed_teacher(problem), not_negative("t", t))
        if not start.Q > start.R**2:
            raise NoTheory("The gradient needs a start with Q > R², so that the student has an angle to the teacher.")
        if model.bias and (start.S / model.bias_length) ** 2 > _PHASE_ONE * start.Q:
            raise NoTheory(f"The start's S is {start.S:g}, which is in phase I, and the gradient is for phase III.")
        if model.bias and (model.bias_length**2 < 20 or model.b**2 > _PHASE_ONE):
            warn(f"The gradient is for infinite N, but at a²N = {model.bias_length**2:.3g} S is not fast. Raise N.")
        self._rule = CallableRule(rule, torch.float64, POSITIONAL_INPUTS, setup.rule.inputs[3:])
        self._eta: Any = eta
        self.visited: list[tuple[float, Tensor]] = []
        if callable(eta):
            self._eta = CallableRule(eta if isinstance(eta, Rule) else FunctionRule(eta), torch.float64, ("t",), ())

    def error(self) -> Tensor:
        """By the classical Runge–Kutta method in ln(1 + t). The steps adapt, but have no gradient."""
        model, start = self.model, self.model.setup.start
        theta = math.atan2(math.sqrt(start.Q - start.R**2), start.R)
        y = torch.tensor([math.log(start.Q) / 2, math.log(math.tan(theta / 2)), *model.memory], dtype=torch.float64)
        self._guess = (model.beta, abs(model.bias) / model.sigma, 7.0)  # α's mean, its width over θ, and the reach
        x, end, size, visited = 0.0, math.log1p(model.last), 0.25, [(0.0, y.detach())]
        require_smooth(self.F, self.eta, visited * 2, model.last)
        k1, E_g = self._slope(x, y)
        for _ in range(_MOST_STEPS):
            if x >= end:
                require_smooth(self.F, self.eta, visited, model.last)
                self.visited = visited
                return E_g
            h = min(size, end - x)
            try:
                k2 = self._slope(x + h / 2, y + h / 2 * k1)[0]
                k3 = self._slope(x + h / 2, y + h / 2 * k2)[0]
                k4 = self._slope(x + h, y + h * k3)[0]
                new = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
                k5, error = self._slope(x + h, new)
            except NoTheory:  # perhaps only at a trial point
                if h < 1e-4:
                    raise
                size = h / 4
                continue
            unit = torch.cat([y.new_ones(2), y[2:].abs() + new[2:].abs() + 1e-300])
            misfit, turn, change = ((k / unit).norm().item() for k in (h / 6 * (k5 - k4), k3 - k2, k2 - k1))
            # Near the edge of stability the value would still be right, but not the gradient.
            factor = min(0.9 * (_TOLERANCE / (misfit + 1e-300)) ** 0.25, 0.6 * (change + 1e-9) / (turn + 1e-300), 2.5)
            if factor > 0.75:
                x, y, k1, E_g = end if h == end - x else x + h, new, k5, error
                visited.append((math.expm1(x), y.detach()))
            size = min(h * max(factor, 0.1), model.longest_step + 0.5, 0.7)
        raise NoTheory("The flow is too stiff for the gradient's solver. Choose an earlier t.")

    def eta(self, t: Tensor) -> Tensor:
        if isinstance(self._eta, CallableRule):
            return self._eta({"t": t})
        return torch.as_tensor(self._eta, dtype=torch.float64).reshape(()).expand_as(t)

    def F(self, t: Any, y: Tensor, z: Tensor, alpha: Any = None) -> tuple[Tensor, dict[str, Tensor]]:
        """F at u = σJz for T = ±1 along a new first axis, and the inputs. The rows of y broadcast with z."""
        model, theta = self.model, 2 * torch.atan(y[1].exp())
        given = {"J": y[0].exp(), "u": model.sigma * y[0].exp() * z, "T": z.new_tensor([1, -1]).view(2, 1, 1), "t": t}
        given |= {"omega": theta.cos(), "theta": theta, "lambda2": model.lambda2}
        given["lambda1"] = model.sigma * alpha if alpha is not None and model.reads_lambda1 else model.lambda2
        given |= {memory.symbol: value for memory, value in zip(self._rule.numbers, y[2:], strict=True)}
        tensors = torch.broadcast_tensors(*(torch.as_tensor(value, dtype=torch.float64) for value in given.values()))
        inputs = dict(zip(given, tensors, strict=True))
        return self._rule(inputs), inputs

    def _slope(self, x: float, y: Tensor) -> tuple[Tensor, Tensor]:
        """dy/dx and E_g, on a grid that is first moved to where the law of α is."""
        raise_if_stopped()
        if not y[:2].abs().max() < 300:
            raise NoTheory("Q or θ leaves the range of float64.")
        model, (mean, relative, reach), theta = self.model, self._guess, 2 * math.atan(y[1].exp().item())
        width = relative * math.sin(min(theta, 1))
        for _ in range(30):
            half = round(reach * _NODES_PER_WIDTH) if model.bias else 0
            alpha = mean + torch.arange(-half, half + 1, dtype=torch.float64) * (width / _NODES_PER_WIDTH)
            slope, E_g, weights = self._on_grid(min(math.expm1(x), model.last), y, alpha)
            found = (weights @ alpha).item()
            spread = math.sqrt(max((weights @ (alpha - found) ** 2).item(), 0))
            if not slope.isfinite().all() or reach > 30 or width > 1e3:
                break
            if model.bias and (abs(found - mean) > 0.6 * width or not 0.8 * width < spread < 1.25 * width):
                shift = min(max(found - mean, -reach * width), reach * width)
                mean, width = mean + shift, min(max(spread, width / 4, abs(shift) / 4), 4 * width)
            elif model.bias and weights[[0, 1, -2, -1]].abs().sum() > _LEAK:
                reach *= 1.4
            else:
                self._guess = (found, spread / math.sin(min(theta, 1)), reach)
                return math.exp(x) * slope, E_g
        raise NoTheory(f"At t = {math.expm1(x):.3g} S has no stationary law, or F is not finite. S may run away.")

    def _on_grid(self, t: float, y: Tensor, alpha: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        model, J, sine, omega = self.model, y[0].exp(), 1 / y[1].cosh(), -y[1].tanh()
        # Nodes crowd round u = 0 on the scale of sin θ, as the mistakes do.
        scale, far = sine.item() / 4, alpha.abs().max().item() + 7
        edges = scale * np.sinh(np.linspace(-1, 1, 2 * _PANELS + 1) * math.asinh(far / scale))
        z, panels = map(torch.from_numpy, panel_rule(edges))
        (F, inputs), eta = self.F(t, y, z, alpha[:, None]), self.eta(z.new_tensor([t]))[0]
        g = z - alpha[:, None]
        base, v = panels * _density(g), (model.beta + omega * g) / sine
        clean = torch.special.erfc(torch.stack([-v, v]) / math.sqrt(2)) / 2
        probability, TF = base * (model.noise + (1 - 2 * model.noise) * clean), inputs["T"] * F
        weighted = probability * TF
        eTF = (1 - 2 * model.noise) * (base * _density(v) * (TF[0] - TF[1])).sum(1)
        mean: Any = Averages(weighted.sum((0, 2)), (g * weighted).sum((0, 2)), eTF, (weighted * TF).sum((0, 2)), eTF)  # type: ignore[arg-type]
        weights = _law(probability, TF * jump_per_F(model, eta, J) / (alpha[1] - alpha[0])) if model.bias else alpha + 1
        slopes = list(flow_slopes(model, eta, J, sine, omega, alpha, weights, mean))
        if self._rule.numbers:
            new = self._rule.apply("update_memory", example_of(inputs, F, eta, model.memory_N))
            changes = (new[memory.symbol] - inputs[memory.symbol] for memory in self._rule.numbers)
            slopes += [model.memory_N * weights @ (probability * change).sum((0, 2)) for change in changes]
        return torch.stack(slopes), weights @ (base * torch.where(z < 0, clean[0], clean[1])).sum(1), weights


def _density(x: Tensor) -> Tensor:
    return torch.exp(x * x / -2) / math.sqrt(2 * math.pi)


def _law(probability: Tensor, jumps: Tensor) -> Tensor:
    """The stationary weights on an even grid, for jumps in units of its spacing."""
    size = probability.shape[1]
    jumps, rows = jumps.nan_to_num().clamp(-2 * size, 2 * size), torch.arange(size)[:, None]
    whole, rates = jumps.detach().floor(), probability.new_zeros(size * size)
    for offset, share in enumerate(jump_shares(jumps - whole, JITTER * jumps**2 / 2), -1):
        cells = (rows + whole.long() + offset).clamp(0, size - 1) * size + rows
        rates = rates.index_add(0, cells.flatten(), (probability * share).flatten())
    identity = torch.eye(size, dtype=torch.float64)
    moves = rates.view(size, size) * (1 - identity)
    # One equation is redundant; the weights' sum takes its place.
    balance = torch.where(rows == size // 2, 1, (moves - torch.diag(moves.sum(0))) / moves.sum().detach())
    weights: Tensor = torch.linalg.solve_ex(balance, identity[size // 2])[0]
    return weights
