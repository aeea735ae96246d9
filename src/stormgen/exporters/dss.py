"""Write grids and sub-basin series to HEC-DSS version 7, using HEC's library."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from stormgen.errors import StormGenError, require_extra
from stormgen.exporters.grids import SHG_CRS
from stormgen.exporters.storm import MINUTE, ExportedStorm
from stormgen.rainfall import Grid

MISSING_VALUE = float(np.finfo(np.float32).min)
# All storms use the same pathnames, so that a model switches storms by switching files.
PATHNAME_F_PART = "STORMGEN"

_GRID_PATHNAME = f"/{{grid_system}}/BASIN/PRECIPITATION/{{period}}/{PATHNAME_F_PART}/"
_TIME_ZONE = "UTC"  # Stated in grids and series alike, so that a model in local time can shift both.
_ALBERS_GRID_TYPE = 420
_SPECIFIED_GRID_TYPE = 430
_PERIOD_CUMULATIVE_DATA_TYPE = 1
_EMPTY_FILE_BYTES = 2**17
_INTERVAL_NAME_BY_MINUTES = {
    **{minutes: f"{minutes}Minute" for minutes in (1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 30)},
    **{60 * hours: f"{hours}Hour" for hours in (1, 2, 3, 4, 6, 8, 12)},
    1440: "1Day",
}


def write_dss(storm: ExportedStorm, path: Path) -> None:
    """Write one grid per step, if the storm is gridded, and one series per basin, as period totals."""
    with require_extra("dss", "HEC-DSS"):
        from hecdss import HecDss

    HecDss.set_global_debug_level(0)
    # The library crashes if a new file's tables do not fit on the disk, so test the free space first.
    path.write_bytes(bytes(_EMPTY_FILE_BYTES))
    path.unlink()
    with HecDss(str(path)) as file:
        for record in chain(_iter_grid_records(storm), _iter_series_records(storm)):
            status = file.put(record)
            if status:
                raise StormGenError(
                    f"{path} could not be written (DSS error {status}); check the free space there."
                )


def format_grid_pathname(grid: Grid) -> str:
    """Return the pathname of all of a storm's grids, in which the start and the end are empty."""
    return _GRID_PATHNAME.format(grid_system=_get_grid_system(grid), period="/")


def format_series_pathname(label: str, step: pd.Timedelta) -> str:
    """Return the pathname of the series of the basin `label`."""
    step_minutes = step / MINUTE
    if step_minutes not in _INTERVAL_NAME_BY_MINUTES:
        raise StormGenError(
            f"HEC-DSS has no interval of {step_minutes:g} minutes; "
            "give steps of 5, 6, 10, 12, 15, 20, 30 or 60."
        )
    return f"//{label}/PRECIP-INC//{_INTERVAL_NAME_BY_MINUTES[step_minutes]}/{PATHNAME_F_PART}/"


def _get_grid_system(grid: Grid) -> str:
    if grid.crs.equals(SHG_CRS):
        return "SHG"
    return f"UTM{grid.crs.utm_zone}" if grid.crs.utm_zone else "GRID"


def _iter_grid_records(storm: ExportedStorm) -> Iterator[Any]:
    from hecdss.gridded_data import GriddedData

    grid = storm.grid
    if grid is None:
        return
    left, bottom, _, _ = grid.bounds
    header = {
        # The library's default projection is the SHG, with the WKT that HEC's tools write.
        "type": _ALBERS_GRID_TYPE,
        "dataType": _PERIOD_CUMULATIVE_DATA_TYPE,
        "dataUnits": storm.output_units.upper(),
        "lowerLeftCellX": round(left / grid.dx),
        "lowerLeftCellY": round(bottom / grid.dy),
        "cellSize": grid.dx,
        "nullValue": MISSING_VALUE,  # The default would store missing cells as zero.
        "isInterval": 1,
        "isTimeStamped": 1,
        "timeZoneID": _TIME_ZONE,
    }
    grid_system = _get_grid_system(grid)
    if grid_system != "SHG":
        wkt = grid.crs.to_wkt("WKT1_ESRI")  # The shortest dialect, because the library truncates long text.
        header |= {"type": _SPECIFIED_GRID_TYPE, "srsName": grid_system, "srsDefinition": wkt}
    for start_time, end_time, frame in zip(
        storm.start_times, storm.end_times, storm.iterate_output_frames(), strict=True
    ):
        period = f"{start_time:%d%b%Y:%H%M}/{_format_end_time(end_time)}".upper()
        pathname = _GRID_PATHNAME.format(grid_system=grid_system, period=period)
        yield GriddedData.create(pathname, data=np.ascontiguousarray(frame), **header)


def _format_end_time(end_time: pd.Timestamp) -> str:
    """Format the end of a period. HEC writes midnight as 2400 of the previous day."""
    if end_time == end_time.normalize():
        return f"{end_time - pd.Timedelta(days=1):%d%b%Y}:2400"
    return f"{end_time:%d%b%Y:%H%M}"


def _iter_series_records(storm: ExportedStorm) -> Iterator[Any]:
    from hecdss import RegularTimeSeries

    if storm.basin_depths_mm is None:
        return
    for label, depths in zip(storm.basin_labels, storm.output_basin_depths.T, strict=True):
        yield RegularTimeSeries.create(
            np.nan_to_num(depths, nan=MISSING_VALUE),
            start_date=storm.end_times[0].to_pydatetime(),
            units=storm.output_units.upper(),
            data_type="PER-CUM",
            time_zone_name=_TIME_ZONE,
            path=format_series_pathname(label, storm.step),
        )
