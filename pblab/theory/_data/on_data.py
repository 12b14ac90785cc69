"""The approximate learning curve on a data set's own rows."""

from collections.abc import Iterator

import numpy as np
import torch

from pblab._core.bars import theory_bar
from pblab._core.data import Data
from pblab._core.outcome import REVISION, Validity
from pblab._core.record import quantities_with
from pblab._core.validation import Floats
from pblab._results.curves import Curves
from pblab._rule.setup import LearningSetup
from pblab._sources.data_matrix import data_of
from pblab.theory._common.mistakes import mean_mistakes
from pblab.theory._common.no_theory import NoTheory
from pblab.theory._common.request import Request
from pblab.theory._common.scope import ON_DATA, require_theory
from pblab.theory._common.slow_memory import first_missed_change
from pblab.theory._data.basis import Basis, Student
from pblab.theory._data.limits_on_data import first_failing, settling_examples
from pblab.theory._data.rows import Rows, blocks_of, rows_of, settled_on_rows
from pblab.theory._data.rows_flow import STEP, RowsFlow, Stage, chances_of_error, step_ends, times_of_eta

_COUNTING_SPANS = 5  # of a remedy's settling, after which its first mistakes are a small part of the count


def theory_on_data(request: Request) -> Curves:
    setup = request.setup
    data = data_of(setup.source)
    stages: list[Stage] = []
    reason = None
    try:
        setup, maps = settled_on_rows(setup)
        require_theory(ON_DATA, setup, request.t[-1])
        rows = rows_of(data, maps)
        _solve(request._replace(setup=setup), rows, stages)
    except NoTheory as error:
        reason = str(error)
    settling = settling_examples(data, maps) if stages and not request.as_guide else 0.0
    if stages and not request.as_guide and (failing := first_failing(setup, rows, stages, settling)):
        reason = failing.reason
        del stages[failing.stage :]
    after = f" after t = {stages[-1].seen / data.N:.4g}" if stages else ""
    no_theory = reason and f"There is no theory for {setup.rule.name}{after}: {reason}."
    if not stages:
        return _curves(request, setup, {}, Validity(no_theory=no_theory, revision=REVISION))

    records = _records(setup, rows.basis, stages)
    if maps is None:
        records |= _lengths(data, rows.basis, stages)
    settled = settling / data.N
    cautions = list(_cautions(request, len(rows), settled))
    validity = Validity(rough=[[0.0, settled]], no_theory=no_theory, cautions=cautions, revision=REVISION)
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


def _path(stages: list[Stage]) -> Student:
    return Student(*(torch.stack(values) for values in zip(*(stage.student for stage in stages), strict=True)))


def _records(setup: LearningSetup, basis: Basis, stages: list[Stage]) -> dict[str, Floats]:
    """At each stage."""
    data = data_of(setup.source)
    path = _path(stages)
    records = {
        "seen": torch.tensor([stage.seen for stage in stages]),
        "E_t": torch.stack([stage.E_t for stage in stages]),
        **{entry.record: values for entry, values in zip(setup.rule.numbers, path.memory.T, strict=True)},
    }
    if data.test_labels.size:
        records["E_g"] = _test_errors(data, basis, path)
    return {name: values.numpy(force=True) for name, values in records.items()}


def _lengths(data: Data, basis: Basis, stages: list[Stage]) -> dict[str, Floats]:
    """Not under a remedy: its first steps stay in the student's length, which the settled maps miss by up to 60%."""
    path = _path(stages)
    mean_input = torch.from_numpy(data.mean) @ basis.to_measured
    records = {
        "Q": basis.students_square(path),
        "S": path.mean @ mean_input,
        "S_spread": (path.variance @ mean_input**2).sqrt(),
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
    ((_, settled_at),) = validity.rough

    def after_examples(name: str, seen: Floats) -> Floats:
        if name not in records:
            return np.full(seen.size, np.nan)
        return np.interp(seen, records["seen"], records[name], right=np.nan)

    def at_times(name: str) -> Floats:
        return np.where(request.t < settled_at, np.nan, after_examples(name, counts))[None]

    Q = at_times("Q")
    named = quantities_with(at_times("E_g"), Q, at_times("S"))
    named |= {name: at_times(name) for name in ("E_t", *(memory.record for memory in settled.rule.numbers))}
    mistakes = mean_mistakes(lambda seen: after_examples("E_t", seen), counts)
    is_unknown = np.isnan(named["E_t"]) | (request.t < _COUNTING_SPANS * settled_at)
    named["mistakes"] = np.where(is_unknown, np.nan, mistakes)
    spread = dict.fromkeys(named, np.full(Q.shape, np.nan))
    spread["S"] = at_times("S_spread")
    spread["lambda1"] = spread["S"] / np.where(Q > 0, named["J"], np.inf)
    return request.answer("approximate", np.array([np.nan]), named, spread, validity)


def _cautions(request: Request, rows: int, settled: float) -> Iterator[str]:
    size = request.setup.source.size
    if rows < size:
        yield f"The theory is for a sample of {rows:,} of the {size:,} rows, which is a little easier to fit."
    if ((request.t > 0) & (request.t < settled)).any():
        yield f"The theory of {request.setup.rule.name} begins at t = {settled:.3g}, when its remedy has settled."
