"""Conversion between cells and the square blocks on which the storm's structure is drawn."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

BLOCK_CELLS = 4
"""The side of a block: 12 km for the shipped model."""
CORE_BLOCKS = 3
"""The side of the square over which a storm's core is measured: about 1,000 km² for the shipped model."""


def average_blocks(depths: Tensor) -> Tensor:
    """Return the mean of the valid cells in each block of `depths` (..., y, x), or NaN if there are none."""
    fields = depths.reshape(-1, 1, *depths.shape[-2:])
    totals = F.avg_pool2d(fields.nan_to_num(0), BLOCK_CELLS)
    valid_fractions = F.avg_pool2d((~fields.isnan()).to(fields.dtype), BLOCK_CELLS)
    return (totals / valid_fractions).reshape(*depths.shape[:-2], *totals.shape[-2:])


def interpolate_blocks(values: Tensor, mode: str = "bicubic") -> Tensor:
    """Interpolate `values` (batch, channel, y, x) from blocks to cells."""
    return F.interpolate(values, scale_factor=float(BLOCK_CELLS), mode=mode)


def create_positions(shape: Sequence[int]) -> np.ndarray:
    """Return the position x + iy of each block (y, x), so that one complex product zooms and rotates."""
    return np.arange(shape[1]) + 1j * np.arange(shape[0])[:, None]


def resample_blocks(values: Tensor, positions: np.ndarray, padding_mode: str) -> Tensor:
    """Interpolate `values` (batch, channel, y, x) at the complex `positions` (batch, y, x)."""
    row_count, column_count = values.shape[2:]
    fractions = np.stack([positions.real / (column_count - 1), positions.imag / (row_count - 1)], -1)
    return F.grid_sample(values, values.new_tensor(2 * fractions - 1), "bicubic", padding_mode, True)


def extend_into_missing(values: Tensor) -> Tensor:
    """Fill NaN blocks of `values` (batch, channel, y, x) from adjacent valid blocks, and the rest with zero.

    Interpolation then sees no artificial drop to zero at the edge of the grid or of radar coverage.
    """
    is_missing = values.isnan()
    totals = F.avg_pool2d(values.nan_to_num(0), 3, stride=1, padding=1)
    valid_fractions = F.avg_pool2d((~is_missing).to(values.dtype), 3, stride=1, padding=1)
    return torch.where(is_missing, totals / valid_fractions.clamp(min=1e-6), values)


def measure_core(block_depths_mm: Tensor) -> Tensor:
    """Return the concentration and the duration of the core of each storm (batch, time, y, x), as (batch, 2).

    The core is the square of `CORE_BLOCKS` with the largest total. Its concentration is that total over the
    grid mean, and its duration in hours is that total over its wettest hour.
    """
    hourly_mm = F.avg_pool2d(block_depths_mm.nan_to_num(0), CORE_BLOCKS, stride=1).flatten(2)
    core_total_mm, core_indices = hourly_mm.sum(1).max(1)
    core_peak_mm = hourly_mm.amax(1).gather(1, core_indices[:, None])[:, 0]
    mean_total_mm = block_depths_mm.nanmean((2, 3)).nansum(1)
    return torch.stack([core_total_mm / mean_total_mm, core_total_mm / core_peak_mm], 1)
