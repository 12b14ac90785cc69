"""Learning curves by simulation."""

import os
from typing import Any

import torch
from numpy.typing import ArrayLike

from pblab._api.carried import problem_and_teacher
from pblab._compiler.calling import default_modes
from pblab._core.data import Data
from pblab._core.problem import Problem, Start
from pblab._core.validation import warn
from pblab._driver.driver import run_alone
from pblab._driver.job import Job
from pblab._driver.origin import Origin
from pblab._driver.resuming import with_rule_as_begun
from pblab._results.concerns import concerns
from pblab._results.curves import Curves
from pblab._rule.loading import RuleLike
from pblab._rule.schedule import EtaLike
from pblab._rule.setup import LearningSetup
from pblab._sources.devices import dtype_from
from pblab._store.folder import RunFolder


@default_modes()
def simulate(
    rule: RuleLike,
    problem: Problem | Data,
    times: ArrayLike,
    *,
    eta: EtaLike = 1.0,
    start: Start | Curves = Start(),
    runs: int | range = 1,
    seed: int = 0,
    engine: str = "auto",
    device: str | torch.device = "cpu",
    dtype: Any = "float64",
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
    theory: bool = True,
    weight_decay: float = 0.0,
    student: ArrayLike | None = None,
    teacher: ArrayLike | None = None,
    batch: int = 1,
) -> Curves:
    """Let students learn on-line, J ← J + (η/N) ξ T F[J, u, T], and record their order parameters.

    Args:
        rule: A `Rule` or `DeltaRule`, a function of (J, u, T), a rule's name or the path of a `.py` file.
        problem: A `Problem`, or `Data`.
        times: Rising values of t = examples / N, each rounded to a whole batch. One number stands for 0, every
            10^(k/20) below it, and itself.
        eta: The learning rate: a number, or an elementwise function of a tensor of t.
        start: The student's Q, R and S before its first example. Or the `Curves` of an earlier simulation, whose runs
            then carry on, with their students, memory, teachers, clock and place in the stream of examples.
        runs: A count, or a range of run indices. A run depends only on its index and the seed.
        seed: Decides the teachers, the starts and the examples.
        engine: "fused" is compiled, "torch" takes any valid rule, and "auto" takes the first that can. "reduced"
            costs the same at any N, and is right up to O(N^−½).
        device: "cpu", "cuda" or "cuda:INDEX".
        dtype: float64 or float32, as text, or as torch's or NumPy's dtype.
        out: A folder for settings, checkpoints, a figure and TensorBoard. The same call with the same folder
            returns, resumes or extends the run that it holds.
        overwrite: Replace the run in `out`.
        progress: Whether to show a bar. By default a terminal or a notebook gets one.
        theory: Whether `out` also gets the theory.
        weight_decay: γ in J ← J + (η/N)(ξTF − γJ).
        student, teacher: Vectors [N] or [runs, N] in place of drawn ones. A teacher is scaled to length 1.
            With hidden units or several teachers they have that axis too, as [K, N] or [runs, K, N].
        batch: So many examples see one student, and their steps are summed. t and η keep their meaning.

    A run that diverges or underflows is NaN from there on. It is listed in `meta["failures"]`, with a warning.
    Where the fields are not normal, as at a small N, E_g is counted on fresh inputs, and `meta["counted"]` says so.
    """
    origin = None
    if isinstance(start, Curves):
        origin = Origin(start, teacher)
        problem, teacher = problem_and_teacher(start, problem, teacher)
        start = Start()
    given: dict[str, Any] = {"weight_decay": weight_decay, "student": student, "teacher": teacher, "batch": batch}
    setup = LearningSetup.of(rule, problem, eta, start, dtype_from(dtype), **given)
    job = Job.of(setup, times, runs=runs, seed=seed, engine=engine, device=device, origin=origin)
    if out is not None and not overwrite:
        (job,) = with_rule_as_begun({RunFolder(out).path: job}).values()
    curves = run_alone(job, out, overwrite=overwrite, theory=theory and out is not None, progress=progress)
    for concern in concerns(curves):
        warn(concern)
    return curves
