"""Crop a record to a bounding box, and choose the grid for a new cell size."""

import math
from collections.abc import Sequence

import numpy as np
import xarray as xr

from stormgen.errors import Parameter, StormGenError
from stormgen.rainfall.artefacts.screen import remove_artefacts_on_reading
from stormgen.rainfall.basin import Basin
from stormgen.rainfall.basin_averaging import compute_basin_weights
from stormgen.rainfall.grid import LONLAT, MAX_CELLS, FloatArray, Grid, create_equal_area_crs, get_transformer
from stormgen.rainfall.record import DESCRIPTORS
from stormgen.rainfall.regridding import regrid
from stormgen.rainfall.validation import as_rain

_BBOX = Parameter("bbox")
_CELL_KM = Parameter("cell_km")


def crop_to_bbox(rain: xr.DataArray, bbox: Sequence[float]) -> xr.DataArray:
    """Return the smallest window of the record that contains `bbox` (west, south, east, north in degrees)."""
    rain = as_rain(rain, keep_step=True)
    rows, columns = _find_bbox_window(Grid.from_rain(rain), bbox)
    return rain.isel(y=rows, x=columns)


def crop_to_basin(rain: xr.DataArray, basin: Basin, margin_km: float = 0) -> xr.DataArray:
    """Return the window of the record that contains `basin` and `margin_km` around it."""
    grid = Grid.from_rain(rain)
    weights = compute_basin_weights(grid, basin)
    margin_cells = math.ceil(margin_km / min(grid.sides_km))
    rows, columns = (
        slice(max(span.start - margin_cells, 0), span.stop + margin_cells)
        for span in (weights.rows, weights.columns)
    )
    return rain.isel(y=rows, x=columns)


def convert(
    rain: xr.DataArray,
    cell_km: float | None = None,
    bbox: Sequence[float] | None = None,
    *,
    picked: bool = False,
    restore: Sequence[str] = (),
) -> xr.DataArray:
    """Crop a record to a bounding box and regrid it to square cells, lazily.

    A grid within 5% of `cell_km` keeps its cells. Otherwise, a projected grid that is true to scale keeps
    its projection and its lower-left corner, and loses any partial cells at the far edges. Any other grid is
    reprojected to a local equal-area projection with north up.

    Parameters
    ----------
    rain : xarray.DataArray
        A record or a storm set.
    cell_km : float, optional
        The side of a new cell, in km. By default the cells are unchanged.
    bbox : sequence of 4 floats, optional
        West, south, east and north, in degrees. The default is the whole grid.
    picked : bool, default False
        Mark the record as picked storms, not continuous weather, by setting the attribute `selected` to 1.
    restore : sequence of str
        Radar artefacts to accept as real rain, as for `summarize`. The others are removed if the cells
        change, because no later screening could detect them. Unchanged cells keep every value.

    Returns
    -------
    xarray.DataArray
        The rain in mm per step on the new grid. A storm set loses its descriptors if the grid changes.

    Raises
    ------
    StormGenError
        If `bbox` is invalid or outside the grid, or `cell_km` gives no cells or over 200 million.

    Examples
    --------
    >>> rain = stormgen.convert(stormgen.open_rain("mrms/"), 3, (-97.5, 28.4, -93.4, 31.9))
    >>> stormgen.write_rain(rain, "houston_3km.nc")
    """
    rain = as_rain(rain, keep_step=True)
    if picked:
        rain = rain.assign_attrs(selected=1)
    source = Grid.from_rain(rain)
    window = source if bbox is None else source.select_window(*_find_bbox_window(source, bbox))
    if cell_km is not None and not 0 < cell_km < np.inf:
        raise StormGenError(t"{_CELL_KM} is {cell_km:g}; give a size above zero.")
    if cell_km is None or window.has_cell_size(cell_km):
        if bbox is None or window == source:
            return rain
        return _drop_descriptors(crop_to_bbox(rain, bbox))

    estimated_cell_count = window.x.size * window.y.size * (window.cell_km / cell_km) ** 2
    if estimated_cell_count > MAX_CELLS:
        raise StormGenError(
            t"Cells of {cell_km:g} km would number over {MAX_CELLS:,}, the limit; "
            t"give a larger {_CELL_KM} or a smaller {_BBOX}."
        )
    if window.is_true_to_scale:
        target = _create_aligned_grid(source, window, cell_km)
    else:
        target = create_grid_over_bbox(_intersect_bbox(window, bbox), cell_km)
    return _drop_descriptors(regrid(remove_artefacts_on_reading(rain, restore), target))


def _drop_descriptors(rain: xr.DataArray) -> xr.DataArray:
    """Remove the members' descriptors, which are valid only on the grid where they were computed."""
    return rain.drop_vars([*DESCRIPTORS, "first_storm_end_h", "censored"], errors="ignore")


def _create_aligned_grid(source: Grid, window: Grid, cell_km: float) -> Grid:
    """Cover `window` with whole cells, counted from the corner of `source` so that all windows align."""
    cell_m = 1000.0 * cell_km
    centres = []
    for source_edges, window_edges in (source.x_edges, window.x_edges), (source.y_edges, window.y_edges):
        origin = source_edges[0]
        start_index = np.floor((window_edges[0] - origin) / cell_m + 1e-4)
        stop_index = np.ceil((window_edges[-1] - origin) / cell_m - 1e-4)
        whole_cell_count = np.floor((source_edges[-1] - origin) / cell_m + 1e-4)
        cell_indices = np.arange(start_index, min(stop_index, whole_cell_count))
        if not len(cell_indices):
            raise StormGenError(
                t"No whole cell of {cell_km:g} km fits in the area; give a smaller {_CELL_KM}."
            )
        centres.append(origin + cell_m * (cell_indices + 0.5))
    x, y = centres
    return Grid(x, y, source.crs, cell_m, cell_m)


def _intersect_bbox(grid: Grid, bbox: Sequence[float] | None) -> tuple[float, float, float, float]:
    """Return the part of `bbox` inside the grid's bounding box, or all of the latter if `bbox` is None."""
    if bbox is None:
        return grid.bbox
    grid_west, grid_south, grid_east, grid_north = grid.bbox
    west, south, east, north = _align_longitudes(_normalize_bbox(bbox), grid)
    return max(grid_west, west), max(grid_south, south), min(grid_east, east), min(grid_north, north)


def _align_longitudes(bbox: Sequence[float], grid: Grid) -> tuple[float, float, float, float]:
    """Shift `bbox` by the multiple of 360° that brings it nearest to the grid."""
    west, south, east, north = bbox
    grid_west, _, grid_east, _ = grid.bbox
    shift = 360 * round((grid_west + grid_east - west - east) / 720)
    return west + shift, south, east + shift, north


def create_grid_over_bbox(bbox: Sequence[float], cell_km: float) -> Grid:
    """Cover `bbox`, in degrees, with square cells in an equal-area projection centred on it, north up."""
    west, south, east, north = _normalize_bbox(bbox)
    if east - west > 120:
        raise StormGenError(t"The area spans too much of the globe for square cells; give a smaller {_BBOX}.")
    crs = create_equal_area_crs((west + east) / 2, (south + north) / 2)
    cell_m = 1000.0 * cell_km
    centres = []
    for boundary_m in get_transformer(LONLAT, crs).transform(*_sample_boundary(west, south, east, north)):
        cell_indices = np.arange(np.floor(boundary_m.min() / cell_m), np.ceil(boundary_m.max() / cell_m))
        centres.append(cell_m * (cell_indices + 0.5))
    x, y = centres
    return Grid(x, y, crs, cell_m, cell_m)


def _normalize_bbox(bbox: Sequence[float]) -> tuple[float, float, float, float]:
    """Validate `bbox`, and return it with east above 180 if it crosses the date line."""
    if len(bbox) == 4:
        west, south, east, north = bbox
        if west > 90 and east < -90:
            east += 360
        if -360 <= west < east <= 360 and -90 <= south < north <= 90:
            return west, south, east, north
    raise StormGenError(t"{_BBOX} {_format_bbox(bbox)} is not a box; give west,south,east,north in degrees.")


def _sample_boundary(west: float, south: float, east: float, north: float) -> tuple[FloatArray, FloatArray]:
    """Return the longitudes and latitudes of 64 points along each side of a box."""
    perimeter_positions = np.linspace(0, 4, 257)
    lon = np.interp(perimeter_positions, range(5), [west, east, east, west, west])
    lat = np.interp(perimeter_positions, range(5), [south, south, north, north, south])
    return lon, lat


def _find_bbox_window(grid: Grid, bbox: Sequence[float]) -> tuple[slice, slice]:
    """Return the rows and columns of the cells that overlap `bbox`."""
    _check_seam(grid, bbox)
    # The box is clipped first, because a projection can fold or fail far from the area it was defined for.
    west, south, east, north = _intersect_bbox(grid, bbox)
    if west < east and south < north:
        boundary = _sample_boundary(west, south, east, north)
        column_positions, row_positions = grid.locate_points(*boundary, LONLAT)
        rows = _find_overlapping_cells(row_positions, len(grid.y))
        columns = _find_overlapping_cells(column_positions, len(grid.x))
        if rows.start < rows.stop and columns.start < columns.stop:
            return rows, columns
    raise StormGenError(
        t"{_BBOX} {_format_bbox(bbox)} is outside the rain, which covers {_format_bbox(grid.bbox)}; "
        t"give west,south,east,north in degrees, with western longitudes negative."
    )


def _check_seam(grid: Grid, bbox: Sequence[float]) -> None:
    """Refuse a box that crosses the meridian where a global grid starts and ends."""
    west, _, east, _ = _align_longitudes(_normalize_bbox(bbox), grid)
    grid_west, _, grid_east, _ = grid.bbox
    is_grid_global = grid_east - grid_west > 359
    crosses_edge = west < grid_west - 1 or east > grid_east + 1
    if is_grid_global and crosses_edge and east - west < 359:
        raise StormGenError(
            t"{_BBOX} {_format_bbox(bbox)} crosses the grid's seam at {grid_west:.0f}°; keep to one side."
        )


def _find_overlapping_cells(positions: FloatArray, cell_count: int) -> slice:
    """Return the cells that the range of `positions` overlaps by more than 1% of a cell."""
    start_index = int(np.floor(positions.min() + 0.01))
    stop_index = int(np.ceil(positions.max() - 0.01))
    return slice(max(0, start_index), min(cell_count, stop_index))


def _format_bbox(bbox: Sequence[float]) -> str:
    return ",".join(f"{edge:.5g}" for edge in bbox)
