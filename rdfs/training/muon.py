"""Muon (Jordan and colleagues, 2024) for convolutions. Torch's own takes only matrices."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

_MOMENTUM = 0.9
# The root mean square of an update, in learning rates. Adam's is about 0.2.
_UPDATE_SIZE = 0.35
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)


class Muon(torch.optim.Optimizer):
    """The optimiser. It orthogonalises each filter's momentum by Newton–Schulz steps in `dtype`."""

    def __init__(
        self,
        filters: Sequence[nn.Parameter],
        lr: float | Tensor,
        weight_decay: float,
        dtype: torch.dtype,
    ) -> None:
        super().__init__(filters, {"lr": lr, "weight_decay": weight_decay})
        self.dtype = dtype if dtype == torch.bfloat16 else torch.float32

    @staticmethod
    def suits(weight: nn.Parameter) -> bool:
        """Convolutions over several channels; first and depthwise layers stay with Adam."""
        return weight.ndim == 4 and weight.shape[1] not in (1, 3)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for weight in group["params"]:
            if weight.grad is None:
                continue
            state = self.state[weight]
            if not state:
                state["momentum"] = torch.zeros_like(weight)
            ahead = weight.grad.lerp(state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM), _MOMENTUM)
            # In this order a channels-last filter is a matrix without a copy.
            rows = ahead.permute(0, 2, 3, 1)
            update = _orthogonal(rows.flatten(1), self.dtype)
            size = _UPDATE_SIZE * max(update.shape) ** 0.5
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.sub_(update.reshape(rows.shape).permute(0, 3, 1, 2) * (group["lr"] * size))


def _orthogonal(matrix: Tensor, dtype: torch.dtype) -> Tensor:
    """The matrix with its singular values pushed towards 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonal(matrix.T, dtype).T
    a, b, c = _NEWTON_SCHULZ
    matrix = (matrix / (matrix.norm() + 1e-12)).to(dtype)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix
