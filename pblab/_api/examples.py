"""The examples that a run sees."""

import numpy as np
import torch
from numpy.typing import ArrayLike

from pblab._compiler.calling import default_modes
from pblab._core.data import Data
from pblab._core.problem import Problem, Start, require_problem
from pblab._core.validation import Floats, require_memory, whole
from pblab._rule.setup import unit_teachers
from pblab._sources.draws import Source, drifts, tie_of
from pblab._sources.stream import MAX_EXAMPLES, MAX_RUNS, MAX_SEED, Stream, example_at
from pblab._sources.weights import teacher_overlaps, teachers_and_students


@default_modes()
def examples(
    problem: Problem | Data,
    count: int,
    *,
    seed: int = 0,
    run: int = 0,
    first: int = 0,
    teacher: ArrayLike | None = None,
) -> tuple[Floats, Floats]:
    """The inputs [count, N] and labels ±1 [count] that the torch and fused engines learn from, noise included.

    Args:
        problem: A `Problem`, or `Data`.
        count, first: How many steps, and from which on. Under a drift the earlier ones take time too.
        seed, run: Whose examples they are.
        teacher: The vector that was given to `simulate`, if any.
    """
    N = problem.N if isinstance(problem, Data) else require_problem(problem).N
    seed, runs = whole("seed", seed, 0, MAX_SEED), np.array([whole("run", run, 0, MAX_RUNS - 1)])
    first = whole("first", first, 0, MAX_EXAMPLES)
    count = whole("count", count, 0, MAX_EXAMPLES - first)
    require_memory(
        8.0 * (count + 12) * N, f"{count:,} examples at N = {N:,}", "Take them in parts, with count and first."
    )
    if isinstance(problem, Data):
        if teacher is not None:
            raise ValueError("Data have their own labels: give no teacher.")
        rows = example_at(Stream.of(problem, seed), runs, np.arange(first, first + count))
        return problem.inputs[rows], problem.labels[rows]
    if teacher is None:
        vector, lambda2 = (
            teachers_and_students(problem, Start(Q=0), seed, runs)[0],
            teacher_overlaps(problem, seed, runs),
        )
    elif len(vector := unit_teachers(teacher, problem)) > 1:
        raise ValueError(f"teacher has {len(vector)} rows, but these are the examples of one run. Give its row.")
    else:
        lambda2 = problem.bias * vector.sum(1)
    tie = tie_of(problem, torch.float64, teacher is not None)
    source = Source(problem, seed, runs, torch.from_numpy(vector), torch.from_numpy(lambda2), tie)
    inputs, labels, moves = np.empty((count, N)), np.empty(count), drifts(problem) and not problem.training_set
    for step in range(first if moves else 0):
        source.drift(step)
    for row, (entries, T) in enumerate(source.steps(first, first + count)):
        inputs[row], labels[row] = entries[0].numpy(), T.item()
        if moves:
            source.drift(first + row)
    return inputs, labels
