"""Shifting, padding and cropping of a batch of grids, each by its own offset."""

import numpy as np
import torch
from torch import Tensor

from stormgen.learning.device import copy_to_device


def reflect_indices(indices: np.ndarray, size: int) -> np.ndarray:
    """Map `indices` into range(size) by symmetric reflection at both ends."""
    wrapped = indices % (2 * size)
    return np.minimum(wrapped, 2 * size - 1 - wrapped)


def gather_cells(maps: Tensor, rows: np.ndarray, columns: np.ndarray) -> Tensor:
    """Return `maps` (batch, channel, y, x) at each case's `rows` (batch, m) and `columns` (batch, n)."""
    row_starts = copy_to_device(rows[:, :, None] * maps.shape[3], maps, torch.int64)
    indices = row_starts + copy_to_device(columns[:, None], maps, torch.int64)
    cells = maps.flatten(2).gather(2, indices.flatten(1)[:, None].expand(-1, maps.shape[1], -1))
    return cells.unflatten(2, indices.shape[1:])
