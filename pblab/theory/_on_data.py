"""The approximate learning curve on a data set's own rows, and where it is known to fail."""

from collections.abc import Iterator

import numpy as np
import torch

from pblab._core.bars import theory_bar
from pblab._core.curves import Curves, as_fields, quantities_on_data
from pblab._core.data import FEW_MISTAKES, Data
from pblab._core.outcome import REVISION, Validity
from pblab._core.validation import Floats
from pblab._rule.setup import LearningSetup
from pblab.theory._basis import Basis, Student
from pblab.theory._mistakes import mean_mistakes
from pblab.theory._no_theory import NoTheory
from pblab.theory._request import Request
from pblab.theory._rows import Rows, blocks_of, rows_of, settled_on_rows
from pblab.theory._rows_flow import STEP, RowsFlow, Stage, chances_of_error, step_ends, times_of_eta
from pblab.theory._scope import ON_DATA, require_theory
from pblab.theory._slow_memory import first_missed_change

_FEW_NOISY_ROWS = 30  # fewer throw the student about. On nine public sets each gap over 15% at t = 30 had fewer
_GIVING_UP = 0.05  # a convex loss has 0. A bump around u = 0 has over 0.07, and the theory can be half the truth
_SETTLING = 100  # examples. A running variance is then good to about 15%
_SWING = 0.02  # of E_t, up and down in turn, by which steps show that they are unstable


def theory_on_data(request: Request) -> Curves:
    setup = request.setup
    data = setup.source.data
    stages: list[Stage] = []
    no_theory = None
    try:
        setup, maps = settled_on_rows(setup)
        require_theory(ON_DATA, setup, request.t[-1])
        rows = rows_of(data, maps)
        _solve(request._replace(setup=setup), rows, stages)
    except NoTheory as reason:
        after = f" after t = {stages[-1].seen / data.N:.4g}" if stages else ""
        no_theory = f"There is no theory for {setup.rule.name}{after}: {reason}."
    if not stages:
        return _curves(request, setup, {}, Validity(no_theory=no_theory, revision=REVISION))
    records = _records(setup, rows.basis, stages)
    cautions = list(_cautions(data, rows, stages))
    rough = [0.0, _SETTLING / data.N if maps else 0.0]
    validity = Validity(rough=[rough], no_theory=no_theory, cautions=cautions, revision=REVISION)
    return _curves(request, setup, records, validity)


def _solve(request: Request, rows: Rows, stages: list[Stage]) -> None:
    """Appends the stages, as far as there is a theory."""
    setup = request.setup
    ends = step_ends(round(request.t[-1] * setup.N), STEP)
    times = times_of_eta(ends, setup.N)
    etas = torch.from_numpy(setup.eta.at(times.ravel()).reshape(times.shape))
    with theory_bar(request.progress, total=ends.size, unit=" steps") as bar:
        for stage in RowsFlow(setup, rows, setup.rule).stages(ends, etas):
            stages.append(stage)
            bar.update()
    if missed := first_missed_change(setup, [stage.state(setup.N) for stage in stages], request.t[-1]):
        stages[:] = [stage for stage in stages if stage.seen <= missed.t * setup.N]
        raise NoTheory(missed.reason)


def _records(setup: LearningSetup, basis: Basis, stages: list[Stage]) -> dict[str, Floats]:
    """At each stage."""
    data = setup.source.data
    path = Student(*(torch.stack(values) for values in zip(*(stage.student for stage in stages), strict=True)))
    mean_input = torch.from_numpy(data.mean) @ basis.to_measured
    E_t = torch.stack([stage.E_t for stage in stages])
    records = {
        "seen": torch.tensor([stage.seen for stage in stages]),
        "Q": basis.measured_square(path),
        "S": path.mean @ mean_input,
        "S_spread": basis.variance_of_field(path, mean_input).sqrt(),
        "E_t": E_t,
        "E_g": _test_errors(data, basis, path) if data.test_labels.size else E_t,
        **{entry.record: values for entry, values in zip(setup.rule.numbers, path.memory.T, strict=True)},
    }
    return {name: values.numpy(force=True) for name, values in records.items()}


def _test_errors(data: Data, basis: Basis, path: Student) -> torch.Tensor:
    total = torch.zeros_like(path.mean[:, 0])
    for place, block in blocks_of(data.test_inputs, np.arange(data.test_labels.size)):
        labels = torch.tensor(data.test_labels[place])
        for rows, signs in zip((block @ basis.to_measured).split(4096), labels.split(4096), strict=True):
            total += chances_of_error(path.mean @ rows.T * signs, path.variance @ rows.T**2, signs).sum(1)
    return total / data.test_labels.size


def _curves(request: Request, settled: LearningSetup, records: dict[str, Floats], validity: Validity) -> Curves:
    counts = np.rint(request.t * settled.N)

    def after_examples(name: str, seen: Floats) -> Floats:
        if not records:
            return np.full(seen.size, np.nan)
        return np.interp(seen, records["seen"], records[name], right=np.nan)

    def at_times(name: str) -> Floats:
        return after_examples(name, counts)[None]

    Q = at_times("Q")
    named = quantities_on_data(Q, at_times("S"), at_times("E_g"))
    named |= {name: at_times(name) for name in ("E_t", *(memory.record for memory in settled.rule.numbers))}
    mistakes = mean_mistakes(lambda seen: after_examples("E_t", seen), counts)
    named["mistakes"] = np.where(np.isnan(Q), np.nan, mistakes)
    spread = dict.fromkeys(named, np.full(Q.shape, np.nan))
    spread["S"] = at_times("S_spread")
    spread["lambda1"] = spread["S"] / np.where(Q > 0, named["J"], np.inf)
    meta = request.setup.spec().but(method="approximate").to_meta() | validity.to_meta()
    return Curves(t=request.t, lambda2=np.array([np.nan]), meta=meta, _spread=spread, **as_fields(named))


def _cautions(data: Data, rows: Rows, stages: list[Stage]) -> Iterator[str]:
    if data.order != "random":
        yield f"The theory assumes the order random, not {data.order}: it may be far off once examples come again."
    if len(rows) < data.labels.size:
        yield f"The theory is for a sample of {len(rows):,} of the {data.labels.size:,} rows, which is easier to fit."
    if np.median([stage.strain.giving_up for stage in stages]) > _GIVING_UP:
        yield "F pulls less on worse mistakes, so runs may end far apart, and then the theory is too low."
    if swinging := _first_swinging(stages):
        yield f"From t = {swinging.seen / data.N:.3g} the theory's steps swing, and do not resolve the rule or η."
    nearly_right = [stage.seen for stage in stages if stage.E_t * len(rows) < FEW_MISTAKES]
    few_rows = [stage.seen for stage in stages if stage.strain.noisy_rows < _FEW_NOISY_ROWS]
    if nearly_right:
        t = nearly_right[0] / data.N
        yield (
            f"By t = {t:.3g} the theory has under {FEW_MISTAKES} of {len(rows):,} training rows wrong. "
            "It is known to fail with so few, as on a small set or when the error nears 0."
        )
    elif data.labels.size < 2 * data.N:
        yield "With under two examples for each input a line fits almost any labels, and the theory is known to fail."
    if few_rows:
        t = few_rows[0] / data.N
        yield f"From t = {t:.3g} a few rows carry most of the steps' noise, and there the theory may fail."


def _first_swinging(stages: list[Stage]) -> Stage | None:
    errors = np.array([stage.E_t.item() for stage in stages])
    changes = np.diff(errors)
    signs = np.sign(changes) * (np.abs(changes) > _SWING * errors[1:])
    turns = signs[:-1] * signs[1:] < 0
    found = [stages[k] for k in np.flatnonzero(turns[:-1] & turns[1:])]
    return next((stage for stage in found if stage.seen * STEP >= 2), None)  # single examples do swing
