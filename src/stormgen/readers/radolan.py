"""The German Weather Service's binary composites (DWD, "RADOLAN/RADVOR Kompositformat")."""

import re
from datetime import datetime
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from stormgen.errors import StormGenError
from stormgen.rainfall.decoding.file_segment import FileSegment, GridLayout, ReadOptions
from stormgen.rainfall.grid import get_transformer, parse_crs
from stormgen.rainfall.record import Depths
from stormgen.readers.compression import open_decompressed, read_header

# 10000 is the site code of a composite.
MAGIC_PATTERN = (
    rb"(?P<product>[A-Z][A-Z\d])(?P<day>\d\d)(?P<hour>\d\d)(?P<minute>\d\d)"
    rb"10000(?P<month>\d\d)(?P<year>\d\d)BY"
)
_ENCODING_PATTERN = re.compile(
    rb"PR +E(?P<exponent>[-+]\d\d)INT(?P<interval>[ \d]{3}\d)(?:U(?P<interval_unit>\d))?"
    rb"GP *(?P<rows>\d+)x *(?P<columns>\d+)"
)
_DEPTH_PRODUCTS = {
    *("RW", "RL", "RU", "RB", "RH", "RY", "RZ", "YW"),
    *("EW", "EB", "EH", "EY", "EZ", "SF", "SH", "SQ"),
}
# (rows, columns) -> the kilometres north and east from the south-west corner to 51° N, 9° E.
_REFERENCE_OFFSET_KM_BY_SHAPE = {
    (900, 900): (450, 450),
    (1100, 900): (550, 370),
    (1200, 1100): (600, 470),
    (1500, 1400): (800, 600),
}
_FIRST_WGS84_VERSION = 5
_VALUE_MASK = 0x0FFF
_MISSING_FLAG = 0x2000
_NEGATIVE_FLAG = 0x4000
_CLUTTER_FLAG = 0x8000
_MAX_HEADER_BYTES = 4096
_HEADER_TERMINATOR = b"\x03"


def read_radolan(path: Path, options: ReadOptions) -> list[FileSegment]:
    """Index a composite of depths. Cells flagged as missing or clutter are NaN; gauge infill is kept."""
    header, _, _ = read_header(path, _MAX_HEADER_BYTES).partition(_HEADER_TERMINATOR)
    identifier = re.match(MAGIC_PATTERN, header)
    if not identifier:
        raise _create_corruption_error()
    product = identifier["product"].decode()
    if product not in _DEPTH_PRODUCTS:
        raise StormGenError(f"RADOLAN {product} is not an observed depth of rain; give RW, RY, YW or SF.")
    encoding = _ENCODING_PATTERN.search(header)
    if not encoding or int(encoding["interval"]) == 0:
        raise _create_corruption_error()
    shape = (int(encoding["rows"]), int(encoding["columns"]))
    if shape not in _REFERENCE_OFFSET_KM_BY_SHAPE:
        raise StormGenError(f"{shape[0]} × {shape[1]} is not a known RADOLAN grid; convert it to NetCDF.")

    year, month, day, hour, minute = map(int, identifier.group("year", "month", "day", "hour", "minute"))
    version_match = re.search(rb"VS *(\d+)", header)
    version = int(version_match[1]) if version_match else 0
    interval_unit_s = 86400 if encoding["interval_unit"] == b"1" else 60
    counts_per_mm = 10.0 ** -int(encoding["exponent"])
    data_offset = len(header) + len(_HEADER_TERMINATOR)
    segment = FileSegment(
        name=str(path),
        layout=_build_layout(shape, is_wgs84=version >= _FIRST_WGS84_VERSION),
        times=np.array([datetime(2000 + year, month, day, hour, minute)], "datetime64[s]"),
        # The header does not say, and the stamp is uncertain only for the climatology's five-minute product.
        stamp=options.resolve_stamp(None if product == "YW" else "end"),
        step=np.timedelta64(int(encoding["interval"]) * interval_unit_s, "s"),
        units=options.resolve_units("mm"),
        read=partial(_read_values, path.absolute(), data_offset, shape, counts_per_mm),
        attrs={"product": f"DWD RADOLAN {product}"},
        is_rolling=True,
    )
    return [segment]


@lru_cache
def _build_layout(shape: tuple[int, int], is_wgs84: bool) -> GridLayout:
    """Return the grid, with the southern row first as it is stored."""
    ellipsoid = "+datum=WGS84" if is_wgs84 else "+R=6370040"
    crs_text = f"+proj=stere +lat_0=90 +lat_ts=60 +lon_0=10 {ellipsoid}"
    crs = parse_crs(crs_text)
    reference_x, reference_y = get_transformer(crs.geodetic_crs, crs).transform(9, 51)
    row_count, column_count = shape
    north_km, east_km = _REFERENCE_OFFSET_KM_BY_SHAPE[shape]
    x = 1000 * (np.arange(column_count) + 0.5 - east_km) + reference_x
    y = 1000 * (np.arange(row_count) + 0.5 - north_km) + reference_y
    return GridLayout.from_centres(x, y, crs_text)


def _read_values(
    path: Path,
    data_offset: int,
    shape: tuple[int, int],
    counts_per_mm: float,
    time_indices: Any,
    rows: slice,
    columns: slice,
) -> Depths:
    with open_decompressed(path) as file:
        content = file.read()
    if len(content) - data_offset != 2 * shape[0] * shape[1]:
        raise _create_corruption_error()
    words = np.frombuffer(content, "<u2", offset=data_offset).reshape(1, *shape)[:, rows, columns]
    depths_mm = (words & _VALUE_MASK) / np.float32(counts_per_mm)
    is_flagged = (words & (_MISSING_FLAG | _NEGATIVE_FLAG | _CLUTTER_FLAG)) != 0
    depths_mm[is_flagged] = np.nan
    return depths_mm


def _create_corruption_error() -> StormGenError:
    return StormGenError("the RADOLAN file is truncated or damaged; copy it again.")
