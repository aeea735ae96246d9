"""Precipitation grids in HEC-DSS 7, which stores one record per time step."""

import io
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from stormgen.errors import Parameter, StormGenError, require_extra
from stormgen.rainfall.decoding.file_segment import FileSegment, GridLayout, ReadOptions
from stormgen.rainfall.grid import check_grid_size
from stormgen.rainfall.record import HOUR, Depths
from stormgen.readers.filename_times import MONTH_ABBREVIATIONS
from stormgen.runtime.threads import LIBRARY_LOCK

_TIME_PATTERN = re.compile(rf"(\d\d?)({'|'.join(MONTH_ABBREVIATIONS)})(\d{{4}})[: ,]+(\d\d):?(\d\d)(?::?00)?")
_UTC_OFFSET_PATTERN = re.compile(r"(?:UTC|GMT|Z|ETC/UTC|ETC/GMT)?(?:([-+])(\d\d?):?(\d\d)?)?")
_MAX_UTC_OFFSET_H = 14
_GRID_RECORD_TYPES = range(400, 450)
_HRAP_RECORD_TYPES = (410, 411)
_ALBERS_RECORD_TYPES = (420, 421)
_CUMULATIVE_DATA_TYPE = 3
# HRAP numbers its cells so that the pole is at (401, 1601).
_HRAP_CRS = (
    f"+proj=stere +lat_0=90 +lat_ts=60 +lon_0=-105 +R=6371200 +x_0={401 * 4762.5} +y_0={1601 * 4762.5}"
)
_HEADER_BYTES = 1024
_VERSION_SLICE = slice(16, 17)
_WORD_COUNT_SLICE = slice(40, 48)  # The length of the file, in words.
_WORD_BYTES = 8
_MAX_LISTED_SERIES = 8


def read_dss(path: Path, options: ReadOptions) -> list[FileSegment]:
    """Index the only series of precipitation grids, or the one whose pathname contains `options.variable`."""
    with open_dss(path) as file:
        series_name, pathnames = _select_series(file, options.variable)
        first_record = _read_record(file, pathnames[0])
    start_times, end_times = _parse_intervals(pathnames)
    utc_offset = _get_utc_offset(first_record)
    durations = np.unique(end_times - start_times)
    has_duration = bool(durations[0])
    is_cumulative = first_record.data_type == _CUMULATIVE_DATA_TYPE
    units = options.resolve_units(first_record.dataUnits)
    if has_duration:
        stamp = "end"
    elif is_cumulative:
        stamp = options.resolve_stamp("end")
        units = units._replace(is_cumulative=True)
    else:
        # A depth with a single time could start or end its interval, so the user must say which.
        stamp = options.resolve_stamp("end" if units.seconds else None)
    segment = FileSegment(
        name=str(path),
        layout=_build_layout(first_record, options),
        times=end_times - utc_offset,
        stamp=stamp,
        step=durations[0] if has_duration and len(durations) == 1 else None,
        units=units,
        read=partial(_read_values, path.absolute(), pathnames, _get_grid_signature(first_record)),
        attrs={"product": f"HEC-DSS grids {series_name}"},
        starts=start_times - utc_offset if len(durations) > 1 else None,
    )
    return [segment]


@contextmanager
def open_dss(path: Path) -> Iterator[Any]:
    # The library would append the extension, and create an empty file of that name.
    if path.suffix.lower() != ".dss":
        raise StormGenError(
            "it is HEC-DSS, which is read only with that extension; rename it to end in .dss."
        )
    _check_header(path)
    with require_extra("dss", "reading HEC-DSS"):
        from hecdss import HecDss

    HecDss.set_global_debug_level(0)
    try:
        with LIBRARY_LOCK, redirect_stdout(io.StringIO()), HecDss(str(path)) as file:
            yield file
    except Exception as error:
        if type(error) is not Exception:  # The library raises only the base class.
            raise
        raise StormGenError(
            f"it cannot be opened ({error}); close it in HEC's programs, or copy it again."
        ) from error


def _check_header(path: Path) -> None:
    """Reject a truncated file, since the library would read zeros past its end or abort the process."""
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    version = header[_VERSION_SLICE]
    if version == b"6":
        raise StormGenError("it is DSS version 6; convert it to version 7 in HEC-DSSVue.")
    word_count = int.from_bytes(header[_WORD_COUNT_SLICE], "little")
    if version != b"7" or path.stat().st_size < _WORD_BYTES * (word_count - 1):
        raise _create_corruption_error()


def _select_series(file: Any, variable: str | None) -> tuple[str, list[str]]:
    """Return the name of the rain series (a pathname without times) and the pathnames of its records."""
    catalog = file.get_catalog()
    pathnames_by_series = defaultdict(list)
    for pathname, record_type in zip(catalog.uncondensed_paths, catalog.rawRecordTypes, strict=True):
        if record_type in _GRID_RECORD_TYPES:
            _, a_part, b_part, c_part, _, _, f_part, _ = pathname.upper().split("/")
            pathnames_by_series[f"/{a_part}/{b_part}/{c_part}///{f_part}/"].append(pathname)
    if not pathnames_by_series:
        raise StormGenError("it contains no grids; give a DSS file of gridded precipitation.")
    if variable:
        matches = [name for name in pathnames_by_series if variable.upper() in (name, *name.split("/"))]
    else:
        matches = [name for name in pathnames_by_series if re.search("PRECIP|RAIN", name.split("/")[3])]
    if len(matches) != 1:
        choices = ", ".join((matches or list(pathnames_by_series))[:_MAX_LISTED_SERIES])
        raise StormGenError(t"the rain series is ambiguous; give {Parameter('variable')}, from: {choices}.")
    return matches[0], pathnames_by_series[matches[0]]


def _read_record(file: Any, pathname: str) -> Any:
    record = file.get(pathname)
    if record is None:
        raise _create_corruption_error()
    return record


def _parse_intervals(pathnames: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return local start (D part) and end (E part) times. They are equal if any E part is blank."""
    d_parts, e_parts = zip(*(pathname.split("/")[4:6] for pathname in pathnames), strict=True)
    start_times = np.array([_parse_time(part) for part in d_parts])
    if not all(e_parts):
        return start_times, start_times
    return start_times, np.array([_parse_time(part) for part in e_parts])


def _parse_time(text: str) -> np.datetime64:
    """Parse a D or E part. Midnight may be written as 2400 of the previous day."""
    match = _TIME_PATTERN.fullmatch(text.upper().strip())
    if not match:
        raise StormGenError(f"{text!r} in a pathname is not a time; expected a form like 01JAN2020:2400.")
    day, month_name, year, hour, minute = match.groups()
    midnight = np.datetime64(datetime(int(year), MONTH_ABBREVIATIONS.index(month_name) + 1, int(day)), "s")
    return midnight + np.timedelta64(3600 * int(hour) + 60 * int(minute), "s")


def _get_utc_offset(record: Any) -> np.timedelta64:
    """Return how far the record's times are ahead of UTC."""
    raw_offset = record.timeZoneRawOffset
    if abs(raw_offset) > _MAX_UTC_OFFSET_H:  # HEC's Java tools write milliseconds.
        return np.timedelta64(raw_offset // 1000, "s")
    if raw_offset:  # Its older tools write hours.
        return raw_offset * HOUR
    zone = record.timeZoneID.strip().upper()
    match = _UTC_OFFSET_PATTERN.fullmatch(zone)
    if not match:
        raise StormGenError(f"its times are in {zone}, with no UTC offset; shift them to UTC in Vortex.")
    sign, hours, minutes = match.groups()
    offset = np.timedelta64(3600 * int(hours or 0) + 60 * int(minutes or 0), "s")
    return -offset if sign == "-" else offset


def _get_grid_signature(record: Any) -> tuple[Any, ...]:
    """Return the properties that must be equal in every record of a series."""
    return record.lowerLeftCellX, record.lowerLeftCellY, record.data.shape, record.cellSize, record.dataUnits


def _get_record_crs(record: Any) -> str | None:
    if record.type in _HRAP_RECORD_TYPES:
        return _HRAP_CRS
    if record.srsDefinition:
        return record.srsDefinition
    return "EPSG:5070" if record.type in _ALBERS_RECORD_TYPES else None


def _build_layout(record: Any, options: ReadOptions) -> GridLayout:
    check_grid_size(*record.data.shape)
    crs = options.crs or _get_record_crs(record)
    if not crs:
        raise StormGenError(t"its grids have no projection; give {Parameter('crs')}, such as EPSG:5070.")
    cell_size = float(str(np.float32(record.cellSize)))  # 0.1, not 0.10000000149.
    columns = record.lowerLeftCellX + np.arange(record.numberOfCellsX)
    rows = record.lowerLeftCellY + np.arange(record.numberOfCellsY)
    x = record.xCoordOfGridCellZero + cell_size * (columns + 0.5)
    y = record.yCoordOfGridCellZero + cell_size * (rows + 0.5)
    return GridLayout.from_centres(x, y, crs, cell_size, cell_size)


def _read_values(
    path: Path,
    pathnames: Sequence[str],
    grid_signature: tuple[Any, ...],
    time_indices: Any,
    rows: slice,
    columns: slice,
) -> Depths:
    values = np.empty((len(time_indices), rows.stop - rows.start, columns.stop - columns.start), np.float32)
    with open_dss(path) as file:
        for field, time_index in zip(values, time_indices, strict=True):
            pathname = pathnames[time_index]
            record = _read_record(file, pathname)
            if _get_grid_signature(record) != grid_signature:
                raise StormGenError(
                    f"{pathname} differs from {pathnames[0]} in grid or units; keep one of each in a series."
                )
            field[:] = record.data[rows, columns]
            # Many writers leave the null value at zero without meaning that dry cells are missing.
            if record.nullValue:
                field[field == np.float32(record.nullValue)] = np.nan
    return values


def _create_corruption_error() -> StormGenError:
    return StormGenError("the DSS file is truncated or damaged; copy it again.")
