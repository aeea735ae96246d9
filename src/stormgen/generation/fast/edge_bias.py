"""Compensation for the pattern network's bias toward the edges of a large grid.

The network is trained on small windows. On a larger grid, rain that leaves the middle is replaced too
slowly, and since each hour's mean is prescribed, the edges receive the rest.
"""

import numpy as np
import torch
from torch import Tensor

UNBIASED_SIDE_CELLS = 48
REFERENCE_SIDE_CELLS = 128
REFERENCE_OFFSET = 0.36
"""The offset in the middle of the reference grid, in pattern units, fitted with benchmarks/evenness.py."""


def compute_edge_compensation(shape: tuple[int, ...]) -> Tensor:
    """Return the offset (y, x) to add to each hour's pattern: zero at the edges and highest in the middle."""
    strength = np.interp(max(shape), [UNBIASED_SIDE_CELLS, REFERENCE_SIDE_CELLS], [0, REFERENCE_OFFSET])
    along_y, along_x = (torch.sin(torch.pi * (torch.arange(size) + 0.5) / size) for size in shape)
    return float(strength) * torch.outer(along_y, along_x)
