"""From how many runs on is a GPU faster than all the CPU's cores?

The perceptron has the Triton kernel there. A rule with a memory has the torch engine. Both learn in float32.
"""

import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import pblab
from pblab.experiments import Experiment

N = 1000
PROBLEM = pblab.Problem(N=N, bias=0.5, lambda2=0.287)
ON_THE_CPU = "fused on the CPU"
CLEAR_WIN = 1.5  # times as fast. Each speed is a single timing, so a smaller lead may be noise
Job = Callable[[int], object]  # takes the number of examples for each run


def torch_loop(steps: int, runs: int, device: str) -> float:
    """The perceptron as one would write it without pblab."""
    generator = torch.Generator(device).manual_seed(0)
    teacher, student = torch.randn(2, runs, N, generator=generator, device=device) / N**0.5
    for _ in range(steps):
        xi = 2 * (torch.rand(runs, N, generator=generator, device=device) < 0.75).float() - 1
        T = (teacher * xi).sum(1, keepdim=True).sign()
        student += (T * (student * xi).sum(1, keepdim=True) <= 0) * T / N * xi
    return float(student[0, 0])  # waits for the device


def simulation(steps: int, runs: int, rule: str, engine: str, device: str) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*precision of float32")  # only the time is wanted
        pblab.simulate(
            rule, PROBLEM, [steps / N], runs=runs, engine=engine, device=device, dtype="float32", progress=False
        )


def learners(rule: str, device: str) -> dict[str, Callable[..., object]]:
    found: dict[str, Callable[..., object]] = {
        ON_THE_CPU: partial(simulation, rule=rule, engine="fused", device="cpu"),
        f"torch engine on {device}": partial(simulation, rule=rule, engine="torch", device=device),
    }
    if rule == "perceptron":
        found[f"fused on {device}"] = partial(simulation, rule=rule, engine="fused", device=device)
        found[f"plain torch loop on {device}"] = partial(torch_loop, device=device)
    return found


def seconds(job: Callable[[], object], repeats: int) -> float:
    def once() -> float:
        began = time.perf_counter()
        job()
        return time.perf_counter() - began

    return min(once() for _ in range(repeats))


def steps_a_second(job: Job, least_seconds: float) -> float:
    """Without the set-up, which for many runs would hide the steps."""
    set_up = seconds(partial(job, 1), 2)  # the first may compile
    steps = 4
    while (took := seconds(partial(job, 1 + steps), 1) - set_up) < max(least_seconds, set_up):
        steps *= 4
    return steps / took


def fewest_runs_to_win(batches: list[int], speeds: list[float], rivals: list[float]) -> int | None:
    """From which on every batch is a clear win. One fast timing among slow ones is noise."""
    fewest = None
    for runs, speed, rival in reversed(list(zip(batches, speeds, rivals, strict=True))):
        if speed < CLEAR_WIN * rival:
            break
        fewest = runs
    return fewest


def against_the_cpu(experiment: Experiment, axes: Any, rule: str, device: str) -> None:
    batches = experiment.size([1, 16, 64, 256, 1024, 4096, 16_384], [1, 4])
    least_seconds = experiment.size(0.3, 0.05)
    speeds = {}
    for name, job in learners(rule, device).items():
        speeds[name] = [runs * steps_a_second(partial(job, runs=runs), least_seconds) for runs in batches]
        experiment.plot(axes, f"{rule}, {name}", batches, speeds[name], "o-", ms=3, label=name)
        cells = "; ".join(f"{runs:,}: {speed:.2g}" for runs, speed in zip(batches, speeds[name], strict=True))
        experiment.report(f"{rule}, {name}, examples a second by runs: {cells}")
    on_the_cpu = speeds.pop(ON_THE_CPU)
    for name, own in speeds.items():
        fewest = fewest_runs_to_win(batches, own, on_the_cpu)
        lead = f"{CLEAR_WIN} times the speed of {ON_THE_CPU}"
        finding = f"has at least {lead} from {fewest:,} runs on" if fewest else f"does not keep {lead}"
        experiment.report(f"{rule}, {name} {finding}")
    axes.set(xscale="log", yscale="log", xlabel="runs", ylabel="examples a second", title=rule)
    axes.legend()


def main() -> None:
    experiment = Experiment(__file__, __doc__, device="cuda")
    device = experiment.options.device
    simulation(0, 1, "perceptron", "torch", device)  # refuses a device that is not there, before any timing
    experiment.report(f"the CPU has {torch.get_num_threads()} threads and {torch.backends.cpu.get_cpu_capability()}")
    figure, panels = experiment.figure(columns=2)
    for axes, rule in zip(panels, ("perceptron", "bayes+centred"), strict=True):
        against_the_cpu(experiment, axes, rule, device)
    experiment.save(figure)


if __name__ == "__main__":
    main()
