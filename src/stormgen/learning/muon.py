"""The Muon optimizer (Jordan et al., 2024): momentum, with each layer's update orthogonalized.

`torch.optim.Muon` rejects convolution kernels and computes in bfloat16, which is slow on most laptops.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

NEWTON_SCHULZ_STEPS = 5


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Move every singular value of `matrices` (batch, row, column) to about one, by Newton-Schulz steps."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    estimate = matrices.mT if is_tall else matrices
    estimate = estimate / (estimate.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = estimate @ estimate.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        estimate = torch.baddbmm(estimate, polynomial, estimate, beta=3.4445)
    return estimate.mT if is_tall else estimate


class Muon(torch.optim.Optimizer):
    """Muon for convolution kernels. Updates are scaled like AdamW's, so one learning rate serves both."""

    def __init__(self, kernels: Iterable[Tensor], weight_decay: float, momentum: float = 0.95) -> None:
        super().__init__(kernels, {"lr": 0.0, "weight_decay": weight_decay, "momentum": momentum})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            # Kernels of one shape are orthogonalized together, which saves most of the time on a GPU.
            kernels_by_shape = defaultdict(list)
            for kernel in group["params"]:
                if kernel.grad is not None:
                    kernels_by_shape[kernel.shape].append(kernel)
            for kernels in kernels_by_shape.values():
                directions = [self._apply_momentum(kernel, group["momentum"]) for kernel in kernels]
                updates = orthogonalize_matrices(torch.stack(directions))
                step_size = 0.2 * group["lr"] * max(updates.shape[1:]) ** 0.5
                for kernel, update in zip(kernels, updates, strict=True):
                    kernel.mul_(1 - group["lr"] * group["weight_decay"])
                    kernel.add_(update.reshape(kernel.shape), alpha=-step_size)

    def _apply_momentum(self, kernel: Tensor, momentum: float) -> Tensor:
        """Update the momentum buffer of `kernel`, and return its Nesterov direction as a matrix."""
        assert kernel.grad is not None
        gradient = kernel.grad.flatten(1)
        state = self.state[kernel]
        if not state:
            state["momentum_buffer"] = torch.zeros_like(gradient)
        return gradient.lerp(state["momentum_buffer"].lerp_(gradient, 1 - momentum), momentum)
