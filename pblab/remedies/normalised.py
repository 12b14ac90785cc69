import torch
from torch import Tensor

from pblab._rule.remedy import Remedy
from pblab._rule.rule import Example


class Normalised(Remedy):
    """J ← J/|J| after each step

    The spherical perceptron of the statistical mechanics of learning. A student of length 0 stays as it is.

    Args:
        rule: The rule to wrap.
    """

    def update_weights(self, student: Tensor, example: Example) -> Tensor:
        student = self.rule.update_weights(student, example)
        length = student.norm(dim=-1, keepdim=True)
        return student * torch.where(length > 0, 1 / length, 1)
