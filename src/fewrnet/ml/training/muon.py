"""The Muon optimizer, for convolution kernels as well as matrices.

`torch.optim.Muon` always computes in bfloat16, which triples the step time on a CPU without native support.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

MOMENTUM = 0.95
NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.775, 2.0315
NEWTON_SCHULZ_STEPS = 5


class Muon(torch.optim.Optimizer):
    """Muon, scaled to match AdamW's update size at the same learning rate. `kernels` must be channels-last."""

    def __init__(
        self, kernels: Iterable[Tensor], learning_rate: float, weight_decay: float, precision: torch.dtype
    ) -> None:
        self._kernels, self._weight_decay, self._precision = list(kernels), weight_decay, precision
        # Each matrix is a view, so an update to it also updates its kernel.
        matrices = [kernel.detach().movedim(1, -1).view(len(kernel), -1) for kernel in self._kernels]
        super().__init__(matrices, {"lr": learning_rate})

    def step(self) -> None:  # type: ignore[override]
        """Update every kernel that has a gradient."""
        (group,) = self.param_groups
        updates_by_shape = defaultdict(list)  # Matrices of one shape are orthogonalized as one batch.
        for kernel, matrix in zip(self._kernels, group["params"], strict=True):
            if kernel.grad is not None:
                gradient = kernel.grad.movedim(1, -1).flatten(1)
                if not self.state[matrix]:
                    self.state[matrix]["momentum_buffer"] = torch.zeros_like(matrix)
                momentum = self.state[matrix]["momentum_buffer"]
                nesterov_update = gradient.lerp(momentum.lerp_(gradient, 1 - MOMENTUM), MOMENTUM)
                updates_by_shape[matrix.shape].append((matrix, nesterov_update))
        decay_factor = 1 - group["lr"] * self._weight_decay
        for shape, pairs in updates_by_shape.items():
            matrices, updates = zip(*pairs, strict=True)
            directions = _orthogonalize_matrices(torch.stack(updates).to(self._precision)).float()
            for matrix, step in zip(matrices, directions * (0.2 * max(shape) ** 0.5 * group["lr"]), strict=True):
                matrix.mul_(decay_factor).sub_(step)


def _orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Bring all singular values of a batch of matrices near 1 by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalize_matrices(matrices.mT).mT
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrices @ matrices.mT
        matrices = matrices.baddbmm(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), matrices, beta=linear)
    return matrices
