"""Map a storm's basin depth over all positions, by FFT convolution.

The basin's footprint on the source grid changes with the projection's scale and convergence, so each tile of
positions has its own kernel. The map is approximate within a tile; `PlacementSearch` verifies its choices.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import batched, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stormgen.frequency.basin_convolution import BasinMeans
from stormgen.rainfall import Grid
from stormgen.rainfall.record import BLOCK_VALUES, Depths
from stormgen.transposition.geometry import Position, Remapping, TargetBasin, TransposedGrid

type ReadWindow = Callable[[range, slice, slice], Depths]
"""Returns mm (time, y, x) for steps, rows and columns."""

_TILE_KM = 400
_MIN_TILE_CELLS = 64
_MAX_POLEWARD_STRETCH = 12
_BATCH_VALUES = 2**20


class DepthMap(NamedTuple):
    """The largest basin depth in any window, and that window's first step, as (offset, row, column).

    The depth is -inf where the basin has no complete window, and outside the allowed positions.
    """

    depths_mm: Depths
    start_indices: NDArray[np.int32]


class _Tile(NamedTuple):
    rows: slice
    columns: slice
    radius: int
    compute_means: BasinMeans


class DepthMapper:
    """Maps storms on one `grid`, for the centroid positions in `is_allowed` (y, x). It needs at least one.

    Each of `offsets` is a rotation and a shift from the cell centre, by under a cell, and has its own map.
    With `min_fraction`, tiles that cannot reach that fraction of the largest depth are skipped.
    """

    def __init__(
        self,
        grid: Grid,
        is_allowed: NDArray[np.bool_],
        target: TargetBasin,
        offsets: Sequence[Position],
        min_fraction: float = 0,
    ) -> None:
        self.is_allowed = is_allowed
        self.offsets = offsets
        self._min_fraction = min_fraction
        self._tiles = list(_iterate_tiles(grid, is_allowed, target, offsets))
        self._radius = max((tile.radius for tile in self._tiles), default=0)
        self._rows, self._columns = (
            slice(max(indices[0] - self._radius, 0), min(indices[-1] + 1 + self._radius, length))
            for indices, length in zip(_list_occupied_indices(is_allowed), grid.shape, strict=True)
        )

    def compute_map(self, read_window: ReadWindow, steps: range, window_steps: int) -> DepthMap:
        """Return the map of the depth in `window_steps` consecutive `steps`."""
        shape = (len(self.offsets), *self.is_allowed.shape)
        depth_map = DepthMap(np.full(shape, -np.inf, np.float32), np.zeros(shape, np.int32))
        batch_size = max(1, _BATCH_VALUES // self.is_allowed.size)
        start_index = steps.start
        max_depth_mm = -1.0
        padding = [(0, 0), (self._radius, self._radius), (self._radius, self._radius)]
        window_totals = self._iterate_window_totals(read_window, steps, window_steps)
        for batch in batched(window_totals, batch_size, strict=False):
            totals_mm = np.pad(np.array(batch), padding, constant_values=np.nan)
            windows_mm = [self._select_window(totals_mm, tile) for tile in self._tiles]
            upper_bounds_mm = np.array([np.fmax.reduce(window_mm, axis=None) for window_mm in windows_mm])
            for tile_index in np.argsort(-upper_bounds_mm):
                if upper_bounds_mm[tile_index] >= self._min_fraction * max_depth_mm:
                    tile = self._tiles[tile_index]
                    self._update_tile(depth_map, tile, windows_mm[tile_index], start_index)
                    max_depth_mm = max(max_depth_mm, depth_map.depths_mm[:, tile.rows, tile.columns].max())
            start_index += len(batch)
        return depth_map

    def _select_window(self, totals_mm: Depths, tile: _Tile) -> Depths:
        """Return the part of the padded `totals_mm` that the basin covers in any position of `tile`."""
        rows, columns = (
            slice(
                part.start - window.start + self._radius - tile.radius,
                part.stop - window.start + self._radius + tile.radius,
            )
            for part, window in ((tile.rows, self._rows), (tile.columns, self._columns))
        )
        return totals_mm[:, rows, columns]

    def _update_tile(self, depth_map: DepthMap, tile: _Tile, window_mm: Depths, start_index: int) -> None:
        for offset_index, means_mm in enumerate(tile.compute_means(window_mm)):
            index = (offset_index, tile.rows, tile.columns)
            best_mm = depth_map.depths_mm[index]
            means_mm = np.where(np.isnan(means_mm), -np.inf, means_mm).reshape(-1, *best_mm.shape)
            batch_best_mm = means_mm.max(0)
            is_better = (batch_best_mm > best_mm) & self.is_allowed[tile.rows, tile.columns]
            best_mm[is_better] = batch_best_mm[is_better]
            depth_map.start_indices[index][is_better] = start_index + means_mm.argmax(0)[is_better]

    def _iterate_window_totals(
        self, read_window: ReadWindow, steps: range, window_steps: int
    ) -> Iterator[Depths]:
        """Yield each window's total (y, x), with NaN in cells that have a missing step in it."""
        shape = (self._rows.stop - self._rows.start, self._columns.stop - self._columns.start)
        total_mm = np.zeros(shape)
        missing_counts = np.zeros(shape, np.int32)
        # Only fields that leave a later window are retained, so a single window needs no history.
        retained_fields: deque[Depths] = deque()
        block_steps = max(1, BLOCK_VALUES // total_mm.size)
        for block_start in range(0, len(steps), block_steps):
            block = read_window(steps[block_start:][:block_steps], self._rows, self._columns)
            for step_index, field in enumerate(block, block_start):
                total_mm += np.fmax(field, 0)  # Replaces NaN, much faster than a masked sum.
                missing_counts += np.isnan(field)
                if step_index + window_steps < len(steps):
                    retained_fields.append(field)
                if step_index >= window_steps:
                    expired_field = retained_fields.popleft()
                    total_mm -= np.fmax(expired_field, 0)
                    missing_counts -= np.isnan(expired_field)
                if step_index + 1 >= window_steps:
                    yield np.where(missing_counts, np.nan, total_mm).astype(np.float32)


def _list_occupied_indices(mask: NDArray[np.bool_]) -> tuple[list[int], list[int]]:
    """Return the rows, and the columns, that have a True cell."""
    return np.flatnonzero(mask.any(1)).tolist(), np.flatnonzero(mask.any(0)).tolist()


def _iterate_tiles(
    grid: Grid, is_allowed: NDArray[np.bool_], target: TargetBasin, offsets: Sequence[Position]
) -> Iterator[_Tile]:
    tile_cells = max(_MIN_TILE_CELLS, int(_TILE_KM / grid.cell_km))
    row_slices, column_slices = (
        [
            slice(start_index, min(start_index + tile_cells, indices[-1] + 1))
            for start_index in range(indices[0], indices[-1] + 1, tile_cells)
        ]
        for indices in _list_occupied_indices(is_allowed)
    )
    for rows, columns in product(row_slices, column_slices):
        if not is_allowed[rows, columns].any():
            continue
        centre = (columns.start + columns.stop) // 2, (rows.start + rows.stop) // 2
        kernels = _compute_kernels(grid, *centre, offsets, target)
        if kernels:
            factors = [np.ones(is_allowed[rows, columns].shape, np.float32)] * len(kernels)
            yield _Tile(rows, columns, len(kernels[0]) // 2, BasinMeans(kernels, factors))


def _compute_kernels(
    grid: Grid, column: int, row: int, offsets: Sequence[Position], target: TargetBasin
) -> list[Depths]:
    """Return the basin's area fractions in the cells around one cell centre, for each of `offsets`.

    The list is empty where the footprint is degenerate, as it is at the pole of a grid in degrees.
    """
    window = target.basin_window
    corner_x, corner_y = np.meshgrid(window.x_edges, window.y_edges)
    corner_offsets = [
        np.subtract(
            TransposedGrid.from_position(grid, offset.shift(column, row)).locate_points(
                corner_x, corner_y, window.crs
            ),
            np.reshape([column + 0.5, row + 0.5], (2, 1, 1)),
        )
        for offset in offsets
    ]
    max_offset = np.abs(corner_offsets).max()
    nominal_offset = np.hypot(corner_x, corner_y).max() / (1000 * min(grid.sides_km))
    if not max_offset < _MAX_POLEWARD_STRETCH * nominal_offset + 1:
        return []

    # The footprint may extend beyond `grid`, so it is computed on a grid that is centred on the position.
    radius = int(max_offset) + 1
    cell_offsets = np.arange(-radius, radius + 1)
    local_grid = Grid(grid.x[column] + grid.dx * cell_offsets, grid.y[row] + grid.dy * cell_offsets, grid.crs)
    kernels = []
    for offset in offsets:
        weights = Remapping.from_position(local_grid, offset.shift(radius, radius), window).weights
        kernel = np.zeros(local_grid.shape, np.float32)
        footprint = kernel[weights.rows, weights.columns]
        footprint.flat = (target.weights.area_fractions @ weights.area_fractions).toarray()
        kernels.append(kernel)
    return kernels
