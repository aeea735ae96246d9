"""NASA's IMERG, V06 and V07: whole granules, spatial subsets, and granules concatenated in time."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from stormgen.errors import StormGenError
from stormgen.rainfall.decoding.cf import describe_cf_variable, unpack_values
from stormgen.rainfall.decoding.cf_axes import StoredVariable
from stormgen.rainfall.decoding.file_segment import FileSegment, GridLayout, ReadOptions
from stormgen.rainfall.decoding.rounded_axes import restore_rounded_degrees
from stormgen.rainfall.record import HOUR, Depths
from stormgen.readers.dataset_view import ArrayReader, DatasetView

# The final lookahead excludes a match in the name of a directory.
_GRANULE_NAME_PATTERN = re.compile(
    r"3B-(?P<period>HHR|DAY|MO)(?:-(?P<run>[EL]))?\.MS\.MRG\.3IMERG\."
    r"(?P<date>\d{8})-S(?P<start>\d{6})-E\d{6}[.\d]*(?P<version>V\d\d\w)?(?![^ ;]*[/\\])"
)
_RUN_NAME_BY_CODE = {None: "Final", "E": "Early", "L": "Late"}
_RAIN_VARIABLES = ("precipitation", "precipitationCal", "Grid_precipitation", "Grid_precipitationCal")
_NATIVE_DIMENSIONS = "time,lon,lat"
_CELL_DEGREES = 0.1


def read_imerg(dataset: DatasetView, options: ReadOptions) -> list[FileSegment] | None:
    """Index half-hourly or daily IMERG, whose times are interval starts. Return None for other data."""
    variable_name = options.variable or dataset.find_variable(*_RAIN_VARIABLES)
    if variable_name is None or variable_name not in dataset.variables or "stormgen_format" in dataset.attrs:
        return None
    rain = dataset.variables[variable_name]
    filename_match = _GRANULE_NAME_PATTERN.search(dataset.name)
    header = ""
    if not filename_match:
        header = " ".join(value for value in dataset.attrs.values() if isinstance(value, str))
    granule_match = filename_match or _GRANULE_NAME_PATTERN.search(header)
    has_imerg_metadata = (
        rain.attrs.get("DimensionNames") == _NATIVE_DIMENSIONS
        or "AlgorithmID=3IMERG" in header
        or "GPM IMERG" in header
    )
    if not (granule_match or has_imerg_metadata):
        return None

    step = _get_time_step(granule_match, header)
    attrs = {"product": _format_product_name(granule_match)}
    if filename_match and _is_single_native_granule(dataset, rain):
        return [_index_native_granule(dataset, variable_name, filename_match, step, attrs, options)]
    segment = _index_modified_file(dataset, variable_name, filename_match, granule_match, step, options)
    return [replace(segment, label="", attrs=attrs)]


def _get_time_step(granule_match: re.Match[str] | None, header: str) -> np.timedelta64:
    if granule_match and granule_match["period"] == "MO":
        raise StormGenError("it contains IMERG's monthly means; give the half-hourly or daily product.")
    is_daily = granule_match["period"] == "DAY" if granule_match else "1 day" in header
    return 24 * HOUR if is_daily else HOUR // 2


def _format_product_name(granule_match: re.Match[str] | None) -> str:
    if granule_match is None:
        return "NASA IMERG"
    words = ["NASA IMERG", granule_match["version"], _RUN_NAME_BY_CODE[granule_match["run"]]]
    return " ".join(filter(None, words))


def _parse_start_times(granule_match: re.Match[str]) -> np.ndarray:
    """Return the start time in a granule's name, as an array of one."""
    date = granule_match["date"]
    start = granule_match["start"]
    return np.array([f"{date[:4]}-{date[4:6]}-{date[6:]}T{start[:2]}:{start[2:4]}"], "datetime64[s]")


def _is_single_native_granule(dataset: DatasetView, rain: StoredVariable) -> bool:
    # Plain HDF5 has no named dimensions, and netCDF4 invents `phony_dim` ones from the lengths alone.
    has_unnamed_dimensions = len(rain.dims) == 3 and "phony" in rain.dims[0]
    has_native_order = ",".join(rain.dims) == _NATIVE_DIMENSIONS or has_unnamed_dimensions
    return has_native_order and len(rain.data) == 1 and dataset.has_variables("lon", "lat")


def _index_native_granule(
    dataset: DatasetView,
    variable_name: str,
    filename_match: re.Match[str],
    step: np.timedelta64,
    attrs: Mapping[str, Any],
    options: ReadOptions,
) -> FileSegment:
    """Index a granule as published, without the general search for CF axes: a year has 17,520 of them."""
    rain_attrs = dataset.variables[variable_name].attrs
    lon = restore_rounded_degrees(dataset.read_variable("lon", (slice(None),)))
    lat = restore_rounded_degrees(dataset.read_variable("lat", (slice(None),)))
    return FileSegment(
        name=dataset.name,
        layout=GridLayout.from_centres(lon, lat, options.crs or "EPSG:4326", _CELL_DEGREES, _CELL_DEGREES),
        times=_parse_start_times(filename_match),
        stamp=options.resolve_stamp("start"),
        step=step,
        units=options.resolve_units(rain_attrs.get("units") or rain_attrs.get("Units")),
        read=partial(_read_values, partial(dataset.read_variable, variable_name), rain_attrs),
        attrs=attrs,
    )


def _read_values(
    read_array: ArrayReader, attrs: Mapping[str, Any], time_indices: Any, rows: slice, columns: slice
) -> Depths:
    packed_values = read_array((slice(0, 1), columns, rows))
    return unpack_values(packed_values, attrs).transpose(0, 2, 1)


def _index_modified_file(
    dataset: DatasetView,
    variable_name: str,
    filename_match: re.Match[str] | None,
    granule_match: re.Match[str] | None,
    step: np.timedelta64,
    options: ReadOptions,
) -> FileSegment:
    """Index a file that was renamed, transposed or concatenated with others."""
    variables = dict(dataset.variables)
    if "phony" in str(variables[variable_name].dims):
        variables = {name: _restore_dimensions(name, variable) for name, variable in variables.items()}

    # The granule's name survives tools that drop the time, or that take its "julian" calendar literally.
    time_name = dataset.find_variable("time", "Grid_time") or "time"
    time_match = None
    if time_name not in variables:
        time_match = granule_match
    elif variables[time_name].data.size == 1:
        time_match = filename_match
    if time_match:
        dims = tuple(dim for dim in variables[variable_name].dims if dim == time_name)
        start_times = _parse_start_times(time_match).reshape([1] * len(dims))
        variables[time_name] = StoredVariable(dims, {"bounds": ""}, start_times)

    read_array = partial(dataset.read_variable, variable_name)
    native_options = replace(options, stamp=options.resolve_stamp("start"))
    segment = describe_cf_variable(dataset.name, variables, variable_name, read_array, native_options)
    if segment.step is not None:
        return segment
    if len(segment.times) > 1 and np.diff(np.sort(segment.times)).min() != step:
        # The granules were summed or subsampled, so the user must say what their times mark.
        options.resolve_stamp(None)
        return segment
    return replace(segment, step=step)


def _restore_dimensions(name: str, variable: StoredVariable) -> StoredVariable:
    """Replace invented dimension names with those in the `DimensionNames` attribute."""
    dimension_count = len(variable.dims)
    if dimension_count == 0:
        return variable
    default_names = name if dimension_count == 1 else _NATIVE_DIMENSIONS
    dimension_names = str(variable.attrs.get("DimensionNames", default_names)).split(",")
    return variable._replace(dims=tuple(dimension_names[-dimension_count:]))
