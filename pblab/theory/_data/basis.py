"""The basis in which the student's covariance over runs is taken as diagonal: that of the rows' second moment."""

from typing import NamedTuple

import torch
from torch import Tensor

_LEAST_STEP = 1e-8  # of the step's largest factor. A direction with none must still hold its share of the start


class Student(NamedTuple):
    """A normal law over runs, in the basis. With a leading axis it is a path."""

    mean: Tensor
    variance: Tensor
    start: Tensor  # each mode's factor on the random start, whose modes a remedy's maps correlate
    memory: Tensor


class Basis:
    """For a student that steps along its inputs.

    Attributes:
        to_measured, from_student: Matrices that take coordinates to the measured vector, and the student to them.
        first_variances: Of a random student of length 1.
    """

    def __init__(self, second_moment: Tensor) -> None:
        self.to_measured: Tensor = torch.linalg.eigh(second_moment)[1]
        self.from_student = self.to_measured.T
        self.first_variances = second_moment.new_full((len(second_moment),), 1 / len(second_moment))

    def students_square(self, student: Student) -> Tensor:
        return (student.mean**2 + student.variance).sum(-1)


class MappedBasis(Basis):
    """Under a remedy's maps, which multiply a row from the right. The step's enters as its root on either side."""

    def __init__(self, second_moment: Tensor, input_map: Tensor, step_map: Tensor) -> None:
        factors, axes = torch.linalg.eigh(step_map)
        roots = factors.clamp(min=_LEAST_STEP * factors[-1]).sqrt()
        both = input_map @ (axes * roots)
        modes = torch.linalg.eigh(both.T @ second_moment @ both)[1]
        self.to_measured = both @ modes
        self.from_student = modes.T @ (axes / roots).T
        self._students_products: Tensor = modes.T @ (roots[:, None] ** 2 * modes)
        covariance = self.from_student @ self.from_student.T / len(modes)
        self.first_variances = covariance.diagonal().clone()
        self._starts_products: Tensor = covariance.fill_diagonal_(0) * self._students_products

    def students_square(self, student: Student) -> Tensor:
        products = self._students_products
        spread = student.variance @ products.diagonal() + _quadratic(student.start, self._starts_products)
        return _quadratic(student.mean, products) + spread.clamp(min=0)


def _quadratic(vectors: Tensor, matrix: Tensor) -> Tensor:
    return (vectors @ matrix * vectors).sum(-1)
