"""What a run folder already holds for a job. Nothing here changes a folder."""

import contextlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from pblab._core.record import is_outdated
from pblab._core.validation import Arrays
from pblab._driver.job import Job
from pblab._driver.simulation import asked_for
from pblab._results.curves import Curves, as_curves
from pblab._rule.earlier import has_earlier_form, is_earlier, make_earlier, warn_of_earlier
from pblab._rule.frozen import copied
from pblab._rule.validated import ValidatedRule
from pblab._store.files import CURVES, load_curves, read_npz
from pblab._store.folder import FIGURE, RunFolder


def carries_on(job: Job, folder: RunFolder, overwrite: bool) -> bool:
    """Whether the folder holds this job's run. One that holds another is refused."""
    spec = job.spec().but(engine=job.engine.kind.name, identity=job.setup.identity())
    return folder.holds(spec, overwrite, job.engine.may_resume)


def finished_run(job: Job, folder: RunFolder, with_theory: bool, with_figure: bool) -> Curves | None:
    """The job's result, if a folder that it carries on holds all that it asks for."""
    with contextlib.suppress(OSError, ValueError):  # a Checkpointer will say what is wrong
        lacks_figure = with_figure and not (folder.path / FIGURE).exists()
        if lacks_figure or not folder.settings().finished:
            return None
        stored = load_curves(folder.path)
        if not stored or not np.isin(job.counts / job.setup.N, stored.t).all():
            return None
        if not with_theory or (stored.theory and not is_outdated(stored.theory)):
            return asked_for(as_curves(stored), job)
    return None


def with_rule_as_begun(jobs: Mapping[Path, Job]) -> dict[Path, Job]:
    """For the jobs of one rule, by their folders. It gets the form and the random weights that it has there."""
    return _with_stored_weights(_with_stored_form(jobs))


def _with_stored_form(jobs: Mapping[Path, Job]) -> Mapping[Path, Job]:
    if not any(has_earlier_form(job.setup.rule.rule) for job in jobs.values()):
        return jobs
    formulas = {path: _stored_formula(RunFolder(path)) for path in jobs}
    begun = [path for path, formula in formulas.items() if is_earlier(formula)]
    if not begun:
        return jobs
    warn_of_earlier(begun[0])
    resumed = dict(jobs)
    for path, formula in formulas.items():
        if formula is None or is_earlier(formula):  # a sweep's new cells are to match its old ones
            rule = jobs[path].setup.rule
            resumed[path] = jobs[path].with_rule(ValidatedRule(make_earlier(copied(rule.rule)), rule.dtype))
    return resumed


def _stored_formula(folder: RunFolder) -> str | None:
    with contextlib.suppress(ValueError):  # `carries_on` will say what is wrong
        return folder.settings().spec.formula
    return None


def _with_stored_weights(jobs: Mapping[Path, Job]) -> dict[Path, Job]:
    found = {path: _stored_weights(job.setup.rule, RunFolder(path)) for path, job in jobs.items()}
    common = next(filter(None, found.values()), None)
    resumed = {}
    for path, job in jobs.items():
        weights = found[path] or common
        resumed[path] = job.with_rule(job.setup.rule.with_random_weights(weights)) if weights else job
    return resumed


def _stored_weights(rule: ValidatedRule, folder: RunFolder) -> Arrays | None:
    if not rule.random_weights.names:
        return None
    with contextlib.suppress(ValueError):  # `carries_on` will say what is wrong
        stored = folder.settings().spec
        drawn = stored.identity and stored.identity["rule"].get("random_weights")
        # A folder that does not say may hold trained weights, unless its rule came from the same file.
        same_file = stored.source == rule.description["source"] and rule.rule._provenance.place
        is_same_rule = stored.rule == rule.name and (drawn or same_file)
        if is_same_rule and rule.random_weights.may_borrow_from(drawn):
            return read_npz(folder.path / CURVES)[0].state_dict
    return None
