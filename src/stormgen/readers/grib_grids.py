"""The grids that GRIB headers describe (WMO Manual on Codes, FM 92: GRIB1 section 2, GRIB2 section 3)."""

from functools import lru_cache

import numpy as np

from stormgen.errors import StormGenError
from stormgen.rainfall.decoding.file_segment import GridLayout
from stormgen.rainfall.grid import check_grid_size, get_transformer, parse_crs

type LonLat = tuple[float, float]

NCEP_CENTRE = 7
HRRR_SHAPE = (1059, 1799)
_HRRR_FIRST_CELL_M = (-2697520.1425, -1587306.1526)
_HRAP_CELL_M = 4762.5
_NCEP_SPHERE = "+R=6371200"
# GRIB2 code table 3.2, the shape of the Earth, as PROJ parameters.
_ELLIPSOID_BY_CODE = {
    0: "+R=6367470",
    2: "+a=6378160 +b=6356775",
    4: "+ellps=GRS80",
    5: "+ellps=WGS84",
    6: "+R=6371229",
    8: _NCEP_SPHERE,
    9: "+ellps=airy",
}

# GRIB2 grid definition templates, and GRIB1 data representation types.
_LONLAT = 0
_GRIB2_GAUSSIAN = 40
_GRIB2_MERCATOR = 10
_GRIB2_STEREOGRAPHIC = 20
_GRIB2_LAMBERT = 30
_GRIB1_LAMBERT = 3
_GRIB1_GAUSSIAN = 4
_GRIB1_STEREOGRAPHIC = 5
_GRIB1_VARIABLE_ROW_LENGTH = 65535

# Flag bits.
_SCANS_WESTWARD = 0x80
_SCANS_NORTHWARD = 0x40
_SOUTH_POLE_CENTRE = 0x80
_GRIB1_OBLATE_EARTH = 0x40


class GribSection(bytes):
    """A section whose octets are addressed as in the WMO manual: from 1, with both ends included."""

    def read_unsigned(self, first_octet: int, last_octet: int | None = None) -> int:
        last_octet = last_octet or first_octet
        if last_octet > len(self):
            raise StormGenError("a GRIB header is truncated; copy it again.")
        return int.from_bytes(self[first_octet - 1 : last_octet])

    def read_signed(self, first_octet: int, last_octet: int | None = None) -> int:
        """Read an integer stored as a sign bit and a magnitude, not in two's complement."""
        last_octet = last_octet or first_octet
        value = self.read_unsigned(first_octet, last_octet)
        sign_bit = 1 << (8 * (last_octet - first_octet) + 7)
        return sign_bit - value if value & sign_bit else value

    def read_scaled(self, first_octet: int) -> float:
        """Read a decimal scale factor in one octet, followed by the scaled value in four."""
        return self.read_signed(first_octet + 1, first_octet + 4) / 10.0 ** self.read_signed(first_octet)


@lru_cache(maxsize=16)
def parse_grib2_layout(section: GribSection) -> GridLayout:
    """Return cell centres ordered north to south and west to east, which is how fields are decoded."""

    def read_degrees(first_octet: int) -> float:
        return section.read_signed(first_octet, first_octet + 3) / 1e6

    def read_metres(first_octet: int) -> float:
        return section.read_unsigned(first_octet, first_octet + 3) / 1e3

    template = section.read_unsigned(13, 14)
    shape = (section.read_unsigned(35, 38), section.read_unsigned(31, 34))
    has_variable_rows = section.read_unsigned(11) != 0
    is_lonlat = template in (_LONLAT, _GRIB2_GAUSSIAN)
    if (
        not (is_lonlat or template in (_GRIB2_MERCATOR, _GRIB2_STEREOGRAPHIC, _GRIB2_LAMBERT))
        or has_variable_rows
    ):
        raise _create_unsupported_grid_error(f"3.{template}")
    if shape[0] * shape[1] != section.read_unsigned(7, 10):
        raise StormGenError("its GRIB header gives two sizes for the grid; copy it again.")

    if is_lonlat:
        first_cell = (read_degrees(51), read_degrees(47))
        last_cell = (read_degrees(60), read_degrees(56))
        return _build_lonlat_layout(shape, first_cell, last_cell, scan_mode=section.read_unsigned(72))

    first_cell = (read_degrees(43), read_degrees(39))
    if template == _GRIB2_MERCATOR:
        projection = f"merc +lat_ts={read_degrees(48)} +lon_0={first_cell[0]}"
        cell_sizes_m = (read_metres(65), read_metres(69))
        scan_mode = section.read_unsigned(60)
    else:
        cell_sizes_m = (read_metres(56), read_metres(60))
        scan_mode = section.read_unsigned(65)
        if template == _GRIB2_STEREOGRAPHIC:
            projection = _format_stereographic(read_degrees(52), read_degrees(48), section.read_unsigned(64))
        else:
            parallels = (read_degrees(66), read_degrees(70))
            projection = _format_lambert(read_degrees(52), read_degrees(48), parallels)
    crs_text = f"+proj={projection} {_parse_grib2_ellipsoid(section)}"
    return _build_projected_layout(shape, first_cell, cell_sizes_m, scan_mode, crs_text)


@lru_cache(maxsize=16)
def parse_grib1_layout(section: GribSection, centre: int) -> GridLayout:
    """As `parse_grib2_layout`, supplying NCEP's sphere and HRAP's half metre, which GRIB1 cannot state."""

    def read_degrees(first_octet: int) -> float:
        return section.read_signed(first_octet, first_octet + 2) / 1e3

    grid_type = section.read_unsigned(6)
    shape = (section.read_unsigned(9, 10), section.read_unsigned(7, 8))
    if (
        grid_type not in (_LONLAT, _GRIB1_GAUSSIAN, _GRIB1_LAMBERT, _GRIB1_STEREOGRAPHIC)
        or _GRIB1_VARIABLE_ROW_LENGTH in shape
    ):
        raise _create_unsupported_grid_error(str(grid_type))
    first_cell = (read_degrees(14), read_degrees(11))
    scan_mode = section.read_unsigned(28)
    if grid_type in (_LONLAT, _GRIB1_GAUSSIAN):
        last_cell = (read_degrees(21), read_degrees(18))
        return _build_lonlat_layout(shape, first_cell, last_cell, scan_mode)

    cell_sizes_m = (float(section.read_unsigned(21, 23)), float(section.read_unsigned(24, 26)))
    if grid_type == _GRIB1_LAMBERT:
        parallels = (read_degrees(29), read_degrees(32))
        projection = _format_lambert(read_degrees(18), parallels[0], parallels)
    else:
        projection = _format_stereographic(read_degrees(18), 60.0, section.read_unsigned(27))
        if set(cell_sizes_m) <= {4762, 4763}:
            cell_sizes_m = (_HRAP_CELL_M, _HRAP_CELL_M)
    if centre == NCEP_CENTRE or cell_sizes_m[0] == _HRAP_CELL_M:
        ellipsoid = _NCEP_SPHERE
    elif section.read_unsigned(17) & _GRIB1_OBLATE_EARTH:
        ellipsoid = _ELLIPSOID_BY_CODE[2]
    else:
        ellipsoid = _ELLIPSOID_BY_CODE[0]
    crs_text = f"+proj={projection} {ellipsoid}"
    return _build_projected_layout(shape, first_cell, cell_sizes_m, scan_mode, crs_text)


def _create_unsupported_grid_error(grid_type: str) -> StormGenError:
    return StormGenError(
        f"its GRIB grid (type {grid_type}) is not regular in longitude and latitude, Lambert, Mercator or "
        "polar stereographic; regrid it to one of those."
    )


def _parse_grib2_ellipsoid(section: GribSection) -> str:
    code = section.read_unsigned(15)
    if code == 1:  # A sphere of a stated radius.
        return f"+R={section.read_scaled(16):.0f}"
    if code in (3, 7):  # An ellipsoid with stated axes, in kilometres or metres.
        metres_per_unit = 1000 if code == 3 else 1
        return (
            f"+a={section.read_scaled(21) * metres_per_unit} +b={section.read_scaled(26) * metres_per_unit}"
        )
    if code not in _ELLIPSOID_BY_CODE:
        raise StormGenError(f"its GRIB header gives an unknown shape of the Earth ({code}); copy it again.")
    return _ELLIPSOID_BY_CODE[code]


def _wrap_longitude(lon: float) -> float:
    return round((lon + 180) % 360 - 180, 6)


def _format_stereographic(central_lon: float, true_scale_lat: float, centre_flags: int) -> str:
    sign = -1 if centre_flags & _SOUTH_POLE_CENTRE else 1
    return (
        f"stere +lat_0={90 * sign} +lat_ts={abs(true_scale_lat) * sign} +lon_0={_wrap_longitude(central_lon)}"
    )


def _format_lambert(central_lon: float, origin_lat: float, standard_parallels: tuple[float, float]) -> str:
    lat_1, lat_2 = standard_parallels
    return f"lcc +lat_0={origin_lat} +lat_1={lat_1} +lat_2={lat_2} +lon_0={_wrap_longitude(central_lon)}"


def _build_lonlat_layout(
    shape: tuple[int, int], first_cell: LonLat, last_cell: LonLat, scan_mode: int
) -> GridLayout:
    """Return evenly spaced cells. Gaussian latitudes differ from these by at most 2% of a cell."""
    check_grid_size(*shape)
    row_count, column_count = shape
    first_lon, first_lat = first_cell
    last_lon, last_lat = last_cell
    west, east = (last_lon, first_lon) if scan_mode & _SCANS_WESTWARD else (first_lon, last_lon)
    width_degrees = (east - west) % 360 or 360
    west = _wrap_longitude(west)
    x = np.linspace(west, west + width_degrees, column_count)
    y = np.linspace(max(first_lat, last_lat), min(first_lat, last_lat), row_count)
    return GridLayout.from_centres(x, y, "EPSG:4326")


def _build_projected_layout(
    shape: tuple[int, int],
    first_cell: LonLat,
    cell_sizes_m: tuple[float, float],
    scan_mode: int,
    crs_text: str,
) -> GridLayout:
    check_grid_size(*shape)
    row_count, column_count = shape
    dx, dy = cell_sizes_m
    crs = parse_crs(crs_text)
    first_cell_m = get_transformer(crs.geodetic_crs, crs).transform(*first_cell)
    if shape == HRRR_SHAPE and np.allclose(first_cell_m, _HRRR_FIRST_CELL_M, rtol=0, atol=100):
        first_cell_m = _HRRR_FIRST_CELL_M  # Early versions round this position by 53 m on the same grid.
    x_direction = -1 if scan_mode & _SCANS_WESTWARD else 1
    y_direction = 1 if scan_mode & _SCANS_NORTHWARD else -1
    x = first_cell_m[0] + dx * np.arange(column_count) * x_direction
    y = first_cell_m[1] + dy * np.arange(row_count) * y_direction
    return GridLayout.from_centres(np.sort(x), np.sort(y)[::-1], crs_text, dx, dy)
