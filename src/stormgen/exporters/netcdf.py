"""Write the NetCDF rainfall files of HEC-RAS and SFINCS."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import batched, chain, repeat
from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd

from stormgen import __version__
from stormgen.exporters.storm import MINUTE, ExportedStorm
from stormgen.rainfall import Grid
from stormgen.rainfall.record import HOUR

NODATA_VALUE = -9999.0
_RAS_DRY_PERIOD = pd.Timedelta(hours=24)
_MIN_RAS_DRY_STEPS = 2
_RATE_ATTRS = {"standard_name": "lwe_precipitation_rate", "grid_mapping": "crs"}
# Frames are batched, because the overhead of a write exceeds the cost of a small frame.
_VALUES_PER_WRITE = 2**20
_CF_UNIT_BY_NAME = {"metre": "m", "foot": "ft", "US survey foot": "US_survey_foot"}


def write_ras(storm: ExportedStorm, path: Path) -> None:
    """Write `precipitation` as a rate in the step that ends at `time`, with bounds and the north row first.

    Importers multiply by the step length, so depths would be wrong at any step but an hour. HEC-RAS uses the
    first frame only as the datum from which it accumulates, so a zero frame is prepended. Dry frames follow
    the storm, so that a simulation of the recession does not depend on what RAS does past the last frame.
    """
    grid = storm.grid
    assert grid is not None
    dry_frame = np.zeros(grid.shape, np.float32)
    dry_step_count = max(_MIN_RAS_DRY_STEPS, math.ceil(_RAS_DRY_PERIOD / storm.step))
    rates = (
        np.nan_to_num(frame[::-1] / (storm.step / HOUR), nan=NODATA_VALUE)
        for frame in storm.iterate_output_frames()
    )
    frames = chain([dry_frame], rates, repeat(dry_frame, dry_step_count))
    times = pd.date_range(
        storm.start_times[0], storm.end_times[-1] + dry_step_count * storm.step, freq=storm.step
    )
    attrs = _RATE_ATTRS | {"units": f"{storm.output_units}/hr", "cell_methods": "time: mean"}
    with _create_dataset(path, grid, times, north_first=True) as dataset:
        dataset["time"].bounds = "time_bnds"
        dataset.createDimension("bnds", 2)
        end_minutes = dataset["time"][:]
        bounds = np.stack([end_minutes - storm.step / MINUTE, end_minutes], 1)
        dataset.createVariable("time_bnds", "f8", ("time", "bnds"))[:] = bounds
        _write_frames(dataset, "precipitation", attrs, frames, NODATA_VALUE)


def write_sfincs(storm: ExportedStorm, path: Path) -> None:
    """Write `Precipitation` as mm/h from each `time` to the next, with the south row first.

    SFINCS applies the last rate indefinitely, so a zero frame is appended.
    """
    grid = storm.grid
    assert grid is not None
    rates_mm_h = (frame / (storm.step / HOUR) for frame in storm.iterate_output_frames())
    attrs = _RATE_ATTRS | {"units": "mm/h"}
    with _create_dataset(path, grid, storm.boundary_times, north_first=False) as dataset:
        _write_frames(dataset, "Precipitation", attrs, chain(rates_mm_h, [np.zeros(grid.shape)]), None)


@contextmanager
def _create_dataset(
    path: Path, grid: Grid, times: pd.DatetimeIndex, *, north_first: bool
) -> Iterator[netCDF4.Dataset]:
    """Yield a new file with its coordinates, and its projection in both the CF and the GDAL attributes."""
    coords = grid.build_coords()
    if grid.crs.is_projected:
        unit_name = grid.crs.axis_info[0].unit_name
        for axis in "xy":
            coords[axis].attrs["units"] = _CF_UNIT_BY_NAME.get(unit_name, unit_name)
    # SFINCS parses the epoch at fixed character positions, and reads the minutes in single precision.
    time_attrs = {
        "standard_name": "time",
        "units": f"minutes since {times[0]:%Y-%m-%d %H:%M:%S}",
        "axis": "T",
        "calendar": "standard",
    }
    left, _, _, top = grid.bounds
    wkt = grid.crs.to_wkt("WKT1_GDAL")  # The GDAL version in HEC-RAS may predate WKT 2.
    geotransform = f"{left} {grid.dx} 0 {top} 0 {-grid.dy}"
    crs_attrs = coords["crs"].attrs | {"crs_wkt": wkt, "spatial_ref": wkt, "GeoTransform": geotransform}

    with netCDF4.Dataset(path, "w", format="NETCDF4_CLASSIC") as dataset:
        dataset.setncatts({"Conventions": "CF-1.10", "source": f"StormGen {__version__}"})
        for name, values, attrs in (
            ("time", (times - times[0]) / MINUTE, time_attrs),
            ("y", grid.y[::-1] if north_first else grid.y, coords["y"].attrs),
            ("x", grid.x, coords["x"].attrs),
        ):
            dataset.createDimension(name, len(values))
            variable = dataset.createVariable(name, "f8", (name,))
            variable[:] = np.asarray(values)
            variable.setncatts(attrs)
        dataset.createVariable("crs", "i4").setncatts(crs_attrs)
        yield dataset


def _write_frames(
    dataset: netCDF4.Dataset,
    variable_name: str,
    attrs: dict[str, str],
    frames: Iterable[np.ndarray],
    fill_value: float | None,
) -> None:
    row_count = len(dataset.dimensions["y"])
    column_count = len(dataset.dimensions["x"])
    variable = dataset.createVariable(
        variable_name,
        "f4",
        ("time", "y", "x"),
        compression="zlib",
        complevel=1,
        shuffle=False,
        chunksizes=(1, row_count, column_count),
        fill_value=fill_value,
    )
    variable.setncatts(attrs)
    variable.set_auto_maskandscale(False)
    frames_per_write = max(1, _VALUES_PER_WRITE // (row_count * column_count))
    start_index = 0
    for batch in batched(frames, frames_per_write, strict=False):
        variable[start_index : start_index + len(batch)] = np.array(batch, np.float32)
        start_index += len(batch)
