"""Compute hourly statistics of each tile of a record."""

import numpy as np
import xarray as xr
from numpy.lib.recfunctions import unstructured_to_structured

from stormgen.catalog.splits import Span
from stormgen.catalog.tiles import Tile
from stormgen.rainfall.record import BLOCK_VALUES
from stormgen.runtime import Progress
from stormgen.storms.descriptors import CURVE_NAMES, compute_hourly_curves
from stormgen.storms.motion import motion

SERIES_NAMES = (*CURVE_NAMES, "detected_fraction", "speed_cells_h")

_MOTION_RADIUS_HOURS = 2
_MIN_BLOCK_HOURS = 12


def compute_tile_series(
    rain: xr.DataArray,
    observed_runs: list[Span],
    tiles: dict[str, Tile],
    is_covered: np.ndarray,
    wet_mm: float,
    min_coverage: float,
    progress: Progress | None = None,
) -> dict[str, np.ndarray]:
    """Return, for each tile, a structured array (time,) with the fields `SERIES_NAMES`.

    `detected_fraction` is the fraction of cells with at least `wet_mm`. Values are NaN outside
    `observed_runs`, and in hours when under `min_coverage` of the tile's covered cells have data, because
    the storm may lie in the missing part.
    """
    series = np.full((len(tiles), len(rain), len(SERIES_NAMES)), np.nan, np.float32)
    block_hours = max(BLOCK_VALUES // is_covered.size, _MIN_BLOCK_HOURS)
    for run_start, run_stop in observed_runs:
        for block_start in range(run_start, run_stop, block_hours):
            block_stop = min(block_start + block_hours, run_stop)
            # Motion estimates use adjacent hours, so blocks overlap to make them independent of block edges.
            read_start = max(block_start - _MOTION_RADIUS_HOURS - 1, run_start)
            read_stop = min(block_stop + _MOTION_RADIUS_HOURS, run_stop)
            fields = rain[read_start:read_stop].to_numpy()
            block_hours_in_read = slice(block_start - read_start, block_stop - read_start)
            for tile_index, (rows, columns) in enumerate(tiles.values()):
                min_valid_cells = min_coverage * is_covered[rows, columns].sum()
                statistics = _compute_hourly_statistics(fields[:, rows, columns], min_valid_cells, wet_mm)
                series[tile_index, block_start:block_stop] = statistics[block_hours_in_read]
            if progress:
                progress(block_stop, observed_runs[-1][1])
    return dict(zip(tiles, unstructured_to_structured(series, names=SERIES_NAMES), strict=True))


def _compute_hourly_statistics(fields: np.ndarray, min_valid_cells: float, wet_mm: float) -> np.ndarray:
    """Return (time, statistic) for one tile's `fields`, with the columns in the order of `SERIES_NAMES`."""
    valid_cell_counts = np.isfinite(fields).sum((1, 2))
    detected_fraction = (fields >= wet_mm).sum((1, 2)) / np.maximum(valid_cell_counts, 1)
    speed_cells_h = np.hypot(*motion(fields, _MOTION_RADIUS_HOURS).T)
    statistics = np.column_stack([compute_hourly_curves(fields), detected_fraction, speed_cells_h])
    statistics[valid_cell_counts < min_valid_cells] = np.nan
    return statistics
