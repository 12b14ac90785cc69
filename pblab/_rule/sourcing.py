"""From the arguments `problem` and `teacher` of a public function to a source. The user's code is frozen on the way."""

import dataclasses
from typing import Any

import torch

from pblab._compiler.calling import RuleError, describe_exception
from pblab._core.data import Data
from pblab._core.gaussian import Gaussian
from pblab._core.problem import Problem, require_problem
from pblab._core.validation import require_memory
from pblab._rule.input_function import InputFunction
from pblab._rule.target import Target
from pblab._sources.data_matrix import DataMatrix
from pblab._sources.source import Source
from pblab._sources.teacher_model import TeacherModel
from pblab._sources.weights import unit_teachers

_BYTES_AN_INPUT = 200.0  # while a spectrum or a function is checked


def source_of(problem: Problem | Data | Source, teacher: Any = None) -> Source:
    if isinstance(problem, Source):
        return problem
    if isinstance(problem, Data):
        if teacher is not None:
            raise ValueError("Data have their own labels, and no teacher: give no teacher, R or S.")
        return DataMatrix(problem)
    inputs = _frozen_inputs(require_problem(problem))
    target = None
    if problem.target is not None:
        clusters = len(inputs.centres) if isinstance(inputs, Gaussian) and inputs.centres is not None else 1
        target = Target.of(problem.target, problem.target_parameters or {}, problem.teachers, clusters)
        if "cluster" in target.inputs and clusters == 1:
            raise RuleError(f"{target.title} reads cluster, but there is only one. Give inputs=Gaussian(centres=...).")
    frozen = dataclasses.replace(problem, inputs=inputs, target=target)
    return TeacherModel(frozen, None if teacher is None else unit_teachers(teacher, problem))


def _frozen_inputs(problem: Problem) -> Any:
    inputs = problem.inputs
    function = inputs.spectrum if isinstance(inputs, Gaussian) else inputs
    if not callable(function):
        return inputs
    require_memory(_BYTES_AN_INPUT * problem.N, f"Such inputs at N = {problem.N:,}", "Lower N.")
    if not isinstance(inputs, Gaussian):
        return InputFunction(inputs, problem.N)
    try:
        values = function(torch.arange(1, problem.N + 1, dtype=torch.float64))
    except Exception as error:
        raise RuleError(f"The spectrum fails on a tensor of k: {describe_exception(error)}") from error
    return inputs._with_values([values] * problem.N if isinstance(values, int | float) else values)
