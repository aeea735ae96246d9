"""Divide a grid into overlapping tiles, so that the memory per hour does not grow with the grid."""

import math
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from stormgen.catalog.splits import split_evenly

MAX_TILE_SIDE_CELLS = 440
_ALIGNMENT_CELLS = (
    8  # The networks halve the resolution three times, and must pool the same cells in every tile.
)

type Window = tuple[slice, slice]
"""Row and column slices."""


class HaloTile(NamedTuple):
    """The `interior` window for which a tile gives output, and the `padded` window that it reads."""

    interior: Window
    padded: Window

    def crop_halo(self, field: Tensor) -> Tensor:
        """Return the interior of a `field` that covers the padded window."""
        rows, columns = (
            slice(interior.start - padded.start, interior.stop - padded.start)
            for interior, padded in zip(self.interior, self.padded, strict=True)
        )
        return field[..., rows, columns]


def get_full_window(shape: tuple[int, int]) -> Window:
    """Return the window that covers a grid of `shape`."""
    return slice(0, shape[0]), slice(0, shape[1])


def list_halo_tiles(shape: tuple[int, int], factor: int, halo_cells: int) -> list[HaloTile]:
    """Return tiles that cover `shape`, aligned to `factor` cells and padded by at least `halo_cells`."""
    unit_cells = math.lcm(factor, _ALIGNMENT_CELLS)
    padding_cells = math.ceil(halo_cells / unit_cells) * unit_cells

    def split_axis(size: int) -> list[tuple[slice, slice]]:
        """Return the interior and padded slices of each tile along one axis."""
        slices = []
        for units in split_evenly(0, math.ceil(size / unit_cells), MAX_TILE_SIDE_CELLS // unit_cells):
            start = units.start * unit_cells
            stop = units.stop * unit_cells
            interior = slice(start, min(stop, size))
            padded = slice(max(start - padding_cells, 0), min(stop + padding_cells, size))
            slices.append((interior, padded))
        return slices

    return [
        HaloTile(interior=(rows, columns), padded=(padded_rows, padded_columns))
        for (rows, padded_rows), (columns, padded_columns) in product(
            split_axis(shape[0]), split_axis(shape[1])
        )
    ]


def interpolate_regions(regional_values: Tensor, shape: tuple[int, int], window: Window) -> Tensor:
    """Return one `window` of `regional_values` (..., y, x), interpolated bilinearly to a grid of `shape`."""
    device = regional_values.device
    row_weights = _compute_linear_weights(regional_values.shape[-2], shape[0], window[0], device)
    column_weights = _compute_linear_weights(regional_values.shape[-1], shape[1], window[1], device)
    return row_weights @ regional_values @ column_weights.T


def _compute_linear_weights(region_count: int, cell_count: int, cells: slice, device: torch.device) -> Tensor:
    """Return interpolation weights (cell, region) for `cells` of an axis with `cell_count` cells."""
    cell_centres = torch.arange(cells.start, cells.stop, device=device) + 0.5
    positions = (cell_centres * (region_count / cell_count) - 0.5).clamp(0, region_count - 1)
    return (1 - (positions[:, None] - torch.arange(region_count, device=device)).abs()).relu()
