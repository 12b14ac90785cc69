"""Where the theory on data is known to be over 20% from the runs. The constants are from nine public sets."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from pblab._core.data import Data
from pblab._rule.setup import LearningSetup
from pblab._sources.data_matrix import data_of
from pblab.theory._common.examples import broadcast_inputs
from pblab.theory._data.rows import Maps, Rows
from pblab.theory._data.rows_flow import STEP, Stage, chances_of_error

_FEW_MISTAKES = 20  # among the training rows. Below this a normal law cannot stand for the rows that are left,
_WRONG_PER_INPUT = 0.25  # and below this the student fits them one by one
_FEW_NOISY_ROWS = 30  # fewer throw the student about
_GIVING_UP = 0.05  # a convex loss has 0. A bump around u = 0 has over 0.07, and the theory can be half the truth
_SWING = 0.02  # of E_t, up and down in turn, by which steps show that they are unstable
_MAGNIFYING = 2  # a step that undoes twice a field leaves it as large as it was, as AdaTron's does at η = 2
_DEPTHS = (1, 2, 1000)  # of wrong fields, in widths, between which F's slope is taken
_SHARE_OF_EPOCH = 0.2  # up to which a shuffle's steps scatter as those of rows drawn at random do
_OWED_TO_NOISE = 0.15  # the share of E_t that may come from the scatter which a shuffle lacks
# A remedy's memory settles in so many examples: one of the input alone, and one of the step, which needs these over σ²
# besides, because it magnifies the error of its running mean.
_SETTLING_INPUT = 50
_SETTLING_STEP = 100
_SETTLING_PER_BIAS = 8


class Failing(NamedTuple):
    stage: int  # the first that is not to be trusted
    reason: str


def settling_examples(data: Data, maps: Maps | None) -> float:
    """Before these the runs' remedy is not yet the settled one."""
    if maps is None:
        return 0.0
    _, step_map = maps
    if torch.allclose(step_map, torch.eye(data.N, dtype=step_map.dtype)):
        return _SETTLING_INPUT
    return _SETTLING_STEP + _SETTLING_PER_BIAS / max(1 - data.bias**2, 1e-12)


def first_failing(setup: LearningSetup, rows: Rows, stages: list[Stage], settling: float) -> Failing | None:
    tests = _tests(setup, rows, stages, settling)
    found = [Failing(int(fails.argmax()), reason) for fails, reason in tests if fails.any()]
    return min(found, key=lambda failing: failing.stage, default=None)


def _tests(
    setup: LearningSetup, rows: Rows, stages: list[Stage], settling: float
) -> Iterator[tuple[NDArray[np.bool_], str]]:
    data = data_of(setup.source)
    seen = np.array([stage.seen for stage in stages])
    errors = np.array([stage.E_t.item() for stage in stages])
    noisy_rows, giving_up, forgetting = np.array([stage.strain for stage in stages]).T
    if data.order == "given":
        yield seen >= 0, "it averages over the rows' order, and these runs all have the given one. Use shuffled"
    if data.order == "shuffled":
        sums_steps = (seen > _SHARE_OF_EPOCH * data.labels.size) & (forgetting * data.labels.size < 1)
        yield (
            np.array(
                [sums and _owes_much_to_noise(rows, stage) for sums, stage in zip(sums_steps, stages, strict=True)]
            ),
            "this rule sums its steps over a whole epoch, so a shuffle scatters less than the rows drawn at random "
            "that the theory takes. Use the order random",
        )
    yield (
        (_overshoots(setup, rows, stages) > _MAGNIFYING) & (seen > 0),
        "a step overshoots, and makes a gross mistake's field larger than it was, so the runs diverge. Lower eta",
    )
    fewest = max(_FEW_MISTAKES, _WRONG_PER_INPUT * data.N)
    yield (
        errors * len(rows) < fewest,
        f"under {fewest:.0f} of the {len(rows):,} training rows are wrong, too few for a normal law. More rows help",
    )
    yield (
        (noisy_rows < _FEW_NOISY_ROWS) & (seen >= settling),
        "a few rows carry most of the steps' noise, as where inputs have heavy tails and F has no bound",
    )
    yield (
        2 * np.cumsum(giving_up > _GIVING_UP) > np.arange(len(stages)),
        "F pulls less on worse mistakes, so runs may end far apart",
    )
    yield (
        _begins_to_swing(errors) & (seen * STEP >= 2),  # single examples do swing
        "its steps swing, and do not resolve the rule or η. Lower eta",
    )


def _overshoots(setup: LearningSetup, rows: Rows, stages: list[Stage]) -> NDArray[np.float64]:
    """The share of a wrong field that a step on its row undoes, if that holds however wrong the field is."""
    length = rows.lengths.mean().item() / setup.N
    T = torch.tensor([1.0, -1.0], dtype=torch.float64)[:, None]
    found = []
    for stage in stages:
        state = stage.state(setup.N)
        depths = (state.J or 1.0) * length**0.5 * torch.tensor(_DEPTHS, dtype=torch.float64)
        F = setup.rule(broadcast_inputs(setup.rule, state, -depths * T, T))
        found.append((F.diff() / depths.diff()).min().item())
    etas = setup.eta.at(np.array([max(stage.seen - 1, 0) for stage in stages]) / setup.N)
    with np.errstate(invalid="ignore"):  # η = 0, and an F that overflows
        return np.asarray(etas * length * np.array(found))


def _owes_much_to_noise(rows: Rows, stage: Stage) -> bool:
    student = stage.student
    from_start = rows.squares.times(student.start**2 * rows.basis.first_variances)
    without_noise = chances_of_error(rows.signed.times(student.mean), from_start, rows.labels).mean()
    return bool(abs(without_noise - stage.E_t) > _OWED_TO_NOISE * stage.E_t)


def _begins_to_swing(errors: NDArray[np.float64]) -> NDArray[np.bool_]:
    changes = np.diff(errors, append=[np.nan] * 3)
    signs = np.sign(changes) * (np.abs(changes) > _SWING * np.append(errors[1:], [np.nan] * 3))
    turns = signs[:-1] * signs[1:] < 0
    return np.asarray(turns[:-1] & turns[1:])
