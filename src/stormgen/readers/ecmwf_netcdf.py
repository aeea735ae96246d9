"""The accumulation periods of ERA5, ERA5-Land and ECMWF forecasts in NetCDF, which has no time bounds.

ERA5's values cover the hour that ends at their time, however far apart the times are. ERA5-Land's are totals
since 00 UTC, and a forecast's are totals since the start of its run.
"""

import re
from dataclasses import replace

import numpy as np

from stormgen.errors import Parameter, StormGenError
from stormgen.rainfall.decoding.cf_axes import StoredVariable, find_axes
from stormgen.rainfall.decoding.file_segment import FileSegment, ReadOptions
from stormgen.rainfall.decoding.units import decode_times
from stormgen.rainfall.record import HOUR, SECOND, Times
from stormgen.readers.dataset_view import DatasetView

_SHORT_NAMES = ("tp", "cp", "lsp", "mtpr", "avg_tprate")
_DAILY_STATISTIC_PATTERN = re.compile(r"daily_reduce\(.*?how=['\"]?(?P<method>\w+)(?P<arguments>.*)")
_TIME_SHIFT_PATTERN = re.compile(r"time_shift\W+hours\W+?(?P<hours>[-+]?\d+)")
# The Climate Data Store writes these, and resampling in xarray replaces them.
_ORIGINAL_TIME_UNITS = ("seconds since 1970-01-01", "hours since 1900-01-01")
_ERA5_CELL_DEGREES = 0.25
_ERA5_LAND_CELL_DEGREES = 0.1
_DAY = 24 * HOUR


def is_ecmwf_rain(dataset: DatasetView, variable_name: str) -> bool:
    """Return True for one of ECMWF's rain variables, converted from GRIB by ecCodes or cfgrib."""
    attrs = dataset.variables[variable_name].attrs
    if "GRIB_shortName" in attrs and "GRIB_centre" not in dataset.attrs:
        return attrs["GRIB_shortName"] in _SHORT_NAMES and attrs.get("GRIB_units") == "m"
    if attrs.get("GRIB_shortName", variable_name) not in _SHORT_NAMES:
        return False
    if "GRIB_centre" in dataset.attrs:
        return dataset.attrs["GRIB_centre"] == "ecmf"
    has_ecmwf_attrs = attrs.get("units") == "m" and attrs.get("long_name") == "Total precipitation"
    return has_ecmwf_attrs or "grib_to_netcdf" in str(dataset.attrs.get("history"))


def assign_ecmwf_intervals(
    dataset: DatasetView, variable_name: str, segment: FileSegment, options: ReadOptions
) -> FileSegment:
    """Set the intervals of `segment` from its product, unless time bounds or the user's units state them."""
    if segment.step is not None or segment.starts is not None:
        return segment
    rain = dataset.variables[variable_name]
    history = str(dataset.attrs.get("history", ""))
    is_land = _has_cell_size(rain, segment, _ERA5_LAND_CELL_DEGREES)
    if match := _DAILY_STATISTIC_PATTERN.search(history):
        return _describe_daily_statistic(segment, match, is_land)

    is_ensemble = bool(segment.members) or rain.attrs.get("GRIB_dataType") == "em"
    step = 3 * HOUR if is_ensemble else HOUR  # ERA5's ensemble is three-hourly.
    if segment.units.period is not None:
        if segment.units.period != step:
            options.resolve_stamp(None)  # The user resampled it, and most tools then label the starts.
        return segment

    time = dataset.variables.get(find_axes(dataset.variables, rain).get("time", ""))
    has_original_times = (
        time is not None
        and str(time.attrs.get("units")).startswith(_ORIGINAL_TIME_UNITS)
        and "cdo" not in history
    )
    has_native_grid = is_land or _has_cell_size(rain, segment, _ERA5_CELL_DEGREES)
    is_original = has_original_times and (has_native_grid or "expver" in dataset.variables)
    segment = replace(segment, nominal_step=step)
    if is_original and len(segment.times) > 1 and np.diff(np.sort(segment.times)).min() >= step:
        segment = replace(segment, step=step)
    if segment.units.seconds:
        return segment

    run_start = _find_run_start(dataset, time)
    if run_start is not None:
        return replace(segment, step=None, presumed_starts=np.full(len(segment.times), run_start))
    day_starts: Times = (segment.times - SECOND).astype("datetime64[D]").astype("datetime64[s]")
    is_subdaily = len(np.unique(day_starts)) < len(day_starts)
    if is_land and (is_original or is_subdaily):
        return replace(segment, presumed_starts=day_starts)
    return segment


def _has_cell_size(rain: StoredVariable, segment: FileSegment, degrees: float) -> bool:
    """Compare the cell size of the download, which survives regridding as an attribute."""
    cell_degrees = float(rain.attrs.get("GRIB_iDirectionIncrementInDegrees", segment.layout.grid.dx))
    return abs(cell_degrees / degrees - 1) < 0.01


def _find_run_start(dataset: DatasetView, time: StoredVariable | None) -> np.datetime64 | None:
    """Return the reference time of a single forecast, or None."""
    for variable in dataset.variables.values():
        is_reference_time = variable.attrs.get("standard_name") == "forecast_reference_time"
        if is_reference_time and variable is not time and variable.data.size == 1:
            return decode_times(variable.values.reshape(1), str(variable.attrs.get("units")))[0]
    return None


def _describe_daily_statistic(segment: FileSegment, match: re.Match[str], is_land: bool) -> FileSegment:
    """Describe a daily statistic of the Climate Data Store, whose time is the start of a shifted day."""
    method = match["method"]
    if is_land or method not in ("mean", "sum"):
        source = "ERA5-Land's running totals" if is_land else "hourly values"
        raise StormGenError(f"it is the daily {method} of {source}, not a daily depth; give the hourly data.")
    units = segment.units
    if units.file_units is not None and not units.is_override:
        raise StormGenError(t"it is ERA5's daily {method}, whose units are known; omit {Parameter('units')}.")
    if not units.is_override and not units.seconds and method == "mean":
        units = units._replace(seconds=3600, text=f"{units.text}/h")
    elif not units.is_override and units.seconds and method == "sum":
        units = units._replace(seconds=units.seconds * 24, text=f"a sum of 24 rates in {units.text}")
    shift_match = _TIME_SHIFT_PATTERN.search(match["arguments"])
    shift = int(shift_match["hours"]) * HOUR if shift_match else 0 * HOUR
    # A day has the 24 hours whose shifted end times fall on it, from 00:00 to 23:00.
    end_times = segment.times - shift + 23 * HOUR
    return replace(segment, times=end_times, stamp="end", step=_DAY, units=units, label="")
