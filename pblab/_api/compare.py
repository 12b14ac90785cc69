"""The verdict: does a simulation agree with the theory?"""

import dataclasses
from typing import Any

import torch

from pblab._compiler.calling import default_modes
from pblab._core.bars import teachers_bar
from pblab._core.record import spec_of
from pblab._core.validation import Floats
from pblab._driver.driver import run_alone
from pblab._driver.job import Job
from pblab._driver.prediction import theory_of
from pblab._engines.batch import Batch
from pblab._engines.choice import quiet_name
from pblab._results.curves import Curves
from pblab._results.gaps import gaps_of
from pblab._results.verdict import Agreement, agreement_of
from pblab._results.verdict import Deviation as Deviation  # version 0.2 pickled it under this module's name
from pblab._rule.loading import RuleLike
from pblab._rule.schedule import EtaLike
from pblab._rule.setup import LearningSetup
from pblab._rule.sourcing import source_of
from pblab._sources.data_matrix import data_of

# A twin has at least so many examples, so that it is hardly a finite set.
_TWIN_EXAMPLES = 20_000
_TWIN_EXAMPLES_PER_INPUT = 40


@default_modes()
def compare(
    curves: Curves, *, rule: RuleLike | None = None, eta: EtaLike | None = None, twin: bool | int = False
) -> Agreement:
    """Compare each run's E_g, J, θ, λ₁ and memory with the exact theory for its own teacher, at every recorded time.

    The mean difference, less an allowance for finite N, is measured in standard errors. The limit allows for the
    number of comparisons, and is set for one false alarm in a thousand at most.

    On data the theory is an approximation. There the result has the gaps in percent, and no verdict. Nor is there one
    where the teacher or the student is too concentrated for its field to be normal.

    Args:
        curves: From `simulate` or `load`. Loaded curves use their stored theory.
        rule, eta: Take the theory of these instead. Loaded curves without a stored theory need them.
        twin: On data, also simulate their normal twin, of this many examples or a number that suits N. The gap
            that remains there is the theory's own; the rest comes from the data's departure from normal.
    """
    if not isinstance(curves, Curves) or curves.is_theory:
        raise ValueError(f"compare needs the Curves of a simulation, not {curves!r:.80}.")
    if twin and not spec_of(curves).on_data:
        raise ValueError("twin is for curves on data, but these are of a Problem. Leave it out.")
    theory = curves.theory
    if not theory or rule is not None or eta is not None:
        with teachers_bar(None) as bar:
            theory = theory_of(_batch(curves, rule, eta), curves.t, curves.lambda2, bar.update, progress=None)
    agreement = agreement_of(curves, theory)
    if twin:
        agreement.gaps.update(_gaps_on_twin(_batch(curves, rule, eta), curves.t, twin))
    return agreement


def _batch(curves: Curves, rule: RuleLike | None, eta: EtaLike | None) -> Batch:
    """The runs of these curves, with the rule and the schedule that ran unless others are given."""
    spec = spec_of(curves)
    ran: LearningSetup | None = curves._setup
    if not ran and spec.not_held:
        raise ValueError(
            f"A run folder does not hold {spec.not_held}. Repeat the call of simulate with the same out: it returns "
            "these curves with all that."
        )
    judged: Any = ran.rule if ran and rule is None else rule
    if judged is None:
        raise ValueError("These curves were stored without a theory. Give their rule: compare(curves, rule=...).")
    rate: Any = eta
    if eta is None:
        rate = ran.eta if ran and ran.eta.function else spec.eta
    if isinstance(rate, str):
        raise ValueError(f"These curves used the schedule {rate}. Give it again: compare(curves, eta=...).")
    source = ran.source if ran and (spec.not_held or spec.further or spec.teachers) else source_of(spec.problem())
    student = ran.student if ran else None
    given: dict[str, Any] = {"weight_decay": spec.weight_decay, "student": student, "batch": spec.batch}
    setup = LearningSetup.of(judged, source, rate, spec.start(), **given)
    return Batch(
        dataclasses.replace(setup, carried=spec.carried), spec.seed or 0, spec.run_indices, torch.device("cpu")
    )


def _gaps_on_twin(batch: Batch, t: Floats, count: bool | int) -> dict[str, Floats]:
    data = data_of(batch.setup.source)
    twin = data.gaussian_twin(max(_TWIN_EXAMPLES, _TWIN_EXAMPLES_PER_INPUT * data.N) if count is True else count)
    setup = dataclasses.replace(batch.setup, source=source_of(twin))
    job = Job.of(setup, t, runs=batch.runs, seed=batch.seed, engine=quiet_name(compiles=bool(setup.rule.program)))
    curves = run_alone(job, None, overwrite=False, theory=True, progress=None)
    return gaps_of(curves, curves.theory, "_twin") if curves.theory else {}
