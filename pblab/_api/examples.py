"""The examples that a run sees."""

from numpy.typing import ArrayLike

from pblab._compiler.calling import default_modes
from pblab._core.data import Data
from pblab._core.problem import Problem
from pblab._core.validation import Floats, require_memory, whole
from pblab._rule.sourcing import source_of
from pblab._sources.stream import MAX_EXAMPLES, MAX_RUNS, MAX_SEED

_SCRATCH_VECTORS = 12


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
    """The inputs [count, N] and labels [count] that the torch and fused engines learn from, noise included.

    Args:
        problem: A `Problem`, or `Data`.
        count, first: How many steps, and from which on. Under a drift the earlier ones take time too.
        seed, run: Whose examples they are.
        teacher: The vector that was given to `simulate`, if any.
    """
    source = source_of(problem, teacher)
    seed = whole("seed", seed, 0, MAX_SEED)
    run = whole("run", run, 0, MAX_RUNS - 1)
    first = whole("first", first, 0, MAX_EXAMPLES)
    count = whole("count", count, 0, MAX_EXAMPLES - first)
    size = f"{count:,} examples at N = {source.N:,}"
    require_memory(8.0 * (count + _SCRATCH_VECTORS) * source.N, size, "Take them in parts, with count and first.")
    teachers = source.given_teachers
    if teachers is not None and len(teachers) > 1:
        raise ValueError(f"teacher has {len(teachers)} rows, but these are the examples of one run. Give its row.")
    return source.examples(seed, run, first, count)
