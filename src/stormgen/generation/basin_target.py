"""The grid and the cell weights of a request for a depth on a basin."""

import math

import numpy as np

from stormgen.errors import Parameter, StormGenError
from stormgen.generation.controls import MAX_HOURLY_DEPTH_MM
from stormgen.generation.preset import BasinTarget
from stormgen.rainfall import Basin, Grid
from stormgen.rainfall.basin_averaging import compute_basin_weights

GRID_TO_BASIN_EXTENT = 1.5
"""A grid is enlarged until its sides are at least this multiple of the basin's."""


def create_grid_around_basin(basin: Basin, shape: tuple[int, int], cell_km: float) -> Grid:
    """Return an equal-area grid centred on `basin`, with at least `shape` (y, x) cells."""
    projected = basin.to_equal_area()
    bounds_m = np.abs([polygon.bounds for polygon in projected.shapes])
    half_extents_m = bounds_m[:, 1::2].max(), bounds_m[:, 0::2].max()
    row_count, column_count = (
        max(size, math.ceil(GRID_TO_BASIN_EXTENT * 2 * half_extent_m / (1000 * cell_km)))
        for size, half_extent_m in zip(shape, half_extents_m, strict=True)
    )
    return Grid.create_centred((row_count, column_count), cell_km, projected.crs)


def create_basin_target(basin: Basin, grid: Grid, depth_mm: float, hours: int) -> BasinTarget:
    """Return the target of `depth_mm` in `hours` over all polygons of `basin`, which must lie on `grid`."""
    max_depth_mm = MAX_HOURLY_DEPTH_MM * hours**0.5
    if not 1 <= depth_mm <= max_depth_mm:
        raise StormGenError(
            t"{Parameter('basin_depth_mm')} is {depth_mm:g}; expected 1 to {max_depth_mm:.0f} mm in {hours} "
            t"hours, a limit above the world record."
        )
    weights = compute_basin_weights(grid, basin)
    area_fractions = np.zeros(grid.shape)
    window = area_fractions[weights.rows, weights.columns]
    window.flat = weights.areas_km2 @ weights.area_fractions
    return BasinTarget(area_fractions / area_fractions.sum(), depth_mm)
