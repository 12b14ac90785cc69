"""Whole learning curves from the flow, ended where they cannot be trusted."""

import contextlib
import math
from typing import NamedTuple

import numpy as np
import torch
from scipy import interpolate

from pblab._core.outcome import REVISION, Validity
from pblab._core.record import quantities_with
from pblab._core.validation import Arrays, Floats
from pblab._results.curves import Curves
from pblab._rule.setup import LearningSetup
from pblab.theory._common.no_theory import NoTheory
from pblab.theory._common.request import Request
from pblab.theory._flow.errors import by_memory
from pblab.theory._flow.flow import Ensemble, Flow, Point, frozen_code
from pblab.theory._flow.limits import Ending, Inaccurate, Limits, require_in_scope

METHOD = "flow"
_REFINEMENTS = 3  # that are tried, each with four times the examples
_MOST_WORK = 250_000  # of a flow that is refined. The next takes up to half a minute


class Path(NamedTuple):
    """The flow up to where it ends. A time stands twice at a jump."""

    flow: Flow
    limits: Limits
    points: list[Point]
    ending: Ending | None


@torch.no_grad()
def theory_of_flow(request: Request) -> Curves:
    setup = request.setup
    t = request.t
    try:
        with np.errstate(all="ignore"):
            path = trusted_path(setup, t, is_asked_for=request.method == METHOD)
            means, spreads = _on_times(path, t)
    except NoTheory as reason:
        return request.declined(METHOD, str(reason))
    end = path.ending
    no_theory = f"There is no theory for {setup.rule.name} after t = {end.t:.4g}: {end.reason}." if end else None
    limits = path.limits
    validity = Validity(
        rough=[[0.0, limits.rough]],
        no_theory=no_theory,
        cautions=limits.cautions,
        revision=REVISION,
        errors=limits.errors,
        modes=path.flow.modes,
    )
    return request.answer(METHOD, _lambda2(path.flow), means, spreads, validity)


def trusted_path(setup: LearningSetup, t: Floats, is_asked_for: bool) -> Path:
    """It is refined while the error of its averages is what ends it."""
    last = float(t[-1])
    earliest = float(t[t > 0].min(initial=last))
    paths = [_path(setup, 0, last, earliest, is_asked_for)]
    with contextlib.suppress(NoTheory):  # a finer one may be too large
        while (
            isinstance(paths[-1].ending, Inaccurate) and len(paths) < _REFINEMENTS and paths[-1].flow.work < _MOST_WORK
        ):
            paths.append(_path(setup, len(paths), last, earliest, is_asked_for))
    path = max(paths, key=lambda path: path.ending.t if path.ending else math.inf)
    if not path.points:
        assert path.ending
        raise NoTheory(path.ending.reason)
    return path


def _path(setup: LearningSetup, refinement: int, last: float, earliest: float, is_asked_for: bool) -> Path:
    own, other = (Ensemble.of(setup, variant, refinement, last) for variant in (0, 1))
    cautions = require_in_scope(own, is_asked_for)
    flow = Flow(own, other, frozen_code(own.setup))
    limits = Limits(flow, own, cautions)
    points: list[Point] = []
    ending = limits.follow(flow.points(last, earliest), points)
    return Path(flow, limits, points, ending)


def _lambda2(flow: Flow) -> Floats:
    """NaN for teachers that differ from run to run."""
    each = flow.equations.lambda2.numpy()[flow.weights[0] > 0]
    known = np.where(np.ptp(each, axis=0) < 1e-9, each[0], np.nan)[None]
    return known if flow.setup.source.teachers else known[:, 0]


def _on_times(path: Path, t: Floats) -> tuple[Arrays, Arrays]:
    """The ensemble's mean and spread, as one row."""
    flow, points = path.flow, path.points
    setup, equations = flow.setup, flow.equations
    y = torch.stack([point.y for point in points], 1)
    units = (setup.K,) if setup.rule.units else ()
    teachers = (setup.M,) if setup.source.teachers else ()
    orders = zip(equations.order_parameters(y.transpose(0, 1)), (units * 2, units + teachers, units), strict=True)
    Q, R, S = (values.transpose(0, 1).reshape(*y.shape[:2], *shape).numpy() for values, shape in orders)
    state = equations.state.unpack(y)
    known = np.array([point.t for point in points])
    found = quantities_with(np.transpose(path.limits.E_g), Q, S, R)
    found |= {memory.record: values for memory, values in by_memory(equations, state["memory"].numpy())}
    first_loss = (equations.averages.results.unpack(points[0].results)["loss"] @ equations.shares).numpy()
    found["E_online"] = np.where(known > 0, state["losses"].numpy() / known, first_loss[:, None])

    along_bias = state["V"][..., : setup.K, : setup.K].diagonal(0, 2, 3).abs().sqrt().numpy()
    of_S = along_bias.reshape(S.shape) if equations.bias.any() else np.zeros(S.shape)
    within = {"S": float(equations.bias.norm()) * of_S, "E_g": found["E_g"] * path.limits.spreads(known, len(y))}
    within["lambda1"] = within["S"] / np.where(found["J"] > 0, found["J"], np.inf)
    means, spreads = {}, {}
    for name, values in found.items():
        mean = np.tensordot(flow.weights[0], values, 1)
        variance = np.tensordot(flow.weights[0], (values - mean) ** 2 + within.get(name, 0) ** 2, 1)
        is_positive = name in ("E_g", "E_online") and (mean > 0).all()
        means[name] = (np.exp(_between(known, np.log(mean), t)) if is_positive else _between(known, mean, t))[None]
        spreads[name] = np.abs(_between(known, np.sqrt(variance), t))[None]
    means["mistakes"] = means["E_online"] * np.rint(t * setup.N)
    return means, spreads


def _between(known: Floats, values: Floats, t: Floats) -> Floats:
    """By splines that do not cross a jump, whose own time belongs to what came before. NaN after the last."""
    found = np.full((t.size, *values.shape[1:]), np.nan)
    found[t == 0] = values[0]
    for part in np.split(np.arange(known.size), np.flatnonzero(np.diff(known) == 0) + 1):
        inside = (t > known[part[0]]) & (t <= known[part[-1]])
        if inside.any():
            found[inside] = interpolate.CubicSpline(known[part], values[part])(t[inside])
    return found
