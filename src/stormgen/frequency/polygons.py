"""Basins and domains that are defined by coordinates instead of a polygon file."""

from collections.abc import Sequence

import numpy as np
import shapely

from stormgen.errors import Parameter, StormGenError
from stormgen.rainfall import Basin
from stormgen.rainfall.grid import LONLAT

_POINT_SIDE_DEGREES = 1e-5
_MAX_CIRCLE_AREA_KM2 = 1_000_000


def box_outline(bbox: Sequence[float]) -> Basin:
    """Return a basin or transposition domain for `bbox`: west, south, east and north, in degrees."""
    west, south, east, north = bbox
    label = f"The box {west:g},{south:g},{east:g},{north:g}"
    if not (-360 <= west < east <= 360 and -90 <= south < north <= 90):
        raise StormGenError(f"{label} is not west,south,east,north in degrees; check the order.")
    return Basin((shapely.box(west, south, east, north),), LONLAT, label=label)


def point_outline(lon: float, lat: float) -> Basin:
    """Return a basin that receives the rain of the one cell that contains `lon`, `lat`, in degrees."""
    label = f"The point {lon:g},{lat:g}"
    if not (abs(lon) <= 360 and abs(lat) < 90):
        raise StormGenError(f"{label} is not longitude,latitude in degrees; check the order.")
    # The square is offset from the point, so that a point on a cell boundary selects only one cell.
    near_offset = _POINT_SIDE_DEGREES
    far_offset = 2 * _POINT_SIDE_DEGREES
    square = shapely.box(lon + near_offset, lat + near_offset, lon + far_offset, lat + far_offset)
    return Basin((square,), LONLAT, label=label)


def create_circles(basin: Basin, areas_km2: Sequence[float]) -> Basin:
    """Return circles of `areas_km2`, centred on the centroid of all polygons of `basin`."""
    if not all(0 < area <= _MAX_CIRCLE_AREA_KM2 for area in areas_km2):
        raise StormGenError(
            t"{Parameter('areas_km2')} is {list(areas_km2)}; "
            t"expected areas above 0, up to {_MAX_CIRCLE_AREA_KM2:,} km2."
        )
    basin = basin.to_equal_area()
    centre = shapely.union_all(basin.shapes).centroid
    # A buffer is a polygon, so its area is slightly less than that of the circle.
    unit_buffer_km2 = centre.buffer(1000).area / 1e6
    circles = tuple(centre.buffer(1000 * np.sqrt(area / unit_buffer_km2)) for area in areas_km2)
    names = tuple(f"circle of {area:g} km2" for area in areas_km2)
    return Basin(circles, basin.crs, names, "The set of circles for areal reduction")
