"""Where earlier runs have ended, as the start of later ones: `start=curves`."""

import hashlib
from typing import Any

import numpy as np

from pblab._core.outcome import Outcome
from pblab._core.record import Record, outcome_of, spec_of
from pblab._core.validation import Arrays
from pblab._engines.base import ALIVE
from pblab._engines.choice import name_to_carry_on
from pblab._rule.setup import LearningSetup


class Origin:
    """`position` is the number of examples that the runs have seen. A new `teacher` replaces theirs."""

    def __init__(self, curves: Record, teacher: Any) -> None:
        self._new_teacher = teacher
        self._curves = curves
        self._spec = spec_of(curves)
        self.position = outcome_of(curves).examples
        has_state = curves.student is not None or "coordinates" in curves._state
        if curves.is_theory or not has_state or curves.t[-1:].tolist() != [self.position / self._spec.N]:
            raise ValueError(
                f"start is {curves!r}, which holds no students at its last time. Give the Curves of a simulation that "
                "has ended there."
            )

    @property
    def label(self) -> str:
        """By which a folder knows it."""
        curves = self._curves
        held = (curves.student, curves.teacher, *curves._vectors.values(), curves._state.get("coordinates"))
        last = (rows[:, -1] for name, rows in sorted(curves.arrays.items()) if name.startswith("memory/"))
        digest = hashlib.sha256(b"".join(each.tobytes() for each in (*held, *last) if each is not None))
        return f"{digest.hexdigest()[:8]} at t = {curves.t[-1]:g}"

    @property
    def outcome(self) -> Outcome:
        before = outcome_of(self._curves)
        return Outcome(examples=before.examples, failures=before.failures, imprecise_from=before.imprecise_from)

    def options(self, runs: Any, seed: Any, engine: str) -> tuple[range, int, str]:
        """Those of the earlier runs. The caller may have left them out, or have repeated them."""
        spec = self._spec
        own = spec.run_indices
        if runs not in (1, own, len(own)) or seed not in (0, spec.seed):
            raise ValueError(
                f"start has the runs {own} and the seed {spec.seed}, which go on. Leave runs and seed out."
            )
        return own, spec.seed or 0, name_to_carry_on(engine, spec.engine)

    def require_fit(self, setup: LearningSetup) -> None:
        spec = self._spec
        if setup.student is not None:
            raise ValueError("Both student and start are given, but start has its own students. Leave one out.")
        if setup.rule.units != spec.units:
            raise ValueError(f"start has units={spec.units}, and {setup.rule.name} has {setup.rule.units}.")
        if new := [each.key for each in setup.rule.memory if spec.memory.get(each.key) != each.shape]:
            raise ValueError(
                f"{setup.rule.name} has the memory {new[0]}, which {spec.rule} did not keep. To begin that afresh, and "
                "the clock with it, give student=curves.measured and another seed."
            )
        if self.position % setup.batch_size:
            raise ValueError(f"start has seen {self.position:,} examples, which is no multiple of the batch.")

    def state_for(self, setup: LearningSetup, fresh: Arrays) -> Arrays:
        """For `Engine.restore`, in place of what an engine has when it is new."""
        curves = self._curves
        state: dict[str, Any] = {name: rows for name, rows in fresh.items() if name in ("teacher", "first_teacher")}
        if "coordinates" in fresh and fresh["coordinates"].shape != curves._state["coordinates"].shape:
            raise ValueError(
                "On the engine reduced a run cannot pass to or from the paper's model, or to or from batches."
            )
        state |= curves._vectors | {name: rows for name, rows in curves._state.items() if name != "first_teacher"}
        if curves.student is not None:
            keeps_memory = len(setup.rule.memory) == len(self._spec.memory)
            state["student"] = state["measured"] = curves.student if keeps_memory else curves.measured
        if self._new_teacher is None and curves.teacher is not None:
            state["teacher"] = curves.teacher
            state["first_teacher"] = curves._state.get("first_teacher", curves.teacher)
        if setup.rule.numbers:
            state["numbers"] = np.empty_like(fresh["numbers"])
            for k, memory in enumerate(setup.rule.numbers):
                state["numbers"][..., k].T[...] = curves.arrays[memory.record][:, -1].T
        state["failed_at"] = np.full(len(curves.Q), ALIVE)
        for failure in self.outcome.failures:
            state["failed_at"][self._spec.run_indices.index(failure["run"])] = round(failure["t"] * setup.N)
        return state

    @property
    def mistakes(self) -> Any:
        return self._curves.mistakes[:, -1].copy()
