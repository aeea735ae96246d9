"""The rigid motion that takes a storm to a basin, and the conservative remapping that follows from it.

Each point keeps its geodesic distance and its azimuth, plus the rotation, relative to a source point that
moves to the basin's centroid. Ground distances and areas are therefore unchanged, in any projection.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import scipy  # SciPy loads `sparse` on first use.
import shapely
from numpy.typing import ArrayLike
from pyproj import CRS, Geod

from stormgen.errors import Parameter, StormGenError
from stormgen.rainfall import Basin, BasinWeights, Grid, compute_basin_weights
from stormgen.rainfall.grid import (
    LONLAT,
    FloatArray,
    check_grid_size,
    create_equal_area_crs,
    get_transformer,
)
from stormgen.rainfall.overlaps import compute_cell_overlaps
from stormgen.rainfall.record import Depths
from stormgen.rainfall.regridding import MIN_COVERAGE

_ELLIPSOID = Geod(ellps="WGS84")
_EARTH_DIAMETER_M = 12_742_014
# A cell on the basin's boundary mixes rain from both sides. That is unbiased in a random position, but lowers
# the depth in the maximum position, where the rain inside is heavier, so that needs finer cells.
COARSE_CELLS_ACROSS_BASIN = 20
FINE_CELLS_ACROSS_BASIN = 50
# Cells of the source's own size, but not aligned with it, would smooth the rain and lower its peaks.
_MIN_SUBDIVISION = 2
_MAX_SUBDIVISION = 24
_MARGIN_FRACTION = 0.25


class Position(NamedTuple):
    """The source point that moves to the basin's centroid, and the storm's clockwise rotation about it.

    `column` and `row` are fractional cell indices, so whole numbers are cell centres.
    """

    column: float
    row: float
    rotation_degrees: float

    def shift(self, columns: float, rows: float) -> Position:
        return Position(self.column + columns, self.row + rows, self.rotation_degrees)

    def compute_lonlat(self, source: Grid) -> tuple[float, float]:
        """Return the point's longitude, from -180 to 180, and its latitude."""
        x = source.x[0] + self.column * source.dx
        y = source.y[0] + self.row * source.dy
        longitude, latitude = get_transformer(source.crs, LONLAT).transform(x, y)
        return (longitude + 180) % 360 - 180, latitude


@dataclass(frozen=True, eq=False)
class TransposedGrid(Grid):
    """A source grid after transposition. It locates points of the target's equal-area projection only."""

    origin_lonlat: tuple[float, float] = (0.0, 0.0)
    rotation_degrees: float = 0.0

    @classmethod
    def from_position(cls, source: Grid, position: Position) -> Self:
        origin_lonlat = position.compute_lonlat(source)
        return cls(
            source.x, source.y, source.crs, source.dx, source.dy, origin_lonlat, position.rotation_degrees
        )

    def locate_points(self, x: ArrayLike, y: ArrayLike, crs: CRS) -> tuple[FloatArray, FloatArray]:
        x_m, y_m = np.asarray(x, float), np.asarray(y, float)
        azimuths = np.arctan2(x_m, y_m)
        azimuths_degrees = np.degrees(azimuths) - self.rotation_degrees
        # The radius in a Lambert azimuthal projection is the chord of the geodesic.
        half_angle_sines = np.hypot(x_m, y_m) / _EARTH_DIAMETER_M
        distances_m = _EARTH_DIAMETER_M * np.arcsin(half_angle_sines)
        origin_lon, origin_lat = (np.full(distances_m.shape, degrees) for degrees in self.origin_lonlat)
        longitudes, latitudes, _ = _ELLIPSOID.fwd(origin_lon, origin_lat, azimuths_degrees, distances_m)
        return super().locate_points(longitudes, latitudes, LONLAT)


@dataclass(frozen=True)
class Remapping:
    """The `weights` (target cell, source cell) of one position, on a window of the source grid."""

    weights: BasinWeights
    target_shape: tuple[int, int]

    @classmethod
    def from_position(cls, source: Grid, position: Position, target: Grid) -> Self:
        transposed_source = TransposedGrid.from_position(source, position)
        target_cells, rows, columns, fractions = compute_cell_overlaps(transposed_source, target)
        row_window, column_window = (
            slice(int(indices.min()), int(indices.max()) + 1) if len(indices) else slice(0, 1)
            for indices in (rows, columns)
        )
        height = row_window.stop - row_window.start
        width = column_window.stop - column_window.start
        source_cells = (rows - row_window.start) * width + columns - column_window.start
        target_count = len(target.y) * len(target.x)
        area_fractions = scipy.sparse.csr_array(
            (fractions, (target_cells, source_cells)), shape=(target_count, height * width)
        )
        areas_km2 = np.full(target_count, target.dx * target.dy / 1e6)
        return cls(BasinWeights(row_window, column_window, area_fractions, areas_km2), target.shape)

    def remap_fields(self, window: Depths) -> Depths:
        """Remap (time, y, x) on the source window. A target cell that is not covered by data is NaN."""
        depths_mm = self.weights.compute_mean(window, MIN_COVERAGE)
        return np.ascontiguousarray(depths_mm, np.float32).reshape(len(window), *self.target_shape)


@dataclass(frozen=True)
class TargetBasin:
    """The `grid` of the transposed storms, whose origin is the basin's centroid, and the basin's weights."""

    grid: Grid
    weights: BasinWeights
    centroid_lonlat: tuple[float, float]

    @classmethod
    def from_basin(
        cls,
        basin: Basin,
        source_cell_km: float,
        cells_across_basin: int,
        cell_km: float | None = None,
        margin_km: float | None = None,
    ) -> Self:
        """Cover all polygons of `basin`, and a margin around them, with equal-area cells.

        Without `cell_km`, source cells are subdivided until about `cells_across_basin` span the basin.
        """
        if cell_km is not None and not 0 < cell_km < np.inf:
            raise StormGenError(t"{Parameter('cell_km')} is {cell_km:g}; expected a size above zero.")
        if margin_km is not None and not 0 <= margin_km <= 2000:
            raise StormGenError(t"{Parameter('margin_km')} is {margin_km:g}; expected 0 to 2,000.")
        basin = basin.to_equal_area()
        polygon = shapely.union_all(basin.shapes)
        longitude, latitude = get_transformer(basin.crs, LONLAT).transform(*polygon.centroid.coords[0])
        crs = create_equal_area_crs(longitude, latitude)
        bounds_km = (
            np.reshape(get_transformer(basin.crs, crs).transform_bounds(*polygon.bounds), (2, 2)) / 1000
        )

        if cell_km is None:
            subdivision = np.ceil(source_cell_km * cells_across_basin / np.sqrt(polygon.area / 1e6))
            cell_km = float(f"{source_cell_km / subdivision.clip(_MIN_SUBDIVISION, _MAX_SUBDIVISION):.3g}")
        if margin_km is None:
            basin_length_km = np.ptp(bounds_km, axis=0).max()
            margin_km = max(source_cell_km, _MARGIN_FRACTION * basin_length_km)
        start_indices = np.floor((bounds_km[0] - margin_km) / cell_km)
        stop_indices = np.ceil((bounds_km[1] + margin_km) / cell_km)
        check_grid_size(*(stop_indices - start_indices).astype(int)[::-1])
        cell_m = 1000 * cell_km
        x, y = (cell_m * (np.arange(start_indices[axis], stop_indices[axis]) + 0.5) for axis in (0, 1))
        grid = Grid(x, y, crs, cell_m, cell_m)
        weights = compute_basin_weights(grid, Basin((polygon,), basin.crs, label=basin.label))
        return cls(grid, weights, (longitude, latitude))

    @property
    def basin_window(self) -> Grid:
        """The part of `grid` that `weights` refers to."""
        return self.grid.select_window(self.weights.rows, self.weights.columns)

    def compute_distance_km(self, lonlat: tuple[float, float]) -> float:
        """Return the geodesic distance from the basin's centroid to a point."""
        return _ELLIPSOID.inv(*self.centroid_lonlat, *lonlat)[2] / 1000
