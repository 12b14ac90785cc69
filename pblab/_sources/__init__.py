"""Where teachers, starts and examples come from."""

from typing import Any

from pblab._core.data import Data
from pblab._core.problem import Problem, require_problem
from pblab._sources.data_matrix import DataMatrix
from pblab._sources.source import Source as Source
from pblab._sources.teacher_model import TeacherModel
from pblab._sources.weights import unit_teachers


def source_of(problem: Problem | Data, teacher: Any = None) -> Source:
    """From the arguments `problem` and `teacher` of a public function."""
    if isinstance(problem, Data):
        if teacher is not None:
            raise ValueError("Data have their own labels, and no teacher: give no teacher, R or S.")
        return DataMatrix(problem)
    require_problem(problem)
    return TeacherModel(problem, None if teacher is None else unit_teachers(teacher, problem))
