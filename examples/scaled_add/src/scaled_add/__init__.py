"""x + alpha * y as a registered PyTorch operator."""

import torch

from scaled_add import _C  # noqa: F401  # registers the operator; needs torch loaded first


def scaled_add(x: torch.Tensor, y: torch.Tensor, alpha: float = 1.0) -> torch.Tensor:
    return torch.ops.scaled_add.scaled_add(x, y, alpha)
