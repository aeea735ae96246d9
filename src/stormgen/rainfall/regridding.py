"""Conservative regridding of rainfall."""

from typing import Any

import numpy as np
import scipy  # SciPy loads `sparse` on first use, which saves `info` a third of a second.
import xarray as xr

from stormgen.errors import StormGenError
from stormgen.rainfall.grid import UNLOCATED_GRID_MESSAGE, FloatArray, Grid
from stormgen.rainfall.overlaps import compute_axis_overlaps, compute_cell_overlaps
from stormgen.rainfall.record import BLOCK_VALUES, Depths, LazyRain, as_slice, create_record, get_sources
from stormgen.rainfall.validation import as_rain

MIN_COVERAGE = 0.99
_MAX_CACHED_WINDOWS = 64
_CELLS_PER_BAND = 2**17


def regrid(rain: xr.DataArray, grid: Grid) -> xr.DataArray:
    """Regrid a record to a grid in any projection, lazily, conserving the volume of water.

    Each new cell is the area-weighted mean of the cells that it overlaps (first-order conservative
    remapping). A cell with data over less than 99% of its area is missing.

    Parameters
    ----------
    rain : xarray.DataArray
        A record or a storm set.
    grid : Grid
        The target grid.

    Returns
    -------
    xarray.DataArray
        The rain in mm per step on `grid`.

    Raises
    ------
    StormGenError
        If only one of the two grids has a location on Earth.

    Examples
    --------
    >>> satellite = stormgen.open_rain("imerg/")
    >>> radar = stormgen.regrid(stormgen.open_rain("mrms/"), stormgen.Grid.from_rain(satellite))
    """
    rain = as_rain(rain, keep_step=True)
    source = Grid.from_rain(rain)
    if source == grid:
        return rain
    if source.is_unlocated != grid.is_unlocated:
        raise StormGenError(UNLOCATED_GRID_MESSAGE)
    coords = {
        name: coord.variable for name, coord in rain.coords.items() if {"x", "y"}.isdisjoint(coord.dims)
    }
    data = LazyRain(_RegriddingReader(rain, grid), (*rain.shape[:-2], *grid.shape))
    result = create_record(data, coords | grid.build_coords(), rain.attrs)
    result.encoding["sources"] = get_sources(rain)
    return result


class _Remapper:
    """The weights from a source grid to a target grid, and the source `rows` and `columns` that they use.

    Between grids in one CRS the weights are separable: `weights` maps rows and `column_weights` maps
    columns. Otherwise `weights` maps flattened cells and `column_weights` is None.
    """

    def __init__(self, source: Grid, target: Grid) -> None:
        self.target_shape = target.shape
        self.column_weights = None
        if source.has_same_crs(target):
            longitude_shift = 0.0
            if source.crs.is_geographic:
                longitude_shift = 360 * np.round((target.x.mean() - source.x.mean()) / 360)
            row_weights = compute_axis_overlaps(_get_equal_area_edges(source), _get_equal_area_edges(target))
            column_weights = compute_axis_overlaps(source.x_edges, target.x_edges - longitude_shift)
            self.rows = _find_enclosing_slice(row_weights.indices)
            self.columns = _find_enclosing_slice(column_weights.indices)
            self.weights = row_weights[:, self.rows]
            self.column_weights = column_weights[:, self.columns]
        else:
            self.weights, self.rows, self.columns = _compute_reprojection_weights(source, target)
        self.source_cell_count = (self.rows.stop - self.rows.start) * (self.columns.stop - self.columns.start)

    def _apply_weights(self, field: Depths) -> Depths:
        if self.column_weights is None:
            return (self.weights @ field.ravel()).reshape(self.target_shape)
        return (self.column_weights @ (self.weights @ field).T).T

    def remap_fields(self, fields: Depths) -> Depths:
        """Remap (..., y, x) on the source window to the target grid."""
        result = np.empty((*fields.shape[:-2], *self.target_shape), np.float32)
        previous_is_valid = None
        for index in np.ndindex(fields.shape[:-2]):
            is_valid = ~np.isnan(fields[index])
            # Radar coverage seldom changes, so it is recomputed only when the mask does.
            if previous_is_valid is None or not np.array_equal(is_valid, previous_is_valid):
                previous_is_valid = is_valid
                coverage = self._apply_weights(is_valid.astype(np.float32))
                coverage[coverage < MIN_COVERAGE] = np.nan
                zero_filled = np.zeros(is_valid.shape, np.float32)
            np.copyto(zero_filled, fields[index], where=is_valid)
            result[index] = self._apply_weights(zero_filled) / coverage
        return result


def _compute_reprojection_weights(source: Grid, target: Grid) -> tuple[scipy.sparse.csr_array, slice, slice]:
    """Return weights (target cell, source cell), and the source rows and columns that the cells index.

    Overlaps are computed for one band of rows at a time, because those of a continent take gigabytes.
    """
    target_height, target_width = target.shape
    source_height, source_width = source.shape
    band_height = max(_CELLS_PER_BAND // target_width, 1)
    band_weights = []
    for start_row in range(0, target_height, band_height):
        band_rows = slice(start_row, min(start_row + band_height, target_height))
        band = target.select_window(band_rows, slice(0, target_width))
        target_cells, source_rows, source_columns, fractions = compute_cell_overlaps(source, band)
        source_cells = source_rows * source_width + source_columns
        indices = target_cells.astype(np.int32), source_cells.astype(np.int32)
        shape = len(band.y) * target_width, source_height * source_width
        band_weights.append(scipy.sparse.csr_array((fractions.astype(np.float32), indices), shape))
    weights = scipy.sparse.vstack(band_weights, format="csr")
    del band_weights

    # Renumber the source cells, in place, from the whole grid to the window that is used.
    cell_indices = weights.indices
    rows = _find_enclosing_slice(cell_indices // source_width)
    columns = _find_enclosing_slice(cell_indices % source_width)
    window_width = columns.stop - columns.start
    window_offset = rows.start * window_width + columns.start
    cell_indices -= cell_indices // source_width * (source_width - window_width) + window_offset
    shape = target_height * target_width, (rows.stop - rows.start) * window_width
    return scipy.sparse.csr_array((weights.data, cell_indices, weights.indptr), shape), rows, columns


def _get_equal_area_edges(grid: Grid) -> FloatArray:
    """Return the row edges on a scale where length is proportional to area."""
    return np.sin(np.radians(grid.y_edges)) if grid.crs.is_geographic else grid.y_edges


def _find_enclosing_slice(indices: np.ndarray) -> slice:
    return slice(int(indices.min()), int(indices.max()) + 1) if len(indices) else slice(0, 1)


class _RegriddingReader:
    """A `ReadFunction` that reads only the source cells under the requested window, a few steps at a time."""

    def __init__(self, rain: xr.DataArray, target: Grid) -> None:
        self.variable = rain.variable
        self.present = rain["present"].values
        self.source = Grid.from_rain(rain)
        self.target = target
        self.remapper_cache: dict[tuple[int, ...], _Remapper] = {}

    def __getstate__(self) -> dict[str, Any]:
        # The weights of a continent are too large to send to workers.
        return self.__dict__ | {"remapper_cache": {}}

    def _get_remapper(self, rows: slice, columns: slice) -> _Remapper:
        key = rows.start, rows.stop, columns.start, columns.stop
        if key not in self.remapper_cache:
            if len(self.remapper_cache) >= _MAX_CACHED_WINDOWS:
                self.remapper_cache.clear()
            self.remapper_cache[key] = _Remapper(self.source, self.target.select_window(rows, columns))
        return self.remapper_cache[key]

    def __call__(self, *index: Any) -> Depths:
        *members, steps, rows, columns = index
        remapper = self._get_remapper(rows, columns)
        result = np.full((*map(len, members), len(steps), *remapper.target_shape), np.nan, np.float32)
        present_positions = np.flatnonzero(self.present[steps])
        batch_size = max(1, BLOCK_VALUES // remapper.source_cell_count)
        # Both member tuples are empty if the record has no member dimension.
        for result_member in np.ndindex(result.shape[:-3]):
            source_member = tuple(int(members[0][position]) for position in result_member)
            for start_index in range(0, len(present_positions), batch_size):
                positions = present_positions[start_index : start_index + batch_size]
                source_index = (*source_member, as_slice(steps[positions]), remapper.rows, remapper.columns)
                fields = self.variable[source_index].values
                result[*result_member, as_slice(positions)] = remapper.remap_fields(fields)
        return result
