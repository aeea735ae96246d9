"""Choose the projection, cell size and extent of an exported grid."""

from dataclasses import dataclass

import numpy as np
import shapely
from pyproj import CRS

from stormgen.errors import Parameter, StormGenError
from stormgen.rainfall import Basin, Grid, compute_basin_weights
from stormgen.rainfall.grid import (
    LONLAT,
    MAX_CELLS,
    UNLOCATED_GRID_MESSAGE,
    FloatArray,
    get_transformer,
    parse_crs,
)

SHG_CRS = CRS.from_epsg(5070)
"""The projection of HEC's Standard Hydrologic Grid."""
SHG_CELL_SIZES_KM = (2.0, 1.0, 0.5, 0.2, 0.1, 0.05, 0.02)
"""The standard cell sizes, descending from the usual one."""

# The margin around a basin, in source cells if those are larger. Model meshes extend past the basin, and
# SFINCS treats the outermost cells as dry.
_MARGIN_CELLS = 2
_TARGET_CELLS_ACROSS_BASIN = 40
_MIN_SUBDIVISION = 2
_MAX_SUBDIVISION = 8
_KM_PER_DEGREE = 111.2
_EDGE_TOLERANCE_CELLS = 1e-3
_AREA_OF_USE_TOLERANCE_DEGREES = 10


@dataclass(frozen=True)
class GridRequirements:
    """The constraints that a format places on its grid."""

    square_cells: bool = False
    """Cells must be square and in a map projection, not in degrees."""
    standard_lattice: bool = False
    """Cell edges must be multiples of the cell size, as HEC requires. The default is the SHG."""
    is_interpolated: bool = False
    """The model interpolates between cells, so they must be small and extend past the area."""


def build_export_grid(
    source: Grid,
    requirements: GridRequirements,
    basin: Basin | None,
    to_crs: str | CRS | None,
    cell_km: float | None,
) -> Grid:
    """Return a grid that covers `basin`, or all of `source`, in the linear unit of its projection.

    Source cells are retained if they meet the `requirements`. Otherwise cells are at most half their size,
    because cells of the same size but another shape would smooth the rain across the basin boundary.
    """
    if source.is_unlocated:
        raise StormGenError(UNLOCATED_GRID_MESSAGE)
    if cell_km is not None and not 0 < cell_km < np.inf:
        raise StormGenError(t"{Parameter('cell_km')} is {cell_km:g}; give a size above zero.")
    if basin is not None:
        compute_basin_weights(source, basin)  # Rejects a basin that the rain does not cover.

    crs = _choose_projection(source, requirements, basin, to_crs)
    subdivision = _choose_subdivision(source, requirements, basin)
    is_source_aligned = cell_km is None and _can_use_source_lattice(source, requirements, crs)
    if is_source_aligned:
        crs = source.crs
        origin = source.bounds[:2]
        if not requirements.is_interpolated:
            subdivision = 1
        cell_sizes = np.array([source.dx, source.dy]) / subdivision
    else:
        default_cell_km = (
            SHG_CELL_SIZES_KM[0] if requirements.standard_lattice else source.cell_km / subdivision
        )
        export_cell_km = cell_km or default_cell_km
        subdivision = max(1, int(source.cell_km / export_cell_km + 1e-6))
        origin = (0.0, 0.0)
        significant_digits = 6 if cell_km else 2
        cell_sizes = np.full(2, float(f"{export_cell_km / _get_unit_km(crs):.{significant_digits}g}"))

    margin_cells = 0
    if basin is not None:
        margin_cells = _MARGIN_CELLS * subdivision
    elif requirements.is_interpolated:
        margin_cells = _MARGIN_CELLS
    lower_corner, upper_corner = (_compute_extent(source, basin, crs) - origin) / cell_sizes
    start_indices = np.floor(lower_corner + _EDGE_TOLERANCE_CELLS) - margin_cells
    stop_indices = np.ceil(upper_corner - _EDGE_TOLERANCE_CELLS) + margin_cells
    if is_source_aligned and not requirements.is_interpolated:
        start_indices = start_indices.clip(0)
        stop_indices = np.minimum(stop_indices, source.shape[::-1])
    if np.prod(stop_indices - start_indices) > MAX_CELLS:
        raise StormGenError(
            t"The export would exceed the limit of {MAX_CELLS:,} cells; "
            t"give {Parameter('basin')} or a larger {Parameter('cell_km')}."
        )
    x, y = (
        origin[axis] + cell_sizes[axis] * (np.arange(start_indices[axis], stop_indices[axis]) + 0.5)
        for axis in (0, 1)
    )
    return Grid(x, y, crs, *cell_sizes)


def _choose_subdivision(source: Grid, requirements: GridRequirements, basin: Basin | None) -> int:
    """Return the default number of exported cells along the side of a source cell."""
    if basin is None:
        return _MIN_SUBDIVISION
    target_subdivision = source.cell_km * _TARGET_CELLS_ACROSS_BASIN / np.sqrt(basin.areas_km2.sum())
    subdivision = int(np.clip(np.ceil(target_subdivision), _MIN_SUBDIVISION, _MAX_SUBDIVISION))
    # SFINCS shifts the rain half a cell to the north-east, so its cells are halved again.
    return 2 * subdivision if requirements.is_interpolated else subdivision


def _can_use_source_lattice(source: Grid, requirements: GridRequirements, crs: CRS) -> bool:
    if requirements.standard_lattice or not crs.equals(source.crs, ignore_axis_order=True):
        return False
    return not requirements.square_cells or bool(np.isclose(source.dx, source.dy, rtol=1e-5))


def _get_unit_km(crs: CRS) -> float:
    return _KM_PER_DEGREE if crs.is_geographic else crs.axis_info[0].unit_conversion_factor / 1000


def _choose_projection(
    source: Grid, requirements: GridRequirements, basin: Basin | None, to_crs: str | CRS | None
) -> CRS:
    if basin is None:
        longitude, latitude = source.centre
    else:
        longitude, latitude = get_transformer(basin.to_equal_area().crs, LONLAT).transform(0, 0)
    longitude = (longitude + 180) % 360 - 180
    if to_crs is None:
        return _choose_default_projection(source, requirements, longitude, latitude)

    crs = parse_crs(str(to_crs))
    if crs.is_compound:  # A model's .prj file often includes a vertical datum.
        crs = crs.sub_crs_list[0]
    if not (crs.is_projected or (crs.is_geographic and not requirements.square_cells)):
        raise StormGenError(
            t"{Parameter('to_crs')} is {crs.name}, which has no square cells; give a map projection."
        )
    if not _is_in_area_of_use(crs, longitude, latitude, _AREA_OF_USE_TOLERANCE_DEGREES):
        raise StormGenError(
            t"{Parameter('to_crs')} is {crs.name}, whose area of use does not include the rain at "
            t"{longitude:.1f}, {latitude:.1f}; check its code."
        )
    return SHG_CRS if crs.equals(SHG_CRS, ignore_axis_order=True) else crs


def _choose_default_projection(
    source: Grid, requirements: GridRequirements, longitude: float, latitude: float
) -> CRS:
    """Return the SHG or the source projection where the format allows, or else the local UTM zone."""
    if requirements.standard_lattice:
        if _is_in_area_of_use(SHG_CRS, longitude, latitude, 0):
            return SHG_CRS
    else:
        has_rotated_pole = source.crs.is_geographic and source.crs.is_derived  # GeoTIFF cannot encode this.
        needs_true_scale = requirements.square_cells or requirements.is_interpolated or has_rotated_pole
        if source.is_true_to_scale or not needs_true_scale:
            return source.crs
    first_zone_epsg = 32601 if latitude >= 0 else 32701
    return CRS.from_epsg(first_zone_epsg + int((longitude + 180) // 6))


def _is_in_area_of_use(crs: CRS, longitude: float, latitude: float, tolerance_degrees: float) -> bool:
    if crs.area_of_use is None:
        return True
    west, south, east, north = crs.area_of_use.bounds
    if east < west:  # The area crosses the antimeridian.
        east += 360
    is_longitude_inside = (longitude - west + tolerance_degrees) % 360 <= east - west + 2 * tolerance_degrees
    return is_longitude_inside and south - tolerance_degrees <= latitude <= north + tolerance_degrees


def _compute_extent(source: Grid, basin: Basin | None, crs: CRS) -> FloatArray:
    """Return ((left, bottom), (right, top)) in `crs` of the basin or, without one, of the source grid."""
    if basin is None:
        bounds = get_transformer(source.crs, crs).transform_bounds(*source.bounds, densify_pts=200)
        extent = np.reshape(bounds, (2, 2))
    else:
        basin = basin.to_equal_area()
        vertex_x, vertex_y = shapely.get_coordinates(basin.shapes).T
        vertices = np.transpose(get_transformer(basin.crs, crs).transform(vertex_x, vertex_y))
        if crs.is_geographic and source.crs.is_geographic:  # The source's longitudes may run from 0 to 360.
            vertices[:, 0] -= 360 * np.round((vertices[:, 0] - source.x.mean()) / 360)
        extent = np.array([vertices.min(0), vertices.max(0)])
    if not (np.isfinite(extent).all() and (extent[0] < extent[1]).all()):
        raise StormGenError(
            t"The rain's extent cannot be projected to {crs.name}; "
            t"give {Parameter('basin')}, or another {Parameter('to_crs')}."
        )
    return extent
