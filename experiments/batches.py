"""Under bias the largest stable mini-batch does not grow with N. The theory predicts it, and centring lifts it."""

import bisect
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

import pblab
from pblab.experiments import Experiment

ETA = 0.5
NOISE = 0.5
LAST = 20
CASES = {
    "$a$ = 0.5": ("lms", 0.5),
    "$a$ = 0.3": ("lms", 0.3),
    "$a$ = 0.5, centred": ("lms+centred", 0.5),
    "no bias": ("lms", 0.0),
}


def problem_of(N: int, bias: float) -> pblab.Problem:
    return pblab.Problem(N=N, bias=bias, lambda2=bias, regression=True, noise=NOISE)


def largest_stable(error_at: Callable[[int], float], most: int) -> int:
    """A student that is worse than none has diverged."""
    with warnings.catch_warnings(action="ignore"):
        return bisect.bisect(range(1, most + 1), False, key=lambda batch: not error_at(batch) < 1)


def lasting_errors(experiment: Experiment, axes: Any) -> None:
    N, runs, batches = experiment.size((2000, 16, [1, 2, 4, 8, 10, 12, 14, 15, 20, 32, 40, 64]), (300, 2, [1, 2, 4]))
    for k, (title, (rule, bias)) in enumerate(CASES.items()):
        options: dict[str, Any] = {"problem": problem_of(N, bias), "batch": batches, "eta": ETA, "runs": runs}
        with warnings.catch_warnings(action="ignore"):  # the large batches diverge
            study = experiment.sweep(f"case{k}", rule, LAST, average=(LAST - 4, LAST), **options)
        rows = [row for row in study.rows if row["E_g"] < 1]
        sizes, errors, sems, theory = ([row[key] for row in rows] for key in ("batch", "E_g", "E_g_sem", "E_g_theory"))
        look = {"color": f"C{k}", "ms": 4, "label": title}
        experiment.plot(axes, title, sizes, errors, "osv^"[k], error=sems, **look)
        experiment.plot(axes, f"{title} theory", sizes, theory, color=f"C{k}", lw=1)
        verdicts = [row["agrees"] for row in rows if row["agrees"] is not None]
        finding = f"{rule} at a = {bias}: {sum(verdicts)} of the {len(rows)} stable batches agree with the theory"
        experiment.report(finding, bool(verdicts) and all(verdicts))
    axes.set(xlabel="batch", ylabel="lasting $E_g$", xscale="log", yscale="log", title=f"lms at $N$ = {N:,}")
    axes.legend()


def edges(experiment: Experiment, axes: Any, k: int) -> None:
    title, (rule, bias) = list(CASES.items())[k]
    sizes = experiment.size([300, 1000, 3000], [50, 100])

    def simulated(N: int) -> int:
        options: dict[str, Any] = {"eta": ETA, "runs": 4, "progress": False}
        problem = problem_of(N, bias)
        return largest_stable(
            lambda b: pblab.simulate(rule, problem, [30 * max(b / N, 0.2)], batch=b, **options).E_g.max(), 8 * N
        )

    found = [simulated(N) for N in sizes]
    experiment.plot(axes, f"{title} edge", sizes, found, "osv^"[k] + ":", color=f"C{k}", ms=4)
    finding = f"{rule} at a = {bias} is stable up to batches of {found} for N = {sizes}"
    if rule != "lms" or not bias:
        growth = found[-1] / found[0] / (sizes[-1] / sizes[0])
        experiment.report(finding, min(found) > 10 * 2 / (ETA * bias**2) if bias else 0.8 < growth < 1.2)
        return
    problem = problem_of(10**4, bias)
    predicted = largest_stable(lambda b: pblab.theory.solve(rule, problem, [LAST], eta=ETA, batch=b).E_g[0, 0], 64)
    experiment.plot(axes, f"{title} edge theory", sizes, [predicted] * len(sizes), color=f"C{k}", lw=1)
    experiment.report(f"{finding}; the theory has {predicted}", np.allclose(found, predicted, rtol=0.05, atol=1))


def main() -> None:
    experiment = Experiment(__file__, __doc__)
    figure, (left, right) = experiment.figure(columns=2)
    lasting_errors(experiment, left)
    for k in range(len(CASES)):
        edges(experiment, right, k)
    right.set(
        xlabel="$N$", ylabel="largest stable batch", xscale="log", yscale="log", title="runs (dots) and theory (lines)"
    )
    right.set_xticks([300, 1000, 3000], ["300", "1,000", "3,000"])
    right.set_xticks([], minor=True)
    experiment.save(figure)


if __name__ == "__main__":
    main()
