"""Mean rainfall over a basin, from the exact overlap of its polygons with each grid cell."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy  # SciPy loads `sparse` on first use, which saves `info` a third of a second.
import shapely
import xarray as xr
from numpy.typing import NDArray
from pyproj import CRS

from stormgen.errors import Parameter, StormGenError, StormGenWarning
from stormgen.rainfall.artefacts.screen import ArtefactScreen
from stormgen.rainfall.basin import Basin
from stormgen.rainfall.grid import UNLOCATED_GRID_MESSAGE, FloatArray, Grid, get_transformer
from stormgen.rainfall.polygons import BasinLike, as_basin
from stormgen.rainfall.record import Depths, iterate_member_blocks
from stormgen.rainfall.validation import as_rain
from stormgen.runtime import Progress

type SparseArray = scipy.sparse.csr_array  # Evaluated lazily, unlike the annotation of a dataclass field.

MIN_COVERAGE = 0.999
_COVERAGE_TOLERANCE = 1e-9
_MIN_CLIPPED_VERTICES = 5000
_CLIP_TILE_CELLS = 8


@dataclass(frozen=True)
class BasinWeights:
    """Area weights of a basin's polygons on the grid window (`rows`, `columns`).

    `area_fractions[polygon, cell]` is the fraction of a polygon's area in each cell of the window, with
    cells in row-major order. `areas_km2` is the area of each polygon.
    """

    rows: slice
    columns: slice
    area_fractions: SparseArray
    areas_km2: FloatArray

    def compute_mean(self, window: Depths, min_coverage: float = MIN_COVERAGE) -> FloatArray:
        """Average (..., y, x) on the window to (..., polygon).

        The mean is NaN where less than `min_coverage` of a polygon has data.
        """
        cell_depths = window.reshape(-1, self.area_fractions.shape[1]).T
        is_valid = ~np.isnan(cell_depths)
        coverage = self.area_fractions @ is_valid
        coverage[coverage < min_coverage - _COVERAGE_TOLERANCE] = np.nan
        means = (self.area_fractions @ np.where(is_valid, cell_depths, 0)) / coverage
        return means.T.reshape(*window.shape[:-2], -1)


def compute_basin_weights(grid: Grid, basin: Basin, min_coverage: float = MIN_COVERAGE) -> BasinWeights:
    """Compute exact overlaps in an equal-area projection.

    A polygon with less than `min_coverage` of its area on the grid is refused.
    """
    if not 0 < min_coverage <= 1:
        raise StormGenError(
            t"{Parameter('min_coverage')} is {min_coverage:g}; give a fraction above 0, up to 1."
        )
    if grid.is_unlocated:
        raise StormGenError(UNLOCATED_GRID_MESSAGE)
    basin = basin.to_equal_area()
    polygons = np.array(basin.shapes)
    areas_m2 = shapely.area(polygons)
    x, y = shapely.get_coordinates(polygons).T
    column_positions, row_positions = grid.locate_points(x, y, basin.crs)
    rows = _find_enclosing_slice(row_positions, len(grid.y))
    columns = _find_enclosing_slice(column_positions, len(grid.x))
    cells = _build_cell_polygons(grid.select_window(rows, columns), basin.crs)

    polygon_indices, cell_indices = shapely.STRtree(cells).query(polygons, predicate="intersects")
    shapely.prepare(polygons)
    overlaps_m2 = shapely.area(cells[cell_indices])
    is_on_boundary = ~shapely.contains_properly(polygons[polygon_indices], cells[cell_indices])
    boundary_indices = cell_indices[is_on_boundary]
    cell_positions = np.divmod(boundary_indices, columns.stop - columns.start)
    overlaps_m2[is_on_boundary] = _compute_overlap_areas(
        polygons, polygon_indices[is_on_boundary], cells[boundary_indices], cell_positions
    )
    area_fractions = scipy.sparse.csr_array(
        (overlaps_m2 / areas_m2[polygon_indices], (polygon_indices, cell_indices)),
        shape=(len(polygons), len(cells)),
    )
    _check_coverage(grid, basin, area_fractions.sum(1), min_coverage)
    return BasinWeights(rows, columns, area_fractions, areas_m2 / 1e6)


def _compute_overlap_areas(
    polygons: NDArray[np.object_],
    polygon_indices: NDArray[np.intp],
    cells: NDArray[np.object_],
    cell_positions: tuple[NDArray[np.intp], NDArray[np.intp]],
) -> FloatArray:
    """Return the area of each cell, at (row, column) `cell_positions`, inside the polygon paired with it.

    An intersection visits every vertex, so a detailed polygon is first clipped to each tile of cells.
    """
    operands = polygons[polygon_indices]
    pairs_by_tile = defaultdict(list)
    vertex_counts = shapely.get_num_coordinates(operands).tolist()
    for pair_index, (row, column) in enumerate(zip(*cell_positions, strict=True)):
        if vertex_counts[pair_index] >= _MIN_CLIPPED_VERTICES:
            tile = row // _CLIP_TILE_CELLS, column // _CLIP_TILE_CELLS
            pairs_by_tile[polygon_indices[pair_index], tile].append(pair_index)
    for (polygon_index, _), pair_indices in pairs_by_tile.items():
        tile_box = shapely.box(*shapely.total_bounds(cells[pair_indices]))
        operands[pair_indices] = polygons[polygon_index].intersection(tile_box)
    return shapely.area(shapely.intersection(operands, cells))


def _check_coverage(grid: Grid, basin: Basin, coverage: FloatArray, min_coverage: float) -> None:
    worst_index = int(coverage.argmin())
    if coverage[worst_index] < min_coverage - _COVERAGE_TOLERANCE:
        name = f"{basin.label} ({basin.names[worst_index]})" if basin.names else basin.label
        outside_percent = 100 * (1 - coverage[worst_index])
        extent = ",".join(f"{edge:.5g}" for edge in grid.bbox)
        raise StormGenError(
            f"{name}: {outside_percent:.3g}% of it is outside the rain, which covers {extent}; "
            "give rain that covers it, or check the projection of both."
        )


def _find_enclosing_slice(positions: FloatArray, cell_count: int) -> slice:
    """Return the cells that contain `positions`, with a margin of one. The slice is never empty."""
    first, last = np.nan_to_num([positions.min() - 1, positions.max() + 1]).clip(0, cell_count - 1)
    return slice(int(first), int(last) + 1)


def _build_cell_polygons(grid: Grid, crs: CRS) -> NDArray[np.object_]:
    """Return each cell as a polygon in `crs`, in row-major order."""
    # Sides are split into segments of about 3 km, so that those of large cells keep their curvature.
    segments_per_side = int(np.clip(grid.cell_km // 3, 1, 16))
    perimeter_positions = np.arange(4 * segments_per_side) / segments_per_side
    x_offsets = np.interp(perimeter_positions, range(5), [0, 1, 1, 0, 0]) - 0.5
    y_offsets = np.interp(perimeter_positions, range(5), [0, 0, 1, 1, 0]) - 0.5
    x_centres, y_centres = np.meshgrid(grid.x, grid.y)
    x = x_centres.reshape(-1, 1) + x_offsets * grid.dx
    y = (y_centres.reshape(-1, 1) + y_offsets * grid.dy).clip(grid.y_edges[0], grid.y_edges[-1])
    return shapely.polygons(np.stack(get_transformer(grid.crs, crs).transform(x, y), -1))


def select_members_over_basin(rain: xr.DataArray, basin: Basin) -> xr.DataArray:
    """Return the members of a storm set that lie on the basin's tile, with that tile's x and y.

    A member is located at the set's x and y plus its `x_offset` and `y_offset`. If any member is excluded,
    the weights are renormalized, `pooled_tiles` is set, and the occurrence rates become NaN, because they
    were shared with the other tiles.
    """
    if "member" not in rain.dims or not {"x_offset", "y_offset"} <= set(rain.coords):
        return rain
    offsets = np.stack([np.broadcast_to(rain[f"{axis}_offset"], len(rain)) for axis in "xy"], 1)
    if not offsets.any():
        return rain
    tile_offsets, tile_index_by_member = np.unique(offsets, axis=0, return_inverse=True)
    tile_index = _find_nearest_tile(Grid.from_rain(rain), tile_offsets, basin)
    selected = rain.isel(member=np.flatnonzero(tile_index_by_member.ravel() == tile_index))
    for axis, offset in zip("xy", tile_offsets[tile_index], strict=True):
        shifted_coords = {
            axis: (axis, rain[axis].values + offset, rain[axis].attrs),
            f"{axis}_offset": ("member", np.zeros(len(selected)), {}),
        }
        selected = selected.assign_coords(shifted_coords)
    if len(tile_offsets) == 1:
        return selected

    excluded_count = len(rain) - len(selected)
    message = f"{excluded_count:,} of {len(rain):,} storms lie on other tiles, and are left out."
    warnings.warn(message, StormGenWarning, stacklevel=3)
    selected = selected.assign_attrs(pooled_tiles=1)
    selected = selected.assign_coords(rate_per_year=("member", np.full(len(selected), np.nan)))
    if "weight" in selected.coords:
        weights = selected["weight"].values
        selected = selected.assign_coords(weight=("member", weights / weights.sum()))
    return selected


def _find_nearest_tile(grid: Grid, tile_offsets: FloatArray, basin: Basin) -> int:
    """Return the index of the tile whose centre is nearest to the basin's farthest vertex."""
    x, y = shapely.get_coordinates(basin.shapes).T
    tile_size_cells = np.array(grid.shape[::-1])
    vertices_from_centre = np.stack(grid.locate_points(x, y, basin.crs), 1) - tile_size_cells / 2
    max_distances = [
        np.abs((vertices_from_centre - offset / (grid.dx, grid.dy)) / tile_size_cells).max()
        for offset in tile_offsets
    ]
    return int(np.argmin(max_distances))


def basin_rain(
    rain: xr.DataArray,
    basin: BasinLike,
    *,
    min_coverage: float = MIN_COVERAGE,
    restore: Sequence[str] = (),
    progress: Progress | None = None,
) -> xr.DataArray:
    """Compute the area-weighted mean depth over a basin in each time step.

    Parameters
    ----------
    rain : xarray.DataArray
        A record or a storm set. Of a set that spans several tiles, only the members on the basin's tile are
        used, with a warning.
    basin : Basin, path or shapely geometry
        The result of `open_basin`, a polygon file, or a geometry in longitude and latitude.
    min_coverage : float, default 0.999
        The fraction of a polygon's area that must have data. A step with less is NaN; any other is the
        mean over the area with data.
    restore : sequence of str
        Radar artefacts of a record to accept as real rain, as for `summarize`. The others are removed, with
        a warning.
    progress : callable, optional
        Called as `progress(done, total)` with the number of fields read.

    Returns
    -------
    xarray.DataArray
        `depth_mm` with dimensions ([member,] time), and a last dimension `basin` if the polygons are named.
        The coordinate `area_km2` is the area of each polygon.

    Raises
    ------
    StormGenError
        If less than `min_coverage` of a polygon is on the grid, or the rain has no location.

    Examples
    --------
    >>> depths_mm = stormgen.basin_rain(stormgen.open_rain("radar/"), "basin.shp")
    >>> max_daily_mm = depths_mm.rolling(time=24).sum().max()
    """
    basin = as_basin(basin)
    rain = select_members_over_basin(as_rain(rain, keep_step=True), basin)
    weights = compute_basin_weights(Grid.from_rain(rain), basin, min_coverage)

    def compute_means(record: xr.DataArray) -> FloatArray:
        means_mm = np.full((*record.shape[:-2], len(weights.areas_km2)), np.nan)
        for index, values in iterate_member_blocks(record.isel(y=weights.rows, x=weights.columns), progress):
            means_mm[index] = weights.compute_mean(values, min_coverage)
        return means_mm

    depths_mm, artefacts = ArtefactScreen.create(rain, restore).run_pass(compute_means, interpolate=True)
    artefacts.warn()

    coords = {
        name: coord.variable
        for name, coord in rain.coords.items()
        if name != "crs" and {"x", "y"}.isdisjoint(coord.dims)
    }
    attrs = {name: value for name, value in rain.attrs.items() if name != "grid_mapping"}
    result = xr.DataArray(depths_mm, coords, dims=(*rain.dims[:-2], "basin"), name="depth_mm", attrs=attrs)
    result = result.assign_coords(area_km2=("basin", weights.areas_km2))
    return result.assign_coords(basin=list(basin.names)) if basin.names else result.squeeze("basin")
