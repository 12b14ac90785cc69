"""The speed of real labels, a spectrum, hidden units and a matrix memory, beside the loops that one would write."""

import dataclasses
import importlib.util
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

import pblab
from pblab.experiments import Experiment, gpu

RUNS = 64
BIASED = pblab.Problem(bias=0.5, lambda2=0.287)
REAL = dataclasses.replace(BIASED, regression=True, noise=0.1)
RLS_IN_C = """
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
static double C[N][N], J[N], B[N], x[N], g[N];
int main(int count, char **words) {
  for (int i = 0; i < N; i++) C[i][i] = 100. / N, B[i] = (drand48() - .5) / 5;
  for (uint32_t m = 0, last = atoi(words[1]); m < last; m++) {
    double error = 0, s = 1;
    for (int i = 0; i < N; i++) {
      uint32_t v = (m * N + i) * 0x9e3779b9u;
      x[i] = ((v ^ v >> 15) * 0x846ca68bu) >> 30 ? 1 : -1;
      error += (B[i] - J[i]) * x[i];
    }
    for (int i = 0; i < N; i++) {
      double sum = 0;
      for (int j = 0; j < N; j++) sum += C[i][j] * x[j];
      g[i] = sum, s += sum * x[i];
    }
    for (int i = 0; i < N; i++) {
      double k = g[i] / s;
      J[i] += error * k;
      for (int j = 0; j < N; j++) C[i][j] -= k * g[j];
    }
  }
  printf("%g", J[0]);
}
"""

Job = tuple[Callable[[int], object], int]  # it takes a number of examples, and has one that suits it


def lab(rule: Any, problem: pblab.Problem | pblab.Data, runs: int = RUNS, **options: Any) -> Callable[[int], object]:
    def job(examples: int) -> pblab.Curves:
        return pblab.simulate(rule, problem, [examples // runs / problem.N], runs=runs, progress=False, **options)

    job(runs * options.get("batch", 1))
    return job


def committee(units: int, N: int = 1000, **options: Any) -> Callable[[int], object]:
    problem = dataclasses.replace(REAL, N=N, target="erf", teachers=units)
    return lab(pblab.load_rule("backprop", units=units), problem, eta=0.5, **options)


def committee_in_torch(units: int, examples: int) -> None:
    teacher, student = torch.randn(2, RUNS, units, 1000) / 1000**0.5
    for _ in range(examples // RUNS):
        inputs = 2 * (torch.rand(RUNS, 1, 1000) < 0.75).float() - 1
        y, u = ((vectors * inputs).sum(2, keepdim=True) / 2**0.5 for vectors in (teacher, student))
        error = (y.erf() - u.erf()).sum(1, keepdim=True)
        student.addcmul_(error * torch.exp(-u * u) * 4e-4, inputs)


def rls_in_torch(N: int, examples: int) -> None:
    teacher, student = torch.randn(2, RUNS, N, 1, dtype=torch.float64) / N**0.5
    covariance = 100 / N * torch.eye(N, dtype=torch.float64).repeat(RUNS, 1, 1)
    for _ in range(examples // RUNS):
        inputs = 2 * (torch.rand(RUNS, N, 1) < 0.75).double() - 1
        g = covariance @ inputs
        gain = g / (1 + inputs.mT @ g)
        student.addcmul_(gain, inputs.mT @ (teacher - student))
        covariance.baddbmm_(gain, g.mT, alpha=-1)


def rls_in_c(N: int, folder: Path) -> Callable[[int], object]:
    program = folder / f"rls{N}"
    flags = ["-O3", "-march=native", "-ffast-math", f"-DN={N}"]
    subprocess.run(["cc", *flags, "-x", "c", "-", "-o", program], input=RLS_IN_C, text=True, check=True)
    return lambda examples: subprocess.run([program, str(examples)], capture_output=True, check=True)


def regression_on_data(rows: int) -> dict[str, Job]:
    from sklearn.linear_model import SGDRegressor

    generator = np.random.default_rng(0)
    inputs = 0.6 + 0.8 * generator.standard_normal((rows, 784))
    data = pblab.Data(inputs, inputs @ generator.standard_normal(784) / 28, regression=True)
    peer = partial(SGDRegressor, penalty=None, learning_rate="constant", eta0=0.1 / 784, tol=None)
    return {
        "scikit-learn": (lambda count: peer(max_iter=count // rows).fit(data.inputs, data.labels), 2400),
        "lms on data": (lab("lms", data, runs=1, eta=0.1), 2400),
    }


def races(scale: int, folder: Path) -> Iterator[dict[str, Job]]:
    """In each, the last is pblab's, and the others are its peers."""
    plain = {"the torch loop": (lambda examples: gpu.torch_loop(examples // RUNS, RUNS, "cpu"), 640)}
    power_law = dataclasses.replace(BIASED, inputs=pblab.Gaussian(spectrum=lambda k: 1 / (k + 10)))
    yield plain | {"lms": (lab("lms", REAL), 19_200)}
    yield plain | {"a spectrum": (lab("perceptron", power_law), 6400)}
    yield plain | {"drift": (lab("perceptron", dataclasses.replace(BIASED, drift=0.01)), 3200)}
    for units in (2, 8):
        loop = {"its torch loop": (partial(committee_in_torch, units), 320)}
        yield loop | {f"a committee of {units}": (committee(units), 6400)}
        yield loop | {f"a committee of {units}, reduced": (committee(units, 10**9, engine="reduced"), 25_600)}
    if importlib.util.find_spec("sklearn"):
        yield regression_on_data(120 * scale)
    for N, examples in ((64, 19_200), (256, 1280)):
        peers: dict[str, Job] = {"its torch loop": (partial(rls_in_torch, N), examples // 30)}
        if shutil.which("cc"):
            peers["a C loop"] = (rls_in_c(N, folder), examples)
        yield peers | {f"rls at N = {N}": (lab("rls", dataclasses.replace(REAL, N=N), runs=8), examples)}


def against_peers(experiment: Experiment, axes: Any) -> dict[str, float]:
    """Returns each race's speed over that of its first peer."""
    scale, repeats = experiment.size((100, 3), (1, 1))
    found = {}
    leads = {}
    with tempfile.TemporaryDirectory() as folder:
        for jobs in races(scale, Path(folder)):
            costs = {
                name: gpu.seconds(partial(job, size * scale), repeats) / (size * scale)
                for name, (job, size) in jobs.items()
            }
            name, cost = costs.popitem()
            found[name] = cost * 1e9
            leads[name] = next(iter(costs.values())) / cost
            ratios = " and ".join(f"{other / cost:.3g} times {peer}" for peer, other in costs.items())
            experiment.report(f"{name}: {found[name]:,.0f} ns an example, {ratios}")
    experiment.plot(axes, "wider problems", list(found.values()), range(len(found)), "o")
    axes.set(xscale="log", xlabel="ns an example, one thread", title="wider problems")
    axes.set_yticks(range(len(found)), list(found))
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    return leads


def main() -> None:
    experiment = Experiment(__file__, __doc__)
    figure, (left, right) = experiment.figure(columns=2)
    cores = torch.get_num_threads()
    with threadpool_limits(1):
        torch.set_num_threads(1)
        leads = against_peers(experiment, left)
    torch.set_num_threads(cores)
    experiment.plot(right, "leads", list(leads.values()), range(len(leads)), "o")
    right.set(xscale="log", xlabel="times the torch loop, or scikit-learn", ylim=left.get_ylim(), yticklabels=[])
    right.set_yticks(range(len(leads)))
    right.grid(alpha=0.3)
    experiment.save(figure)


if __name__ == "__main__":
    main()
