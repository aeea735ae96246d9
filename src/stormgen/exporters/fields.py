"""Read a storm's fields on the exported grid, and fill the gaps that may be filled."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import xarray as xr
from scipy import ndimage

from stormgen.rainfall import Basin, Grid, compute_basin_weights, regrid
from stormgen.rainfall.gaps import interpolate_gaps
from stormgen.rainfall.record import BLOCK_VALUES, Depths

_EDGE_TOLERANCE_CELLS = 0.002


class RegriddedRain:
    """A record, or the storms of one tile, lazily regridded to the exported `grid`.

    A cell that extends past the edge of the data has no mean. If it touches the basin, it takes the nearest
    valid cell's depth in steps when the whole basin has data. With `is_padded`, so do all other empty cells.
    """

    def __init__(self, rain: xr.DataArray, grid: Grid, basin: Basin | None, is_padded: bool) -> None:
        self.source_grid = Grid.from_rain(rain)
        self.grid = grid
        self.is_padded = is_padded
        self.rain = regrid(rain, grid)
        self.basin_weights = None if basin is None else compute_basin_weights(grid, basin)

    @cached_property
    def is_required(self) -> np.ndarray:
        """A mask (y, x) of cells that touch the basin or, without one, lie entirely on the source grid."""
        weights = self.basin_weights
        if weights is not None:
            is_required = np.zeros(self.grid.shape, bool)
            window = is_required[weights.rows, weights.columns]
            window[:] = (weights.area_fractions.sum(0) > 0).reshape(window.shape)
            return is_required

        corner_x, corner_y = np.meshgrid(self.grid.x_edges, self.grid.y_edges)
        column_positions, row_positions = self.source_grid.locate_points(corner_x, corner_y, self.grid.crs)
        row_count, column_count = self.source_grid.shape
        is_inside = (
            (column_positions > -_EDGE_TOLERANCE_CELLS)
            & (column_positions < column_count + _EDGE_TOLERANCE_CELLS)
            & (row_positions > -_EDGE_TOLERANCE_CELLS)
            & (row_positions < row_count + _EDGE_TOLERANCE_CELLS)
        )
        return is_inside[1:, 1:] & is_inside[1:, :-1] & is_inside[:-1, 1:] & is_inside[:-1, :-1]

    def iter_frames(
        self, member_index: int | None, steps: slice, basin_depths_mm: np.ndarray | None, max_gap_steps: int
    ) -> FrameIterator:
        """Return the frames of one storm. `member_index` is None if the rain has no members."""
        depths = self.rain.variable if member_index is None else self.rain.variable[member_index]
        return FrameIterator(self, depths[steps], basin_depths_mm, max_gap_steps)


class FrameIterator:
    """Yields the field (y, x) of each step of one storm, reading in blocks. Iterate over it only once.

    Afterwards, `is_step_missing` marks the steps with missing required cells, and `basin_totals_mm` is each
    sub-basin's total depth on the exported grid.
    """

    def __init__(
        self,
        regridded: RegriddedRain,
        depths: xr.Variable,
        basin_depths_mm: np.ndarray | None,
        max_gap_steps: int,
    ) -> None:
        self.is_step_missing = np.zeros(len(depths), bool)
        self.basin_totals_mm: np.ndarray | float = 0.0
        self._regridded = regridded
        self._depths = depths
        self._max_gap_steps = max_gap_steps
        if basin_depths_mm is None:
            self._is_basin_complete = np.zeros(len(depths), bool)
        else:
            self._is_basin_complete = ~np.isnan(basin_depths_mm).any(1)
        self._cached_missing_mask = np.zeros(0, bool)
        self._cached_nearest_indices: tuple[np.ndarray, ...] = ()

    def __iter__(self) -> Iterator[Depths]:
        block_steps = max(1, BLOCK_VALUES // self._regridded.is_required.size)
        weights = self._regridded.basin_weights
        for start_index in range(0, len(self._depths), block_steps):
            block = self._read_block(start_index, start_index + block_steps)
            for step_index, frame in enumerate(block, start_index):
                is_complete = self._fill_edge_cells(frame, bool(self._is_basin_complete[step_index]))
                self.is_step_missing[step_index] = not is_complete
            if weights is not None:
                self.basin_totals_mm += weights.compute_mean(block[:, weights.rows, weights.columns]).sum(0)
            yield from block

    def _read_block(self, start_index: int, stop_index: int) -> Depths:
        """Read a range of steps and interpolate its short gaps, using steps on both sides of the range."""
        read_start = max(0, start_index - self._max_gap_steps)
        depths_mm = np.array(self._depths[read_start : stop_index + self._max_gap_steps].values)
        if self._max_gap_steps:
            interpolate_gaps(depths_mm, self._max_gap_steps)
        return depths_mm[start_index - read_start : stop_index - read_start]

    def _fill_edge_cells(self, frame: Depths, is_basin_complete: bool) -> bool:
        """Fill eligible cells of `frame` in place, and return whether all required cells have data."""
        is_missing = np.isnan(frame)
        is_required_missing = is_missing & self._regridded.is_required
        if is_missing.all() or (is_required_missing.any() and not is_basin_complete):
            return False
        should_fill = is_missing if self._regridded.is_padded else is_required_missing
        if should_fill.any():
            frame[should_fill] = frame[self._find_nearest_valid_cells(is_missing)][should_fill]
        return True

    def _find_nearest_valid_cells(self, is_missing: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the indices of each cell's nearest valid cell. Cached, as the mask rarely changes."""
        if not np.array_equal(is_missing, self._cached_missing_mask):
            indices = ndimage.distance_transform_edt(is_missing, return_distances=False, return_indices=True)
            self._cached_missing_mask = is_missing
            self._cached_nearest_indices = tuple(indices)
        return self._cached_nearest_indices
