"""The engines beside the loops that one would write instead, and their cost against N, runs and length.

With --device cuda it also finds the number of runs from which the GPU beats all the CPU's cores.
"""

import importlib.util
import os
import platform
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

import pblab
from pblab.experiments import Experiment, classifier, gpu, wider
from pblab.experiments.gpu import seconds

N = 1000
RUNS = 64
Jobs = dict[str, tuple[Callable[[int], object], int]]  # each takes a number of examples, and has one that suits it


def numpy_loop(examples: int) -> None:
    generator = np.random.default_rng(0)
    teacher, student = generator.normal(size=(2, N)) / N**0.5
    for _ in range(examples):
        xi = 2.0 * (generator.random(N) < 0.75) - 1
        if (T := np.sign(teacher @ xi)) * (student @ xi) <= 0:
            student += T / N * xi


def torch_loop(examples: int) -> None:
    gpu.torch_loop(examples // RUNS, RUNS, "cpu")


def scikit_learn(examples: int) -> None:
    from sklearn.linear_model import Perceptron

    generator = np.random.default_rng(0)
    model = Perceptron(fit_intercept=False, shuffle=False, eta0=1 / N)
    teacher = generator.normal(size=N)
    for _ in range(examples // 1000):
        inputs = 2.0 * (generator.random((1000, N)) < 0.75) - 1
        model.partial_fit(inputs, np.sign(inputs @ teacher), classes=[-1, 1])


def plugin(J: torch.Tensor, u: torch.Tensor, T: torch.Tensor) -> torch.Tensor:
    return torch.tanh(torch.relu(-2 * u * T))


def lab(
    rule: Any = "perceptron", n: int = N, bias: float = 0.5, runs: int = RUNS, inputs: str = "binary", **options: Any
) -> Callable[[int], object]:
    """A simulation of some number of examples in all, compiled already."""
    problem = pblab.Problem(N=n, bias=bias, lambda2=0.287, inputs=inputs)

    def job(examples: int) -> pblab.Curves:
        return pblab.simulate(rule, problem, [examples // runs / n], runs=runs, progress=False, **options)

    job(runs)
    return job


def grid(problem: pblab.Problem | pblab.Data, runs: int) -> Callable[[int], object]:
    """A sweep of 16 learning rates, which share their examples."""
    options: dict[str, Any] = {"eta": np.arange(1, 17) / 10, "runs": runs, "theory": False, "progress": False}
    return lambda examples: pblab.sweep("perceptron", [examples / 16 / runs / problem.N], problem=problem, **options)


def on_the_model() -> Jobs:
    return {
        "batched torch loop, float32": (torch_loop, 640),
        "NumPy loop": (numpy_loop, 640),
        **({"scikit-learn": (scikit_learn, 1000)} if importlib.util.find_spec("sklearn") else {}),
        "torch engine": (lab(engine="torch"), 1280),
        "fused": (lab(), 32_000),
        "fused, one run": (lab(runs=1), 32_000),
        "fused, float32": (lab(dtype="float32"), 32_000),
        "fused, a = 0.3": (lab(bias=0.3), 32_000),
        "fused, Hebb": (lab("hebb"), 32_000),
        "fused, tanh plugin": (lab(plugin), 32_000),
        "fused, network": (lab("network"), 16_000),
        "fused, bayes": (lab("bayes"), 16_000),
        "fused, bayes+centred": (lab("bayes+centred"), 12_800),
        "fused, decay": (lab(weight_decay=0.01), 32_000),
        "fused, Gaussian inputs": (lab(inputs="gaussian"), 6400),
        "sweep of 16, a = 0.3": (grid(pblab.Problem(bias=0.3, lambda2=0.287), 8), 128_000),
        "reduced, N = 10⁹": (lab(n=10**9, engine="reduced"), 128_000),
    }


def on_data(rows: int, folder: Path) -> Jobs:
    """Epochs over a matrix of 784 columns that no cache holds. Converting it for a peer is not timed."""
    generator = np.random.default_rng(0)
    inputs = 0.6 + 0.8 * generator.standard_normal((rows, 784))
    labels = (inputs - 0.6) @ generator.standard_normal(784) + 5 * generator.standard_normal(rows) > 0
    data = pblab.Data(inputs, labels, order="shuffled")
    jobs = Jobs()
    if importlib.util.find_spec("sklearn"):
        from sklearn.linear_model import Perceptron

        jobs["scikit-learn"] = (lambda count: Perceptron(max_iter=count // rows, tol=None).fit(inputs, labels), 4800)
    if importlib.util.find_spec("river"):
        from river.linear_model import Perceptron as Streaming

        pairs = [(dict(enumerate(x.tolist())), bool(y)) for x, y in zip(inputs[:120], labels, strict=False)]
        model = Streaming()
        jobs["river"] = (lambda count: [model.learn_one(*pairs[k % 120]) for k in range(count)], 12)
    if importlib.util.find_spec("vowpalwabbit"):
        from vowpalwabbit import Workspace

        lines = (
            f"{2 * y - 1} | " + " ".join(f"{k}:{value:.4f}" for k, value in enumerate(x))
            for x, y in zip(inputs, labels, strict=True)
        )
        (folder / "data.vw").write_text("\n".join(lines))
        flags = [
            "--data",
            str(folder / "data.vw"),
            "--cache",
            "--sgd",
            "--loss_function=hinge",
            "--holdout_off",
            "--quiet",
        ]
        Workspace(arg_list=flags).finish()  # writes its binary cache
        jobs["Vowpal Wabbit"] = (lambda count: Workspace(arg_list=[*flags, f"--passes={count // rows}"]).finish(), 1200)
    jobs["fused"] = (lambda count: pblab.simulate("perceptron", data, [count / 784], progress=False), 4800)
    return jobs | {"sweep of 16": (grid(data, 1), 76_800)}


def race(experiment: Experiment, axes: Any, title: str, jobs: Jobs, scale: int, repeats: int) -> None:
    costs = [seconds(partial(job, size * scale), repeats) / (size * scale) * 1e9 for job, size in jobs.values()]
    for name, cost in zip(jobs, costs, strict=True):
        experiment.report(f"{title}, {name}: {cost:,.0f} ns an example, {costs[0] / cost:.2f} times the first's speed")
    experiment.plot(axes, title, costs, range(len(jobs)), "o")
    axes.set(xscale="log", xlabel="ns an example, one thread", title=title)
    axes.set_yticks(range(len(jobs)), list(jobs))
    axes.invert_yaxis()
    axes.grid(alpha=0.3)


def classifiers(experiment: Experiment, axes: Any, repeats: int) -> None:
    table = dict(classifier.costs(experiment.size(12_000, 100), experiment.size(400, 40), repeats))
    for case, costs in table.items():
        experiment.report(f"µs a row, {case}: " + ", ".join(f"{name} {cost:.3g}" for name, cost in costs.items()))
    for name, marker in zip(classifier.installed(), "os^v", strict=False):
        column = [costs[name] for costs in table.values()]
        experiment.plot(axes, f"classifier {name}", column, range(len(table)), marker, ms=4, label=name)
    axes.set(xscale="log", xlabel="µs a row, one thread", title="classifiers")
    axes.set_yticks(range(len(table)), list(table))
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.17), ncols=2)  # among the points it would pass for some


def scaling(experiment: Experiment, panels: Any, scale: int, repeats: int) -> None:
    """For Hebb's rule, whose work is the same on every example.

    Time includes the set-up. Memory is the peak of what Python, NumPy and Numba allocate.
    """
    sizes = experiment.size([10**k for k in range(2, 7)], [100, 1000])
    studies = {
        "N, fused": [(n, lab("hebb", n=n, runs=1), 2 * 10**7 * scale // n) for n in sizes],
        "N, reduced": [(n, lab("hebb", n=n, runs=1, engine="reduced"), 10**5 * scale) for n in sizes],
        "runs, fused": [(size // 100, lab("hebb", runs=size // 100), max(10_000 * scale, 10 * size)) for size in sizes],
        "examples, fused": [
            (size * scale // 10, lab("hebb", runs=1), size * scale // 10) for size in sizes[2:] or sizes
        ],
    }
    for name, points in studies.items():
        x = [size for size, _, _ in points]
        costs = []
        peaks = []
        for _, job, examples in points:
            costs.append(seconds(partial(job, examples), min(repeats, 2)) / examples * 1e9)
            tracemalloc.start()
            job(examples)
            peaks.append(tracemalloc.get_traced_memory()[1] / 2**20)
            tracemalloc.stop()
        for axes, kind, y in zip(panels, ("ns an example", "peak MiB"), (costs, peaks), strict=True):
            experiment.plot(axes, f"{kind} against {name}", x, y, "o-", ms=3, label=f"against {name}")
            axes.set(xscale="log", yscale="log", xlabel="$N$, runs or examples", ylabel=kind)
        rows = "; ".join(
            f"{size:,}: {cost:,.0f} ns, {peak:.1f} MiB" for size, cost, peak in zip(x, costs, peaks, strict=True)
        )
        experiment.report(f"against {name}: {rows}")
    panels[0].set_ylim(top=1e8)  # room for the legend
    panels[0].legend(loc="upper left")


def waits(experiment: Experiment) -> None:
    """What a user waits for, apart from the examples."""
    problem = pblab.Problem(bias=0.5, lambda2=0.287)
    for rule in ("hebb", "perceptron", "adatron", "margin", plugin, "bayes", "network"):
        took = seconds(partial(pblab.theory.solve, rule, problem, 1e4), 3)
        experiment.report(f"the theory of {getattr(rule, '__name__', rule)} to t = 10⁴: {took:.2f} s")
    dense = seconds(lambda: pblab.simulate("perceptron", problem, np.arange(10**5) / N, runs=8), 3)
    sparse = seconds(lambda: pblab.simulate("perceptron", problem, [100], runs=8), 3)
    experiment.report(f"8 runs of 10⁵ examples: {dense:.1f} s recording each, {sparse:.1f} s recording one")
    with tempfile.TemporaryDirectory() as folder:

        def python(*words: str, repeats: int = 1) -> float:
            options: dict[str, Any] = {"cwd": folder, "env": {**os.environ, "PBLAB_CACHE": folder}, "check": True}
            return seconds(lambda: subprocess.run([sys.executable, *words], capture_output=True, **options), repeats)

        command = ("-m", "pblab", "run")
        small = ("--t-max", "1", "--no-theory")
        cold = python(*command, "hebb", *small)
        new = python(*command, "logistic", *small)
        tiny = python(*command, "hebb", *small, repeats=3)
        base = python("-c", "import torch", repeats=3)
        experiment.report(f"a tiny pblab run: {tiny:.1f} s, {tiny / base:.1f} times importing torch")
        experiment.report(f"the same with a new rule: {new:.1f} s; with an empty cache: {cold:.1f} s")
        python("-m", "pblab", "new", "mine")
        took = python(*command, "mine.py", "--bias", "0.5")
        experiment.report(f"pblab run on a new plugin, with the theory for random teachers: {took:.1f} s")
        run = partial(pblab.simulate, "perceptron", problem, runs=RUNS, theory=False, progress=False)
        run(0, out=Path(folder, "imports"))
        began = time.perf_counter()
        work = time.thread_time()
        run(10_000, out=Path(folder, "long"))
        wall = time.perf_counter() - began
        work = time.thread_time() - work
        experiment.report(
            f"a run of {wall:.0f} s with out: {work:.1f} s, or {work / wall:.1%}, go on all but the examples"
        )


def against_the_gpu(experiment: Experiment, axes: Any, device: str) -> None:
    gpu.against_the_cpu(experiment, axes, "perceptron", device)


def main() -> None:
    experiment = Experiment(__file__, __doc__, device="cpu")
    device = experiment.options.device
    cores = torch.get_num_threads()
    scale, repeats = experiment.size((100, 3), (1, 1))
    experiment.report(f"{platform.machine()}, {torch.backends.cpu.get_cpu_capability()}, {cores} threads")
    figure, grid_of_panels = experiment.figure(columns=2, rows=3 if device == "cpu" else 4)
    panels = grid_of_panels.ravel()
    if device != "cpu":
        panels[7].remove()
        against_the_gpu(experiment, panels[6], device)
    all_cores = seconds(partial(lab(), 64_000 * scale), repeats)
    with threadpool_limits(1), tempfile.TemporaryDirectory() as folder:
        torch.set_num_threads(1)
        experiment.report(
            f"{cores} threads: {seconds(partial(lab(), 64_000 * scale), repeats) / all_cores:.2f} times one"
        )
        race(experiment, panels[0], "the model", on_the_model(), scale, repeats)
        race(experiment, panels[1], "data", on_data(120 * scale, Path(folder)), scale, repeats)
        if importlib.util.find_spec("sklearn"):
            classifiers(experiment, panels[2], repeats)
        wider.against_peers(experiment, panels[3])
        scaling(experiment, panels[4:6], scale, repeats)
    torch.set_num_threads(cores)
    if not experiment.quick:
        waits(experiment)
    experiment.save(figure)


if __name__ == "__main__":
    main()
