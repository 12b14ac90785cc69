"""Following the flow through time, in replicas that show how far it can be trusted.

The members of the ensemble come first. The same again follow with other groups, teachers, examples and errors of the
steps. Last comes a pair that lies on either side of the first member, as far apart as the runs' noise has driven them.
"""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from pblab._compiler.program import entries_of
from pblab._core.host import raise_if_stopped
from pblab._rule.setup import LearningSetup
from pblab._rule.validated import ValidatedRule
from pblab.theory._common.fast_S import FAST_S
from pblab.theory._common.no_theory import NoTheory
from pblab.theory._common.scope import FLOW
from pblab.theory._common.slow_memory import require_slow_on_probes
from pblab.theory._flow.averages import Code
from pblab.theory._flow.ensemble import Member, members_of, structure_of
from pblab.theory._flow.equations import Equations
from pblab.theory._flow.nodes import is_smooth
from pblab.theory._flow.remedies import Maps, settled, without_remedy
from pblab.theory._flow.stepper import rosenbrock_step
from pblab.theory._flow.timing import stops_of
from pblab.theory._settling.settled_remedy import can_settle

_TOLERANCE = 1e-3  # of a step's error in the fields' law, relative to what the teachers leave open of it
_PAIRS_TOLERANCE = 0.02  # of that in the pair's difference
_LONGEST_STEP = 0.5  # of t, so that the curve can be interpolated
_MOST_GROWTH = 4.0
_MOST_STEPS = 2000
_MOST_NUMBERS = 1200  # of a state. Each step solves with a matrix of that size
_LARGEST_J = 1e60
_SMOOTH_NUDGE = 1e-5
_ROUGH_NUDGE = 0.03  # so that many points cross a jump
_GIVEN_DISTANCE = 1e-3  # of the pair at a given start, as a share of that at a drawn one
_LEAST_ACROSS = 1e-5  # of a field's deviation, below which a step's error is measured against that


class Point(NamedTuple):
    """`t_of_code` is the time at which the user's code is taken: at a jump, that on the side of the step."""

    t: float
    t_of_code: float
    y: Tensor
    moments: Tensor
    results: Tensor


@dataclasses.dataclass(frozen=True)
class Ensemble:
    """`setup` has the rule that is left once its remedies have settled."""

    setup: LearningSetup
    members: list[Member]
    maps: Maps
    refinement: int

    @classmethod
    def of(cls, setup: LearningSetup, variant: int, refinement: int, last: float) -> "Ensemble":
        has_remedy = can_settle(setup.rule)
        unwrapped = dataclasses.replace(setup, rule=setup.rule.holding({})) if has_remedy else setup
        if FLOW.lacks(needs := unwrapped.spec().needs()):
            raise NoTheory(FLOW.objection(needs))
        members = members_of(setup, variant, refinement)
        maps = without_remedy(members[0])
        if has_remedy:
            if setup.K > 1:
                raise NoTheory("it takes a remedy for one unit only")
            # Random teachers all have the same inputs.
            rule, maps = settled(setup.rule, members[0], cluster_shares(setup), setup.N)
            setup = dataclasses.replace(setup, rule=rule)
        if not variant:
            require_slow_on_probes(setup, last)
        return cls(setup, members, maps, refinement)

    @property
    def is_stiff(self) -> bool:
        """Whether a long centre makes S fast."""
        return bool((self.members[0].centres ** 2).sum(1).max() > FAST_S)


def cluster_shares(setup: LearningSetup) -> np.ndarray:
    shares = structure_of(setup).shares
    return np.ones(1) if shares is None else shares / shares.sum()


def frozen_code(setup: LearningSetup) -> Code:
    return Code(setup.rule, lambda t: torch.from_numpy(setup.eta.at(np.array([t])))[0])


class Flow:
    """Without the `other` variant it has the members alone.

    Attributes:
        weights: Of the replicas, with a row for either variant.
        modes: The inputs' effective rank.
    """

    def __init__(self, own: Ensemble, other: Ensemble | None, code: Code) -> None:
        ensembles = [own, other] if other else [own]
        self.has_pair = other is not None
        pair = 2 * self.has_pair
        members = [member for each in ensembles for member in each.members] + own.members[:1] * pair
        maps = [each.maps for each in ensembles for _ in each.members] + [own.maps] * pair
        variants = [variant for variant, each in enumerate(ensembles) for _ in each.members]
        weights = [each.weight for each in members[: len(variants)]]
        self.weights = np.pad(np.eye(len(ensembles))[:, variants] * weights, ((0, 0), (0, pair)))
        # Whose Jacobian each replica takes. Only a stiff one needs its own.
        self._leaders = list(range(len(variants))) if own.is_stiff and len(own.members) > 1 else [0] * len(variants)
        self._leaders += [0] * pair
        variants += [0] * pair
        self._tolerance = _TOLERANCE / 4**own.refinement
        # A step's error is about this share of its rougher solution's. The other variant is moved by it.
        self._own_error = self._tolerance ** (1 / 3) * torch.tensor(variants)[:, None]
        self.setup = own.setup
        self.modes = own.setup.N * own.members[0].share_of_modes
        self.equations = Equations(own.setup, code, members, maps, variants, cluster_shares(own.setup), own.refinement)
        size = self.equations.state.size
        if size > _MOST_NUMBERS:
            raise NoTheory(
                f"its units, clusters and modes take {size:,} numbers, and it follows up to {_MOST_NUMBERS:,}"
            )

    @property
    def work(self) -> int:
        """The values of δ in one slope."""
        equations = self.equations
        return equations.centres.shape[:2].numel() * equations.K * equations.averages.quadrature.count

    def points(self, last: float, earliest: float, further: ArrayLike = ()) -> Iterator[Point]:
        """Each step's end, and both sides of a jump. From the `earliest` time on they can be interpolated.

        Steps also end at the `further` times.
        """
        stops = stops_of(self.setup, last)
        half_example = 0.5 / self.setup.N
        h = min(half_example, last)
        point = self._point(0.0, 0.0, self._first_state())
        yield point
        attempts = 0
        for stop in np.union1d(stops.times, further).tolist():
            latest = stop - half_example if stop in stops.jumps else stop
            while point.t < stop:
                first, jacobian, in_time = self._linearised(point, latest if stops.is_timed else point.t)
                is_parting = self._is_parting(point.y, first)
                while True:
                    raise_if_stopped()
                    if (attempts := attempts + 1) > _MOST_STEPS or point.t + h == point.t:
                        raise NoTheory("its averages are too rough or change too fast for the solver")
                    length = min(h, max(_LONGEST_STEP * point.t, earliest - point.t, half_example))
                    length = (stop - point.t) / math.ceil((stop - point.t) / length)
                    y, rougher = rosenbrock_step(
                        functools.partial(self._slope, latest),
                        point.t,
                        point.y,
                        length,
                        first,
                        jacobian,
                        in_time,
                    )
                    error = self._error(y, rougher, is_parting)
                    h = length * min(max(0.85 * error ** (-1 / 3), 0.2), _MOST_GROWTH)
                    if error <= 1:
                        break
                y = y + self._own_error * (rougher - y)
                t = stop if length == stop - point.t else point.t + length
                point = self._point(t, min(t, latest), self._with_noise(point, y, length))
                yield point
            if latest < stop < last:
                point = self._point(stop, stop, point.y)
                yield point

    def _slope(self, latest: float, t: float, y: Tensor) -> Tensor:
        return self.equations.slope(min(t, latest), y)

    def _point(self, t: float, t_of_code: float, y: Tensor) -> Point:
        averages = self.equations.averages
        moments = self.equations.moments(y)
        if not averages.moments.unpack(moments)["J"].max() < _LARGEST_J or not moments.abs().max() < _LARGEST_J:
            raise NoTheory("the student diverges")
        results = averages(moments, t_of_code)
        if not results.isfinite().all():
            raise NoTheory("the rule's values are not finite there")
        return Point(t, t_of_code, y, moments, results)

    def _linearised(self, point: Point, latest: float) -> tuple[Tensor, Tensor, Tensor]:
        """The slope, its Jacobian and its derivative in t. The averages enter through their few moments."""
        equations = self.equations
        eta = equations.averages.code.eta(point.t_of_code)
        first = equations.slope_with(point.results, point.y, eta)
        in_time = torch.zeros_like(first)
        if (nudge := min(_SMOOTH_NUDGE * max(point.t, 1 / self.setup.N), latest - point.t)) > 0:
            in_time = (equations.slope(point.t + nudge, point.y) - first) / nudge
        response = self._response(point)[self._leaders]
        with torch.enable_grad():
            copies = point.y.detach().repeat(point.y.shape[1], 1, 1).requires_grad_()
            moved = equations.moments(copies) - point.moments.detach()
            results = point.results.detach() + torch.einsum("bcqn,dbcq->dbcn", response, moved)
            (rows,) = torch.autograd.grad(
                equations.slope_with(results, copies, eta.detach()).diagonal(0, 0, 2).sum(), copies
            )
        return first, rows.transpose(0, 1).nan_to_num(0, 0, 0), in_time

    @torch.no_grad()
    def _response(self, point: Point) -> Tensor:
        """Of the leading replicas' results to each moment, as [replicas, clusters, moments, results]."""
        averages = self.equations.rough_averages
        count = max(self._leaders) + 1
        moments = point.moments[:count]
        by_name = self._nudges(averages.moments.unpack(moments), self.setup.rule)
        nudges = averages.moments.pack(moments.shape[:-1], by_name)
        varied = nudges.flatten(0, 1).any(0).nonzero()[:, 0]
        steps = torch.eye(averages.moments.size)[varied, None, None] * nudges
        found = averages(torch.cat([moments[None], moments + steps]), point.t_of_code, moments)
        changes = found[1:] - found[0]
        response = changes.new_zeros(*moments.shape, changes.shape[-1])
        response[:, :, varied] = (changes / steps.sum(-1, keepdim=True)).permute(1, 2, 0, 3)
        return response

    def _nudges(self, moments: dict[str, Tensor], rule: ValidatedRule) -> dict[str, Tensor]:
        """0 for what the rule does not read."""
        programs = rule.programs.values()
        share = _SMOOTH_NUDGE if is_smooth(rule) else _ROUGH_NUDGE
        width = (_SMOOTH_NUDGE if self.equations.averages.quadrature.keeps_nodes else share) * _across(moments)

        def if_read(size: Tensor, *names: str) -> Tensor:
            return share * size * (not programs or any(each.reads(*names) for each in programs))

        return {
            "mean": width,
            "along": width[..., None],
            "across": width[..., None].expand_as(moments["across"]).tril(),
            "J": if_read(moments["J"], "J", *entries_of("J", rule.width)),
            "theta": if_read(moments["theta"], "theta", "omega"),
            "memory": share * (moments["memory"].abs() + (moments["memory"] == 0)),
        }

    @torch.no_grad()
    def _error(self, y: Tensor, rougher: Tensor, is_parting: bool) -> float:
        """Over its tolerance."""
        equations = self.equations
        unpack = equations.averages.moments.unpack
        both = unpack(equations.moments(torch.stack([y, rougher])))
        own = {name: values[0] for name, values in both.items()}
        width = _across(own)
        first_memory = equations.state.unpack(equations.first)["memory"][:, None].abs()
        relative = [
            both["mean"] / torch.maximum(width, own["mean"].abs()),
            both["along"] / width[..., None],
            both["across"] @ both["across"].mT / (2 * width[..., None] * width[..., None, :]),
            both["J"] / own["J"],
            both["memory"] / (own["memory"].abs() + torch.where(first_memory > 0, 1e-12 * first_memory, 1e-3)),
        ]
        scaled = torch.cat([each.flatten(3) for each in relative], -1).flatten(2)
        errors = scaled[0] - scaled[1]
        # Rare teachers may be less accurate.
        importance = torch.from_numpy(self.weights.max(0) / self.weights.max()).sqrt().clamp(min=0.1)
        error = (importance[:, None] * errors).abs().max().item() / self._tolerance
        if is_parting:  # or long steps would damp the very mode by which the runs leave a plateau
            apart = self._apart(torch.stack([y, y - rougher]), y)
            error = max(error, (apart[1] / apart[0]).item() / _PAIRS_TOLERANCE)
        return max(error, 1e-9) if math.isfinite(error) and errors.isfinite().all() else math.inf

    def _is_parting(self, y: Tensor, slope: Tensor) -> bool:
        if not self.has_pair:
            return False
        later, earlier = self._apart(torch.stack([y + slope / self.setup.N, y - slope / self.setup.N]), y)
        return bool(later > earlier)

    def _apart(self, y: Tensor, scale: Tensor) -> Tensor:
        """Half the distance of the pair, in its overlaps with the fixed vectors and in its rests' lengths.

        `scale` is a state near by.
        """
        state = self.equations.state
        difference = state.unpack(y[..., -2, :] - y[..., -1, :])
        overlaps = (difference["multiples"] @ self.equations.overlaps[0]).sum(-3)
        squares = state.unpack(scale[0])["rest"].sum(0).diagonal().abs()
        rests = (difference["rest"].sum(-3) / (2 * (squares[:, None] + squares)).sqrt()).nan_to_num(0, 0, 0)
        return torch.cat([overlaps, rests], -1).square().sum((-2, -1)).sqrt() / 2

    def _first_state(self) -> Tensor:
        """The pair differs along the teachers and the short centres, in no way that a symmetry could keep."""
        equations = self.equations
        y = equations.first.clone()
        if self.has_pair:
            is_short = torch.cat([torch.ones(equations.M), equations.centres[0].square().amax(0) < FAST_S])
            direction = (
                torch.from_numpy(np.random.default_rng(0).normal(size=(equations.K, is_short.numel()))) * is_short
            )
            rests = equations.state.unpack(y[0])["rest"].sum(0).diagonal()
            is_given = self.setup.student is not None and self.setup.source.given_teachers is not None
            distance = (rests[:, None].clamp(min=1e-16) / self.modes).sqrt() * (_GIVEN_DISTANCE if is_given else 1)
            multiples = equations.state.unpack(y)["multiples"]
            multiples[-2] += distance * direction
            multiples[-1] -= distance * direction
        return y

    def _with_noise(self, before: Point, y: Tensor, h: float) -> Tensor:
        """The pair moves apart as the examples' noise moves one overlap, along the mode that has lasted best."""
        if not self.has_pair:
            return y
        equations = self.equations
        H = equations.shares @ equations.averages.results.unpack(before.results[0])["H"].diagonal(0, 1, 2).mean(1)
        eta = equations.averages.code.eta(before.t_of_code)
        was, now = self._apart(before.y, before.y), self._apart(y, y)
        exponent = 2 * (now / was).log() + 1e-9
        ways = max(equations.K - 1, 1)  # in which the units can part
        added = ways * eta**2 * H * equations.noise_variance * h / self.modes * exponent.expm1() / exponent
        more = ((1 + added / now**2).sqrt() - 1).nan_to_num(0, 0, 0) * (y[-2] - y[-1]) / 2
        return torch.cat([y[:-2], (y[-2] + more)[None], (y[-1] - more)[None]])


def _across(moments: dict[str, Tensor]) -> Tensor:
    """The deviation of each unit's field, given the teachers'."""
    return torch.maximum(moments["across"].norm(dim=-1), _LEAST_ACROSS * moments["along"].norm(dim=-1))
