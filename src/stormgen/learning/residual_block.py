"""The residual block of the `fast` networks."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class ResidualBlock(nn.Module):
    """Two 3×3 convolutions on a residual branch, with feature-wise linear modulation between them."""

    def __init__(self, width: int, hidden_width: int | None = None) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(width, hidden_width or width, 3, padding=1)
        self.conv2 = nn.Conv2d(hidden_width or width, width, 3, padding=1)
        self.conv2.weight.data.mul_(0.3)

    def forward(self, features: Tensor, modulation: Tensor) -> Tensor:
        """Apply the block. `modulation` (batch, 2 × hidden_width, 1, 1) holds the gains, then the biases."""
        gain, bias = modulation.chunk(2, 1)
        modulated = torch.addcmul(bias, self.conv1(features), 1 + gain)
        return features + self.conv2(F.silu(modulated, inplace=True))
