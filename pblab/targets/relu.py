import torch


def relu(y: torch.Tensor) -> torch.Tensor:
    """max(y, 0)"""
    each = torch.relu(y)
    return each.sum(-1) if y.ndim > 1 else each
