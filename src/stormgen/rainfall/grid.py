"""The georeferenced grid of a rainfall record, and helpers for coordinate reference systems."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray
from pyproj import CRS, Transformer
from pyproj.exceptions import ProjError

from stormgen.errors import Parameter, StormGenError
from stormgen.plurals import format_count

type FloatArray = NDArray[np.float64]

LONLAT = CRS.from_epsg(4326)
MAX_CELLS = 200_000_000
UNLOCATED_GRID_MESSAGE = (
    t"These storms were generated without a location, so they have no place on Earth; "
    t"give `generate` a history or {Parameter('bbox')}."
)
_UNLOCATED_CRS_NAME = "No particular place"  # Stored in files, so it must not change.


@lru_cache(maxsize=64)
def parse_crs(text: str) -> CRS:
    """Return the CRS for an EPSG code, a PROJ string or WKT."""
    try:
        return CRS.from_user_input(text)
    except ProjError as error:
        raise StormGenError(f"{text[:60]!r} is not a projection; give one such as EPSG:5070.") from error


def check_grid_size(row_count: int, column_count: int) -> None:
    """Refuse an empty or oversized grid. Call this before allocating the size that a file header claims."""
    if min(row_count, column_count) < 1 or row_count * column_count > MAX_CELLS:
        raise StormGenError(
            f"A grid of {row_count:,} × {column_count:,} cells is outside the limits of 1 to "
            f"{MAX_CELLS:,} cells; choose another area or cell size."
        )


def create_equal_area_crs(lon: float, lat: float) -> CRS:
    """Return the Lambert azimuthal equal-area projection in metres, with north up at the given centre."""
    return parse_crs(f"+proj=laea +lon_0={lon:.6f} +lat_0={lat:.6f} +datum=WGS84 +units=m")


@lru_cache(maxsize=64)
def get_transformer(source: CRS, target: CRS) -> Transformer:
    """Return a cached coordinate transformer that puts easting before northing in both systems."""
    return Transformer.from_crs(source, target, always_xy=True)


@lru_cache(maxsize=64)
def _get_grid_mapping_attrs(crs: CRS) -> dict[str, Any]:
    return crs.to_cf()


@dataclass(frozen=True, eq=False)
class Grid:
    """A regular grid of cells in a coordinate reference system.

    Two grids are equal if they have the same CRS and shape, and their edges agree within 1% of a cell.

    Parameters
    ----------
    x, y : array_like
        Evenly spaced, ascending cell centres: metres if `crs` is projected, degrees if it is geographic.
    crs : pyproj.CRS or str
        The coordinate reference system, or its EPSG code, PROJ string or WKT.
    dx, dy : float, optional
        Cell width and height, in the units of `x` and `y`. Each is required only if its axis has one cell,
        and is otherwise computed from the centres.

    Raises
    ------
    StormGenError
        If the centres are uneven or descending, `crs` is unknown, or there are over 200 million cells.

    Examples
    --------
    >>> grid = stormgen.Grid([1500, 4500, 7500], [721_500, 724_500], "EPSG:5070")
    >>> grid.shape, grid.cell_km
    ((2, 3), 3.0)
    >>> grid = stormgen.Grid.from_rain(stormgen.open_rain("rain.nc"))
    """

    x: FloatArray
    y: FloatArray
    crs: CRS
    dx: float = 0.0
    dy: float = 0.0

    def __post_init__(self) -> None:
        if not isinstance(self.crs, CRS):
            object.__setattr__(self, "crs", parse_crs(str(self.crs)))
        check_grid_size(len(self.y), len(self.x))
        for axis in "xy":
            centres = np.asarray(getattr(self, axis), float)
            mean_spacing = (centres[-1] - centres[0]) / (len(centres) - 1) if len(centres) > 1 else 0.0
            cell_size = mean_spacing or getattr(self, f"d{axis}")
            expected_centres = centres[0] + cell_size * np.arange(len(centres))
            if not (cell_size > 0 and np.abs(centres - expected_centres).max() <= 0.05 * cell_size):
                raise StormGenError(
                    f"The {axis} coordinates are not two or more evenly spaced, ascending cell centres; "
                    "put the rain on a regular grid first."
                )
            object.__setattr__(self, axis, centres)
            object.__setattr__(self, f"d{axis}", float(cell_size))

    @classmethod
    def from_rain(cls, rain: xr.DataArray | xr.Dataset) -> Grid:
        """Return the grid of a record, or of any slice of one."""
        x, y = rain["x"], rain["y"]
        return cls(
            np.atleast_1d(x.values),
            np.atleast_1d(y.values),
            parse_crs(rain["crs"].attrs["crs_wkt"]),
            x.attrs.get("cell_size", 0.0),
            y.attrs.get("cell_size", 0.0),
        )

    @classmethod
    def create_unlocated(cls, shape: tuple[int, int], cell_km: float) -> Grid:
        """Create (rows, columns) square cells with no location, for storms generated without a history."""
        crs_json = create_equal_area_crs(0, 0).to_json_dict() | {"name": _UNLOCATED_CRS_NAME}
        return cls.create_centred(shape, cell_km, parse_crs(CRS.from_json_dict(crs_json).to_wkt()))

    @classmethod
    def create_centred(cls, shape: tuple[int, int], cell_km: float, crs: CRS) -> Grid:
        """Create (rows, columns) square cells centred on the origin of a projection."""
        cell_m = 1000.0 * cell_km
        y, x = ((np.arange(count) - (count - 1) / 2) * cell_m for count in shape)
        return cls(x, y, crs, cell_m, cell_m)

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Grid)
            and self.shape == other.shape
            and np.allclose(self.bounds, other.bounds, rtol=0, atol=0.01 * min(self.dx, self.dy))
            and self.has_same_crs(other)
        )

    def __hash__(self) -> int:
        return hash(self.shape)

    def __repr__(self) -> str:
        return f"<Grid of {self}>"

    def __str__(self) -> str:
        width_km, height_km = self.sides_km
        size_text = f"{width_km:.3g} × {height_km:.3g} km"
        if self.crs.is_geographic:
            size_text = f"{self.dx:.4g}° × {self.dy:.4g}° ({size_text})"
        return (
            f"{format_count(self.shape[0], 'row')} × {format_count(self.shape[1], 'column')} of {size_text}"
        )

    def has_same_crs(self, other: Grid) -> bool:
        return self.crs.equals(other.crs, ignore_axis_order=True)

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows and of columns."""
        return len(self.y), len(self.x)

    @property
    def is_unlocated(self) -> bool:
        """True for a grid from `create_unlocated`."""
        return self.crs.name == _UNLOCATED_CRS_NAME

    @property
    def x_edges(self) -> FloatArray:
        return self.x[0] + self.dx * (np.arange(len(self.x) + 1) - 0.5)

    @property
    def y_edges(self) -> FloatArray:
        edges = self.y[0] + self.dy * (np.arange(len(self.y) + 1) - 0.5)
        return edges.clip(-90, 90) if self.crs.is_geographic else edges

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        """The outer edges (left, bottom, right, top) in the grid's own coordinates."""
        x_edges, y_edges = self.x_edges, self.y_edges
        return x_edges[0], y_edges[0], x_edges[-1], y_edges[-1]

    @property
    def bbox(self) -> tuple[float, float, float, float]:
        """West, south, east and north in degrees. East exceeds west, even across the date line."""
        west, south, east, north = get_transformer(self.crs, LONLAT).transform_bounds(*self.bounds)
        if east < west:
            east += 360
        return west, south, east, north

    @cached_property
    def centre(self) -> tuple[float, float]:
        """The longitude and latitude of the grid's centre."""
        return get_transformer(self.crs, LONLAT).transform(self.x.mean(), self.y.mean())

    @cached_property
    def _ground_sides_km(self) -> tuple[float, float]:
        """The width and height on the ground of a cell at the grid's centre."""
        # The midpoints of its left, right, bottom and top sides.
        x = self.x.mean() + self.dx * np.array([-0.5, 0.5, 0, 0])
        y = self.y.mean() + self.dy * np.array([0, 0, -0.5, 0.5])
        x_m, y_m = get_transformer(self.crs, create_equal_area_crs(*self.centre)).transform(x, y)
        width_km, height_km = np.hypot(x_m[1::2] - x_m[::2], y_m[1::2] - y_m[::2]) / 1000
        return float(width_km), float(height_km)

    @property
    def is_true_to_scale(self) -> bool:
        """True if map metres are ground metres within 15%, as on radar grids but not in Web Mercator."""
        nominal_sides_km = self.dx / 1000, self.dy / 1000
        return self.crs.is_projected and bool(np.allclose(self._ground_sides_km, nominal_sides_km, rtol=0.15))

    @property
    def sides_km(self) -> tuple[float, float]:
        """A cell's width and height: nominal if the projection is true to scale, else at the centre."""
        return (self.dx / 1000, self.dy / 1000) if self.is_true_to_scale else self._ground_sides_km

    @property
    def cell_km(self) -> float:
        """The side of a square with the area of one cell."""
        return round(float(np.sqrt(np.prod(self.sides_km))), 6)

    def has_cell_size(self, cell_km: float) -> bool:
        """Return True if both sides of a cell are within 5% of `cell_km`."""
        return bool(np.allclose(self.sides_km, cell_km, rtol=0.05))

    def select_window(self, rows: slice, columns: slice) -> Grid:
        return Grid(self.x[columns], self.y[rows], self.crs, self.dx, self.dy)

    def subdivide_cells(self, factor: int) -> Grid:
        """Return a grid of the same area, with each cell split into `factor` × `factor` cells."""
        offsets = (np.arange(factor) + 0.5) / factor - 0.5
        x = (self.x[:, None] + self.dx * offsets).ravel()
        y = (self.y[:, None] + self.dy * offsets).ravel()
        return Grid(x, y, self.crs, self.dx / factor, self.dy / factor)

    def compute_corners(self, crs: CRS) -> tuple[FloatArray, FloatArray]:
        """Return the x and y of the cell corners in `crs`, each of shape (rows + 1, columns + 1)."""
        return get_transformer(self.crs, crs).transform(*np.meshgrid(self.x_edges, self.y_edges))

    def locate_points(self, x: ArrayLike, y: ArrayLike, crs: CRS) -> tuple[FloatArray, FloatArray]:
        """Return points in `crs` as fractional (column, row), measured from the grid's lower-left corner."""
        east, north = get_transformer(crs, self.crs).transform(np.asarray(x, float), np.asarray(y, float))
        if self.crs.is_geographic:
            east = east - 360 * np.round((east - self.x.mean()) / 360)
        return (east - self.x[0]) / self.dx + 0.5, (north - self.y[0]) / self.dy + 0.5

    def compute_cell_areas_km2(self) -> FloatArray:
        """Return the ground area of each cell, with dimensions (y, x)."""
        x, y = self.compute_corners(create_equal_area_crs(*self.centre))
        # The area of a quadrilateral is half the cross product of its diagonals.
        cross_product = (x[1:, 1:] - x[:-1, :-1]) * (y[1:, :-1] - y[:-1, 1:])
        cross_product -= (y[1:, 1:] - y[:-1, :-1]) * (x[1:, :-1] - x[:-1, 1:])
        return np.abs(cross_product) / 2e6

    def build_coords(self) -> dict[str, xr.Variable]:
        """Return the CF coordinates `x`, `y` and `crs`."""
        if self.crs.is_geographic:
            names_and_units = {"x": ("longitude", "degrees_east"), "y": ("latitude", "degrees_north")}
        else:
            names_and_units = {"x": ("projection_x_coordinate", "m"), "y": ("projection_y_coordinate", "m")}
        coords = {"crs": xr.Variable((), np.int32(0), _get_grid_mapping_attrs(self.crs))}
        for axis, (standard_name, units) in names_and_units.items():
            attrs = {
                "standard_name": standard_name,
                "units": units,
                "axis": axis.upper(),
                "cell_size": getattr(self, f"d{axis}"),
            }
            coords[axis] = xr.Variable(axis, getattr(self, axis), attrs)
        return coords
