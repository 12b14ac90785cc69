"""Where the flow is not to be trusted: before it is solved, and along the way."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from pblab._compiler.form import Form
from pblab._core.validation import Floats
from pblab._sources.teacher_model import problem_of
from pblab.theory._common.examples import State
from pblab.theory._common.no_theory import NoTheory
from pblab.theory._common.slow_memory import first_missed_change, require_slow_at
from pblab.theory._flow.ensemble import structure_of
from pblab.theory._flow.errors import errors_at
from pblab.theory._flow.flow import Ensemble, Flow, Point
from pblab.theory._flow.law_of_S import law_of_S

ACCURACY = 0.01  # of E_g and of J, by which the two variants may differ
_PARTED = 0.025  # by which the pair's mean E_g may differ from its middle's
_NOT_NORMAL = {"E_g": 0.03, "J": 0.06}  # the errors that the normal law of S may cause
_BATCH_STEP = 0.03  # the share of the student's error that one batch may remove
_FEWEST_MODES = 20
_LEAST_ERROR = 1e-11  # of the first. The overlaps' rounding is then near
_DIVERGED = 1e4  # times the first squared error, and that of the teacher and the noise
_FIRST_EXAMPLES = 30
_EARLY = 0.1
_BETWEEN_TESTS = 2.0  # a factor in t, for the law of S


@dataclasses.dataclass(frozen=True)
class Ending:
    t: float
    reason: str


class Inaccurate(Ending):
    """More examples in the averages may put it off."""


def require_in_scope(ensemble: Ensemble, is_asked_for: bool) -> list[str]:
    """Returns what is to be said of a curve that is given only on request."""
    setup = ensemble.setup
    member = ensemble.members[0]
    structure = structure_of(setup)
    if setup.source.drift and (
        structure.centres is not None or (structure.spectrum is not None and setup.source.given_teachers is not None)
    ):
        raise NoTheory("a drift moves the teacher among the clusters or the modes, which it does not follow")
    doubts = []
    if setup.K > 1 and ensemble.is_stiff:
        doubts.append("under a strong bias or far clusters, several units fall into different wells from run to run")
    if (modes := setup.N * member.share_of_modes) < _FEWEST_MODES:
        doubts.append(f"its inputs have the effective rank {modes:.3g}, and the theory needs {_FEWEST_MODES} modes")
    if doubts and not is_asked_for:
        way = (
            "Simulate" if structure.centres is not None or structure.spectrum is not None else "Use the engine reduced"
        )
        raise NoTheory(f"{doubts[0]}. {way}, or ask for the method flow to have a curve that may be far off")
    return [f"The flow may be far off, and gives no verdict: {doubt}." for doubt in doubts]


class Limits:
    """Watches a flow, and keeps what it has measured.

    Attributes:
        E_g: Of each replica, at each point that has passed.
        rough: The time up to which the curve is approximate.
        errors: The largest relative ones, from the two variants and from the law of S.
    """

    def __init__(self, flow: Flow, ensemble: Ensemble, cautions: list[str]) -> None:
        self._flow = flow
        self._members = len(ensemble.members)
        self._spreads: list[tuple[float, Floats]] = []
        self._first_J = 0.0
        self.cautions = cautions
        self.E_g: list[Floats] = []
        self.rough = ensemble.maps.settling / flow.setup.N
        self.errors = {"E_g": 0.0, "J": 0.0}

    def follow(self, coming: Iterator[Point], passed: list[Point]) -> Ending | None:
        try:
            for point in coming:
                E_g = errors_at(self._flow.equations, point.moments, point.t_of_code)
                if ending := self._test(point, E_g, passed[-1].t if passed else 0.0):
                    return self._earlier(ending, passed)
                passed.append(point)
                self.E_g.append(E_g)
        except NoTheory as reason:
            return self._earlier(Ending(passed[-1].t if passed else 0.0, str(reason)), passed)
        return self._earlier(None, passed)

    def spreads(self, t: Floats, replicas: int) -> Floats:
        """Of E_g through S, relative, as [replicas, times]."""
        found = np.zeros((replicas, t.size))
        if self._spreads:
            known, values = zip(*self._spreads, strict=True)
            found[: self._members] = [np.interp(t, (0, *known), (0, *each)) for each in np.nan_to_num(values).T]
        return found

    def _test(self, point: Point, E_g: Floats, before: float) -> Ending | None:
        flow = self._flow
        averages = flow.equations.averages
        moments = averages.moments.unpack(point.moments)
        if self.E_g and E_g[0] < _LEAST_ERROR * self.E_g[0][0] and flow.setup.source.regression:
            return Ending(before, "the error has fallen to the rounding of the overlaps")
        if self.E_g and E_g[0] > _DIVERGED * (self.E_g[0][0] + 1 + problem_of(flow.setup.source).noise ** 2):
            return Ending(before, "the student diverges")
        for name, values in (("E_g", E_g), ("J", moments["J"][:, 0].norm(dim=-1).numpy())):
            own, other = flow.weights @ values
            if (error := abs(other - own) / (own or 1)) > ACCURACY:
                return Inaccurate(before, f"the solver cannot hold {name} to {ACCURACY:.0%}")
            self.errors[name] = max(self.errors[name], float(error))
        if abs(E_g[-2:].mean() - E_g[0]) > _PARTED * (flow.weights[0] @ E_g):
            return Ending(
                before, "from there on the runs part ways, as when their noise takes them off a plateau. Simulate"
            )
        if self._is_in_far_tail(point, E_g):
            return Ending(before, "the mistakes lie so far in the fields' tail that a few runs make most of them")
        self._require_small_steps(point)
        return self._test_S(point, E_g)

    def _is_in_far_tail(self, point: Point, E_g: Floats) -> bool:
        """Whether the mean E_g feels by how much the fields' widths differ from run to run."""
        flow = self._flow
        equations = flow.equations
        if flow.setup.source.regression or not (flow.setup.target or flow.setup.source.clusters > 1):
            return False
        scatter = (2 / flow.modes) ** 0.5
        if structure_of(flow.setup).spectrum is None:  # then only the student's rest scatters
            rest = equations.state.unpack(point.y[0])["rest"].sum(0).trace()
            scatter *= (rest / equations.order_parameters(point.y)[0][0].trace()).nan_to_num().item()
        either = []
        for sign in (1, -1):
            moments = point.moments.clone()
            equations.averages.moments.unpack(moments)["across"].mul_((1 + sign * min(scatter, 0.5)) ** 0.5)
            either.append(errors_at(equations, moments, point.t_of_code))
        return bool(flow.weights[0] @ np.mean(either, 0) > (1 + _PARTED) * (flow.weights[0] @ E_g))

    def _require_small_steps(self, point: Point) -> None:
        equations = self._flow.equations
        setup = equations.setup
        averages = equations.averages
        found = averages.results.unpack(equations.shares @ point.results[0])
        memory = averages.moments.unpack(point.moments[0, 0])["memory"]
        owners = np.repeat(np.arange(len(averages.memory_sizes)), averages.memory_sizes).tolist()
        for k, *values in zip(owners, memory.tolist(), found["change"].tolist(), found["square"].tolist(), strict=True):
            require_slow_at(setup, point.t, k, *values)
        slope = found["G"][:, equations.M :].diagonal().abs().max()
        share = averages.code.eta(point.t_of_code) * slope * equations.field_variance * (setup.batch_size - 1) / setup.N
        # A student that starts very short is far from normal anyway, for a time that no figure shows.
        is_early = point.t < _EARLY and point.t * setup.N < max(_FIRST_EXAMPLES, 10 * setup.batch_size)
        if share > _BATCH_STEP and not is_early:
            raise NoTheory(f"a batch of {setup.batch_size:,} is no small step at N = {setup.N:,}")

    def _test_S(self, point: Point, E_g: Floats) -> Ending | None:
        flow = self._flow
        tested = self._spreads[-1][0] if self._spreads else 0.0
        if point.t < max(_BETWEEN_TESTS * tested, _FIRST_EXAMPLES / flow.setup.N):
            return None
        law = law_of_S(flow.equations, point, self._members)
        self._spreads.append((point.t, law.spread))
        J = flow.equations.averages.moments.unpack(point.moments[0, 0])["J"].norm().item()
        self._first_J = self._first_J or J
        if flow.setup.source.regression and flow.setup.rule.form_in("forward", "u") <= Form.AFFINE:
            return None  # two moments of S are then all that counts
        shares = (flow.weights[0] * E_g)[: self._members] / (flow.weights[0] @ E_g)
        found = {name: float(shares @ np.nan_to_num(each, nan=1)) for name, each in law.misfits.items()}
        found["J"] = found["heat"] * max(1, abs(math.log(J / self._first_J)) / 2)  # a wrong rate adds up
        if any(found[name] > most for name, most in _NOT_NORMAL.items()) and not self.cautions:
            return Ending(tested, "S is far from normal over runs, as when some get stuck or nearly diverge. Simulate")
        # A diffusion overrates the error of the pull, up to thirty times for large steps. So that ends no curve.
        found["J"] = max(found["J"], min(found["pull"], _NOT_NORMAL["E_g"]))
        self.errors = {name: max(error, found[name]) for name, error in self.errors.items()}
        return None

    def _earlier(self, ending: Ending | None, passed: list[Point]) -> Ending | None:
        """It also ends where the solver has stepped over a change of the memory. Later points are dropped."""
        flow = self._flow
        averages = flow.equations.averages
        firsts = np.cumsum([0, *averages.memory_sizes])[:-1]
        moments = [averages.moments.unpack(point.moments[0, 0]) for point in passed]
        path = [
            State(point.t, each["J"][0].item(), each["theta"].item(), each["memory"].numpy()[firsts])
            for point, each in zip(passed, moments, strict=True)
        ]
        missed = first_missed_change(flow.setup, path, passed[-1].t) if passed else None
        if missed and (not ending or missed.t < ending.t):
            ending = Ending(*missed)
        while ending and passed and passed[-1].t > ending.t:
            passed.pop()
            self.E_g.pop()
        return ending and dataclasses.replace(ending, t=passed[-1].t if passed else 0.0)
