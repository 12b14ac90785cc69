"""The examples that a run sees."""

import numpy as np
import torch

from pblab._core.problem import Problem, Start, require_types
from pblab._core.validation import Floats, require_memory, whole
from pblab._engines.batch import tie_of
from pblab._sources.draws import draw, labels
from pblab._sources.stream import MAX_EXAMPLES, MAX_RUNS, MAX_SEED, Stream
from pblab._sources.weights import teachers_and_students


def examples(problem: Problem, count: int, *, seed: int = 0, run: int = 0, first: int = 0) -> tuple[Floats, Floats]:
    """The inputs [count, N] and labels [count] of a run from example `first` on, as ±1. Labels include the noise.

    These are what the torch and fused engines learn from, whatever the rule and the device.
    """
    require_types(problem, Start())
    seed, run = whole("seed", seed, 0, MAX_SEED), whole("run", run, 0, MAX_RUNS - 1)
    first = whole("first", first, 0, MAX_EXAMPLES)
    count = whole("count", count, 0, MAX_EXAMPLES - first)
    purpose = f"{count:,} examples at N = {problem.N:,}"
    require_memory(8.0 * (count + 12) * problem.N, purpose, "Take them in parts, with count and first.")
    teacher = torch.from_numpy(teachers_and_students(problem, Start(Q=0), seed, np.array([run]))[0])
    inputs, outputs = np.empty((count, problem.N)), np.empty(count)
    stream, size = Stream.of(problem, seed), max(1, 2**21 // max(problem.N, 128))
    for row in range(0, count, size):
        numbers = torch.arange(first + row, first + min(row + size, count), device="cpu")
        signs, noise = draw(stream, problem.N, torch.tensor([run], device="cpu"), numbers)
        inputs[row : row + size] = signs[:, 0].numpy()
        outputs[row : row + size] = labels(teacher, signs.double(), noise, tie_of(problem, torch.float64))[:, 0].numpy()
    return inputs, outputs
